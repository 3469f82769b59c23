// Sending, blocking, queueing and waiting for signals. For what a handler sees, see signal_frame.c.
#include "test.h"

#include <linux/futex.h>
#include <poll.h>

// What the recording handler has seen, in order.
static struct {
    siginfo_t info;
    sigset_t mask;
    pid_t thread;
} seen[64];
static volatile int count;

static sigset_t current_mask(void) {
    sigset_t mask;
    CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    return mask;
}

static void record(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    seen[count].info = *info;
    seen[count].mask = current_mask();
    seen[count].thread = gettid();
    count++;
}

static void handle(int number, int flags) {
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO | flags};
    CHECK_OK(sigaction(number, &action, NULL));
}

#define SET_OF(...) set_of(&(sigset_t){0}, (int[]){__VA_ARGS__, 0})

static sigset_t *set_of(sigset_t *set, const int *numbers) {
    for (; *numbers; numbers++)
        sigaddset(set, *numbers);
    return set;
}

#define BLOCK(...) CHECK_OK(sigprocmask(SIG_BLOCK, SET_OF(__VA_ARGS__), NULL))
#define UNBLOCK(...) CHECK_OK(sigprocmask(SIG_UNBLOCK, SET_OF(__VA_ARGS__), NULL))

static bool is_blocked(int number) {
    sigset_t mask = current_mask();
    return sigismember(&mask, number);
}

static bool is_pending(int number) {
    sigset_t pending;
    CHECK_OK(sigpending(&pending));
    return sigismember(&pending, number);
}

// Takes a pending signal, without waiting.
static int take(const sigset_t *set, siginfo_t *info) {
    return sigtimedwait(set, info, &(struct timespec){0});
}

TEST(a_signal_to_oneself_is_handled_before_the_call_returns) {
    handle(SIGUSR1, 0);
    CHECK_OK(kill(getpid(), SIGUSR1));
    CHECK_EQ(count, 1);
    CHECK_EQ(seen[0].info.si_signo, SIGUSR1);
    CHECK_EQ(seen[0].info.si_code, SI_USER);
    CHECK_EQ(seen[0].info.si_pid, getpid());
    CHECK_EQ(seen[0].info.si_uid, getuid());
    CHECK_OK(tgkill(getpid(), gettid(), SIGUSR1));
    CHECK_OK(syscall(SYS_tkill, gettid(), SIGUSR1));
    CHECK_EQ(count, 3);
    CHECK_EQ(seen[1].info.si_code, SI_TKILL);
}

static bool is_catchable(int number) {
    bool reserved_by_libc = number > SIGSYS && number < SIGRTMIN;
    return number != SIGKILL && number != SIGSTOP && !reserved_by_libc;
}

TEST(every_signal_can_be_blocked_handled_and_ignored) {
    for (int number = 1; number <= SIGRTMAX; number++) {
        if (!is_catchable(number))
            continue;
        count = 0;
        handle(number, 0);
        BLOCK(number);
        IN_CHILD(CHECK_OK(kill(getppid(), number)));
        CHECK(count == 0 && is_pending(number));
        UNBLOCK(number);
        CHECK_EQ(count, 1);
        CHECK_EQ(seen[0].info.si_signo, number);
        signal(number, SIG_IGN);
        CHECK_OK(raise(number));
        signal(number, SIG_DFL);
    }
}

TEST(every_signal_has_its_default_action) {
    sigset_t *harmless = SET_OF(SIGCHLD, SIGCONT, SIGURG, SIGWINCH);
    sigset_t *stopping = SET_OF(SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU);
    for (int number = 1; number <= SIGRTMAX; number++) {
        int status;
        CHECK_OK(waitpid(SPAWN(kill(getpid(), number)), &status, WUNTRACED));
        if (sigismember(harmless, number))
            CHECK_EQ(status, 0);
        else if (sigismember(stopping, number))
            CHECK_EQ(status, W_STOPCODE(number));
        else if (is_catchable(number) || number == SIGKILL)
            CHECK_EQ(status & ~WCOREFLAG, number);
    }
}

