# The services that the pages on claims, adoption and migration speak of, without pods.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: vendor}
spec:
  description: Hands back a secret parameter
  composition: vendor
  claim: {kind: VendorAccount}
  parameters: {required: [token], properties: {token: {type: string, writeOnly: true}}}
  plans: [{name: default, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: vendor}
spec:
  binding: {credentials: {token: "{{params.token}}"}}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: database}
spec:
  id: mariadb-k8s-database
  description: A password for each binding
  composition: database
  plans: [{name: default, id: database-default, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: database}
spec:
  binding:
    resources: {password: {password: {}}}
    credentials: {password: "{{binding.resources.password.value}}"}
---
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: redis}
spec:
  description: A release that holds a password
  composition: redis
  plans: [{name: small, description: The only one}]
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: redis}
spec:
  resources:
    admin: {password: {}}
    server:
      helm: {chart: ./chart, namespace: "{{instance.slug}}", values: {password: "{{resources.admin.value}}"}}
  binding:
    resources: {password: {password: {}}}
    credentials: {password: "{{binding.resources.password.value}}"}
