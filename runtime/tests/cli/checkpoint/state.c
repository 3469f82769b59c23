/* Makes one of everything that a checkpoint must keep, says "ready", and waits for its input to
 * end. Then it checks each, and says "whole". It runs from a copy in memory, in the directory that
 * it is given. */

#include "bare.h"

#include <asm/prctl.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>

#define PAGE 4096
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define QUEUED 40

static char buffer[256];

/* The next read gives just `text`. */
#define HAS(fd, text)                                                                              \
    CHECK(TRY(read, fd, buffer, sizeof buffer) == sizeof text - 1 && starts_with(buffer, text))
#define PUT(fd, text) DO(write, fd, text, sizeof text - 1)

static void in_turn(void (*const *parts)(void));
/* Each part makes its state, lets the later ones do the same, and checks its own afterwards. */
static void (*const *later)(void);
static void meanwhile(void) {
    in_turn(later);
}
static void in_turn(void (*const *parts)(void)) {
    later = parts + 1;
    (*parts)();
}

static char *map(long length, int protection, int flags, int fd) {
    return (char *)DO(mmap, 0, length, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
}

static int status_of(long child, int options) {
    int status;
    CHECK(TRY(wait4, child, &status, options) == child);
    return status;
}

static void memory(void) {
    char *hidden = map(PAGE, READ_WRITE, MAP_PRIVATE, -1), *heap = (char *)DO(brk, 0);
    char *reserved = map(1L << 40, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
    int file = DO(open, "mapped", O_RDWR | O_CREAT, 0600);
    PUT(file, "file");
    DO(ftruncate, file, 2 * PAGE);
    char *private = map(2 * PAGE, READ_WRITE, MAP_PRIVATE, file);
    char *shared = map(PAGE, READ_WRITE, MAP_SHARED, file);
    DO(brk, heap + PAGE);
    *hidden = 'h', *heap = 'b', private[0] = 0, private[1] = 0, private[2] = 0, private[3] = 0;
    DO(mprotect, hidden, PAGE, PROT_NONE);
    meanwhile();
    CHECK(TRY(write, file, hidden, 1) == -EFAULT && TRY(brk, 0) == (long)heap + PAGE);
    DO(mprotect, hidden, PAGE, PROT_READ);
    DO(mprotect, reserved, PAGE, PROT_READ);
    CHECK(*hidden == 'h' && *heap == 'b' && *reserved == 0 && *private == 0);
    *shared = 'p';
    DO(madvise, private, PAGE, MADV_DONTNEED);
    CHECK(starts_with(private, "pile"));
}

static void children(void) {
    volatile char *shared = map(PAGE, READ_WRITE, MAP_SHARED, -1);
    int pipe[2];
    DO(pipe, pipe);
    long zombie = DO(fork);
    if (zombie == 0)
        TRY(exit_group, 7);
    long stopped = DO(fork);
    if (stopped == 0) {
        DO(setsid);
        DO(kill, TRY(getpid), SIGSTOP);
        TRY(exit_group, *shared);
    }
    long reader = DO(fork);
    if (reader == 0) {
        HAS(pipe[0], "wake");
        TRY(exit_group, ++*shared);
    }
    int pidfd = DO(pidfd_open, reader, 0);
    DO(waitid, P_PID, zombie, buffer, WEXITED | WNOWAIT);
    DO(waitid, P_PID, stopped, buffer, WSTOPPED | WNOWAIT);
    *shared = 20;
    meanwhile();
    CHECK(status_of(zombie, 0) == 7 << 8 && WIFSTOPPED(status_of(stopped, WUNTRACED)));
    CHECK(TRY(getsid, stopped) == stopped);
    DO(pidfd_send_signal, pidfd, 0);
    PUT(pipe[1], "wake");
    CHECK(status_of(reader, 0) == 21 << 8 && *shared == 21);
    DO(kill, stopped, SIGCONT);
    CHECK(status_of(stopped, 0) == 21 << 8);
}

static volatile int go, started, thread_ids[2] = {1, 1};

static void sleeper(void) {
    long base;
    DO(arch_prctl, ARCH_SET_FS, 0x123000);
    __sync_fetch_and_add(&started, 1);
    while (!go)
        TRY(futex, &go, FUTEX_WAIT, 0);
    DO(arch_prctl, ARCH_GET_FS, &base);
    CHECK(base == 0x123000);
}

/* It is caught in the middle of its own code, with values in its registers. */
static void spinner(void) {
    long value = 0x1122334455667788, rounding = 0x7f80;
    __asm__ volatile("movq %0, %%xmm15; ldmxcsr %1; movq $0, %1; lock incl %2\n"
                     "1: pause; cmpl $0, %3; je 1b\n"
                     "movq %%xmm15, %0; stmxcsr %1"
                     : "+r"(value), "+m"(rounding), "+m"(started)
                     : "m"(go)
                     : "xmm15");
    CHECK(value == 0x1122334455667788 && rounding == 0x7f80);
}

static void threads(void) {
    long flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD;
    for (int index = 0; index < 2; index++) {
        void (**top)(void) = (void *)(map(4 * PAGE, READ_WRITE, MAP_PRIVATE, -1) + 4 * PAGE - 16);
        *top = index ? spinner : sleeper;
        CHECK(start_thread(flags | CLONE_CHILD_CLEARTID, top, 0, (int *)thread_ids + index) > 0);
    }
    while (started < 2)
        TRY(sched_yield);
    meanwhile();
    go = 1;
    DO(futex, &go, FUTEX_WAKE, 1);
    for (int index = 0; index < 2; index++)
        while (thread_ids[index])
            TRY(futex, thread_ids + index, FUTEX_WAIT, 1);
}

static volatile long heard;

static void hear(int number, siginfo_t *info, void *context) {
    (void)context;
    heard = number == QUEUED && (char *)&number - (char *)info->si_ptr < 8 * PAGE;
}

static void signals(void) {
    stack_t stack = {.ss_sp = map(8 * PAGE, READ_WRITE, MAP_PRIVATE, -1), .ss_size = 8 * PAGE};
    long action[] = {(long)hear, SA_SIGINFO | SA_ONSTACK | 0x4000000, (long)return_from_handler, 0};
    long blocked = 1L << (QUEUED - 1) | 1L << (SIGUSR1 - 1) | 1L << (SIGIO - 1);
    long watched = 1L << (SIGUSR1 - 1), for_input = 1L << (SIGIO - 1);
    siginfo_t info = {.si_signo = QUEUED, .si_code = SI_QUEUE, .si_ptr = stack.ss_sp};
    int pipe[2];
    DO(sigaltstack, &stack, 0);
    DO(rt_sigaction, QUEUED, action, 0, 8);
    DO(rt_sigprocmask, SIG_BLOCK, &blocked, 0, 8);
    DO(rt_sigqueueinfo, TRY(getpid), QUEUED, &info);
    DO(tgkill, TRY(getpid), TRY(gettid), SIGUSR1);
    int file = DO(signalfd4, -1, &watched, 8, 0);
    DO(pipe, pipe);
    DO(fcntl, pipe[0], F_SETOWN, TRY(getpid));
    DO(fcntl, pipe[0], F_SETFL, O_ASYNC);
    meanwhile();
    CHECK(!heard && TRY(read, file, buffer, 128) == 128 && *buffer == SIGUSR1);
    PUT(pipe[1], "news");
    CHECK(TRY(rt_sigtimedwait, &for_input, 0, 0, 8) == SIGIO);
    DO(fcntl, pipe[0], F_SETFL, 0);
    DO(rt_sigprocmask, SIG_UNBLOCK, &blocked, 0, 8);
    CHECK(heard);
}

static int (*quick_clock)(int, struct timespec *);

static long nanoseconds(int clock, int is_quick) {
    struct timespec now;
    CHECK((is_quick ? quick_clock(clock, &now) : TRY(clock_gettime, clock, &now)) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void clocks(void) {
    static const int steady[] = {CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME,
                                 CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    struct itimerspec hour = {{5, 0}, {3600, 0}}, soon = {{0, 0}, {0, 1}}, left;
    long before[5];
    int timer, file = DO(timerfd_create, CLOCK_MONOTONIC, 0);
    DO(setitimer, ITIMER_REAL, &hour, 0);
    DO(timer_create, CLOCK_MONOTONIC, 0, &timer);
    DO(timer_settime, timer, 0, &hour, 0);
    DO(timerfd_settime, file, 0, &soon, 0);
    for (int index = 0; index < 5; index++)
        before[index] = nanoseconds(steady[index], 1);
    meanwhile();
    for (int index = 0; index < 5; index++) {
        long first = nanoseconds(steady[index], 1), second = nanoseconds(steady[index], 0);
        CHECK(before[index] <= first && first <= second && second <= nanoseconds(steady[index], 1));
        CHECK(second - before[index] < 1000L * 1000000000);
    }
    DO(getitimer, ITIMER_REAL, &left);
    CHECK(left.it_interval.tv_sec == 5 && left.it_value.tv_sec / 1000 == 3);
    DO(timer_gettime, timer, &left);
    CHECK(left.it_interval.tv_sec == 5 && left.it_value.tv_sec / 1000 == 3);
    CHECK(TRY(read, file, buffer, 8) == 8 && *buffer == 1);
}

static void files(void) {
    struct stat before, after;
    DO(mkdir, "tree", 0750);
    int file = DO(open, "tree/file", O_RDWR | O_CREAT, 0640), twin = DO(dup, file);
    int gone = DO(open, "gone", O_RDWR | O_CREAT, 0600), top = DO(open, "tree", O_DIRECTORY);
    int sealed = DO(memfd_create, "sealed", MFD_ALLOW_SEALING | MFD_CLOEXEC);
    int watcher = DO(inotify_init1, IN_NONBLOCK), zero = DO(open, "/dev/zero", O_RDONLY);
    PUT(file, "abcdef");
    DO(pwrite64, file, "far", 3, 1 << 30);
    DO(lseek, file, 2, SEEK_SET);
    DO(link, "tree/file", "tree/again");
    DO(symlink, "file", "tree/link");
    int has_xattr = TRY(fsetxattr, file, "user.note", "kept", 4, 0) == 0;
    PUT(gone, "unlinked");
    DO(unlink, "gone");
    DO(fcntl, sealed, F_ADD_SEALS, F_SEAL_GROW);
    CHECK(TRY(getdents64, top, buffer, 32) > 0);
    int watch = DO(inotify_add_watch, watcher, "tree", IN_CREATE | IN_OPEN);
    DO(mkdir, "tree/early", 0700);
    DO(fstat, file, &before);
    meanwhile();
    CHECK(TRY(read, watcher, buffer, sizeof buffer) == 32 && starts_with(buffer + 16, "early"));
    DO(mkdir, "tree/late", 0700);
    CHECK(TRY(read, watcher, buffer, sizeof buffer) == 32 && *(int *)buffer == watch);
    CHECK(TRY(read, file, buffer, 2) == 2 && starts_with(buffer, "cd"));
    CHECK(TRY(lseek, twin, 0, SEEK_CUR) == 4 && TRY(read, zero, buffer, 1) == 1);
    CHECK(TRY(pread64, file, buffer, 9, 1 << 30) == 3 && starts_with(buffer, "far"));
    DO(stat, "tree/link", &after);
    CHECK(after.st_ino == before.st_ino && after.st_nlink == 2 && after.st_mode == before.st_mode);
    CHECK(after.st_mtim.tv_nsec == before.st_mtim.tv_nsec && after.st_blocks < 100);
    CHECK(!has_xattr || TRY(getxattr, "tree/again", "user.note", buffer, 9) == 4);
    CHECK(TRY(pread64, gone, buffer, 99, 0) == 8 && TRY(access, "gone", F_OK) == -ENOENT);
    CHECK(TRY(write, sealed, "x", 1) == -EPERM && TRY(fcntl, sealed, F_GETFD) == FD_CLOEXEC);
    int listed = 1;
    while (TRY(getdents64, top, buffer, 32) > 0)
        listed++;
    CHECK(listed >= 5 && listed <= 7);
}

static void locks(void) {
    int file = DO(open, "locked", O_RDWR | O_CREAT, 0600), rival = DO(open, "locked", O_RDWR);
    struct flock lock = {.l_type = F_WRLCK, .l_start = 10, .l_len = 5}, any = {.l_type = F_RDLCK};
    DO(flock, file, LOCK_EX);
    DO(fcntl, file, F_SETLK, &lock);
    meanwhile();
    CHECK(TRY(flock, rival, LOCK_SH | LOCK_NB) == -EAGAIN);
    DO(fcntl, rival, F_OFD_GETLK, &any);
    CHECK(any.l_type == F_WRLCK && any.l_start == 10 && any.l_pid == TRY(getpid));
}

static void pipes(void) {
    int packets[2], ended[2], idle[2];
    DO(pipe2, packets, O_DIRECT);
    DO(pipe, ended);
    DO(pipe2, idle, O_NONBLOCK);
    DO(mknod, "fifo", S_IFIFO | 0600, 0);
    int fifo = DO(open, "fifo", O_RDWR), counter = DO(eventfd2, 5, 0), set = DO(epoll_create1, 0);
    struct epoll_event event = {EPOLLIN, {.u64 = 77}};
    PUT(packets[1], "one");
    PUT(packets[1], "two");
    PUT(ended[1], "last");
    DO(close, ended[1]);
    PUT(fifo, "named");
    DO(fcntl, idle[0], F_SETPIPE_SZ, 2 * PAGE);
    DO(epoll_ctl, set, EPOLL_CTL_ADD, idle[0], &event);
    meanwhile();
    HAS(packets[0], "one");
    HAS(packets[0], "two");
    HAS(ended[0], "last");
    HAS(ended[0], "");
    HAS(DO(open, "fifo", O_RDONLY), "named");
    CHECK(TRY(read, counter, buffer, 8) == 8 && *buffer == 5);
    CHECK(TRY(read, idle[0], buffer, 1) == -EAGAIN && TRY(epoll_wait, set, &event, 1, 0) == 0);
    PUT(idle[1], "!");
    CHECK(TRY(epoll_wait, set, &event, 1, -1) == 1 && event.data.u64 == 77);
    CHECK(TRY(fcntl, idle[1], F_GETPIPE_SZ) == 2 * PAGE);
}

static void unix_sockets(void) {
    struct sockaddr_un name = {AF_UNIX, "socket"};
    int pair[2], datagrams[2], flying[2];
    int listener = DO(socket, AF_UNIX, SOCK_STREAM, 0);
    int caller = DO(socket, AF_UNIX, SOCK_STREAM, 0);
    DO(socketpair, AF_UNIX, SOCK_SEQPACKET, 0, pair);
    DO(socketpair, AF_UNIX, SOCK_DGRAM, 0, datagrams);
    DO(pipe, flying);
    struct {
        struct cmsghdr header;
        int fd;
    } rights = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}, flying[0]};
    struct iovec byte = {buffer, 1};
    struct msghdr message = {0, 0, &byte, 1, &rights, sizeof rights, 0};
    PUT(flying[1], "in flight");
    DO(sendmsg, pair[0], &message, 0);
    DO(close, flying[0]);
    PUT(datagrams[0], "datagram");
    DO(bind, listener, &name, sizeof name);
    DO(listen, listener, 4);
    DO(connect, caller, &name, sizeof name);
    PUT(caller, "hello");
    meanwhile();
    CHECK(TRY(recvmsg, pair[1], &message, 0) == 1);
    HAS(rights.fd, "in flight");
    HAS(datagrams[1], "datagram");
    PUT(datagrams[1], "answer");
    HAS(datagrams[0], "answer");
    int accepted = DO(accept, listener, 0, 0);
    HAS(accepted, "hello");
    PUT(accepted, "welcome");
    HAS(caller, "welcome");
    DO(connect, DO(socket, AF_UNIX, SOCK_STREAM, 0), &name, sizeof name);
}

static int bound(int kind, struct sockaddr_in *address) {
    int fd = DO(socket, AF_INET, kind, 0), length = sizeof *address;
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {0x0100007f}};
    DO(bind, fd, address, length);
    DO(getsockname, fd, address, &length);
    return fd;
}

static int connected(int kind, struct sockaddr_in *address) {
    int fd = DO(socket, AF_INET, kind, 0);
    DO(connect, fd, address, sizeof *address);
    return fd;
}

static void loopback(void) {
    struct sockaddr_in tcp, udp;
    int listener = bound(SOCK_STREAM, &tcp), mailbox = bound(SOCK_DGRAM, &udp), on = 1, size = 4;
    DO(listen, listener, 4);
    int client = connected(SOCK_STREAM, &tcp), server = DO(accept, listener, 0, 0);
    int waiting = connected(SOCK_STREAM, &tcp), sender = connected(SOCK_DGRAM, &udp);
    DO(socket, AF_NETLINK, SOCK_RAW, 0);
    DO(setsockopt, client, SOL_SOCKET, SO_KEEPALIVE, &on, size);
    PUT(client, "request");
    DO(shutdown, client, SHUT_WR);
    PUT(waiting, "early");
    PUT(sender, "first");
    meanwhile();
    HAS(server, "request");
    HAS(server, "");
    PUT(server, "reply");
    HAS(client, "reply");
    HAS(DO(accept, listener, 0, 0), "early");
    connected(SOCK_STREAM, &tcp);
    PUT(sender, "second");
    HAS(mailbox, "first");
    HAS(mailbox, "second");
    on = 0;
    CHECK(TRY(getsockopt, client, SOL_SOCKET, SO_KEEPALIVE, &on, &size) == 0 && on);
}

static void ipc(void) {
    int queue = DO(msgget, IPC_PRIVATE, 0600), set = DO(semget, IPC_PRIVATE, 2, 0600);
    int segment = DO(shmget, IPC_PRIVATE, PAGE, 0600);
    char *attached = (char *)DO(shmat, segment, 0, 0), name[] = "state-....";
    long message[] = {9, 1234};
    struct sembuf raise = {1, 3, SEM_UNDO};
    for (int index = 0; index < 4; index++)
        name[6 + index] = 'a' + (TRY(getpid) >> 4 * index & 15);
    int posix = DO(mq_open, name, O_RDWR | O_CREAT, 0600, 0), priority;
    DO(msgsnd, queue, message, 8, 0);
    DO(semop, set, &raise, 1);
    DO(shmctl, segment, IPC_RMID, 0);
    *attached = 's';
    DO(mq_timedsend, posix, "low", 3, 1, 0);
    DO(mq_timedsend, posix, "high", 4, 2, 0);
    meanwhile();
    message[1] = 0;
    CHECK(TRY(msgrcv, queue, message, 8, 9, IPC_NOWAIT) == 8 && message[1] == 1234);
    CHECK(TRY(semctl, set, 1, GETVAL) == 3 && *(char *)DO(shmat, segment, 0, 0) == 's');
    char *room = map(2 * PAGE, READ_WRITE, MAP_PRIVATE, -1);
    CHECK(TRY(mq_timedreceive, posix, room, 2 * PAGE, &priority, 0) == 4 && priority == 2);
    CHECK(TRY(mq_timedreceive, DO(mq_open, name, O_RDONLY), room, 2 * PAGE, 0, 0) == 3);
    DO(mq_unlink, name);
    DO(msgctl, queue, IPC_RMID, 0);
    DO(semctl, set, 0, IPC_RMID);
}

static void terminal(void) {
    int master = DO(open, "/dev/ptmx", O_RDWR | O_NOCTTY), unlocked = 0;
    struct winsize size = {24, 80, 0, 0};
    DO(ioctl, master, TIOCSPTLCK, &unlocked);
    int slave = DO(ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
    DO(ioctl, master, TIOCSWINSZ, &size);
    PUT(master, "typed\nhal");
    meanwhile();
    PUT(master, "f\n");
    HAS(slave, "typed\n");
    HAS(slave, "half\n");
    size.ws_col = 0;
    CHECK(TRY(ioctl, slave, TIOCGWINSZ, &size) == 0 && size.ws_col == 80);
    CHECK(TRY(read, master, buffer, 7) > 0 && *buffer == 't');
}

static void traits(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EDOM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, code};
    struct rlimit limit = {100, 200};
    long pid = TRY(getpid);
    DO(prctl, PR_SET_NO_NEW_PRIVS, 1);
    DO(seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
    DO(prctl, PR_SET_NAME, "renamed");
    DO(setrlimit, RLIMIT_NOFILE, &limit);
    DO(setpriority, PRIO_PROCESS, 0, 19);
    DO(umask, 027);
    meanwhile();
    limit.rlim_max = 0;
    CHECK(TRY(getpid) == pid && TRY(getppid) == -EDOM && TRY(umask, 0) == 027);
    CHECK(TRY(prctl, PR_GET_NAME, buffer) == 0 && starts_with(buffer, "renamed"));
    CHECK(TRY(getrlimit, RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max == 200);
    CHECK(TRY(getpriority, PRIO_PROCESS, 0) == 1);
}

static void wait_for_the_end(void) {
    PUT(1, "ready\n");
    HAS(0, "");
}

/* The vDSO's `clock_gettime`, found as a C library finds it. */
static void *find_clock(char *base) {
    Elf64_Phdr *segment = (void *)(base + ((Elf64_Ehdr *)base)->e_phoff);
    long tables[DT_SYMTAB + 1] = {0};
    while (segment->p_type != PT_DYNAMIC)
        segment++;
    for (Elf64_Dyn *entry = (void *)(base + segment->p_offset); entry->d_tag; entry++)
        if (entry->d_tag <= DT_SYMTAB)
            tables[entry->d_tag] = entry->d_un.d_ptr;
    Elf64_Sym *symbol = (void *)(base + tables[DT_SYMTAB]);
    while (!starts_with(base + tables[DT_STRTAB] + symbol->st_name, "__vdso_clock_gettime"))
        symbol++;
    return base + symbol->st_value;
}

void begin(long *stack) {
    static void (*const parts[])(void) = {
        memory, children,     signals,  threads, clocks,   files,  locks,
        pipes,  unix_sockets, loopback, ipc,     terminal, traits, wait_for_the_end,
    };
    if (stack[0] == 2) {
        int copy = DO(memfd_create, "state", MFD_CLOEXEC);
        DO(sendfile, copy, DO(open, "/proc/self/exe", O_CLOEXEC), 0, 1 << 30);
        DO(chdir, stack[2]);
        DO(execveat, copy, "", ((char *[]){"state", 0}), 0, AT_EMPTY_PATH);
    }
    long *fact = stack + 4;
    while (*fact != AT_SYSINFO_EHDR)
        fact += 2;
    quick_clock = find_clock((char *)fact[1]);
    in_turn(parts);
    PUT(1, "whole\n");
    TRY(exit_group, 0);
}
