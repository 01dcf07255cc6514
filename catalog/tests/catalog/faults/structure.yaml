apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  descripton: A cache
  version: 1.0
  composition: cache
  timeout: 20
  rollout: automatc
  tags: fast
  bindable: maybe
  claim: {kind: redis}
  parent: {service: cache}
  plans:
    - {name: small, updatesTo: [lage], cluster: west}
    - {name: small, description: " "}
    - {name: large, id: one, description: Large, composition: cahce}
    - {name: huge, id: one, description: Huge}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  resources:
    admin:
      password: {lenght: 32}
      observe: true
    short:
      password: {length: 3}
    typo:
      pasword: {}
    nothing:
      when: "{{instance.slug}}"
    both: {password: {}, object: {kind: Secret}}
    server:
      helm: {namespace: [a], hooks: "only {{instance.slug}}"}
      after: [admn]
      movedFrom: admin
      ignoreChanges: [spec.replicas]
      onDelete: orphan
    outside: {helm: {chart: ../chart}}
    absent: {helm: {chart: ./charts}, cluster: east}
  binding:
    syslogDrainUrl: syslog://logs
    endpoints: [{host: a, port: 1}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec: {}
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  labels: {team: the platform team}
  secrets: {cloud: {file: ./login}}
  clusters: {west: {secret: clod}}
  quotas: [{per: team, service: cache, plan: smal, limit: 2}]
