#!/bin/sh
# Builds a package in the current directory, with $CC, by its own instructions.
set -eu
MAKEFLAGS=-j$(nproc)
export MAKEFLAGS CFLAGS=-O2

case $1 in
bash)
    ./configure
    make bash recho zecho printenv xcase
    ;;
dash)
    autoreconf --install
    ./configure
    make
    ;;
lua5.4) make posix CC="$CC" ;;
make-dfsg)
    # Debian's tarball lacks `configure` and the manual.
    autoreconf --install --force
    ./configure
    make -C lib
    make make
    ;;
sqlite3)
    # It finds the system's readline by looking for the file, whatever the compiler is.
    ./configure --disable-shared --disable-readline
    make sqlite3
    ;;
*)
    ./configure
    make
    ;;
esac
