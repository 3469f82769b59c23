// Reading, writing, and the table of descriptors.
#include "test.h"

#include "ready.h"
#include <sys/resource.h>
#include <sys/uio.h>

TEST(append_writes_at_the_end_after_any_seek_from_any_process) {
    write_file("log", "one ");
    int fd = CHECK_OK(open("log", O_RDWR | O_APPEND));
    IN_CHILD(put(open("log", O_WRONLY | O_APPEND), "two "));
    CHECK_EQ(lseek(fd, 1, SEEK_SET), 1);
    put(fd, "three");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 13);
    CHECK_STR(read_file("log"), "one two three");
}

TEST(positioned_transfers_leave_the_offset_alone) {
    int fd = file_with("abcdef");
    char text[4] = "";
    CHECK_EQ(pwrite(fd, "XY", 2, 2), 2);
    CHECK_EQ(pread(fd, text, 3, 1), 3);
    CHECK_STR(text, "bXY");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
    CHECK_ERRNO(pread(fd, text, 1, -1), EINVAL);
    CHECK_ERRNO(pwrite(fd, text, 2, LONG_MAX), EINVAL);
    CHECK_ERRNO(pread(new_pipe(0).read, text, 1, 0), ESPIPE);
}

TEST(vectors_scatter_and_gather) {
    int fd = file_with("");
    CHECK_EQ(writev(fd, (struct iovec[]){{"ab", 2}, {NULL, 0}, {"cde", 3}}, 3), 5);
    char first[2] = "", second[9] = "";
    CHECK_EQ(preadv(fd, (struct iovec[]){{first, 1}, {second, 8}}, 2, 1), 4);
    CHECK_STR(first, "b");
    CHECK_STR(second, "cde");
    CHECK_ERRNO(readv(fd, (struct iovec[]){{first, -1}}, 1), EINVAL);
    CHECK_ERRNO(syscall(SYS_readv, fd, BAD_POINTER, IOV_MAX + 1), EINVAL);
    CHECK_ERRNO(readv(fd, BAD_POINTER, 1), EFAULT);
}

TEST(flags_of_one_transfer) {
    int fd = file_with("abc");
    struct iovec span = {(char[]){"Z"}, 1};
    CHECK_EQ(pwritev2(fd, &span, 1, 0, RWF_APPEND | RWF_DSYNC), 1);
    CHECK_EQ(pwritev2(fd, &span, 1, -1, 0), 1);
    CHECK_STR(take(fd, 9), "bcZ");
    CHECK_ERRNO(pwritev2(fd, &span, 1, 0, 1 << 30), EOPNOTSUPP);
}

TEST(transfers_check_the_access_mode_and_the_buffer) {
    write_file("file", "abc");
    char byte = 0;
    CHECK_ERRNO(read(open("file", O_WRONLY), &byte, 1), EBADF);
    CHECK_ERRNO(write(open("file", O_RDONLY), &byte, 1), EBADF);
    CHECK_ERRNO(read(open("file", O_PATH), &byte, 1), EBADF);
    CHECK_ERRNO(read(-1, &byte, 1), EBADF);
    CHECK_ERRNO(read(open("file", O_RDONLY), BAD_POINTER, 1), EFAULT);
    CHECK_ERRNO(write(open("file", O_WRONLY), BAD_POINTER, 1), EFAULT);
}

TEST(seeking) {
    int fd = file_with("abcdef");
    CHECK_EQ(lseek(fd, -2, SEEK_END), 4);
    CHECK_EQ(unread(fd), 2);
    CHECK_ERRNO(lseek(fd, -5, SEEK_CUR), EINVAL);
    CHECK_ERRNO(lseek(fd, 0, 99), EINVAL);
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 4);
    CHECK_ERRNO(lseek(new_pipe(0).read, 0, SEEK_CUR), ESPIPE);
}

TEST(the_limit_on_file_size_cuts_a_write_short_and_then_signals) {
    int fd = file_with("");
    block(SIGXFSZ);
    CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){PAGE, PAGE}));
    CHECK_EQ(pwrite(fd, "abcdef", 6, PAGE - 4), 4);
    CHECK(!is_pending(SIGXFSZ));
    CHECK_OK(fcntl(fd, F_SETFL, O_APPEND));
    CHECK_ERRNO(write(fd, "g", 1), EFBIG);
    CHECK(is_pending(SIGXFSZ));
    CHECK_ERRNO(fallocate(fd, 0, 0, 2 * PAGE), EFBIG);
}

