#!/usr/bin/env bash
# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/common.sh"

case $1 in
  started)
    # As the master behind the address, or as a replica that could take over.
    inspect redis && tell discovery PING || exit
    if [[ ${info[role]} == master ]]; then is_labelled_master; else ((info[slave_priority] > 0)); fi
    ;;
  alive)
    # A server that is loading, or busy with a script, is alive.
    [[ $(ask redis <<<PING) ]]
    ;;
esac
