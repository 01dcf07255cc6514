# shellcheck shell=bash
# The programs that a cluster is made of.

CLIENT_PACKAGES=(kubernetes-client=1.34.3 kubernetes-helm=4.2.0)
CONDA_PACKAGES=(kubernetes-server=1.34.3 "${CLIENT_PACKAGES[@]}" etcd=3.4.16 coredns=1.8.4)

cmd_install() {
  if [[ $OSTYPE == linux* ]]; then
    conda_install "$TOOLS" "${CONDA_PACKAGES[@]}"
    need openssl openssl
  else
    conda_install "$TOOLS" "${CLIENT_PACKAGES[@]}"
  fi
}

cmd_bin() { echo "$TOOLS/bin"; }

# Says why not.
cmd_can_run_node() {
  [[ $OSTYPE == linux* ]] || die "the node needs Linux"
  need_root "the node"
  [[ -d /sys/fs/cgroup/memory ]] || die "the node needs cgroup v1"
  have apt-get || die "the node needs Debian's packages"
  unshare --net --mount --pid --fork true 2>/dev/null || die "the node needs the right to make namespaces"
}

cmd_install_node() {
  cmd_can_run_node
  cmd_install
  need containerd containerd runc # Docker's own packages have both, and conflict with Debian's.
  debian_install buildah catatonit containernetworking-plugins iproute2 mmdebstrap nftables
  make_listed_images
}
