// The engine replaces calls of the import. These functions give it an address.

#include <setjmp.h>

#include "syscall.h"

WALI_IMPORT("longjmp") _Noreturn void __wali_longjmp(jmp_buf, int);

_Noreturn void longjmp(jmp_buf buffer, int value) {
    __wali_longjmp(buffer, value);
}

weak_alias(longjmp, _longjmp);
