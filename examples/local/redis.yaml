# A Redis for each order, as a process on Sutler's own machine. "./dev serve" serves this catalog.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: redis}
spec:
  id: redis
  description: A private Redis on the broker's machine
  tags: [redis]
  composition: redis
  parameters:
    properties:
      eviction:
        description: What Redis does when its memory is full. With noeviction, it refuses writes.
        type: string
        enum: [noeviction, allkeys-lru, allkeys-lfu, volatile-lru, volatile-ttl]
        default: noeviction
  plans:
    - {name: small, id: redis-small, description: 64 MiB, values: {memory: 64mb}, updatesTo: [large]}
    - {name: large, id: redis-large, description: 512 MiB, values: {memory: 512mb}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: redis}
spec:
  resources:
    admin:
      password: {length: 32}
    listener:
      port: {}
    server:
      process:
        command: [redis-server, redis.conf]
        port: "{{resources.listener.value}}"
        files:
          # The password goes in a private file, because every user of the machine can read a command line.
          redis.conf: |
            bind 127.0.0.1
            port {{resources.listener.value}}
            requirepass {{resources.admin.value}}
            appendonly yes
            save ""
            maxmemory {{plan.memory}}
            maxmemory-policy {{params.eviction}}
  outputs:
    host: 127.0.0.1
    port: "{{resources.listener.value}}"
  binding:
    credentials:
      host: "{{outputs.host}}"
      port: "{{outputs.port}}"
      password: "{{resources.admin.value}}"
      uri: "redis://default:{{urlencode resources.admin.value}}@{{outputs.host}}:{{outputs.port}}"
