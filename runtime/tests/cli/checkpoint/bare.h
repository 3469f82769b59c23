/* What a program with no C library needs. Its image then holds nothing of the host's. */

#define _GNU_SOURCE
#include <stddef.h>
#include <sys/syscall.h>

static long invoke(const long *words) {
    register long r10 __asm__("r10") = words[4];
    register long r8 __asm__("r8") = words[5];
    register long r9 __asm__("r9") = words[6];
    long result = words[0];
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(words[1]), "S"(words[2]), "d"(words[3]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
}

#define WORDS(number, a, b, c, d, e, f, ...)                                                       \
    ((long[]){number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)})
/* A system call, which gives an error as its negative. */
#define TRY(name, ...) invoke(WORDS(SYS_##name, __VA_ARGS__ __VA_OPT__(, ) 0, 0, 0, 0, 0, 0))
/* One that must succeed. */
#define DO(name, ...) succeeded(TRY(name, __VA_ARGS__), __LINE__)
#define CHECK(condition) succeeded((condition) ? 0 : -1, __LINE__)

static long succeeded(long result, int line) {
    if (result < 0) {
        char text[] = {'0' + line / 100, '0' + line / 10 % 10, '0' + line % 10, '\n'};
        TRY(write, 2, "failed at line ", 15);
        TRY(write, 2, text, sizeof text);
        TRY(exit_group, 1);
    }
    return result;
}

void *memset(void *to, int byte, size_t length) {
    for (volatile char *next = to; length > 0; length--)
        *next++ = byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t length) {
    for (size_t index = 0; index < length; index++)
        ((volatile char *)to)[index] = ((const char *)from)[index];
    return to;
}

static int starts_with(const char *text, const char *start) {
    while (*start && *text == *start)
        text++, start++;
    return !*start;
}

/* Starts a thread on `stack`, whose top word is the function to run. */
long start_thread(long flags, void *stack, long parent_tid, int *child_tid);
__asm__(".text\n"
        "start_thread: mov %rcx, %r10; mov $56, %eax; syscall\n"
        "test %eax, %eax; jz 1f; ret\n"
        "1: call *(%rsp); mov $60, %eax; xor %edi, %edi; syscall\n"
        "return_from_handler: mov $15, %eax; syscall\n"
        ".globl _start\n"
        "_start: mov %rsp, %rdi; call begin\n");
void return_from_handler(void);
