// Making processes, their identity, groups and sessions. For their ends, see wait.c.
// Also linked with: -static
#include "test.h"

#include <linux/sched.h>
#include <sched.h>
#include <spawn.h>
#include <sys/prctl.h>

static char clone_stack[64 * 1024] __attribute__((aligned(16)));
static volatile int global;

static pid_t clone_with(int flags, int (*function)(void *)) {
    return CHECK_OK(clone(function, clone_stack + sizeof clone_stack, flags | SIGCHLD, NULL));
}

// `clone` as a fork, with the raw call's order of arguments.
static pid_t raw_clone(long flags, pid_t *parent_tid, pid_t *child_tid) {
    return syscall(SYS_clone, flags, NULL, parent_tid, child_tid, 0);
}

static pid_t clone3(struct clone_args arguments) {
    return syscall(SYS_clone3, &arguments, sizeof arguments);
}

static void count_signal(int number) {
    (void)number;
    global++;
}

static void end(pid_t pid) {
    CHECK_OK(kill(pid, SIGKILL));
    CHECK_KILLED(pid, SIGKILL);
}

TEST(fork_gives_the_child_its_own_ids) {
    pid_t parent = getpid(), *seen = shared_memory(sizeof *seen);
    pid_t child = SPAWN({
        *seen = getpid();
        CHECK_EQ(getppid(), parent);
        CHECK_EQ(gettid(), getpid());
    });
    CHECK_EXITS(child, 0);
    CHECK_EQ(*seen, child);
    CHECK_NE(child, parent);
}

TEST(fork_copies_memory) {
    int *heap = malloc(sizeof *heap);
    volatile int stack = global = *heap = 1;
    IN_CHILD({
        CHECK(stack == 1 && global == 1 && *heap == 1);
        stack = global = *heap = 2;
    });
    CHECK(stack == 1 && global == 1 && *heap == 1);
}

TEST(fork_copies_the_descriptor_table) {
    int fd = file_with("");
    IN_CHILD(CHECK_OK(close(fd)); CHECK_OK(dup2(STDIN_FILENO, 50)));
    CHECK_OK(fcntl(fd, F_GETFD));
    CHECK_ERRNO(fcntl(50, F_GETFD), EBADF);
}

TEST(fork_copies_the_directory_and_umask) {
    write_file("here", "");
    umask(027);
    IN_CHILD({
        CHECK_OK(access("here", F_OK));
        CHECK_EQ(umask(0), 027);
        CHECK_OK(chdir("/"));
    });
    CHECK_OK(access("here", F_OK));
    CHECK_EQ(umask(0), 027);
}

TEST(fork_keeps_handlers_and_the_mask_but_not_pending_signals) {
    signal(SIGUSR1, count_signal);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
    CHECK_OK(kill(getpid(), SIGUSR2));
    IN_CHILD({
        raise(SIGUSR1);
        CHECK_EQ(global, 1);
        CHECK_OK(sigpending(&set));
        CHECK(!sigismember(&set, SIGUSR2));
        CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &set));
        CHECK(sigismember(&set, SIGUSR2));
    });
}

TEST(fork_keeps_limits_but_not_alarms) {
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 50}));
    alarm(1000);
    IN_CHILD({
        struct rlimit limit;
        CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
        CHECK(limit.rlim_cur == 40 && limit.rlim_max == 50);
        CHECK_EQ(alarm(0), 0);
    });
}

#ifdef __x86_64__
TEST(fork_keeps_the_floating_point_mode) {
    unsigned round_up = __builtin_ia32_stmxcsr() | 0x4000;
    __builtin_ia32_ldmxcsr(round_up);
    IN_CHILD(CHECK_EQ(__builtin_ia32_stmxcsr(), round_up));
}
#endif

TEST(the_raw_fork_call_works) {
    pid_t child = CHECK_OK(syscall(SYS_fork));
    if (child == 0)
        _exit(3);
    CHECK_EXITS(child, 3);
}

static int depth_of_chain(int remaining) {
    if (remaining == 0)
        return 0;
    return 1 + WEXITSTATUS(wait_for(SPAWN(_exit(depth_of_chain(remaining - 1)))));
}

TEST(a_chain_of_forty_generations) {
    CHECK_EQ(depth_of_chain(40), 40);
}

