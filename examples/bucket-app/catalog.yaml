# A bucket, then a Helm release that is given its name. One shared block names and tags both.
apiVersion: sutler.dev/v1
kind: Service
metadata: {name: gallery}
spec:
  description: An application with a bucket of its own
  composition: gallery
  parameters:
    properties:
      stage: {type: string, enum: [test, production], default: test, immutable: true}
  plans:
    - {name: standard, description: The application and one bucket}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: gallery}
spec:
  resources:
    naming:
      compose:
        composition: naming
        params: {stage: "{{params.stage}}"}
    bucket:
      tofu:
        module: ./bucket
        env: "{{secrets.aws}}"
        providers: "{{env.providers}}"
        vars:
          name: "{{resources.naming.outputs.name}}"
          tags: "{{resources.naming.outputs.tags}}"
    home:
      object: {apiVersion: v1, kind: Namespace, metadata: {name: "{{instance.slug}}"}}
    app:
      helm:
        chart: ./chart
        name: "{{resources.naming.outputs.name}}"
        namespace: "{{resources.home.object.metadata.name}}"
        values:
          bucket: "{{resources.bucket.outputs.name}}"
          labels: "{{resources.naming.outputs.tags}}"
---
# The company's rules for names and tags, written once.
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: naming}
spec:
  outputs:
    name: "{{env.company}}-{{params.stage}}-{{instance.slug}}"
    tags: {company: "{{env.company}}", stage: "{{params.stage}}", service: "{{instance.service}}"}
