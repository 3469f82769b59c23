// The `syscall` instruction. Clathra traps a site's first uses and then rewrites it into a jump,
// and a program must not be able to tell. So each test here uses its sites many times.
// Also linked with: -static -no-pie
#include "test.h"

#include <stddef.h>
#include <sys/uio.h>
#include <ucontext.h>

#define USES 300

#define CARRY 0x1
#define ARITHMETIC_FLAGS 0x8d5
#define DIRECTION 0x400

struct state {
    uint64_t rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r12, r13, r14, r15;
    uint64_t red_zone[16];
    uint64_t vectors[16][4];
    uint64_t rax, rcx, flags;
};

// A probe loads `before` into the registers, runs its instructions, and stores them in `after`.
// The upper halves of the vectors take part if `has_avx` is set.
struct state before, after;
bool has_avx;

__asm__(".macro GENERAL direction, state\n"
        "  .set at, 0\n"
        "  .irp r, rbx, rdx, rsi, rdi, rbp, r8, r9, r10, r12, r13, r14, r15\n"
        "    .ifc \\direction, load; mov \\state+at(%rip), %\\r\n"
        "    .else; mov %\\r, \\state+at(%rip); .endif\n"
        "    .set at, at+8\n"
        "  .endr\n"
        ".endm\n"
        ".macro ENTER name\n"
        "\\name:\n"
        "  .irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr\n"
        "  call load_vectors\n"
        "  push before+752(%rip); popf\n"
        "  .set at, 0\n"
        "  .rept 16; mov before+96+at(%rip), %rax; mov %rax, at-128(%rsp); .set at, at+8; .endr\n"
        "  GENERAL load, before\n"
        "  mov before+736(%rip), %rax\n"
        ".endm\n"

        ".pushsection .text\n"
        "load_vectors:\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    movdqu before+224+32*\\n(%rip), %xmm\\n\n"
        "    cmpb $0, has_avx(%rip); je 1f; vmovdqu before+224+32*\\n(%rip), %ymm\\n; 1:\n"
        "  .endr\n"
        "  ret\n"
        "leave_probe:\n"
        "  mov %rax, after+736(%rip); mov %rcx, after+744(%rip)\n"
        "  GENERAL store, after\n"
        "  .set at, 0\n"
        "  .rept 16; mov at-128(%rsp), %rax; mov %rax, after+96+at(%rip); .set at, at+8; .endr\n"
        "  pushf; pop after+752(%rip); cld\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "    movdqu %xmm\\n, after+224+32*\\n(%rip)\n"
        "    cmpb $0, has_avx(%rip); je 1f; vmovdqu %ymm\\n, after+224+32*\\n(%rip); 1:\n"
        "  .endr\n"
        "  .irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr\n"
        "  ret\n"

        // The shapes that C libraries use, and one with nothing around it to borrow.
        "ENTER probe_getppid; mov $110, %eax; syscall; jmp leave_probe\n"
        "ENTER probe_read; mov $0, %eax; syscall; after_read: jmp leave_probe\n"
        "ENTER probe_compare; syscall; after_compare: cmp $-4096, %rax; jmp leave_probe\n"
        "ENTER probe_bare; jmp 1f; int3; 1: syscall; after_bare: jmp leave_probe\n"

        // Functions of (first, second, third, number) that touch no global state.
        "call_compare: mov %rcx, %rax; syscall; cmp $-4096, %rax; ret\n"
        "call_getppid: mov $110, %eax; 1: syscall; ret\n"
        "call_past_the_mov: mov %rcx, %rax; jmp 1b\n"
        "call_looking_like_mov: mov %rcx, %rax; movabs $0x6eb8000000, %r8; syscall\n"
        "  add %r8, %rax; ret\n"
        "call_without_stack: mov %rsp, %r8; xor %esp, %esp; mov $110, %eax; syscall\n"
        "  mov %r8, %rsp; ret\n"
        ".popsection");

_Static_assert(offsetof(struct state, rax) == 736, "the assembly knows the layout");

