// hostile SEED COUNT DIRECTORY...: makes COUNT random system calls with hostile arguments.
//
// It would wreck a real system, so it refuses to run anywhere but under Clathra.
//
// Workers make the calls, and may well crash or block. The first process nudges, kills and replaces
// them. It is root and they are not, so they cannot harm it. Arguments that a call has accepted are
// kept and varied, which leads past the first checks of most calls. For the rest there are
// examples.

#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "examples.h"
#include "random.h"

enum {
    WORKERS = 6,
    BATCH = 4000,
    NUMBERS = 470,
    KEPT = 8,
    PAGE = 4096,
    ARENA_SIZE = 64 * PAGE,
    WORKER_MEMORY = 128 << 20,
    // Ticks without progress after which a worker is killed.
    MAX_STALLS = 30,
};

// Whether the sandbox has a network namespace with nothing in it. If not, it gets no Internet
// socket.
static bool isolated;

// Each argument is kept as the seed that makes it.
struct recipe {
    uint64_t seeds[6];
};

// Workers can scribble on this, to no worse effect than a low count or a poor recipe.
static volatile struct {
    unsigned calls[WORKERS];
    bool unknown[NUMBERS];
    struct recipe kept[NUMBERS][KEPT];
} * shared;

static const uint64_t EDGES[] = {
    -1,
    -2,
    -100,
    -4096,
    255,
    256,
    4095,
    4096,
    4097,
    65535,
    65536,
    999999999,
    1000000000,
    INT32_MAX,
    INT32_MIN,
    UINT32_MAX,
    1UL << 31,
    1UL << 32,
    1UL << 47,
    1UL << 62,
    INT64_MAX,
    INT64_MIN,
    1UL << 20,
    0x7ffff000,
    0x7fffffffffff,
    INT64_MAX - 4095,
    // Where the kernel's stacks and heap are.
    0x6f801ffff000,
    0x6f8020000000,
};

static const char *const STRINGS[] = {
    "",
    ".",
    "..",
    "/",
    "file",
    "file/",
    "new",
    "dir",
    "dir/new",
    "dir/..",
    "link",
    "loop",
    "fifo",
    "user.a",
    "/dev/ptmx",
    "/dev/pts/0",
    "/dev/tty",
    "/dev/zero",
    "/dev/full",
    "/dev/shm/new",
    "/tmp/new",
    "/etc/passwd",
    "/proc",
    "/proc/self/fd",
    "/proc/self/fd/4",
    "/proc/self/fdinfo/9",
    "/proc/self/maps",
    "/proc/self/stat",
    "/proc/self/comm",
    "/proc/self/cwd",
    "/proc/self/exe",
    "/proc/self/task",
    "/proc/sys/kernel/hostname",
    "/sys/devices",
};

static uint64_t number(uint64_t *state) {
    switch (below(state, 12)) {
    case 0 ... 1:
        return 0;
    case 2 ... 3:
        return below(state, 4);
    case 4 ... 6:
        return below(state, 32);
    case 7:
        return 1UL << below(state, 32) | (below(state, 2) << below(state, 24)) | below(state, 3);
    case 8 ... 9:
        return PICK(state, EDGES);
    case 10:
        // Lengths, and the commands of fcntl, futex and ioctl.
        return (uint64_t[]){0, 1024, 128, 0x5400}[below(state, 4)] + below(state, 130);
    default:
        return next(state) >> below(state, 64);
    }
}

static uint64_t address(uint64_t *state) {
    uint64_t page = ARENA + below(state, ARENA_SIZE / PAGE) * PAGE;
    return below(state, 8) ? page : ARENA + ARENA_SIZE - below(state, 20);
}

// Fills `room` with something like a structure: pointers, long and short numbers, and zeros.
static uint64_t structure(uint64_t *state, uint64_t *room) {
    uint64_t words = below(state, 12), sparse = below(state, 3);
    memset(room, 0, 256);
    for (uint64_t i = 0; i < words; i++) {
        uint64_t low = number(state), high = number(state);
        uint64_t choices[] = {low, low, address(state), (uint32_t)low | high << 32,
                              (uint16_t)low | (uint32_t)high << 16};
        room[i] = below(state, 3) < sparse ? 0 : PICK(state, choices);
    }
    return (uint64_t)room;
}

static uint64_t argument(uint64_t state, char room[PAGE + 1]) {
    switch (below(&state, 16)) {
    case 0 ... 8:
        return number(&state);
    case 9:
        return address(&state);
    case 10 ... 11:
        if (below(&state, 30) == 0)
            return (uint64_t)memset(room, "a/"[below(&state, 2)], PAGE);
        return (uint64_t)strcpy(room, PICK(&state, STRINGS));
    case 12:
        return below(&state, 2) ? getpid() : AT_FDCWD;
    default:
        return structure(&state, (uint64_t *)room);
    }
}

