apiVersion: sutler.dev/v1
kind: Service
metadata: {name: mariadb}
spec:
  description: A private MariaDB server, on one node (standard) or three (premium). To use it, order a mariadb-database in it and bind to that
  version: 1.1.0
  tags: [mariadb, galera]
  composition: mariadb
  keepDeleted: 3d
  claim: {kind: MariaDB}
  plans:
    - name: small-standard
      description: 1 GiB of memory and 8 GiB of disk on one node
      values: {nodes: 1, memoryMiB: 1024, cpu: 100m, disk: 8Gi, connections: 200}
      updatesTo: [small-premium, medium-standard, medium-premium, large-standard, large-premium]
    - name: medium-standard
      description: 2 GiB of memory and 32 GiB of disk on one node
      values: {nodes: 1, memoryMiB: 2048, cpu: 200m, disk: 32Gi, connections: 400}
      updatesTo: [medium-premium, large-standard, large-premium]
    - name: large-standard
      description: 8 GiB of memory and 128 GiB of disk on one node
      values: {nodes: 1, memoryMiB: 8192, cpu: "1", disk: 128Gi, connections: 1000}
      updatesTo: [large-premium]
    - name: small-premium
      description: 1 GiB of memory and 8 GiB of disk on each of three nodes
      values: {nodes: 3, memoryMiB: 1024, cpu: 100m, disk: 8Gi, connections: 200}
      updatesTo: [medium-premium, large-premium]
    - name: medium-premium
      description: 2 GiB of memory and 32 GiB of disk on each of three nodes
      values: {nodes: 3, memoryMiB: 2048, cpu: 200m, disk: 32Gi, connections: 400}
      updatesTo: [large-premium]
    - name: large-premium
      description: 8 GiB of memory and 128 GiB of disk on each of three nodes
      values: {nodes: 3, memoryMiB: 8192, cpu: "1", disk: 128Gi, connections: 1000}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: mariadb}
spec:
  let:
    domain: "mariadb-nodes.{{resources.home.outputs.name}}.svc"
    exporters:
      - "http://mariadb-0.{{let.domain}}:9104/metrics"
      - "http://mariadb-1.{{let.domain}}:9104/metrics"
      - "http://mariadb-2.{{let.domain}}:9104/metrics"
  resources:
    admin:
      password: {length: 32, onRotate: set-passwords, rotateEvery: "{{default env.rotateAdminEvery ''}}"}
    home: {compose: {composition: namespace}}
    address:
      after: [home]
      compose:
        composition: address
        params: {name: mariadb, selector: {sutler.dev/writer: "true"}, ports: [{name: mysql, port: 3306}]}
    certificate:                   # for clients, and for the nodes among themselves
      certificate:
        names: "{{uniq (list resources.address.outputs.host resources.address.outputs.internalHost (concat '*.' let.domain))}}"
        validFor: 1825d            # a renewal restarts the nodes
    server:
      helm:
        chart: ./chart
        namespace: "{{resources.home.outputs.name}}"
        values:
          image: "{{env.images.mariadb}}"
          imagePullPolicy: "{{env.imagePullPolicy}}"
          pod: "{{resources.home.outputs.pod}}"
          nodes: "{{plan.nodes}}"
          stopped: "{{instance.deleted}}"
          memoryMiB: "{{plan.memoryMiB}}"
          cpu: "{{plan.cpu}}"
          maxConnections: "{{plan.connections}}"
          diskSize: "{{ternary env.diskSize env.diskSize plan.disk}}"
          storageClass: "{{env.storageClass}}"
          rootPassword: "{{resources.admin.value}}"
          nextRootPassword: "{{resources.admin.next}}"
          tls: {ca: "{{resources.certificate.ca}}", cert: "{{resources.certificate.cert}}", key: "{{resources.certificate.key}}"}
          metrics: {enabled: "{{env.metrics.enabled}}", image: "{{env.images.mariadbExporter}}"}
          networkPolicy: "{{env.networkPolicy}}"
    backup: {compose: {composition: mariadb-backup}}
    actions: {compose: {composition: mariadb-actions}}
  outputs:
    host: "{{resources.address.outputs.host}}"
    port: "{{first resources.address.outputs.ports}}"
    server:
      host: "{{resources.address.outputs.internalHost}}"
      password: "{{resources.admin.value}}"
      ca: "{{resources.certificate.ca}}"
    metricsEndpoints: "{{slice let.exporters 0 (ternary env.metrics.enabled plan.nodes 0)}}"
    namespace: "{{resources.home.outputs.name}}"   # for the Jobs of its databases
    pod: "{{resources.home.outputs.pod}}"
  actions:
    restart:
      description: Restart the nodes, one at a time
      by: tenant
      repeatable: true
      run: {restart: server}
    failover:
      description: Make another node the one that serves clients. Clients must reconnect
      by: tenant
      when: "{{gt plan.nodes 1}}"
      timeout: 10m
      run:
        <<: &job
          image: "{{env.images.mariadb}}"
          imagePullPolicy: "{{env.imagePullPolicy}}"
          namespace: "{{resources.home.outputs.name}}"
          pod: "{{resources.home.outputs.pod}}"
          env:
            MYSQL_HOST: "{{outputs.server.host}}"
            MYSQL_PWD: "{{resources.admin.value}}"
            NEXT_PWD: "{{resources.admin.next}}"
            CA: "{{outputs.server.ca}}"
            DOMAIN: "{{let.domain}}"
            SIZE: "{{string plan.nodes}}"
        command: [bash, -c, "{{resources.actions.outputs.script}}", action, failover]
    set-passwords:
      description: Set root's password on every node. During a rotation, both the old and the new one are accepted
      repeatable: true
      timeout: 10m
      run:
        <<: *job
        command: [bash, -c, "{{resources.actions.outputs.script}}", action, set_passwords]
    upgrade:
      description: Run mariadb-upgrade on each node
      repeatable: true
      run:
        <<: *job
        command: [bash, -c, "{{resources.actions.outputs.script}}", action, upgrade]
  upgrade:
    # The release series in the image's tag, such as 10.11. Empty if it names none.
    dataVersion: "{{default (regexFind env.images.mariadb '^[^@]*:([0-9]+[.][0-9]+)[^:/@]*(@|$)' 1) ''}}"
    after: upgrade
  backup:
    image: "{{env.images.mariadb}}"
    imagePullPolicy: "{{env.imagePullPolicy}}"
    namespace: "{{resources.home.outputs.name}}"
    pod: "{{resources.home.outputs.pod}}"
    env:
      MYSQL_HOST: "{{outputs.server.host}}"
      MYSQL_PWD: "{{outputs.server.password}}"
      CA: "{{outputs.server.ca}}"
      INSTANCE: "{{instance.slug}}"
    dump: [bash, -c, "{{resources.backup.outputs.script}}", backup, dump]
    load: [bash, -c, "{{resources.backup.outputs.script}}", backup, load]
    check: [bash, -c, "{{resources.backup.outputs.script}}", backup, check]
