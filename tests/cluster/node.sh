# shellcheck shell=bash
# The node: its namespaces and cgroups, containerd, the kubelet, Services and DNS.

# These addresses exist only inside the node's network namespace.
NODE_IP=10.244.0.1 POD_CIDR=10.244.0.0/16 SERVICE_CIDR=10.96.0.0/16 API_SERVICE_IP=10.96.0.1

in_node() { nsenter --target "$(leader)" --mount --net "$@"; }

cgroup_hierarchies() { awk -F: '$2 != "" && $2 !~ /^name=/ {print $2, $3}' /proc/self/cgroup; }

# Below the caller's own cgroups, so that the caller's limits still hold.
enter_new_cgroups() {
  local controllers path dir
  while read -r controllers path; do
    dir=/sys/fs/cgroup/$controllers${path%/}/testcluster-$NAME-$$
    mkdir "$dir"
    echo "$dir" >>"$STATE/cgroups"
    if [[ $controllers == cpuset ]]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
    echo $$ >"$dir/cgroup.procs"
  done <<<"$(cgroup_hierarchies)"
}

isolate_mounts() {
  local controllers dir
  mount -t tmpfs tmpfs /run
  for dir in /var/lib /var/log; do mount --bind "$STATE/node$dir" "$dir"; done
  umount --lazy /sys # Merely covered, the host's cgroup mounts would still be listed to the kubelet.
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controllers _; do
    mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$controllers"
  done < <(cgroup_hierarchies)
  # Only the sysctls of the node's own network namespace stay writable.
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  mount --make-rshared / # Among the node's containers: unshare has cut the link to the host.
}

# One bridge, with no uplink and no default route.
create_network() {
  ip link set lo up
  ip link add pods address 02:00:00:00:00:01 up type bridge
  ip address add "$NODE_IP/${POD_CIDR#*/}" dev pods
  ip route add "$SERVICE_CIDR" dev pods
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
  printf 'nameserver %s\nsearch svc.cluster.local cluster.local\n' "$NODE_IP" >resolv.conf
}

start_containerd() {
  cat >node/cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "routes": [{"dst": "0.0.0.0/0", "gw": "$NODE_IP"}]}}]}
END
  cat >node/containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$STATE/node/cni"}
END
  daemon containerd --config node/containerd.toml
}

# The kubelet insists on these machine-wide values. Show it plain files that hold them.
cover_sysctls() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind -o ro "$file" "/proc/sys/${setting%=*}"
  done
}

start_kubelet() {
  cover_sysctls
  cat >node/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$STATE/ca.crt"}}
tlsCertFile: "$STATE/admin.crt"
tlsPrivateKeyFile: "$STATE/admin.key"
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flexvolume
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100 # A collected image could not be pulled again.
evictionHard: {memory.available: 100Mi}
END
  daemon kubelet --config node/kubelet.yaml --kubeconfig kubeconfig --hostname-override node --node-ip "$NODE_IP"
}

start_service_network() {
  daemon kube-proxy --kubeconfig kubeconfig --hostname-override node --proxy-mode nftables \
    --cluster-cidr "$POD_CIDR" --conntrack-max-per-core 0 --oom-score-adj 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  cat >node/Corefile <<END
cluster.local in-addr.arpa {
  bind $NODE_IP
  errors
  kubernetes {
    kubeconfig "$KUBECONFIG" test
  }
}
. {
  bind $NODE_IP
  template ANY ANY {
    rcode NXDOMAIN
  }
}
END
  daemon coredns -conf node/Corefile
}

# Pid 1 of the node. When it ends, so do all the node's processes, mounts and interfaces.
run_node() {
  (($$ == 1)) || usage
  # shellcheck disable=SC2317 # "await" calls it.
  is_up() { true; } # The recorded pid means nothing in this pid namespace.
  isolate_mounts
  create_network
  start_containerd
  start_control_plane --advertise-address "$NODE_IP" --service-cluster-ip-range "$SERVICE_CIDR"
  daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start_kubelet
  start_service_network
  daemon provision_volumes
  daemon reclaim_volumes
  wait -n
}

node_is_schedulable() { [[ $(kubectl_inside get node node -o 'jsonpath={.metadata.name}{.spec.taints}') == node ]]; }
kubectl_inside() { (cmd_exec kubectl --request-timeout 5s "$@"); }

await_node() {
  local archive
  await in_node test -S /run/containerd/containerd.sock
  for archive in "$IMAGES"/*.tar; do import_archive "$archive"; done
  await node_is_schedulable
  await kubectl_inside get storageclass local
  await "$SELF" exec getent hosts kubernetes.default.svc.cluster.local.
  await kubectl_inside --server "https://$API_SERVICE_IP" get --raw /readyz
}

remove_cgroups() {
  local dir
  [[ -f $STATE/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || find "$dir" -depth -type d -delete || return 1
  done <"$STATE/cgroups"
}
