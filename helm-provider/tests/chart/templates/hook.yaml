{{- with .Values.hook }}
{{- $stalls := and $.Values.hookStalls (not (lookup "v1" "ConfigMap" $.Release.Namespace "proceed")) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: hook
  annotations: {helm.sh/hook: {{ $.Values.hookEvents | quote }}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{- include "pod" (dict "image" $.Values.image "script" (ternary "sleep 600" . $stalls)) | nindent 6 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: farewell
  annotations: {helm.sh/hook: pre-delete}
{{- end }}
