// POSIX message queues.
#include "test.h"

#include <mqueue.h>
#include <poll.h>
#include <sys/resource.h>

#include "clock.h"
#include "signals.h"

#define SIZE 16
#define SHAPE(count, size) (&(struct mq_attr){.mq_maxmsg = count, .mq_msgsize = size})

static const char *unique_name(void) {
    static char name[64];
    snprintf(name, sizeof name, "/conformance-%d", getpid());
    return name;
}

// A queue with room for three messages, whose name is gone already.
static mqd_t make_queue(int flags) {
    mqd_t queue = CHECK_OK(mq_open(unique_name(), O_CREAT | O_EXCL | flags, 0600, SHAPE(3, SIZE)));
    CHECK_OK(mq_unlink(unique_name()));
    return queue;
}

static char next_byte(mqd_t queue) {
    char text[SIZE];
    CHECK_EQ(mq_receive(queue, text, sizeof text, NULL), 1);
    return *text;
}

static int ask_for_signal(mqd_t queue) {
    struct sigevent event = {
        .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
    hold(SIGUSR1);
    return mq_notify(queue, &event);
}

TEST(no_queue_is_made_with_no_descriptor_free) {
    const char *name = unique_name();
    IN_CHILD(CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
             CHECK_ERRNO(mq_open(name, O_CREAT | O_RDWR, 0600, NULL), EMFILE));
    CHECK_ERRNO(mq_unlink(name), ENOENT);
}

TEST(a_name_leads_to_one_queue_until_it_is_unlinked) {
    const char *name = unique_name();
    mqd_t writer = CHECK_OK(mq_open(name, O_CREAT | O_WRONLY, 0600, NULL));
    mqd_t reader = CHECK_OK(mq_open(name, O_RDONLY));
    CHECK_ERRNO(mq_open(name, O_CREAT | O_EXCL, 0600, NULL), EEXIST);
    CHECK_OK(mq_unlink(name));
    CHECK_ERRNO(mq_open(name, O_RDONLY), ENOENT);
    CHECK_ERRNO(mq_send(reader, "a", 1, 0), EBADF);
    CHECK_OK(mq_send(writer, "a", 1, 0));
    struct mq_attr attributes;
    CHECK_OK(mq_getattr(reader, &attributes));
    CHECK_EQ(attributes.mq_curmsgs, 1);
    CHECK_EQ(fcntl(reader, F_GETFD), FD_CLOEXEC);
}

TEST(bad_queues_and_messages_are_refused) {
    CHECK_ERRNO(mq_open("/a/b", O_CREAT, 0600, NULL), EACCES);
    CHECK_ERRNO(mq_open(unique_name(), O_CREAT, 0600, SHAPE(0, SIZE)), EINVAL);
    CHECK_ERRNO(mq_open(unique_name(), O_CREAT, 0600, SHAPE(1, -1)), EINVAL);
    mqd_t queue = make_queue(O_RDWR);
    char text[SIZE + 1] = "";
    CHECK_ERRNO(mq_send(queue, text, SIZE + 1, 0), EMSGSIZE);
    CHECK_ERRNO(mq_send(queue, text, 1, MQ_PRIO_MAX), EINVAL);
    CHECK_ERRNO(mq_receive(queue, text, SIZE - 1, NULL), EMSGSIZE);
    CHECK_ERRNO(mq_send(STDOUT_FILENO, text, 1, 0), EBADF);
}

TEST(messages_come_by_priority_and_then_by_age) {
    mqd_t queue = make_queue(O_RDWR | O_NONBLOCK);
    CHECK_OK(mq_send(queue, "a", 1, 1));
    CHECK_OK(mq_send(queue, "b", 1, 9));
    CHECK_OK(mq_send(queue, "c", 1, 1));
    CHECK_ERRNO(mq_send(queue, "d", 1, 1), EAGAIN);
    for (const char *expected = "bac"; *expected; expected++)
        CHECK_EQ(next_byte(queue), *expected);
    CHECK_ERRNO(mq_receive(queue, (char[SIZE]){0}, SIZE, NULL), EAGAIN);
}

TEST(senders_and_receivers_wait_for_each_other) {
    mqd_t queue = make_queue(O_RDWR);
    pid_t child =
        SPAWN(for (char byte = 0; byte < 100; byte++) CHECK_OK(mq_send(queue, &byte, 1, 0)));
    for (char byte = 0; byte < 100; byte++)
        CHECK_EQ(next_byte(queue), byte);
    CHECK_EXITS(child, 0);
}

TEST(a_timed_receive_gives_up) {
    struct timespec end = from_nanos(now(CLOCK_REALTIME) + 5 * MS);
    CHECK_ERRNO(mq_timedreceive(make_queue(O_RDWR), (char[SIZE]){0}, SIZE, NULL, &end), ETIMEDOUT);
    CHECK_GE(now(CLOCK_REALTIME), nanos(end));
}

TEST(a_queue_can_be_polled_and_read) {
    struct pollfd queue = {make_queue(O_RDWR), POLLIN, 0};
    CHECK_EQ(poll(&queue, 1, 0), 0);
    pid_t child = SPAWN(CHECK_OK(mq_send(queue.fd, "abc", 3, 0)));
    CHECK_EQ(poll(&queue, 1, -1), 1);
    CHECK_EXITS(child, 0);
    CHECK_STR(read_all(queue.fd), "QSIZE:3          NOTIFY:0     SIGNO:0     NOTIFY_PID:0     \n");
}

TEST(a_notice_comes_once) {
    mqd_t queue = make_queue(O_RDWR);
    CHECK_OK(ask_for_signal(queue));
    pid_t child =
        SPAWN(CHECK_ERRNO(ask_for_signal(queue), EBUSY); CHECK_OK(mq_send(queue, "a", 1, 0)));
    siginfo_t info = take(SIGUSR1);
    CHECK(info.si_code == SI_MESGQ && info.si_pid == child && info.si_value.sival_int == 42);
    CHECK_EXITS(child, 0);
    next_byte(queue);
    CHECK_OK(mq_send(queue, "b", 1, 0));
    CHECK(!has_arrived(SIGUSR1));
}

TEST(a_waiting_receiver_comes_before_a_notice) {
    mqd_t queue = make_queue(O_RDWR);
    CHECK_OK(ask_for_signal(queue));
    pid_t child = SPAWN(next_byte(queue));
    wait_until_blocked(child);
    CHECK_OK(mq_send(queue, "a", 1, 0));
    CHECK_EXITS(child, 0);
    CHECK(!has_arrived(SIGUSR1));
    CHECK_ERRNO(ask_for_signal(queue), EBUSY);
}

TEST(a_registration_ends_with_its_process) {
    mqd_t queue = make_queue(O_RDWR);
    IN_CHILD(CHECK_OK(ask_for_signal(queue)));
    CHECK_OK(ask_for_signal(queue));
}

static void note_arrival(union sigval value) {
    *(volatile int *)value.sival_ptr = 1;
}

TEST(a_notice_can_start_a_thread) {
    char name[32];
    snprintf(name, sizeof name, "/thread-%d", getpid());
    mqd_t queue = CHECK_OK(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL));
    CHECK_OK(mq_unlink(name));
    static volatile int arrived;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD,
                             .sigev_notify_function = note_arrival,
                             .sigev_value.sival_ptr = (void *)&arrived};
    CHECK_OK(mq_notify(queue, &event));
    CHECK_OK(mq_send(queue, "x", 1, 0));
    EVENTUALLY(arrived);
}
