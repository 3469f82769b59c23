// clone, for what musl asks of it: a thread, or a child that posix_spawn will have execute a
// program.

#define _GNU_SOURCE
#include <sched.h>
#include <stdarg.h>

#include "pthread_impl.h"

weak int __clone_thread(int (*function)(void *), void *stack, void *argument, va_list rest);

int __clone(int (*function)(void *), void *stack, int flags, void *argument, ...) {
    const int thread = CLONE_THREAD | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    if ((flags & thread) != thread || !__clone_thread) {
        // posix_spawn hears from its child through a pipe, so a copy of the memory serves.
        if (flags != SIGCHLD && flags != (CLONE_VM | CLONE_VFORK | SIGCHLD))
            return -EINVAL;
        int child = __syscall(SYS_fork);
        if (child == 0)
            __syscall(SYS_exit_group, function(argument));
        return child;
    }

    va_list rest;
    va_start(rest, argument);
    int tid = __clone_thread(function, stack, argument, rest);
    va_end(rest);
    return tid;
}
