// Threads: what they share, what is their own, and how they end.
// Also linked with: -static
#include "test.h"

#include <asm/prctl.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>

static pthread_t start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, function, argument), 0);
    return thread;
}

static void *join(pthread_t thread) {
    void *result;
    CHECK_EQ(pthread_join(thread, &result), 0);
    return result;
}

static void *echo(void *argument) {
    return argument;
}

static volatile pid_t started;

static void *spin(void *unused) {
    for (started = gettid();;)
        continue;
    return unused;
}

static void *block(void *unused) {
    int ends[2];
    CHECK_OK(pipe(ends));
    started = gettid();
    FAIL("read returned %zd", read(ends[0], &(char){0}, 1));
    return unused;
}

// Starts one thread that computes and one that sleeps in a system call.
static void start_bystanders(void) {
    start(spin, NULL);
    EVENTUALLY(started);
    started = 0;
    start(block, NULL);
    EVENTUALLY(started);
}

static void *check_ids(void *pid) {
    CHECK_EQ(getpid(), pid);
    CHECK_NE(gettid(), pid);
    return (void *)(long)getppid();
}

TEST(a_thread_shares_the_process_id_and_parent) {
    CHECK_EQ(join(start(check_ids, (void *)(long)getpid())), getppid());
    CHECK_ERRNO(waitpid(-1, NULL, __WALL), ECHILD);
}

static __thread long own = 7;

static void *keep_own_value(void *value) {
    CHECK_EQ(own, 7);
    own = (long)value;
    for (int i = 0; i < 20; i++) {
        sched_yield();
        CHECK_EQ(own, value);
    }
    unsigned long base;
    CHECK_OK(syscall(SYS_arch_prctl, ARCH_GET_FS, &base));
    CHECK_EQ(base, pthread_self());
    return NULL;
}

TEST(thread_local_storage_is_separate) {
    pthread_t first = start(keep_own_value, (void *)1), second = start(keep_own_value, (void *)2);
    keep_own_value((void *)3);
    join(first);
    join(second);
}

TEST(arch_prctl_checks_its_arguments) {
    CHECK_ERRNO(syscall(SYS_arch_prctl, ARCH_SET_FS, 1UL << 63), EPERM);
    CHECK_ERRNO(syscall(SYS_arch_prctl, ARCH_GET_FS, BAD_POINTER), EFAULT);
    CHECK_ERRNO(syscall(SYS_arch_prctl, 0x7777, 0), EINVAL);
}

static void *change_shared_state(void *unused) {
    (void)unused;
    CHECK_OK(dup2(STDIN_FILENO, 50));
    CHECK_OK(chdir("/"));
    signal(SIGUSR1, SIG_IGN);
    return strcpy(shared_memory(PAGE), "mapped");
}

TEST(descriptors_directory_handlers_and_mappings_are_shared) {
    CHECK_STR(join(start(change_shared_state, NULL)), "mapped");
    CHECK_OK(fcntl(50, F_GETFD));
    CHECK_STR(getcwd(NULL, 0), "/");
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_IGN);
}

static void *check_inherited_state(void *unused) {
    sigset_t mask;
    sigemptyset(&mask);
    CHECK_EQ(pthread_sigmask(SIG_SETMASK, &(sigset_t){0}, &mask), 0);
    CHECK(sigismember(&mask, SIGUSR1));
    stack_t stack;
    CHECK_OK(sigaltstack(NULL, &stack));
    CHECK_EQ(stack.ss_flags, SS_DISABLE);
#ifdef __x86_64__
    CHECK_EQ(__builtin_ia32_stmxcsr(), 0x5f80);
#endif
    char name[16];
    CHECK_OK(prctl(PR_GET_NAME, name));
    CHECK_STR(name, "first");
    CHECK_OK(prctl(PR_SET_NAME, "second"));
    return unused;
}

TEST(a_thread_copies_the_mask_name_and_floating_point_mode) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    CHECK_OK(sigprocmask(SIG_BLOCK, &mask, NULL));
    CHECK_OK(sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL));
    CHECK_OK(prctl(PR_SET_NAME, "first"));
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(0x5f80);
#endif
    join(start(check_inherited_state, NULL));

    CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    CHECK(sigismember(&mask, SIGUSR1));
    char name[16];
    CHECK_OK(prctl(PR_GET_NAME, name));
    CHECK_STR(name, "first");
}

TEST(two_thousand_threads_one_after_another) {
    for (long i = 0; i < 2000; i++)
        CHECK_EQ(join(start(echo, (void *)i)), i);
}

static void *meet(void *barrier) {
    return (void *)(long)(pthread_barrier_wait(barrier) == PTHREAD_BARRIER_SERIAL_THREAD);
}

TEST(three_hundred_threads_at_once) {
    pthread_t threads[300];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, COUNT(threads));
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start(meet, &barrier);
    long chosen = 0;
    for (int i = 0; i < COUNT(threads); i++)
        chosen += (long)join(threads[i]);
    CHECK_EQ(chosen, 1);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static long turn;

