// eventfd, timerfd and signalfd.
#include "test.h"

#include "ready.h"
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

static uint64_t count_of(int fd) {
    uint64_t count;
    CHECK_EQ(read(fd, &count, sizeof count), sizeof count);
    return count;
}

TEST(a_counter_adds_up_and_is_read_whole_or_by_ones) {
    int whole = CHECK_OK(eventfd(2, EFD_NONBLOCK)), ones = CHECK_OK(eventfd(2, EFD_SEMAPHORE));
    CHECK_OK(eventfd_write(whole, 3));
    CHECK_EQ(count_of(whole), 5);
    CHECK_ERRNO(eventfd_read(whole, &(eventfd_t){0}), EAGAIN);
    CHECK_EQ(count_of(ones), 1);
    CHECK_EQ(readiness(ones), POLLIN | POLLOUT);
    CHECK_EQ(count_of(ones), 1);
    CHECK_EQ(readiness(ones), POLLOUT);
}

TEST(a_write_that_would_overflow_waits_for_a_read) {
    int fd = CHECK_OK(eventfd(0, 0));
    CHECK_OK(eventfd_write(fd, UINT64_MAX - 1));
    CHECK_EQ(readiness(fd), POLLIN);
    ONCE_ASLEEP(count_of(fd));
    CHECK_OK(eventfd_write(fd, 7));
    CHECK_EQ(count_of(fd), 7);
}

TEST(a_counter_refuses_bad_transfers) {
    int fd = CHECK_OK(eventfd(1, 0));
    CHECK_ERRNO(eventfd_write(fd, UINT64_MAX), EINVAL);
    CHECK_ERRNO(read(fd, (char[7]){0}, 7), EINVAL);
    CHECK_ERRNO(write(fd, "short", 5), EINVAL);
    CHECK_ERRNO(eventfd(0, O_APPEND), EINVAL);
}

TEST(a_timer_without_an_interval_expires_once) {
    int fd = CHECK_OK(timerfd_create(CLOCK_MONOTONIC, 0));
    struct itimerspec setting = {.it_value = {0, 2000000}};
    CHECK_OK(timerfd_settime(fd, 0, &setting, NULL));
    CHECK_EQ(count_of(fd), 1);
    CHECK_EQ(readiness(fd), 0);
    CHECK_OK(timerfd_gettime(fd, &setting));
    CHECK_EQ(setting.it_value.tv_nsec, 0);
}

TEST(a_repeating_timer_wakes_poll_after_each_read) {
    int fd = CHECK_OK(timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK));
    CHECK_OK(timerfd_settime(fd, 0, &(struct itimerspec){{0, 2000000}, {0, 2000000}}, NULL));
    for (int i = 0; i < 3; i++) {
        CHECK_EQ(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1);
        CHECK_GE(count_of(fd), 1);
    }
}

TEST(a_timer_counts_the_expiries_that_were_missed) {
    int fd = CHECK_OK(timerfd_create(CLOCK_REALTIME, 0));
    struct itimerspec setting = {{1000, 0}, {time(NULL) - 2500, 0}};
    CHECK_OK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &setting, NULL));
    CHECK_EQ(count_of(fd), 3);
    CHECK_OK(timerfd_settime(fd, 0, &(struct itimerspec){0}, &setting));
    CHECK_EQ(setting.it_interval.tv_sec, 1000);
    CHECK(setting.it_value.tv_sec > 400 && setting.it_value.tv_sec <= 500);
}

TEST(setting_a_timer_forgets_unread_expiries) {
    int fd = CHECK_OK(timerfd_create(CLOCK_MONOTONIC, 0));
    CHECK_OK(timerfd_settime(fd, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL));
    EVENTUALLY(readiness(fd) == POLLIN);
    CHECK_OK(timerfd_settime(fd, 0, &(struct itimerspec){.it_value = {LONG_MAX, 0}}, NULL));
    CHECK_EQ(readiness(fd), 0);
}

TEST(timers_refuse_bad_arguments) {
    int fd = CHECK_OK(timerfd_create(CLOCK_MONOTONIC, 0));
    CHECK_ERRNO(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
    CHECK_ERRNO(timerfd_settime(fd, 0, &(struct itimerspec){.it_value = {0, -1}}, NULL), EINVAL);
    CHECK_ERRNO(timerfd_settime(fd, 8, &(struct itimerspec){0}, NULL), EINVAL);
    CHECK_ERRNO(timerfd_gettime(0, &(struct itimerspec){0}), EINVAL);
}

TEST(signals_are_read_as_records) {
    sigset_t set = block(SIGRTMIN);
    int fd = CHECK_OK(signalfd(-1, &set, SFD_NONBLOCK));
    struct signalfd_siginfo records[3];
    CHECK_ERRNO(read(fd, records, sizeof records), EAGAIN);
    CHECK_OK(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = 7}));
    CHECK_OK(kill(getpid(), SIGRTMIN));
    CHECK_ERRNO(read(fd, records, sizeof *records - 1), EINVAL);
    CHECK_EQ(read(fd, records, sizeof records), 2 * sizeof *records);
    CHECK_EQ(records[0].ssi_signo, SIGRTMIN);
    CHECK_EQ(records[0].ssi_int, 7);
    CHECK_EQ(records[1].ssi_code, SI_USER);
    CHECK_EQ(records[1].ssi_pid, getpid());
    CHECK(!is_pending(SIGRTMIN));
}

TEST(a_reader_wakes_for_the_end_of_a_child) {
    sigset_t set = block(SIGCHLD);
    int fd = CHECK_OK(signalfd(-1, &set, 0));
    pid_t child = ONCE_ASLEEP(_exit(9));
    struct signalfd_siginfo record;
    CHECK_EQ(read(fd, &record, sizeof record), sizeof record);
    CHECK_EQ(record.ssi_pid, child);
    CHECK_EQ(record.ssi_code, CLD_EXITED);
    CHECK_EQ(record.ssi_status, 9);
}

TEST(the_signals_are_those_of_the_mask_and_of_the_reader) {
    sigset_t first = block(SIGUSR1), second = block(SIGUSR2);
    int fd = CHECK_OK(signalfd(-1, &first, 0));
    raise(SIGUSR2);
    CHECK_EQ(readiness(fd), 0);
    CHECK_EQ(signalfd(fd, &second, 0), fd);
    CHECK_EQ(readiness(fd), POLLIN);
    IN_CHILD(CHECK_EQ(readiness(fd), 0));
    CHECK_ERRNO(signalfd(0, &first, 0), EINVAL);
}
