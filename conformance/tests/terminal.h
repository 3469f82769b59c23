// A pseudo-terminal for a test to sit at.
#pragma once

#include "test.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

static int master, slave;

static inline void open_terminal(void) {
    master = CHECK_OK(posix_openpt(O_RDWR | O_NOCTTY));
    CHECK_OK(grantpt(master));
    CHECK_OK(unlockpt(master));
    slave = CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
}

// Changes the terminal's settings, which the statements know as `t`.
#define SET(...)                                                                                   \
    ({                                                                                             \
        struct termios t;                                                                          \
        CHECK_OK(tcgetattr(slave, &t));                                                            \
        __VA_ARGS__;                                                                               \
        CHECK_OK(tcsetattr(slave, TCSANOW, &t));                                                   \
    })

#define PUT(fd, text) CHECK_EQ(write(fd, text, strlen(text)), strlen(text))
#define TYPE(text) PUT(master, text)

// The master gets this text next.
#define SHOWS(text) CHECK_STR(read_exactly(master, strlen(text)), text)
// One read of the slave gives this text.
#define READS(text) CHECK_STR(read_once(slave), text)

static inline char *read_once(int fd) {
    char *text = calloc(1, 2 * PAGE);
    CHECK_OK(read(fd, text, 2 * PAGE - 1));
    return text;
}

static inline char *read_exactly(int fd, size_t size) {
    char *text = calloc(1, size + 1);
    for (size_t done = 0; done < size;)
        done += CHECK_OK(read(fd, text + done, size - done));
    return text;
}

static inline int events_of(int fd) {
    struct pollfd polled = {fd, POLLIN | POLLPRI | POLLOUT, 0};
    CHECK_OK(poll(&polled, 1, 0));
    return polled.revents;
}
