apiVersion: v1
kind: Secret
metadata: {name: redis}
stringData:
  redis.conf: |
    requirepass {{ .Values.password | quote }}
    maxmemory {{ .Values.memory | replace "i" "b" }}
    maxmemory-policy {{ .Values.eviction }}
    save ""
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: redis}}
  template:
    metadata:
      labels: {app: redis}
      annotations: {settings: {{ toJson .Values | sha256sum | quote }}}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ .Values.image | quote }}
          imagePullPolicy: IfNotPresent
          command: [redis-server, /config/redis.conf]
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, secret: {secretName: redis}}]
