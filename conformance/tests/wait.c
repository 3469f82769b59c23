// How processes end, and how their parents learn of it.
#include "test.h"

#include <sys/prctl.h>

static volatile siginfo_t last_info;

static void record(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    last_info = *info;
}

static void record_signal(int number, int flags) {
    struct sigaction action = {.sa_sigaction = record, .sa_flags = SA_SIGINFO | flags};
    CHECK_OK(sigaction(number, &action, NULL));
}

static siginfo_t wait_info(idtype_t type, id_t id, int options) {
    siginfo_t info;
    memset(&info, 0xff, sizeof info);
    CHECK_OK(waitid(type, id, &info, options));
    return info;
}

static void wait_until_zombie(pid_t pid) {
    CHECK_EQ(wait_info(P_PID, pid, WEXITED | WNOWAIT).si_pid, pid);
}

static void idle(void) {
    for (;;)
        pause();
}

TEST(the_exit_code_is_cut_to_eight_bits) {
    CHECK_EXITS(SPAWN(_exit(255)), 255);
    CHECK_EXITS(SPAWN(_exit(0x1234)), 0x34);
    CHECK_EXITS(SPAWN(syscall(SYS_exit, 5)), 5);
}

TEST(a_child_is_reaped_once) {
    pid_t child = SPAWN();
    CHECK_EQ(wait(NULL), child);
    CHECK_ERRNO(waitpid(child, NULL, 0), ECHILD);
    CHECK_ERRNO(waitpid(-1, NULL, WNOHANG), ECHILD);
}

TEST(only_children_can_be_waited_for) {
    pid_t child = SPAWN(idle());
    CHECK_ERRNO(waitpid(getppid(), NULL, 0), ECHILD);
    CHECK_ERRNO(waitpid(getpid(), NULL, 0), ECHILD);
    IN_CHILD(CHECK_ERRNO(waitpid(child, NULL, 0), ECHILD));
}

TEST(wnohang_returns_nothing_for_a_running_child) {
    pid_t child = SPAWN(idle());
    CHECK_EQ(waitpid(child, NULL, WNOHANG), 0);
    siginfo_t info = wait_info(P_ALL, 0, WEXITED | WNOHANG);
    CHECK_EQ(info.si_pid, 0);
    CHECK_EQ(info.si_signo, 0);
}

TEST(waitpid_picks_the_named_child) {
    pid_t first = SPAWN(_exit(1));
    wait_until_zombie(first);
    CHECK_EXITS(SPAWN(sleep_ms(10); _exit(2)), 2);
    CHECK_EXITS(first, 1);
}

TEST(waiting_by_group) {
    pid_t inside = SPAWN(), outside = SPAWN(setpgid(0, 0)), other = SPAWN(setpgid(0, 0));
    wait_until_zombie(outside);
    wait_until_zombie(other);
    CHECK_EQ(waitpid(0, NULL, 0), inside);
    CHECK_ERRNO(waitpid(0, NULL, 0), ECHILD);
    CHECK_EQ(wait_info(P_PGID, other, WEXITED).si_pid, other);
    CHECK_EQ(waitpid(-outside, NULL, 0), outside);
}

TEST(a_zombie_keeps_its_id_and_status) {
    pid_t child = SPAWN(_exit(3));
    wait_until_zombie(child);
    CHECK_OK(kill(child, SIGKILL));
    CHECK_EQ(getpgid(child), getpgrp());
    CHECK_EXITS(child, 3);
    CHECK_ERRNO(kill(child, 0), ESRCH);
}

TEST(a_zombie_has_closed_its_descriptors) {
    int ends[2];
    CHECK_OK(pipe2(ends, O_NONBLOCK));
    pid_t child = SPAWN();
    close(ends[1]);
    wait_until_zombie(child);
    CHECK_EQ(read(ends[0], &(char){0}, 1), 0);
}

