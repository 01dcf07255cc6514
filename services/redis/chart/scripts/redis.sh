#!/usr/bin/env bash
# Runs Redis, and on SIGTERM hands the master's role to a replica before it stops.
# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/common.sh"

online_replicas() {
  local key
  for key in "${!info[@]}"; do
    [[ ${info[$key]} =~ ^ip=([^,]+),.*state=online ]] && echo "${BASH_REMATCH[1]}"
  done
}

# await_replicas OFFSET ADDRESS...
await_replicas() {
  local replica deadline=$((SECONDS + 3))
  for replica in "${@:2}"; do
    while ((SECONDS < deadline)) && inspect "$replica:6379" && ((${info[slave_repl_offset]:-0} < $1)); do
      sleep 0.05
    done
  done
}

# This pod's own Sentinel is stopping too, so a replica's does the work.
start_failover() {
  local replica
  for replica; do
    [[ $(ask "$replica:26380" <<<'SENTINEL FAILOVER nodes') =~ ^(OK|INPROG) ]] && return
  done
  return 1
}

# Writes are held back from before the replicas catch up until the end, so that no acknowledged one is lost.
hand_over() {
  local replicas deadline=$((SECONDS + 25))
  while ((SECONDS < deadline)); do
    tell redis CLIENT PAUSE 60000 WRITE
    inspect redis && [[ ${info[role]} == master ]] || return
    mapfile -t replicas < <(online_replicas)
    ((${#replicas[@]})) || return
    await_replicas "${info[master_repl_offset]}" "${replicas[@]}"
    if start_failover "${replicas[@]}"; then
      log "handing over to a replica"
      while ((SECONDS < deadline)) && inspect redis && (($(online_replicas | wc -l) >= ${#replicas[@]})); do
        sleep 0.1
      done
      return
    fi
    # Sentinel can take ten seconds to learn of a replica that has just joined.
    tell redis CLIENT UNPAUSE
    sleep 0.5
  done
}

trap exit TERM
await_fresh_passwords redis
{
  tenant_settings redis 6379
  echo "masterauth $REDISCLI_AUTH"
  echo "proc-title-template \"rank:$(stored_rank)\""
  if [[ -e /config/metrics-password ]]; then
    echo "user metrics on >$(</config/metrics-password) +ping +info +client|setname +latency|latest" \
      "+latency|histogram +slowlog|len"
  fi
} >"$RUN/redis.conf"

redis-server "$RUN/redis.conf" &
server=$!
# The work is not done in the trap, where a bare `return` would give the signal's status.
stopping=
trap 'stopping=yes' TERM
wait "$server"
status=$?
[[ $stopping ]] || exit "$status"
hand_over
kill "$server"
wait "$server"
