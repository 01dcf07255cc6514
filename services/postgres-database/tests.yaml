apiVersion: sutler.dev/v1
kind: Test
metadata: {name: postgres-database-is-named-by-sutler}
spec:
  service: postgres-database
  plan: default
  parameters: {name: postgres}
  refused: "name: is not a known parameter"
