# Services for the portal's tests. "cache" has a login for each binding, and a parameter of each sort.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec:
  description: A private Redis, with a user for each application
  tags: [redis, key-value]
  metadata: {displayName: Cache, longDescription: "For sessions, rate limits and queues. Every write goes to disk."}
  composition: cache
  parameters:
    properties:
      databases: {description: How many numbered databases it has, type: integer, minimum: 1, maximum: 16, default: 4}
      durable: {description: Whether writes go to disk, type: boolean, default: true}
      region: {type: string, enum: [north, south], default: north, immutable: true}
      replica: {description: Whether it has a second password, type: boolean, default: true}
      alerts:
        type: object
        properties:
          email: {type: string, format: email}
          token: {type: string, writeOnly: true, minLength: 8}
      labels: {type: array, items: {type: string}}
  plans:
    - name: small
      description: For development
      metadata: {bullets: [64 MiB of memory, Best-effort support]}
      values: {memory: 64mb}
      updatesTo: [medium, large]
    - name: medium
      description: For most applications
      metadata: {bullets: [512 MiB of memory, Support in office hours]}
      costs: [{amount: {usd: 9.5}, unit: MONTHLY}]
      values: {memory: 512mb}
      updatesTo: [large]
    - name: large
      description: For heavy traffic
      metadata: {bullets: [4 GiB of memory, Support around the clock]}
      costs: [{amount: {usd: 48}, unit: MONTHLY}, {amount: {usd: 0.02}, unit: GB of traffic}]
      values: {memory: 4gb}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  let:
    server: {host: 127.0.0.1, port: "{{resources.listener.value}}", password: "{{resources.admin.value}}"}
  resources:
    admin: {password: {length: 32}}
    probe-password: {password: {length: 32}}
    replica-password: {password: {length: 32}, when: "{{params.replica}}"}
    listener: {port: {}}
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
            maxmemory {{plan.memory}}
            databases {{params.databases}}
    probe:
      after: [server]
      redis: {server: "{{let.server}}", user: probe, passwords: ["{{resources.probe-password.value}}"]}
  binding:
    parameters:
      properties:
        access: {description: What the application may do, type: string, enum: [all, read], default: all}
    resources:
      password: {password: {length: 32}}
      login:
        redis:
          server: "{{let.server}}"
          passwords: ["{{binding.resources.password.value}}"]
          rules: ["~*", "+@{{binding.params.access}}"]
    credentials:
      uri: "redis://{{binding.resources.login.user}}:{{binding.resources.password.value}}@127.0.0.1:{{resources.listener.value}}"
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: keyspace}
spec:
  description: <i class="injected">A corner of a cache</i> & "nothing" else
  tags: [<b class=injected>]
  metadata: {documentationUrl: "javascript:void 0"}
  composition: keyspace
  parent: {service: cache}
  plans: [{name: shared, description: <i class="injected">Shared</i>}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: keyspace}
spec:
  resources:
    prefix: {password: {length: 16}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: worker}
spec:
  description: A background job that runs on the broker's machine
  tags: [jobs]
  metadata: {displayName: Worker}
  composition: worker
  plans:
    - {name: steady, description: Runs for ever, values: {script: exec sleep 600}}
    - {name: broken, description: Ends at once, values: {script: "echo the licence file is missing >&2; exit 3"}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: worker}
spec:
  resources:
    job:
      process: {command: [sh, -c, "{{plan.script}}"]}
    token:
      password: {length: 16}
      after: [job]
      readyWhen: "{{eq 1 1}}"
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  quotas: [{per: team, service: cache, limit: 1}, {per: team, service: worker, limit: 5}]