TEST(fallocate_grows_a_file_and_punches_holes) {
    int fd = file_with("abcdef");
    CHECK_OK(fallocate(fd, 0, 0, PAGE));
    CHECK_OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2));
    CHECK_MEM(take(fd, 7), "a\0\0def\0", 7);
    CHECK_EQ(lseek(fd, 0, SEEK_END), PAGE);
    CHECK_ERRNO(fallocate(fd, 0, 0, 0), EINVAL);
    CHECK_ERRNO(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
    CHECK_ERRNO(fallocate(new_pipe(0).write, 0, 0, 1), ESPIPE);
}

TEST(syncing_and_advice_are_for_files) {
    int fd = file_with("abc"), stream = new_pipe(0).read;
    CHECK_OK(fsync(fd));
    CHECK_OK(fdatasync(fd));
    CHECK_OK(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
    CHECK_EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM), 0);
    CHECK_EQ(posix_fadvise(fd, 0, 0, 99), EINVAL);
    CHECK_ERRNO(fsync(stream), EINVAL);
    CHECK_ERRNO(sync_file_range(stream, 0, 0, 0), ESPIPE);
    CHECK_EQ(posix_fadvise(stream, 0, 0, POSIX_FADV_RANDOM), ESPIPE);
    CHECK_ERRNO(readahead(stream, 0, 1), EINVAL);
}

TEST(a_new_descriptor_is_the_lowest_that_is_free) {
    for (int fd = 3; fd < 8; fd++)
        CHECK_EQ(dup(0), fd);
    CHECK_OK(close(6));
    CHECK_OK(close(4));
    CHECK_EQ(fcntl(0, F_DUPFD, 5), 6);
    CHECK_EQ(dup(0), 4);
    CHECK_EQ(dup(0), 8);
    CHECK_ERRNO(close(9), EBADF);
}

TEST(copies_share_status_flags_but_not_close_on_exec) {
    int fd = file_with(""), copy = CHECK_OK(dup3(fd, 20, O_CLOEXEC));
    CHECK_OK(ioctl(fd, FIONBIO, &(int){1}));
    CHECK_EQ(fcntl(copy, F_GETFL) & (O_ACCMODE | O_NONBLOCK), O_RDWR | O_NONBLOCK);
    CHECK_OK(fcntl(copy, F_SETFL, O_APPEND | O_WRONLY));
    CHECK_EQ(fcntl(fd, F_GETFL) & (O_ACCMODE | O_NONBLOCK | O_APPEND), O_RDWR | O_APPEND);
    CHECK_EQ(fcntl(fd, F_GETFD), 0);
    CHECK_EQ(fcntl(copy, F_GETFD), FD_CLOEXEC);
    CHECK_OK(ioctl(copy, FIONCLEX));
    CHECK_EQ(fcntl(copy, F_GETFD), 0);
}

TEST(dup2_closes_what_it_replaces) {
    struct ends ends = new_pipe(0);
    CHECK_EQ(dup2(ends.write, ends.write), ends.write);
    CHECK_ERRNO(dup3(ends.write, ends.write, 0), EINVAL);
    CHECK_ERRNO(dup2(99, ends.write), EBADF);
    CHECK_EQ(readiness(ends.read), 0);
    CHECK_EQ(dup2(0, ends.write), ends.write);
    CHECK_EQ(readiness(ends.read), POLLHUP);
}

TEST(the_limit_on_descriptors) {
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4}));
    CHECK_ERRNO(pipe((int[2]){0}), EMFILE);
    CHECK_EQ(dup(0), 3);
    CHECK_ERRNO(dup(0), EMFILE);
    CHECK_ERRNO(dup2(0, 4), EBADF);
    CHECK_ERRNO(fcntl(0, F_DUPFD, 4), EINVAL);
}

TEST(an_open_with_no_descriptor_free_changes_nothing) {
    write_file("old", "precious");
    IN_CHILD(CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}));
             CHECK_ERRNO(open("old", O_WRONLY | O_TRUNC), EMFILE);
             CHECK_ERRNO(open("new", O_WRONLY | O_CREAT | O_EXCL, 0644), EMFILE));
    CHECK_STR(read_file("old"), "precious");
    CHECK_ERRNO(access("new", F_OK), ENOENT);
}

