// Valid calls that chance alone would seldom make, for hostile.c to damage.
#pragma once

#include <linux/futex.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/ipc.h>
#include <sys/sem.h>
#include <sys/un.h>
#include <termios.h>

// At the same address in each worker, so that kept arguments stay good.
#define ARENA 0x200000000UL

// The descriptors with which a worker starts.
enum {
    NULL_DEVICE,
    DIRECTORY,
    REGULAR,
    FIFO,
    PIPE_OUT,
    PIPE_IN,
    STREAM,
    STREAM_PEER,
    DATAGRAM,
    DATAGRAM_PEER,
    TCP_SERVER,
    TCP_CLIENT,
    UDP,
    MASTER,
    SLAVE,
    EPOLL,
    OTHER_EPOLL,
    EVENT,
    TIMER,
    SIGNALS,
    INOTIFY,
    MEMORY,
    PROCESS,
    QUEUE,
};

enum { EXAMPLE_SIZE = 128 };

// A number, or if there are `bytes`, a pointer to a copy of them.
struct value {
    uint64_t number;
    const void *bytes;
};

// clang-format off
#define N(number) {(uint64_t)(number), NULL}
#define P(type, ...) {0, &(const union { type value; char room[EXAMPLE_SIZE]; }){{__VA_ARGS__}}}
#define S(text) {0, (const char[EXAMPLE_SIZE]){text}}
#define WORDS(...) {0, (const uint64_t[EXAMPLE_SIZE / 8]){__VA_ARGS__}}

#define VECTOR WORDS(ARENA, 100, ARENA + 4096, 5000)
#define BRIEFLY WORDS(0, 1000)
#define UNIX_NAME P(struct sockaddr_un, AF_UNIX, "socket")
// Both in the network's byte order.
#define LOOPBACK P(struct sockaddr_in, .sin_family = AF_INET, .sin_port = 0x2020, .sin_addr = {0x0100007f})
#define LOOPBACK_6 P(struct sockaddr_in6, .sin6_family = AF_INET6, .sin6_port = 0x2020, .sin6_addr = IN6ADDR_LOOPBACK_INIT)

static const struct iovec PARTS[] = {{(void *)ARENA, 50}, {(void *)ARENA + 99, 9000}};
static const uint64_t RIGHTS[] = {24, SOL_SOCKET | (uint64_t)SCM_RIGHTS << 32, STREAM | (uint64_t)EPOLL << 32};
#define MESSAGE(control) P(struct msghdr, .msg_iov = (void *)PARTS, .msg_iovlen = 2, .msg_control = (void *)(control), .msg_controllen = 24)

