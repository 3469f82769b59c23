#!/bin/sh
# Builds the C library for WALI, in a directory that holds the port.
# Usage: CLANG=PATH build.sh TARBALL SYSROOT
#
# WALI's `long` has 64 bits and its pointers 32. Its system calls are x86-64's, and so is the layout of
# any structure without a pointer.
set -eu
tarball=$1 sysroot=$2

builtins=$(find "$("$CLANG" -print-resource-dir)/lib/" -path '*wasm32*' -name 'libclang_rt.builtins*.a' | sort | head -n 1)
[ -n "$builtins" ] || { echo "clang has no builtins for wasm32" >&2 && exit 1; }
tar -xzf "$tarball" --strip-components=1 --no-same-owner

borrow() {
    from=$1 && shift
    for file; do cp "arch/$from/$file" "arch/wasm32/$file"; done
}
borrow x86_64 kstat.h bits/limits.h bits/mman.h bits/sem.h bits/stat.h bits/syscall.h.in
borrow x32 bits/posix.h bits/setjmp.h bits/signal.h bits/stdint.h
borrow aarch64 bits/float.h
touch arch/wasm32/crt_arch.h arch/wasm32/bits/reg.h src/thread/wasm32/__syscall_cp.c
for name in getparam getscheduler setparam; do touch "src/sched/wasm32/sched_$name.c"; done
sed -n 's/^#define __NR_\([a-z0-9_]*\).*/SYSCALL(\1)/p' arch/wasm32/bits/syscall.h.in >arch/wasm32/syscall_list.h

# Where musl takes size_t for long.
sed -i '/define SSIZE_MAX/s/LONG_MAX/INT_MAX/' include/limits.h
sed -i '/define CMSG_ALIGN/s/sizeof (size_t)/sizeof (long)/g' include/sys/socket.h
sed -i "/case 't':/{n;s/SIZE_l/SIZE_def/}" src/stdio/vfscanf.c src/stdio/vfwscanf.c
# fcntl and others read an argument that need not be there, and a call with none passes no list.
sed -i '/define va_arg/s/__builtin.*/((v) ? & : (l){0})/' include/stdarg.h
# Programs bring their own of these, which would clash with those in strtol's object.
sed -i -E 's/^u?intmax_t strto/weak &/' src/stdlib/strtol.c
# gnulib takes a compiler with 32-bit pointers, on an x86 host, for i386's.
sed -i 's/^#define REG_RSP.*/&\n#define REG_ESP REG_RSP/' arch/wasm32/bits/signal.h
# The kernel's epoll_event is packed.
sed -i 's/__x86_64__/__wali__/' include/sys/epoll.h
# A small number is a function's address, and WALI's SIG_IGN is -2.
sed -i '/define SIG_IGN/s/ 1)/-2)/; /define SIG_HOLD/s/ 2)/-3)/' include/signal.h
# A program must call these imports itself, for the engine to resume it there.
sed -i -E 's/^int (\w*setjmp) .*__setjmp_attr/& __attribute__((__import_module__("wali"), __import_name__("\1")))/' \
    include/setjmp.h

cat >config.mak <<END
ARCH = wasm32
prefix =
CC = "$CLANG" --target=wasm32-linux-muslwali -matomics -mbulk-memory
CFLAGS_AUTO = -O2 -w -fno-strict-aliasing -fno-stack-protector
MALLOC_DIR = oldmalloc
RANLIB = true
SHARED_LIBS =
ALL_TOOLS =
TOOL_LIBS =
CRT_LIBS = lib/crt1.o
END
unset MAKEFLAGS MFLAGS
make -j"$(nproc)" install-headers lib/libc.a lib/crt1.o DESTDIR=installed

mkdir installed/bin installed/lib
cp lib/libc.a lib/crt1.o installed/lib
cp "$builtins" installed/lib/libclang_rt.builtins.a
cp clang.cfg COPYRIGHT installed
for name in crypt dl m pthread resolv rt util xnet; do ar rc "installed/lib/lib$name.a"; done
ln -s /.clathra/engine installed/bin/clathra
for headers in linux asm-generic asm x86_64-linux-gnu/asm; do
    [ ! -d "/usr/include/$headers" ] || ln -sfn "/usr/include/$headers" "installed/include/${headers#*/}"
done

# These two read each variable argument as a long, where callers pass pointers and ints.
cat >>installed/include/unistd.h <<'END'
#if !defined(syscall) && !defined(__cplusplus) && (defined(_GNU_SOURCE) || defined(_BSD_SOURCE))
#include <bits/longs.h>
static __inline long __syscall_longs(long *a) { return syscall(a[0], a[1], a[2], a[3], a[4], a[5], a[6]); }
#define syscall(...) __syscall_longs(__AS_LONGS(__VA_ARGS__))
#endif
END
cat >>installed/include/sys/prctl.h <<'END'
#if !defined(prctl) && !defined(__cplusplus)
#include <bits/longs.h>
static __inline int __prctl_longs(long *a) { return prctl(a[0], a[1], a[2], a[3], a[4]); }
#define prctl(...) __prctl_longs(__AS_LONGS(__VA_ARGS__))
#endif
END
# semctl's union is passed by reference, and callers also pass an int or a pointer in its place.
cat >>installed/include/sys/sem.h <<'END'
#if !defined(semctl) && !defined(__cplusplus)
#define semctl(set, number, command, ...) __extension__ ({ \
    __auto_type __given = (__VA_OPT__((void))0 __VA_OPT__(,) __VA_ARGS__); \
    union { __typeof__(__given) __value; void *__word; } __union = {__given}; \
    semctl(set, number, command, __union); })
#endif
END
mv installed "$sysroot"