// A child that the call makes ends at once, since it may have no stack.
static long invoke(long call, const uint64_t arguments[6]) {
    long forks = call == SYS_fork || call == SYS_vfork || call == SYS_clone || call == SYS_clone3;
    register uint64_t r10 __asm__("r10") = arguments[3], r8 __asm__("r8") = arguments[4],
                          r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; test %[forks], %[forks]; jz 1f\n"
                     "mov %[exit], %%eax; syscall\n"
                     "1:"
                     : "+a"(call)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8),
                       "r"(r9), [forks] "b"(forks), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "cc", "memory");
    return call;
}

// Whether the call tends to end or stall a worker, or to take long.
static bool is_disruptive(long call) {
    static const long CALLS[] = {
        SYS_exit,  SYS_exit_group,     SYS_rt_sigreturn,  SYS_pause,       SYS_arch_prctl, SYS_fork,
        SYS_vfork, SYS_rt_sigprocmask, SYS_rt_sigsuspend, SYS_close_range, SYS_munmap,     SYS_kill,
        SYS_tkill, SYS_sync,           SYS_fsync,         SYS_fdatasync,   SYS_syncfs,
    };
    for (size_t i = 0; i < COUNT(CALLS); i++)
        if (CALLS[i] == call)
            return true;
    return false;
}

struct caller {
    uint64_t state;
    int worker;
    _Alignas(8) char rooms[6][PAGE + 8];
};

static long make_call(struct caller *caller, long call, uint64_t arguments[6]) {
    // A larger request could fill the host's disk.
    if (call == SYS_fallocate && (int64_t)arguments[3] > 0)
        arguments[3] %= 1 << 20;
    if (call == SYS_socket && !isolated)
        arguments[0] = AF_UNIX;
    __atomic_fetch_add(&shared->calls[caller->worker], 1, __ATOMIC_RELAXED);
    return invoke(call, arguments);
}

static void vary_a_recipe(struct caller *caller) {
    uint64_t *state = &caller->state, arguments[6];
    long call = below(state, NUMBERS);
    if ((shared->unknown[call] || is_disruptive(call)) && below(state, 30) != 0)
        return;
    struct recipe recipe = shared->kept[call][below(state, KEPT)];
    uint64_t changes = 1 + below(state, 3);
    for (int i = 0; i < 6; i++) {
        if (recipe.seeds[i] == 0 || below(state, 5) < changes)
            recipe.seeds[i] = next(state);
        arguments[i] = argument(recipe.seeds[i], caller->rooms[i]);
    }
    long result = make_call(caller, call, arguments);
    shared->unknown[call] = result == -ENOSYS;
    if (result >= 0)
        shared->kept[call][below(state, KEPT)] = recipe;
}

static void damage_an_example(struct caller *caller) {
    uint64_t *state = &caller->state, arguments[6];
    const struct example *example = &PICK(state, EXAMPLES);
    for (int i = 0; i < 6; i++) {
        struct value value = example->arguments[i];
        char *room = caller->rooms[i];
        arguments[i] =
            value.bytes ? (uint64_t)memcpy(room, value.bytes, EXAMPLE_SIZE) : value.number;
        uint64_t damage = number(state), width = 2 << below(state, 3);
        if (below(state, 8) == 0)
            arguments[i] = argument(next(state), room);
        else if (below(state, 3) == 0)
            memcpy(room + below(state, 64 / width) * width, &damage, width);
    }
    make_call(caller, example->call, arguments);
}

static void *make_calls(void *given) {
    struct caller *caller = given;
    while (shared->calls[caller->worker] < BATCH)
        (below(&caller->state, 3) ? vary_a_recipe : damage_an_example)(caller);
    return NULL;
}

// Gives the low descriptors one of each kind of object, in the order of examples.h.
static void open_objects(void) {
    closefrom(0);
    int pair[2];
    open("/dev/null", O_RDWR);
    open(".", O_RDONLY);
    write(open("file", O_RDWR | O_CREAT, 0777), "some text", 9);
    open("fifo", O_RDWR | O_NONBLOCK);
    pipe(pair);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
    socket(isolated ? AF_INET : AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    socket(isolated ? AF_INET : AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    socket(isolated ? AF_INET6 : AF_UNIX, SOCK_DGRAM, 0);
    int terminal = open("/dev/ptmx", O_RDWR);
    unlockpt(terminal);
    open(ptsname(terminal) ?: "", O_RDWR);
    epoll_create1(0);
    epoll_create1(0);
    eventfd(1, 0);
    timerfd_create(CLOCK_MONOTONIC, 0);
    signalfd(-1, &(sigset_t){{-1}}, 0);
    inotify_add_watch(inotify_init(), ".", IN_ALL_EVENTS);
    memfd_create("memory", MFD_ALLOW_SEALING);
    syscall(SYS_pidfd_open, getpid(), 0);
    syscall(SYS_mq_open, "queue", O_RDWR | O_CREAT, 0777, NULL);
    open("/proc/self/status", O_RDONLY);
    open("dir", O_PATH);
}

// Leaves root, with either no capabilities or all that cannot reach the first process.
static void step_down(bool capable) {
    uint32_t dangerous = 1 << CAP_KILL | 1 << CAP_SETUID | 1 << CAP_SYS_RESOURCE |
                         1 << CAP_SYS_PTRACE | 1 << CAP_SYS_BOOT;
    uint32_t kept = capable ? ~dangerous : 0;
    struct __user_cap_data_struct sets[2] = {{kept, kept, 0}};
    if (setsid() < 0 || prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) < 0 || setresuid(1, 1, 1) < 0 ||
        syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0},
                sets))
        err(1, "leaving root");
}

