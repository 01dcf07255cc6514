apiVersion: sutler.dev/v1
kind: Service
metadata: {name: redis}
spec:
  description: A private Redis, on one node (standard) or on three with automatic failover (premium)
  version: 1.1.0
  tags: [redis, key-value, cache]
  composition: redis
  keepDeleted: 3d
  claim: {kind: Redis}
  parameters:
    properties:
      eviction:
        description: Which keys to drop when memory is full. With noeviction, writes are refused instead
        type: string
        enum: [noeviction, allkeys-lru, allkeys-lfu, allkeys-random, volatile-lru, volatile-lfu, volatile-random, volatile-ttl]
        default: noeviction
      tls:
        description: Set to true to accept only TLS connections. It cannot be changed later
        type: [boolean, array]
        default: false
        immutable: true
  plans:
    - name: small-standard
      description: 256 MiB on one node
      values: {nodes: 1, memoryMiB: 256, disk: 2Gi}
      updatesTo: [small-premium, medium-standard, medium-premium, large-standard, large-premium]
    - name: medium-standard
      description: 1 GiB on one node
      values: {nodes: 1, memoryMiB: 1024, disk: 8Gi}
      updatesTo: [medium-premium, large-standard, large-premium]
    - {name: large-standard, description: 4 GiB on one node, values: {nodes: 1, memoryMiB: 4096, disk: 32Gi}, updatesTo: [large-premium]}
    - name: small-premium
      description: 256 MiB on three nodes
      values: {nodes: 3, memoryMiB: 256, disk: 2Gi}
      updatesTo: [medium-premium, large-premium]
    - {name: medium-premium, description: 1 GiB on three nodes, values: {nodes: 3, memoryMiB: 1024, disk: 8Gi}, updatesTo: [large-premium]}
    - {name: large-premium, description: 4 GiB on three nodes, values: {nodes: 3, memoryMiB: 4096, disk: 32Gi}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: redis}
