// TCP over loopback.
#include "test.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#include "socket.h"

static int loopback_listener(void) {
    return listening_at(ip_address("127.0.0.1", 0), SOCK_STREAM);
}

TEST(both_ends_agree_on_the_addresses) {
    const char *hosts[] = {"127.0.0.1", "127.1.2.3", "::1"};
    for (int i = 0; i < COUNT(hosts); i++) {
        int listener = listening_at(ip_address(hosts[i], 0), SOCK_STREAM);
        int client = connected_to(address_of(listener), SOCK_STREAM);
        struct address caller = {.length = sizeof caller.v6};
        int server = CHECK_OK(accept(listener, &caller.any, &caller.length));
        CHECK(is_same(caller, address_of(client)));
        CHECK(is_same(peer_of(server), caller));
        CHECK(is_same(peer_of(client), address_of(server)));
        put(client, "hello");
        CHECK_STR(take(server, 9), "hello");
    }
}

TEST(an_ipv6_listener_takes_ipv4_callers_as_mapped) {
    int listener = listening_at(ip_address("::ffff:127.0.0.1", 0), SOCK_STREAM);
    int client = connected_to(ip_address("127.0.0.1", port_of(listener)), SOCK_STREAM);
    int server = CHECK_OK(accept(listener, NULL, NULL));
    CHECK(is_same(peer_of(server), ip_address("::ffff:127.0.0.1", port_of(client))));
}

TEST(an_ipv6_only_socket_takes_no_mapped_address) {
    struct address mapped = ip_address("::ffff:127.0.0.1", 0);
    int fd = CHECK_OK(socket(AF_INET6, SOCK_STREAM, 0));
    set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    CHECK_ERRNO(bind(fd, AT(mapped)), EINVAL);
}

