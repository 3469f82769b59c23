#!/bin/bash
# What the other scripts here share. Each is run in a copy of one of Gramine's examples.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/../servers/driver.sh"

# convert TEMPLATE [OPTION...]
convert() {
    "$clathra" import-gramine "$@" -o clathra.toml \
        -D log_level=error -D arch_libdir=/lib/x86_64-linux-gnu 2>notes
    prints '' sed -n '/^warning\|has no such key/p' notes
}

guest() {
    "$clathra" run -m clathra.toml -- "$@"
}
