// Timers that send signals.
#include "test.h"

// glibc has no name for this field.
#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

#include <sys/time.h>

#include "clock.h"
#include "signals.h"

static timer_t timer_for(clockid_t clock, int notify) {
    struct sigevent event = {
        .sigev_notify = notify, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    event.sigev_notify_thread_id = gettid();
    timer_t timer;
    hold(SIGUSR1);
    CHECK_OK(timer_create(clock, &event, &timer));
    return timer;
}

static void start(timer_t timer, int flags, long value, long interval) {
    struct itimerspec setting = {from_nanos(interval), from_nanos(value)};
    CHECK_OK(timer_settime(timer, flags, &setting, NULL));
}

static long time_left(timer_t timer) {
    struct itimerspec setting;
    CHECK_OK(timer_gettime(timer, &setting));
    return nanos(setting.it_value);
}

TEST(alarm_returns_what_was_left) {
    alarm(100);
    CHECK_GT(alarm(0), 50);
    CHECK_EQ(alarm(0), 0);
}

TEST(an_interval_timer_repeats) {
    hold(SIGALRM);
    long begun = now(CLOCK_MONOTONIC);
    struct itimerval setting = {{0, 5000}, {0, 5000}};
    CHECK_OK(setitimer(ITIMER_REAL, &setting, NULL));
    for (int i = 0; i < 3; i++)
        CHECK_EQ(take(SIGALRM).si_code, SI_KERNEL);
    CHECK_GE(now(CLOCK_MONOTONIC) - begun, 15 * MS);
    CHECK_OK(setitimer(ITIMER_REAL, &(struct itimerval){0}, &setting));
    CHECK_EQ(setting.it_interval.tv_usec, 5000);
}

TEST(bad_interval_timers_are_refused) {
    struct itimerval setting = {.it_value.tv_usec = 1000000};
    CHECK_ERRNO(setitimer(ITIMER_REAL, &setting, NULL), EINVAL);
    CHECK_ERRNO(getitimer(3, &setting), EINVAL);
    CHECK_ERRNO(getitimer(ITIMER_REAL, BAD_POINTER), EFAULT);
}

TEST(profiling_timers_count_only_work) {
    int timers[] = {ITIMER_VIRTUAL, ITIMER_PROF}, signals[] = {SIGVTALRM, SIGPROF};
    for (int i = 0; i < 2; i++) {
        hold(signals[i]);
        CHECK_OK(setitimer(timers[i], &(struct itimerval){.it_value.tv_usec = 30000}, NULL));
        sleep_ms(60);
        CHECK(!has_arrived(signals[i]));
        while (!has_arrived(signals[i]))
            for (volatile int spin = 0; spin < 100000; spin++)
                continue;
    }
}

TEST(a_timer_sends_its_value) {
    timer_t timer = timer_for(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    start(timer, 0, MS, 0);
    siginfo_t info = take(SIGUSR1);
    CHECK_EQ(info.si_code, SI_TIMER);
    CHECK_EQ(info.si_value.sival_int, 42);
    CHECK_EQ(time_left(timer), 0);
    CHECK_OK(timer_delete(timer));
    CHECK_ERRNO(timer_delete(timer), EINVAL);
}

TEST(a_timer_with_no_event_sends_sigalrm_and_its_id) {
    int first, second;
    hold(SIGALRM);
    CHECK_OK(syscall(SYS_timer_create, CLOCK_REALTIME, NULL, &first));
    CHECK_OK(syscall(SYS_timer_create, CLOCK_REALTIME, NULL, &second));
    CHECK_NE(first, second);
    CHECK_OK(
        syscall(SYS_timer_settime, second, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL));
    CHECK_EQ(take(SIGALRM).si_value.sival_int, second);
}

TEST(an_absolute_timer_never_expires_early) {
    long due = now(CLOCK_REALTIME) + 10 * MS;
    start(timer_for(CLOCK_REALTIME, SIGEV_SIGNAL), TIMER_ABSTIME, due, 0);
    take(SIGUSR1);
    CHECK_GE(now(CLOCK_REALTIME), due);
}

TEST(missed_expiries_are_overruns) {
    timer_t timer = timer_for(CLOCK_REALTIME, SIGEV_SIGNAL);
    start(timer, TIMER_ABSTIME, now(CLOCK_REALTIME) - 5500 * SECOND, 1000 * SECOND);
    CHECK_EQ(take(SIGUSR1).si_overrun, 5);
    CHECK_EQ(timer_getoverrun(timer), 5);
    CHECK(!has_arrived(SIGUSR1));
}

TEST(a_waiting_signal_counts_later_expiries) {
    start(timer_for(CLOCK_MONOTONIC, SIGEV_SIGNAL), 0, MS, MS);
    sleep_ms(200);
    CHECK_GE(take(SIGUSR1).si_overrun, 10);
}

TEST(overruns_stop_at_the_largest_int) {
    start(timer_for(CLOCK_REALTIME, SIGEV_SIGNAL), TIMER_ABSTIME, 1, 1);
    CHECK_EQ(take(SIGUSR1).si_overrun, INT_MAX);
}

TEST(a_silent_timer_only_counts_down) {
    timer_t timer = timer_for(CLOCK_MONOTONIC, SIGEV_NONE);
    start(timer, 0, 100 * SECOND, 0);
    CHECK(time_left(timer) > 50 * SECOND && time_left(timer) <= 100 * SECOND);
    start(timer, 0, MS, 100 * SECOND);
    EVENTUALLY(time_left(timer) > SECOND);
    start(timer, 0, MS, 0);
    EVENTUALLY(time_left(timer) == 0);
    CHECK(!has_arrived(SIGUSR1));
}

static void *check_nothing_arrived(void *unused) {
    CHECK(!has_arrived(SIGUSR1));
    return unused;
}

TEST(a_timer_can_name_its_thread) {
    start(timer_for(CLOCK_MONOTONIC, SIGEV_THREAD_ID), 0, 1, 0);
    EVENTUALLY(has_arrived(SIGUSR1));
    pthread_t other;
    CHECK_EQ(pthread_create(&other, NULL, check_nothing_arrived, NULL), 0);
    CHECK_EQ(pthread_join(other, NULL), 0);
}

static void set_flag(union sigval flag) {
    __atomic_store_n((int *)flag.sival_ptr, 1, __ATOMIC_SEQ_CST);
}

TEST(a_timer_can_start_a_thread) {
    static volatile int flag;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                             .sigev_notify_function = set_flag,
                             .sigev_value.sival_ptr = (void *)&flag};
    timer_t timer;
    CHECK_OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    start(timer, 0, MS, 0);
    EVENTUALLY(flag);
}

TEST(timers_run_on_processor_clocks) {
    clockid_t clocks[] = {CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    for (int i = 0; i < COUNT(clocks); i++) {
        long begun = now(clocks[i]);
        start(timer_for(clocks[i], SIGEV_THREAD_ID), 0, 20 * MS, 0);
        while (!has_arrived(SIGUSR1))
            continue;
        CHECK_GE(now(clocks[i]) - begun, 20 * MS);
        take(SIGUSR1);
    }
}

TEST(bad_timers_are_refused) {
    int id;
    struct sigevent no_signal = {.sigev_notify = SIGEV_SIGNAL}, no_method = {.sigev_notify = 77};
    struct sigevent stranger = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
    stranger.sigev_notify_thread_id = getppid();
    CHECK_ERRNO(syscall(SYS_timer_create, 99, NULL, &id), EINVAL);
    CHECK_ERRNO(syscall(SYS_timer_create, CLOCK_REALTIME, &no_signal, &id), EINVAL);
    CHECK_ERRNO(syscall(SYS_timer_create, CLOCK_REALTIME, &no_method, &id), EINVAL);
    CHECK_ERRNO(syscall(SYS_timer_create, CLOCK_REALTIME, &stranger, &id), EINVAL);
    CHECK_ERRNO(syscall(SYS_timer_create, CLOCK_REALTIME, NULL, BAD_POINTER), EFAULT);
}

TEST(a_child_has_no_timers) {
    timer_t timer = timer_for(CLOCK_MONOTONIC, SIGEV_SIGNAL);
    alarm(100);
    IN_CHILD(CHECK_EQ(alarm(0), 0); CHECK_ERRNO(timer_getoverrun(timer), EINVAL));
}

PROGRAM(has_only_the_alarm) {
    CHECK_ERRNO(syscall(SYS_timer_getoverrun, 0), EINVAL);
    return alarm(0) < 50;
}

TEST(exec_keeps_the_alarm_and_deletes_other_timers) {
    IN_CHILD({
        timer_for(CLOCK_MONOTONIC, SIGEV_SIGNAL);
        CHECK_OK(syscall(SYS_timer_getoverrun, 0));
        alarm(100);
        CHECK_OK(execl(test_executable, "timers", "@has_only_the_alarm", NULL));
    });
}