static void *take_turns(void *seat) {
    for (int i = 0; i < 500; i++) {
        pthread_mutex_lock(&lock);
        while (turn % 4 != (long)seat)
            pthread_cond_wait(&turn_changed, &lock);
        turn++;
        pthread_cond_broadcast(&turn_changed);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

TEST(condition_variables_lose_no_wake_ups) {
    pthread_t threads[4];
    for (long seat = 0; seat < 4; seat++)
        threads[seat] = start(take_turns, (void *)seat);
    for (int seat = 0; seat < 4; seat++)
        join(threads[seat]);
    CHECK_EQ(turn, 2000);
}

TEST(cancellation_reaches_a_blocked_thread) {
    pthread_t thread = start(block, NULL);
    EVENTUALLY(started);
    wait_until_blocked(started);
    CHECK_EQ(pthread_cancel(thread), 0);
    CHECK_EQ(join(thread), PTHREAD_CANCELED);
}

TEST(exit_ends_running_and_blocked_threads) {
    CHECK_EXITS(SPAWN(start_bystanders(); _exit(5)), 5);
}

static void *exit_process(void *code) {
    _exit((long)code);
}

TEST(any_thread_can_end_the_process) {
    CHECK_EXITS(SPAWN(start_bystanders(); start(exit_process, (void *)6); pause()), 6);
}

static void *crash(void *unused) {
    *(volatile int *)BAD_POINTER = 0;
    return unused;
}

TEST(a_fault_in_one_thread_ends_them_all) {
    CHECK_KILLED(SPAWN(start_bystanders(); start(crash, NULL); pause()), SIGSEGV);
}

static void *start_threads_forever(void *unused) {
    for (;;)
        join(start(echo, NULL));
    return unused;
}

TEST(exit_wins_a_race_with_thread_creation) {
    for (int round = 0; round < 20; round++)
        CHECK_EXITS(SPAWN(start(start_threads_forever, NULL); usleep(round * 100); _exit(7)), 7);
}

static void *outlive(void *first_thread) {
    join((pthread_t)first_thread);
    IN_CHILD();
    _exit(8);
}

TEST(a_process_outlives_its_first_thread) {
    CHECK_EXITS(SPAWN(start(outlive, (void *)pthread_self()); syscall(SYS_exit, 1)), 8);
}

TEST(a_process_without_its_first_thread_is_not_reaped_and_takes_signals) {
    pid_t child = SPAWN(start(block, NULL); syscall(SYS_exit, 0));
    EVENTUALLY(task_state(child) == 'Z');
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    CHECK_OK(kill(child, SIGTERM));
    CHECK_KILLED(child, SIGTERM);
}

static void *exit_clearing(void *word) {
    CHECK_EQ(syscall(SYS_set_tid_address, word), gettid());
    sleep_ms(10);
    return NULL;
}

TEST(an_ending_thread_clears_and_wakes_its_tid_address) {
    static volatile int word = 1;
    start(exit_clearing, (void *)&word);
    while (word)
        syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL);
}

static void *give_own_id(void *unused) {
    (void)unused;
    return (void *)(long)gettid();
}

TEST(an_ended_threads_id_is_gone) {
    pid_t id = (long)join(start(give_own_id, NULL));
    EVENTUALLY(tgkill(getpid(), id, 0) == -1);
    CHECK_EQ(errno, ESRCH);
}

static void *fork_here(void *unused) {
    pid_t bystander = started;
    own = 9;
    IN_CHILD({
        CHECK_EQ(own, 9);
        CHECK_EQ(gettid(), getpid());
        CHECK_ERRNO(tgkill(getpid(), bystander, 0), ESRCH);
        CHECK_EQ(join(start(echo, &own)), &own);
    });
    return unused;
}

TEST(fork_copies_only_the_calling_thread) {
    start_bystanders();
    join(start(fork_here, NULL));
}

#ifdef __x86_64__
// musl ends a detached thread in this way.
static int unmap_own_stack_and_exit(void *stack) {
    __asm__ volatile("syscall; mov %[exit], %%eax; xor %%edi, %%edi; syscall"
                     :
                     : "a"(SYS_munmap), "D"(stack), "S"(16 * PAGE), [exit] "i"(SYS_exit));
    __builtin_unreachable();
}

TEST(a_thread_can_exit_with_no_stack) {
    int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    for (int round = 0; round < 5; round++) {
        char *stack = shared_memory(16 * PAGE);
        volatile pid_t id;
        CHECK_OK(clone(unmap_own_stack_and_exit, stack + 16 * PAGE, flags, stack, &id, NULL, &id));
        EVENTUALLY(id == 0);
    }
}
#endif

static void *close_and_open_another(void *fd) {
    CHECK_OK(close(*(int *)fd));
    CHECK_EQ(file_with("three"), *(int *)fd);
    return NULL;
}

static void *replace_with_another(void *fd) {
    int other = file_with("ab");
    CHECK_OK(dup2(other, *(int *)fd));
    CHECK_OK(close(other));
    return NULL;
}

static void *sleep_for_good(void *unused) {
    for (;;)
        pause();
    return unused;
}

TEST(a_descriptor_that_another_thread_has_replaced_leads_to_the_new_file) {
    start(sleep_for_good, NULL);
    int fd = file_with("x");
    CHECK_OK(dup(fd));
    CHECK_EQ(lseek(fd, 0, SEEK_END), 1);
    join(start(replace_with_another, &fd));
    CHECK_OK(dup(fd));
    CHECK_EQ(lseek(fd, 0, SEEK_END), 2);
    join(start(close_and_open_another, &fd));
    CHECK_EQ(lseek(fd, 0, SEEK_END), 5);
}
