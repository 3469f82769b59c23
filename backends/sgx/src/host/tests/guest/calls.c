/* Acts that each make one kind of call to the host. Under an honest host only `pause` waits. */

/* A name in the plain mount that has not been used. */
static const char *fresh(void) {
    static char names[2][32];
    static unsigned turn;
    unsigned long long number;
    getentropy(&number, sizeof number);
    snprintf(names[++turn % 2], sizeof *names, "%llx", number);
    return names[turn % 2];
}

static int file_called(const char *name, int flags) {
    int file = open(name, O_RDWR | O_CREAT | flags, 0644);
    write(file, "thirty-two bytes, more or less..", 32);
    return file;
}

static int file(void) {
    return file_called(fresh(), 0);
}

static const char *file_name(void) {
    const char *name = fresh();
    close(file_called(name, 0));
    return name;
}

static struct sockaddr *peer(const char *variable) {
    static struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(atoi(getenv(variable)));
    return (struct sockaddr *)&address;
}

static int new_socket(int kind) {
    return socket(AF_INET, kind | SOCK_NONBLOCK, 0);
}

/* The test's peer accepts nothing, so connections would soon fill its queue. */
static int connected(void) {
    static int kept = -1;
    if (kept < 0) {
        int end = socket(AF_INET, SOCK_STREAM, 0);
        connect(end, peer("TCP"), sizeof(struct sockaddr_in));
        fcntl(end, F_SETFL, O_NONBLOCK);
        kept = fcntl(end, F_DUPFD, KEPT);
    }
    return kept;
}

/* The host keeps a socket that it has only said it failed to make. */
static int listen_on(int end) {
    setsockopt(end, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    return bind(end, peer("OWN"), sizeof(struct sockaddr_in)) ?: listen(end, 1);
}

static int watching(unsigned events) {
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, connected(), &(struct epoll_event){events, {.u64 = 42}});
    return set;
}

/* An act on a descriptor or a name that is made before the mark. */
#define ACT_ON(name, subject, verdict, call)                                                       \
    ACT(name) {                                                                                    \
        __auto_type it = subject;                                                                  \
        return verdict(MARKED(call));                                                              \
    }

ACT_ON(close, file(), done, close(it))
ACT_ON(pread, file(), moved, pread(it, buffer, ROOM, 0))
ACT_ON(recv, connected(), moved, recv(it, buffer, ROOM, 0))
ACT_ON(recv_discarding, connected(), moved, recv(it, buffer, ROOM, MSG_TRUNC))
ACT_ON(pwrite, file(), moved, pwrite(it, buffer, ROOM, 0))
ACT_ON(append, file_called(fresh(), O_APPEND), moved, write(it, buffer, ROOM))
ACT_ON(send, connected(), moved, send(it, buffer, ROOM, MSG_NOSIGNAL))
ACT_ON(sendto, new_socket(SOCK_DGRAM), moved, sendto(it, buffer, ROOM, 0, peer("UDP"), 16))
ACT_ON(seek_data, file(), done, lseek(it, 4, SEEK_DATA))
ACT_ON(ftruncate, file(), done, ftruncate(it, 4))
ACT_ON(fsync, file(), done, fsync(it))
ACT_ON(syncfs, file(), done, syncfs(it))
ACT_ON(flock, file(), done, flock(it, LOCK_EX | LOCK_NB))
ACT_ON(getlk, file(), done, fcntl(it, F_GETLK, &(struct flock){.l_type = F_WRLCK}))
ACT_ON(fchmod, file(), done, fchmod(it, 0600))
ACT_ON(stat, file_name(), done, stat(it, &(struct stat){0}))
ACT_ON(access, file_name(), done, access(it, W_OK))
ACT_ON(statfs, file(), done, fstatfs(it, &(struct statfs){0}))
ACT_ON(window, 0, done, ioctl(it, TIOCGWINSZ, &(struct winsize){0}))
ACT_ON(tcgetattr, 0, done, tcgetattr(it, &(struct termios){0}))
ACT_ON(queued, connected(), done, ioctl(it, FIONREAD, &(int){0}))
ACT_ON(open, file_name(), done, open(it, O_RDONLY))
ACT_ON(mkdir, fresh(), done, mkdir(it, 0755))
ACT_ON(unlink, file_name(), done, unlink(it))
ACT_ON(rename, file_name(), done, rename(it, fresh()))
ACT_ON(listen, new_socket(SOCK_STREAM), done, listen_on(it))
ACT_ON(connect, new_socket(SOCK_DGRAM), done, connect(it, peer("UDP"), 16))
ACT_ON(refusal, "/etc/passwd", done, open(it, O_RDONLY))
ACT_ON(pause, 0, done, it + pause())

