// sendfile, splice, tee, vmsplice and copy_file_range.
#include "test.h"

#include "ready.h"
#include <sys/sendfile.h>
#include <sys/uio.h>

static char *contents(int fd) {
    CHECK_OK(lseek(fd, 0, SEEK_SET));
    return read_all(fd);
}

static char *long_text(size_t length) {
    char *text = calloc(length + 1, 1);
    for (size_t i = 0; i < length; i++)
        text[i] = 'a' + i % 23;
    return text;
}

TEST(sendfile_moves_the_offset_or_else_the_position) {
    int input = file_with("abcdef"), output = file_with("");
    off_t offset = 4;
    CHECK_EQ(sendfile(output, input, &offset, 99), 2);
    CHECK_EQ(offset, 6);
    CHECK_EQ(sendfile(output, input, NULL, 3), 3);
    CHECK_EQ(lseek(input, 0, SEEK_CUR), 3);
    CHECK_STR(contents(output), "efabc");
}

TEST(sendfile_loses_nothing_when_the_output_takes_part) {
    enum { LENGTH = 300000 };
    char *text = long_text(LENGTH), *received = calloc(LENGTH + 1, 1);
    struct ends fifo = new_fifo("fifo");
    int input = file_with(text);
    for (long total = 0; total < LENGTH;) {
        long count = CHECK_OK(sendfile(fifo.write, input, NULL, LENGTH));
        CHECK_EQ(read(fifo.read, received + total, LENGTH - total), count);
        CHECK_EQ(lseek(input, 0, SEEK_CUR), total += count);
    }
    CHECK_MEM(received, text, LENGTH);
}

TEST(sendfile_refuses_bad_files) {
    int file = file_with("abc");
    struct ends ends = new_pipe(0);
    CHECK_ERRNO(sendfile(ends.read, file, NULL, 1), EBADF);
    CHECK_ERRNO(sendfile(file, ends.read, &(off_t){0}, 1), ESPIPE);
    CHECK_ERRNO(sendfile(ends.write, file, &(off_t){-1}, 1), EINVAL);
    CHECK_ERRNO(sendfile(open("log", O_CREAT | O_WRONLY | O_APPEND, 0600), file, NULL, 1), EINVAL);
}

TEST(splice_goes_from_a_file_through_pipes_to_a_file) {
    int input = file_with("abcdef"), output = file_with("....");
    struct ends first = new_pipe(0), second = new_pipe(0);
    off_t from = 1, to = 2;
    CHECK_EQ(splice(input, &from, first.write, NULL, 4, 0), 4);
    CHECK_EQ(splice(first.read, NULL, second.write, NULL, 3, 0), 3);
    CHECK_EQ(splice(second.read, NULL, output, &to, 99, 0), 3);
    CHECK(from == 5 && to == 5);
    CHECK_STR(contents(output), "..bcd");
    CHECK_STR(take(first.read, 9), "e");
}

TEST(splice_leaves_in_the_pipe_what_the_output_does_not_take) {
    struct ends input = new_pipe(O_NONBLOCK), output = new_pipe(0);
    CHECK_OK(fcntl(output.write, F_SETPIPE_SZ, PAGE));
    long total = fill(input.write);
    CHECK_EQ(splice(input.read, NULL, output.write, NULL, total, 0), PAGE);
    CHECK_ERRNO(splice(input.read, NULL, output.write, NULL, total, 0), EAGAIN);
    CHECK_EQ(unread(input.read), total - PAGE);
}

