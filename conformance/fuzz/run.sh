#!/bin/bash
# Runs fuzz targets one after another: run.sh SECONDS [TARGET...]
set -euo pipefail
cd "$(dirname "$0")"

seconds=$1
shift
targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(basename --suffix=.rs targets/*.rs)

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
        for file in ../../examples/*/clathra.toml; do
            cp "$file" "$corpus/$(basename "$(dirname "$file")")"
        done
        ;;
    esac
}

# With `--target`, these reach no build script or macro.
export RUSTFLAGS="--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4"
for feature in inline-8bit-counters pc-table trace-compares; do
    RUSTFLAGS+=" -Cllvm-args=-sanitizer-coverage-$feature"
done

for target in "${targets[@]}"; do
    seed "$target"
    mkdir -p "artifacts/$target"
    cargo run --release --target x86_64-unknown-linux-gnu --example "$target" -- "corpus/$target" \
        -artifact_prefix="artifacts/$target/" -max_total_time="$seconds" -timeout=60
done
