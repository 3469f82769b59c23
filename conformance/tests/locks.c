// flock, POSIX and OFD locks, and leases.
#include "test.h"

#include "ready.h"
#include <sys/file.h>

static int open_as(int flags) {
    return CHECK_OK(open("file", flags | O_CREAT, 0600));
}

static int lock(int fd, int command, int type, off_t start, off_t length) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

// The lock that is in the way of writing at `offset`, for anyone else.
static struct flock lock_at(int fd, off_t offset) {
    struct flock found = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    CHECK_OK(fcntl(fd, F_OFD_GETLK, &found));
    return found;
}

#define CHECK_LOCK(found, type, start, length)                                                     \
    ({                                                                                             \
        struct flock found_ = (found);                                                             \
        CHECK_EQ(found_.l_type, type);                                                             \
        CHECK_EQ(found_.l_start, start);                                                           \
        CHECK_EQ(found_.l_len, length);                                                            \
    })

TEST(readers_share_and_a_writer_excludes) {
    int fd = open_as(O_RDWR);
    CHECK_OK(lock(fd, F_SETLK, F_RDLCK, 0, 10));
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 10, 10));
    IN_CHILD(CHECK_OK(lock(fd, F_SETLK, F_RDLCK, 0, 10));
             CHECK_ERRNO(lock(fd, F_SETLK, F_WRLCK, 9, 1), EAGAIN);
             CHECK_ERRNO(lock(fd, F_SETLK, F_RDLCK, 19, 5), EAGAIN);
             CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 20, 0)));
    CHECK_LOCK(lock_at(fd, 0), F_RDLCK, 0, 10);
    CHECK_EQ(lock_at(fd, 0).l_pid, getpid());
    CHECK_EQ(lock_at(fd, 20).l_type, F_UNLCK);
}

TEST(locks_split_and_merge) {
    int fd = open_as(O_RDWR);
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    CHECK_OK(lock(fd, F_SETLK, F_RDLCK, 10, 10));
    CHECK_OK(lock(fd, F_SETLK, F_UNLCK, 18, 4));
    CHECK_LOCK(lock_at(fd, 0), F_WRLCK, 0, 10);
    CHECK_LOCK(lock_at(fd, 10), F_RDLCK, 10, 8);
    CHECK_EQ(lock_at(fd, 21).l_type, F_UNLCK);
    CHECK_LOCK(lock_at(fd, 22), F_WRLCK, 22, 0);
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 22, -12));
    CHECK_LOCK(lock_at(fd, 15), F_WRLCK, 0, 0);
}

TEST(a_range_can_count_from_the_position_or_the_end) {
    int fd = file_with("0123456789");
    CHECK_OK(lseek(fd, 2, SEEK_SET));
    CHECK_OK(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK, SEEK_CUR, 1, 2, 0}));
    CHECK_OK(fcntl(fd, F_SETLK, &(struct flock){F_RDLCK, SEEK_END, -1, 0, 0}));
    CHECK_LOCK(lock_at(fd, 3), F_WRLCK, 3, 2);
    CHECK_LOCK(lock_at(fd, 99), F_RDLCK, 9, 0);
}

TEST(a_process_is_one_owner_through_all_its_descriptors) {
    int reader = open_as(O_RDONLY), writer = open_as(O_WRONLY);
    CHECK_OK(lock(reader, F_SETLK, F_RDLCK, 0, 10));
    CHECK_OK(lock(writer, F_SETLK, F_WRLCK, 5, 10));
    struct flock own = {.l_type = F_WRLCK, .l_len = 5};
    CHECK_OK(fcntl(writer, F_GETLK, &own));
    CHECK_EQ(own.l_type, F_UNLCK);
    CHECK_LOCK(lock_at(reader, 0), F_RDLCK, 0, 5);
    CHECK_OK(lock(reader, F_SETLK, F_UNLCK, 0, 0));
    IN_CHILD(CHECK_OK(lock(open_as(O_RDWR), F_SETLK, F_WRLCK, 0, 0)));
}

TEST(any_close_releases_posix_locks) {
    int fd = open_as(O_RDWR);
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    IN_CHILD(CHECK_OK(close(fd)));
    CHECK_EQ(lock_at(fd, 0).l_type, F_WRLCK);
    CHECK_OK(close(open_as(O_RDONLY)));
    CHECK_OK(lock(open_as(O_RDWR), F_OFD_SETLK, F_WRLCK, 0, 0));
}

TEST(a_waiter_gets_the_lock_when_its_holder_is_killed) {
    int fd = open_as(O_RDWR);
    pid_t holder = SPAWN(CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 0, 0)); pause());
    EVENTUALLY(lock_at(fd, 0).l_type == F_WRLCK);
    ONCE_ASLEEP(kill(holder, SIGKILL));
    CHECK_OK(lock(fd, F_SETLKW, F_WRLCK, 0, 0));
    CHECK_KILLED(holder, SIGKILL);
}

TEST(a_signal_ends_the_wait_for_a_lock) {
    CHECK_OK(lock(open_as(O_RDWR), F_OFD_SETLK, F_WRLCK, 0, 0));
    CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    int fd = open_as(O_RDWR);
    ONCE_ASLEEP(kill(getppid(), SIGUSR1));
    CHECK_ERRNO(lock(fd, F_SETLKW, F_RDLCK, 0, 0), EINTR);
}