static int fifo(void) {
    const char *name = fresh();
    mkfifo(name, 0600);
    return open(name, O_RDWR | O_NONBLOCK);
}

ACT_ON(read_fifo, fifo(), moved, read(it, buffer, ROOM))
ACT_ON(unread, fifo(), done, ioctl(it, FIONREAD, &(int){0}))

/* The host is asked for its name again, since it has just changed. */
static const char *mounted_file(void) {
    close(file_called("/mounted", 0));
    return "/mounted";
}

ACT_ON(stat_mounted, mounted_file(), done, stat(it, &(struct stat){0}))

/* The host keeps an instance that it has only said it failed to make, and allows a user few. */
static int watcher(void) {
    static int kept = -1;
    if (kept < 0) {
        kept = fcntl(inotify_init1(IN_NONBLOCK), F_DUPFD, KEPT);
        inotify_add_watch(kept, ".", IN_MOVE_SELF);
    }
    return kept;
}

ACT_ON(add_watch, watcher(), done, inotify_add_watch(it, ".", IN_MOVE_SELF))
ACT_ON(read_events, watcher(), done, read(it, buffer, LONG))

ACT(recvfrom) {
    int end = new_socket(SOCK_DGRAM);
    sendto(end, "", 0, 0, peer("UDP"), sizeof(struct sockaddr_in));
    struct sockaddr_in sender;
    socklen_t size = sizeof sender;
    long count = MARKED(recvfrom(end, buffer, ROOM, 0, (struct sockaddr *)&sender, &size));
    return size == sizeof sender ? moved(count) : "wrong";
}

ACT(readlink) {
    const char *name = fresh();
    symlink("target", name);
    return moved(MARKED(readlink(name, (char *)buffer, ROOM)));
}

static long integer_option(int name, int *value) {
    int end = connected();
    socklen_t size = sizeof *value;
    long result = MARKED(getsockopt(end, SOL_SOCKET, name, value, &size));
    return size == sizeof *value ? result : -2;
}

ACT(getsockopt) {
    return done(integer_option(SO_RCVBUF, &(int){0}));
}

ACT(socket_error) {
    int error = 0;
    long result = integer_option(SO_ERROR, &error);
    return result == 0 && error != 0 ? strerrorname_np(error) ?: "wrong" : done(result);
}

ACT(epoll_ctl) {
    int set = epoll_create1(0), end = connected();
    return done(MARKED(epoll_ctl(set, EPOLL_CTL_ADD, end, &(struct epoll_event){EPOLLIN})));
}

ACT(poll) {
    struct pollfd polled = {connected(), POLLIN};
    long count = MARKED(poll(&polled, 1, 0));
    return judge(count, (polled.revents & ~(POLLIN | POLLERR | POLLHUP | POLLNVAL)) == 0);
}

static const char *wait_for(unsigned events) {
    int set = watching(events);
    struct epoll_event found[2];
    long count = MARKED(epoll_wait(set, found, 2, 0));
    unsigned possible = events | EPOLLERR | EPOLLHUP;
    return judge(count, count == 0 || (count == 1 && found->data.u64 == 42 &&
                                       (found->events & ~possible) == 0));
}

