// Keeps several processes busy in different ways until standard input ends, then ends them and
// waits. One that dies early is replaced. A line on standard output says that all have started.

#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static int ends[2];

static void compute(void) {
    for (volatile int i = 0; i < 100000; i++) {
    }
    usleep(100);
}

static void talk(void) {
    write(ends[1], "x", 1);
    usleep(100);
}

static void hear(void) {
    read(ends[0], &(char){0}, 1);
}

static void use_files(void) {
    int file = open("/tmp/file", O_RDWR | O_CREAT, 0600);
    lockf(file, F_LOCK, 0);
    write(file, "text", 4);
    usleep(100);
    close(file);
}

static void *doze(void *unused) {
    usleep(200);
    return unused;
}

static void use_threads(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, doze, NULL) == 0)
        pthread_join(thread, NULL);
}

static void use_fork(void) {
    if (fork() == 0)
        _exit(0);
    wait(NULL);
}

static void use_spawn(void) {
    posix_spawn(&(pid_t){0}, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ);
    wait(NULL);
}

static void (*const JOBS[])(void) = {
    compute, talk, hear, use_files, use_files, use_threads, use_fork, use_spawn,
};

enum { WORKERS = sizeof JOBS / sizeof *JOBS };

static pid_t start(int job) {
    pid_t worker = fork();
    while (worker == 0)
        JOBS[job]();
    return worker;
}

int main(void) {
    pid_t workers[WORKERS];
    pipe(ends);
    for (int job = 0; job < WORKERS; job++)
        workers[job] = start(job);
    write(STDOUT_FILENO, "\n", 1);

    while (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 1) == 0)
        for (int job = 0; job < WORKERS; job++)
            if (waitpid(workers[job], NULL, WNOHANG) > 0)
                workers[job] = start(job);

    for (int job = 0; job < WORKERS; job++)
        if (workers[job] > 0 && kill(workers[job], SIGKILL) == 0)
            waitpid(workers[job], NULL, 0);
}
