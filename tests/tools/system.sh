#!/usr/bin/env bash
# Everyday programs that the tests and the other scripts here rely on.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

need ps procps
need curl curl
need git git
python3 -c 'import ensurepip' 2>/dev/null || debian_install python3-venv
