// What tests of sockets share.
#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ready.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

// The last two arguments of `bind`, `connect` and `sendto`.
#define AT(address) &(address).any, (address).length

struct pair {
    int near, far;
};

static inline struct address ip_address(const char *text, int port) {
    struct address address = {.v4 = {AF_INET, htons(port)}, sizeof address.v4};
    if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1)
        return address;
    address = (struct address){.v6 = {AF_INET6, htons(port)}, sizeof address.v6};
    CHECK_EQ(inet_pton(AF_INET6, text, &address.v6.sin6_addr), 1);
    return address;
}

static inline struct address path_address(const char *path) {
    struct address address = {.local = {AF_UNIX}, sizeof address.local};
    strcpy(address.local.sun_path, path);
    return address;
}

static inline struct address address_of(int fd) {
    struct address address = {.length = sizeof address.local};
    CHECK_OK(getsockname(fd, &address.any, &address.length));
    return address;
}

static inline struct address peer_of(int fd) {
    struct address address = {.length = sizeof address.local};
    CHECK_OK(getpeername(fd, &address.any, &address.length));
    return address;
}

static inline bool is_same(struct address one, struct address other) {
    return one.length == other.length && memcmp(&one.any, &other.any, one.length) == 0;
}

static inline int port_of(int fd) {
    return ntohs(address_of(fd).v4.sin_port);
}

static inline int bound_to(struct address address, int type) {
    int fd = CHECK_OK(socket(address.any.sa_family, type, 0));
    CHECK_OK(bind(fd, AT(address)));
    return fd;
}

static inline int listening_at(struct address address, int type) {
    int fd = bound_to(address, type);
    CHECK_OK(listen(fd, 128));
    return fd;
}

static inline int connected_to(struct address address, int type) {
    int fd = CHECK_OK(socket(address.any.sa_family, type, 0));
    CHECK_OK(connect(fd, AT(address)));
    return fd;
}

static inline struct pair unix_pair(int type) {
    int fds[2];
    CHECK_OK(socketpair(AF_UNIX, type, 0, fds));
    return (struct pair){fds[0], fds[1]};
}

static inline struct pair tcp_pair(void) {
    int listener = listening_at(ip_address("127.0.0.1", 0), SOCK_STREAM);
    int near = connected_to(address_of(listener), SOCK_STREAM);
    struct pair pair = {near, CHECK_OK(accept(listener, NULL, NULL))};
    CHECK_OK(close(listener));
    return pair;
}

static inline int option(int fd, int level, int name) {
    int value;
    CHECK_OK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static inline void set_option(int fd, int level, int name, int value) {
    CHECK_OK(setsockopt(fd, level, name, &value, sizeof value));
}

// Waits for any of the events, or an error or a hang-up, and gives what there is.
static inline int await(int fd, int events) {
    struct pollfd item = {fd, events, 0};
    CHECK_EQ(poll(&item, 1, -1), 1);
    return item.revents;
}
