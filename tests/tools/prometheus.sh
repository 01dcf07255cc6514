#!/usr/bin/env bash
# promtool.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

need promtool prometheus
