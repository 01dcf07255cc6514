apiVersion: sutler.dev/v1
kind: Service
metadata: {name: app}
spec:
  description: An app
  composition: app
  parameters:
    required: [sise]
    properties:
      size: {type: integer, minimum: 1, default: 0}
      token: {type: string, writeonly: true}
  plans:
    - {name: plain, description: Plain}
    - {name: typed, description: Typed, parameters: {properties: {name: {type: text}}}}
    - {name: linked, description: Linked, parameters: {properties: {name: {$ref: other.json}}}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: app}
spec:
  resources:
    home: {object: {kind: Namespace, metadata: {name: "{{instance.slug}}"}}}
    data:
      when: false
      onDelete: keep
      object: {kind: PersistentVolumeClaim, metadata: {namespace: "{{resources.home.object.metadata.name}}"}}
  binding:
    parameters:
      role: {type: string}