TEST(two_hundred_children_at_once) {
    int gate[2];
    CHECK_OK(pipe(gate));
    pid_t children[200];
    for (int i = 0; i < COUNT(children); i++)
        children[i] = SPAWN(close(gate[1]); CHECK_EQ(read(gate[0], &(char){0}, 1), 0); _exit(i));
    close(gate[1]);
    for (int i = 0; i < COUNT(children); i++)
        CHECK_EXITS(children[i], i);
}

TEST(vfork_shares_memory_and_suspends_the_parent) {
    pid_t child = vfork();
    if (child == 0) {
        sleep_ms(20);
        global = getpid();
        _exit(4);
    }
    CHECK_EQ(global, child);
    CHECK_EXITS(child, 4);
}

TEST(a_vfork_child_has_its_own_descriptors_and_handlers) {
    int fd = file_with("");
    signal(SIGUSR1, count_signal);
    pid_t child = vfork();
    if (child == 0) {
        signal(SIGUSR1, SIG_DFL);
        _exit(close(fd));
    }
    CHECK_EXITS(child, 0);
    CHECK_OK(fcntl(fd, F_GETFD));
    raise(SIGUSR1);
    CHECK_EQ(global, 1);
}

PROGRAM(read_to_end) {
    return strlen(read_all(STDIN_FILENO));
}

TEST(vfork_resumes_the_parent_at_exec) {
    int input[2];
    CHECK_OK(pipe2(input, O_CLOEXEC));
    global = 7;
    pid_t child = vfork();
    if (child == 0) {
        dup2(input[0], STDIN_FILENO);
        execl(test_executable, "reader", "@read_to_end", NULL);
        _exit(99);
    }
    CHECK_EQ(write(input[1], "abc", 3), 3);
    close(input[1]);
    CHECK_EXITS(child, 3);
    CHECK_EQ(global, 7);
}

TEST(a_vfork_child_goes_on_after_a_failed_exec) {
    pid_t child = vfork();
    if (child == 0) {
        execl("missing", "missing", NULL);
        global = errno;
        _exit(5);
    }
    CHECK_EQ(global, ENOENT);
    CHECK_EXITS(child, 5);
}

TEST(a_killed_vfork_child_resumes_the_parent) {
    pid_t child = vfork();
    if (child == 0) {
        kill(getpid(), SIGKILL);
        _exit(0);
    }
    CHECK_KILLED(child, SIGKILL);
}

TEST(a_parent_can_be_killed_while_it_waits_in_vfork) {
    volatile pid_t *borrower = shared_memory(sizeof *borrower);
    pid_t parent = SPAWN(if (vfork() == 0) {
        *borrower = getpid();
        pause();
    });
    EVENTUALLY(*borrower);
    end(parent);
    CHECK_OK(kill(*borrower, SIGKILL));
}

static int set_global(void *unused) {
    (void)unused;
    char local;
    global = &local > clone_stack && &local < clone_stack + sizeof clone_stack;
    return 6;
}

TEST(clone_vm_shares_memory_and_uses_the_given_stack) {
    CHECK_EXITS(clone_with(0, set_global), 6);
    CHECK_EQ(global, 0);
    CHECK_EXITS(clone_with(CLONE_VM, set_global), 6);
    CHECK_EQ(global, 1);
}

TEST(clone_files_shares_the_descriptor_table) {
    pid_t child = CHECK_OK(raw_clone(CLONE_FILES | SIGCHLD, NULL, NULL));
    if (child == 0)
        _exit(dup2(STDIN_FILENO, 50));
    CHECK_EXITS(child, 50);
    CHECK_OK(fcntl(50, F_GETFD));
}

TEST(unshare_takes_a_private_descriptor_table) {
    pid_t child = CHECK_OK(raw_clone(CLONE_FILES | SIGCHLD, NULL, NULL));
    if (child == 0) {
        CHECK_OK(unshare(CLONE_FILES));
        _exit(dup2(STDIN_FILENO, 50));
    }
    CHECK_EXITS(child, 50);
    CHECK_ERRNO(fcntl(50, F_GETFD), EBADF);
}

TEST(clone_fs_shares_the_directory_and_umask) {
    pid_t child = CHECK_OK(raw_clone(CLONE_FS | SIGCHLD, NULL, NULL));
    if (child == 0) {
        umask(077);
        _exit(chdir("/"));
    }
    CHECK_EXITS(child, 0);
    CHECK_STR(getcwd(NULL, 0), "/");
    CHECK_EQ(umask(0), 077);
}

