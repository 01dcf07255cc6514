apiVersion: sutler.dev/v1
kind: Service
metadata: {name: postgres-database}
spec:
  description: A database on a shared PostgreSQL server, with a user for each binding
  version: 1.1.0
  tags: [postgres, postgresql, relational]
  composition: postgres-database
  keepDeleted: 3d
  claim: {kind: PostgresDatabase, type: postgresql}
  plans:
    - {name: default, description: Up to 20 connections for each binding, values: {connections: 20}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: postgres-database}
spec:
  let:
    server:
      host: >-
        {{ternary env.postgres.host env.postgres.host
          (fail 'no PostgreSQL server is configured: the operator has to set postgres.host in the Environment')}}
      port: "{{env.postgres.port}}"
      tls: "{{env.postgres.tls}}"
      ca: "{{env.postgres.ca}}"
      user: "{{secrets.postgres.user}}"
      password: "{{secrets.postgres.password}}"
    path: "{{env.postgres.host}}:{{env.postgres.port}}/{{resources.database.name}}"
    # Credentials that were handed out under `tls: true` say `require`, and must go on saying so.
    sslmode: >-
      {{ternary (contains (list 'verify-ca' 'verify-full') env.postgres.tls) env.postgres.tls
        (ternary (or env.postgres.tls env.postgres.ca) 'require' 'prefer')}}
  resources:
    database:
      postgres:
        server: "{{let.server}}"
        loginDatabase: "{{env.postgres.loginDatabase}}"
        database: {name: "{{instance.slug}}"}
    backup: {compose: {composition: postgres-backup}}
  backup:
    image: "{{env.images.postgres}}"
    imagePullPolicy: "{{env.imagePullPolicy}}"
    pod: "{{env.pod}}"
    env:
      PGHOST: "{{let.server.host}}"
      PGPORT: "{{string env.postgres.port}}"
      PGUSER: "{{let.server.user}}"
      PGPASSWORD: "{{let.server.password}}"
      PGDATABASE: "{{env.postgres.loginDatabase}}"
      PGSSLMODE: "{{ternary (eq let.sslmode 'require') 'verify-full' let.sslmode}}"   # as strict as Sutler itself
      CA: "{{env.postgres.ca}}"
      DATABASE: "{{resources.database.name}}"
      BINDINGS: "{{join (pluck bindings 'slug') ' '}}"
    dump: [bash, -c, "{{resources.backup.outputs.script}}", backup, dump]
    load: [bash, -c, "{{resources.backup.outputs.script}}", backup, load]
    check: [bash, -c, "{{resources.backup.outputs.script}}", backup, check]
  binding:
    parameters:
      properties:
        access:
          description: Use all for full access, write to read and change data but not the schema, or read for read-only access
          type: string
          enum: [all, write, read]
          default: all
    resources:
      password: {password: {length: 32}}
      user:
        postgres:
          server: "{{let.server}}"
          loginDatabase: "{{env.postgres.loginDatabase}}"
          user:
            name: "{{binding.slug}}"
            password: "{{binding.resources.password.value}}"
            database: "{{resources.database.name}}"
            access: "{{binding.params.access}}"
            maxConnections: "{{plan.connections}}"
    credentials:
      host: "{{env.postgres.host}}"
      hostname: "{{env.postgres.host}}"
      port: "{{env.postgres.port}}"
      name: "{{resources.database.name}}"
      database: "{{resources.database.name}}"
      username: "{{binding.resources.user.name}}"
      password: "{{binding.resources.password.value}}"
      uri: &uri "postgres://{{binding.resources.user.name}}:{{binding.resources.password.value}}@{{let.path}}?sslmode={{let.sslmode}}"
      database_uri: *uri
      jdbcUrl: "jdbc:postgresql://{{let.path}}?user={{binding.resources.user.name}}&password={{binding.resources.password.value}}&sslmode={{let.sslmode}}"
      ca.crt: "{{env.postgres.ca}}"
    endpoints:
      - {host: "{{env.postgres.host}}", ports: ["{{string env.postgres.port}}"], protocol: tcp}