ACT(epoll_wait) {
    return wait_for(EPOLLIN);
}

ACT(epoll_ready) {
    return wait_for(EPOLLOUT);
}

static long count_entries(const char *name) {
    int directory = open(name, O_RDONLY | O_DIRECTORY);
    return directory < 0 ? -1 : getdents64(directory, buffer, LONG);
}

ACT(list) {
    const char *name = fresh();
    mkdir(name, 0755);
    return done(MARKED(count_entries(name)));
}

ACT(accept) {
    int listener = new_socket(SOCK_STREAM);
    listen_on(listener);
    struct sockaddr_in from;
    socklen_t size = sizeof from;
    long connection = MARKED(accept(listener, (struct sockaddr *)&from, &size));
    return judge(connection, size == sizeof from);
}

/* The kernel answers for any name server, and nothing leaves the sandbox. */
ACT(resolve) {
    static const char query[] = "\0\0\1\0\0\1\0\0\0\0\0\0\11localhost\0\0\1\0\1";
    struct sockaddr_in server = {AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}};
    int end = new_socket(SOCK_DGRAM);
    MARKED(sendto(end, query, sizeof query - 1, 0, (struct sockaddr *)&server, sizeof server));
    long length = recv(end, buffer, LONG, 0);
    bool has_failed = (buffer[3] & 15) != 0;
    return has_failed ? "EAGAIN" : judge(length, length <= 512);
}

static long read_all(const char *path) {
    int file = open(path, O_RDONLY);
    long total = 0, count = file < 0 ? -1 : 1;
    while (count > 0 && (count = read(file, buffer + total, sizeof buffer - total)) > 0)
        total += count;
    return count < 0 ? -1 : total;
}

ACT(quote) {
    write(open("/dev/attestation/user_report_data", O_WRONLY), fresh(), 8);
    return done(MARKED(read_all("/dev/attestation/quote")));
}

static void ignore(int signal) {
    (void)signal;
}

/* A host may always stall a guest, as by calling a file a FIFO. */
ACT(shorten_timeout) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    timeout.it_value.tv_usec = timeout.it_interval.tv_usec = 200000;
    return done(MARKED(0));
}

/* Whatever has come of one call, the next builds on it. */
static long use_freely(const char *name) {
    int file = open(name, O_RDWR | O_APPEND | O_NONBLOCK);
    write(file, buffer, ROOM);
    lseek(file, -1, SEEK_END);
    read(file, buffer, ROOM);
    sendfile(file, file, &(off_t){0}, ROOM);
    fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_whence = SEEK_END});
    statx(file, "", AT_EMPTY_PATH, STATX_ALL, &(struct statx){0});
    munmap(mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), 8192);
    link(name, fresh());
    return execl(name, name, NULL);
}

ACT_ON(explore, file_name(), done, use_freely(it))

static const char *read_pattern(const char *path) {
    long length = MARKED(read_all(path));
    return judge(length, length == LONG && is_filled(buffer, LONG));
}

static void *map_all(const char *path) {
    int file = open(path, O_RDONLY);
    return file < 0 ? MAP_FAILED : mmap(NULL, LONG, PROT_READ, MAP_PRIVATE, file, 0);
}

static const char *map_pattern(const char *path) {
    long address = MARKED(map_all(path));
    return judge(address, address != -1 && is_filled((void *)address, LONG));
}

ACT(read_trusted) {
    return read_pattern("/trusted/file");
}

ACT(map_trusted) {
    return map_pattern("/trusted/file");
}

ACT(read_vault) {
    return read_pattern("/vault/file");
}

ACT(map_vault) {
    return map_pattern("/vault/file");
}

ACT(fill_vault) {
    fill(buffer, LONG);
    return done(write(open("/vault/file", O_WRONLY | O_CREAT, 0644), buffer, LONG));
}
