# Made of passwords alone, so that it is quick on either store. `ready: false` holds an operation open, and a
# `spare` or `length` of 4 makes one fail.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: vault}
spec:
  id: vault
  description: Passwords
  version: 1.0.0
  shareable: true
  composition: vault
  parameters:
    $schema: https://json-schema.org/draft/2020-12/schema
    properties:
      color: {type: string, enum: [red, green, blue], default: red}
      weight: {type: number, exclusiveMinimum: 0}
      format: {const: plain}
      region: {type: string, default: north, immutable: true}
      realm: {type: string, default: main}
      pin: {type: string, writeOnly: true}
      notes: {type: object, additionalProperties: true}
      ready: {type: boolean, default: true}
      spare: {type: integer, default: 0}
  plans:
    - {name: small, id: small, description: Small, updatesTo: [large]}
    - {name: large, id: large, description: Large}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: vault}
spec:
  resources:
    admin:
      password: {}
      readyWhen: "{{params.ready}}"
    spare:
      when: "{{ne params.spare 0}}"
      password: {length: "{{params.spare}}"}
  outputs:
    admin: "{{resources.admin.value}}"
  binding:
    parameters:
      properties:
        role: {type: string, enum: [reader, writer], default: reader}
        pin: {type: string, writeOnly: true}
        ready: {type: boolean, default: true}
        length: {type: integer, default: 20}
    resources:
      key:
        password: {length: "{{binding.params.length}}"}
        readyWhen: "{{binding.params.ready}}"
    credentials:
      admin: "{{outputs.admin}}"
      key: "{{binding.resources.key.value}}"
      realm: "{{params.realm}}"
      role: "{{binding.params.role}}"
    endpoints:
      - {host: vault.example, ports: ["8200", "9000-9010"]}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: drawer}
spec:
  id: drawer
  description: Lives in a vault
  parent: {service: vault}
  composition: drawer
  plans: [{name: small, id: drawer-small, description: Small}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: drawer}
spec:
  binding:
    credentials: {admin: "{{parent.outputs.admin}}"}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: monument}
spec:
  id: monument
  description: Cannot be bound
  dashboardUrl: "https://monuments.example/{{instance.slug}}"
  composition: monument
  plans: [{name: small, id: monument-small, description: Small}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: monument}
spec:
  resources:
    admin: {password: {}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: gateway}
spec:
  id: gateway
  description: Has all that a binding can hold
  requires: [syslog_drain, route_forwarding, volume_mount]
  composition: gateway
  plans: [{name: small, id: gateway-small, description: Small}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: gateway}
spec:
  binding:
    expiresAfter: 90d
    credentials: {app: "{{binding.app}}", route: "{{binding.route}}"}
    syslogDrainUrl: syslog://logs.example:514
    routeServiceUrl: '{{ternary binding.route "https://gateway.example" null}}'
    volumeMounts:
      - {driver: nfs, container_dir: /data, mode: rw, device_type: shared, device: {volume_id: "{{instance.slug}}"}}
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  quotas:
    - {per: organization, organization: thrifty, limit: 3}
    - {per: organization, organization: barred, service: vault, plan: large, limit: 0}
    - {per: space, organization: thrifty, plan: large, limit: 1}
  sharedParents:
    - {platform: default, id: commons}
