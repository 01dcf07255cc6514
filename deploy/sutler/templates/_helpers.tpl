{{- define "sutler.selector" -}}
app.kubernetes.io/name: sutler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sutler.metadata" -}}
name: {{ .Release.Name | quote }}
labels: {{- include "sutler.selector" . | nindent 2 }}
{{- end }}

{{- /* Of what belongs to no namespace. */}}
{{- define "sutler.globalName" -}}
sutler:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "sutler.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{- /* A ConfigMap's key cannot hold a slash. */}}
{{- define "sutler.fileKey" -}}
{{ sha256sum . | trunc 8 }}-{{ regexReplaceAll "[^-._a-zA-Z0-9]" (base .) "_" }}
{{- end }}

{{- define "sutler.scheme" -}}
{{ ternary "http" "https" (empty .Values.tlsSecret) }}
{{- end }}
