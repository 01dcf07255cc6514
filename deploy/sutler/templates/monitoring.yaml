{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $monitoring.labels }}
spec:
  # The rules and the dashboard go by job="sutler".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "sutler.selector" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: {{ include "sutler.scheme" . }}
      # Keeps Sutler's own label `service` from being renamed.
      honorLabels: true
      {{- with $monitoring.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{ toJson $monitoring.labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {grafana_dashboard: "1"}
data:
  sutler.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
