#!/bin/bash
# Builds both examples into DIRECTORY, each with its manifests.
# Usage: build.sh DIRECTORY
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cp -R "$here/gunzip" "$here/gather" "$1"
cd "$1"

options=(-O2 -Wall -Wextra -I "$here/../../runtime/include")
native() { cc "${options[@]}" -pthread "$@"; }
program() { clang --target=wasm32-wasi "${options[@]}" "$@"; }
domain() { program -mexec-model=reactor "$@"; }

"$here/fetch.sh" libz-sys 1.1.22 crates
zlib=(-I crates/libz-sys/src/zlib crates/libz-sys/src/zlib/{adler32,crc32,inffast,inflate,inftrees,zutil}.c)
domain gunzip/decoder.c "${zlib[@]}" -o gunzip/decoder.wasm
domain gunzip/decoder.c "${zlib[@]}" -DFAULTY -o gunzip/faulty.wasm
program gunzip/gunzip.c -o gunzip/gunzip.wasm
native gunzip/gunzip.c -o gunzip/gunzip

cd gunzip
echo 'A lattice cages its guest.' | gzip >good.gz
head -c 20 good.gz >truncated.gz
# The last four bytes state the size, here as 16.
{ head -c 4000000 /dev/zero | gzip | head -c -4 && printf '\20\0\0\0'; } >understated.gz
sed 's/gunzip.wasm/gunzip/' wasm.toml >elf.toml
for caller in wasm elf; do
    sed 's/decoder.wasm/faulty.wasm/' $caller.toml >$caller-faulty.toml
done

cd ../gather
domain tally.c -o tally.wasm
native gather.c -o gather
