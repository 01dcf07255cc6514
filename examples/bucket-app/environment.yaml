apiVersion: sutler.dev/v1
kind: Environment
metadata: {name: default}
spec:
  values:
    company: example
    providers:
      aws: {region: us-east-1, skip_metadata_api_check: true}
  secrets:
    aws: {secretRef: {name: aws-login}}  # AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
