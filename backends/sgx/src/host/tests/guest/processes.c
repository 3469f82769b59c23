/* Acts about processes, memory, the processor and time. */

static long fork_and_wait(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    return child < 0 ? -1 : succeeds(child) ? 0 : -2;
}

ACT(fork) {
    return done(MARKED(fork_and_wait()));
}

static atomic_bool is_over;

/* Computes in vector registers, which every exit must leave as they were. */
static void *compute(void *failure) {
    while (!is_over) {
        volatile double third = 1;
        double sum = 0;
        for (int index = 0; index < 3000; index++)
            sum += third / 3;
        if (sum < 999.99 || sum > 1000.01 || (_mm_getcsr() & ~0x3f) != 0x1f80)
            return failure;
    }
    return NULL;
}

/* A thread computes, while a child sends its copy of the memory back through a pipe. */
ACT(work) {
    pthread_t thread;
    int ends[2];
    is_over = false;
    if (pipe(ends) != 0 || pthread_create(&thread, NULL, compute, "wrong") != 0)
        return "wrong";
    fill(buffer, LONG);
    usleep(2000);
    pid_t child = fork();
    if (child == 0)
        _exit(write(ends[1], buffer, LONG) != LONG);
    close(ends[1]);
    long total = 0, count;
    while ((count = read(ends[0], buffer + LONG + total, 1000)) > 0)
        total += count;
    is_over = true;
    void *failure;
    pthread_join(thread, &failure);
    return failure
               ?: judge(child, succeeds(child) && total == LONG && is_filled(buffer + LONG, LONG));
}

ACT(spin) {
    return compute("wrong");
}

/* The child writes until the host takes its enclave away, and too much at a time for it to travel
 * with the system call. */
ACT(bereave) {
    int ends[2], status;
    pipe(ends);
    fill(buffer, PIPE_BUF);
    if (fork() == 0) {
        write(ends[1], buffer, PIPE_BUF);
        lseek(2, 1, SEEK_SET);
        for (;;)
            write(ends[1], buffer, PIPE_BUF);
    }
    close(ends[1]);
    while (read(ends[0], buffer, PIPE_BUF) > 0)
        if (!is_filled(buffer, PIPE_BUF))
            return "wrong";
    wait(&status);
    return judge(0, WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void *anonymous(void *address, size_t length, int rights, int flags) {
    return mmap(address, length, rights, MAP_ANONYMOUS | flags, -1, 0);
}

static bool finds_only_zeros(void) {
    static unsigned char never_used[LONG];
    const int both = PROT_READ | PROT_WRITE;
    unsigned char *opened = anonymous(NULL, LONG, PROT_NONE, MAP_PRIVATE);
    mprotect(opened, LONG, both);
    int file = open("/tmp", O_TMPFILE | O_RDWR, 0600);
    pwrite(file, "", 1, LONG);
    pread(file, buffer, LONG, 0);
    unsigned char *places[] = {
        never_used,
        opened,
        buffer,
        sbrk(LONG),
        (unsigned char *)__builtin_frame_address(0) - 16 * LONG,
        anonymous(NULL, LONG, both, MAP_PRIVATE),
        anonymous(NULL, LONG, both, MAP_SHARED),
        mremap(anonymous(NULL, 4096, both, MAP_PRIVATE), 4096, LONG, MREMAP_MAYMOVE),
        mmap(NULL, LONG, both, MAP_PRIVATE, file, 0),
    };
    for (size_t index = 0; index < sizeof places / sizeof *places; index++)
        if (!is_blank(places[index], LONG))
            return false;
    return true;
}

ACT(zeros) {
    pid_t child = fork();
    if (child == 0)
        _exit(!finds_only_zeros());
    return judge(child, succeeds(child) && finds_only_zeros());
}

static void on_fault(int signal) {
    puts("wrong");
    _exit(signal);
}

ACT(touch) {
    unsigned char *page =
        anonymous((void *)(64 << 20), 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED);
    signal(SIGSEGV, on_fault);
    fill(page, 4096);
    return judge(0, MARKED(is_filled(page, 4096)));
}

struct leaf {
    unsigned a, b, c, d;
};

/* The simulator takes this pair for the fault that `cpuid` raises in an enclave. */
static struct leaf planted_cpuid(unsigned leaf, unsigned subleaf) {
    struct leaf it = {leaf, 0, subleaf, 0};
    __asm__ volatile("hlt; cpuid" : "+a"(it.a), "=b"(it.b), "+c"(it.c), "=d"(it.d));
    return it;
}

ACT(cpuid) {
    static char text[64];
    unsigned has_aes = planted_cpuid(1, 0).c >> 25 & 1;
    snprintf(text, sizeof text, "%x %u %u", planted_cpuid(0, 0).b, has_aes, planted_cpuid(13, 2).b);
    return text;
}

ACT(cpuid_in_child) {
    int ends[2];
    pipe(ends);
    if (fork() == 0)
        _exit(dprintf(ends[1], "%s", act_cpuid()) < 0);
    read(ends[0], buffer, LONG);
    wait(NULL);
    return (char *)buffer;
}

ACT(clocks) {
    static const clockid_t clocks[] = {
        CLOCK_REALTIME, CLOCK_REALTIME_COARSE,    CLOCK_MONOTONIC,        CLOCK_MONOTONIC_COARSE,
        CLOCK_BOOTTIME, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    enum { CLOCKS = sizeof clocks / sizeof *clocks };
    __int128 last[CLOCKS] = {0};
    unsigned long long last_stamp = 0;
    for (int round = 0; round < 200 * CLOCKS; round++) {
        struct timespec time;
        clock_gettime(clocks[round % CLOCKS], &time);
        __int128 now = (__int128)time.tv_sec * 1000000000 + time.tv_nsec;
        unsigned long long stamp = __rdtsc();
        if (now < last[round % CLOCKS] || stamp <= last_stamp)
            return "wrong";
        last[round % CLOCKS] = now;
        last_stamp = stamp;
    }
    return "ok";
}

/* Has the kernel work out all that it derives from the clocks and the machine. */
ACT(facts) {
    static const char *const paths[] = {"/proc/uptime",  "/proc/stat",    "/proc/self/stat",
                                        "/proc/meminfo", "/proc/cpuinfo", "/proc/self/limits"};
    for (size_t index = 0; index < sizeof paths / sizeof *paths; index++)
        if (read_all(paths[index]) <= 0)
            return "wrong";
    return done(sysinfo(&(struct sysinfo){0}));
}

/* The secret goes to a child in its memory, comes back through a pipe, and is stored by both. */
static const char *handle_secret(unsigned char seed, const char *path) {
    volatile unsigned char *secret = buffer;
    for (unsigned index = 0; index < LONG; index++)
        secret[index] = (index % 16) * (index % 16) * 37 ^ seed;
    int ends[2], file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0600);
    pipe(ends);
    if (fork() == 0) {
        if (write(file, buffer, LONG) == LONG)
            write(ends[1], buffer, 4096);
        pause();
    }
    if (read(ends[0], buffer + LONG, 4096) != 4096 || memcmp(buffer, buffer + LONG, 4096) != 0 ||
        write(file, buffer + LONG, 4096) != 4096 || fsync(file) != 0)
        return "wrong";
    puts("waiting");
    return done(pause());
}

ACT(keep_secret) {
    return handle_secret(0x5a, "/vault/secret");
}

ACT(spill_secret) {
    return handle_secret(0xc3, "/host/secret");
}
