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

TEST(proc_net_lists_loopback) {
    CHECK(strstr(read_file("/proc/net/dev"), "\n    lo:"));
    const char *line = "00000000000000000000000000000001 01 80 10 80       lo\n";
    CHECK(strstr(read_file("/proc/self/net/if_inet6"), line));
}

TEST(proc_net_lists_listeners) {
    char *line;
    int port = port_of(listening_at(ip_address("127.0.0.1", 0), SOCK_STREAM));
    CHECK_OK(asprintf(&line, ": 0100007F:%04X 00000000:0000 0A 00000000:00000000 ", port));
    CHECK(strstr(read_file("/proc/net/tcp"), line));

    struct stat status;
    CHECK_OK(fstat(listening_at(path_address("node"), SOCK_STREAM), &status));
    CHECK_OK(asprintf(&line, " 00010000 0001 01 %5lu node\n", status.st_ino));
    CHECK(strstr(read_file("/proc/net/unix"), line));
}

TEST(a_port_that_the_kernel_picks_is_in_the_stated_range) {
    int first, last, port = port_of(bound_to(ip_address("127.0.0.1", 0), SOCK_DGRAM));
    char *range = read_file("/proc/sys/net/ipv4/ip_local_port_range");
    CHECK_EQ(sscanf(range, "%d\t%d", &first, &last), 2);
    CHECK(first <= port && port <= last);
}

// Linux leaves this to whoever sets the machine up.
CLATHRA_TEST(the_host_name_has_an_address) {
    char name[HOST_NAME_MAX + 1];
    struct addrinfo *found;
    CHECK_OK(gethostname(name, sizeof name));
    CHECK_EQ(getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found), 0);
    CHECK_STR(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr), "127.0.0.1");
}
