// Opening regular files, their positions, and their metadata.
#include "file_system.h"

#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <utime.h>

TEST(child_read_moves_the_parents_offset) {
    int fd = file_with("abcdef");
    IN_CHILD(CHECK_EQ(read(fd, (char[2]){0}, 2), 2));
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 2);
    CHECK_STR(read_all(fd), "cdef");
}

TEST(each_open_has_its_own_offset) {
    write_file("a", "abcdef");
    const char *paths[] = {"a", "/usr/bin/env"};
    for (int i = 0; i < COUNT(paths); i++) {
        int first = CHECK_OK(open(paths[i], O_RDONLY)), second = CHECK_OK(open(paths[i], O_RDONLY));
        char one[4], other[4];
        CHECK_EQ(read(first, one, 4), 4);
        CHECK_EQ(lseek(first, 0, SEEK_END), status_at(first).st_size);
        CHECK_OK(close(first));
        CHECK_EQ(read(second, other, 4), 4);
        CHECK_MEM(one, other, 4);
    }
}

TEST(append_writes_at_the_end_after_any_seek) {
    write_file("a", "12");
    int fd = CHECK_OK(open("a", O_RDWR | O_APPEND));
    CHECK_EQ(lseek(fd, 0, SEEK_SET), 0);
    CHECK_EQ(write(fd, "3", 1), 1);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 3);
    CHECK_EQ(pwrite(fd, "4", 1, 0), 1);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 3);
    CHECK_OK(fcntl(fd, F_SETFL, 0));
    CHECK_EQ(pwrite(fd, "x", 1, 0), 1);
    CHECK_STR(read_file("a"), "x234");
}

TEST(appends_from_many_processes_lose_nothing) {
    enum { WRITERS = 4, LINES = 200 };
    pid_t writers[WRITERS];
    for (int i = 0; i < WRITERS; i++)
        writers[i] = SPAWN({
            int fd = CHECK_OK(open("log", O_WRONLY | O_CREAT | O_APPEND, 0644));
            for (int line = 0; line < LINES; line++)
                CHECK_EQ(write(fd, "line\n", 5), 5);
        });
    for (int i = 0; i < WRITERS; i++)
        CHECK_EXITS(writers[i], 0);
    CHECK_EQ(status_of("log").st_size, WRITERS * LINES * 5);
}

TEST(create_applies_the_umask) {
    CHECK_EQ(umask(027), 022);
    CHECK_OK(creat("a", 0666));
    CHECK_OK(mkdir("d", 0777));
    CHECK_OK(mkfifo("f", 0666));
    CHECK_EQ(mode_of("a"), 0640);
    CHECK_EQ(mode_of("d"), 0750);
    CHECK_EQ(mode_of("f"), 0640);
    umask(0);
    CHECK_OK(creat("b", 0666));
    CHECK_EQ(mode_of("b"), 0666);
    CHECK_EQ(status_of("b").st_uid, geteuid());
}

TEST(a_file_made_read_only_can_be_written_by_its_maker) {
    int fd = CHECK_OK(open("a", O_RDWR | O_CREAT | O_EXCL, 0444));
    CHECK_EQ(write(fd, "abc", 3), 3);
    CHECK_OK(ftruncate(fd, 2));
    CHECK_STR(read_file("a"), "ab");
}

TEST(exclusive_create_follows_no_link) {
    write_file("a", "");
    CHECK_OK(symlink("b", "link"));
    CHECK_ERRNO(open("a", O_CREAT | O_EXCL, 0644), EEXIST);
    CHECK_ERRNO(open("link", O_CREAT | O_EXCL, 0644), EEXIST);
    CHECK_ERRNO(open("link", O_CREAT | O_NOFOLLOW, 0644), ELOOP);
    CHECK_OK(open("link", O_CREAT, 0644));
    CHECK(S_ISREG(status_of("b").st_mode));
}

