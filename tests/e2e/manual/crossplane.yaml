apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata: {name: xdatabases.example.org}
spec:
  group: example.org
  names: {kind: XDatabase, plural: xdatabases}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                parameters: {type: object, properties: {size: {type: string}}}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata: {name: database}
spec:
  compositeTypeRef: {apiVersion: example.org/v1, kind: XDatabase}
  resources:
    - name: server
      base: {apiVersion: example.org/v1, kind: Server, spec: {size: large}}
      patches: [{fromFieldPath: spec.parameters.size, toFieldPath: spec.size}]
