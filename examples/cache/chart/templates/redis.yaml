apiVersion: v1
kind: Secret
metadata: {name: redis}
stringData:
  # Redis saves the bindings' users in users.acl, and ignores requirepass once it has such a file.
  start.sh: |
    { echo 'user default on #{{ sha256sum .Values.password }} ~* &* +@all'; grep -sv '^user default ' users.acl; } >new.acl
    mv new.acl users.acl && exec redis-server /config/redis.conf
  redis.conf: |
    aclfile users.acl
    maxmemory {{ .Values.memory | replace "i" "b" }}
    maxmemory-policy {{ .Values.eviction }}
    save ""
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: users}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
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
          command: [sh, /config/start.sh]
          workingDir: /data
          readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
          volumeMounts: [{name: config, mountPath: /config}, {name: users, mountPath: /data}]
      volumes:
        - {name: config, secret: {secretName: redis}}
        - {name: users, persistentVolumeClaim: {claimName: users}}
