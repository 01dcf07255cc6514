{{- $name := printf "%s-redis" .Release.Name }}
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}}
data:
  redis-password: {{ .Values.auth.password | default (randAlphaNum 16) | b64enc }}
  cookie: {{ randAlphaNum 16 | b64enc }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}-headless}
spec: {clusterIP: None, selector: {app: redis}, ports: [{name: redis, port: 6379}]}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec: {selector: {app: redis}, ports: [{name: metrics, port: 9121}, {name: redis, port: 6379}]}
{{- with .Values.clusterRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ . }}}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: {{ $name }}}
spec:
  replicas: {{ .Values.replicaCount }}
  serviceName: {{ $name }}-headless
  selector: {matchLabels: {app: redis}}
  template:
    metadata:
      labels: {{ merge (dict "app" "redis") .Values.podLabels | toJson }}
    spec:
      containers:
        - name: redis
          image: {{ .Values.image }}
          imagePullPolicy: Never
          command: [redis-server, --dir, /tmp, --requirepass, $(PASSWORD), --loglevel, {{ .Values.logLevel }}]
          env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: {{ $name }}, key: redis-password}}}]
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: {{ .Values.persistence.size }}}}}
  {{- end }}
