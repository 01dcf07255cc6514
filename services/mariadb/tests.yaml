apiVersion: sutler.dev/v1
kind: Test
metadata: {name: mariadb-grows-to-three-nodes}
spec:
  service: mariadb
  plan: small-standard
  expect:
    resources:
      server: {objects: {StatefulSet: {mariadb: {spec: {replicas: 1}}}}}
  update: {plan: large-premium}
---
apiVersion: sutler.dev/v1
kind: Test
metadata: {name: mariadb-does-not-shrink}
spec:
  service: mariadb
  plan: large-standard
  update: {plan: small-standard}
  refused: cannot change to small-standard
