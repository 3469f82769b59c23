/* Shared mappings that are too large for an enclave to merge at every call. The argument names a
 * case, which prints nothing if it finds what it would on Linux. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) || (printf("line %d: %m\n", __LINE__), exit(1), 0))
#define REFUSED(call) CHECK((long)(call) == -1 && errno == EOPNOTSUPP)
#define READ_WRITE (PROT_READ | PROT_WRITE)
enum { PAGE = 4096, LARGE = 1 << 20, HUGE = 17 << 20, FAR = 700000 };

static int file_of(size_t size) {
    int fd = open("file", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(fd, size) == 0);
    return fd;
}

static void *try_map(int fd, size_t size, int protection) {
    return mmap(NULL, size, protection, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
}

static void *map(int fd, size_t size, int protection) {
    void *memory = try_map(fd, size, protection);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void reap_all(void) {
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
}

static char byte_at(int fd, off_t offset) {
    char byte;
    CHECK(pread(fd, &byte, 1, offset) == 1);
    return byte;
}

static void counts(void) {
    struct {
        pthread_mutex_t lock;
        char gap[FAR];
        long locked, atomic;
    } *shared = map(-1, LARGE, READ_WRITE);
    pthread_mutexattr_t between;
    pthread_mutexattr_init(&between);
    pthread_mutexattr_setpshared(&between, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->lock, &between);
    for (int child = 0; child < 3; child++) {
        if (fork() != 0)
            continue;
        for (int i = 0; i < 1000; i++) {
            pthread_mutex_lock(&shared->lock);
            long seen = shared->locked;
            if (i % 100 == 0)
                usleep(1000);
            shared->locked = seen + 1;
            pthread_mutex_unlock(&shared->lock);
            for (int j = 0; j < 2000; j++)
                __atomic_fetch_add(&shared->atomic, 1, __ATOMIC_SEQ_CST);
        }
        exit(0);
    }
    reap_all();
    CHECK(shared->locked == 3000 && shared->atomic == 6000000);
}

/* A child is ready to run all the while that its parent is in long calls. */
static void forks(void) {
    volatile char *done = map(-1, 16 * LARGE, READ_WRITE);
    memset((char *)done + 1, 1, 16 * LARGE - 1);
    for (int child = 0; child < 6; child++) {
        if (fork() != 0)
            continue;
        while (child == 0 && !*done)
            ;
        exit(0);
    }
    *done = 1;
    reap_all();
}

/* The reader makes no call, and has only a part mapped. */
static void publishes(void) {
    int fd = file_of(LARGE), ready[2];
    CHECK(pipe(ready) == 0);
    if (fork() == 0) {
        volatile long *cells = map(fd, LARGE / 2, PROT_READ);
        CHECK(write(ready[1], "", 1) == 1);
        for (long flag = 0; flag < 50;) {
            flag = cells[0];
            CHECK(cells[50000] >= flag);
        }
        exit(0);
    }
    volatile long *cells = map(fd, LARGE, READ_WRITE);
    CHECK(read(ready[0], &(char){0}, 1) == 1);
    for (long round = 1; round <= 50; round++) {
        cells[50000] = round;
        cells[0] = round;
        usleep(1000);
    }
    reap_all();
}

static void agrees(void) {
    int fd = file_of(HUGE);
    volatile char *memory = map(fd, HUGE, READ_WRITE);
    memory[FAR] = 'a';
    CHECK(lseek(fd, 0, SEEK_DATA) <= FAR && lseek(fd, 0, SEEK_DATA) >= 0);
    CHECK(byte_at(fd, FAR) == 'a');
    memory[FAR] = 'b', memory[FAR + 1] = 'c';
    CHECK(pwrite(fd, "a", 1, FAR) == 1 && memory[FAR] == 'a' && memory[FAR + 1] == 'c');
    memory[2 * FAR] = 'd';
    CHECK(((char *)mmap(NULL, 2 * LARGE, PROT_READ, MAP_PRIVATE, fd, 0))[2 * FAR] == 'd');
    memory[3 * FAR] = 'e';
    CHECK(ftruncate(fd, LARGE) == 0 && ftruncate(fd, HUGE) == 0);
    CHECK(memory[2 * FAR] == 0 && memory[3 * FAR] == 0 && memory[FAR] == 'a');
    memory[0] = 'f';
    CHECK(msync((char *)memory, HUGE, MS_SYNC) == 0 && byte_at(fd, 0) == 'f');
}