typedef void probe_t(void);
probe_t probe_getppid, probe_read, probe_compare, probe_bare;
extern const char after_read[], after_compare[], after_bare[];

typedef long call_t(long first, void *second, long third, long number);
call_t call_compare, call_getppid, call_past_the_mov, call_looking_like_mov, call_without_stack;

static void prepare(long number) {
    static int seed;
    seed++;
    for (size_t i = 0; i < sizeof before; i++)
        ((char *)&before)[i] = seed + i + i / 256;
    has_avx = __builtin_cpu_supports("avx");
    before.rax = number;
    before.flags = (seed * 0x9e3779b1u >> 16) & (ARITHMETIC_FLAGS | DIRECTION);
}

static void prepare_read(int fd, void *buffer, size_t size) {
    prepare(SYS_read);
    before.rdi = fd;
    before.rsi = (uintptr_t)buffer;
    before.rdx = size;
}

// Runs a probe, checks that it kept everything, and gives the call's result.
static long run(probe_t *probe) {
    probe();
    CHECK_MEM(&before, &after, offsetof(struct state, red_zone));
    CHECK_MEM(before.red_zone, after.red_zone, sizeof before.red_zone);
    for (int i = 0; i < 16; i++)
        CHECK_MEM(before.vectors[i], after.vectors[i], has_avx ? 32 : 16);
    CHECK_EQ(after.flags & DIRECTION, before.flags & DIRECTION);
    if (probe == probe_compare)
        CHECK_EQ(after.flags & CARRY, after.rax < -4096UL);
    else
        CHECK_EQ(after.flags & ARITHMETIC_FLAGS, before.flags & ARITHMETIC_FLAGS);
    return after.rax;
}

static const struct {
    probe_t *probe;
    const char *end;
} readers[] = {{probe_read, after_read}, {probe_compare, after_compare}, {probe_bare, after_bare}};

TEST(a_null_call_keeps_registers_flags_and_the_red_zone) {
    probe_t *probes[] = {probe_getppid, probe_compare, probe_bare};
    for (int use = 0; use < USES; use++)
        for (int i = 0; i < COUNT(probes); i++) {
            prepare(SYS_getppid);
            CHECK_EQ(run(probes[i]), getppid());
        }
}

TEST(calls_that_copy_or_fail_keep_them_too) {
    static char text[3 * PAGE + 1], buffer[sizeof text];
    int fd = file_with(memset(text, 'x', 3 * PAGE));
    for (int use = 0; use < USES; use++)
        for (int i = 0; i < COUNT(readers); i++) {
            CHECK_OK(lseek(fd, 0, SEEK_SET));
            prepare_read(fd, BAD_POINTER, 1);
            CHECK_EQ(run(readers[i].probe), -EFAULT);
            prepare_read(fd, memset(buffer, 0, sizeof buffer), sizeof buffer);
            CHECK_EQ(run(readers[i].probe), 3 * PAGE);
            CHECK_STR(buffer, text);
            CHECK_EQ(after.rcx, readers[i].end);
        }
}

TEST(a_forked_child_starts_with_its_parents_registers) {
    for (int use = 0; use < 20; use++) {
        prepare(SYS_fork);
        pid_t child = run(use % 3 ? probe_compare : probe_bare);
        if (child == 0)
            _exit(0);
        CHECK_EXITS(child, 0);
    }
}

static int channel[2];
static greg_t interrupted[NGREG];

// Notes the interrupted registers, spoils the live ones, and gives the blocked read a byte.
static void feed_the_reader(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    memcpy(interrupted, ((ucontext_t *)context)->uc_mcontext.gregs, sizeof interrupted);
    if (has_avx)
        __asm__ volatile("vzeroall");
    CHECK_EQ(write(channel[1], "x", 1), 1);
}

