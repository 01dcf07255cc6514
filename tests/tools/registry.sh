#!/usr/bin/env bash
# An OCI registry.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

need docker-registry docker-registry
