apiVersion: sutler.dev/v1
kind: Service
metadata: {name: cache}
spec: {description: A cache, composition: cache, plans: [{name: small, description: Small}]}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: cache}
spec:
  let:
    name: {{instance.slug}}
    enabled: no
    mode: 0644
    tag: 1.10
    bucket: !Ref bucket
    twice: 1
    twice: 2
---
apiVersion: v1
kind: Service
---
apiVersion: sutler.dev/v1
kind: Enviroment
---
apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values: {region: north, region: south}
  quotas: [{per: org}]
