apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  description: A private Redis
  composition: cache
  plans:
    - {name: small, description: 256 MiB, values: {memory: 256Mi}, updatesTo: [large]}
    - {name: large, description: 2 GiB, values: {memory: 2Gi}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  resources:
    admin:
      password: {length: 32}
    home:
      object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}
    server:
      helm:
        chart: ./chart
        namespace: "{{resources.home.object.metadata.name}}"
        values: {memory: "{{plan.memory}}", password: "{{resources.admin.value}}"}
  outputs:
    host: "redis.{{resources.server.namespace}}.svc"
  binding:
    resources:
      password:
        password: {length: 32}
      login:
        redis:
          server: {host: "{{outputs.host}}", password: "{{resources.admin.value}}"}
          passwords: ["{{binding.resources.password.value}}"]
    credentials:
      uri: "redis://{{binding.resources.login.user}}:{{binding.resources.password.value}}@{{outputs.host}}:6379"
