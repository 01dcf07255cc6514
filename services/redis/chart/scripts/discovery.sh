#!/usr/bin/env bash
# Runs the Sentinel that applications ask. It answers with the instance's own address, which leads to the master from
# outside the cluster too. A Sentinel reads its certificate only when it starts, so a renewal starts it again.
# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/common.sh"

certificate() { [[ ! -e /config/tls.crt ]] || echo "$(</config/tls.crt)"; }

trap exit TERM
while true; do
  await_fresh_passwords discovery
  loaded=$(certificate)
  tenant_settings discovery 26379 >"$RUN/discovery.conf"
  redis-server "$RUN/discovery.conf" --sentinel &
  server=$!
  # Never give the master up, and stop looking its name up every second. The file can say neither.
  until tell discovery SENTINEL SET "$(</config/discovery.name)" down-after-milliseconds 2000000000000 &&
    tell discovery SENTINEL CONFIG SET resolve-hostnames no; do
    kill -0 "$server" || exit
    pause 0.2
  done
  while [[ $(certificate) == "$loaded" ]]; do
    kill -0 "$server" || exit
    pause 3
  done
  kill "$server"
  wait "$server"
done