TEST(only_one_exclusive_create_wins) {
    enum { RIVALS = 4, ROUNDS = 50 };
    int *wins = shared_memory(sizeof *wins);
    pid_t rivals[RIVALS];
    for (int i = 0; i < RIVALS; i++)
        rivals[i] = SPAWN(for (int round = 0; round < ROUNDS; round++) {
            if (open((char[]){'A' + round, 0}, O_CREAT | O_EXCL, 0644) >= 0)
                __atomic_add_fetch(wins, 1, __ATOMIC_RELAXED);
            else
                CHECK_EQ(errno, EEXIST);
        });
    for (int i = 0; i < RIVALS; i++)
        CHECK_EXITS(rivals[i], 0);
    CHECK_EQ(*wins, ROUNDS);
}

TEST(open_refuses_the_wrong_kind) {
    write_file("a", "");
    CHECK_OK(mknod("socket", S_IFSOCK | 0644, 0));
    CHECK_ERRNO(open(".", O_WRONLY), EISDIR);
    CHECK_ERRNO(open(".", O_CREAT, 0644), EISDIR);
    CHECK_ERRNO(open("new/", O_CREAT, 0644), EISDIR);
    CHECK_ERRNO(open("a", O_DIRECTORY), ENOTDIR);
    CHECK_ERRNO(open("socket", O_RDONLY), ENXIO);
    CHECK_ERRNO(open(BAD_POINTER, O_RDONLY), EFAULT);
}

TEST(open_truncates) {
    write_file("a", "abc");
    int reader = CHECK_OK(open("a", O_RDONLY));
    CHECK_OK(open("a", O_WRONLY | O_TRUNC));
    CHECK_EQ(status_at(reader).st_size, 0);
}

