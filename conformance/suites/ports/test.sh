#!/bin/sh
# Runs the tests of the package that is built in the current directory. Each result is a line in
# Automake's form, such as `PASS: NAME`.
here=$(dirname "$0") tree=$PWD

# Reports on a command, and keeps its output in NAME.log.
check() {
    name=$1 && shift
    if "$@" >"$tree/$name.log" 2>&1; then echo "PASS: $name"; else echo "FAIL: $name"; fi
}

case $1 in
bash)
    cd tests || exit
    export BUILD_DIR="$tree" THIS_SH="$tree/bash" PATH="$tree:.:$PATH" TMPDIR=/tmp BASH_TSTOUT=/tmp/output
    for script in run-*; do
        # A script compares each of its outputs with diff, and its status is only the last one's.
        case $script in run-all | run-minimal | run-gprof) continue ;; esac
        sh "$script" >"$tree/$script.output" 2>&1
        check "$script" sh -c "! grep '^[<>]' '$tree/$script.output'"
    done
    ;;
dash)
    # It has no tests. Its own configure script is a long one for it to run.
    cp config.h expected.h
    check configure env CONFIG_SHELL="$tree/src/dash" src/dash config.status --recheck
    check config.status sh -c 'rm config.h && src/dash config.status && cmp config.h expected.h'
    check traps src/dash "$here/traps.sh"
    ;;
lua5.4)
    # Its tests are not in its tarball.
    check library src/lua "$here/library.lua"
    check luac sh -c "src/luac -o compiled '$here/library.lua' && src/lua compiled"
    ;;
make-dfsg)
    cd tests && perl run_make_tests.pl -make ../make 2>&1 |
        sed -n 's/^\(\S*\) \.* ok .*/PASS: \1/p; s/^\(\S*\) \.* FAILED .*/FAIL: \1/p'
    ;;
sqlite3)
    # The shell's tests are driven by a Tcl interpreter for Linux, which starts ./sqlite3.
    fixture=../../linux/sqlite3/testfixture
    [ -x $fixture ] || make testfixture CFLAGS=-O0 || exit
    for script in test/shell*.test; do
        $fixture "$script" --verbose=1 | sed -n 's/^\(\S*\)\.\.\. Ok$/PASS: \1/p'
    done
    ;;
*)
    # Without the tests of gnulib, which each of these packages carries a copy of.
    if [ "$1" = grep ]; then make -j"$(nproc)" -C tests check; else make -j"$(nproc)" check SUBDIRS=.; fi 2>&1 |
        sed '/^# TOTAL/,$d'
    ;;
esac
exit 0
