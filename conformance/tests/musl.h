// What the tests use of glibc and musl lacks, for their builds with `clathra cc`.
#pragma once

#include <dirent.h>
#include <linux/close_range.h>
#include <linux/stat.h>
#include <sys/uio.h>

#define W_EXITCODE(code, signal) ((code) << 8 | (signal))
#define W_STOPCODE(signal) W_EXITCODE(signal, 0x7f)
#define WCOREFLAG 0x80

// musl has its own values for these.
#undef NGROUPS_MAX
#define NGROUPS_MAX 65536
#undef O_ACCMODE
#define O_ACCMODE 3

#define RENAME_NOREPLACE 1
#define RENAME_EXCHANGE 2
#define RWF_DSYNC 2
#define RWF_NOWAIT 8
#define RWF_APPEND 16
#define SYS_futex_waitv 449

#define close_range(...) syscall(SYS_close_range, __VA_ARGS__)
#define closefrom(first) close_range(first, ~0U, 0)
#define execveat(...) syscall(SYS_execveat, __VA_ARGS__)
#undef getdents64
#define getdents64(...) syscall(SYS_getdents64, __VA_ARGS__)
#define preadv2(fd, buffers, count, at, flags)                                                     \
    syscall(SYS_preadv2, fd, buffers, count, at, 0, flags)
#define pwritev2(fd, buffers, count, at, flags)                                                    \
    syscall(SYS_pwritev2, fd, buffers, count, at, 0, flags)
#define renameat2(...) syscall(SYS_renameat2, __VA_ARGS__)
#define statx(...) syscall(SYS_statx, __VA_ARGS__)
#define tgkill(...) syscall(SYS_tgkill, __VA_ARGS__)
#define __builtin_cpu_supports(feature) false
#define TCGETS2 0x802c542a
#define TCSETS2 0x402c542b
