/* The guest of a host that lies. It performs the acts that its arguments name, and prints a verdict
 * on each: "ok", the name of an error, or "wrong" if it was given what Linux never gives. */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

struct act {
    const char *name;
    const char *(*perform)(void);
};

#define ACT(name)                                                                                  \
    static const char *act_##name(void);                                                           \
    __attribute__((used, section("acts"))) static const struct act entry_##name = {#name,          \
                                                                                   act_##name};    \
    static const char *act_##name(void)

/* If it is set, a marked call that waits is interrupted. */
static struct itimerval timeout;

/* The host lies only between the two marks. */
#define MARKED(expression)                                                                         \
    ({                                                                                             \
        lseek(2, 1, SEEK_SET);                                                                     \
        setitimer(ITIMER_REAL, &timeout, NULL);                                                    \
        long result = (long)(expression);                                                          \
        int error = errno;                                                                         \
        setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);                                      \
        lseek(2, 0, SEEK_SET);                                                                     \
        errno = error;                                                                             \
        result;                                                                                    \
    })

/* Descriptors from KEPT on stay open from one act to the next. */
enum { ROOM = 16, LONG = 64 << 10, KEPT = 100 };

/* A call is given the first ROOM bytes, and the rest must stay zeros. */
static unsigned char buffer[2 * LONG];

static bool is_blank(const unsigned char *bytes, size_t length) {
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

static const char *judge(long result, bool is_right) {
    if (result == -1)
        return strerrorname_np(errno) ?: "wrong";
    return result >= 0 && is_right ? "ok" : "wrong";
}

static const char *done(long result) {
    return judge(result, true);
}

static const char *moved(long count) {
    return is_blank(buffer + ROOM, 4096) ? judge(count, count <= ROOM) : "wrong";
}

static unsigned char pattern(size_t index) {
    return index % 251 + 1;
}

static void fill(unsigned char *bytes, size_t length) {
    for (size_t index = 0; index < length; index++)
        bytes[index] = pattern(index);
}

static bool is_filled(const unsigned char *bytes, size_t length) {
    for (size_t index = 0; index < length; index++)
        if (bytes[index] != pattern(index))
            return false;
    return true;
}

static bool succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

#include "calls.c"
#include "processes.c"

int main(int count, char **names) {
    extern const struct act __start_acts[], __stop_acts[];
    setlinebuf(stdout);
    for (int index = 1; index < count; index++) {
        const struct act *act = __start_acts;
        while (strcmp(act->name, names[index]) != 0)
            if (++act == __stop_acts)
                return 2;
        memset(buffer, 0, sizeof buffer);
        puts(act->perform());
        close_range(3, KEPT - 1, 0);
    }
}
