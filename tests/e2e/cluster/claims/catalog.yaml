apiVersion: sutler.dev/v1
kind: Service
metadata: {name: note}
spec:
  description: A ConfigMap
  composition: note
  claim: {kind: Note, group: GROUP}
  parameters:
    properties:
      colour: {type: string, default: red, description: The colour of its ink}
      label: {type: string, default: plain}
      region: {type: string, immutable: true}
      token: {type: string, writeOnly: true}
  plans:
    - {name: small, description: Small, values: {size: s}, updatesTo: [large]}
    - {name: large, description: Large, values: {size: l}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: note}
spec:
  resources:
    key: {password: {}}
    map:
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: "{{instance.slug}}"
          namespace: HOME
          labels: {label: "{{params.label}}"}
        data: {colour: "{{params.colour}}", size: "{{plan.size}}", token: "{{sha256 (default params.token '')}}"}
  outputs: {slug: "{{instance.slug}}"}
  binding:
    resources:
      login: {password: {}}
    credentials:
      slug: "{{instance.slug}}"
      key: "{{resources.key.value}}"
      password: "{{binding.resources.login.value}}"
      ports: [1, 2]
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: page}
spec:
  description: A part of a note
  composition: page
  parent: {service: note}
  claim: {kind: Page, group: GROUP, type: paper}
  plans: [{name: default, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: page}
spec:
  binding:
    expiresAfter: 5s
    resources:
      login: {password: {}}
    credentials: {note: "{{parent.outputs.slug}}", password: "{{binding.resources.login.value}}"}
