// Unix sockets: names, the three types, and what can be passed through them.
#include "test.h"

#include "socket.h"

static const int TYPES[] = {SOCK_STREAM, SOCK_SEQPACKET, SOCK_DGRAM};

static ssize_t send_control(int fd, int type, const void *data, size_t size) {
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(64)] = {0};
    struct cmsghdr *header = (struct cmsghdr *)room;
    *header =
        (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = type};
    memcpy(CMSG_DATA(header), data, size);
    struct msghdr message = {.msg_iov = &(struct iovec){"x", 1},
                             .msg_iovlen = 1,
                             .msg_control = room,
                             .msg_controllen = CMSG_SPACE(size)};
    return sendmsg(fd, &message, 0);
}

static void send_file(int fd, int file) {
    CHECK_EQ(send_control(fd, SCM_RIGHTS, &file, sizeof file), 1);
}

struct received {
    int count, flags;
    // The data of the first control message, and how many numbers that is.
    int data[16], length;
};

static struct received receive(int fd, size_t room, int flags) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(64)];
    struct msghdr message = {.msg_iov = &(struct iovec){(char[16]){0}, 16},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = room};
    struct received received = {.count = CHECK_OK(recvmsg(fd, &message, flags))};
    received.flags = message.msg_flags;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header) {
        received.length = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received.data, CMSG_DATA(header), received.length * sizeof(int));
    }
    return received;
}

static int receive_file(int fd) {
    struct received received = receive(fd, CMSG_SPACE(sizeof(int)), 0);
    CHECK_EQ(received.length, 1);
    return received.data[0];
}

TEST(a_stream_joins_writes_and_the_other_types_keep_them_apart) {
    for (int i = 0; i < COUNT(TYPES); i++) {
        struct pair pair = unix_pair(TYPES[i]);
        put(pair.near, "ab");
        put(pair.near, "cd");
        CHECK_EQ(option(pair.far, SOL_SOCKET, SO_TYPE), TYPES[i]);
        CHECK_EQ(unread(pair.far), TYPES[i] == SOCK_DGRAM ? 2 : 4);
        CHECK_STR(take(pair.far, 9), TYPES[i] == SOCK_STREAM ? "abcd" : "ab");
    }
}

TEST(the_rest_of_a_long_message_is_lost) {
    struct pair pair = unix_pair(SOCK_SEQPACKET);
    put(pair.near, "abcdef");
    put(pair.near, "g");
    CHECK_EQ(recv(pair.far, NULL, 0, MSG_PEEK | MSG_TRUNC), 6);
    CHECK_STR(take(pair.far, 2), "ab");
    CHECK_STR(take(pair.far, 2), "g");
}

TEST(binding_makes_a_node_that_outlives_the_socket) {
    struct address address = path_address("node");
    int listener = listening_at(address, SOCK_STREAM);
    struct stat status;
    CHECK_OK(stat("node", &status));
    CHECK_EQ(status.st_mode, S_IFSOCK | 0755);
    CHECK_ERRNO(open("node", O_RDONLY), ENXIO);
    CHECK_OK(close(listener));
    int fd = CHECK_OK(socket(AF_UNIX, SOCK_STREAM, 0));
    CHECK_ERRNO(connect(fd, AT(address)), ECONNREFUSED);
    CHECK_ERRNO(bind(fd, AT(address)), EADDRINUSE);
}

TEST(a_listener_is_found_by_its_node_and_keeps_its_first_name) {
    int listener = listening_at(path_address("old"), SOCK_STREAM);
    CHECK_OK(rename("old", "new"));
    int client = connected_to(path_address("new"), SOCK_STREAM);
    int server = CHECK_OK(accept(listener, NULL, NULL));
    CHECK_STR(peer_of(client).local.sun_path, "old");
    CHECK_EQ(peer_of(server).length, sizeof(sa_family_t));
    put(client, "hello");
    CHECK_STR(take(server, 9), "hello");
}

TEST(connecting_needs_a_socket_of_the_same_type_that_may_be_written) {
    struct address address = path_address("node"), absent = path_address("absent");
    listening_at(address, SOCK_SEQPACKET);
    int fd = CHECK_OK(socket(AF_UNIX, SOCK_STREAM, 0));
    CHECK_ERRNO(connect(fd, AT(absent)), ENOENT);
    CHECK_ERRNO(connect(fd, AT(address)), EPROTOTYPE);
    CHECK_OK(chmod("node", 0555));
    become_ordinary_user();
    CHECK_ERRNO(connect(fd, AT(address)), EACCES);
}

TEST(an_abstract_name_is_picked_on_request_and_ends_with_its_socket) {
    struct address any = {.local = {AF_UNIX}, sizeof(sa_family_t)};
    int listener = listening_at(any, SOCK_STREAM);
    struct address picked = address_of(listener);
    CHECK_EQ(picked.length, sizeof(sa_family_t) + 6);
    CHECK_EQ(picked.local.sun_path[0], 0);
    connected_to(picked, SOCK_STREAM);
    CHECK_OK(close(listener));
    bound_to(picked, SOCK_STREAM);
}

