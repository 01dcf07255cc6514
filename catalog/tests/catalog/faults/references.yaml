apiVersion: sutler.dev/v1
kind: Service
metadata: {name: app}
spec:
  description: An app
  composition: app
  parent: {service: server}
  dashboardUrl: "https://example.com/{{params.size}}"
  parameters:
    properties:
      size: {type: integer, default: 1}
      note: {type: string}
      backup: {type: object, properties: {hour: {type: integer, default: 3}}}
  plans:
    - {name: small, description: Small, values: {memory: 1Gi}}
    - {name: large, description: Large, values: {memory: 4Gi, replicas: 3}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: server}
spec: {description: A server, composition: names, plans: [{name: only, description: Only}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: names}
spec:
  outputs: {host: "{{instance.slug}}"}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: block}
spec:
  resources:
    again: {compose: {composition: block, params: {prefix: a, suffix: b}}}
  outputs: {name: "{{params.prefix}}{{params.suffix}}"}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: app}
spec:
  let:
    root: "{{parms.size}}"
    owner: "{{instance.owner.org}} and {{instance.slugg}}"
    chicken: "{{let.egg}}"
    egg: "{{let.chicken}}"
    readable: "{{resources.admin.password}}"
    replicas: "{{plan.replicas}}"
    fine: "{{default plan.replicas 1}} {{default params.note ''}} {{default env.zone 'a'}}"
    slip: "{{default plan.memroy '1Gi'}}"
    image: "{{env.images.rediss}}"
    key: "{{secrets.clod.key}}"
    size: "{{params.sise}}"
    note: "{{params.note}}"
    hour: "{{params.backup.hour}}"
    host: "{{parent.outputs.hots}}"
    misplaced: "{{item}} {{self.value}} {{binding.id}}"
    helper: "{{urlencod instance.id}}"
    script: |
      echo start
      echo {{resources.part.outputs.nme}}
  resources:
    admin: {password: {}}
    part: {compose: {composition: block, params: {prefx: a}}}
  binding:
    resources:
      user: {password: {}}
    credentials:
      password: "{{resources.user.value}}"
      role: "{{binding.params.role}}"
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values: {images: {redis: "redis:7"}}
  secrets: {cloud: {env: {key: CLOUD_KEY}}}
