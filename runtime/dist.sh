#!/bin/bash
# Makes a tree that can be copied to /usr/local: one static clathra, its header, completions and manual,
# and the C library for wasm.
# Usage: runtime/dist.sh [DIRECTORY], by default `dist` in Cargo's target directory.
set -euo pipefail

manifest=$(dirname "$0")/Cargo.toml
target=$(cargo metadata --manifest-path "$manifest" --no-deps --format-version 1 |
    grep -Po '"target_directory":"\K[^"]+')
out=${1:-$target/dist}
mkdir -p "$out"/{bin,share/{bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}}

# Only the link differs from an ordinary build, so no dependency is compiled again. Fortanix's
# runner links to a stub of the vDSO, which would leave weak symbols for a loader that is not there.
cargo rustc --manifest-path "$manifest" --locked --release --bin clathra -- \
    -C target-feature=+crt-static -C strip=symbols -C link-arg=-Wl,-z,nodynamic-undefined-weak
install -m 755 "$target/release/clathra" "$out/bin/clathra"
install -D -m 644 "$(dirname "$0")/include/clathra.h" "$out/include/clathra.h"
ln -sfn clathra "$out/bin/clathra-oci"

clathra=$out/bin/clathra
"$clathra" completions bash >"$out/share/bash-completion/completions/clathra"
"$clathra" completions fish >"$out/share/fish/vendor_completions.d/clathra.fish"
"$clathra" completions zsh >"$out/share/zsh/site-functions/_clathra"
"$clathra" manual "$out/share/man/man1"
library=$("$clathra" cc --setup)
mkdir -p "$out/lib/clathra"
[[ $library -ef $out/lib/clathra/${library##*/} ]] || cp -a "$library" "$out/lib/clathra"
echo "$out"
