{{- if gt (len (compact (list .Values.catalog.package .Values.catalog.files .Values.catalog.configMap))) 1 }}
{{- fail "give only one of catalog.package, catalog.files and catalog.configMap" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sutler.metadata" . | nindent 2 }}
data:
  environment.yaml: |
    apiVersion: sutler.dev/v1
    kind: Environment
    metadata: {name: site}
    spec: {{- toYaml .Values.environment | nindent 6 }}
  platforms.yaml: |
    platforms: {{- toYaml .Values.platforms | nindent 6 }}
{{- with .Values.catalog.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-catalog
  labels: {{- include "sutler.selector" $ | nindent 4 }}
data:
  {{- range $path, $text := . }}
  {{ include "sutler.fileKey" $path | quote }}: {{ toJson $text }}
  {{- end }}
{{- end }}