TEST(a_full_backlog_keeps_a_caller_waiting) {
    struct address address = path_address("node");
    int listener = bound_to(address, SOCK_STREAM);
    CHECK_OK(listen(listener, 0));
    connected_to(address, SOCK_STREAM);
    CHECK_ERRNO(connect(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), AT(address)), EAGAIN);
    pid_t child = ONCE_ASLEEP(CHECK_OK(accept(listener, NULL, NULL)));
    connected_to(address, SOCK_STREAM);
    CHECK_EXITS(child, 0);
}

TEST(a_datagram_says_whom_to_answer) {
    struct address there = path_address("server"), from = {.length = sizeof from.local};
    int server = bound_to(there, SOCK_DGRAM), client = bound_to(path_address("client"), SOCK_DGRAM);
    CHECK_EQ(sendto(client, "?", 1, 0, AT(there)), 1);
    CHECK_EQ(recvfrom(server, (char[1]){0}, 1, 0, &from.any, &from.length), 1);
    CHECK_EQ(sendto(server, "!", 1, 0, AT(from)), 1);
    CHECK_STR(take(client, 9), "!");
}

TEST(a_connected_datagram_socket_takes_nothing_from_others) {
    struct address one = path_address("one"), other = path_address("other");
    int fd = bound_to(one, SOCK_DGRAM), peer = bound_to(other, SOCK_DGRAM);
    CHECK_OK(connect(fd, AT(other)));
    CHECK_ERRNO(sendto(socket(AF_UNIX, SOCK_DGRAM, 0), "x", 1, 0, AT(one)), EPERM);
    CHECK_OK(close(peer));
    CHECK_ERRNO(send(fd, "x", 1, 0), ECONNREFUSED);
}

TEST(a_full_socket_is_writable_again_once_it_is_read) {
    for (int i = 0; i < COUNT(TYPES); i++) {
        struct pair pair = unix_pair(TYPES[i] | SOCK_NONBLOCK);
        fill(pair.near);
        CHECK_EQ(readiness(pair.near), 0);
        pid_t child = ONCE_ASLEEP(while (read(pair.far, (char[PAGE]){0}, PAGE) > 0){});
        CHECK_EQ(await(pair.near, POLLOUT), POLLOUT);
        CHECK_EXITS(child, 0);
    }
}

TEST(a_closed_peer_is_the_end_and_a_broken_pipe) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.far, "last");
    CHECK_OK(close(pair.far));
    CHECK_EQ(readiness(pair.near), POLLIN | POLLOUT | POLLHUP);
    CHECK_STR(read_all(pair.near), "last");
    block(SIGPIPE);
    CHECK_ERRNO(send(pair.near, "x", 1, MSG_NOSIGNAL), EPIPE);
    CHECK(!is_pending(SIGPIPE));
    CHECK_ERRNO(write(pair.near, "x", 1), EPIPE);
    CHECK(is_pending(SIGPIPE));
}

TEST(closing_with_bytes_unread_resets_the_peer) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.near, "unread");
    CHECK_OK(close(pair.far));
    CHECK_ERRNO(read(pair.near, (char[1]){0}, 1), ECONNRESET);
    CHECK_STR(take(pair.near, 1), "");
}

TEST(a_passed_file_shares_its_offset_and_outlives_its_sender) {
    for (int i = 0; i < COUNT(TYPES); i++) {
        struct pair pair = unix_pair(TYPES[i]);
        IN_CHILD(int file = file_with("abcdef"); send_file(pair.near, file); take(file, 2));
        CHECK_STR(take(receive_file(pair.far), 9), "cdef");
    }
}

TEST(a_read_ends_with_the_bytes_that_carried_a_file) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.near, "ab");
    send_file(pair.near, 0);
    put(pair.near, "cd");
    struct received received = receive(pair.far, CMSG_SPACE(sizeof(int)), MSG_CMSG_CLOEXEC);
    CHECK_EQ(received.count, 3);
    CHECK_EQ(fcntl(received.data[0], F_GETFD), FD_CLOEXEC);
}

TEST(files_that_do_not_fit_are_closed) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    struct ends ends = new_pipe(0);
    CHECK_EQ(send_control(pair.near, SCM_RIGHTS, (int[]){0, ends.write}, 2 * sizeof(int)), 1);
    CHECK_OK(close(ends.write));
    struct received received = receive(pair.far, CMSG_LEN(sizeof(int)), 0);
    CHECK_EQ(received.flags, MSG_CTRUNC);
    CHECK_EQ(received.length, 1);
    CHECK_EQ(readiness(ends.read), POLLHUP);
}

