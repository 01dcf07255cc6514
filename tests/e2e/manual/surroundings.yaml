# What the manual's fragments of a Composition take for granted.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: example}
spec:
  description: An example
  composition: example
  parameters:
    properties:
      eviction: {type: string, default: noeviction}
      replicas: {type: integer, default: 3}
      retention: {type: integer, default: 7}
      team: {type: string, default: shop}
      tier: {type: string}
      zone: {type: string}
      tls: {type: boolean, default: true}
  plans: [{name: only, description: The only one, values: {memory: 256Mi}}]
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values:
    labels: {site: north}
    mysql: {host: mysql.example.org, ca: ""}
    redis: {host: redis.example.org}
    region: eu-north-1
  secrets:
    aws: {secretRef: {name: aws}}
    mysql: {secretRef: {name: mysql}}
    redis: {secretRef: {name: redis}}
    registry: {secretRef: {name: registry}}
