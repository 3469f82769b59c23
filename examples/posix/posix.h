// Processes, signals and sockets for a program that is built on wasi-libc.
//
// Include this in place of <signal.h> and <sys/wait.h>, and link posix.c. A descriptor from here
// works with read, write, close and stdio.
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>

pid_t fork(void);
// A relative path starts at the directory that the process started in, whatever chdir has done.
int execve(const char *path, char *const arguments[], char *const environment[]);
int chmod(const char *path, mode_t mode);
int pipe(int ends[2]);
int dup2(int old, int new);

#define WNOHANG 1
#define WTERMSIG(status) ((status)&0x7f)
#define WEXITSTATUS(status) ((status) >> 8 & 0xff)
#define WIFEXITED(status) (WTERMSIG(status) == 0)
#define WIFSIGNALED(status) (WTERMSIG(status) != 0 && WTERMSIG(status) != 0x7f)

pid_t waitpid(pid_t process, int *status, int options);

enum {
    SIGHUP = 1,
    SIGINT = 2,
    SIGQUIT = 3,
    SIGKILL = 9,
    SIGUSR1 = 10,
    SIGUSR2 = 12,
    SIGPIPE = 13,
    SIGALRM = 14,
    SIGTERM = 15,
    SIGCHLD = 17,
};

#define SIG_DFL ((void (*)(int))0)
#define SIG_IGN ((void (*)(int))(-2))
#define SA_RESTART 0x10000000
#define SA_NODEFER 0x40000000
#define SA_RESETHAND 0x80000000

// This is also WALI's layout. Signal N is bit N - 1 of the mask.
struct __attribute__((packed)) sigaction {
    void (*sa_handler)(int);
    uint64_t sa_flags;
    void (*sa_restorer)(void);
    uint64_t sa_mask;
};

int sigaction(int signal, const struct sigaction *action, struct sigaction *old);
int kill(pid_t process, int signal);

// For AF_INET and AF_INET6. wasi-libc has accept, send, recv and shutdown.
int socket(int family, int type, int protocol);
int bind(int fd, const struct sockaddr *address, socklen_t length);
int connect(int fd, const struct sockaddr *address, socklen_t length);
int listen(int fd, int backlog);
int getsockname(int fd, struct sockaddr *address, socklen_t *length);