TEST(sigkill_and_sigstop_cannot_be_caught_or_blocked) {
    CHECK_ERRNO(signal(SIGKILL, SIG_IGN), EINVAL);
    CHECK_ERRNO(signal(SIGSTOP, SIG_DFL), EINVAL);
    CHECK_OK(sigaction(SIGKILL, NULL, &(struct sigaction){0}));
    BLOCK(SIGKILL, SIGSTOP);
    CHECK(!is_blocked(SIGKILL) && !is_blocked(SIGSTOP));
}

TEST(bad_arguments_are_refused) {
    sigset_t *set = SET_OF(SIGUSR1);
    CHECK_ERRNO(kill(getpid(), 65), EINVAL);
    CHECK_ERRNO(kill(getpid(), -1), EINVAL);
    CHECK_ERRNO(kill(INT_MAX, 0), ESRCH);
    CHECK_ERRNO(kill(INT_MIN, 0), ESRCH);
    CHECK_ERRNO(tgkill(getpid(), 0, 0), EINVAL);
    CHECK_ERRNO(tgkill(getppid(), gettid(), 0), ESRCH);
    CHECK_ERRNO(syscall(SYS_rt_sigaction, 0, NULL, NULL, 8), EINVAL);
    CHECK_ERRNO(syscall(SYS_rt_sigaction, 65, NULL, NULL, 8), EINVAL);
    CHECK_ERRNO(syscall(SYS_rt_sigaction, SIGUSR1, NULL, NULL, 4), EINVAL);
    CHECK_ERRNO(syscall(SYS_rt_sigprocmask, 99, set, NULL, 8), EINVAL);
    CHECK_ERRNO(syscall(SYS_rt_sigprocmask, SIG_BLOCK, set, NULL, 16), EINVAL);
    CHECK_ERRNO(sigtimedwait(set, NULL, &(struct timespec){0, 1000000000}), EINVAL);
}

TEST(a_standard_signal_is_pending_at_most_once) {
    handle(SIGUSR1, 0);
    BLOCK(SIGUSR1);
    for (int i = 1; i <= 3; i++)
        CHECK_OK(sigqueue(getpid(), SIGUSR1, (union sigval){i}));
    UNBLOCK(SIGUSR1);
    CHECK_EQ(count, 1);
    CHECK_EQ(seen[0].info.si_int, 1);
}

TEST(real_time_signals_queue_in_order) {
    handle(SIGRTMIN, 0);
    BLOCK(SIGRTMIN);
    pid_t child = SPAWN(for (int i = 0; i < 50;
                             i++) { CHECK_OK(sigqueue(getppid(), SIGRTMIN, (union sigval){i})); });
    CHECK_EXITS(child, 0);
    UNBLOCK(SIGRTMIN);
    CHECK_EQ(count, 50);
    for (int i = 0; i < 50; i++) {
        CHECK_EQ(seen[i].info.si_int, i);
        CHECK_EQ(seen[i].info.si_code, SI_QUEUE);
        CHECK_EQ(seen[i].info.si_pid, child);
    }
}

TEST(the_queue_is_limited) {
    BLOCK(SIGRTMIN);
    CHECK_OK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){8, 8}));
    for (int queued = 0; sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0; queued++)
        CHECK_LT(queued, 8);
    CHECK_EQ(errno, EAGAIN);
}

TEST(a_sender_cannot_pose_as_the_kernel) {
    siginfo_t info = {.si_code = SI_KERNEL};
    IN_CHILD(CHECK_ERRNO(syscall(SYS_rt_sigqueueinfo, getppid(), SIGURG, &info), EPERM));
}

