// Clocks and sleeping.
#include "test.h"

#include <dlfcn.h>
#include <sys/time.h>
#include <sys/timex.h>

#include "clock.h"
#include "signals.h"

TEST(the_kernel_and_the_vdso_agree) {
    clockid_t clocks[] = {CLOCK_REALTIME,        CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW,
                          CLOCK_BOOTTIME,        CLOCK_TAI,       CLOCK_REALTIME_COARSE,
                          CLOCK_MONOTONIC_COARSE};
    for (int i = 0; i < COUNT(clocks); i++) {
        struct timespec between;
        long before = now(clocks[i]);
        CHECK_OK(clock_gettime(clocks[i], &between));
        CHECK_LE(before, nanos(between));
        CHECK_LE(nanos(between), now(clocks[i]));
    }
}

TEST(the_older_calls_read_the_real_time_clock) {
    struct timeval day;
    long before = now(CLOCK_REALTIME_COARSE) / SECOND, copy;
    long seconds = syscall(SYS_time, &copy);
    CHECK_OK(syscall(SYS_gettimeofday, &day, NULL));
    CHECK_EQ(copy, seconds);
    CHECK_LE(before, seconds);
    CHECK_LE(seconds, day.tv_sec);
    CHECK_LE(day.tv_sec, now(CLOCK_REALTIME) / SECOND);
}

TEST(bad_clocks_and_pointers_are_refused) {
    struct timespec time;
    CHECK_ERRNO(syscall(SYS_clock_gettime, 99, &time), EINVAL);
    CHECK_ERRNO(syscall(SYS_clock_getres, 99, &time), EINVAL);
    CHECK_ERRNO(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, BAD_POINTER), EFAULT);
    CHECK_ERRNO(syscall(SYS_gettimeofday, BAD_POINTER, NULL), EFAULT);
    CHECK_OK(syscall(SYS_clock_getres, CLOCK_MONOTONIC, NULL));
}

TEST(an_ordinary_user_cannot_set_the_clock) {
    become_ordinary_user();
    struct timespec time = from_nanos(now(CLOCK_REALTIME));
    CHECK_ERRNO(clock_settime(CLOCK_REALTIME, &time), EPERM);
    CHECK_ERRNO(clock_settime(CLOCK_MONOTONIC, &time), EINVAL);
    CHECK_ERRNO(adjtimex(&(struct timex){.modes = ADJ_FREQUENCY}), EPERM);
}

TEST(adjtimex_reads_the_time) {
    struct timex state = {0};
    long before = now(CLOCK_REALTIME) / SECOND;
    CHECK_OK(adjtimex(&state));
    CHECK_GE(state.time.tv_sec, before);
    CHECK(state.tick >= 9000 && state.tick <= 11000);
}

TEST(a_sleep_never_ends_early) {
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI};
    for (int i = 0; i < COUNT(clocks); i++) {
        long start = now(clocks[i]);
        CHECK_EQ(clock_nanosleep(clocks[i], 0, &(struct timespec){0, 5 * MS}, NULL), 0);
        CHECK_GE(now(clocks[i]), start + 5 * MS);
        struct timespec end = from_nanos(now(clocks[i]) + 5 * MS);
        CHECK_EQ(clock_nanosleep(clocks[i], TIMER_ABSTIME, &end, NULL), 0);
        CHECK_GE(now(clocks[i]), nanos(end));
    }
}

TEST(bad_sleeps_are_refused) {
    CHECK_ERRNO(nanosleep(&(struct timespec){0, SECOND}, NULL), EINVAL);
    CHECK_ERRNO(nanosleep(&(struct timespec){-1, 0}, NULL), EINVAL);
    CHECK_ERRNO(nanosleep(BAD_POINTER, NULL), EFAULT);
    CHECK_EQ(clock_nanosleep(CLOCK_MONOTONIC_RAW, 0, &(struct timespec){0, 1}, NULL), EOPNOTSUPP);
}

TEST(a_handler_ends_a_sleep_and_leaves_the_rest) {
    handle_with_restart(SIGUSR1);
    pid_t parent = getpid();
    pid_t child = SPAWN(wait_until_blocked(parent); kill(parent, SIGUSR1));
    struct timespec left;
    CHECK_ERRNO(nanosleep(&(struct timespec){100, 0}, &left), EINTR);
    CHECK(left.tv_sec > 50 && left.tv_sec <= 100);
    CHECK_EXITS(child, 0);
}

TEST(the_longest_sleep_does_not_overflow) {
    pid_t child = SPAWN(nanosleep(&(struct timespec){LONG_MAX, SECOND - 1}, NULL));
    wait_until_blocked(child);
    CHECK_OK(kill(child, SIGTERM));
    CHECK_KILLED(child, SIGTERM);
}

TEST(a_sleep_goes_on_after_a_stop) {
    pid_t child = SPAWN({
        long start = now(CLOCK_MONOTONIC);
        CHECK_OK(nanosleep(&(struct timespec){0, 300 * MS}, NULL));
        CHECK_GE(now(CLOCK_MONOTONIC) - start, 300 * MS);
    });
    sleep_ms(20);
    CHECK_OK(kill(child, SIGSTOP));
    CHECK_OK(waitid(P_PID, child, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT));
    CHECK_OK(kill(child, SIGCONT));
    CHECK_EXITS(child, 0);
}

static pthread_barrier_t burnt;

static void *burn_and_wait(void *unused) {
    burn(30 * MS);
    pthread_barrier_wait(&burnt);
    pause();
    return unused;
}

TEST(each_thread_has_a_clock_and_the_process_has_their_sum) {
    pthread_t thread;
    clockid_t clock;
    pthread_barrier_init(&burnt, NULL, 2);
    long own = now(CLOCK_THREAD_CPUTIME_ID);
    CHECK_EQ(pthread_create(&thread, NULL, burn_and_wait, NULL), 0);
    pthread_barrier_wait(&burnt);
    CHECK_EQ(pthread_getcpuclockid(thread, &clock), 0);
    CHECK_GE(now(clock), 30 * MS);
    CHECK_LT(now(CLOCK_THREAD_CPUTIME_ID) - own, 30 * MS);
    CHECK_GE(now(CLOCK_PROCESS_CPUTIME_ID), 30 * MS);
}

TEST(another_processes_clock_can_be_read_and_slept_on) {
    pid_t child = SPAWN(for (;;) continue);
    clockid_t clock;
    CHECK_EQ(clock_getcpuclockid(child, &clock), 0);
    CHECK_EQ(clock_nanosleep(clock, 0, &(struct timespec){0, 20 * MS}, NULL), 0);
    CHECK_GE(now(clock), 20 * MS);
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
    CHECK_EQ(clock_getcpuclockid(child, &clock), ESRCH);
}

TEST(a_childs_clock_starts_afresh) {
    burn(100 * MS);
    IN_CHILD(CHECK_LT(now(CLOCK_PROCESS_CPUTIME_ID), 100 * MS));
}

#ifdef __x86_64__
TEST(the_vdso_has_versioned_symbols) {
    void *vdso = dlopen("linux-vdso.so.1", RTLD_LAZY | RTLD_NOLOAD);
    CHECK(vdso);
    int (*read_clock)(clockid_t, struct timespec *) =
        dlvsym(vdso, "__vdso_clock_gettime", "LINUX_2.6");
    CHECK(read_clock);
    CHECK_EQ(read_clock(CLOCK_MONOTONIC, &(struct timespec){0}), 0);
    CHECK(!dlvsym(vdso, "__vdso_clock_gettime", "LINUX_9"));
}
#endif
