// What a conformance test is written with. Include it before any other header.
//
// Each test runs in its own process and process group, in an empty directory, with descriptors
// 0 to 2, default signal handling, umask 022 and a time limit. A failed check in any of its
// threads or forked children fails it.
//
//     cc -o /tmp/signal conformance/tests/signal.c
//     /tmp/signal [TEST...]
//     clathra run /tmp/signal [TEST...]
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef __GLIBC__
#include "musl.h"
#endif
#include "runner.h"

// Defining tests. Each of these starts a line, where the harness looks for it.

// Passes on Linux and under Clathra, for root and for an ordinary user.
#define TEST(name) REGISTER_TEST(name, FOR_ANYONE)
// Needs root. Under Clathra it gets `--user 0`; natively it is ignored for other users.
#define ROOT_TEST(name) REGISTER_TEST(name, FOR_ROOT)
// Needs a processor with AVX, and is ignored on others.
#define AVX_TEST(name) REGISTER_TEST(name, FOR_AVX)
// Is about Clathra alone. By hand, it runs only when named.
#define CLATHRA_TEST(name) REGISTER_TEST(name, FOR_CLATHRA)

// A `main` for a test to execute: `execl(test_executable, "anything", "@name", ..., NULL)`.
#define PROGRAM(name) REGISTER_PROGRAM(name)

// Checks. Each evaluates its arguments once.

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_EQ(left, right) COMPARE(left, ==, right, #left, #right)
#define CHECK_NE(left, right) COMPARE(left, !=, right, #left, #right)
#define CHECK_LT(left, right) COMPARE(left, <, right, #left, #right)
#define CHECK_LE(left, right) COMPARE(left, <=, right, #left, #right)
#define CHECK_GT(left, right) COMPARE(left, >, right, #left, #right)
#define CHECK_GE(left, right) COMPARE(left, >=, right, #left, #right)

#define COMPARE(left, relation, right, left_text, right_text)                                      \
    ({                                                                                             \
        long left_ = (long)(left), right_ = (long)(right);                                         \
        if (!(left_ relation right_))                                                              \
            FAIL("%s %s %s: left is %ld, right is %ld", left_text, #relation, right_text, left_,   \
                 right_);                                                                          \
    })

#define CHECK_STR(actual, expected)                                                                \
    ({                                                                                             \
        const char *actual_ = (actual), *expected_ = (expected);                                   \
        if (!actual_ || strcmp(actual_, expected_) != 0)                                           \
            FAIL("%s is \"%s\", not \"%s\"", #actual, actual_ ?: "(null)", expected_);             \
    })

#define CHECK_MEM(actual, expected, size) CHECK(memcmp(actual, expected, size) == 0)

// The call does not return -1 (or MAP_FAILED). Gives its result.
#define CHECK_OK(call)                                                                             \
    ({                                                                                             \
        __auto_type result_ = (call);                                                              \
        if ((intptr_t)result_ == -1)                                                               \
            FAIL("%s failed", #call);                                                              \
        result_;                                                                                   \
    })

// The call returns -1 (or MAP_FAILED) and sets errno to `error`.
#define CHECK_ERRNO(call, error)                                                                   \
    ({                                                                                             \
        errno = 0;                                                                                 \
        long returned_ = (intptr_t)(call);                                                         \
        if (returned_ != -1 || errno != (error))                                                   \
            FAIL("%s returned %ld, and should fail with %s", #call, returned_, #error);            \
    })

// Polls until the condition holds. For what has no event to wait on.
#define EVENTUALLY(condition)                                                                      \
    ({                                                                                             \
        for (int tries_ = 0; !(condition); tries_++) {                                             \
            if (tries_ == TIME_LIMIT_SECONDS * 1000 / 2)                                           \
                FAIL("%s stayed false", #condition);                                               \
            sleep_ms(1);                                                                           \
        }                                                                                          \
    })

// Child processes.

// Runs the statements in a forked child, which then exits with 0. Gives its ID.
#define SPAWN(...)                                                                                 \
    ({                                                                                             \
        pid_t spawned_ = CHECK_OK(fork());                                                         \
        if (spawned_ == 0) {                                                                       \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        spawned_;                                                                                  \
    })

// Runs the statements in a forked child, and waits for it to succeed.
#define IN_CHILD(...) CHECK_EXITS(SPAWN(__VA_ARGS__), 0)

// Wait for a child, and check how it ended.
#define CHECK_EXITS(pid, code) CHECK_ENDS(pid, W_EXITCODE(code, 0))
#define CHECK_KILLED(pid, signal) CHECK_ENDS(pid, W_EXITCODE(0, signal))

#define CHECK_ENDS(pid, expected)                                                                  \
    ({                                                                                             \
        int status_ = wait_for(pid) & ~WCOREFLAG;                                                  \
        if (status_ != (expected))                                                                 \
            FAIL("the child's wait status is %#x, not %#x", status_, expected);                    \
    })

// Things that many tests need.

#define PAGE 4096L
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// An address that is never mapped. A variable, so that the compiler does not object to its use.
static void *volatile BAD_POINTER __attribute__((unused)) = (void *)0x100;

static inline void sleep_ms(long ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&left, &left) == -1)
        CHECK_EQ(errno, EINTR);
}

// Reaps a child, and gives its wait status.
static inline int wait_for(pid_t pid) {
    int status;
    while (waitpid(pid, &status, 0) == -1)
        CHECK_EQ(errno, EINTR);
    return status;
}

static inline void write_file(const char *path, const char *text) {
    int fd = CHECK_OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
    CHECK_EQ(write(fd, text, strlen(text)), strlen(text));
    CHECK_OK(close(fd));
}

// Reads to the end of the file. The caller may free the text.
static inline char *read_all(int fd) {
    char *text = NULL;
    for (size_t size = 0;;) {
        CHECK((text = realloc(text, size + PAGE + 1)));
        size_t count = CHECK_OK(read(fd, text + size, PAGE));
        size += count;
        text[size] = '\0';
        if (count == 0)
            return text;
    }
}

static inline char *read_file(const char *path) {
    int fd = CHECK_OK(open(path, O_RDONLY));
    char *text = read_all(fd);
    CHECK_OK(close(fd));
    return text;
}

// A new file in the current directory that holds `text`, open to read and write, at offset 0.
static inline int file_with(const char *text) {
    int fd = CHECK_OK(mkstemp((char[]){"file-XXXXXX"}));
    CHECK_EQ(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

// Zeroed memory that forked children share.
static inline void *shared_memory(size_t size) {
    return CHECK_OK(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

// The state letter of a process or thread, as `ps` shows it.
static inline char task_state(pid_t id) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/stat", id, id);
    char *stat = read_file(path);
    char state = strrchr(stat, ')')[2];
    free(stat);
    return state;
}

// Waits until a process or thread sleeps in a system call.
static inline void wait_until_blocked(pid_t id) {
    EVENTUALLY(task_state(id) == 'S');
}

// Makes permission checks apply: root becomes user 65534, with the current directory still open
// to it. Others stay as they are.
static inline void become_ordinary_user(void) {
    if (geteuid() != 0)
        return;
    CHECK_OK(chmod(".", 0777));
    CHECK_OK(syscall(SYS_setgroups, 0, NULL));
    CHECK_OK(setresgid(65534, 65534, 65534));
    CHECK_OK(setresuid(65534, 65534, 65534));
}
