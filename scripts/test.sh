# shellcheck shell=bash
# ./dev test, ./dev simulate and ./dev crash

TESTCLUSTER=tests/cluster/testcluster

# No test may find the developer's own clusters, clouds or broker.
drop_logins() {
  local name
  for name in $(compgen -e); do
    case $name in
      SUTLER_TEST_*) ;;
      KUBECONFIG | KUBERNETES_* | HELM_* | AWS_* | GOOGLE_* | CLOUDSDK_* | AZURE_* | ARM_* | TF_* | OSB_* | SUTLER_*)
        unset "$name"
        ;;
    esac
  done
  export AWS_EC2_METADATA_DISABLED=true AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null
}

# Sets "cluster" to given, own or none.
choose_cluster() {
  local obstacle
  if [[ ${SUTLER_TEST_KUBECONFIG:-} ]]; then
    [[ $SUTLER_TEST_KUBECONFIG == /* && -f $SUTLER_TEST_KUBECONFIG ]] ||
      die "SUTLER_TEST_KUBECONFIG must be the absolute path of a kubeconfig"
    cluster=given
  elif obstacle=$($TESTCLUSTER can-run-node 2>&1); then
    cluster=own
  elif [[ ${CI:-} == true ]]; then
    die "CI skips nothing, but no cluster can run here ($obstacle)"
  else
    cluster=none
    skipped="SKIPPED every test with cluster:: in its name, as no cluster can run here ($obstacle)."
    skipped+=" To run them, see docs/testing.md."
  fi
}

# Prints what the tests need exported.
install_tools() {
  local script
  for script in tests/tools/*.sh; do "$script"; done
}

clean_up() {
  trap '' INT TERM
  [[ -z $(jobs -rp) ]] || say "waiting for the installs to finish"
  wait
  [[ $cluster != own ]] || $TESTCLUSTER down
  # A long run has pushed them out of sight.
  grep -s -A4 '^thread .* panicked at' "$exports.log" | cut -c1-2000 >&2 || true
  rm -f "$exports" "$exports.log"
  [[ -z $skipped ]] || say "$skipped"
}

# Installs and compiles side by side. With --tests, the build has the features of "cargo test", which reuses it.
prepare() {
  local tools node=
  tests/tools/system.sh
  need_micromamba
  $TESTCLUSTER install
  install_tools >"$exports" &
  tools=$!
  if [[ $cluster == own ]]; then
    $TESTCLUSTER install-node &
    node=$!
  fi
  cargo build --locked --workspace --bins --tests
  wait $tools || die "a script in tests/tools failed"
  [[ -z $node ]] || wait $node || die "the test cluster could not be installed"
  # shellcheck source=/dev/null
  source "$exports"
}

dev_test() {
  local command=(cargo test --locked --offline --workspace --no-fail-fast "$@")
  cluster='' skipped=''
  drop_logins
  choose_cluster
  exports=$(mktemp)
  export TESTCLUSTER_NAME=dev-$$ TESTCLUSTER_OWNER=$$ RUST_TEST_THREADS=${RUST_TEST_THREADS:-4}
  trap clean_up EXIT
  trap 'exit 130' INT TERM
  prepare
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

  case $cluster in
    own)
      say "starting the test cluster"
      $TESTCLUSTER up
      $TESTCLUSTER exec "${command[@]}"
      ;;
    given) KUBECONFIG=$SUTLER_TEST_KUBECONFIG "${command[@]}" ;;
    none)
      [[ " $* " == *" -- "* ]] || command+=(--)
      "${command[@]}" --skip cluster::
      ;;
  esac | tee "$exports.log"
}

dev_simulate() {
  local scenarios=${1:-100000} seed=${2:-$((RANDOM << 20))}
  [[ $# -le 2 && $scenarios$seed =~ ^[0-9]+$ ]] || usage
  say "$scenarios scenarios, from the seed $seed"
  SUTLER_TEST_SCENARIOS=$scenarios SUTLER_TEST_SEED=$seed \
    cargo test --locked --release -p sutler-engine --test simulation -- --nocapture
}

dev_crash() {
  export SUTLER_TEST_KILLS=${1:-500} SUTLER_TEST_SEED=${2:-$RANDOM} SUTLER_TEST_OUTAGE=60
  [[ $# -le 2 && $SUTLER_TEST_KILLS$SUTLER_TEST_SEED =~ ^[0-9]+$ ]] || usage
  dev_simulate 100000 $((SUTLER_TEST_SEED << 20))
  say "$SUTLER_TEST_KILLS kills on each store, with the seed $SUTLER_TEST_SEED"
  dev_test --test e2e -- cluster::crash --nocapture
}
