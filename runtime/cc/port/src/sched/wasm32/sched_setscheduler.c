// These apply to one thread, as in glibc. musl's own fail with ENOSYS.

#include <sched.h>

#include "syscall.h"

int sched_getparam(pid_t id, struct sched_param *param) {
    return syscall(SYS_sched_getparam, id, param);
}

int sched_setparam(pid_t id, const struct sched_param *param) {
    return syscall(SYS_sched_setparam, id, param);
}

int sched_getscheduler(pid_t id) {
    return syscall(SYS_sched_getscheduler, id);
}

int sched_setscheduler(pid_t id, int policy, const struct sched_param *param) {
    return syscall(SYS_sched_setscheduler, id, policy, param);
}
