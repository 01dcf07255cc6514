{{- range until (int .Values.nodes) }}
---
# An address that outlives the pod, so that a failover never waits for DNS.
apiVersion: v1
kind: Service
metadata: {name: node-{{ . }}}
spec:
  publishNotReadyAddresses: true
  selector: {statefulset.kubernetes.io/pod-name: redis-{{ . }}}
  ports:
    - {name: redis, port: 6379}
    - {name: discovery, port: 26379}
    - {name: sentinel, port: 26380}
    {{- if $.Values.metrics.enabled }}
    - {name: metrics, port: 9121}
    {{- end }}
{{- end }}
{{- if .Values.metrics.enabled }}
---
apiVersion: v1
kind: Service
metadata: {name: metrics}
spec:
  selector: {sutler.dev/role: master}
  ports:
    - {name: metrics, port: 9121}
{{- end }}
{{- if gt (int .Values.nodes) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: redis}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { {{- include "selector" . -}} }
{{- end }}