static void *open_the_fifo(void *id) {
    *(volatile pid_t *)id = gettid();
    return (void *)(long)open("fifo", O_RDONLY);
}

TEST(an_open_that_waits_has_its_number_already) {
    CHECK_OK(mkfifo("fifo", 0600));
    pthread_t thread;
    volatile pid_t *id = shared_memory(sizeof *id);
    // Looking in /proc takes a descriptor, so another process does it.
    pid_t watcher = SPAWN(EVENTUALLY(*id != 0); wait_until_blocked(*id));
    CHECK_EQ(pthread_create(&thread, NULL, open_the_fifo, (void *)id), 0);
    CHECK_EXITS(watcher, 0);
    CHECK_ERRNO(dup2(0, 3), EBUSY);
    CHECK_EQ(dup(0), 4);
    IN_CHILD(CHECK_EQ(dup(0), 3));
    CHECK_OK(open("fifo", O_WRONLY));
    void *fd;
    CHECK_EQ(pthread_join(thread, &fd), 0);
    CHECK_EQ(fd, 3);
}

TEST(access_mode_3_allows_no_transfer) {
    write_file("a", "text");
    int fd = CHECK_OK(open("a", O_ACCMODE));
    CHECK_ERRNO(read(fd, (char[1]){0}, 1), EBADF);
    CHECK_ERRNO(write(fd, "x", 1), EBADF);
    CHECK_OK(open("new", O_ACCMODE | O_CREAT, 0644));
}

TEST(close_range_closes_or_marks) {
    for (int fd = 3; fd < 8; fd++)
        CHECK_EQ(dup(0), fd);
    CHECK_OK(syscall(SYS_close_range, 4, 5, CLOSE_RANGE_CLOEXEC));
    CHECK_OK(syscall(SYS_close_range, 6, ~0U, 0));
    CHECK_EQ(fcntl(3, F_GETFD), 0);
    CHECK_EQ(fcntl(5, F_GETFD), FD_CLOEXEC);
    CHECK_ERRNO(fcntl(6, F_GETFD), EBADF);
    CHECK_ERRNO(syscall(SYS_close_range, 5, 4, 0), EINVAL);
}

TEST(a_path_descriptor_allows_few_commands) {
    int fd = CHECK_OK(open(".", O_PATH));
    CHECK(fcntl(CHECK_OK(dup(fd)), F_GETFL) & O_PATH);
    CHECK_ERRNO(fcntl(fd, F_SETFL, O_NONBLOCK), EBADF);
    CHECK_ERRNO(ioctl(fd, FIOCLEX), EBADF);
    CHECK_ERRNO(fcntl(0, 9999), EINVAL);
}

TEST(async_signals_the_owner) {
    struct ends ends = new_pipe(0);
    sigset_t set = block(SIGRTMIN);
    block(SIGIO);
    CHECK_OK(fcntl(ends.read, F_SETOWN, getpid()));
    put(ends.write, "a");
    CHECK(!is_pending(SIGIO));
    CHECK_OK(fcntl(ends.read, F_SETFL, O_ASYNC));
    put(ends.write, "b");
    CHECK(is_pending(SIGIO));

    CHECK_OK(fcntl(ends.read, F_SETSIG, SIGRTMIN));
    put(ends.write, "c");
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(&set, &info), SIGRTMIN);
    CHECK_EQ(info.si_code, POLL_IN);
    CHECK_EQ(info.si_fd, ends.read);
    CHECK_OK(ioctl(ends.read, FIOASYNC, &(int){0}));
    put(ends.write, "d");
    CHECK(!is_pending(SIGRTMIN));
}

TEST(the_owner_is_a_thread_a_process_or_a_group) {
    int fd = new_pipe(0).read;
    CHECK_EQ(fcntl(fd, F_GETOWN), 0);
    CHECK_OK(fcntl(fd, F_SETOWN, -getpgrp()));
    struct f_owner_ex owner;
    CHECK_OK(fcntl(fd, F_GETOWN_EX, &owner));
    CHECK_EQ(owner.type, F_OWNER_PGRP);
    CHECK_EQ(owner.pid, getpgrp());
    CHECK_OK(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}));
    CHECK_EQ(fcntl(fd, F_GETOWN), gettid());
    CHECK_ERRNO(fcntl(fd, F_SETOWN, INT_MAX), ESRCH);
    CHECK_ERRNO(fcntl(fd, F_SETSIG, 65), EINVAL);
}
