apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  clusterIP: None
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 0
  revisionHistoryLimit: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {checksum: {{ .Values.password | sha256sum | quote }}}
    spec: {{ include "pod" (dict "image" .Values.image "script" "exec sleep 600") | nindent 6 }}
{{- if .Values.store.enabled }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  replicas: {{ .Values.store.replicas }}
  serviceName: {{ .Values.store.serviceName }}
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store}
    spec: {{ include "pod" (dict "image" .Values.image "script" "exec sleep 600") | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.store.class }}
        storageClassName: {{ . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.store.size }}}}
{{- end }}