TEST(waitid_describes_an_exit_and_a_kill) {
    pid_t child = SPAWN(_exit(7));
    siginfo_t info = wait_info(P_PID, child, WEXITED);
    CHECK_EQ(info.si_signo, SIGCHLD);
    CHECK_EQ(info.si_code, CLD_EXITED);
    CHECK_EQ(info.si_status, 7);
    CHECK_EQ(info.si_pid, child);
    CHECK_EQ(info.si_uid, getuid());
    info = wait_info(P_PID, SPAWN(raise(SIGTERM)), WEXITED);
    CHECK_EQ(info.si_code, CLD_KILLED);
    CHECK_EQ(info.si_status, SIGTERM);
}

TEST(a_stop_and_a_continue_are_each_reported_once) {
    pid_t child = SPAWN(raise(SIGSTOP); idle());
    int status;
    CHECK_EQ(wait_info(P_PID, child, WSTOPPED | WNOWAIT).si_code, CLD_STOPPED);
    CHECK_EQ(waitpid(child, &status, WNOHANG), 0);
    CHECK_EQ(waitpid(child, &status, WUNTRACED), child);
    CHECK_EQ(status, W_STOPCODE(SIGSTOP));
    CHECK_EQ(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG), 0);

    CHECK_OK(kill(child, SIGCONT));
    siginfo_t info = wait_info(P_PID, child, WCONTINUED | WNOWAIT);
    CHECK_EQ(info.si_code, CLD_CONTINUED);
    CHECK_EQ(info.si_status, SIGCONT);
    CHECK_EQ(waitpid(child, &status, WCONTINUED), child);
    CHECK(WIFCONTINUED(status));
    CHECK_EQ(waitpid(child, &status, WUNTRACED | WCONTINUED | WNOHANG), 0);
}

TEST(bad_options_are_refused) {
    siginfo_t info;
    CHECK_ERRNO(waitpid(-1, NULL, WNOWAIT), EINVAL);
    CHECK_ERRNO(waitpid(INT_MIN, NULL, 0), ESRCH);
    CHECK_ERRNO(waitid(P_ALL, 0, &info, WNOHANG), EINVAL);
    CHECK_ERRNO(waitid(P_PID, 0, &info, WEXITED), EINVAL);
    CHECK_ERRNO(waitid(99, 0, &info, WEXITED), EINVAL);
}

TEST(a_bad_status_pointer_is_efault) {
    CHECK_ERRNO(waitpid(SPAWN(), BAD_POINTER, 0), EFAULT);
}

static long used_us(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000 + usage->ru_utime.tv_usec +
           usage->ru_stime.tv_usec;
}

TEST(a_reaped_childs_processor_time_is_reported) {
    pid_t child = SPAWN(while (clock() < CLOCKS_PER_SEC / 20));
    struct rusage usage;
    CHECK_EQ(wait4(child, NULL, 0, &usage), child);
    CHECK_GT(used_us(&usage), 0);
    CHECK_OK(getrusage(RUSAGE_CHILDREN, &usage));
    CHECK_GT(used_us(&usage), 0);
}

TEST(sigchld_describes_the_child) {
    record_signal(SIGCHLD, 0);
    pid_t child = SPAWN(_exit(9));
    EVENTUALLY(last_info.si_signo == SIGCHLD);
    CHECK_EQ(last_info.si_pid, child);
    CHECK_EQ(last_info.si_code, CLD_EXITED);
    CHECK_EQ(last_info.si_status, 9);
    CHECK_EQ(waitpid(child, NULL, WNOHANG), child);
}

TEST(sigchld_does_not_interrupt_the_wait_for_that_child) {
    record_signal(SIGCHLD, 0);
    pid_t child = SPAWN(sleep_ms(10));
    CHECK_EQ(waitpid(child, NULL, 0), child);
}

TEST(sigchld_reports_stops_and_continues) {
    record_signal(SIGCHLD, 0);
    pid_t child = SPAWN(raise(SIGSTOP); idle());
    EVENTUALLY(last_info.si_code == CLD_STOPPED);
    CHECK_EQ(last_info.si_status, SIGSTOP);
    CHECK_OK(kill(child, SIGCONT));
    EVENTUALLY(last_info.si_code == CLD_CONTINUED);
}

TEST(sa_nocldstop_keeps_quiet_about_stops) {
    record_signal(SIGCHLD, SA_NOCLDSTOP);
    pid_t child = SPAWN(raise(SIGSTOP));
    CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
    sleep_ms(10);
    CHECK_EQ(last_info.si_signo, 0);
}

