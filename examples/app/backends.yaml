apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values:
    postgres: {host: localhost, port: 5432, user: postgres}  # an existing server
  secrets:
    postgres: {env: {password: POSTGRES_PASSWORD}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: database}
spec:
  description: A database in an existing PostgreSQL
  composition: database
  plans: [{name: small, description: One database on the shared server}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: database}
spec:
  let:
    server:
      host: "{{env.postgres.host}}"
      port: "{{env.postgres.port}}"
      user: "{{env.postgres.user}}"
      password: "{{secrets.postgres.password}}"
      tls: false
  resources:
    database:
      postgres: {server: "{{let.server}}", database: {name: "{{instance.slug}}"}}
  binding:
    resources:
      password:
        password: {}
      login:
        after: [database]
        postgres:
          server: "{{let.server}}"
          user: {name: "{{binding.slug}}", password: "{{binding.resources.password.value}}", database: "{{instance.slug}}"}
    credentials:
      host: "{{env.postgres.host}}"
      port: "{{env.postgres.port}}"
      database: "{{instance.slug}}"
      username: "{{binding.slug}}"
      password: "{{binding.resources.password.value}}"
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  description: A Redis without persistence
  composition: cache
  plans: [{name: small, description: One process}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  resources:
    admin:
      password: {}
    listener:
      port: {}
    server:
      process:
        command: [redis-server, redis.conf]
        port: "{{resources.listener.value}}"
        files:
          redis.conf: |
            bind 127.0.0.1
            port {{resources.listener.value}}
            requirepass {{resources.admin.value}}
            save ""
  binding:
    resources:
      password:
        password: {}
      login:
        after: [server]
        redis:
          server: {host: 127.0.0.1, port: "{{resources.listener.value}}", password: "{{resources.admin.value}}"}
          passwords: ["{{binding.resources.password.value}}"]
    credentials:
      port: "{{resources.listener.value}}"
      username: "{{binding.resources.login.user}}"
      password: "{{binding.resources.password.value}}"
