// Pipes and FIFOs.
#include "test.h"

#include "ready.h"

TEST(bytes_arrive_in_order_and_then_the_end) {
    struct ends ends = new_pipe(0);
    put(ends.write, "abc");
    put(ends.write, "def");
    CHECK_EQ(unread(ends.read), 6);
    CHECK_STR(take(ends.read, 4), "abcd");
    CHECK_OK(close(ends.write));
    CHECK_EQ(readiness(ends.read), POLLIN | POLLHUP);
    CHECK_STR(take(ends.read, 4), "ef");
    CHECK_STR(take(ends.read, 4), "");
}

TEST(a_write_with_no_reader_signals) {
    struct ends ends = new_pipe(0);
    CHECK_OK(close(ends.read));
    CHECK_EQ(readiness(ends.write), POLLOUT | POLLERR);
    CHECK_KILLED(SPAWN(put(ends.write, "a")), SIGPIPE);
    signal(SIGPIPE, SIG_IGN);
    CHECK_ERRNO(write(ends.write, "a", 1), EPIPE);
    CHECK_EQ(write(ends.write, "", 0), 0);
}

TEST(a_long_write_waits_until_it_is_all_taken) {
    static unsigned char bytes[1 << 20];
    struct ends ends = new_pipe(0);
    pid_t writer = SPAWN(for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = i % 251;
                         CHECK_EQ(write(ends.write, bytes, sizeof bytes), sizeof bytes));
    CHECK_OK(close(ends.write));
    long total = 0;
    for (long count; (count = CHECK_OK(read(ends.read, bytes, 7001))); total += count)
        for (long i = 0; i < count; i++)
            CHECK_EQ(bytes[i], (total + i) % 251);
    CHECK_EQ(total, sizeof bytes);
    CHECK_EXITS(writer, 0);
}

TEST(short_writes_of_several_processes_do_not_mix) {
    enum { WRITERS = 3, RECORDS = 200, SIZE = PIPE_BUF - 97 };
    struct ends ends = new_pipe(0);
    char record[SIZE];
    for (int writer = 0; writer < WRITERS; writer++) {
        memset(record, 'a' + writer, SIZE);
        SPAWN(for (int i = 0; i < RECORDS; i++) CHECK_EQ(write(ends.write, record, SIZE), SIZE));
    }
    for (int i = 0; i < WRITERS * RECORDS; i++) {
        CHECK_EQ(read(ends.read, record, SIZE), SIZE);
        CHECK_MEM(record, record + 1, SIZE - 1);
    }
}

TEST(a_nonblocking_write_is_whole_if_short_and_partial_if_long) {
    static char bytes[2 * PAGE];
    struct ends ends = new_pipe(O_NONBLOCK);
    CHECK_ERRNO(read(ends.read, bytes, 1), EAGAIN);
    CHECK_EQ(fill(ends.write), 16 * PAGE);
    CHECK_EQ(read(ends.read, bytes, 100), 100);
    CHECK_EQ(readiness(ends.write), 0);
    CHECK_ERRNO(write(ends.write, bytes, 101), EAGAIN);
    CHECK_EQ(read(ends.read, bytes, PAGE - 100), PAGE - 100);
    CHECK_EQ(readiness(ends.write), POLLOUT);
    CHECK_EQ(write(ends.write, bytes, 2 * PAGE), PAGE);
}

TEST(a_signal_cuts_a_waiting_write_short) {
    static char bytes[32 * PAGE];
    struct ends ends = new_pipe(0);
    catch_signal(SIGUSR1);
    ONCE_ASLEEP(EVENTUALLY(unread(ends.read) > 0); kill(getppid(), SIGUSR1));
    CHECK_EQ(write(ends.write, bytes, sizeof bytes), 16 * PAGE);
}

