apiVersion: sutler.dev/v1
kind: Service
metadata: {name: app}
spec:
  description: An app
  composition: app
  parameters:
    properties:
      text: {type: string, default: a}
      zone: {enum: [a, b], default: a}
      count: {type: integer, default: 1}
      users: {type: array, default: [], items: {type: object, required: [name, zone], properties: {name: {type: string}, zone: {enum: [a]}}}}
      manifest: {type: object, default: {}}
  plans: [{name: only, description: Only}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: block}
spec:
  resources:
    inner: {helm: {chart: ./chart, namespace: "{{params.where.free}}"}}
    safe: {helm: {chart: ./chart, namespace: "{{params.where.fixed}}"}}
  outputs: {echo: "{{params.where.free}}"}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: app}
spec:
  let:
    where: {free: "x-{{params.text}}", fixed: "{{params.zone}}-{{params.count}}-{{sha256 instance.id}}"}
  resources:
    direct: {helm: {chart: ./chart, namespace: "{{instance.name}}"}}
    safe: {helm: {chart: ./chart, namespace: "{{let.where.fixed}}", values: {name: "{{instance.name}}"}}}
    part: {compose: {composition: block, params: {where: "{{let.where}}"}}}
    output: {password: {}, when: "{{params.text}}"}
    elsewhere: {object: {kind: Secret}, cluster: "{{resources.part.outputs.echo}}"}
    whole: {object: "{{params.manifest}}"}
    keyed: {object: {kind: Secret, metadata: {"{{params.text}}": x}}}
    named: {object: {kind: Secret, metadata: {name: "{{instance.id}}"}}}
    echoed: {object: {kind: Secret, metadata: {namespace: "{{resources.named.object.metadata.name}}"}}}
    each:
      forEach: {in: "{{params.users}}", key: "{{item.name}}"}
      helm: {chart: "oci://example.com/{{item.zone}}", namespace: "{{item.name}}"}
  binding:
    resources:
      user: {object: {kind: "{{binding.id}}", metadata: {namespace: "{{binding.slug}}"}}}
