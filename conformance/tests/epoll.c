// epoll. Most tests watch a FIFO, which is the host's in a host mount and the kernel's in tmpfs.
#include "test.h"

#include "ready.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>

static int control(int epoll, int operation, int fd, uint32_t events) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int watching(int fd, uint32_t events) {
    int epoll = CHECK_OK(epoll_create1(0));
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, fd, events));
    return epoll;
}

// How many events one call finds now.
static int events_now(int epoll) {
    return CHECK_OK(epoll_wait(epoll, (struct epoll_event[8]){0}, 8, 0));
}

static struct epoll_event next_event(int epoll) {
    struct epoll_event event;
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    return event;
}

TEST(a_level_is_reported_for_as_long_as_it_lasts) {
    struct ends fifo = new_fifo("fifo");
    int epoll = watching(fifo.read, EPOLLIN);
    CHECK_EQ(events_now(epoll), 0);
    put(fifo.write, "a");
    CHECK_EQ(next_event(epoll).events, EPOLLIN);
    CHECK_EQ(next_event(epoll).data.fd, fifo.read);
    take(fifo.read, 1);
    CHECK_EQ(epoll_wait(epoll, &(struct epoll_event){0}, 1, 5), 0);
    CHECK_OK(close(fifo.write));
    CHECK_EQ(next_event(epoll).events, EPOLLHUP);
}

TEST(an_edge_is_reported_once_for_each_change) {
    struct ends fifo = new_fifo("fifo");
    put(fifo.write, "a");
    int epoll = watching(fifo.read, EPOLLIN | EPOLLET);
    CHECK_EQ(events_now(epoll), 1);
    CHECK_EQ(events_now(epoll), 0);
    put(fifo.write, "b");
    CHECK_EQ(events_now(epoll), 1);
    put(fifo.write, "c");
    take(fifo.read, 9);
    CHECK_EQ(events_now(epoll), 0);
}

TEST(one_shot_is_silent_until_it_is_armed_again) {
    struct ends fifo = new_fifo("fifo");
    int epoll = watching(fifo.read, EPOLLIN | EPOLLONESHOT);
    put(fifo.write, "a");
    CHECK_EQ(events_now(epoll), 1);
    put(fifo.write, "b");
    CHECK_OK(close(fifo.write));
    CHECK_EQ(events_now(epoll), 0);
    CHECK_OK(control(epoll, EPOLL_CTL_MOD, fifo.read, EPOLLIN | EPOLLONESHOT));
    CHECK_EQ(events_now(epoll), 1);
}

TEST(a_waiter_wakes_for_a_pipe_or_a_fifo) {
    struct ends both[] = {new_pipe(0), new_fifo("fifo")};
    int epoll = watching(both[0].read, EPOLLIN);
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, both[1].read, EPOLLIN));
    for (int i = 0; i < 2; i++) {
        ONCE_ASLEEP(put(both[i].write, "a"));
        CHECK_EQ(next_event(epoll).data.fd, both[i].read);
        take(both[i].read, 1);
    }
}

TEST(a_waiter_sees_an_entry_that_another_process_adds) {
    struct ends fifo = new_fifo("fifo");
    int epoll = CHECK_OK(epoll_create1(0));
    ONCE_ASLEEP(CHECK_OK(control(epoll, EPOLL_CTL_ADD, fifo.write, EPOLLOUT)));
    CHECK_EQ(next_event(epoll).events, EPOLLOUT);
}

TEST(every_waiter_learns_of_a_level) {
    struct ends fifo = new_fifo("fifo");
    int epoll = watching(fifo.read, EPOLLIN);
    pid_t waiters[3];
    for (int i = 0; i < COUNT(waiters); i++)
        wait_until_blocked(waiters[i] = SPAWN(next_event(epoll)));
    put(fifo.write, "a");
    for (int i = 0; i < COUNT(waiters); i++)
        CHECK_EXITS(waiters[i], 0);
}

TEST(two_entries_for_one_file_are_independent) {
    struct ends fifo = new_fifo("fifo");
    int copy = CHECK_OK(dup(fifo.read)), epoll = watching(fifo.read, EPOLLIN);
    CHECK_OK(control(epoll, EPOLL_CTL_ADD, copy, EPOLLIN | EPOLLET));
    put(fifo.write, "a");
    CHECK_EQ(events_now(epoll), 2);
    CHECK_EQ(events_now(epoll), 1);
    CHECK_EQ(next_event(epoll).data.fd, fifo.read);
    take(fifo.read, 1);
    CHECK_EQ(events_now(epoll), 0);
    CHECK_OK(control(epoll, EPOLL_CTL_DEL, fifo.read, 0));
    put(fifo.write, "b");
    CHECK_EQ(next_event(epoll).data.fd, copy);
}

TEST(an_entry_lasts_until_the_last_close_of_its_file) {
    struct ends fifo = new_fifo("fifo");
    int copy = CHECK_OK(dup(fifo.write)), epoll = watching(fifo.write, EPOLLOUT);
    CHECK_OK(close(fifo.write));
    CHECK_EQ(next_event(epoll).data.fd, fifo.write);
    CHECK_OK(close(copy));
    CHECK_EQ(events_now(epoll), 0);
    CHECK_EQ(readiness(fifo.read), POLLHUP);
}

TEST(ready_entries_take_turns) {
    int fds[] = {new_fifo("a").write, new_pipe(0).write, new_fifo("b").write, new_pipe(0).write};
    int epoll = CHECK_OK(epoll_create1(0)), unseen = 0;
    for (int i = 0; i < COUNT(fds); i++) {
        CHECK_OK(control(epoll, EPOLL_CTL_ADD, fds[i], EPOLLOUT));
        unseen |= 1 << fds[i];
    }
    for (int i = 0; i < 2 * COUNT(fds); i++)
        unseen &= ~(1 << next_event(epoll).data.fd);
    CHECK_EQ(unseen, 0);
}

