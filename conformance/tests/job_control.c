// Controlling terminals, foreground groups, and the signals that a terminal sends.
#include "terminal.h"

// Makes the caller the leader of a new session on the terminal.
static void log_in(void) {
    CHECK_OK(setsid());
    CHECK_OK(ioctl(slave, TIOCSCTTY, 0));
}

// Runs the statements as the leader of a session on a new terminal.
#define IN_SESSION(...) (open_terminal(), IN_CHILD(log_in(); __VA_ARGS__))

// Runs the statements in a process group of their own, in the background.
#define JOB(...)                                                                                   \
    ({                                                                                             \
        pid_t job_ = SPAWN(CHECK_OK(setpgid(0, 0)); __VA_ARGS__);                                  \
        setpgid(job_, job_);                                                                       \
        job_;                                                                                      \
    })

static int stop_signal(pid_t pid) {
    int status;
    CHECK_EQ(waitpid(pid, &status, WUNTRACED), pid);
    CHECK(WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static sigset_t block(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
    return set;
}

static void read_until(const char *text) {
    for (const char *rest = text; *rest;) {
        char next = *read_exactly(master, 1);
        rest = next == *rest ? rest + 1 : text + (next == *text);
    }
}

TEST(a_leader_acquires_the_first_terminal_that_it_opens) {
    open_terminal();
    IN_CHILD({
        CHECK_OK(setsid());
        CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
        CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
        CHECK_ERRNO(tcgetpgrp(slave), ENOTTY);
        CHECK_OK(open(ptsname(master), O_RDWR));
        CHECK_EQ(tcgetpgrp(slave), getpid());
        CHECK_EQ(tcgetpgrp(master), getpid());
        CHECK_EQ(tcgetsid(slave), getpid());
        PUT(CHECK_OK(open("/dev/tty", O_WRONLY)), "here");
    });
    SHOWS("here");
    CHECK_EQ(tcgetpgrp(master), 0);
}

TEST(a_terminal_has_one_session_and_a_session_one_terminal) {
    IN_SESSION({
        IN_CHILD(CHECK_OK(setsid()); CHECK_ERRNO(ioctl(slave, TIOCSCTTY, 0), EPERM));
        open_terminal();
        CHECK_ERRNO(ioctl(slave, TIOCSCTTY, 0), EPERM);
    });
}

ROOT_TEST(root_can_take_a_terminal_from_its_session) {
    IN_SESSION({
        IN_CHILD(CHECK_OK(setsid()); CHECK_OK(ioctl(slave, TIOCSCTTY, 1)));
        CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
    });
}

TEST(a_leader_gives_up_the_terminal_for_its_whole_session) {
    IN_SESSION({
        sigset_t hangup = block(SIGHUP);
        CHECK_OK(ioctl(slave, TIOCNOTTY));
        CHECK_EQ(sigwaitinfo(&hangup, NULL), SIGHUP);
        IN_CHILD(CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO));
    });
}

TEST(another_process_gives_it_up_for_itself_and_its_children) {
    IN_SESSION({
        IN_CHILD({
            CHECK_OK(ioctl(slave, TIOCNOTTY));
            IN_CHILD(CHECK_ERRNO(open("/dev/tty", O_RDWR), ENXIO));
            CHECK_OK(setsid());
            open_terminal();
            CHECK_OK(ioctl(slave, TIOCSCTTY, 0));
            signal(SIGHUP, SIG_IGN);
            CHECK_OK(open("/dev/tty", O_RDWR));
        });
        CHECK_OK(open("/dev/tty", O_RDWR));
    });
}

TEST(the_foreground_must_be_a_group_of_the_session) {
    pid_t outside = getpgrp();
    IN_SESSION({
        CHECK_ERRNO(tcsetpgrp(slave, outside), EPERM);
        CHECK_ERRNO(tcsetpgrp(slave, -1), EINVAL);
        CHECK_ERRNO(tcsetpgrp(slave, INT_MAX), ESRCH);
    });
}

TEST(keys_signal_the_foreground_alone) {
    IN_SESSION({
        signal(SIGTTOU, SIG_IGN);
        pid_t first = JOB(pause()), second = JOB(pause());
        CHECK_OK(tcsetpgrp(slave, first));
        TYPE("\32");
        CHECK_EQ(stop_signal(first), SIGTSTP);
        CHECK_OK(kill(first, SIGCONT));
        TYPE("\3");
        CHECK_KILLED(first, SIGINT);
        CHECK_OK(tcsetpgrp(slave, second));
        TYPE("\34");
        CHECK_KILLED(second, SIGQUIT);
    });
}

TEST(a_new_size_signals_the_foreground) {
    IN_SESSION({
        sigset_t resized = block(SIGWINCH);
        struct winsize size = {.ws_row = 24, .ws_col = 80};
        CHECK_OK(ioctl(master, TIOCSWINSZ, &size));
        CHECK_EQ(sigwaitinfo(&resized, NULL), SIGWINCH);
        CHECK_OK(ioctl(slave, TIOCGWINSZ, &size));
        CHECK_EQ(size.ws_col, 80);
        CHECK_OK(ioctl(master, TIOCSWINSZ, &size));
        CHECK_ERRNO(sigtimedwait(&resized, NULL, &(struct timespec){0}), EAGAIN);
    });
}

TEST(a_background_read_stops_until_the_job_is_brought_forward) {
    IN_SESSION({
        TYPE("line\n");
        pid_t job = JOB(READS("line\n"));
        CHECK_EQ(stop_signal(job), SIGTTIN);
        CHECK_OK(tcsetpgrp(slave, job));
        CHECK_OK(kill(job, SIGCONT));
        CHECK_EXITS(job, 0);
    });
}

TEST(a_background_read_that_cannot_stop_fails) {
    IN_SESSION({
        CHECK_EXITS(JOB(block(SIGTTIN); CHECK_ERRNO(read(slave, (char[1]){0}, 1), EIO)), 0);
        // A leader's own group is orphaned.
        CHECK_OK(tcsetpgrp(slave, JOB(pause())));
        CHECK_ERRNO(read(slave, (char[1]){0}, 1), EIO);
    });
}

TEST(a_background_write_stops_only_with_tostop) {
    IN_SESSION({
        CHECK_EXITS(JOB(PUT(slave, "a")), 0);
        SET(t.c_lflag |= TOSTOP);
        CHECK_EXITS(JOB(signal(SIGTTOU, SIG_IGN); PUT(slave, "b")), 0);
        CHECK_EQ(stop_signal(JOB(PUT(slave, "c"))), SIGTTOU);
    });
}

TEST(a_background_change_of_settings_stops) {
    IN_SESSION({
        CHECK_EQ(stop_signal(JOB(SET(t.c_lflag &= ~ECHO))), SIGTTOU);
        CHECK_EQ(stop_signal(JOB(tcsetpgrp(slave, getpid()))), SIGTTOU);
    });
}

TEST(closing_the_master_hangs_up_the_leader) {
    open_terminal();
    pid_t leader = SPAWN(close(master); log_in(); PUT(slave, "up"); pause());
    SHOWS("up");
    CHECK_OK(close(master));
    CHECK_KILLED(leader, SIGHUP);
}

TEST(the_leaders_exit_hangs_up_the_foreground) {
    IN_SESSION({
        sigset_t hangup = block(SIGHUP);
        SPAWN(CHECK_EQ(sigwaitinfo(&hangup, NULL), SIGHUP); PUT(slave, "hung up"));
    });
    SHOWS("hung up");
}

TEST(ctrl_c_ends_a_shell_loop_around_sleep) {
    open_terminal();
    pid_t shell = SPAWN({
        log_in();
        for (int fd = 0; fd < 3; fd++)
            CHECK_OK(dup2(slave, fd));
        execl("/bin/bash", "bash", "--norc", "--noprofile", "+o", "history", "-i", NULL);
    });
    TYPE("while :; do sh -c 'echo a$0; exec sleep 600' sleep; done\n");
    read_until("asleep");
    TYPE("\3");
    read_until("^C");
    TYPE("exit $?\n");
    CHECK_EXITS(shell, 128 + SIGINT);
}
