#!/usr/bin/env bash
# helm, kubectl, and the programs of a control plane.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

testcluster=$(dirname "$0")/../cluster/testcluster
"$testcluster" install
print_path "$("$testcluster" bin)"
