# Puts an Open Service Broker and claims in front of a Crossplane that stays. Crossplane builds the database; Sutler
# makes the composite resource (XR), waits for it, and hands out its connection Secret.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: postgres}
spec:
  description: A PostgreSQL server, built by Crossplane
  composition: postgres
  claim: {kind: Postgres, type: postgresql}
  timeout: 45m
  parameters:
    properties:
      version: {description: The major version, type: string, enum: ["16", "17"], default: "17", immutable: true}
  plans:
    - {name: small, description: 20 GB, values: {storageGB: 20}, updatesTo: [large]}
    - {name: large, description: 200 GB, values: {storageGB: 200}}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: postgres}
spec:
  let:
    secret: {name: "{{instance.slug}}", namespace: "{{env.secretNamespace}}"}
  resources:
    composite:
      object:
        apiVersion: database.example.org/v1alpha1
        kind: XPostgreSQLInstance
        metadata: {name: "{{instance.slug}}"}
        spec:
          parameters: {storageGB: "{{plan.storageGB}}", version: "{{params.version}}"}
          writeConnectionSecretToRef: "{{let.secret}}"
      # Without this, an XR that Crossplane has not looked at would count as ready after a few seconds.
      readyWhen: "{{contains (pluck (where self.object.status.conditions 'status' 'True') 'type') 'Ready'}}"
    connection:                    # Crossplane's: read, and never written
      after: [composite]
      observe: true
      object: {apiVersion: v1, kind: Secret, metadata: "{{let.secret}}"}
  outputs:                         # each key is waited for, since Crossplane writes them as it learns them
    host: "{{b64dec resources.connection.object.data.endpoint}}"
    port: "{{int (b64dec resources.connection.object.data.port)}}"
    username: "{{b64dec resources.connection.object.data.username}}"
    password: "{{b64dec resources.connection.object.data.password}}"
  binding:
    credentials:
      host: "{{outputs.host}}"
      port: "{{outputs.port}}"
      username: "{{outputs.username}}"
      password: "{{outputs.password}}"
      uri: "postgres://{{urlencode outputs.username}}:{{urlencode outputs.password}}@{{outputs.host}}:{{outputs.port}}"
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values: {secretNamespace: crossplane-system}