static void check_interrupted_reads(bool restart) {
    CHECK_OK(pipe(channel));
    struct sigaction action = {.sa_sigaction = feed_the_reader,
                               .sa_flags = SA_SIGINFO | (restart ? SA_RESTART : 0)};
    CHECK_OK(sigaction(SIGUSR1, &action, NULL));
    for (int round = 0; round < 4; round++)
        for (int i = 0; i < COUNT(readers); i++) {
            char byte;
            pid_t child = SPAWN(wait_until_blocked(getppid()); kill(getppid(), SIGUSR1));
            prepare_read(channel[0], &byte, 1);
            CHECK_EQ(run(readers[i].probe), restart ? 1 : -EINTR);
            CHECK_EQ(interrupted[REG_RIP], readers[i].end - (restart ? 2 : 0));
            CHECK_EQ(interrupted[REG_RAX], restart ? SYS_read : -EINTR);
            CHECK_EQ(interrupted[REG_R12], before.r12);
            CHECK_EXITS(child, 0);
            if (!restart)
                CHECK_EQ(read(channel[0], &byte, 1), 1);

            prepare_read(-1, NULL, 0);
            for (int use = 0; use < USES; use++)
                CHECK_EQ(run(readers[i].probe), -EBADF);
        }
}

TEST(a_signal_frame_points_just_after_the_interrupted_call) {
    check_interrupted_reads(false);
}

TEST(a_signal_frame_points_at_a_call_that_will_restart) {
    check_interrupted_reads(true);
}

static volatile int signals;

static void check_address_is_ours(int number, siginfo_t *info, void *context) {
    extern const char __executable_start[], etext[];
    (void)number, (void)info;
    const char *address = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    CHECK(address >= __executable_start && address < etext);
    signals++;
}

TEST(signals_at_any_moment_see_only_the_programs_own_addresses) {
    struct sigaction action = {.sa_sigaction = check_address_is_ours, .sa_flags = SA_SIGINFO};
    CHECK_OK(sigaction(SIGUSR1, &action, NULL));
    volatile bool *go = shared_memory(1);
    pid_t me = getpid(), parent = getppid();
    SPAWN(EVENTUALLY(*go); while (kill(me, SIGUSR1) == 0) usleep(50));
    prepare(SYS_getppid);
    // The C library's code is out of bounds from here on.
    for (*go = true; signals < 500;) {
        probe_getppid();
        CHECK(after.rax == (uint64_t)parent && after.r15 == before.r15);
        CHECK_EQ(after.flags & ARITHMETIC_FLAGS, before.flags & ARITHMETIC_FLAGS);
        CHECK_EQ(call_compare(0, NULL, 0, SYS_getppid), parent);
    }
    call_compare(0, NULL, 0, SYS_exit_group);
}

static void *read_a_byte(void *id) {
    *(volatile pid_t *)id = gettid();
    return (void *)call_compare(channel[0], &(char){0}, 1, SYS_read);
}

TEST(threads_blocked_at_a_site_resume_after_it_is_rewritten) {
    CHECK_OK(pipe(channel));
    pthread_t threads[3];
    for (int i = 0; i < COUNT(threads); i++) {
        volatile pid_t id = 0;
        CHECK_EQ(pthread_create(&threads[i], NULL, read_a_byte, (void *)&id), 0);
        EVENTUALLY(id);
        wait_until_blocked(id);
    }
    for (int use = 0; use < USES; use++)
        CHECK_EQ(call_compare(-1, NULL, 0, SYS_read), -EBADF);
    CHECK_EQ(write(channel[1], "abc", 3), 3);
    for (int i = 0; i < COUNT(threads); i++) {
        void *result;
        CHECK_EQ(pthread_join(threads[i], &result), 0);
        CHECK_EQ(result, 1);
    }
}

static void check_returns(call_t *call, long number, long expected) {
    for (int use = 0; use < USES; use++)
        CHECK_EQ(call(0, NULL, 0, number), expected);
}

static void use_the_site(int number) {
    (void)number;
    check_returns(call_compare, SYS_getppid, getppid());
    signals++;
}

TEST(a_handler_returns_to_a_site_that_was_rewritten_meanwhile) {
    signal(SIGUSR1, use_the_site);
    CHECK_EQ(call_compare(getpid(), (void *)SIGUSR1, 0, SYS_kill), 0);
    CHECK_EQ(signals, 1);
}

