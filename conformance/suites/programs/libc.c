// Prints what the parts of a C library that lean on the kernel give.
#define _GNU_SOURCE
#include <glob.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t finished;
static long total;

static void *add(void *unused) {
    for (int i = 0; i < 100000; i++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
    }
    sem_post(&finished);
    return unused;
}

static void *sleep_forever(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void threads(void) {
    pthread_t thread;
    sem_init(&finished, 0, 0);
    for (int i = 0; i < 4; i++) {
        pthread_create(&thread, NULL, add, NULL);
        pthread_detach(thread);
    }
    for (int i = 0; i < 4; i++)
        sem_wait(&finished);
    printf("total %ld\n", total);

    void *result;
    pthread_create(&thread, NULL, sleep_forever, NULL);
    // The library makes every thread take part in a change of IDs, by a signal.
    printf("setuid %d\n", setuid(getuid()));
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

static void memory(void) {
    char *block = strdup("kept");
    for (size_t size = 4096; size <= 64 << 20; size *= 2) {
        block = realloc(block, size);
        block[size - 1] = 1;
    }
    puts(block);
    free(block);
}

static void children(void) {
    char line[32];
    FILE *output = popen("echo piped >made; cat made; exit 3", "r");
    fputs(fgets(line, sizeof line, output), stdout);
    printf("status %d\n", WEXITSTATUS(pclose(output)));

    glob_t found;
    if (glob("mad?", 0, NULL, &found) == 0)
        puts(found.gl_pathv[0]);

    int status;
    if (fork() == 0)
        raise(SIGTERM);
    wait(&status);
    printf("signal %d\n", WTERMSIG(status));
}

static void on_alarm(int number) {
    (void)number;
}

static void signals(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    printf("woken early %d\n", sleep(100) > 0);
    alarm(0);
}

int main(void) {
    threads();
    memory();
    children();
    signals();
}