spec:
  let:
    domain: "{{resources.home.outputs.name}}.svc"
    nodes: "{{slice (list (concat 'node-0.' let.domain) (concat 'node-1.' let.domain) (concat 'node-2.' let.domain)) 0 plan.nodes}}"
    master: "redis://{{urlencode instance.id}}"
    passwords: "{{pluck bindings 'resources' 'password' 'value'}}"
    backupResources:               # a load holds all data in memory, beside restic; a dump needs little
      requests: {cpu: 25m, memory: 128Mi}
      limits: {memory: "{{add (mul plan.memoryMiB 1.25) 512}}Mi"}
  resources:
    admin: {password: {length: 32, onRotate: set-admin-password, rotateEvery: "{{default env.rotateAdminEvery ''}}"}}
    exporter: {password: {length: 32}}
    home: {compose: {composition: namespace}}
    address:
      after: [home]
      compose:
        composition: address
        params: {name: redis, selector: {sutler.dev/role: master}, ports: [{name: redis, port: 6379}, {name: sentinel, port: 26379}]}
    certificate:
      when: "{{params.tls}}"
      certificate: {names: ["{{resources.address.outputs.host}}", "*.{{let.domain}}"]}
    passwords:                     # what a node loads when it starts
      object:
        apiVersion: v1
        kind: Secret
        metadata: {name: passwords, namespace: "{{resources.home.outputs.name}}"}
        stringData: {sha256: "{{#each let.passwords}}{{sha256 this}} {{/each}}"}
    server:
      helm:
        chart: ./chart
        namespace: "{{resources.home.outputs.name}}"
        values:
          image: "{{env.images.redis}}"
          imagePullPolicy: "{{env.imagePullPolicy}}"
          pod: "{{resources.home.outputs.pod}}"
          nodes: "{{plan.nodes}}"
          stopped: "{{instance.deleted}}"
          memoryMiB: "{{plan.memoryMiB}}"
          disk: "{{ternary env.diskSize env.diskSize plan.disk}}"
          storageClass: "{{env.storageClass}}"
          eviction: "{{params.eviction}}"
          adminPassword: "{{resources.admin.value}}"
          nextAdminPassword: "{{resources.admin.next}}"
          certificate: "{{resources.certificate}}"
          discovery: {name: "{{outputs.master}}", host: "{{outputs.host}}", port: "{{outputs.port}}"}
          metrics: {enabled: "{{env.metrics.enabled}}", image: "{{env.images.redisExporter}}", password: "{{resources.exporter.value}}"}
          networkPolicy: "{{env.networkPolicy}}"
    logins:                        # the same passwords, on the nodes that are running
      when: "{{not instance.deleted}}"
      after: [server, passwords]
      redis:
        server: {host: "{{first let.nodes}}", user: sutler, password: "{{resources.admin.value}}", ca: "{{outputs.ca}}"}
        otherNodes: "{{slice let.nodes 1}}"
        sentinelPort: 26379
        sentinelMaster: "{{let.master}}"
        user: default
        predefined: true
        passwords: "{{let.passwords}}"
    backup: {compose: {composition: redis-backup}}
    actions: {compose: {composition: redis-actions}}
  outputs:
    host: "{{resources.address.outputs.host}}"
    port: "{{first resources.address.outputs.ports}}"
    sentinelPort: "{{last resources.address.outputs.ports}}"
    master: "{{let.master}}"
    ca: "{{default resources.certificate.ca ''}}"
  actions:
    restart: {description: Restart the nodes one at a time, by: tenant, repeatable: true, run: {restart: server}}
    failover:
      description: Promote a replica to master without losing acknowledged writes
      when: "{{gt plan.nodes 1}}"
      by: tenant
      run: &job
        image: "{{env.images.redis}}"
        imagePullPolicy: "{{env.imagePullPolicy}}"
        namespace: "{{resources.home.outputs.name}}"
        pod: "{{resources.home.outputs.pod}}"
        env:
          HOST: "{{resources.address.outputs.internalHost}}"
          NODES: "{{join let.nodes ' '}}"
          REDISCLI_AUTH: "{{resources.admin.value}}"
          NEXT: "{{resources.admin.next}}"
          CA: "{{outputs.ca}}"
        command: [bash, -c, "{{resources.actions.outputs.script}}", action, fail_over]
    set-admin-password:
      description: Set the admin password on every node. During a rotation, both the old and the new one are accepted
      repeatable: true
      run: {<<: *job, command: [bash, -c, "{{resources.actions.outputs.script}}", action, set_password]}
  backup:
    image: "{{env.images.redis}}"
    imagePullPolicy: "{{env.imagePullPolicy}}"
    namespace: "{{resources.home.outputs.name}}"
    pod: "{{merge resources.home.outputs.pod (dict resources=let.backupResources)}}"
    env:
      HOST: "{{resources.address.outputs.internalHost}}"
      REDISCLI_AUTH: "{{resources.admin.value}}"
      CA: "{{outputs.ca}}"
      MEMORY: "{{string plan.memoryMiB}}"
    dump: [bash, -c, "{{resources.backup.outputs.script}}", backup, dump]
    load: [bash, -c, "{{resources.backup.outputs.script}}", backup, load]
    check: [bash, -c, "{{resources.backup.outputs.script}}", backup, check]
  binding:
    resources:
      password: {password: {length: 32, username: default}}
    credentials:
      host: "{{outputs.host}}"
      port: "{{outputs.port}}"
      password: "{{binding.resources.password.value}}"
      uri: "{{ternary outputs.ca 'rediss' 'redis'}}://{{default binding.resources.password.username ''}}:{{binding.resources.password.value}}@{{outputs.host}}:{{outputs.port}}"
      master: "{{outputs.master}}"
      sentinels: [{host: "{{outputs.host}}", port: "{{outputs.sentinelPort}}"}]
      servers: [{host: "{{outputs.host}}", port: "{{outputs.port}}"}]
      ca.crt: "{{outputs.ca}}"
      metricsEndpoints: "{{ternary env.metrics.enabled (list (concat 'http://metrics.' let.domain ':9121/metrics')) (list)}}"
    endpoints:
      - {host: "{{outputs.host}}", ports: ["{{concat outputs.port}}", "{{concat outputs.sentinelPort}}"], protocol: tcp}
