// What tests of pipes and of readiness share.
#pragma once

#include <poll.h>
#include <sys/ioctl.h>

struct ends {
    int read, write;
};

static inline struct ends new_pipe(int flags) {
    int fds[2];
    CHECK_OK(pipe2(fds, flags));
    return (struct ends){fds[0], fds[1]};
}

// A FIFO in the current directory. In a host mount, its readiness is the host's.
static inline struct ends new_fifo(const char *name) {
    CHECK_OK(mkfifo(name, 0600));
    int reader = CHECK_OK(open(name, O_RDONLY | O_NONBLOCK));
    return (struct ends){reader, CHECK_OK(open(name, O_WRONLY | O_NONBLOCK))};
}

static inline void put(int fd, const char *text) {
    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
}

// What one read of at most `size` bytes gives. The next call overwrites it.
static inline char *take(int fd, size_t size) {
    static char text[256];
    CHECK_LT(size, sizeof text);
    text[CHECK_OK(read(fd, text, size))] = '\0';
    return text;
}

// Writes to a non-blocking descriptor until it is full, and gives the count.
static inline long fill(int fd) {
    static const char page[PAGE];
    long total = 0;
    for (long count; (count = write(fd, page, PAGE)) != -1;)
        total += count;
    CHECK_EQ(errno, EAGAIN);
    return total;
}

static inline int unread(int fd) {
    int count;
    CHECK_OK(ioctl(fd, FIONREAD, &count));
    return count;
}

// What a descriptor is ready for now, of reading and writing.
static inline int readiness(int fd) {
    struct pollfd item = {fd, POLLIN | POLLOUT, 0};
    CHECK_OK(poll(&item, 1, 0));
    return item.revents;
}

static inline sigset_t block(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
    return set;
}

static inline bool is_pending(int signal) {
    sigset_t set;
    CHECK_OK(sigpending(&set));
    return sigismember(&set, signal);
}

static inline void do_nothing(int signal) {
    (void)signal;
}

// Gives the signal a handler, with SA_RESTART.
static inline void catch_signal(int signal) {
    struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    CHECK_OK(sigaction(signal, &action, NULL));
}

// Runs the statements in a child, once the caller has gone to sleep. Gives the child's ID.
#define ONCE_ASLEEP(...) SPAWN(wait_until_blocked(getppid()); __VA_ARGS__)