TEST(a_port_at_which_nobody_listens_refuses) {
    struct address idle = address_of(bound_to(ip_address("127.0.0.1", 0), SOCK_STREAM));
    CHECK_ERRNO(connect(socket(AF_INET, SOCK_STREAM, 0), AT(idle)), ECONNREFUSED);
    int fd = CHECK_OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    CHECK_ERRNO(connect(fd, AT(idle)), EINPROGRESS);
    CHECK_EQ(await(fd, POLLOUT), POLLOUT | POLLERR | POLLHUP);
    CHECK_EQ(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    CHECK_EQ(option(fd, SOL_SOCKET, SO_ERROR), 0);
}

TEST(a_connection_that_does_not_block_is_finished_by_a_second_call) {
    struct address there = address_of(loopback_listener());
    int fd = CHECK_OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    CHECK_ERRNO(connect(fd, AT(there)), EINPROGRESS);
    CHECK_EQ(await(fd, POLLOUT), POLLOUT);
    CHECK_OK(connect(fd, AT(there)));
    CHECK_ERRNO(connect(fd, AT(there)), EISCONN);
}

TEST(a_listeners_address_is_shared_only_with_so_reuseport) {
    int fds[3];
    for (int i = 0; i < COUNT(fds); i++) {
        fds[i] = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
        set_option(fds[i], SOL_SOCKET, i < 2 ? SO_REUSEPORT : SO_REUSEADDR, 1);
    }
    struct address address = ip_address("127.0.0.1", 0);
    CHECK_OK(bind(fds[0], AT(address)));
    CHECK_OK(listen(fds[0], 1));
    address = address_of(fds[0]);
    CHECK_OK(bind(fds[1], AT(address)));
    CHECK_OK(listen(fds[1], 1));
    CHECK_ERRNO(bind(fds[2], AT(address)), EADDRINUSE);
}

TEST(an_unconnected_socket_moves_no_bytes) {
    int fd = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
    CHECK_EQ(readiness(fd), POLLOUT | POLLHUP);
    CHECK_ERRNO(read(fd, (char[1]){0}, 1), ENOTCONN);
    CHECK_ERRNO(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK_ERRNO(shutdown(fd, SHUT_RDWR), ENOTCONN);
}

TEST(shutting_down_one_direction_leaves_the_other) {
    struct pair pair = tcp_pair();
    CHECK_OK(shutdown(pair.near, SHUT_WR));
    CHECK_EQ(await(pair.far, POLLRDHUP), POLLRDHUP);
    CHECK_STR(take(pair.far, 1), "");
    put(pair.far, "reply");
    CHECK_STR(take(pair.near, 9), "reply");
}

TEST(shutting_down_a_listener_ends_a_wait_to_accept) {
    int listener = loopback_listener();
    pid_t child = ONCE_ASLEEP(CHECK_OK(shutdown(listener, SHUT_RDWR)));
    CHECK_ERRNO(accept(listener, NULL, NULL), EINVAL);
    CHECK_EXITS(child, 0);
}

TEST(the_second_write_to_a_closed_peer_fails) {
    struct pair pair = tcp_pair();
    CHECK_OK(close(pair.far));
    put(pair.near, "x");
    CHECK_EQ(await(pair.near, 0), POLLERR | POLLHUP);
    CHECK_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(closing_without_lingering_resets_the_connection) {
    struct pair pair = tcp_pair();
    struct linger none = {1, 0};
    CHECK_OK(setsockopt(pair.far, SOL_SOCKET, SO_LINGER, &none, sizeof none));
    CHECK_OK(close(pair.far));
    CHECK_ERRNO(read(pair.near, (char[1]){0}, 1), ECONNRESET);
}

TEST(a_long_write_arrives_whole_and_in_order) {
    static int sent[3 << 20], got[COUNT(sent)];
    for (int i = 0; i < COUNT(sent); i++)
        sent[i] = i;
    struct pair pair = tcp_pair();
    pid_t child = SPAWN(CHECK_EQ(write(pair.near, sent, sizeof sent), sizeof sent));
    CHECK_EQ(recv(pair.far, got, sizeof got, MSG_WAITALL), sizeof got);
    CHECK_MEM(got, sent, sizeof got);
    CHECK_EXITS(child, 0);
}

TEST(a_timeout_ends_a_wait_with_eagain) {
    int fds[] = {tcp_pair().near, loopback_listener()};
    struct timeval brief = {0, 10000};
    for (int i = 0; i < COUNT(fds); i++)
        CHECK_OK(setsockopt(fds[i], SOL_SOCKET, SO_RCVTIMEO, &brief, sizeof brief));
    CHECK_ERRNO(read(fds[0], (char[1]){0}, 1), EAGAIN);
    CHECK_ERRNO(accept(fds[1], NULL, NULL), EAGAIN);
}

TEST(only_a_wait_with_no_timeout_is_restarted_after_a_handler) {
    struct pair pair = tcp_pair();
    catch_signal(SIGUSR1);
    pid_t child = ONCE_ASLEEP(kill(getppid(), SIGUSR1); sleep_ms(20); put(pair.far, "x"));
    CHECK_STR(take(pair.near, 1), "x");
    CHECK_EXITS(child, 0);
    struct timeval long_enough = {100, 0};
    CHECK_OK(setsockopt(pair.near, SOL_SOCKET, SO_RCVTIMEO, &long_enough, sizeof long_enough));
    child = ONCE_ASLEEP(kill(getppid(), SIGUSR1));
    CHECK_ERRNO(read(pair.near, (char[1]){0}, 1), EINTR);
    CHECK_EXITS(child, 0);
}

TEST(an_urgent_byte_is_read_apart) {
    struct pair pair = tcp_pair();
    CHECK_EQ(send(pair.near, "ab!", 3, MSG_OOB), 3);
    put(pair.near, "cd");
    CHECK_EQ(await(pair.far, POLLPRI), POLLPRI);
    char urgent;
    CHECK_EQ(recv(pair.far, &urgent, 1, MSG_OOB), 1);
    CHECK_EQ(urgent, '!');
    CHECK_STR(take(pair.far, 9), "ab");
    CHECK_EQ(sockatmark(pair.far), 1);
    CHECK_STR(take(pair.far, 9), "cd");
}

TEST(an_accepted_socket_has_the_listeners_options_but_not_its_flags) {
    int listener = listening_at(ip_address("127.0.0.1", 0), SOCK_STREAM | SOCK_NONBLOCK);
    set_option(listener, IPPROTO_TCP, TCP_NODELAY, 1);
    connected_to(address_of(listener), SOCK_STREAM);
    await(listener, POLLIN);
    int server = CHECK_OK(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    CHECK_EQ(option(server, IPPROTO_TCP, TCP_NODELAY), 1);
    CHECK_EQ(option(server, SOL_SOCKET, SO_ACCEPTCONN), 0);
    CHECK_EQ(fcntl(server, F_GETFL), O_RDWR);
    CHECK_EQ(fcntl(server, F_GETFD), FD_CLOEXEC);
}

TEST(a_caller_stays_queued_while_the_server_has_no_descriptor) {
    int listener = loopback_listener(), client = connected_to(address_of(listener), SOCK_STREAM);
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){client + 1, client + 1}));
    CHECK_ERRNO(accept(listener, NULL, NULL), EMFILE);
    CHECK_OK(close(0));
    CHECK_EQ(accept(listener, NULL, NULL), 0);
}

TEST(options_are_checked_and_read_back) {
    int fd = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 10000);
    CHECK_EQ(option(fd, SOL_SOCKET, SO_SNDBUF), 20000);
    CHECK_EQ(option(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    CHECK_ERRNO(setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){0}, sizeof(int)), EINVAL);
    CHECK_ERRNO(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, "", 1), EINVAL);
    CHECK_ERRNO(setsockopt(fd, SOL_SOCKET, 9999, &(int){0}, sizeof(int)), ENOPROTOOPT);
}