TEST(the_capacity_can_be_set) {
    become_ordinary_user();
    struct ends ends = new_pipe(O_NONBLOCK);
    CHECK_EQ(fcntl(ends.read, F_GETPIPE_SZ), 16 * PAGE);
    CHECK_EQ(fcntl(ends.write, F_SETPIPE_SZ, 0), PAGE);
    CHECK_EQ(fcntl(ends.write, F_SETPIPE_SZ, 3 * PAGE), 4 * PAGE);
    CHECK_EQ(fill(ends.write), 4 * PAGE);
    CHECK_ERRNO(fcntl(ends.write, F_SETPIPE_SZ, PAGE), EBUSY);
    CHECK_ERRNO(fcntl(ends.write, F_SETPIPE_SZ, 1 << 30), EPERM);
    CHECK_ERRNO(fcntl(file_with(""), F_GETPIPE_SZ), EBADF);
}

TEST(packets_keep_their_bounds) {
    struct ends ends = new_pipe(O_DIRECT | O_NONBLOCK);
    put(ends.write, "first");
    put(ends.write, "second");
    put(ends.write, "third");
    CHECK_STR(take(ends.read, 99), "first");
    CHECK_STR(take(ends.read, 3), "sec");
    CHECK_STR(take(ends.read, 99), "third");
    for (int i = 0; i < 16; i++)
        put(ends.write, "a");
    CHECK_ERRNO(write(ends.write, "a", 1), EAGAIN);
}

TEST(a_bad_pointer_loses_nothing) {
    CHECK_ERRNO(pipe(BAD_POINTER), EFAULT);
    CHECK_ERRNO(pipe2((int[2]){0}, O_APPEND), EINVAL);
    struct ends ends = new_pipe(0);
    CHECK_EQ(ends.read, 3);
    put(ends.write, "abc");
    CHECK_ERRNO(write(ends.write, BAD_POINTER, 1), EFAULT);
    CHECK_ERRNO(read(ends.read, BAD_POINTER, 1), EFAULT);
    CHECK_STR(take(ends.read, 9), "abc");
}

TEST(a_pipe_can_be_opened_again_through_proc) {
    struct ends ends = new_pipe(0);
    put(ends.write, "abc");
    CHECK_OK(close(ends.write));
    CHECK_EQ(ends.read, 3);
    int reader = CHECK_OK(open("/proc/self/fd/3", O_RDONLY));
    put(CHECK_OK(open("/proc/self/fd/3", O_WRONLY)), "def");
    CHECK_STR(take(reader, 9), "abcdef");
}

TEST(opening_a_fifo_waits_for_the_other_end) {
    CHECK_OK(mkfifo("fifo", 0600));
    CHECK_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    pid_t writer = ONCE_ASLEEP(write_file("fifo", "to the reader"));
    CHECK_STR(read_file("fifo"), "to the reader");
    CHECK_EXITS(writer, 0);
    pid_t reader = ONCE_ASLEEP(CHECK_STR(read_file("fifo"), "from the writer"));
    write_file("fifo", "from the writer");
    CHECK_EXITS(reader, 0);
}

TEST(a_fifo_hangs_up_only_after_a_writer_has_left) {
    CHECK_OK(mkfifo("fifo", 0600));
    int reader = CHECK_OK(open("fifo", O_RDONLY | O_NONBLOCK));
    CHECK_EQ(readiness(reader), 0);
    write_file("fifo", "");
    CHECK_EQ(readiness(reader), POLLHUP);
}

TEST(a_fifo_forgets_its_bytes_when_nobody_has_it_open) {
    CHECK_OK(mkfifo("fifo", 0600));
    int both = CHECK_OK(open("fifo", O_RDWR));
    put(both, "abc");
    CHECK_OK(close(both));
    CHECK_EQ(unread(open("fifo", O_RDWR)), 0);
}

TEST(an_offset_is_refused_before_the_wrong_end_is) {
    int ends[2];
    CHECK_OK(pipe(ends));
    CHECK_ERRNO(pwrite(ends[0], "x", 1, 0), ESPIPE);
    CHECK_ERRNO(pread(ends[1], (char[1]){0}, 1, 0), ESPIPE);
}