TEST(the_threads_own_signals_come_first_then_the_lowest) {
    sigset_t *set = SET_OF(SIGUSR1, SIGUSR2, SIGRTMIN, SIGRTMAX);
    CHECK_OK(sigprocmask(SIG_BLOCK, set, NULL));
    kill(getpid(), SIGRTMAX);
    kill(getpid(), SIGRTMIN);
    kill(getpid(), SIGUSR1);
    raise(SIGUSR2);
    CHECK_EQ(take(set, NULL), SIGUSR2);
    CHECK_EQ(take(set, NULL), SIGUSR1);
    CHECK_EQ(take(set, NULL), SIGRTMIN);
    CHECK_EQ(take(set, NULL), SIGRTMAX);
    CHECK_ERRNO(take(set, NULL), EAGAIN);
}

TEST(signals_unblocked_together_nest) {
    handle(SIGUSR1, 0);
    handle(SIGUSR2, 0);
    BLOCK(SIGUSR1, SIGUSR2);
    raise(SIGUSR1);
    raise(SIGUSR2);
    UNBLOCK(SIGUSR1, SIGUSR2);
    CHECK_EQ(count, 2);
    CHECK_EQ(seen[0].info.si_signo, SIGUSR2);
}

TEST(ignoring_discards_what_is_pending_but_blocking_keeps_what_comes) {
    BLOCK(SIGUSR1);
    raise(SIGUSR1);
    signal(SIGUSR1, SIG_IGN);
    CHECK(!is_pending(SIGUSR1));
    raise(SIGUSR1);
    CHECK(is_pending(SIGUSR1));
}

TEST(a_handler_runs_with_its_signal_and_sa_mask_blocked) {
    struct sigaction action = {
        .sa_sigaction = record, .sa_flags = SA_SIGINFO, .sa_mask = *SET_OF(SIGUSR2)};
    CHECK_OK(sigaction(SIGUSR1, &action, NULL));
    raise(SIGUSR1);
    CHECK(sigismember(&seen[0].mask, SIGUSR1) && sigismember(&seen[0].mask, SIGUSR2));
    CHECK(!is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));

    struct sigaction old;
    CHECK_OK(sigaction(SIGUSR1, NULL, &old));
    CHECK(old.sa_sigaction == record && (old.sa_flags & SA_SIGINFO));
    CHECK(sigismember(&old.sa_mask, SIGUSR2));
}

TEST(sa_nodefer_leaves_the_signal_unblocked) {
    handle(SIGUSR1, SA_NODEFER);
    raise(SIGUSR1);
    CHECK(count == 1 && !sigismember(&seen[0].mask, SIGUSR1));
}

TEST(sa_resethand_handles_once) {
    handle(SIGUSR1, SA_RESETHAND);
    raise(SIGUSR1);
    CHECK_EQ(count, 1);
    CHECK_KILLED(SPAWN(raise(SIGUSR1)), SIGUSR1);
}

// Sends SIGUSR1 to this process once it sleeps.
static void interrupt_when_blocked(void) {
    SPAWN(wait_until_blocked(getppid()); CHECK_OK(kill(getppid(), SIGUSR1)));
}

TEST(a_handler_interrupts_a_blocked_call) {
    int ends[2], word = 0;
    CHECK_OK(pipe(ends));
    pid_t child = SPAWN(pause());
    handle(SIGUSR1, 0);
    interrupt_when_blocked();
    CHECK_ERRNO(read(ends[0], &word, 1), EINTR);
    interrupt_when_blocked();
    CHECK_ERRNO(waitpid(child, NULL, 0), EINTR);
    interrupt_when_blocked();
    CHECK_ERRNO(syscall(SYS_futex, &word, FUTEX_WAIT, 0, NULL), EINTR);
    CHECK_EQ(count, 3);
}

static int channel[2];

static void write_to_channel(int number) {
    CHECK_EQ(write(channel[1], &(char){number}, 1), 1);
}

