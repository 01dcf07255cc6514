apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  description: A private Redis
  version: 1.0.0
  composition: cache
  parameters:
    properties:
      eviction: {type: string, enum: [noeviction, allkeys-lru], default: noeviction}
      token: {type: string, writeOnly: true}
  plans:
    - {name: small, description: 256 MiB, values: {memory: 256Mi}, updatesTo: [large]}
    - {name: large, description: 2 GiB, values: {memory: 2Gi}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  let:
    host: "redis.{{resources.server.namespace}}.svc"
  resources:
    admin:
      password: {length: 32}
    home:
      object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}
    server:
      helm:
        chart: ./chart
        namespace: "{{resources.home.object.metadata.name}}"
        values:
          image: "{{env.images.redis}}"
          memory: "{{plan.memory}}"
          eviction: "{{params.eviction}}"
          password: "{{resources.admin.value}}"
          token: "{{default params.token null}}"
          config: |
            save 60 1
            appendonly yes
  outputs:
    host: "{{let.host}}"
  binding:
    credentials:
      host: "{{outputs.host}}"
      port: 6379
      uri: "redis://:{{urlencode resources.admin.value}}@{{outputs.host}}:6379"
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values: {images: {redis: "redis:7"}, region: north}
  labels: {cost-center: 4711}
  secrets:
    cloud: {secretRef: {name: cloud-login}}
