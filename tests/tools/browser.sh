#!/usr/bin/env bash
# Chromium with its driver, and an OpenID Connect provider. tests/e2e/portal finds them.
set -euo pipefail
# shellcheck source=lib/install.sh
source "$(dirname "$0")/lib/install.sh"

need chromium chromium fonts-inter
need chromedriver chromium-driver
npm_install "$CACHE/oidc" oidc-provider@9.16.1
