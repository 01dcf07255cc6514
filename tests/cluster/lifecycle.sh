# shellcheck shell=bash
# Starting, entering and stopping a cluster.

has_node() { [[ -d $STATE/node ]]; }
leader() { cut -d' ' -f1 "$STATE/pid"; }

# Pid, start time and boot id of a live process, so that a reused pid never matches.
identity() {
  local stat
  { read -ra stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat[2]} != Z ]] &&
    echo "$1 ${stat[21]} $(</proc/sys/kernel/random/boot_id)"
}

is_up() { [[ -s $STATE/pid && $(identity "$(leader)") == "$(<"$STATE/pid")" ]]; }

# The kubeconfig appears only once the leader is inside the node's namespaces.
can_enter() { is_up && [[ -f $KUBECONFIG ]]; }

# Retries a command for as long as the cluster lives, two minutes at most.
await() {
  local deadline=$((SECONDS + 120))
  until "$@" &>/dev/null; do
    { is_up && ((SECONDS < deadline)); } || die "gave up waiting for: $*"
    sleep 0.3
  done
}

need_up() { can_enter || die "cluster '$NAME' is not up"; }

down_with_owner() {
  tail --pid "$TESTCLUSTER_OWNER" -f /dev/null
  setsid --wait "$SELF" down
}

# Leads the process group of everything that "up" starts.
lead() {
  identity $$ >"$STATE/pid"
  cd "$STATE" || exit
  if [[ $TESTCLUSTER_OWNER ]]; then down_with_owner & fi
  if has_node; then
    enter_new_cgroups
    exec unshare --net --mount --pid --ipc --uts --cgroup --kill-child --mount-proc "$SELF" _node
  fi
  trap 'kill -KILL 0' EXIT
  # On the host's network, Services get loopback addresses: dialling one sends nothing out.
  start_control_plane --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
    --endpoint-reconciler-type none --service-cluster-ip-range 127.96.0.0/16
  wait -n
}

cmd_up() {
  [[ $* == '' || $* == --no-node ]] || usage
  [[ -f $TOOLS/installed ]] || die "run 'testcluster install' first"
  ! is_up || die "cluster '$NAME' is already up"
  if (($# == 0)); then
    cmd_can_run_node
    [[ -f $(archive_of pause) ]] || die "run 'testcluster install-node' first"
  fi
  cmd_down # Whatever a killed cluster left behind.
  mkdir -p "$STATE/log"
  chmod 700 "$STATE"
  (($#)) || mkdir -p "$STATE"/node/{cni,var/lib,var/log}
  trap 'tail -n 5 "$STATE"/log/* >&2; cmd_down' EXIT
  env -i PATH="$PATH" HOME="$STATE" TESTCLUSTER_HOME="$BASE" TESTCLUSTER_NAME="$NAME" \
    TESTCLUSTER_OWNER="${TESTCLUSTER_OWNER:-}" setsid --fork "$SELF" _lead </dev/null &>"$STATE/log/testcluster.log"
  for _ in {1..100}; do [[ -s $STATE/pid ]] || sleep 0.1; done
  await can_enter
  if has_node; then await_node; fi
  await kubectl_inside get serviceaccount default
  trap - EXIT
}

cmd_exec() {
  (($#)) || usage
  need_up
  export SUTLER_TEST_KUBECONFIG=$KUBECONFIG
  has_node || exec "$@"
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec nsenter --target "$(leader)" --net unshare --mount \
    sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$STATE/resolv.conf" "$@"
}

cmd_down() {
  local deadline=$((SECONDS + 60))
  if is_up; then kill -KILL -- "-$(leader)"; fi
  # A cgroup can be removed only once its last process has gone.
  until ! is_up && remove_cgroups 2>/dev/null; do
    ((SECONDS < deadline)) || die "cluster '$NAME' did not stop"
    sleep 0.1
  done
  rm -rf --one-file-system "$STATE"
}
