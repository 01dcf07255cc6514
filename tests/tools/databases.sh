#!/usr/bin/env bash
# The PostgreSQL and MariaDB servers, which Debian keeps off a user's PATH.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

debian_postgres() { printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1; }

if ! have initdb; then
  [[ -x $(debian_postgres) ]] || debian_install postgresql
  print_path "$(dirname "$(debian_postgres)")"
fi
if ! have mariadb-install-db || ! have mariadbd; then
  debian_install mariadb-server
  have mariadbd || print_path /usr/sbin
fi
