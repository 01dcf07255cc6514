#!/usr/bin/env bash
# Installs OpenTofu, an offline mirror of three providers, and moto, which stands in for AWS. Safe to run again.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/sutler
programs=(opentofu=1.11.5 terraform-provider-aws=6.46.0 terraform-provider-local=2.9.0 terraform-provider-random=3.9.0)
moto='moto[s3,iam]==5.2.7 flask flask-cors'

install_tofu() {
  local prefix=$1 probe host mirrored
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${programs[@]}"
  # The providers are filed under Terraform's registry. OpenTofu looks under its own, and follows no symbolic link.
  probe=$(mktemp -d)
  echo 'resource "random_id" "probe" {}' >"$probe/main.tf"
  host=$(TF_CLI_CONFIG_FILE=/dev/null "$prefix/bin/tofu" -chdir="$probe" providers | sed -n 's/.*provider\[\([^/]*\).*/\1/p')
  rm -r "$probe"
  mirrored=("$prefix"/plugins/*)
  cp -al "${mirrored[0]}" "$prefix/plugins/${host:?}"
  printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' "$prefix/plugins" >"$prefix/mirror.tfrc"
}

install_moto() {
  local packages
  read -ra packages <<<"$moto"
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}"
}

# ensure NAME VERSIONS: an install that was cut off or is of other versions starts over.
ensure() {
  local prefix=$cache/$1
  [[ -f $prefix/installed && $(<"$prefix/installed") == "$2" ]] && return
  rm -rf "${prefix:?}"
  "install_$1" "$prefix"
  echo "$2" >"$prefix/installed"
}

mkdir -p "$cache"
exec 9>"$cache/tofu.lock"
flock 9
ensure tofu "${programs[*]}"
ensure moto "$moto"