TEST(status_flags_outlive_the_open) {
    int fd = CHECK_OK(open("a", O_RDWR | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0644));
    CHECK_EQ(fcntl(fd, F_GETFL) & 077777, O_RDWR | O_APPEND);
    CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

TEST(a_path_descriptor_only_names_a_file) {
    write_file("a", "abc");
    CHECK_OK(symlink("a", "link"));
    int file = CHECK_OK(open("link", O_PATH | O_RDWR | O_TRUNC));
    CHECK_ERRNO(read(file, (char[1]){0}, 1), EBADF);
    CHECK_ERRNO(fchmod(file, 0600), EBADF);
    CHECK_OK(unlink("a"));
    CHECK_EQ(status_at(file).st_size, 3);

    int link = CHECK_OK(open("link", O_PATH | O_NOFOLLOW));
    CHECK(S_ISLNK(status_at(link).st_mode));
    CHECK_EQ(readlinkat(link, "", (char[8]){0}, 8), 1);
}

TEST(an_unlinked_file_stays_usable) {
    int fd = CHECK_OK(open("a", O_RDWR | O_CREAT, 0644));
    CHECK_OK(unlink("a"));
    write_file("a", "other");
    CHECK_EQ(write(fd, "abcd", 4), 4);
    CHECK_OK(ftruncate(fd, 3));
    CHECK_OK(fchmod(fd, 0600));
    CHECK_EQ(status_at(fd).st_nlink, 0);
    CHECK_EQ(status_at(fd).st_mode, S_IFREG | 0600);
    CHECK_STR(read_file(path_of(fd)), "abc");
    CHECK_STR(strrchr(link_target(path_of(fd)), '/'), "/a (deleted)");
    CHECK_ERRNO(linkat(AT_FDCWD, path_of(fd), AT_FDCWD, "b", AT_SYMLINK_FOLLOW), ENOENT);
    CHECK_STR(read_file("a"), "other");
    CHECK_EQ(mode_of("a"), 0644);
}

TEST(an_open_file_follows_a_rename) {
    write_file("a", "abc");
    int fd = CHECK_OK(open("a", O_RDONLY));
    CHECK_OK(mkdir("d", 0755));
    CHECK_OK(rename("a", "d/b"));
    write_file("a", "other");
    CHECK(strstr(link_target(path_of(fd)), "/d/b"));
    write_file(path_of(fd), "new");
    CHECK_STR(read_file("d/b"), "new");
}

TEST(a_nameless_file_is_in_no_listing) {
    int fd = CHECK_OK(open(".", O_TMPFILE | O_RDWR | O_EXCL, 0666));
    CHECK_EQ(write(fd, "abc", 3), 3);
    CHECK_EQ(status_at(fd).st_nlink, 0);
    CHECK_EQ(status_at(fd).st_mode, S_IFREG | 0644);
    CHECK_STR(listing("."), ". .. ");
    CHECK_ERRNO(linkat(AT_FDCWD, path_of(fd), AT_FDCWD, "a", AT_SYMLINK_FOLLOW), ENOENT);
    CHECK_ERRNO(open(".", O_TMPFILE | O_RDONLY, 0666), EINVAL);
}

TEST(a_nameless_file_can_be_given_a_name) {
    char *directory = enter_memory_directory();
    int fd = CHECK_OK(open(".", O_TMPFILE | O_WRONLY, 0644));
    CHECK_EQ(write(fd, "abc", 3), 3);
    CHECK_OK(linkat(AT_FDCWD, path_of(fd), AT_FDCWD, "a", AT_SYMLINK_FOLLOW));
    CHECK_STR(read_file("a"), "abc");
    CHECK_EQ(status_at(fd).st_nlink, 1);
    CHECK_OK(unlink("a"));
    CHECK_OK(rmdir(directory));
}

TEST(truncate_cuts_and_extends) {
    write_file("a", "abcdef");
    CHECK_OK(truncate("a", 2));
    CHECK_OK(truncate("a", 4));
    char bytes[8];
    int fd = CHECK_OK(open("a", O_RDONLY));
    CHECK_EQ(read(fd, bytes, sizeof bytes), 4);
    CHECK_MEM(bytes, "ab\0\0", 4);
    CHECK_ERRNO(ftruncate(fd, 0), EINVAL);
    CHECK_ERRNO(truncate("a", -1), EINVAL);
    CHECK_ERRNO(truncate(".", 0), EISDIR);
}

TEST(times_are_set_exactly_or_left_alone) {
    write_file("a", "");
    CHECK_OK(utimensat(AT_FDCWD, "a", (struct timespec[]){{10, 1}, {20, 2}}, 0));
    CHECK_OK(utimensat(AT_FDCWD, "a", (struct timespec[]){{0, UTIME_OMIT}, {30, 3}}, 0));
    struct stat status = status_of("a");
    CHECK_MEM(&status.st_atim, (&(struct timespec){10, 1}), sizeof status.st_atim);
    CHECK_MEM(&status.st_mtim, (&(struct timespec){30, 3}), sizeof status.st_mtim);

    CHECK_OK(syscall(SYS_utimes, "a", (struct timeval[]){{1, 5}, {2, 6}}));
    CHECK_EQ(status_of("a").st_mtim.tv_nsec, 6000);
    CHECK_OK(syscall(SYS_utime, "a", &(struct utimbuf){7, 8}));
    CHECK_EQ(status_of("a").st_atime, 7);
    CHECK_OK(futimens(CHECK_OK(open("a", O_RDONLY)), NULL));
    CHECK_GT(status_of("a").st_mtime, 1000000000);
    CHECK_ERRNO(utimensat(AT_FDCWD, "a", (struct timespec[]){{0, -1}, {0, 0}}, 0), EINVAL);
}

TEST(a_links_own_times_can_be_set) {
    write_file("a", "");
    CHECK_OK(symlink("a", "link"));
    CHECK_OK(utimensat(AT_FDCWD, "link", (struct timespec[]){{1, 0}, {2, 0}}, AT_SYMLINK_NOFOLLOW));
    CHECK_EQ(status_of("link").st_mtime, 2);
    CHECK_NE(status_of("a").st_mtime, 2);
}

TEST(statx_agrees_with_stat) {
    write_file("a", "abc");
    const char *paths[] = {"a", ".", "/dev/null", "/usr/bin"};
    for (int i = 0; i < COUNT(paths); i++) {
        struct stat old = status_of(paths[i]);
        struct statx new;
        CHECK_OK(statx(AT_FDCWD, paths[i], 0, STATX_BASIC_STATS, &new));
        CHECK_EQ(new.stx_mask &STATX_BASIC_STATS, STATX_BASIC_STATS);
        CHECK_EQ(new.stx_mode, old.st_mode);
        CHECK_EQ(new.stx_ino, old.st_ino);
        CHECK_EQ(new.stx_size, old.st_size);
        CHECK_EQ(new.stx_mtime.tv_nsec, old.st_mtim.tv_nsec);
        CHECK_EQ(makedev(new.stx_dev_major, new.stx_dev_minor), old.st_dev);
        CHECK_EQ(makedev(new.stx_rdev_major, new.stx_rdev_minor), old.st_rdev);
    }
}

TEST(stat_checks_its_arguments) {
    struct stat status;
    int fd = file_with("abc");
    CHECK_OK(fstatat(fd, "", &status, AT_EMPTY_PATH));
    CHECK_EQ(status.st_size, 3);
    CHECK_ERRNO(fstatat(fd, "", &status, 0), ENOENT);
    CHECK_ERRNO(fstatat(AT_FDCWD, ".", &status, 1), EINVAL);
    CHECK_ERRNO(stat(".", BAD_POINTER), EFAULT);
}

TEST(statfs_describes_the_file_system) {
    struct statvfs by_path, by_descriptor;
    CHECK_OK(statvfs(".", &by_path));
    CHECK_OK(fstatvfs(file_with(""), &by_descriptor));
    CHECK_GT(by_path.f_blocks, 0);
    CHECK_EQ(by_path.f_blocks, by_descriptor.f_blocks);
    CHECK_EQ(by_path.f_flag & ST_RDONLY, 0);
}

TEST(files_and_directories_can_be_flushed) {
    int fd = file_with("abc");
    CHECK_OK(fsync(fd));
    CHECK_OK(fsync(open_directory(".")));
    CHECK_ERRNO(syncfs(-1), EBADF);
}

TEST(a_fifo_waits_for_its_other_end) {
    CHECK_OK(mkfifo("fifo", 0644));
    CHECK_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t writer = SPAWN(write_file("fifo", "abc"));
    CHECK_STR(read_file("fifo"), "abc");
    CHECK_EXITS(writer, 0);
}

TEST(a_fifo_that_is_made_non_blocking_never_waits) {
    CHECK_OK(mkfifo("fifo", 0644));
    int fd = CHECK_OK(open("fifo", O_RDWR));
    CHECK_OK(fcntl(fd, F_SETFL, O_NONBLOCK));
    static char bytes[1 << 20];
    CHECK_ERRNO(read(fd, bytes, 1), EAGAIN);
    while (write(fd, bytes, sizeof bytes) > 0) {
    }
    CHECK_EQ(errno, EAGAIN);
    CHECK_GT(read(fd, bytes, sizeof bytes), 0);
}

TEST(a_path_descriptor_does_not_keep_a_fifo_open) {
    CHECK_OK(mkfifo("fifo", 0644));
    int both = CHECK_OK(open("fifo", O_RDWR));
    CHECK_OK(open("fifo", O_PATH));
    int reader = CHECK_OK(open("fifo", O_RDONLY | O_NONBLOCK));
    CHECK_OK(close(both));
    CHECK_EQ(read(reader, (char[1]){0}, 1), 0);
}

static void do_nothing(int signal) {
    (void)signal;
}

TEST(a_signal_interrupts_the_opening_of_a_fifo) {
    CHECK_OK(mkfifo("fifo", 0644));
    CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    pid_t reader = SPAWN(CHECK_ERRNO(open("fifo", O_RDONLY), EINTR));
    wait_until_blocked(reader);
    CHECK_OK(kill(reader, SIGUSR1));
    CHECK_EXITS(reader, 0);
}
