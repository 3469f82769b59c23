// Times one common system call, or a pair that undo each other, in a new directory.
//
//     common OPERATION [THREADS]
//
// With THREADS, each has a directory and descriptors of its own, and the figure is the slowest
// one's. $PEER_PORT is a port of the loopback address at which the host echoes TCP and UDP.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "timing.h"

#define MANY 2000
#define DEEP "a/b/c/d"

static __thread int here, file, other;
static __thread unsigned turn;
static __thread char buffer[4096];

static int create(const char *name) {
    int fd = openat(here, name, O_RDWR | O_CREAT, 0644);
    MUST(fd != -1);
    return fd;
}

static const char *numbered(unsigned number) {
    snprintf(buffer, sizeof buffer, DEEP "/%u", number);
    return buffer;
}

static void make_file(void) {
    MUST(write(file = create("file"), buffer, sizeof buffer) == sizeof buffer);
}

static void make_tree(void) {
    for (const char **name = (const char *[]){"a", "a/b", "a/b/c", DEEP, NULL}; *name; name++)
        MUST(mkdirat(here, *name, 0755) == 0);
    close(create(DEEP "/file"));
    MUST(symlinkat("file", here, DEEP "/link") == 0);
}

static void make_many(void) {
    make_tree();
    for (int i = 0; i < MANY; i++)
        close(create(numbered(i)));
}

static void stat_deep(void) {
    MUST(fstatat(here, DEEP "/file", &(struct stat){0}, 0) == 0);
}

static void stat_missing(void) {
    MUST(fstatat(here, DEEP "/none", &(struct stat){0}, 0) == -1 && errno == ENOENT);
}

static void stat_each(void) {
    MUST(fstatat(here, numbered(turn++ % MANY), &(struct stat){0}, 0) == 0);
}

static void open_each(void) {
    MUST(close(openat(here, numbered(turn++ % MANY), O_RDONLY)) == 0);
}

static void open_directory(void) {
    MUST(close(openat(here, DEEP, O_RDONLY | O_DIRECTORY)) == 0);
}

static void check_access(void) {
    MUST(faccessat(here, DEEP "/file", R_OK, 0) == 0);
}

static void read_link(void) {
    MUST(readlinkat(here, DEEP "/link", buffer, sizeof buffer) == 4);
}

static void list(long most) {
    DIR *directory = fdopendir(openat(here, DEEP, O_RDONLY | O_DIRECTORY));
    MUST(directory);
    while (most-- > 0 && readdir(directory))
        continue;
    closedir(directory);
}

static void list_all(void) {
    list(MANY + 4);
}

static void make_huge(void) {
    make_tree();
    for (int i = 0; i < 50000; i++)
        MUST(linkat(here, DEEP "/file", here, numbered(i), 0) == 0);
}

static void list_first(void) {
    list(1);
}

static void create_and_unlink(void) {
    close(create(DEEP "/new"));
    MUST(unlinkat(here, DEEP "/new", 0) == 0);
}

static void mkdir_and_rmdir(void) {
    MUST(mkdirat(here, DEEP "/new", 0755) == 0 && unlinkat(here, DEEP "/new", AT_REMOVEDIR) == 0);
}

static void symlink_and_unlink(void) {
    MUST(symlinkat("file", here, DEEP "/new") == 0 && unlinkat(here, DEEP "/new", 0) == 0);
}

static void link_and_unlink(void) {
    MUST(linkat(here, DEEP "/file", here, DEEP "/new", 0) == 0);
    MUST(unlinkat(here, DEEP "/new", 0) == 0);
}

static void rename_twice(void) {
    MUST(renameat(here, DEEP "/file", here, DEEP "/new") == 0);
    MUST(renameat(here, DEEP "/new", here, DEEP "/file") == 0);
}

static void change_mode(void) {
    MUST(fchmodat(here, DEEP "/file", turn++ % 2 ? 0644 : 0600, 0) == 0);
}

static void change_owner(void) {
    MUST(fchown(file, -1, getgid()) == 0);
}

static void change_times(void) {
    MUST(futimens(file, NULL) == 0);
}

static void list_xattrs(void) {
    MUST(flistxattr(file, buffer, sizeof buffer) != -1 || errno == ENOTSUP);
}

static void lock_file(void) {
    MUST(flock(file, LOCK_EX) == 0 && flock(file, LOCK_UN) == 0);
}

static void lock_record(void) {
    MUST(fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 1}) == 0);
    MUST(fcntl(file, F_SETLK, &(struct flock){.l_type = F_UNLCK, .l_len = 1}) == 0);
}

static void stat_open_file(void) {
    MUST(fstat(file, &(struct stat){0}) == 0);
}

static void stat_file_system(void) {
    MUST(fstatfs(file, &(struct statfs){0}) == 0);
}

static void write_page(void) {
    MUST(pwrite(file, buffer, sizeof buffer, 0) == sizeof buffer);
}

static void open_log(void) {
    MUST((file = openat(here, "log", O_WRONLY | O_CREAT | O_APPEND, 0644)) != -1);
}

static void append_line(void) {
    MUST(write(file, buffer, 100) == 100);
}

static void truncate_file(void) {
    MUST(ftruncate(file, turn++ % 2 * sizeof buffer) == 0);
}

static void map_file(void) {
    volatile char *page = mmap(NULL, sizeof buffer, PROT_READ, MAP_SHARED, file, 0);
    MUST(page != MAP_FAILED && *page == 0 && munmap((void *)page, sizeof buffer) == 0);
}

static void map_zeros(void) {
    char *page = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(page != MAP_FAILED && (*page = 1) && munmap(page, 1 << 16) == 0);
}

