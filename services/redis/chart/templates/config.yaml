apiVersion: v1
kind: ConfigMap
metadata: {name: redis}
data:
  {{- include "settings" . | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {name: redis}
data:
  admin-password: {{ .Values.adminPassword | b64enc }}
  {{- if .Values.metrics.enabled }}
  metrics-password: {{ include "metricsPassword" . | b64enc }}
  {{- end }}
  {{- with .Values.certificate }}
  ca.crt: {{ .ca | b64enc }}
  tls.crt: {{ .cert | b64enc }}
  tls.key: {{ .key | b64enc }}
  {{- end }}