static void *race_through_sites(void *barrier) {
    pid_t parent = getppid();
    pthread_barrier_wait(barrier);
    check_returns(call_getppid, 0, parent);
    check_returns(call_compare, SYS_getppid, parent);
    return NULL;
}

TEST(threads_race_through_fresh_sites) {
    for (int round = 0; round < 20; round++)
        IN_CHILD({
            pthread_t threads[4];
            pthread_barrier_t barrier;
            pthread_barrier_init(&barrier, NULL, COUNT(threads));
            for (int i = 0; i < COUNT(threads); i++)
                CHECK_EQ(pthread_create(&threads[i], NULL, race_through_sites, &barrier), 0);
            for (int i = 0; i < COUNT(threads); i++)
                CHECK_EQ(pthread_join(threads[i], NULL), 0);
        });
}

TEST(a_jump_past_the_mov_brings_its_own_number) {
    check_returns(call_getppid, 0, getppid());
    check_returns(call_past_the_mov, SYS_getpid, getpid());
    check_returns(call_getppid, 0, getppid());
}

TEST(bytes_that_only_look_like_a_mov_are_left_alone) {
    check_returns(call_looking_like_mov, SYS_getppid, getppid() + 0x6eb8000000);
}

TEST(a_call_needs_no_stack) {
    check_returns(call_without_stack, 0, getppid());
}

#define ANY_ACCESS (PROT_READ | PROT_WRITE | PROT_EXEC)
#define CODE_SIZE 8

// Writes `mov $number, %eax; syscall; ret`.
static call_t *write_code(char *at, char number) {
    return memcpy(at, (char[CODE_SIZE]){0xb8, number, 0, 0, 0, 0x0f, 0x05, 0xc3}, CODE_SIZE);
}

static char *code_pages(void *address, int count) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    return CHECK_OK(mmap(address, count * PAGE, ANY_ACCESS, flags, -1, 0));
}

TEST(generated_code_can_be_edited_in_place) {
    char *page = code_pages(NULL, 1);
    check_returns(write_code(page, SYS_getppid), 0, getppid());
    page[1] = SYS_getpid;
    check_returns((call_t *)page, 0, getpid());
}

TEST(generated_code_can_be_edited_between_mprotects) {
    char *page = code_pages(NULL, 1);
    call_t *call = write_code(page, SYS_getppid);
    CHECK_OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    check_returns(call, 0, getppid());
    CHECK_OK(mprotect(page, PAGE, PROT_READ | PROT_WRITE));
    page[1] = SYS_getpid;
    CHECK_OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    check_returns(call, 0, getpid());
}

TEST(a_site_may_straddle_pages_or_end_a_mapping) {
    for (int split = 1; split < CODE_SIZE; split++)
        check_returns(write_code(code_pages(NULL, 2) + PAGE - split, SYS_getppid), 0, getppid());
    char *pages = code_pages(NULL, 3);
    CHECK_OK(munmap(pages, PAGE));
    CHECK_OK(munmap(pages + 2 * PAGE, PAGE));
    check_returns(write_code(pages + PAGE, SYS_getppid), 0, getppid());
    check_returns(write_code(pages + 2 * PAGE - CODE_SIZE, SYS_getppid), 0, getppid());
}

static int code_file(char number) {
    char code[CODE_SIZE];
    int fd = file_with("");
    CHECK_EQ(write(fd, write_code(code, number), CODE_SIZE), CODE_SIZE);
    return fd;
}

static call_t *map_code(void *address, int fd, int flags) {
    return CHECK_OK(mmap(address, PAGE, PROT_READ | PROT_EXEC, flags, fd, 0));
}

TEST(mapped_code_leaves_its_file_unchanged) {
    int fd = code_file(SYS_getppid);
    check_returns(map_code(NULL, fd, MAP_SHARED), 0, getppid());
    check_returns(map_code(NULL, fd, MAP_PRIVATE), 0, getppid());
    char expected[CODE_SIZE], found[CODE_SIZE];
    CHECK_EQ(pread(fd, found, CODE_SIZE, 0), CODE_SIZE);
    CHECK_MEM(found, write_code(expected, SYS_getppid), CODE_SIZE);
}

