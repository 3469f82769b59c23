// poll and select.
#include "test.h"

#include "ready.h"
#include <sys/resource.h>
#include <sys/select.h>

TEST(poll_answers_for_each_descriptor) {
    struct ends ends = new_pipe(0), fifo = new_fifo("fifo");
    put(fifo.write, "a");
    struct pollfd items[] = {
        {ends.read, POLLIN, -1}, {ends.write, POLLIN | POLLOUT, -1}, {fifo.read, POLLIN, -1},
        {-1, POLLIN, -1},        {file_with(""), POLLIN, -1},        {99, 0, -1},
    };
    CHECK_EQ(poll(items, COUNT(items), -1), 4);
    int expected[] = {0, POLLOUT, POLLIN, 0, POLLIN, POLLNVAL};
    for (int i = 0; i < COUNT(items); i++)
        CHECK_EQ(items[i].revents, expected[i]);
}

TEST(poll_wakes_for_a_pipe_or_a_fifo_while_it_waits_for_both) {
    struct ends both[] = {new_pipe(0), new_fifo("fifo")};
    struct pollfd items[] = {{both[0].read, POLLIN, 0}, {both[1].read, POLLIN, 0}};
    for (int i = 0; i < 2; i++) {
        ONCE_ASLEEP(put(both[i].write, "a"));
        CHECK_EQ(poll(items, 2, -1), 1);
        CHECK_EQ(items[i].revents, POLLIN);
        take(both[i].read, 1);
    }
    CHECK_EQ(poll(items, 2, 5), 0);
}

TEST(poll_reports_a_hang_up_that_was_not_asked_for) {
    struct ends ends = new_pipe(0);
    ONCE_ASLEEP();
    CHECK_OK(close(ends.write));
    struct pollfd item = {ends.read, 0, 0};
    CHECK_EQ(poll(&item, 1, -1), 1);
    CHECK_EQ(item.revents, POLLHUP);
}

TEST(a_handler_ends_poll_even_with_sa_restart) {
    catch_signal(SIGUSR1);
    ONCE_ASLEEP(kill(getppid(), SIGUSR1));
    CHECK_ERRNO(poll(NULL, 0, -1), EINTR);
}

TEST(the_mask_of_ppoll_and_pselect_holds_for_the_call_alone) {
    sigset_t none, after;
    sigemptyset(&none);
    catch_signal(SIGUSR1);
    block(SIGUSR1);
    raise(SIGUSR1);
    CHECK_ERRNO(ppoll(NULL, 0, NULL, &none), EINTR);
    raise(SIGUSR1);
    CHECK_ERRNO(pselect(0, NULL, NULL, NULL, NULL, &none), EINTR);
    CHECK_EQ(ppoll(NULL, 0, &(struct timespec){0}, &none), 0);
    CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &after));
    CHECK(sigismember(&after, SIGUSR1));
}

TEST(a_ready_descriptor_comes_before_a_masked_signal) {
    sigset_t none;
    sigemptyset(&none);
    catch_signal(SIGUSR1);
    block(SIGUSR1);
    raise(SIGUSR1);
    CHECK_EQ(ppoll(&(struct pollfd){new_fifo("fifo").write, POLLOUT, 0}, 1, NULL, &none), 1);
    CHECK(is_pending(SIGUSR1));
}

TEST(poll_refuses_bad_arguments) {
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){8, 8}));
    CHECK_ERRNO(poll((struct pollfd[9]){0}, 9, 0), EINVAL);
    CHECK_ERRNO(poll(BAD_POINTER, 1, 0), EFAULT);
    CHECK_ERRNO(ppoll(NULL, 0, &(struct timespec){0, -1}, NULL), EINVAL);
}

TEST(select_keeps_the_ready_and_counts_each_set) {
    struct ends full = new_pipe(0), empty = new_pipe(0);
    int file = CHECK_OK(dup2(file_with(""), 100));
    put(full.write, "a");
    fd_set reads, writes, excepts;
    FD_ZERO(&reads);
    FD_SET(full.read, &reads);
    FD_SET(empty.read, &reads);
    FD_SET(file, &reads);
    writes = excepts = reads;
    CHECK_EQ(select(file + 1, &reads, &writes, &excepts, NULL), 3);
    CHECK(FD_ISSET(full.read, &reads) && FD_ISSET(file, &reads) && FD_ISSET(file, &writes));
    CHECK(!FD_ISSET(empty.read, &reads) && !FD_ISSET(file, &excepts));
}

TEST(select_leaves_the_time_that_it_did_not_use) {
    struct ends ends = new_pipe(0);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends.read, &set);
    struct timeval timeout = {1000, 0};
    ONCE_ASLEEP(put(ends.write, "a"));
    CHECK_EQ(syscall(SYS_select, ends.read + 1, &set, NULL, NULL, &timeout), 1);
    CHECK(timeout.tv_sec > 900 && timeout.tv_sec < 1000);
    timeout = (struct timeval){0, 2000};
    CHECK_EQ(syscall(SYS_select, 0, NULL, NULL, NULL, &timeout), 0);
    CHECK_EQ(timeout.tv_usec, 0);
}

TEST(a_hang_up_is_no_exception_to_select) {
    struct ends fifo = new_fifo("fifo");
    CHECK_OK(close(fifo.write));
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fifo.read, &set);
    CHECK_EQ(select(fifo.read + 1, NULL, NULL, &set, &(struct timeval){0, 5000}), 0);
    CHECK(!FD_ISSET(fifo.read, &set));
}

TEST(select_refuses_bad_arguments) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(9, &set);
    CHECK_ERRNO(select(10, &set, NULL, NULL, NULL), EBADF);
    CHECK_ERRNO(select(-1, NULL, NULL, NULL, NULL), EINVAL);
    CHECK_ERRNO(select(1, BAD_POINTER, NULL, NULL, NULL), EFAULT);
}
