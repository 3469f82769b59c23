#!/bin/sh
# Seals a counter, restarts, upgrades, and then tries the old version again.
set -eu
clathra=${CLATHRA:-clathra}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp -R "$(dirname "$0")/." "$scratch"
cd "$scratch"

run() { "$clathra" run --backend "${BACKEND:-sgx-sim}" -m "$1"; }

mkdir vault
"$clathra" keygen --signing key.pem
"$clathra" sign clathra.toml --key key.pem -o first.signed >&2
run first.signed
run first.signed

sed 's/svn = 1/svn = 2/' clathra.toml >second.toml
"$clathra" sign second.toml --key key.pem -o second.signed >&2
run second.signed
run first.signed || echo "the first version is locked out"
