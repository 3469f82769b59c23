#!/bin/bash
# Puts the source of a crate, with the C library that it bundles, in DIRECTORY/CRATE.
# Usage: fetch.sh CRATE VERSION DIRECTORY
set -euo pipefail

project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
touch "$project/lib.rs"
cat >"$project/Cargo.toml" <<TOML
package = { name = "wanting", edition = "2024" }
lib = { path = "lib.rs" }
dependencies = { $1 = "=$2" }
TOML
cargo vendor --quiet --respect-source-config --no-delete --manifest-path "$project/Cargo.toml" "$3"
