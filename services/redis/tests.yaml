apiVersion: sutler.dev/v1
kind: Test
metadata: {name: redis-keeps-its-keys}
spec:
  service: redis
  plan: small-standard
  expect:
    credentials: {port: 6379}
    resources:
      server: {objects: {StatefulSet: {redis: {spec: {replicas: 1}}}}}
  update: {parameters: {eviction: allkeys-lru}}
  live:
    run:                           # needs redis-cli, and a way to the instance's address
      - sh
      - -ec
      - |
        redis() { redis-cli --no-auth-warning -u "$CREDENTIAL_URI" "$@"; }
        for _ in $(seq 30); do redis ping && break; sleep 1; done
        case $STEP in
          ready) test "$(redis set note first)" = OK ;;
          backed-up) test "$(redis set note second)" = OK ;;
          *) test "$(redis get note)" = first ;;
        esac
---
apiVersion: sutler.dev/v1
kind: Test
metadata: {name: redis-grows-to-three-nodes}
spec:
  service: redis
  plan: small-standard
  update: {plan: large-premium}
---
apiVersion: sutler.dev/v1
kind: Test
metadata: {name: redis-keeps-tls}
spec:
  service: redis
  plan: small-standard
  parameters: {tls: true}
  update: {parameters: {tls: false}}
  refused: tls
