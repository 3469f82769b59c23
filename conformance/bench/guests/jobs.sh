#!/bin/sh
# Everyday jobs on a tree of files, which is a copy of Python's library. Each writes only in `out`.
#
#     jobs.sh inputs     makes what the jobs read, once
#     jobs.sh gather     copies that to `inputs`, for a vault and a bundle
#     jobs.sh fill       copies `/inputs` to the vault that is the working directory
#     jobs.sh reset JOB  puts `out` as that job expects it
#     jobs.sh JOB
set -eu
export HOME="$PWD/out" TMPDIR="$PWD/out" GIT_CONFIG_GLOBAL="$PWD/gitconfig" LC_ALL=C

inputs() {
    mkdir library modules out project
    stdlib=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    tar -C "$stdlib" -c --exclude='config-*' --exclude='test*' --exclude='*-packages' . |
        tar -C library -x
    tar -cf library.tar library
    printf '[user]\nname = bench\nemail = bench@localhost\n[safe]\ndirectory = *\n' >gitconfig
    cp -a library repository
    (cd repository && git init -q && git add . && git commit -qm library && git gc -q)
    # Git reads any file that is as new as its index.
    sleep 1
    cat >project/configure.ac <<'END'
AC_INIT([project], [1])
AC_PROG_CC
AC_CHECK_HEADERS([fcntl.h limits.h poll.h sys/epoll.h sys/mman.h missing.h])
AC_CHECK_FUNCS([accept4 getrandom openat pipe2 strlcpy])
AC_CHECK_SIZEOF([long])
AC_OUTPUT
END
    (cd project && autoconf)
    {
        echo 'PRAGMA synchronous = OFF; CREATE TABLE t(n, text);'
        seq 2000 | sed 's/.*/INSERT INTO t VALUES(&, hex(randomblob(40)));/'
    } >commits.sql
    for n in $(seq 1000); do
        echo "import {f as g} from './$((n / 2)).js'; export const f = x => g(x) + $n;" >"modules/$n.js"
        echo "export {f as f$n} from './$n.js';"
    done >modules/all.js
    echo 'export const f = x => x;' >modules/0.js
}

status() {
    GIT_INDEX_FILE=$PWD/out/index git -C repository status
}

reset() {
    mkdir -p out
    find out -mindepth 1 -delete
    case $1 in
    rm | commit) cp -a library out/library ;;
    # The index is for these inodes, and a bundle's cannot be written.
    status) cp repository/.git/index out && status >/dev/null ;;
    fio) head -c 32M /dev/zero >out/data ;;
    esac
    sync -f out
}

repeat() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do "$@" >/dev/null; done
}

case $1 in
inputs) inputs ;;
gather)
    mkdir inputs vault
    cp -a ./*.c ./*.h ./*.mk ./*.sh commits.sql gitconfig library library.tar project repository inputs
    # A packed file has no timestamp of its own.
    python3 -m compileall -qf --invalidation-mode unchecked-hash inputs/library
    ;;
fill) cp -a /inputs/. . ;;
reset) reset "$2" ;;
cp) cp -a library out/library ;;
untar) tar -C out -xf library.tar ;;
tar) repeat tar -cf out/library.tar library ;;
rm) rm -r out/library ;;
find) repeat find library repository -size +10k ;;
grep) repeat grep -rc 'import os' library ;;
status) repeat status ;;
commit) cd out/library && git init -q && git add . && git commit -qm library ;;
clone) git clone -q repository out/clone ;;
sqlite) sqlite3 out/database <commits.sql ;;
imports)
    repeat env PYTHONPATH=library python3 -B -c 'import asyncio, decimal, http.server, json, unittest'
    ;;
pip)
    set -- /usr/share/python-wheels/pip-*.whl /usr/share/python-wheels/setuptools-*.whl
    python3 "$1/pip" install -q --no-index --root-user-action=ignore --target out/site "$2"
    ;;
configure) cd out && ../project/configure -q ;;
build) make -C out -j2 --silent -f ../build.mk ;;
script) cd out && repeat sh ../utilities.sh ;;
fio)
    fio --name=job --filename=out/data --size=32M --io_size=1G --rw=randrw --bs=4k --invalidate=0 \
        --output=out/report
    ;;
*) exit 2 ;;
esac
