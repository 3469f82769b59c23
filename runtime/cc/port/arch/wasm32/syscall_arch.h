// System calls. One whose number is a constant becomes a call of that import, so a module imports
// only what it uses.

#define __SYSCALL_LL_E(x) (x)
#define __SYSCALL_LL_O(x) (x)
#define IPC_64 0

#define WALI_IMPORT(name) __attribute__((import_module("wali"), import_name(name)))

typedef long __wali_call(long, long, long, long, long, long);

#define SYSCALL(name) WALI_IMPORT("SYS_" #name) __wali_call __wali_##name;
#include "syscall_list.h"
#undef SYSCALL

static __wali_call *const __wali_calls[] = {
#define SYSCALL(name) [__NR_##name] = __wali_##name,
#include "syscall_list.h"
#undef SYSCALL
};

// Any call, by its number. It fails with EINTR rather than start or go on while *cancel is set.
WALI_IMPORT("__syscall_cp_asm")
long __wali_numbered(volatile int *cancel, long n, long, long, long, long, long, long);

// Only a program that has pthread_cancel has this.
weak long __syscall_cp_c(long n, long, long, long, long, long, long);

#define WALI_INLINE static inline __attribute__((always_inline))

WALI_INLINE long __syscall6(long n, long a, long b, long c, long d, long e, long f) {
    if (__builtin_constant_p(n))
        return __wali_calls[n](a, b, c, d, e, f);
    return __wali_numbered(0, n, a, b, c, d, e, f);
}

WALI_INLINE long __syscall_cp(long n, long a, long b, long c, long d, long e, long f) {
    if (__syscall_cp_c)
        return __syscall_cp_c(n, a, b, c, d, e, f);
    return __syscall6(n, a, b, c, d, e, f);
}

WALI_INLINE long __syscall0(long n) {
    return __syscall6(n, 0, 0, 0, 0, 0, 0);
}
WALI_INLINE long __syscall1(long n, long a) {
    return __syscall6(n, a, 0, 0, 0, 0, 0);
}
WALI_INLINE long __syscall2(long n, long a, long b) {
    return __syscall6(n, a, b, 0, 0, 0, 0);
}
WALI_INLINE long __syscall3(long n, long a, long b, long c) {
    return __syscall6(n, a, b, c, 0, 0, 0);
}
WALI_INLINE long __syscall4(long n, long a, long b, long c, long d) {
    return __syscall6(n, a, b, c, d, 0, 0);
}
WALI_INLINE long __syscall5(long n, long a, long b, long c, long d, long e) {
    return __syscall6(n, a, b, c, d, e, 0);
}
