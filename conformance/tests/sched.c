// Scheduling policies, priorities and affinity.
#include "test.h"

#include <sched.h>
#include <sys/resource.h>

struct attributes {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
};

#define PRIORITY(number) (&(struct sched_param){number})
#define IO_PROCESS 1
#define IO_PRIORITY(class, level) ((class) << 13 | (level))

static void lose_privilege(void) {
    CHECK_OK(setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}));
    CHECK_OK(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}));
    become_ordinary_user();
}

TEST(affinity_reads_back_and_is_inherited) {
    cpu_set_t all, one, seen;
    CHECK_OK(sched_getaffinity(0, sizeof all, &all));
    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(last, &all))
        last--;
    CPU_ZERO(&one);
    CPU_SET(last, &one);
    CHECK_OK(sched_setaffinity(0, sizeof one, &one));
    IN_CHILD({
        int processor;
        CHECK_OK(sched_getaffinity(0, sizeof seen, &seen));
        CHECK(CPU_EQUAL(&seen, &one));
        CHECK_OK(syscall(SYS_getcpu, &processor, NULL, NULL));
        CHECK_EQ(processor, last);
    });
}

TEST(bad_affinities_are_refused) {
    cpu_set_t none;
    CPU_ZERO(&none);
    CHECK_ERRNO(sched_setaffinity(0, sizeof none, &none), EINVAL);
    CHECK_ERRNO(sched_getaffinity(0, 0, &none), EINVAL);
    CHECK_ERRNO(sched_getaffinity(INT_MAX, sizeof none, &none), ESRCH);
    CHECK_ERRNO(sched_getaffinity(0, sizeof none, BAD_POINTER), EFAULT);
}

TEST(only_real_time_policies_have_priorities) {
    CHECK_EQ(sched_get_priority_min(SCHED_FIFO), 1);
    CHECK_EQ(sched_get_priority_max(SCHED_RR), 99);
    CHECK_EQ(sched_get_priority_max(SCHED_OTHER), 0);
    CHECK_ERRNO(sched_get_priority_max(77), EINVAL);
    CHECK_ERRNO(sched_setscheduler(0, SCHED_OTHER, PRIORITY(1)), EINVAL);
    CHECK_ERRNO(sched_setscheduler(0, SCHED_FIFO, PRIORITY(0)), EINVAL);
}

TEST(an_ordinary_user_can_only_ask_for_less) {
    lose_privilege();
    CHECK_ERRNO(sched_setscheduler(0, SCHED_FIFO, PRIORITY(1)), EPERM);
    CHECK_OK(sched_setscheduler(0, SCHED_BATCH, PRIORITY(0)));
    IN_CHILD(CHECK_EQ(sched_getscheduler(0), SCHED_BATCH));
    CHECK_OK(setpriority(PRIO_PROCESS, 0, 100));
    CHECK_EQ(getpriority(PRIO_PROCESS, 0), 19);
    CHECK_ERRNO(setpriority(PRIO_PROCESS, 0, 18), EACCES);
}

ROOT_TEST(reset_on_fork_spares_the_child) {
    CHECK_OK(setpriority(PRIO_PROCESS, 0, -5));
    CHECK_OK(sched_setscheduler(0, SCHED_BATCH | SCHED_RESET_ON_FORK, PRIORITY(0)));
    CHECK_EQ(sched_getscheduler(0), SCHED_BATCH | SCHED_RESET_ON_FORK);
    IN_CHILD({
        CHECK_EQ(sched_getscheduler(0), SCHED_BATCH);
        CHECK_EQ(getpriority(PRIO_PROCESS, 0), 0);
    });
}

ROOT_TEST(another_users_thread_is_refused) {
    IN_CHILD({
        lose_privilege();
        CHECK_ERRNO(setpriority(PRIO_PROCESS, getppid(), 19), EPERM);
        CHECK_ERRNO(sched_setparam(getppid(), PRIORITY(0)), EPERM);
    });
}

TEST(init_can_be_asked_how_it_is_scheduled) {
    cpu_set_t processors;
    struct sched_param parameters;
    CHECK_OK(sched_getscheduler(1));
    CHECK_OK(sched_getparam(1, &parameters));
    CHECK_OK(sched_getaffinity(1, sizeof processors, &processors));
    CHECK_GT(CPU_COUNT(&processors), 0);
    CHECK_GT(syscall(SYS_getpriority, PRIO_PROCESS, 1), 0);
}

CLATHRA_TEST(init_and_the_caller_cannot_be_changed) {
    for (pid_t outsider = 1; outsider <= 2; outsider++) {
        CHECK_EQ(sched_getscheduler(outsider), SCHED_OTHER);
        CHECK_ERRNO(setpriority(PRIO_PROCESS, outsider, 19), EPERM);
        CHECK_ERRNO(sched_setparam(outsider, PRIORITY(0)), EPERM);
        CHECK_ERRNO(prlimit(outsider, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL), EPERM);
    }
}

TEST(a_groups_priority_is_that_of_its_best_member) {
    pid_t child = SPAWN(pause());
    int own = getpriority(PRIO_PROCESS, 0);
    CHECK_OK(setpriority(PRIO_PROCESS, child, 19));
    CHECK_EQ(getpriority(PRIO_PGRP, 0), own);
    CHECK_OK(setpriority(PRIO_PGRP, 0, 19));
    CHECK_EQ(getpriority(PRIO_PROCESS, 0), 19);
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
}

TEST(attributes_read_back) {
    struct attributes wanted = {.size = sizeof wanted, .policy = SCHED_BATCH, .nice = 19}, seen;
    CHECK_OK(syscall(SYS_sched_setattr, 0, &wanted, 0));
    CHECK_OK(syscall(SYS_sched_getattr, 0, &seen, sizeof seen, 0));
    CHECK(seen.size == sizeof seen && seen.policy == SCHED_BATCH && seen.nice == 19);
    wanted.size = 8;
    CHECK_ERRNO(syscall(SYS_sched_setattr, 0, &wanted, 0), E2BIG);
    CHECK_GE(wanted.size, sizeof wanted);
}

TEST(io_priority_reads_back_and_is_inherited) {
    lose_privilege();
    CHECK_OK(syscall(SYS_ioprio_set, IO_PROCESS, 0, IO_PRIORITY(2, 6)));
    IN_CHILD(CHECK_EQ(syscall(SYS_ioprio_get, IO_PROCESS, 0), IO_PRIORITY(2, 6)));
    CHECK_ERRNO(syscall(SYS_ioprio_set, IO_PROCESS, 0, IO_PRIORITY(1, 0)), EPERM);
    CHECK_ERRNO(syscall(SYS_ioprio_set, IO_PROCESS, 0, IO_PRIORITY(5, 0)), EINVAL);
}