static void read_own_stat(void) {
    int fd = open("/proc/self/stat", O_RDONLY);
    MUST(read(fd, buffer, sizeof buffer) > 0 && close(fd) == 0);
}

static void pipe_and_close(void) {
    int ends[2];
    MUST(pipe(ends) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void make_epoll(void) {
    MUST((file = eventfd(0, 0)) != -1 && (other = epoll_create1(0)) != -1);
    MUST(epoll_ctl(other, EPOLL_CTL_ADD, file, &(struct epoll_event){.events = EPOLLIN}) == 0);
}

static void signal_epoll(void) {
    MUST(eventfd_write(file, 1) == 0 && epoll_wait(other, &(struct epoll_event){0}, 1, -1) == 1);
    MUST(eventfd_read(file, &(eventfd_t){0}) == 0);
}

static void *do_nothing(void *nothing) {
    return nothing;
}

static void start_thread(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static struct sockaddr_in peer(void) {
    MUST(getenv("PEER_PORT"));
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons(atoi(getenv("PEER_PORT"))),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int connected(int type) {
    struct sockaddr_in address = peer();
    int fd = socket(AF_INET, type, 0);
    MUST(connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    return fd;
}

static void echo(int fd) {
    MUST(write(fd, buffer, 1) == 1 && read(fd, buffer, 1) == 1);
}

static void connect_and_close(void) {
    int fd = connected(SOCK_STREAM);
    echo(fd);
    close(fd);
}

static void make_udp_socket(void) {
    MUST((file = socket(AF_INET, SOCK_DGRAM, 0)) != -1);
    // A sandbox with no network loses the datagram.
    struct timeval timeout = {.tv_sec = 2};
    MUST(setsockopt(file, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
}

static void echo_datagram(void) {
    struct sockaddr_in address = peer();
    MUST(sendto(file, buffer, 1, 0, (struct sockaddr *)&address, sizeof address) == 1);
    MUST(recv(file, buffer, 1, 0) == 1);
}

static const struct operation operations[] = {
    {"deep", make_tree, stat_deep, REPEATEDLY},
    {"missing", make_tree, stat_missing, REPEATEDLY},
    {"stat-each", make_many, stat_each, REPEATEDLY},
    {"open-each", make_many, open_each, REPEATEDLY},
    {"opendir", make_tree, open_directory, REPEATEDLY},
    {"access", make_tree, check_access, REPEATEDLY},
    {"readlink", make_tree, read_link, REPEATEDLY},
    {"list-few", make_tree, list_all, REPEATEDLY},
    {"list", make_many, list_all, REPEATEDLY},
    {"readdir", make_huge, list_first, REPEATEDLY},
    {"create", make_tree, create_and_unlink, REPEATEDLY},
    {"mkdir", make_tree, mkdir_and_rmdir, REPEATEDLY},
    {"symlink", make_tree, symlink_and_unlink, REPEATEDLY},
    {"link", make_tree, link_and_unlink, REPEATEDLY},
    {"rename", make_tree, rename_twice, REPEATEDLY},
    {"chmod", make_tree, change_mode, REPEATEDLY},
    {"fchown", make_file, change_owner, REPEATEDLY},
    {"futimens", make_file, change_times, REPEATEDLY},
    {"xattr", make_file, list_xattrs, REPEATEDLY},
    {"flock", make_file, lock_file, REPEATEDLY},
    {"setlk", make_file, lock_record, REPEATEDLY},
    {"fstat", make_file, stat_open_file, REPEATEDLY},
    {"fstatfs", make_file, stat_file_system, REPEATEDLY},
    {"pwrite", make_file, write_page, REPEATEDLY},
    {"append", open_log, append_line, REPEATEDLY},
    {"truncate", make_file, truncate_file, REPEATEDLY},
    {"map-file", make_file, map_file, REPEATEDLY},
    {"map-zeros", NULL, map_zeros, REPEATEDLY},
    {"proc", NULL, read_own_stat, REPEATEDLY},
    {"new-pipe", NULL, pipe_and_close, REPEATEDLY},
    {"epoll", make_epoll, signal_epoll, REPEATEDLY},
    {"thread", NULL, start_thread, REPEATEDLY},
    {"connect", NULL, connect_and_close, REPEATEDLY},
    {"udp", make_udp_socket, echo_datagram, REPEATEDLY},
    {0},
};

static const struct operation *chosen;
static pthread_barrier_t prepared;

static void *run(void *figure) {
    char name[] = "scratchXXXXXX";
    MUST(mkdtemp(name) && (here = open(name, O_RDONLY | O_DIRECTORY)) != -1);
    if (chosen->prepare)
        chosen->prepare();
    pthread_barrier_wait(&prepared);
    *(double *)figure = measure(&(struct operation){.perform = chosen->perform});
    return NULL;
}

int main(int argc, char **argv) {
    int count = argc > 2 ? atoi(argv[2]) : 1;
    chosen = operation_named(operations, argc > 1 ? argv[1] : NULL);
    MUST(count > 0 && pthread_barrier_init(&prepared, NULL, count) == 0);
    pthread_t threads[count];
    double figures[count];
    for (int i = 1; i < count; i++)
        MUST(pthread_create(&threads[i], NULL, run, &figures[i]) == 0);
    run(&figures[0]);
    for (int i = 1; i < count; i++) {
        MUST(pthread_join(threads[i], NULL) == 0);
        if (figures[i] > figures[0])
            figures[0] = figures[i];
    }
    return printf("%f\n", figures[0]) < 0;
}