TEST(sa_restart_repeats_read_and_wait) {
    CHECK_OK(pipe(channel));
    struct sigaction action = {.sa_handler = write_to_channel, .sa_flags = SA_RESTART};
    CHECK_OK(sigaction(SIGUSR1, &action, NULL));
    char byte;
    interrupt_when_blocked();
    CHECK_EQ(read(channel[0], &byte, 1), 1);
    pid_t child = SPAWN(read(channel[0], &byte, 1));
    interrupt_when_blocked();
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

TEST(sa_restart_never_repeats_sleeps) {
    handle(SIGUSR1, SA_RESTART);
    interrupt_when_blocked();
    CHECK_ERRNO(pause(), EINTR);
    interrupt_when_blocked();
    CHECK_ERRNO(poll(NULL, 0, -1), EINTR);
    interrupt_when_blocked();
    CHECK_ERRNO(sigwaitinfo(SET_OF(SIGUSR2), NULL), EINTR);
    interrupt_when_blocked();
    struct timespec left;
    CHECK_ERRNO(nanosleep(&(struct timespec){1000, 0}, &left), EINTR);
    CHECK(left.tv_sec > 900 && left.tv_sec <= 1000);
}

TEST(an_interrupted_write_reports_what_it_wrote) {
    CHECK_OK(pipe(channel));
    handle(SIGUSR1, SA_RESTART);
    interrupt_when_blocked();
    CHECK_EQ(write(channel[1], calloc(1, 1 << 20), 1 << 20), fcntl(channel[1], F_GETPIPE_SZ));
}

TEST(ignored_and_blocked_signals_interrupt_nothing) {
    CHECK_OK(pipe(channel));
    signal(SIGUSR1, SIG_IGN);
    BLOCK(SIGUSR2);
    pid_t child = SPAWN(CHECK_EQ(poll(&(struct pollfd){channel[0], POLLIN, 0}, 1, -1), 1));
    wait_until_blocked(child);
    kill(child, SIGUSR1);
    kill(child, SIGUSR2);
    kill(child, SIGWINCH);
    sleep_ms(10);
    write_to_channel(0);
    CHECK_EXITS(child, 0);
}

TEST(sigsuspend_swaps_the_mask_until_the_handler_returns) {
    handle(SIGUSR1, 0);
    BLOCK(SIGUSR1);
    raise(SIGUSR1);
    CHECK_ERRNO(sigsuspend(SET_OF(SIGUSR2)), EINTR);
    CHECK(count == 1 && sigismember(&seen[0].mask, SIGUSR2));
    CHECK(is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
}

TEST(sigtimedwait_takes_a_signal_in_place_of_its_handler) {
    handle(SIGUSR1, 0);
    BLOCK(SIGUSR1, SIGCHLD);
    CHECK_ERRNO(sigtimedwait(SET_OF(SIGUSR1), NULL, &(struct timespec){0, 1000000}), EAGAIN);
    interrupt_when_blocked();
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(SET_OF(SIGUSR1), &info), SIGUSR1);
    CHECK_EQ(info.si_pid, wait(NULL));
    CHECK_EQ(take(SET_OF(SIGCHLD), NULL), SIGCHLD);
    CHECK(count == 0 && !is_pending(SIGUSR1));
}

TEST(no_signal_is_lost_in_a_long_exchange) {
    handle(SIGUSR1, 0);
    BLOCK(SIGUSR1);
    pid_t child = SPAWN(for (int i = 0; i < 2000; i++, count = 0) {
        sigsuspend(SET_OF(SIGUSR2));
        kill(getppid(), SIGUSR1);
    });
    for (int i = 0; i < 2000; i++) {
        kill(child, SIGUSR1);
        CHECK_EQ(sigwaitinfo(SET_OF(SIGUSR1), NULL), SIGUSR1);
    }
    CHECK_EXITS(child, 0);
}

TEST(kill_zero_reaches_the_whole_group) {
    BLOCK(SIGUSR1);
    pid_t child = SPAWN(CHECK_EQ(sigwaitinfo(SET_OF(SIGUSR1), NULL), SIGUSR1));
    CHECK_OK(kill(0, SIGUSR1));
    CHECK(is_pending(SIGUSR1));
    CHECK_EXITS(child, 0);
}

static void *compute_until_signalled(void *id) {
    UNBLOCK(SIGUSR1);
    *(volatile pid_t *)id = gettid();
    while (count == 0)
        continue;
    CHECK(!is_pending(SIGUSR2));
    return NULL;
}

TEST(a_process_signal_finds_a_thread_that_takes_it) {
    handle(SIGUSR1, 0);
    BLOCK(SIGUSR1, SIGUSR2);
    raise(SIGUSR2);
    pthread_t thread;
    volatile pid_t id = 0;
    CHECK_EQ(pthread_create(&thread, NULL, compute_until_signalled, (void *)&id), 0);
    EVENTUALLY(id);
    CHECK_OK(kill(getpid(), SIGUSR1));
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(seen[0].thread, id);
    CHECK(is_pending(SIGUSR2));
}

TEST(a_thread_signal_reaches_that_thread) {
    handle(SIGUSR1, 0);
    pthread_t thread;
    volatile pid_t id = 0;
    CHECK_EQ(pthread_create(&thread, NULL, compute_until_signalled, (void *)&id), 0);
    EVENTUALLY(id != 0);
    siginfo_t info = {.si_code = SI_QUEUE, .si_value = {5}};
    CHECK_OK(syscall(SYS_rt_tgsigqueueinfo, getpid(), id, SIGUSR1, &info));
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(seen[0].thread, id);
    CHECK_EQ(seen[0].info.si_int, 5);
}

static void stop(pid_t child) {
    CHECK_OK(kill(child, SIGSTOP));
    int status;
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    CHECK_EQ(status, W_STOPCODE(SIGSTOP));
}

static void *count_forever(void *counter) {
    for (;;)
        ++*(volatile long *)counter;
    return NULL;
}

TEST(a_stop_halts_every_thread_until_sigcont) {
    long *counters = shared_memory(2 * sizeof *counters);
    pid_t child = SPAWN({
        BLOCK(SIGCONT);
        pthread_create(&(pthread_t){0}, NULL, count_forever, &counters[0]);
        count_forever(&counters[1]);
    });
    EVENTUALLY(counters[0] && counters[1]);
    stop(child);
    long before[] = {counters[0], counters[1]};
    sleep_ms(20);
    CHECK_MEM(counters, before, sizeof before);
    CHECK_OK(kill(child, SIGCONT));
    EVENTUALLY(counters[0] > before[0] && counters[1] > before[1]);
}

TEST(only_sigkill_ends_a_stopped_process) {
    pid_t child = SPAWN(pause());
    stop(child);
    CHECK_OK(kill(child, SIGTERM));
    sleep_ms(20);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    CHECK_OK(kill(child, SIGCONT));
    CHECK_KILLED(child, SIGTERM);
    stop(child = SPAWN(pause()));
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
}

TEST(a_stop_is_invisible_to_a_blocked_call) {
    CHECK_OK(pipe(channel));
    pid_t reader = SPAWN(CHECK_EQ(read(channel[0], &(char){0}, 1), 1));
    pid_t sleeper = SPAWN(FAIL("nanosleep returned %d", nanosleep(&(struct timespec){99, 0}, 0)));
    wait_until_blocked(reader);
    wait_until_blocked(sleeper);
    stop(reader);
    stop(sleeper);
    CHECK_OK(kill(0, SIGCONT));
    write_to_channel(0);
    CHECK_EXITS(reader, 0);
    wait_until_blocked(sleeper);
    CHECK_EQ(waitpid(sleeper, NULL, WNOHANG), 0);
}

TEST(stop_and_continue_signals_cancel_each_other) {
    BLOCK(SIGTSTP, SIGCONT);
    raise(SIGTSTP);
    kill(getpid(), SIGCONT);
    CHECK(!is_pending(SIGTSTP) && is_pending(SIGCONT));
    raise(SIGTSTP);
    CHECK(is_pending(SIGTSTP) && !is_pending(SIGCONT));
}

TEST(sigtstp_does_not_stop_an_orphaned_group) {
    int status;
    CHECK_OK(waitpid(SPAWN(CHECK_OK(setsid()); raise(SIGTSTP)), &status, WUNTRACED));
    CHECK_EQ(status, 0);
}