static int install_handler(void *unused) {
    (void)unused;
    return signal(SIGUSR1, count_signal) == SIG_ERR;
}

TEST(clone_sighand_shares_handlers) {
    CHECK_EXITS(clone_with(CLONE_VM | CLONE_SIGHAND, install_handler), 0);
    raise(SIGUSR1);
    CHECK_EQ(global, 1);
}

TEST(clone_parent_makes_a_sibling) {
    pid_t me = getpid(), *sibling = shared_memory(sizeof *sibling);
    IN_CHILD({
        if (CHECK_OK(raw_clone(CLONE_PARENT | SIGCHLD, sibling, NULL)) == 0) {
            *sibling = getpid();
            _exit(getppid() == me ? 8 : 9);
        }
        CHECK_ERRNO(wait(NULL), ECHILD);
    });
    int status;
    pid_t reaped = wait(&status);
    CHECK_EQ(reaped, *sibling);
    CHECK_EQ(status, W_EXITCODE(8, 0));
}

TEST(clone_stores_the_new_id_on_each_side) {
    pid_t in_parent = 0, in_child = 0;
    long flags = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD;
    pid_t child = CHECK_OK(raw_clone(flags, &in_parent, &in_child));
    if (child == 0)
        _exit(in_child != getpid());
    CHECK_EQ(in_parent, child);
    CHECK_EQ(in_child, 0);
    CHECK_EXITS(child, 0);
}

TEST(clone_refuses_flags_that_contradict) {
    CHECK_ERRNO(raw_clone(CLONE_SIGHAND, NULL, NULL), EINVAL);
    CHECK_ERRNO(raw_clone(CLONE_THREAD | CLONE_VM, NULL, NULL), EINVAL);
    CHECK_ERRNO(raw_clone(CLONE_NEWNS | CLONE_FS, NULL, NULL), EINVAL);
}

TEST(clone3_forks) {
    pid_t stored = 0;
    pid_t child = CHECK_OK(clone3((struct clone_args){
        .flags = CLONE_PARENT_SETTID, .parent_tid = (uintptr_t)&stored, .exit_signal = SIGCHLD}));
    if (child == 0)
        _exit(11);
    CHECK_EQ(stored, child);
    CHECK_EXITS(child, 11);
}

TEST(clone3_can_clear_handlers) {
    signal(SIGUSR1, count_signal);
    signal(SIGUSR2, SIG_IGN);
    pid_t child =
        CHECK_OK(clone3((struct clone_args){.flags = CLONE_CLEAR_SIGHAND, .exit_signal = SIGCHLD}));
    if (child == 0)
        _exit(signal(SIGUSR1, SIG_DFL) != SIG_DFL || signal(SIGUSR2, SIG_DFL) != SIG_IGN);
    CHECK_EXITS(child, 0);
}

TEST(clone3_checks_its_arguments) {
    static char larger[PAGE + 8];
    CHECK_ERRNO(syscall(SYS_clone3, larger, CLONE_ARGS_SIZE_VER0 - 8), EINVAL);
    CHECK_ERRNO(syscall(SYS_clone3, larger, sizeof larger), E2BIG);
    larger[255] = 1;
    CHECK_ERRNO(syscall(SYS_clone3, larger, 256), E2BIG);
    CHECK_ERRNO(syscall(SYS_clone3, BAD_POINTER, CLONE_ARGS_SIZE_VER0), EFAULT);
    CHECK_ERRNO(clone3((struct clone_args){.exit_signal = 65}), EINVAL);
    CHECK_ERRNO(clone3((struct clone_args){.flags = SIGCHLD}), EINVAL);
    CHECK_ERRNO(clone3((struct clone_args){.flags = 1ULL << 62}), EINVAL);
    CHECK_ERRNO(clone3((struct clone_args){.stack = (uintptr_t)clone_stack}), EINVAL);
    CHECK_ERRNO(clone3((struct clone_args){.stack_size = PAGE}), EINVAL);
}

TEST(posix_spawn_applies_file_actions) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "out", O_WRONLY | O_CREAT, 0644);
    pid_t child;
    CHECK_EQ(posix_spawnp(&child, "echo", &actions, NULL, (char *[]){"echo", "hi", NULL}, environ),
             0);
    CHECK_EXITS(child, 0);
    CHECK_STR(read_file("out"), "hi\n");
}

