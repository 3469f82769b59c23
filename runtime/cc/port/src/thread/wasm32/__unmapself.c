// The start and the end of a thread. Only pthread_create refers to this file, so a program without
// it does not import thread spawning, and the engine can give it a memory that is not shared.

#include <stdarg.h>

#include "pthread_impl.h"

// It is at the top of the new thread's stack.
struct start {
    _Alignas(16) int (*function)(void *);
    void *argument, *tls;
    pid_t *parent_tid, *child_tid;
    sigset_t mask;
};

WALI_IMPORT("__wasm_thread_spawn")
int __wali_thread_spawn(void (*entry)(int, struct start *), struct start *);

__attribute__((noinline)) static void run(int tid, struct start *start) {
    __set_thread_area(start->tls);
    *start->parent_tid = tid;
    __syscall(SYS_set_tid_address, start->child_tid);
    __restore_sigs(&start->mask);
    __syscall(SYS_exit, start->function(start->argument));
}

// It has no frame, since the stack pointer is still the first thread's.
static void enter(int tid, struct start *start) {
    __asm__ volatile(
        ".globaltype __stack_pointer, i32\nlocal.get %0\nglobal.set __stack_pointer" ::"r"(start)
        : "memory");
    run(tid, start);
}

int __clone_thread(int (*function)(void *), void *stack, void *argument, va_list rest) {
    struct start *start = (struct start *)((uintptr_t)stack & -16) - 1;
    start->function = function;
    start->argument = argument;
    pid_t *parent_tid = start->parent_tid = va_arg(rest, pid_t *);
    start->tls = va_arg(rest, void *);
    start->child_tid = va_arg(rest, pid_t *);

    // No handler can run in the new thread before it has a stack.
    sigset_t mask;
    __block_all_sigs(&mask);
    start->mask = mask;
    int tid = __wali_thread_spawn(enter, start);
    if (tid > 0)
        *parent_tid = tid;
    __restore_sigs(&mask);
    return tid;
}

// Frees a detached thread's stack and ends the thread. It has no frame on that stack.
void __unmapself(void *base, size_t size) {
    __syscall(SYS_munmap, base, size);
    __syscall(SYS_exit, 0);
}