static void run_damaged_program(uint64_t *state) {
    static uint32_t image[1 << 16];
    long size = read(open("/bin/true", O_RDONLY), image, sizeof image);
    size_t headers = sizeof(Elf64_Ehdr) + 13 * sizeof(Elf64_Phdr);
    for (int i = below(state, 4); i >= 0; i--)
        image[below(state, headers / sizeof *image)] = number(state);
    int file = memfd_create("program", 0);
    if (size > 0 && write(file, image, size) == size)
        fexecve(file, (char *[]){"program", NULL}, environ);
}

static void on_signal(int signal) {
    (void)signal;
}

static void work(int worker, uint64_t seed, const char *directory) {
    static struct caller callers[2];
    chdir(directory);
    mkdir("dir", 0777);
    mkfifo("fifo", 0777);
    symlink("file", "link");
    symlink("loop", "loop");
    // A worker may fill what it maps. Together they must stay within the sandbox's memory.
    setrlimit(RLIMIT_AS, &(struct rlimit){WORKER_MEMORY, WORKER_MEMORY});
    step_down(below(&seed, 2));
    open_objects();
    mmap((void *)ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
         -1, 0);
    for (int signal = 1; signal < NSIG; signal++)
        if (signal != SIGSEGV && signal != SIGBUS && signal != SIGILL)
            sigaction(signal, &(struct sigaction){.sa_handler = on_signal}, NULL);

    for (size_t i = 0; i < COUNT(callers); i++)
        callers[i] = (struct caller){.state = next(&seed), .worker = worker};
    if (below(&seed, 2))
        pthread_create(&(pthread_t){0}, NULL, make_calls, &callers[1]);
    make_calls(&callers[0]);
    run_damaged_program(&seed);
    _exit(0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind;
    chmod(path, 0777);
    if (place->level > 0)
        remove(path);
    return 0;
}

struct worker {
    pid_t pid;
    unsigned calls, stalled;
};

// Returns how many calls the worker has made, if it has ended.
static unsigned supervise(struct worker *worker, unsigned calls) {
    worker->stalled = calls == worker->calls ? worker->stalled + 1 : 0;
    worker->calls = calls;
    // One that has made no call is still setting up, though even that can block.
    if (worker->stalled > (calls > 0 ? MAX_STALLS : 100 * MAX_STALLS))
        kill(worker->pid, SIGKILL);
    else if (worker->stalled > 0 && calls > 0)
        kill(worker->pid, SIGURG);
    if (waitpid(worker->pid, NULL, WNOHANG) == 0)
        return 0;
    worker->pid = 0;
    return calls < BATCH ? calls : BATCH;
}

int main(int argc, char **argv) {
    struct utsname system;
    if (argc < 4 || uname(&system) < 0 || !strstr(system.release, "clathra"))
        errx(2, "usage, under Clathra only: hostile SEED COUNT DIRECTORY...");
    uint64_t seed = strtoull(argv[1], NULL, 0);
    long wanted = atol(argv[2]), made = 0;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    isolated = getenv("ISOLATED");
    umask(0);

    struct worker workers[WORKERS] = {0};
    for (int busy = 1; busy > 0; usleep(500)) {
        busy = 0;
        for (int i = 0; i < WORKERS; i++) {
            if (workers[i].pid > 0)
                made += supervise(&workers[i], shared->calls[i]);
            if (workers[i].pid <= 0 && made < wanted) {
                const char *directory = argv[3 + below(&seed, argc - 3)];
                if (below(&seed, 4) == 0)
                    nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
                uint64_t own = next(&seed);
                shared->calls[i] = 0;
                if ((workers[i].pid = fork()) == 0)
                    work(i, own, directory);
            }
            busy += workers[i].pid != 0;
        }
        // Those that workers have made our children.
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0) {
        }
    }
    puts("survived");
}