static const struct example {
    long call;
    struct value arguments[6];
} EXAMPLES[] = {
    {SYS_readv, {N(REGULAR), VECTOR, N(2)}},
    {SYS_pwritev2, {N(MEMORY), VECTOR, N(2), N(300000)}},
    {SYS_writev, {N(MASTER), VECTOR, N(1)}},
    {SYS_write, {N(TCP_CLIENT), N(ARENA), N(100)}},
    {SYS_vmsplice, {N(PIPE_IN), VECTOR, N(2), N(SPLICE_F_NONBLOCK)}},
    {SYS_splice, {N(REGULAR), WORDS(1), N(PIPE_IN), N(0), N(9), N(SPLICE_F_NONBLOCK)}},
    {SYS_tee, {N(PIPE_OUT), N(FIFO), N(9), N(SPLICE_F_NONBLOCK)}},
    {SYS_sendfile, {N(STREAM), N(REGULAR), WORDS(1), N(9)}},
    {SYS_copy_file_range, {N(REGULAR), WORDS(0), N(REGULAR), WORDS(5000), N(9)}},
    {SYS_fallocate, {N(MEMORY), N(0), N(4096), N(4096)}},
    {SYS_getdents64, {N(DIRECTORY), N(ARENA), N(100)}},
    {SYS_openat2, {N(DIRECTORY), S("link"), WORDS(O_RDWR, 0, RESOLVE_BENEATH), N(24)}},
    {SYS_renameat2, {N(DIRECTORY), S("dir"), N(DIRECTORY), S("new"), N(RENAME_EXCHANGE)}},
    {SYS_linkat, {N(DIRECTORY), S("file"), N(DIRECTORY), S("new")}},
    {SYS_symlinkat, {S("dir"), N(DIRECTORY), S("dir/new")}},
    {SYS_unlinkat, {N(DIRECTORY), S("new")}},
    {SYS_fchownat, {N(DIRECTORY), S("file"), N(1), N(-1)}},
    {SYS_utimensat, {N(DIRECTORY), S("file"), WORDS(1, 1, 1, 1)}},
    {SYS_fsetxattr, {N(REGULAR), S("user.a"), N(ARENA), N(9)}},
    {SYS_getxattr, {S("file"), S("user.a"), N(ARENA), N(99)}},
    {SYS_removexattr, {S("file"), S("user.a")}},
    {SYS_fcntl, {N(REGULAR), N(F_SETLK), P(struct flock, .l_type = F_WRLCK, .l_start = 1, .l_len = 5)}},
    {SYS_fcntl, {N(REGULAR), N(F_OFD_GETLK), P(struct flock, .l_whence = SEEK_END, .l_len = -5)}},
    {SYS_fcntl, {N(PIPE_IN), N(F_SETPIPE_SZ), N(4096)}},
    {SYS_fcntl, {N(STREAM), N(F_SETFL), N(O_ASYNC | O_NONBLOCK)}},
    {SYS_inotify_rm_watch, {N(INOTIFY), N(1)}},
    {SYS_ioctl, {N(SLAVE), N(TCSETS), P(struct termios, .c_lflag = ICANON | ECHO | ISIG, .c_oflag = OPOST)}},
    {SYS_ioctl, {N(SLAVE), N(TIOCSCTTY)}},

    {SYS_mmap, {N(ARENA + 8192), N(8192), N(3), N(MAP_SHARED | MAP_FIXED), N(MEMORY)}},
    {SYS_mremap, {N(ARENA + 8192), N(4096), N(8192), N(MREMAP_MAYMOVE | MREMAP_FIXED), N(ARENA + 65536)}},
    {SYS_madvise, {N(ARENA + 8192), N(4096), N(MADV_DONTNEED)}},

    {SYS_epoll_ctl, {N(EPOLL), N(EPOLL_CTL_ADD), N(PIPE_OUT), WORDS(EPOLLIN | EPOLLOUT)}},
    {SYS_epoll_ctl, {N(EPOLL), N(EPOLL_CTL_ADD), N(OTHER_EPOLL), WORDS(EPOLLIN | EPOLLET)}},
    {SYS_epoll_ctl, {N(OTHER_EPOLL), N(EPOLL_CTL_ADD), N(STREAM), WORDS(EPOLLOUT | EPOLLONESHOT)}},
    {SYS_epoll_ctl, {N(EPOLL), N(EPOLL_CTL_DEL), N(PIPE_OUT)}},
    {SYS_epoll_pwait2, {N(EPOLL), N(ARENA), N(4), BRIEFLY, WORDS(1), N(8)}},
    {SYS_ppoll, {P(struct pollfd, STREAM, POLLOUT, 0), N(3), BRIEFLY}},
    {SYS_pselect6, {N(32), WORDS(0xfff0), WORDS(0xff), N(0), BRIEFLY}},
    {SYS_timerfd_settime, {N(TIMER), N(0), WORDS(0, 1000000, 0, 1)}},
    {SYS_timer_create, {N(CLOCK_MONOTONIC), N(0), N(ARENA)}},
    {SYS_timer_settime, {N(0), N(0), WORDS(0, 9000000, 0, 1)}},
    {SYS_futex, {N(ARENA), N(FUTEX_WAKE_OP), N(1), N(1), N(ARENA + 4), N(0x10001000)}},
    {SYS_futex, {N(ARENA), N(FUTEX_CMP_REQUEUE), N(1), N(1), N(ARENA + 4)}},
    {SYS_futex, {N(ARENA + 8), N(FUTEX_LOCK_PI), N(0), BRIEFLY}},
    {SYS_futex, {N(ARENA + 8), N(FUTEX_UNLOCK_PI)}},
    {SYS_futex_waitv, {WORDS(0, ARENA, FUTEX_32), N(1), N(0), BRIEFLY, N(CLOCK_MONOTONIC)}},
    {SYS_rt_sigtimedwait, {WORDS(-1), N(ARENA), BRIEFLY, N(8)}},
    {SYS_pidfd_send_signal, {N(PROCESS), N(SIGURG)}},
    {SYS_pidfd_getfd, {N(PROCESS), N(PIPE_IN)}},
    {SYS_waitid, {N(P_ALL), N(0), N(ARENA), N(WEXITED | WNOHANG)}},

    {SYS_bind, {N(TCP_SERVER), LOOPBACK, N(16)}},
    {SYS_listen, {N(TCP_SERVER), N(2)}},
    {SYS_connect, {N(TCP_CLIENT), LOOPBACK, N(16)}},
    {SYS_accept4, {N(TCP_SERVER), N(ARENA), WORDS(16)}},
    {SYS_bind, {N(UDP), LOOPBACK_6, N(28)}},
    {SYS_sendto, {N(UDP), N(ARENA), N(99), N(0), LOOPBACK_6, N(28)}},
    {SYS_recvfrom, {N(UDP), N(ARENA), N(9), N(MSG_DONTWAIT), N(ARENA), WORDS(28)}},
    {SYS_bind, {N(DATAGRAM), UNIX_NAME, N(20)}},
    {SYS_connect, {N(DATAGRAM_PEER), UNIX_NAME, N(20)}},
    {SYS_sendmsg, {N(STREAM), MESSAGE(RIGHTS), N(MSG_DONTWAIT)}},
    {SYS_recvmsg, {N(STREAM_PEER), MESSAGE(ARENA), N(MSG_DONTWAIT)}},
    {SYS_sendmmsg, {N(DATAGRAM), MESSAGE(RIGHTS), N(2), N(MSG_DONTWAIT)}},
    {SYS_recvmmsg, {N(DATAGRAM_PEER), MESSAGE(ARENA), N(2), N(MSG_DONTWAIT), BRIEFLY}},
    {SYS_setsockopt, {N(STREAM), N(SOL_SOCKET), N(SO_SNDBUF), WORDS(9), N(16)}},
    {SYS_setsockopt, {N(TCP_CLIENT), N(SOL_TCP), N(TCP_NODELAY), WORDS(1), N(4)}},
    {SYS_getsockopt, {N(TCP_CLIENT), N(SOL_SOCKET), N(SO_ERROR), N(ARENA), WORDS(99)}},

    {SYS_mq_timedsend, {N(QUEUE), N(ARENA), N(9), N(1), BRIEFLY}},
    {SYS_mq_timedreceive, {N(QUEUE), N(ARENA), N(8192), N(ARENA), BRIEFLY}},
    {SYS_mq_notify, {N(QUEUE), P(struct sigevent, .sigev_signo = SIGURG)}},
    {SYS_msgget, {N(1), N(IPC_CREAT | 0777)}},
    {SYS_msgsnd, {N(0), WORDS(1), N(9), N(IPC_NOWAIT)}},
    {SYS_msgrcv, {N(0), N(ARENA), N(99), N(0), N(IPC_NOWAIT)}},
    {SYS_semget, {N(1), N(3), N(IPC_CREAT | 0777)}},
    {SYS_semtimedop, {N(0), P(struct sembuf, 1, 1, SEM_UNDO), N(2), BRIEFLY}},
    {SYS_shmget, {N(1), N(8192), N(IPC_CREAT | 0777)}},
    {SYS_shmat, {N(0)}},
};
// clang-format on
