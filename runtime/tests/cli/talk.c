// Does to one socket what its arguments say, and prints what comes of it. It stops at an error.
//
//     talk tcp|udp STEP...
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static int type, fd = -1;
static struct sockaddr_storage other;
static socklen_t other_length;
static char bytes[1 << 16];

static long check(long result) {
    if (result == -1) {
        printf("%s\n", strerror(errno));
        exit(0);
    }
    return result;
}

// Makes `HOST:PORT` the other address, and the socket if there is none yet.
static void aim(char *text) {
    char *port = strrchr(text, ':');
    *port++ = '\0';
    struct addrinfo *found, hints = {.ai_family = strchr(text, ':') ? AF_INET6 : AF_INET};
    if (getaddrinfo(text, port, &hints, &found) != 0) {
        printf("no such host\n");
        exit(0);
    }
    memcpy(&other, found->ai_addr, other_length = found->ai_addrlen);
    if (fd == -1)
        fd = check(socket(other.ss_family, type, 0));
}

static void print_own_address(void) {
    struct sockaddr_storage own;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    check(getsockname(fd, (void *)&own, &(socklen_t){sizeof own}));
    getnameinfo((void *)&own, sizeof own, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf(strchr(host, ':') ? "[%s]:%s\n" : "%s:%s\n", host, port);
}

static void echo(void) {
    other_length = sizeof other;
    long count = check(recvfrom(fd, bytes, sizeof bytes, 0, (void *)&other, &other_length));
    check(sendto(fd, bytes, count, 0, (void *)&other, other_length));
}

static void await_sigio(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGIO);
    sigprocmask(SIG_BLOCK, &set, NULL);
    check(fcntl(fd, F_SETOWN, getpid()));
    check(fcntl(fd, F_SETFL, O_ASYNC));
    printf("waiting\n");
    check(sigwaitinfo(&set, NULL));
}

static void take_step(const char *step, char *value) {
#define IS(name) (strcmp(step, name) == 0)
    if (IS("bind") || IS("connect") || IS("to"))
        aim(value);
    if (IS("stdin"))
        fd = 0;
    if (IS("bind"))
        check(bind(fd, (void *)&other, other_length));
    if (IS("connect"))
        check(connect(fd, (void *)&other, other_length));
    if (IS("to"))
        check(sendto(fd, "hello", 5, 0, (void *)&other, other_length));
    if (IS("listen"))
        check(listen(fd, 8));
    if (IS("accept"))
        fd = check(accept(fd, NULL, NULL));
    if (IS("name"))
        print_own_address();
    if (IS("write"))
        check(writev(fd, (struct iovec[]){{value, 1}, {value + 1, strlen(value + 1)}}, 2));
    if (IS("read"))
        printf("%.*s\n", (int)check(read(fd, bytes, sizeof bytes)), bytes);
    if (IS("echo"))
        echo();
    if (IS("end"))
        check(shutdown(fd, SHUT_WR));
    if (IS("reset"))
        check(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    if (IS("finish"))
        check(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){0, 0}, sizeof(struct linger)));
    if (IS("sigio"))
        await_sigio();
}

int main(int count, char **arguments) {
    setlinebuf(stdout);
    alarm(60);
    type = strcmp(arguments[1], "tcp") == 0 ? SOCK_STREAM : SOCK_DGRAM;
    for (int i = 2; i < count; i++) {
        char *step = strsep(&arguments[i], "=");
        take_step(step, arguments[i]);
    }
    printf("done\n");
    return close(fd);
}
