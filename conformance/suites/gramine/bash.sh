#!/bin/bash
# Bash lists its root, and runs the example's script, which writes to an allowed directory.
# shellcheck source-path=SCRIPTDIR
source "${0%/*}/driver.sh"

mkdir scripts/testdir
convert manifest.template -D execdir=/usr/bin

guest -c ls | grep -x Makefile
prints "$(cd scripts && bash bash_test.sh 3 | grep -v date)" \
    guest -c 'cd scripts && bash bash_test.sh 3 | grep -v date'
prints /usr/bin/readlink guest -c 'readlink /proc/self/exe'
