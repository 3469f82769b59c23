// UDP over loopback.
#include "test.h"

#include "socket.h"

static int bound_on(const char *host) {
    return bound_to(ip_address(host, 0), SOCK_DGRAM);
}

TEST(a_datagram_says_whom_to_answer) {
    const char *hosts[] = {"127.0.0.1", "::1"};
    for (int i = 0; i < COUNT(hosts); i++) {
        int server = bound_on(hosts[i]);
        struct address there = address_of(server), from = {.length = sizeof from.v6};
        int client = CHECK_OK(socket(there.any.sa_family, SOCK_DGRAM, 0));
        CHECK_EQ(sendto(client, "", 0, 0, AT(there)), 0);
        CHECK_EQ(recvfrom(server, NULL, 0, 0, &from.any, &from.length), 0);
        CHECK(is_same(from, ip_address(hosts[i], port_of(client))));
        CHECK_EQ(sendto(server, "!", 1, 0, AT(from)), 1);
        CHECK_STR(take(client, 9), "!");
    }
}

TEST(the_rest_of_a_long_datagram_is_lost) {
    int server = bound_on("127.0.0.1"), client = connected_to(address_of(server), SOCK_DGRAM);
    put(client, "abcdef");
    put(client, "g");
    await(server, POLLIN);
    CHECK_EQ(unread(server), 6);
    CHECK_EQ(recv(server, (char[2]){0}, 2, MSG_TRUNC), 6);
    CHECK_STR(take(server, 9), "g");
}

TEST(a_datagram_has_a_greatest_size) {
    static char bytes[65508];
    int server = bound_on("127.0.0.1"), client = connected_to(address_of(server), SOCK_DGRAM);
    CHECK_ERRNO(write(client, bytes, 65508), EMSGSIZE);
    CHECK_EQ(write(client, bytes, 65507), 65507);
    CHECK_EQ(read(server, bytes, sizeof bytes), 65507);
}

TEST(a_connected_socket_hears_only_its_peer) {
    int peer = bound_on("127.0.0.1"), fd = connected_to(address_of(peer), SOCK_DGRAM);
    struct address there = address_of(fd);
    CHECK_EQ(sendto(bound_on("127.0.0.1"), "stranger", 8, 0, AT(there)), 8);
    CHECK_EQ(sendto(peer, "peer", 4, 0, AT(there)), 4);
    CHECK_STR(take(fd, 9), "peer");
}

TEST(a_connected_socket_learns_that_nobody_is_there) {
    int peer = bound_on("127.0.0.1"), fd = connected_to(address_of(peer), SOCK_DGRAM);
    CHECK_OK(close(peer));
    put(fd, "x");
    CHECK_ERRNO(read(fd, (char[1]){0}, 1), ECONNREFUSED);
}

TEST(connecting_to_no_family_forgets_the_peer) {
    int fd = connected_to(address_of(bound_on("127.0.0.1")), SOCK_DGRAM);
    CHECK_OK(connect(fd, &(struct sockaddr){AF_UNSPEC, ""}, sizeof(struct sockaddr)));
    CHECK_ERRNO(write(fd, "x", 1), EDESTADDRREQ);
}

TEST(a_sender_never_waits_for_a_full_receiver) {
    int server = bound_on("127.0.0.1"), client = connected_to(address_of(server), SOCK_DGRAM);
    set_option(server, SOL_SOCKET, SO_RCVBUF, 4096);
    for (int i = 0; i < 100; i++)
        CHECK_EQ(write(client, (char[1000]){0}, 1000), 1000);
    int kept = 0;
    while (recv(server, NULL, 0, MSG_DONTWAIT) == 0)
        kept++;
    CHECK_LT(kept, 100);
}

TEST(ip_pktinfo_gives_the_address_that_was_written_to) {
    int server = bound_on("127.0.0.5");
    set_option(server, IPPROTO_IP, IP_PKTINFO, 1);
    put(connected_to(address_of(server), SOCK_DGRAM), "x");
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    CHECK_EQ(recvmsg(server, &message, 0), 0);
    CHECK_EQ(message.msg_flags, MSG_TRUNC);
    struct in_pktinfo info;
    memcpy(&info, CMSG_DATA((struct cmsghdr *)control), sizeof info);
    CHECK_STR(inet_ntoa(info.ipi_addr), "127.0.0.5");
}