TEST(a_bad_control_message_sends_nothing) {
    struct pair pair = unix_pair(SOCK_STREAM);
    CHECK_ERRNO(send_control(pair.near, SCM_RIGHTS, &(int){999}, sizeof(int)), EBADF);
    CHECK_ERRNO(send_control(pair.near, 99, "", 0), EINVAL);
    CHECK_ERRNO(send_control(pair.near, SCM_CREDENTIALS, "", 1), EINVAL);
    CHECK_EQ(unread(pair.far), 0);
}

TEST(sockets_that_are_in_flight_only_to_themselves_are_closed) {
    struct pair pair = unix_pair(SOCK_STREAM);
    struct ends ends = new_pipe(0);
    send_file(pair.near, pair.far);
    send_file(pair.near, ends.write);
    CHECK_OK(close(ends.write));
    CHECK_OK(close(pair.far));
    CHECK_OK(close(pair.near));
    EVENTUALLY(close(socket(AF_UNIX, SOCK_STREAM, 0)) == 0 && readiness(ends.read) == POLLHUP);
}

TEST(a_socket_in_flight_that_can_still_be_received_stays_open) {
    struct pair carrier = unix_pair(SOCK_STREAM), carried = unix_pair(SOCK_STREAM);
    send_file(carried.near, carried.far);
    send_file(carrier.near, carried.far);
    CHECK_OK(close(carried.far));
    CHECK_OK(close(carrier.near));
    int far = receive_file(receive_file(carrier.far));
    put(carried.near, "alive");
    CHECK_STR(take(far, 9), "alive");
}

TEST(a_connection_knows_who_made_it) {
    int listener = listening_at(path_address("node"), SOCK_STREAM);
    pid_t child = SPAWN(connected_to(path_address("node"), SOCK_STREAM));
    int server = CHECK_OK(accept(listener, NULL, NULL));
    struct ucred peer;
    CHECK_OK(getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    CHECK_MEM(&peer, (&(struct ucred){child, geteuid(), getegid()}), sizeof peer);
    CHECK_EXITS(child, 0);
}

TEST(a_message_carries_its_senders_credentials) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    set_option(pair.far, SOL_SOCKET, SO_PASSCRED, 1);
    pid_t child = SPAWN(put(pair.near, "x"));
    struct received received = receive(pair.far, CMSG_SPACE(sizeof(struct ucred)), 0);
    CHECK_MEM(received.data, (&(struct ucred){child, getuid(), getgid()}), sizeof(struct ucred));
    CHECK_EXITS(child, 0);
}

TEST(an_ordinary_user_cannot_claim_to_be_another) {
    become_ordinary_user();
    struct pair pair = unix_pair(SOCK_DGRAM);
    struct ucred own = {getpid(), getuid(), getgid()}, root = {getpid(), 0, 0};
    CHECK_EQ(send_control(pair.near, SCM_CREDENTIALS, &own, sizeof own), 1);
    CHECK_ERRNO(send_control(pair.near, SCM_CREDENTIALS, &root, sizeof root), EPERM);
}

TEST(a_batch_of_messages_goes_in_one_call) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    char room[3][4] = {"a", "bc"};
    struct iovec parts[3] = {{room[0], 1}, {room[1], 2}, {room[2], 4}};
    struct mmsghdr batch[3] = {0};
    for (int i = 0; i < 3; i++)
        batch[i].msg_hdr = (struct msghdr){.msg_iov = &parts[i], .msg_iovlen = 1};
    CHECK_EQ(sendmmsg(pair.near, batch, 2, 0), 2);
    memset(room, 0, sizeof room);
    CHECK_EQ(recvmmsg(pair.far, batch, 3, MSG_WAITFORONE, NULL), 2);
    CHECK_EQ(batch[1].msg_len, 2);
    CHECK_STR(room[1], "bc");
}

TEST(o_async_signals_the_owner) {
    struct pair pair = unix_pair(SOCK_STREAM);
    block(SIGIO);
    CHECK_OK(fcntl(pair.far, F_SETOWN, getpid()));
    CHECK_OK(ioctl(pair.far, FIOASYNC, &(int){1}));
    CHECK(!is_pending(SIGIO));
    put(pair.near, "x");
    CHECK(is_pending(SIGIO));
}

TEST(bad_arguments_are_refused) {
    struct pair pair = unix_pair(SOCK_STREAM);
    CHECK_ERRNO(socket(999, SOCK_STREAM, 0), EAFNOSUPPORT);
    CHECK_ERRNO(socket(AF_UNIX, 0x1000 | SOCK_STREAM, 0), EINVAL);
    CHECK_ERRNO(listen(file_with(""), 1), ENOTSOCK);
    CHECK_ERRNO(accept(pair.near, NULL, NULL), EINVAL);
    CHECK_ERRNO(shutdown(pair.near, 3), EINVAL);
    CHECK_ERRNO(bind(pair.near, BAD_POINTER, 8), EFAULT);
    CHECK_ERRNO(send(pair.near, BAD_POINTER, 8, 0), EFAULT);
    CHECK_ERRNO(lseek(pair.near, 0, SEEK_SET), ESPIPE);
}
