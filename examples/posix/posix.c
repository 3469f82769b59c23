// Each function is one import of WALI, with Linux's numbers turned into wasi-libc's.

#include "posix.h"

#include <errno.h>
#include <string.h>

#define WALI(name, ...)                                                                            \
    __attribute__((import_module("wali"), import_name("SYS_" #name)))                              \
    int64_t wali_##name(__VA_ARGS__)

WALI(fork, void);
WALI(execve, const char *, char *const *, char *const *);
WALI(chmod, const char *, int);
WALI(pipe, int *);
WALI(dup2, int, int);
WALI(wait4, int, int *, int, void *);
WALI(rt_sigaction, int, const struct sigaction *, struct sigaction *, size_t);
WALI(kill, int, int);
WALI(socket, int, int, int);
WALI(bind, int, const void *, socklen_t);
WALI(connect, int, const void *, socklen_t);
WALI(listen, int, int);
WALI(getsockname, int, void *, socklen_t *);

enum { LINUX_INET = 2, LINUX_INET6 = 10 };
enum { LINUX_STREAM = 1, LINUX_DGRAM = 2, LINUX_NONBLOCK = 04000, LINUX_CLOEXEC = 02000000 };

// The errors of these calls, by Linux's number.
static const unsigned char errors[] = {
    [1] = EPERM,          [2] = ENOENT,         [3] = ESRCH,       [4] = EINTR,
    [7] = E2BIG,          [8] = ENOEXEC,        [9] = EBADF,       [10] = ECHILD,
    [11] = EAGAIN,        [12] = ENOMEM,        [13] = EACCES,     [14] = EFAULT,
    [20] = ENOTDIR,       [21] = EISDIR,        [22] = EINVAL,     [23] = ENFILE,
    [24] = EMFILE,        [26] = ETXTBSY,       [30] = EROFS,      [36] = ENAMETOOLONG,
    [38] = ENOSYS,        [40] = ELOOP,         [88] = ENOTSOCK,   [93] = EPROTONOSUPPORT,
    [95] = ENOTSUP,       [97] = EAFNOSUPPORT,  [98] = EADDRINUSE, [99] = EADDRNOTAVAIL,
    [101] = ENETUNREACH,  [104] = ECONNRESET,   [106] = EISCONN,   [110] = ETIMEDOUT,
    [111] = ECONNREFUSED, [113] = EHOSTUNREACH, [114] = EALREADY,  [115] = EINPROGRESS,
};

static int checked(int64_t result) {
    if (result >= 0)
        return result;
    errno = -result < (int64_t)sizeof errors && errors[-result] ? errors[-result] : EIO;
    return -1;
}

pid_t fork(void) {
    return checked(wali_fork());
}

int execve(const char *path, char *const arguments[], char *const environment[]) {
    return checked(wali_execve(path, arguments, environment));
}

int chmod(const char *path, mode_t mode) {
    return checked(wali_chmod(path, mode));
}

int pipe(int ends[2]) {
    return checked(wali_pipe(ends));
}

int dup2(int old, int new) {
    return checked(wali_dup2(old, new));
}

pid_t waitpid(pid_t process, int *status, int options) {
    return checked(wali_wait4(process, status, options, NULL));
}

int sigaction(int signal, const struct sigaction *action, struct sigaction *old) {
    return checked(wali_rt_sigaction(signal, action, old, sizeof action->sa_mask));
}

int kill(pid_t process, int signal) {
    return checked(wali_kill(process, signal));
}

static int linux_family(int family) {
    return family == AF_INET ? LINUX_INET : family == AF_INET6 ? LINUX_INET6 : -1;
}

int socket(int family, int type, int protocol) {
    int kind = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC);
    kind = kind == SOCK_STREAM ? LINUX_STREAM : kind == SOCK_DGRAM ? LINUX_DGRAM : -1;
    kind |= (type & SOCK_NONBLOCK ? LINUX_NONBLOCK : 0) | (type & SOCK_CLOEXEC ? LINUX_CLOEXEC : 0);
    return checked(wali_socket(linux_family(family), kind, protocol));
}

// The two layouts of an address differ only in the number of its family.
static int with_address(int64_t call(int, const void *, socklen_t), int fd,
                        const struct sockaddr *address, socklen_t length) {
    struct sockaddr_in6 copy = {0};
    length = length < sizeof copy ? length : sizeof copy;
    memcpy(&copy, address, length);
    copy.sin6_family = linux_family(copy.sin6_family);
    return checked(call(fd, &copy, length));
}

int bind(int fd, const struct sockaddr *address, socklen_t length) {
    return with_address(wali_bind, fd, address, length);
}

int connect(int fd, const struct sockaddr *address, socklen_t length) {
    return with_address(wali_connect, fd, address, length);
}

int listen(int fd, int backlog) {
    return checked(wali_listen(fd, backlog));
}

int getsockname(int fd, struct sockaddr *address, socklen_t *length) {
    struct sockaddr_in6 copy;
    socklen_t size = sizeof copy;
    if (checked(wali_getsockname(fd, &copy, &size)) < 0)
        return -1;
    int family = copy.sin6_family;
    copy.sin6_family = family == LINUX_INET    ? AF_INET
                       : family == LINUX_INET6 ? AF_INET6
                                               : AF_UNSPEC;
    size = size < sizeof copy ? size : sizeof copy;
    memcpy(address, &copy, size < *length ? size : *length);
    *length = size;
    return 0;
}