TEST(an_edge_comes_with_each_arrival_and_with_new_room) {
    struct pair pair = tcp_pair();
    CHECK_OK(fcntl(pair.near, F_SETFL, O_NONBLOCK));
    long sent = fill(pair.near);
    int epoll = CHECK_OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, pair.near, &event));
    for (int i = 0; i < 2; i++) {
        CHECK_EQ(epoll_wait(epoll, &event, 1, 0), 0);
        put(pair.far, "x");
        CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    }
    event.events = EPOLLOUT | EPOLLET;
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_MOD, pair.near, &event));
    pid_t child = SPAWN(CHECK_EQ(recv(pair.far, malloc(sent), sent, MSG_WAITALL), sent));
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    CHECK_EXITS(child, 0);
}

TEST(sendfile_and_splice_go_through_a_socket) {
    struct pair pair = tcp_pair();
    struct ends ends = new_pipe(0);
    CHECK_EQ(sendfile(pair.near, file_with("abcdef"), &(off_t){2}, 99), 4);
    CHECK_EQ(splice(pair.far, NULL, ends.write, NULL, 99, 0), 4);
    CHECK_EQ(splice(ends.read, NULL, pair.far, NULL, 99, 0), 4);
    CHECK_STR(take(pair.near, 9), "cdef");
}

static long unread_once_full(int sender) {
    static char bytes[1 << 20];
    set_option(sender, SOL_SOCKET, SO_SNDBUF, 4096);
    long total = 0;
    for (long count; (count = send(sender, bytes, sizeof bytes, MSG_DONTWAIT)) > 0;)
        total += count;
    CHECK_EQ(errno, EAGAIN);
    return total;
}

TEST(small_buffers_hold_a_sender_back) {
    int listener = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
    int near = CHECK_OK(socket(AF_INET, SOCK_STREAM, 0));
    set_option(listener, SOL_SOCKET, SO_RCVBUF, 4096);
    set_option(near, SOL_SOCKET, SO_RCVBUF, 4096);
    struct address address = ip_address("127.0.0.1", 0);
    CHECK_OK(bind(listener, AT(address)));
    CHECK_OK(listen(listener, 1));
    address = address_of(listener);
    CHECK_OK(connect(near, AT(address)));
    int far = CHECK_OK(accept(listener, NULL, NULL));
    CHECK_LT(unread_once_full(near), 64 << 10);
    CHECK_LT(unread_once_full(far), 64 << 10);
}

TEST(a_sender_whose_buffer_has_shrunk_hears_of_room) {
    static char bytes[1 << 20];
    struct pair pair = tcp_pair();
    long unread = CHECK_OK(send(pair.near, bytes, sizeof bytes, MSG_DONTWAIT));
    set_option(pair.near, SOL_SOCKET, SO_SNDBUF, 4096);
    pid_t child = SPAWN(CHECK_EQ(await(pair.near, POLLOUT), POLLOUT));
    EVENTUALLY(task_state(child) != 'R');
    CHECK_EQ(recv(pair.far, bytes, unread, MSG_WAITALL), unread);
    CHECK_EXITS(child, 0);
}
