apiVersion: sutler.dev/v1
kind: Service
metadata: {name: notes}
spec:
  description: A release and an object in a namespace of their own, with a pod if it is given an image
  composition: notes
  parameters:
    properties:
      note: {type: string, default: hello}
      image: {type: string, default: ""}
      script: {type: string, default: touch /tmp/ready; exec sleep infinity}
      cpu: {type: string, default: 1m}
      disk: {type: string, default: 1Mi}
      class: {type: string, default: ""}
      pods: {type: string, default: "5"}
      token: {type: string, default: "", writeOnly: true}
  plans: [{name: plain, description: Plain}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: notes}
spec:
  let:
    namespace: "{{resources.home.object.metadata.name}}"
  resources:
    admin: {password: {}}
    home:
      object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}
    settings:
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata: {name: settings, namespace: "{{let.namespace}}"}
        data: {note: "{{params.note}}", scratch: first}
      ignoreChanges: [/data/scratch]
    quota:
      when: "{{eq params.pods '0'}}"
      object:
        apiVersion: v1
        kind: ResourceQuota
        metadata: {name: none, namespace: "{{let.namespace}}"}
        spec: {hard: {pods: "0"}}
      disposable: true
    server:
      after: [quota]
      helm:
        chart: ./chart
        name: notes
        namespace: "{{let.namespace}}"
        values:
          note: "{{params.note}}"
          title: "{{instance.name}} of {{default instance.context.space_name 'nobody'}}"
          token: "{{resources.admin.value}}{{params.token}}"
          image: "{{params.image}}"
          script: "{{params.script}}"
          cpu: "{{params.cpu}}"
          disk: "{{params.disk}}"
          class: "{{params.class}}"
      ignoreChanges: [/ConfigMap/notes/data/scratch]
  binding:
    credentials: {password: "{{resources.admin.value}}"}
