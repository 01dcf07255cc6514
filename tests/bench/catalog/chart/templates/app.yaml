{{- $labels := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name }}
{{- $metadata := dict "name" .Release.Name "labels" $labels | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
---
apiVersion: v1
kind: Secret
metadata: {{ $metadata }}
stringData:
  password: {{ .Values.password | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ $metadata }}
data:
  app.conf: |
    workers = {{ .Values.workers }}
    log-level = {{ .Values.logLevel }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ .Release.Name }}]
    verbs: [get, watch]
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  clusterIP: None
  selector: {{ toJson $labels }}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  replicas: 0
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      containers:
        - name: app
          image: localhost/app
          envFrom:
            - secretRef: {name: {{ .Release.Name }}}
          ports:
            - containerPort: 8080
          resources:
            requests: {cpu: 10m, memory: 32Mi}