static void runs_programs(void) {
    char *memory = map(file_of(HUGE), HUGE, READ_WRITE);
    for (int i = 0; i < 3; i++) {
        memory[FAR] = 'a' + i;
        if (fork() == 0) {
            memory[i] = memory[FAR];
            execl("/bin/true", "true", NULL);
            exit(1);
        }
        reap_all();
    }
    CHECK(strcmp(memory, "abc") == 0);
}

static void aliases(void) {
    int fd = file_of(2 * PAGE), segment = shmget(IPC_PRIVATE, PAGE, 0600);
    char *first = map(fd, PAGE, READ_WRITE), *second = map(fd, PAGE, PROT_NONE);
    CHECK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, PAGE) != MAP_FAILED);
    REFUSED(try_map(fd, PAGE, PROT_READ));
    REFUSED(mprotect(second, PAGE, PROT_READ));
    REFUSED(mremap(first, 0, PAGE, MREMAP_MAYMOVE));
    REFUSED(mremap(first, PAGE, 2 * PAGE, MREMAP_MAYMOVE));
    CHECK(shmat(segment, NULL, 0) != MAP_FAILED);
    REFUSED(shmat(segment, NULL, SHM_RDONLY));
    *first = 'a';
    CHECK(mprotect(first, PAGE, PROT_READ) == 0 && mprotect(second, PAGE, PROT_READ) == 0);
    CHECK(*second == 'a');
}

static void too_large(void) {
    int fd = file_of(HUGE), ends[2];
    char *memory = map(fd, HUGE, PROT_READ);
    CHECK(pipe(ends) == 0);
    for (int child = 0; child < 2; child++)
        if (fork() == 0)
            close(ends[1]), exit(read(ends[0], &(char){0}, 1));
    REFUSED(mprotect(memory, HUGE, READ_WRITE));
    CHECK(munmap(memory, HUGE) == 0);
    map(-1, HUGE, READ_WRITE);
    if (fork() == 0)
        close(ends[1]), exit(read(ends[0], &(char){0}, 1));
    REFUSED(fork());
    close(ends[1]);
    reap_all();
}

/* Each line of input says that the host has changed the file. */
static void follows_the_host(void) {
    volatile char *small = map(open("small", O_RDONLY), PAGE, PROT_READ);
    volatile char *large = map(file_of(LARGE), LARGE, READ_WRITE);
    large[0] = 'a';
    CHECK(write(1, "ready\n", 6) == 6 && getchar() == '\n');
    CHECK(*small == 'b' && large[FAR] == 'b');
}

static void leaves_a_child(void) {
    int ready[2];
    CHECK(pipe(ready) == 0);
    if (fork() == 0) {
        *(char *)map(file_of(LARGE), LARGE, READ_WRITE) = 'a';
        CHECK(write(ready[1], "", 1) == 1);
        pause();
    }
    CHECK(read(ready[0], &(char){0}, 1) == 1);
}

int main(int count, char **words) {
#define CASE(name) (count == 2 && strcmp(words[1], #name) == 0 && (name(), 1))
    return !(CASE(counts) || CASE(forks) || CASE(publishes) || CASE(agrees) ||
             CASE(runs_programs) || CASE(aliases) || CASE(too_large) || CASE(follows_the_host) ||
             CASE(leaves_a_child));
}
