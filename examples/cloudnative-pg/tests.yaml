apiVersion: sutler.dev/v1
kind: Test
metadata: {name: replicas-can-be-added}
spec:
  service: postgres
  plan: single
  expect:
    resources:
      cluster: {spec: {spec: {instances: 1}}}
  update: {plan: replicated}
  live: {}
