apiVersion: sutler.dev/v1
kind: Test
metadata: {name: bucket-keeps-its-objects-unless-told}
spec:
  service: bucket
  plan: standard
  expect:
    resources:
      bucket: {spec: {vars: {delete_objects: false}}}
    binding:
      resources:
        access: {spec: {vars: {read_only: false}}}
  update: {parameters: {deleteObjects: true}}