TEST(ignoring_sigchld_leaves_no_zombies) {
    signal(SIGCHLD, SIG_IGN);
    pid_t child = SPAWN(sleep_ms(10));
    CHECK_ERRNO(wait(NULL), ECHILD);
    EVENTUALLY(kill(child, 0) == -1);
}

TEST(sa_nocldwait_leaves_no_zombies_but_signals) {
    record_signal(SIGCHLD, SA_NOCLDWAIT | SA_RESTART);
    pid_t child = SPAWN();
    CHECK_ERRNO(wait(NULL), ECHILD);
    EVENTUALLY(last_info.si_pid == child);
}

TEST(a_child_with_another_exit_signal_needs_wclone) {
    record_signal(SIGUSR1, SA_RESTART);
    pid_t child = CHECK_OK(syscall(SYS_clone, SIGUSR1, 0, 0, 0, 0));
    if (child == 0)
        _exit(0);
    EVENTUALLY(last_info.si_signo == SIGUSR1);
    CHECK_ERRNO(waitpid(child, NULL, 0), ECHILD);
    CHECK_EQ(wait_info(P_PID, child, WEXITED | WNOWAIT | __WALL).si_pid, child);
    CHECK_EQ(waitpid(child, NULL, __WCLONE), child);
    CHECK_ERRNO(waitpid(SPAWN(), NULL, __WCLONE), ECHILD);
}

static void *fork_a_child(void *child) {
    *(pid_t *)child = SPAWN(sleep_ms(10); _exit(4));
    return NULL;
}

TEST(a_child_outlives_the_thread_that_made_it) {
    pthread_t thread;
    pid_t child;
    CHECK_EQ(pthread_create(&thread, NULL, fork_a_child, &child), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EXITS(child, 4);
}

TEST(an_orphan_gets_a_new_parent) {
    volatile bool *adopted = shared_memory(1);
    IN_CHILD({
        pid_t parent = getpid();
        SPAWN(EVENTUALLY(getppid() != parent); *adopted = true);
    });
    EVENTUALLY(*adopted);
    CHECK_ERRNO(wait(NULL), ECHILD);
}

CLATHRA_TEST(the_kernel_reaps_orphans) {
    pid_t *orphans = shared_memory(2 * sizeof *orphans);
    IN_CHILD({
        orphans[0] = SPAWN(sleep_ms(20));
        orphans[1] = SPAWN();
        wait_until_zombie(orphans[1]);
    });
    EVENTUALLY(kill(orphans[0], 0) == -1 && kill(orphans[1], 0) == -1);
}

TEST(a_subreaper_adopts_the_living_and_the_dead) {
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t me = getpid(), *orphans = shared_memory(2 * sizeof *orphans);
    IN_CHILD({
        orphans[0] = SPAWN(EVENTUALLY(getppid() == me); _exit(1));
        orphans[1] = SPAWN(_exit(2));
        wait_until_zombie(orphans[1]);
    });
    CHECK_EXITS(orphans[0], 1);
    CHECK_EXITS(orphans[1], 2);
}

TEST(pdeathsig_arrives_when_the_parent_ends) {
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    volatile pid_t *orphan = shared_memory(sizeof *orphan);
    IN_CHILD({
        SPAWN(CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGUSR2)); *orphan = getpid(); idle());
        EVENTUALLY(*orphan);
    });
    CHECK_KILLED(*orphan, SIGUSR2);
}

TEST(a_subreaper_hears_of_a_stop_from_before_the_adoption) {
    CHECK_OK(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t *orphan = shared_memory(sizeof *orphan);
    IN_CHILD({
        *orphan = SPAWN(raise(SIGSTOP));
        CHECK_OK(waitid(P_PID, *orphan, &(siginfo_t){0}, WSTOPPED | WNOWAIT));
    });
    int status;
    CHECK_EQ(waitpid(-1, &status, WUNTRACED), *orphan);
    CHECK_EQ(WIFSTOPPED(status), 1);
    CHECK_OK(kill(*orphan, SIGCONT));
    CHECK_EXITS(*orphan, 0);
}
