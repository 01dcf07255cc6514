# shellcheck shell=bash
# What the keeper tells Kubernetes.

# patch_pod NAME METADATA. The image has no HTTP client, but `redis-cli --pipe` sends its input as it is, over TLS, and
# ends at the answer. It cannot read that answer, so callers repeat until they see the effect in /config.
patch_pod() {
  local body="{\"metadata\":$2}"
  printf '%s\r\n' "PATCH /api/v1/namespaces/$(</kubernetes/namespace)/pods/$1?fieldManager=redis-keeper HTTP/1.1" \
    "Host: kubernetes.default.svc" "Authorization: Bearer $(</kubernetes/token)" "Connection: close" \
    "Content-Type: application/merge-patch+json" "Content-Length: ${#body}" "" "$body" |
    env -u REDISCLI_AUTH timeout 3 redis-cli -h "$KUBERNETES_SERVICE_HOST" -p "$KUBERNETES_SERVICE_PORT" \
      --tls --cacert /kubernetes/ca.crt --pipe &>/dev/null
}

unlabel() { patch_pod "$1" '{"labels":{"sutler.dev/role":null}}'; }

# take_address NODES: the instance's Service selects this label. A master that was cut off cannot drop its own.
take_address() {
  local node
  for ((node = 0; node < $1; node++)); do
    [[ redis-$node == "$HOSTNAME" ]] || unlabel "redis-$node"
  done
  patch_pod "$HOSTNAME" '{"labels":{"sutler.dev/role":"master"}}'
}

# The other half of await_fresh_passwords.
refresh_mounts() {
  local name token annotations=
  for name in redis discovery; do
    read -r token 2>/dev/null <"$RUN/$name.refresh" && annotations+=",\"sutler.dev/refresh-$name\":\"$token\""
  done
  [[ -z $annotations ]] || patch_pod "$HOSTNAME" "{\"annotations\":{${annotations#,}}}"
}
