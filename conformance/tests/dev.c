// The devices that are not terminals, and the layout of /dev.
#include "test.h"

#include <dirent.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/sysmacros.h>

static const char ZEROS[3 * PAGE];

TEST(devices_have_linuxs_numbers) {
    static const struct {
        const char *path;
        int major, minor;
    } devices[] = {{"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
                   {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0},
                   {"/dev/ptmx", 5, 2}};
    for (int i = 0; i < COUNT(devices); i++) {
        struct stat device;
        CHECK_OK(stat(devices[i].path, &device));
        CHECK_EQ(device.st_mode, S_IFCHR | 0666);
        CHECK_EQ(device.st_rdev, makedev(devices[i].major, devices[i].minor));
    }
}

TEST(null_swallows_writes_and_is_always_at_its_end) {
    become_ordinary_user();
    int fd = CHECK_OK(open("/dev/null", O_RDWR | O_CREAT | O_TRUNC, 0644));
    CHECK_EQ(write(fd, "abc", 3), 3);
    CHECK_EQ(pwrite(fd, "abc", 3, 100), 3);
    CHECK_EQ(read(fd, (char[1]){0}, 1), 0);
    CHECK_EQ(lseek(fd, 10, SEEK_SET), 0);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), ENODEV);
    CHECK(!isatty(fd));
}

TEST(null_is_ready_for_poll_and_refused_by_epoll) {
    struct pollfd null = {CHECK_OK(open("/dev/null", O_RDWR)), POLLIN | POLLOUT, 0};
    CHECK_EQ(poll(&null, 1, 0), 1);
    CHECK_EQ(null.revents, POLLIN | POLLOUT);
    struct epoll_event event = {.events = EPOLLIN};
    CHECK_ERRNO(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, null.fd, &event), EPERM);
}

TEST(zero_fills_a_buffer) {
    char buffer[sizeof ZEROS];
    memset(buffer, 1, sizeof buffer);
    int fd = CHECK_OK(open("/dev/zero", O_RDONLY));
    CHECK_EQ(read(fd, buffer, sizeof buffer), sizeof buffer);
    CHECK_MEM(buffer, ZEROS, sizeof buffer);
    CHECK_ERRNO(read(fd, BAD_POINTER, 1), EFAULT);
}

TEST(a_mapping_of_zero_is_shared_only_if_asked) {
    int fd = CHECK_OK(open("/dev/zero", O_RDWR));
    char *shared = CHECK_OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    char *private = CHECK_OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0));
    IN_CHILD(*shared = *private = 1);
    CHECK_EQ(*shared, 1);
    CHECK_EQ(*private, 0);
}

TEST(full_has_no_room) {
    int fd = CHECK_OK(open("/dev/full", O_RDWR));
    CHECK_ERRNO(write(fd, "a", 1), ENOSPC);
    char byte = 1;
    CHECK_EQ(read(fd, &byte, 1), 1);
    CHECK_EQ(byte, 0);
}

TEST(random_bytes_differ_from_page_to_page_and_after_fork) {
    int fd = CHECK_OK(open("/dev/urandom", O_RDONLY));
    char *bytes = shared_memory(3 * PAGE);
    IN_CHILD(CHECK_EQ(read(fd, bytes + 2 * PAGE, PAGE), PAGE));
    CHECK_EQ(read(fd, bytes, 2 * PAGE), 2 * PAGE);
    CHECK_NE(memcmp(bytes, bytes + PAGE, PAGE), 0);
    CHECK_NE(memcmp(bytes, bytes + 2 * PAGE, PAGE), 0);
}

TEST(dev_stdin_and_dev_fd_lead_to_descriptors) {
    int ends[2];
    CHECK_OK(pipe(ends));
    CHECK_OK(dup2(ends[0], STDIN_FILENO));
    CHECK_OK(dup2(ends[1], 9));
    CHECK_EQ(write(CHECK_OK(open("/dev/fd/9", O_WRONLY)), "a", 1), 1);
    char byte;
    CHECK_EQ(read(CHECK_OK(open("/dev/stdin", O_RDONLY)), &byte, 1), 1);
    CHECK_EQ(byte, 'a');
}

TEST(a_listing_of_dev_agrees_with_stat) {
    DIR *dev = opendir("/dev");
    struct dirent *entry;
    while ((entry = readdir(dev)) && strcmp(entry->d_name, "null") != 0) {
    }
    struct stat null;
    CHECK_OK(stat("/dev/null", &null));
    CHECK(entry && entry->d_type == DT_CHR && entry->d_ino == null.st_ino);
}

CLATHRA_TEST(a_device_node_in_tmpfs_opens_only_the_kernels_own_devices) {
    if (geteuid() != 0) {
        CHECK_ERRNO(mknod("/dev/shm/full", S_IFCHR | 0600, makedev(1, 7)), EPERM);
        return;
    }
    CHECK_OK(mknod("/dev/shm/full", S_IFCHR | 0600, makedev(1, 7)));
    CHECK_ERRNO(write(CHECK_OK(open("/dev/shm/full", O_WRONLY)), "a", 1), ENOSPC);
    CHECK_OK(mknod("/dev/shm/unknown", S_IFCHR | 0600, makedev(60, 0)));
    CHECK_ERRNO(open("/dev/shm/unknown", O_RDONLY), ENXIO);
}
