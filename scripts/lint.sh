# shellcheck shell=bash
# ./dev lint

lint_rust() {
  if ! cargo fmt --version &>/dev/null || ! cargo clippy --version &>/dev/null; then
    say "installing rustfmt and clippy"
    rustup component add rustfmt clippy || return
  fi
  cargo fmt --all --check && cargo clippy --locked --workspace --all-targets -- -D warnings
}

lint_shell() {
  local file scripts=()
  while IFS= read -r file; do
    if [[ $file == *.sh ]] || head -n 1 "$file" | grep -qE '^#!.*[/ ](ba)?sh( |$)'; then scripts+=("$file"); fi
  done < <(find . \( -path ./target -o -name .git -o -name .dev \) -prune -o -type f \( -name '*.sh' -o -perm -u+x \) -print)
  shellcheck "${scripts[@]}"
}

# A block of a catalog's YAML that starts with "#!" is a script. Each is copied out, on the lines that it had.
lint_catalog_scripts() {
  local folder status=0
  folder=$(mktemp -d)
  # shellcheck disable=SC2016 # An awk program.
  find services examples -name '*.yaml' -exec awk -v folder="$folder" '
    FNR == 1 || (NF && match($0, /^ */) && RLENGTH < depth) { depth = 0 }
    depth { print substr($0, depth + 1) >copy }
    !depth && /^ +#!\// {
      depth = index($0, "#") - 1
      copy = FILENAME "-" FNR; gsub("/", "-", copy); copy = folder "/" copy
      print substr($0, depth + 1) >copy
      for (line = 1; line < FNR; line++) print "" >copy
    }' {} +
  shellcheck "$folder"/* || status=1
  rm -r "$folder"
  return $status
}

lint_charts() {
  local chart values status=0
  while IFS= read -r chart; do
    chart=${chart%/*}
    if compgen -G "$chart/ci/*-values.yaml" >/dev/null; then
      for values in "$chart"/ci/*-values.yaml; do helm lint --strict --quiet "$chart" -f "$values" || status=1; done
    else
      helm lint --strict --quiet "$chart" || status=1
    fi
  done < <(find services examples deploy -name Chart.yaml 2>/dev/null)
  return $status
}

# A part may use only parts that are listed above it, so there can be no cycle.
lint_parts() {
  local part uses used file status=0 above=' '
  while IFS=: read -r part uses; do
    for used in $uses; do
      [[ $above == *" $used "* ]] || { say "scripts/parts.txt: $used is not above $part" && status=1; }
    done
    above+="$part "
    # Only the root is above a part's own first file, and all that the root has belongs to some part.
    grep -rsnHP "\bcrate::(?!(${uses// /|}|$part)::)|super::super" "engine/src/$part"{,.rs} && status=1
    grep -snHP '^use super::' "engine/src/$part"{/mod.rs,.rs} && status=1
  done < <(grep -v '^#' scripts/parts.txt)
  for file in engine/src/*; do
    part=$(basename "$file" .rs)
    [[ $part == lib || $above == *" $part "* ]] || { say "scripts/parts.txt does not list $part" && status=1; }
  done
  return $status
}

lint_javascript() {
  npm_install "$CACHE/typescript" typescript@7.1.2 &&
    "$CACHE/typescript/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 broker/assets/*.js
}

# Once the crates are downloaded, this needs no network.
lint_dependencies() {
  conda_install "$CACHE/cargo-deny" cargo-deny=0.19.0 &&
    PATH=$CACHE/cargo-deny/bin:$PATH cargo deny --locked check licenses bans
}

dev_lint() {
  local check exports failed=
  (($# == 0)) || usage
  need shellcheck shellcheck
  exports=$(tests/tools/kubernetes.sh)
  eval "$exports"
  for check in parts shell catalog_scripts javascript charts dependencies rust; do
    say "checking $check"
    "lint_$check" || failed+=" $check"
  done
  [[ -z $failed ]] || die "these checks failed:$failed"
}
