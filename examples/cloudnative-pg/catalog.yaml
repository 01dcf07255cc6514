# A PostgreSQL cluster for each instance, run by one CloudNativePG operator. docs/recipes.md says how to install that.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: postgres}
spec:
  description: A private PostgreSQL, with a user for each binding
  composition: postgres
  keepDeleted: 3d
  plans:
    - {name: single, description: One server with 8 GiB of disk, values: {servers: 1, disk: 8Gi}, updatesTo: [replicated]}
    - {name: replicated, description: Three servers with 8 GiB of disk each, values: {servers: 3, disk: 8Gi}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: postgres}
spec:
  let:
    namespace: "{{resources.home.object.metadata.name}}"
    server:
      host: "{{outputs.host}}"
      password: "{{b64dec resources.admin.object.data.password}}"
      ca: "{{b64dec resources.authority.object.data.[ca.crt]}}"
  resources:
    home:
      object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}
    cluster:
      object:
        apiVersion: postgresql.cnpg.io/v1
        kind: Cluster
        metadata: {name: db, namespace: "{{let.namespace}}"}
        spec:
          instances: "{{plan.servers}}"
          storage: {size: "{{plan.disk}}"}
          enableSuperuserAccess: true
    admin:                         # the operator writes these two Secrets
      observe: true
      after: [cluster]
      object: {apiVersion: v1, kind: Secret, metadata: {name: db-superuser, namespace: "{{let.namespace}}"}}
    authority:
      observe: true
      after: [cluster]
      object: {apiVersion: v1, kind: Secret, metadata: {name: db-ca, namespace: "{{let.namespace}}"}}
    database:
      postgres: {server: "{{let.server}}", database: {name: main}}
  outputs:
    host: "db-rw.{{let.namespace}}.svc"
  binding:
    resources:
      password: {password: {length: 32}}
      user:
        postgres:
          server: "{{let.server}}"
          user: {name: "{{binding.slug}}", password: "{{binding.resources.password.value}}", database: "{{resources.database.name}}"}
    credentials:
      uri: "postgres://{{binding.resources.user.name}}:{{binding.resources.password.value}}@{{outputs.host}}:5432/main?sslmode=require"
      ca.crt: "{{let.server.ca}}"
    mayChange: [ca.crt]            # the operator renews it
