// Times one operation of a Linux program's.
//
//     linux OPERATION
//     linux run PROGRAM [ARGS...]
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/msg.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

static char **command;
static char buffer[4096];
static int input, output, queue;

static void null_call(void) {
    getppid();
}

static void stat_system_file(void) {
    MUST(stat("/usr/bin/env", &(struct stat){0}) == 0);
}

static pid_t self;
static volatile sig_atomic_t handled;

static void note_signal(int number) {
    handled = number;
}

static void install_handler(void) {
    self = getpid();
    MUST(signal(SIGUSR1, note_signal) != SIG_ERR);
}

static void signal_self(void) {
    handled = 0;
    MUST(kill(self, SIGUSR1) == 0 && handled);
}

static void remove_queue(void) {
    msgctl(queue, IPC_RMID, NULL);
}

static void make_queue(void) {
    MUST((queue = msgget(IPC_PRIVATE, 0600)) != -1);
    atexit(remove_queue);
}

static void send_and_receive(void) {
    long message[] = {1, 0};
    MUST(msgsnd(queue, message, sizeof(long), 0) == 0);
    MUST(msgrcv(queue, message, sizeof(long), 0, 0) == sizeof(long));
}

static void make_file(void) {
    MUST((input = open("data", O_RDWR | O_CREAT, 0644)) != -1);
    MUST(write(input, buffer, sizeof buffer) == sizeof buffer);
}

static void read_page(void) {
    MUST(pread(input, buffer, sizeof buffer, 0) == sizeof buffer);
}

static void open_and_close(void) {
    MUST(close(open("data", O_RDONLY)) == 0);
}

static char chunk[1 << 20];

static void append_chunk(void) {
    MUST(write(output, chunk, sizeof chunk) == sizeof chunk);
}

static void start_large_file(void) {
    MUST((output = open("large", O_RDWR | O_CREAT | O_TRUNC, 0644)) != -1);
}

#define LARGE_CHUNKS 128

static void make_large_file(void) {
    start_large_file();
    for (int i = 0; i < LARGE_CHUNKS; i++)
        append_chunk();
    MUST(fsync(output) == 0);
}

static void read_next_chunk(void) {
    static size_t count;
    MUST(pread(output, chunk, sizeof chunk, count++ % LARGE_CHUNKS * sizeof chunk) == sizeof chunk);
}

// Forks a child that sends back each byte that it gets, until this process ends.
static void start_echo(int child_input, int child_output) {
    pid_t child = fork();
    MUST(child != -1);
    if (child != 0)
        return;
    close(output);
    while (read(child_input, buffer, 1) == 1 && write(child_output, buffer, 1) == 1)
        continue;
    _exit(0);
}

static void echo_over_pipes(void) {
    int there[2], back[2];
    MUST(pipe(there) == 0 && pipe(back) == 0);
    output = there[1];
    input = back[0];
    start_echo(there[0], back[1]);
}

static void echo_over_socket(void) {
    int pair[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    input = output = pair[0];
    start_echo(pair[1], pair[1]);
}

static void round_trip(void) {
    MUST(write(output, buffer, 1) == 1 && read(input, buffer, 1) == 1);
}

static void await_success(pid_t child) {
    int status;
    MUST(child != -1 && waitpid(child, &status, 0) == child);
    if (status != 0)
        errx(1, "the child's wait status is %#x", status);
}

static void fork_and_exit(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    await_success(child);
}

static void run_command(void) {
    pid_t child = fork();
    if (child == 0)
        MUST(execvp(command[0], command) == 0);
    await_success(child);
}

static const struct operation operations[] = {
    {"null", NULL, null_call, REPEATEDLY},
    {"stat", NULL, stat_system_file, REPEATEDLY},
    {"signal", install_handler, signal_self, REPEATEDLY},
    {"message", make_queue, send_and_receive, REPEATEDLY},
    {"pread", make_file, read_page, REPEATEDLY},
    {"open", make_file, open_and_close, REPEATEDLY},
    {"append", start_large_file, append_chunk, REPEATEDLY},
    {"scan", make_large_file, read_next_chunk, REPEATEDLY},
    {"pipe", echo_over_pipes, round_trip, REPEATEDLY},
    {"socket", echo_over_socket, round_trip, REPEATEDLY},
    {"fork", NULL, fork_and_exit, REPEATEDLY},
    {"refork", fork_and_exit, fork_and_exit, REPEATEDLY},
    {"first-fork", NULL, fork_and_exit, ONCE},
    {"run", NULL, run_command, REPEATEDLY},
    {0},
};

int main(int argc, char **argv) {
    command = argv + 2;
    return report(operations, argc > 1 ? argv[1] : NULL);
}