PROGRAM(leads_a_session) {
    return getsid(0) != getpid();
}

TEST(posix_spawn_applies_attributes) {
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    pid_t child;
    char *argv[] = {"leader", "@leads_a_session", NULL};
    CHECK_EQ(posix_spawn(&child, test_executable, NULL, &attributes, argv, environ), 0);
    CHECK_EXITS(child, 0);
}

TEST(posix_spawn_reports_a_failed_exec) {
    CHECK_EQ(posix_spawn(NULL, "missing", NULL, NULL, (char *[]){"x", NULL}, environ), ENOENT);
    CHECK_ERRNO(wait(NULL), ECHILD);
}

static void *run_shells(void *unused) {
    for (int i = 0; i < 10; i++)
        CHECK_EQ(system("exit 3"), W_EXITCODE(3, 0));
    return unused;
}

TEST(threads_spawn_at_the_same_time) {
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, run_shells, NULL), 0);
    for (int i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

TEST(a_child_inherits_the_group_and_session) {
    pid_t child = SPAWN(pause());
    CHECK_EQ(getpgid(child), getpgrp());
    CHECK_EQ(getsid(child), getsid(0));
    end(child);
    CHECK_ERRNO(getpgid(child), ESRCH);
    CHECK_ERRNO(getsid(child), ESRCH);
}

TEST(a_parent_moves_children_between_groups) {
    pid_t first = SPAWN(pause()), second = SPAWN(pause());
    CHECK_OK(setpgid(first, 0));
    CHECK_OK(setpgid(second, first));
    CHECK_EQ(getpgid(second), first);
    CHECK_OK(kill(-first, SIGTERM));
    CHECK_KILLED(first, SIGTERM);
    CHECK_KILLED(second, SIGTERM);
    CHECK_ERRNO(kill(-first, 0), ESRCH);
}

TEST(a_group_outlives_its_leader) {
    pid_t leader = SPAWN(pause()), member = SPAWN(pause()), late = SPAWN(pause());
    CHECK_OK(setpgid(leader, leader));
    CHECK_OK(setpgid(member, leader));
    end(leader);
    CHECK_OK(setpgid(late, leader));
    CHECK_OK(kill(-leader, SIGTERM));
    CHECK_KILLED(member, SIGTERM);
    CHECK_KILLED(late, SIGTERM);
}

TEST(setpgid_refuses_strangers_and_missing_groups) {
    pid_t child = SPAWN(pause());
    CHECK_ERRNO(setpgid(0, -1), EINVAL);
    CHECK_ERRNO(setpgid(getppid(), 0), ESRCH);
    CHECK_ERRNO(setpgid(0, child), EPERM);
    end(child);
}

TEST(setpgid_refuses_a_child_that_has_called_exec) {
    pid_t child;
    CHECK_EQ(posix_spawnp(&child, "sleep", NULL, NULL, (char *[]){"sleep", "99", NULL}, environ),
             0);
    EVENTUALLY(setpgid(child, getpgrp()) == -1);
    CHECK_EQ(errno, EACCES);
    end(child);
}

TEST(setsid_starts_a_session_and_a_group) {
    pid_t old_group = getpgrp();
    CHECK_ERRNO(setsid(), EPERM);
    IN_CHILD({
        CHECK_EQ(setsid(), getpid());
        CHECK_EQ(getsid(0), getpid());
        CHECK_EQ(getpgrp(), getpid());
        CHECK_ERRNO(setsid(), EPERM);
        CHECK_ERRNO(setpgid(0, 0), EPERM);
        IN_CHILD(CHECK_ERRNO(setpgid(0, old_group), EPERM));
        CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
    });
}

TEST(setpgid_refuses_a_child_in_another_session) {
    pid_t child = SPAWN(CHECK_OK(setsid()); pause());
    EVENTUALLY(getsid(child) == child);
    CHECK_ERRNO(setpgid(child, getpgrp()), EPERM);
    end(child);
}

TEST(an_orphaned_group_with_a_stopped_member_is_hung_up) {
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t *stopped = shared_memory(sizeof *stopped);
    IN_CHILD({
        CHECK_OK(setsid());
        pid_t child = SPAWN(CHECK_OK(setpgid(0, 0)); raise(SIGSTOP); pause());
        CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
        *stopped = child;
    });
    CHECK_KILLED(*stopped, SIGHUP);
}