TEST(splice_waits_for_input_and_for_room) {
    static char page[PAGE];
    struct ends input = new_pipe(0), output = new_pipe(0);
    CHECK_OK(fcntl(output.write, F_SETPIPE_SZ, PAGE));
    CHECK_ERRNO(splice(input.read, NULL, output.write, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    ONCE_ASLEEP(CHECK_EQ(write(input.write, page, PAGE), PAGE); put(input.write, "end"));
    CHECK_EQ(splice(input.read, NULL, output.write, NULL, PAGE, 0), PAGE);
    ONCE_ASLEEP(CHECK_EQ(read(output.read, page, PAGE), PAGE));
    CHECK_EQ(splice(input.read, NULL, output.write, NULL, PAGE, 0), 3);
    CHECK_OK(close(input.write));
    CHECK_STR(take(output.read, 9), "end");
    CHECK_EQ(splice(input.read, NULL, output.write, NULL, PAGE, 0), 0);
}

TEST(splice_refuses_bad_files) {
    int file = file_with("abc");
    struct ends ends = new_pipe(0);
    CHECK_ERRNO(splice(file, NULL, file_with(""), NULL, 1, 0), EINVAL);
    CHECK_ERRNO(splice(ends.read, NULL, ends.write, NULL, 1, 0), EINVAL);
    CHECK_ERRNO(splice(ends.read, &(off_t){0}, file, NULL, 1, 0), ESPIPE);
    CHECK_OK(close(ends.read));
    CHECK_KILLED(SPAWN(splice(file, NULL, ends.write, NULL, 1, 0)), SIGPIPE);
}

TEST(tee_copies_and_takes_nothing) {
    struct ends input = new_pipe(0), output = new_pipe(0);
    put(input.write, "abcdef");
    CHECK_EQ(tee(input.read, output.write, 4, 0), 4);
    CHECK_STR(take(output.read, 9), "abcd");
    CHECK_STR(take(input.read, 9), "abcdef");
    CHECK_ERRNO(tee(input.read, file_with(""), 1, 0), EINVAL);
}

TEST(vmsplice_goes_both_ways) {
    struct ends ends = new_pipe(0);
    char text[9] = "";
    CHECK_EQ(vmsplice(ends.write, (struct iovec[]){{"ab", 2}, {"cd", 2}}, 2, 0), 4);
    CHECK_EQ(vmsplice(ends.read, &(struct iovec){text, 8}, 1, 0), 4);
    CHECK_STR(text, "abcd");
    CHECK_ERRNO(vmsplice(file_with(""), &(struct iovec){text, 1}, 1, 0), EBADF);
}

TEST(copy_file_range_copies_up_to_the_end) {
    enum { LENGTH = 300000 };
    char *text = long_text(LENGTH);
    int input = file_with(text), output = file_with("");
    off_t from = 10;
    CHECK_EQ(copy_file_range(input, &from, output, NULL, SSIZE_MAX, 0), LENGTH - 10);
    CHECK_EQ(copy_file_range(input, &from, output, NULL, 1, 0), 0);
    CHECK_EQ(lseek(input, 0, SEEK_CUR), 0);
    CHECK(strcmp(contents(output), text + 10) == 0);
}

// Linux may refuse at once. It never does once it has begun.
CLATHRA_TEST(copy_file_range_between_mounts_ends_with_zero) {
    int input = file_with("abcdef"), output = CHECK_OK(memfd_create("copy", 0));
    CHECK_EQ(copy_file_range(input, NULL, output, NULL, SSIZE_MAX, 0), 6);
    CHECK_EQ(copy_file_range(input, NULL, output, NULL, SSIZE_MAX, 0), 0);
    CHECK_EQ(copy_file_range(file_with(""), NULL, output, NULL, SSIZE_MAX, 0), 0);
}

TEST(copy_file_range_does_not_take_a_file_in_proc_to_be_empty) {
    int input = CHECK_OK(open("/proc/self/status", O_RDONLY));
    CHECK_ERRNO(copy_file_range(input, NULL, file_with(""), NULL, SSIZE_MAX, 0), EXDEV);
}

TEST(copy_file_range_refuses_overlaps_and_other_kinds_of_file) {
    int file = file_with("abcdef");
    CHECK_ERRNO(copy_file_range(file, &(off_t){0}, file, &(off_t){2}, 3, 0), EINVAL);
    CHECK_EQ(copy_file_range(file, &(off_t){0}, file, &(off_t){3}, 3, 0), 3);
    CHECK_STR(contents(file), "abcabc");
    CHECK_ERRNO(copy_file_range(file, NULL, new_pipe(0).write, NULL, 1, 0), EINVAL);
    CHECK_ERRNO(copy_file_range(open(".", O_RDONLY), NULL, file, NULL, 1, 0), EISDIR);
}
