#!/bin/bash
# Runs fuzz targets one after another: run.sh SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")"

seconds=$1
shift
targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list)

# Gives a target some valid inputs to start from.
seed() {
    local corpus=corpus/$1 file
    mkdir -p "$corpus"
    case $1 in
    elf)
        for file in -static -pie; do
            cc -s -nostdlib -Wl,-z,noseparate-code "$file" -x c - -o "$corpus/linked$file" \
                <<<'char data = 1, zeros[9999]; void _start(void) {}'
        done
        ;;
    manifest)
        for file in ../examples/*/clathra.toml; do
            cp "$file" "$corpus/$(basename "$(dirname "$file")")"
        done
        ;;
    esac
}

for target in "${targets[@]}"; do
    seed "$target"
    # The code under test is safe Rust, so checks for overflow find more than a sanitizer would.
    cargo fuzz run --sanitizer none --debug-assertions "$target" -- \
        -max_total_time="$seconds" -timeout=60
done