TEST(mapped_code_can_be_moved_and_replaced) {
    call_t *call = map_code(NULL, code_file(SYS_getppid), MAP_PRIVATE);
    check_returns(call, 0, getppid());
    call = CHECK_OK(mremap(call, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, code_pages(NULL, 1)));
    check_returns(call, 0, getppid());
    check_returns(map_code(call, code_file(SYS_getpid), MAP_PRIVATE | MAP_FIXED), 0, getpid());
}

TEST(unknown_calls_are_enosys) {
    const long numbers[] = {SYS_tuxcall, SYS_afs_syscall, 400, 1000, 100000, INT_MAX >> 2, -2};
    for (int i = 0; i < COUNT(numbers); i++)
        check_returns(call_compare, numbers[i], -ENOSYS);
}

TEST(the_upper_halves_of_int_arguments_are_ignored) {
    long junk = 0x12345678L << 32;
    CHECK_EQ(syscall(SYS_getppid | junk), getppid());
    CHECK_EQ(syscall(SYS_getpgid, junk | getpid()), getpgrp());
    CHECK_EQ(syscall(SYS_close, junk | file_with("")), 0);
}

TEST(bad_pointers_are_efault) {
    char *forbidden = CHECK_OK(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    void *pointers[] = {BAD_POINTER, forbidden, (void *)(1UL << 63), (void *)-PAGE, (void *)-1};
    int fd = file_with("abc");
    CHECK_OK(pipe(channel));
    for (int i = 0; i < COUNT(pointers); i++) {
        void *bad = pointers[i];
        CHECK_ERRNO(syscall(SYS_read, fd, bad, 3), EFAULT);
        CHECK_ERRNO(syscall(SYS_write, channel[1], bad, 3), EFAULT);
        CHECK_ERRNO(syscall(SYS_readv, fd, bad, 1), EFAULT);
        CHECK_ERRNO(syscall(SYS_readv, fd, &(struct iovec){bad, 3}, 1), EFAULT);
        CHECK_ERRNO(syscall(SYS_open, bad, O_RDONLY), EFAULT);
        CHECK_ERRNO(syscall(SYS_fstat, fd, bad), EFAULT);
        CHECK_ERRNO(syscall(SYS_getcwd, bad, PAGE), EFAULT);
        CHECK_ERRNO(syscall(SYS_pipe, bad), EFAULT);
        CHECK_ERRNO(syscall(SYS_poll, bad, 1, 0), EFAULT);
        CHECK_ERRNO(syscall(SYS_uname, bad), EFAULT);
        CHECK_ERRNO(syscall(SYS_nanosleep, bad, NULL), EFAULT);
        CHECK_ERRNO(syscall(SYS_clock_gettime, CLOCK_MONOTONIC, bad), EFAULT);
        CHECK_ERRNO(syscall(SYS_getrandom, bad, 8, 0), EFAULT);
        CHECK_ERRNO(syscall(SYS_rt_sigaction, SIGUSR1, bad, NULL, 8), EFAULT);
        CHECK_ERRNO(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, bad, 8), EFAULT);
        CHECK_ERRNO(syscall(SYS_sigaltstack, bad, NULL), EFAULT);
    }
}

TEST(read_only_memory_is_not_written_by_a_call) {
    static const char constant[PAGE] = "constant";
    CHECK_ERRNO(syscall(SYS_uname, constant), EFAULT);
    CHECK_ERRNO(syscall(SYS_read, file_with("abc"), constant, 3), EFAULT);
}

TEST(a_path_may_end_at_the_last_mapped_byte) {
    char *end = code_pages(NULL, 2) + PAGE;
    CHECK_OK(munmap(end, PAGE));
    CHECK_OK(access(strcpy(end - 2, "."), F_OK));
    end[-1] = '.';
    CHECK_ERRNO(access(end - 2, F_OK), EFAULT);
}
