// A guest for the tests of socket activation. Its arguments are a role, and the port of
// descriptor 3.

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct sockaddr_in address = {.sin_family = AF_INET};

static int bound(const char *ip, int type) {
    int fd = socket(AF_INET, type, 0);
    inet_pton(AF_INET, ip, &address.sin_addr);
    return bind(fd, (void *)&address, sizeof address) ? -1 : fd;
}

static void greet(int listener) {
    int client = accept(listener, NULL, NULL);
    dprintf(client, "hello");
    close(client);
}

static void aware(void) {
    struct sockaddr_in own;
    socklen_t length = sizeof own;
    getsockname(3, (void *)&own, &length);
    printf("%s %s %d %d\n", getenv("LISTEN_FDS"), getenv("LISTEN_FDNAMES"),
           atoi(getenv("LISTEN_PID")) == getpid(), own.sin_port == address.sin_port);
    for (int fd = 3; fd < 1024; fd++)
        if (fcntl(fd, F_GETFD) == 0)
            printf("open %d\n", fd);
    greet(3);

    char datagram[8];
    ssize_t size = recvfrom(4, datagram, sizeof datagram, 0, (void *)&own, &length);
    sendto(4, datagram, size, 0, (void *)&own, length);
    // The sandbox has no rule for any other peer.
    own.sin_port = address.sin_port;
    own.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
    if (sendto(4, "x", 1, 0, (void *)&own, length) < 0)
        puts(strerror(errno));
}

// It listens twice over, as a server that reloads does.
static void unaware(void) {
    const char *ips[] = {"127.0.0.1", "0.0.0.0"};
    for (int round = 0; round < 2; round++) {
        int listener = bound(ips[round], SOCK_STREAM);
        listen(listener, 1);
        greet(listener);
        shutdown(listener, SHUT_RDWR);
        close(listener);
    }
}

// The listener's address is not the guest's for UDP, or to call from.
static void greedy(void) {
    bound("127.0.0.1", SOCK_DGRAM);
    int caller = bound("127.0.0.1", SOCK_STREAM);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
    address.sin_port ^= htons(1);
    if (connect(caller, (void *)&address, sizeof address) < 0)
        puts(strerror(errno));
    fflush(stdout);
    greet(3);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    address.sin_port = htons(atoi(argv[2]));
    (!strcmp(argv[1], "aware") ? aware : !strcmp(argv[1], "unaware") ? unaware : greedy)();
}
