apiVersion: v1
kind: ConfigMap
metadata: {name: notes}
data:
  # Like many public charts, this one runs its values as templates.
  note: {{ tpl .Values.note . | toJson }}
  title: {{ tpl .Values.title . | toJson }}
  scratch: first
---
apiVersion: v1
kind: Secret
metadata: {name: notes}
data:
  token: {{ .Values.token | b64enc | quote }}
  random: {{ randAlphaNum 20 | b64enc }}
---
apiVersion: v1
kind: Service
metadata: {name: notes}
spec:
  selector: {app: notes}
  ports: [{port: 80}]
{{- if .Values.image }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notes}
spec:
  serviceName: notes
  selector: {matchLabels: {app: notes}}
  template:
    metadata: {labels: {app: notes}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          imagePullPolicy: Never
          command: [sh, -c, {{ .Values.script | quote }}]
          readinessProbe: {exec: {command: [test, -e, /tmp/ready]}, periodSeconds: 1}
          env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: notes, key: token}}}]
          resources: {requests: {cpu: {{ .Values.cpu | quote }}}}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.class }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.disk | quote }}}}
{{- end }}
