{{- with .Values.hook }}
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
      {{- include "pod" (dict "image" $.Values.image "script" (ternary "until [ -e /tmp/proceed ]; do sleep 0.1; done" . ($.Values.hookStalls | default false))) | nindent 6 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: farewell
  annotations: {helm.sh/hook: pre-delete}
{{- end }}
