# shellcheck shell=bash
# etcd, the API server and the controller manager.

# Sets a variable to a free loopback port, which stays locked against other clusters while this one lives.
claim_port() {
  local candidate claim
  mkdir -p "$BASE/ports"
  while true; do
    candidate=$((18000 + SRANDOM % 2000))
    exec {claim}>"$BASE/ports/$candidate"
    if flock -n "$claim" && ! grep -q "$(printf ':%04X ' "$candidate")" /proc/net/tcp*; then break; fi
    exec {claim}>&-
  done
  printf -v "$1" %s "$candidate"
}

# A CA, and one certificate that is both every server's and the administrator's.
write_keys() {
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30)
  "${new[@]}" -subj /CN=testcluster -keyout ca.key -out ca.crt
  "${new[@]}" -subj /O=system:masters/CN=admin -keyout admin.key -out admin.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc"
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
}

# It holds its keys, so that it can be handed on as text.
write_kubeconfig() {
  cat >kubeconfig.new <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:$1", certificate-authority-data: "$(base64 -w0 ca.crt)"}}]
users: [{name: admin, user: {client-certificate-data: "$(base64 -w0 admin.crt)", client-key-data: "$(base64 -w0 admin.key)"}}]
END
  mv kubeconfig.new kubeconfig
}

daemon() { "$@" &>"$STATE/log/$1.log" & }

# Arguments are further options for the API server.
start_control_plane() {
  local port etcd peer
  claim_port port
  claim_port etcd
  claim_port peer
  etcd=http://127.0.0.1:$etcd peer=http://127.0.0.1:$peer
  write_keys 2>log/openssl.log
  write_kubeconfig "$port"
  daemon etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
  daemon kube-apiserver --etcd-servers "$etcd" --secure-port "$port" --authorization-mode RBAC \
    --tls-cert-file admin.crt --tls-private-key-file admin.key --client-ca-file ca.crt \
    --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
    --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --feature-gates SizeBasedListCostEstimate=false "$@"
  echo $! >apiserver.pid
  await kubectl get --raw /readyz
  # At its default rate, it would acknowledge only five new Deployments a second.
  daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --kube-api-qps 1000 --kube-api-burst 1000 \
    --root-ca-file ca.crt --service-account-private-key-file accounts.key --flex-volume-plugin-dir flexvolume
}

signal_api_server() {
  need_up
  ! has_node || die "only a control plane without a node can be frozen"
  kill "-$1" "$(<"$STATE/apiserver.pid")"
}

cmd_freeze() { signal_api_server STOP; }
cmd_thaw() { signal_api_server CONT; }
