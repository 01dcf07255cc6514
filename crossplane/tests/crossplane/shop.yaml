# A shop on a cluster of its own, with a release, an object, a database and a module.
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: xshops.example.org}
spec:
  group: example.org
  names: {kind: XShop, plural: xshops}
  claimNames: {kind: Shop, plural: shops}
  connectionSecretKeys: [url, username, password, queue]
  versions:
    - name: v1
      referenceable: true
      schema:
        openAPIV3Schema:
          description: A web shop
          properties:
            spec:
              type: object
              required: [id, parameters]
              properties:
                id: {type: string}
                parameters:
                  type: object
                  properties:
                    version: {type: string}
                    replicas: {type: integer, default: 2, minimum: 0, exclusiveMinimum: true}
                    region:
                      type: string
                      x-kubernetes-validations: [{rule: self == oldSelf}, {rule: self.size() > 2}]
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: xshops.example.org}
spec:
  compositeTypeRef: {apiVersion: example.org/v1, kind: XShop}
  resources:
    - name: site
      base: {apiVersion: example.org/v1, kind: XSite}
      patches:
        - {fromFieldPath: spec.id}
        - {fromFieldPath: spec.parameters.region, toFieldPath: spec.region}
        - {type: ToCompositeFieldPath, fromFieldPath: status.domain}
    - name: webApp
      base:
        apiVersion: helm.crossplane.io/v1beta1
        kind: Release
        spec:
          forProvider:
            chart: {name: shop, repository: "oci://charts.example.org", version: 1.0.0}
            skipCRDs: true
            valuesFrom:
              - configMapKeyRef: {name: defaults, namespace: system}
            values: {greeting: "{{ .Release.Name }}", debug: no}
            set:
              - {name: "a.b\\.c", value: "007,tls=true,list={1,x}"}
              - {name: replicas}
              - name: password
                valueFrom:
                  secretKeyRef: {name: login, namespace: system, key: password}
          connectionDetails:
            - {apiVersion: v1, kind: Service, name: web, fieldPath: spec.clusterIP, toConnectionSecretKey: url}
      patches:
        - {fromFieldPath: spec.id, toFieldPath: spec.providerConfigRef.name}
        - {fromFieldPath: spec.claimRef.namespace, toFieldPath: spec.forProvider.namespace}
        - {fromFieldPath: spec.claimRef.namespace, toFieldPath: "spec.forProvider.values.podLabels[from]"}
        - {fromFieldPath: spec.parameters.version, toFieldPath: spec.forProvider.chart.version}
        - {fromFieldPath: status.domain, toFieldPath: spec.forProvider.values.domain, policy: {fromFieldPath: Required}}
        - fromFieldPath: spec.parameters.replicas
          toFieldPath: spec.forProvider.set[1].value
          transforms: [{type: convert, convert: {toType: string}}]
      connectionDetails: [{fromConnectionSecretKey: url}, {name: hidden, value: x}]
    - name: settings
      base:
        apiVersion: kubernetes.crossplane.io/v1alpha2
        kind: Object
        spec:
          deletionPolicy: Orphan
          readiness: {policy: AllTrue}
          references:
            - patchesFrom: {apiVersion: v1, kind: ConfigMap, name: defaults, namespace: system, fieldPath: data.theme}
          forProvider:
            manifest: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: system}}
      patches:
        - {fromFieldPath: spec.id, toFieldPath: metadata.name}
    - name: database
      base: {apiVersion: mysql.sql.crossplane.io/v1alpha1, kind: Database, spec: {forProvider: {defaultCharacterSet: latin1}}}
    - name: user
      base:
        apiVersion: mysql.sql.crossplane.io/v1alpha1
        kind: User
        spec:
          forProvider: {resourceOptions: {maxUserConnections: 5}}
          writeConnectionSecretToRef: {name: login, namespace: system}
      connectionDetails: [{fromConnectionSecretKey: username}, {fromConnectionSecretKey: password}]
    - name: grant
      base:
        apiVersion: mysql.sql.crossplane.io/v1alpha1
        kind: Grant
        spec:
          forProvider:
            privileges: [SELECT]
            userSelector: {matchControllerRef: true}
            databaseSelector: {matchControllerRef: true}
    - name: queue
      base:
        apiVersion: tf.upbound.io/v1beta1
        kind: Workspace
        spec:
          forProvider:
            source: Inline
            module: |
              variable "name" {}
              output "url" { value = var.name }
            vars: [{key: name}]
            env: [{name: MODE, value: fast}]
      patches:
        - {fromFieldPath: metadata.name, toFieldPath: "spec.forProvider.vars[0].value"}
      connectionDetails: [{name: queue, fromConnectionSecretKey: url}]
    - base:
        apiVersion: apiextensions.crossplane.io/v1alpha1
        kind: Usage
        spec:
          of: {kind: Workspace, resourceSelector: {matchControllerRef: true}}
          by: {kind: Release, resourceSelector: {matchControllerRef: true}}
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: xsites.example.org}
spec:
  group: example.org
  names: {kind: XSite, plural: xsites}
  versions:
    - name: v1
      referenceable: true
      schema:
        openAPIV3Schema:
          properties:
            spec:
              required: [id]
              properties:
                id: {type: string}
                region: {type: string, default: north}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: xsites.example.org}
spec:
  compositeTypeRef: {apiVersion: example.org/v1, kind: XSite}
  resources:
    - base: {apiVersion: cloud.example.org/v1, kind: Network}
    - base:
        apiVersion: cloud.example.org/v1
        kind: Cluster
        spec:
          forProvider:
            networkSelector: {matchControllerRef: true}
          writeConnectionSecretToRef: {namespace: system}
      patches:
        - {fromFieldPath: spec.region, toFieldPath: spec.forProvider.region}
        - {fromFieldPath: metadata.uid, toFieldPath: spec.writeConnectionSecretToRef.name}
        - {type: ToCompositeFieldPath, fromFieldPath: status.atProvider.domain, toFieldPath: status.domain}
    - base:
        apiVersion: helm.crossplane.io/v1beta1
        kind: ProviderConfig
        spec:
          credentials: {source: Secret, secretRef: {namespace: system, key: kubeconfig}}
      patches:
        - {fromFieldPath: spec.id, toFieldPath: metadata.name}
        - {fromFieldPath: metadata.uid, toFieldPath: spec.credentials.secretRef.name}
---
apiVersion: mysql.sql.crossplane.io/v1alpha1
kind: ProviderConfig
metadata: {name: default}
spec:
  tls: "true"
  credentials: {source: MySQLConnectionSecret, connectionSecretRef: {namespace: system, name: mysql}}
---
apiVersion: tf.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: default}
spec:
  configuration: provider "random" {}
---
apiVersion: example.org/v1
kind: Shop
metadata: {name: mine}
spec: {id: mine, parameters: {version: 1.1.0}}
