apiVersion: sutler.dev/v1
kind: Service
metadata: {name: bucket}
spec:
  description: A private, encrypted S3 bucket, with a key of its own for each binding
  version: 1.0.0
  tags: [s3, object-storage]
  composition: bucket
  parameters:
    properties:
      deleteObjects:
        description: Deleting the instance also deletes all objects in the bucket. If false, the bucket must be empty first
        type: boolean
        default: false
  plans:
    - {name: standard, description: S3 Standard storage}
---
apiVersion: sutler.dev/v1
kind: Composition
metadata: {name: bucket}
spec:
  let:
    bucket: "{{env.aws.namePrefix}}{{instance.slug}}"
  resources:
    bucket:
      tofu:
        module: ./bucket
        env: "{{secrets.aws}}"
        providers: {aws: "{{env.aws.provider}}"}
        checkEvery: "{{env.aws.checkEvery}}"
        vars:
          name: "{{let.bucket}}"
          delete_objects: "{{params.deleteObjects}}"
        disposable:
          - aws_s3_bucket_public_access_block.this
          - aws_s3_bucket_server_side_encryption_configuration.this
        imports:
          aws_s3_bucket.this: "{{let.bucket}}"
          aws_s3_bucket_public_access_block.this: "{{let.bucket}}"
          aws_s3_bucket_server_side_encryption_configuration.this: "{{let.bucket}}"
        deleteFirst:
          aws_s3_bucket.this: >-
            The bucket was not deleted, and is as it was. If it holds objects, empty it, or update the instance with
            the parameter deleteObjects set to true, and delete it again.
  outputs:
    bucket: "{{resources.bucket.outputs.name}}"
    arn: "{{resources.bucket.outputs.arn}}"
    region: "{{resources.bucket.outputs.region}}"
    endpoint: "{{#if env.aws.s3Endpoint}}{{env.aws.s3Endpoint}}{{else}}{{resources.bucket.outputs.endpoint}}{{/if}}"
  binding:
    parameters:
      properties:
        readOnly: {description: List and read objects only, type: boolean, default: false}
    resources:
      access:
        tofu:
          module: ./access
          env: "{{secrets.aws}}"
          providers: {aws: "{{env.aws.provider}}"}
          checkEvery: "{{env.aws.checkEvery}}"
          vars:
            name: "{{env.aws.namePrefix}}{{binding.slug}}"
            bucket_arn: "{{outputs.arn}}"
            read_only: "{{binding.params.readOnly}}"
          disposable: [aws_iam_user_policy.this]
          imports:
            aws_iam_user.this: "{{env.aws.namePrefix}}{{binding.slug}}"
            aws_iam_user_policy.this: "{{env.aws.namePrefix}}{{binding.slug}}:bucket"
    credentials:
      bucket: "{{outputs.bucket}}"
      region: "{{outputs.region}}"
      endpoint: "{{outputs.endpoint}}"
      access_key_id: "{{binding.resources.access.outputs.access_key_id}}"
      secret_access_key: "{{binding.resources.access.outputs.secret_access_key}}"