TEST(each_of_hundreds_of_edges_is_reported_once) {
    enum { MANY = 300 };
    int epoll = CHECK_OK(epoll_create1(0));
    new_fifo("fifo");
    for (int i = 0; i < MANY; i++)
        CHECK_OK(control(epoll, EPOLL_CTL_ADD, open("fifo", O_WRONLY), EPOLLOUT | EPOLLET));
    static struct epoll_event events[MANY + 1];
    int total = events_now(epoll);
    for (int count; (count = CHECK_OK(epoll_wait(epoll, events, COUNT(events), 0)));)
        total += count;
    CHECK_EQ(total, MANY);
}

TEST(an_instance_is_readable_while_it_has_events) {
    struct ends fifo = new_fifo("fifo");
    int inner = CHECK_OK(epoll_create1(0)), outer = watching(inner, EPOLLIN);
    CHECK_OK(control(inner, EPOLL_CTL_ADD, fifo.read, EPOLLIN));
    CHECK_EQ(readiness(outer), 0);
    ONCE_ASLEEP(put(fifo.write, "a"));
    CHECK_EQ(next_event(outer).data.fd, inner);
    CHECK_EQ(readiness(inner), POLLIN);
    CHECK_EQ(events_now(inner), 1);
    take(fifo.read, 1);
    CHECK_EQ(events_now(outer), 0);
}

TEST(instances_form_no_loop_and_no_long_chain) {
    int bottom = CHECK_OK(epoll_create1(0)), top = watching(bottom, EPOLLIN);
    CHECK_ERRNO(control(bottom, EPOLL_CTL_ADD, bottom, EPOLLIN), EINVAL);
    CHECK_ERRNO(control(bottom, EPOLL_CTL_ADD, top, EPOLLIN), ELOOP);
    for (int length = 2; length < 5; length++)
        top = watching(top, EPOLLIN);
    CHECK_ERRNO(control(epoll_create1(0), EPOLL_CTL_ADD, top, EPOLLIN), ELOOP);
}

TEST(an_exclusive_entry_reports_and_cannot_change) {
    int counter = CHECK_OK(eventfd(0, 0)), epoll = watching(counter, EPOLLIN | EPOLLEXCLUSIVE);
    CHECK_OK(eventfd_write(counter, 1));
    CHECK_EQ(events_now(epoll), 1);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_MOD, counter, EPOLLIN), EINVAL);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, dup(counter), EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
}

TEST(bad_requests_are_refused) {
    struct ends ends = new_pipe(0);
    int epoll = watching(ends.write, EPOLLOUT | EPOLLET);
    CHECK_ERRNO(epoll_create(0), EINVAL);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, ends.write, EPOLLOUT), EEXIST);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_MOD, ends.read, EPOLLIN), ENOENT);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_DEL, ends.read, 0), ENOENT);
    CHECK_ERRNO(control(epoll, EPOLL_CTL_ADD, file_with(""), EPOLLIN), EPERM);
    CHECK_ERRNO(control(ends.read, EPOLL_CTL_ADD, ends.write, EPOLLIN), EINVAL);
    CHECK_ERRNO(syscall(SYS_epoll_wait, epoll, &(struct epoll_event){0}, 0, 0), EINVAL);
    CHECK_ERRNO(epoll_wait(epoll, BAD_POINTER, 1, 0), EFAULT);
    CHECK_EQ(events_now(epoll), 1);
}

TEST(a_signal_that_the_mask_lets_in_ends_the_wait) {
    int epoll = watching(new_fifo("fifo").read, EPOLLIN);
    struct epoll_event event;
    sigset_t none;
    sigemptyset(&none);
    catch_signal(SIGUSR1);
    block(SIGUSR1);
    ONCE_ASLEEP(kill(getppid(), SIGUSR1));
    CHECK_ERRNO(epoll_pwait(epoll, &event, 1, -1, &none), EINTR);
    struct timespec moment = {0, 1000};
    CHECK_EQ(syscall(SYS_epoll_pwait2, epoll, &event, 1, &moment, &none, 8), 0);
}

static int churned;

static void *churn(void *unused) {
    for (int i = 0; i < 2000; i++) {
        int counter = CHECK_OK(eventfd(1, 0));
        CHECK_OK(control(churned, EPOLL_CTL_ADD, counter, EPOLLIN));
        events_now(churned);
        CHECK_OK(close(counter));
    }
    return unused;
}

TEST(files_can_be_closed_while_other_threads_look_at_them) {
    churned = CHECK_OK(epoll_create1(0));
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (int i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_EQ(events_now(churned), 0);
}

TEST(one_event_wakes_one_exclusive_waiter) {
    int ends[2];
    CHECK_OK(pipe(ends));
    pid_t waiters[2];
    for (int i = 0; i < COUNT(waiters); i++) {
        waiters[i] = SPAWN({
            int epoll = CHECK_OK(epoll_create1(0));
            CHECK_OK(control(epoll, EPOLL_CTL_ADD, ends[0], EPOLLIN | EPOLLET | EPOLLEXCLUSIVE));
            CHECK_EQ(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1), 1);
        });
        wait_until_blocked(waiters[i]);
    }
    CHECK_EQ(write(ends[1], "x", 1), 1);
    pid_t other = CHECK_OK(wait(NULL)) == waiters[0] ? waiters[1] : waiters[0];
    CHECK_EQ(task_state(other), 'S');
    CHECK_EQ(write(ends[1], "x", 1), 1);
    CHECK_EXITS(other, 0);
}
