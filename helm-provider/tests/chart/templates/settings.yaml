apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  greeting: {{ .Values.greeting | toJson }}
  sees-cluster: {{ not (empty (lookup "v1" "Namespace" "" .Release.Namespace)) | and .Values.extra | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: {{ .Values.password | quote }}
  {{- if .Values.random }}
  token: {{ randAlphaNum 20 | quote }}
  {{- end }}
{{- if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: extra
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kept
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
