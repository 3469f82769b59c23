// What a program can learn of the network: netlink, ioctls and /proc/net.
#include "test.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include "socket.h"

TEST(getifaddrs_lists_loopback) {
    struct ifaddrs *list;
    CHECK_OK(getifaddrs(&list));
    struct address loopback = ip_address("127.0.0.1", 0);
    while (list && !(list->ifa_addr && memcmp(list->ifa_addr, AT(loopback)) == 0))
        list = list->ifa_next;
    CHECK(list);
    CHECK_STR(list->ifa_name, "lo");
    CHECK_EQ(list->ifa_flags & (IFF_UP | IFF_LOOPBACK), IFF_UP | IFF_LOOPBACK);
    CHECK_STR(inet_ntoa(((struct sockaddr_in *)list->ifa_netmask)->sin_addr), "255.0.0.0");
}

TEST(an_interface_is_found_by_name_and_by_index) {
    CHECK_STR(if_indextoname(if_nametoindex("lo"), (char[IF_NAMESIZE]){0}), "lo");
    CHECK_EQ(if_nametoindex("absent"), 0);
    CHECK_STR(if_nameindex()->if_name, "lo");
}

TEST(getaddrinfo_finds_localhost) {
    struct addrinfo *found, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    CHECK_EQ(getaddrinfo("localhost", "80", &hints, &found), 0);
    struct address expected = ip_address("127.0.0.1", 80);
    CHECK_MEM(found->ai_addr, &expected.any, expected.length);
}
