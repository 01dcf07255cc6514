image: localhost/redis
replicaCount: 1
hostNetwork: false
logLevel: notice
motd: hello
podLabels: {}
clusterRole: ""
auth:
  username: default
  password: ""
  existingSecret: ""
metrics:
  enabled: false
  password: ""
persistence:
  enabled: true
  size: 2Gi
