/* Stands in for the picoprocess image: makes whatever system call its standard input describes,
 * and writes the description back with the result. Pointers lead into the description itself. */

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

struct call {
    long number_or_result;
    long arguments[6];
    char data[8192];
};

static long invoke(long number, const long *arguments) {
    register long r10 __asm__("r10") = arguments[3];
    register long r8 __asm__("r8") = arguments[4];
    register long r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

/* A negative number stands for a call through the 32-bit entry. */
static long invoke_32(long number) {
    __asm__ volatile("int $0x80" : "+a"(number) : : "memory");
    return number;
}

static long transfer(long number, int descriptor, struct call *call) {
    struct iovec whole = {call, sizeof *call};
    return invoke(number, (long[6]){descriptor, (long)&whole, 1, -1});
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    struct call *call = (struct call *)invoke(
        SYS_mmap, (long[6]){0x10000000, sizeof *call, PROT_READ | PROT_WRITE, flags, -1});
    /* One that has split from another has only its standard error, and an empty file for input. */
    int input = invoke(SYS_lseek, (long[6]){0, 0, SEEK_END}) == 0 ? 2 : 0;
    invoke(SYS_lseek, (long[6]){0, 0, SEEK_SET});
    while (transfer(SYS_preadv2, input, call) > 0) {
        long number = call->number_or_result;
        call->number_or_result = number < 0 ? invoke_32(-number) : invoke(number, call->arguments);
        transfer(SYS_pwritev2, input ? input : 1, call);
    }
    invoke(SYS_exit, (long[6]){0});
}