TEST(a_deadlock_of_three_is_refused) {
    int fd = open_as(O_RDWR);
    CHECK_OK(lock(fd, F_SETLK, F_WRLCK, 0, 1));
    pid_t waiters[2];
    for (int i = 0; i < 2; i++) {
        waiters[i] = SPAWN(CHECK_OK(lock(fd, F_SETLK, F_WRLCK, i + 1, 1));
                           CHECK_OK(lock(fd, F_SETLKW, F_WRLCK, i, 1)));
        wait_until_blocked(waiters[i]);
    }
    CHECK_ERRNO(lock(fd, F_SETLKW, F_WRLCK, 2, 1), EDEADLK);
    CHECK_OK(close(fd));
    CHECK_EXITS(waiters[0], 0);
    CHECK_EXITS(waiters[1], 0);
}

TEST(an_ofd_lock_belongs_to_the_open_file) {
    int fd = open_as(O_RDWR), copy = CHECK_OK(dup(fd)), other = open_as(O_RDWR);
    CHECK_OK(lock(fd, F_OFD_SETLK, F_WRLCK, 0, 0));
    IN_CHILD(CHECK_OK(lock(copy, F_OFD_SETLK, F_WRLCK, 0, 0)));
    CHECK_ERRNO(lock(fd, F_SETLK, F_RDLCK, 0, 0), EAGAIN);
    CHECK_OK(close(fd));
    CHECK_EQ(lock_at(other, 0).l_pid, -1);
    CHECK_OK(close(copy));
    CHECK_OK(lock(other, F_OFD_SETLK, F_WRLCK, 0, 0));
}

TEST(bad_locks_are_refused) {
    int fd = open_as(O_RDONLY);
    CHECK_ERRNO(lock(fd, F_SETLK, F_WRLCK, 0, 0), EBADF);
    CHECK_ERRNO(lock(fd, F_SETLK, 9, 0, 0), EINVAL);
    CHECK_ERRNO(lock(fd, F_SETLK, F_RDLCK, 1, -2), EINVAL);
    CHECK_ERRNO(lock(fd, F_SETLK, F_RDLCK, LONG_MAX, 2), EOVERFLOW);
    CHECK_ERRNO(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_pid = 1}), EINVAL);
    CHECK_ERRNO(fcntl(fd, F_GETLK, BAD_POINTER), EFAULT);
    CHECK_ERRNO(flock(fd, LOCK_SH | LOCK_EX), EINVAL);
}

TEST(flock_is_shared_or_exclusive_and_apart_from_record_locks) {
    int first = open_as(O_RDONLY), second = open_as(O_RDWR);
    CHECK_OK(flock(first, LOCK_EX));
    CHECK_ERRNO(flock(second, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    CHECK_OK(lock(second, F_SETLK, F_WRLCK, 0, 0));
    CHECK_OK(flock(first, LOCK_SH));
    CHECK_OK(flock(second, LOCK_SH));
    ONCE_ASLEEP(CHECK_OK(flock(first, LOCK_UN)));
    CHECK_OK(flock(second, LOCK_EX));
    CHECK_OK(close(second));
    CHECK_OK(flock(first, LOCK_EX));
}

TEST(a_directory_can_be_locked) {
    int first = CHECK_OK(open(".", O_RDONLY)), second = CHECK_OK(open(".", O_RDONLY));
    CHECK_OK(flock(first, LOCK_SH));
    CHECK_OK(flock(first, LOCK_EX | LOCK_NB));
    CHECK_ERRNO(flock(second, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    CHECK_OK(close(first));
    CHECK_OK(flock(second, LOCK_EX | LOCK_NB));
}

TEST(a_lease_needs_a_file_that_no_rival_has_open) {
    int reader = open_as(O_RDONLY), writer = open_as(O_WRONLY);
    CHECK_ERRNO(fcntl(reader, F_SETLEASE, F_RDLCK), EAGAIN);
    CHECK_ERRNO(fcntl(writer, F_SETLEASE, F_WRLCK), EAGAIN);
    CHECK_OK(close(writer));
    CHECK_OK(fcntl(reader, F_SETLEASE, F_RDLCK));
    open_as(O_RDONLY);
    CHECK_EQ(fcntl(reader, F_GETLEASE), F_RDLCK);
    CHECK_ERRNO(fcntl(new_pipe(0).read, F_SETLEASE, F_RDLCK), EINVAL);
}

TEST(an_open_waits_for_the_holder_of_a_lease) {
    int fd = open_as(O_RDONLY);
    sigset_t set = block(SIGIO);
    CHECK_OK(fcntl(fd, F_SETLEASE, F_WRLCK));
    pid_t reader = SPAWN(open_as(O_RDONLY));
    CHECK_EQ(sigwaitinfo(&set, NULL), SIGIO);
    CHECK_EQ(fcntl(fd, F_GETLEASE), F_RDLCK);
    wait_until_blocked(reader);
    CHECK_OK(fcntl(fd, F_SETLEASE, F_UNLCK));
    CHECK_EXITS(reader, 0);

    CHECK_OK(fcntl(fd, F_SETLEASE, F_RDLCK));
    CHECK_ERRNO(open("file", O_WRONLY | O_NONBLOCK), EWOULDBLOCK);
    CHECK_OK(close(fd));
    open_as(O_WRONLY | O_NONBLOCK);
}

TEST(a_lock_ends_with_a_file_that_is_opened_often) {
    for (int round = 0; round < 5; round++) {
        int reader = open_as(O_RDONLY), writer = open_as(O_RDWR);
        if (round > 2)
            CHECK_OK(flock(reader, LOCK_SH));
        CHECK_OK(close(reader));
        CHECK_OK(flock(writer, LOCK_EX | LOCK_NB));
        CHECK_OK(close(writer));
    }
}
