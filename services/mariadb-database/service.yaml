apiVersion: sutler.dev/v1
kind: Service
metadata: {name: mariadb-database}
spec:
  description: A database in one of your mariadb instances, with a user for each binding
  version: 1.1.0
  tags: [mariadb, mysql, relational]
  composition: mariadb-database
  keepDeleted: 3d
  claim: {kind: MariaDBDatabase, type: mysql}
  parent: {service: mariadb}
  plans:
    - {name: default, description: Up to 100 connections for each binding, values: {connections: 100}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: mariadb-database}
spec:
  let:
    path: "{{parent.outputs.host}}:{{parent.outputs.port}}/{{resources.database.name}}"
  resources:
    database:
      mysql:
        server: "{{parent.outputs.server}}"
        database: {name: "{{instance.slug}}"}
    backup: {compose: {composition: mariadb-backup}}
  backup:
    image: "{{env.images.mariadb}}"
    imagePullPolicy: "{{env.imagePullPolicy}}"
    # A parent before version 1.1.0 has neither output. The Job then runs in Sutler's namespace.
    namespace: "{{default parent.outputs.namespace ''}}"
    pod: "{{default parent.outputs.pod env.pod}}"
    env:
      MYSQL_HOST: "{{parent.outputs.server.host}}"
      MYSQL_PWD: "{{parent.outputs.server.password}}"
      CA: "{{parent.outputs.server.ca}}"
      INSTANCE: "{{instance.slug}}"
      DATABASE: "{{resources.database.name}}"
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
        mysql:
          server: "{{parent.outputs.server}}"
          user:
            name: "{{binding.slug}}"
            password: "{{binding.resources.password.value}}"
            database: "{{resources.database.name}}"
            access: "{{binding.params.access}}"
            maxConnections: "{{plan.connections}}"
    credentials:
      host: "{{parent.outputs.host}}"
      hostname: "{{parent.outputs.host}}"
      port: "{{parent.outputs.port}}"
      name: "{{resources.database.name}}"
      database: "{{resources.database.name}}"
      username: "{{binding.resources.user.name}}"
      password: "{{binding.resources.password.value}}"
      uri: &uri "mysql://{{binding.resources.user.name}}:{{binding.resources.password.value}}@{{let.path}}?reconnect=true"
      database_uri: *uri
      jdbcUrl: "jdbc:mysql://{{let.path}}?user={{binding.resources.user.name}}&password={{binding.resources.password.value}}"
      jdbcUrlMariaDb: "jdbc:mariadb://{{let.path}}?user={{binding.resources.user.name}}&password={{binding.resources.password.value}}"
      ca.crt: "{{parent.outputs.server.ca}}"
      metricsEndpoints: "{{parent.outputs.metricsEndpoints}}"
    endpoints:
      - {host: "{{parent.outputs.host}}", ports: ["{{string parent.outputs.port}}"], protocol: tcp}
