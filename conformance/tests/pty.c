// Pseudo-terminals and their line discipline. Job control is in job_control.c.
#include "terminal.h"

#include <sys/epoll.h>

static int unread(int fd) {
    int count;
    CHECK_OK(ioctl(fd, FIONREAD, &count));
    return count;
}

// Opening and closing.

TEST(a_slave_cannot_be_opened_until_it_is_unlocked) {
    master = CHECK_OK(posix_openpt(O_RDWR | O_NOCTTY));
    CHECK_ERRNO(open(ptsname(master), O_RDWR | O_NOCTTY), EIO);
    CHECK_OK(unlockpt(master));
    slave = CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    CHECK(isatty(master) && isatty(slave));
    CHECK_STR(ttyname(slave), ptsname(master));
}

TEST(the_master_opens_its_peer) {
    open_terminal();
    int peer = CHECK_OK(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    CHECK_EQ(fcntl(peer, F_GETFD), FD_CLOEXEC);
    CHECK_STR(ttyname(peer), ptsname(master));
    PUT(peer, "a");
    SHOWS("a");
}

TEST(a_slave_belongs_to_its_maker_who_can_change_its_mode) {
    become_ordinary_user();
    open_terminal();
    CHECK_OK(chmod(ptsname(master), 0604));
    struct stat node;
    CHECK_OK(fstat(slave, &node));
    CHECK_EQ(node.st_uid, getuid());
    CHECK_EQ(node.st_mode, S_IFCHR | 0604);
}

TEST(an_exclusive_slave_cannot_be_opened_again) {
    become_ordinary_user();
    open_terminal();
    CHECK_OK(ioctl(slave, TIOCEXCL));
    CHECK_ERRNO(open(ptsname(master), O_RDWR | O_NOCTTY), EBUSY);
    CHECK_OK(ioctl(slave, TIOCNXCL));
    CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
}

TEST(closing_the_master_hangs_up_the_slave) {
    open_terminal();
    char *name = ptsname(master);
    CHECK_OK(close(master));
    READS("");
    CHECK_ERRNO(write(slave, "a", 1), EIO);
    CHECK_ERRNO(tcgetattr(slave, &(struct termios){0}), EIO);
    CHECK(events_of(slave) & POLLHUP);
    CHECK_ERRNO(access(name, F_OK), ENOENT);
}

TEST(closing_the_master_ends_a_blocked_read) {
    open_terminal();
    pid_t reader = SPAWN(close(master); CHECK_ERRNO(read(slave, (char[1]){0}, 1), EIO));
    wait_until_blocked(reader);
    CHECK_OK(close(master));
    CHECK_EXITS(reader, 0);
}

TEST(with_no_slave_left_the_master_reads_the_rest_and_then_fails) {
    open_terminal();
    PUT(slave, "last");
    CHECK_OK(close(slave));
    SHOWS("last");
    CHECK_ERRNO(read(master, (char[1]){0}, 1), EIO);
    CHECK(events_of(master) & POLLHUP);
    slave = CHECK_OK(open(ptsname(master), O_RDWR | O_NOCTTY));
    CHECK_EQ(events_of(master), POLLOUT);
}

CLATHRA_TEST(an_index_is_used_again_once_both_ends_are_closed) {
    for (int round = 0; round < 3; round++) {
        open_terminal();
        CHECK_STR(ptsname(master), "/dev/pts/0");
        CHECK_OK(close(master));
        CHECK_OK(close(slave));
    }
}

// Settings.

TEST(a_new_terminal_has_the_usual_settings) {
    open_terminal();
    struct termios t;
    CHECK_OK(tcgetattr(master, &t));
    CHECK_EQ(t.c_iflag, ICRNL | IXON);
    CHECK_EQ(t.c_oflag, OPOST | ONLCR);
    CHECK_EQ(t.c_cflag & (CSIZE | CREAD | HUPCL), CS8 | CREAD);
    CHECK_EQ(t.c_lflag, ISIG | ICANON | IEXTEN | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE);
    CHECK_MEM(t.c_cc, "\3\34\177\25\4\0\1\0\21\23\32\0\22\17\27\26", 17);
    CHECK_EQ(cfgetospeed(&t), B38400);
}

TEST(termios2_holds_speeds_as_numbers) {
    // The C library's headers and the kernel's cannot both be included.
    struct termios2 {
        unsigned iflag, oflag, cflag, lflag;
        unsigned char line, cc[19];
        unsigned ispeed, ospeed;
    } full;
    open_terminal();
    SET(cfsetspeed(&t, B115200));
    CHECK_OK(ioctl(slave, TCGETS2, &full));
    CHECK_EQ(full.ospeed, 115200);
    full.cflag = (full.cflag & ~(CBAUD | CIBAUD)) | CBAUDEX;
    full.ospeed = 12345;
    CHECK_OK(ioctl(slave, TCSETS2, &full));
    CHECK_OK(ioctl(master, TCGETS2, &full));
    CHECK_EQ(full.ispeed, 12345);
}

TEST(bad_requests_are_refused) {
    open_terminal();
    CHECK_ERRNO(ioctl(slave, TCGETS, BAD_POINTER), EFAULT);
    CHECK_ERRNO(ioctl(slave, TCSETS, BAD_POINTER), EFAULT);
    CHECK_ERRNO(ioctl(slave, TIOCGPTN, &(int){0}), ENOTTY);
    CHECK_ERRNO(tcflush(slave, 99), EINVAL);
    CHECK_ERRNO(tcflow(slave, 99), EINVAL);
    CHECK_ERRNO(write(master, BAD_POINTER, 1), EFAULT);
    CHECK_ERRNO(lseek(slave, 0, SEEK_SET), ESPIPE);
}

// Canonical input.

TEST(a_read_gives_at_most_one_whole_line) {
    open_terminal();
    TYPE("one\rtwo\nthr");
    SHOWS("one\r\ntwo\r\nthr");
    CHECK_EQ(unread(slave), 8);
    CHECK_STR(read_exactly(slave, 1), "o");
    READS("ne\n");
    READS("two\n");
    CHECK_EQ(events_of(slave), POLLOUT);
}

TEST(the_eof_key_ends_a_line_or_the_input) {
    open_terminal();
    TYPE("abc\4\4def\n");
    READS("abc");
    READS("");
    READS("def\n");
    SHOWS("abcdef\r\n");
}

TEST(an_extra_end_of_line_is_kept) {
    open_terminal();
    SET(t.c_cc[VEOL] = ';');
    TYPE("a;b\n");
    READS("a;");
}

TEST(erase_rubs_out_a_character) {
    open_terminal();
    TYPE("\177ab\177\1\177c\n");
    READS("ac\n");
    SHOWS("ab\b \b^A\b \b\b \bc\r\n");
}

TEST(erase_takes_a_whole_utf8_character) {
    open_terminal();
    SET(t.c_iflag |= IUTF8);
    TYPE("a€\177\n");
    READS("a\n");
    SHOWS("a€\b \b\r\n");
}

TEST(erasing_a_tab_goes_back_to_where_it_started) {
    open_terminal();
    PUT(slave, "$ ");
    TYPE("a\tb\t\177\177\177\n");
    READS("a\n");
    SHOWS("$ a\tb\t\b\b\b\b\b\b\b\b \b\b\b\b\b\b\r\n");
}

TEST(word_erase_stops_at_punctuation) {
    open_terminal();
    TYPE("a/b_1  \27\n");
    READS("a/\n");
}

TEST(kill_rubs_out_the_line_or_starts_a_new_one) {
    open_terminal();
    TYPE("ab\25c\n");
    READS("c\n");
    SHOWS("ab\b \b\b \bc\r\n");
    SET(t.c_lflag &= ~ECHOKE);
    TYPE("ab\25c\n");
    READS("c\n");
    SHOWS("ab^U\r\nc\r\n");
}

TEST(a_printing_terminal_shows_what_is_erased) {
    open_terminal();
    SET(t.c_lflag |= ECHOPRT);
    TYPE("abc\177\177d\n");
    SHOWS("abc\\cb/d\r\n");
}

TEST(the_literal_key_quotes_the_next) {
    open_terminal();
    TYPE("\26\3\26\177\26\r\n");
    READS("\3\177\r\n");
    SHOWS("^\b^C^\b^?^\b^M\r\n");
}

TEST(reprint_shows_the_line_again) {
    open_terminal();
    TYPE("ab\22\n");
    READS("ab\n");
    SHOWS("ab^R\r\nab\r\n");
}

TEST(with_echo_off_only_echonl_shows) {
    open_terminal();
    SET(t.c_lflag = (t.c_lflag & ~ECHO) | ECHONL);
    TYPE("secrex\177t\n");
    READS("secret\n");
    SHOWS("\r\n");
}

TEST(an_overlong_line_is_cut_and_can_still_be_ended) {
    open_terminal();
    SET(t.c_lflag &= ~ECHO);
    for (int i = 0; i < 500; i++)
        TYPE("0123456789");
    TYPE("\n");
    char *line = read_once(slave);
    CHECK_EQ(strlen(line), 4096);
    CHECK_EQ(line[4095], '\n');
}

TEST(input_modes_translate) {
    open_terminal();
    SET(t.c_iflag = IGNCR | INLCR | ISTRIP | IUCLC; t.c_cc[VEOL] = ';');
    TYPE("A\r\n\xe2;");
    READS("a\rb;");
}

TEST(the_interrupt_key_drops_the_input_unless_noflsh) {
    open_terminal();
    TYPE("lost\n\3kept\n");
    SHOWS("^Ckept\r\n");
    READS("kept\n");
    SET(t.c_lflag |= NOFLSH);
    TYPE("a\3b\n");
    READS("ab\n");
}

TEST(tcflush_and_tcsaflush_drop_the_input) {
    open_terminal();
    TYPE("a\nb");
    SHOWS("a\r\nb");
    CHECK_OK(tcflush(slave, TCIFLUSH));
    TYPE("c\n");
    SHOWS("c\r\n");
    CHECK_EQ(unread(slave), 2);
    SET(CHECK_OK(tcsetattr(slave, TCSAFLUSH, &t)));
    CHECK_EQ(unread(slave), 0);
}

// Raw input.

TEST(a_change_of_mode_keeps_what_was_typed) {
    open_terminal();
    TYPE("a\nb");
    SHOWS("a\r\nb");
    SET(t.c_lflag &= ~ICANON);
    READS("a\nb");
    TYPE("c");
    SHOWS("c");
    SET(t.c_lflag |= ICANON);
    READS("c");
}

TEST(a_raw_terminal_passes_every_byte_both_ways) {
    open_terminal();
    SET(cfmakeraw(&t));
    char all[256];
    for (int i = 0; i < 256; i++)
        all[i] = i;
    CHECK_EQ(write(master, all, 256), 256);
    CHECK_MEM(read_exactly(slave, 256), all, 256);
    CHECK_EQ(write(slave, all, 256), 256);
    CHECK_MEM(read_exactly(master, 256), all, 256);
}

TEST(vmin_makes_a_read_and_poll_wait_for_enough) {
    open_terminal();
    SET(t.c_lflag &= ~ICANON; t.c_cc[VMIN] = 3);
    TYPE("ab");
    SHOWS("ab");
    CHECK_EQ(events_of(slave), POLLOUT);
    pid_t reader = SPAWN(READS("abc"));
    wait_until_blocked(reader);
    TYPE("c");
    CHECK_EXITS(reader, 0);
}

TEST(vtime_ends_a_read_that_has_too_little) {
    open_terminal();
    SET(cfmakeraw(&t); t.c_cc[VMIN] = 5; t.c_cc[VTIME] = 1);
    TYPE("ab");
    READS("ab");
    SET(t.c_cc[VMIN] = 0);
    READS("");
}

TEST(with_neither_vmin_nor_vtime_a_read_never_waits) {
    open_terminal();
    CHECK_OK(fcntl(slave, F_SETFL, O_NONBLOCK));
    CHECK_ERRNO(read(slave, (char[1]){0}, 1), EAGAIN);
    SET(cfmakeraw(&t); t.c_cc[VMIN] = 0);
    READS("");
}

// Output and flow.

TEST(output_modes_translate) {
    open_terminal();
    SET(t.c_oflag = OPOST | ONLCR | ONOCR | OLCUC | XTABS);
    PUT(slave, "\rab\tc\n\r.");
    SHOWS("AB      C\r\n.");
    SET(t.c_oflag = OPOST | OCRNL);
    PUT(slave, "\r\n");
    SHOWS("\n\n");
}

TEST(more_than_fits_arrives_whole_in_both_directions) {
    enum { SIZE = 1 << 20 };
    open_terminal();
    SET(cfmakeraw(&t));
    char *data = malloc(SIZE);
    for (int i = 0; i < SIZE; i++)
        data[i] = i % 251;
    pid_t typist = SPAWN(CHECK_EQ(write(master, data, SIZE), SIZE));
    pid_t program = SPAWN(CHECK_EQ(write(slave, read_exactly(slave, SIZE), SIZE), SIZE));
    CHECK_MEM(read_exactly(master, SIZE), data, SIZE);
    CHECK_EXITS(typist, 0);
    CHECK_EXITS(program, 0);
}

TEST(the_stop_key_holds_output_until_the_start_key) {
    open_terminal();
    TYPE("\23");
    EVENTUALLY(events_of(slave) == 0);
    pid_t writer = SPAWN(PUT(slave, "held"));
    wait_until_blocked(writer);
    CHECK_EQ(unread(master), 0);
    TYPE("\21");
    SHOWS("held");
    CHECK_EXITS(writer, 0);
}

TEST(tcflow_stops_output_and_sends_the_flow_keys) {
    open_terminal();
    CHECK_OK(fcntl(slave, F_SETFL, O_NONBLOCK));
    CHECK_OK(tcflow(slave, TCOOFF));
    CHECK_ERRNO(write(slave, "a", 1), EAGAIN);
    CHECK_OK(tcflow(slave, TCOON));
    CHECK_OK(tcflow(slave, TCIOFF));
    SHOWS("\23");
}

TEST(packet_mode_marks_data_and_reports_changes) {
    open_terminal();
    CHECK_OK(ioctl(master, TIOCPKT, &(int){1}));
    PUT(slave, "ab");
    CHECK_MEM(read_once(master), "\0ab", 4);
    CHECK_OK(tcflush(slave, TCIOFLUSH));
    SET(t.c_iflag &= ~IXON);
    CHECK(events_of(master) & POLLPRI);
    CHECK_EQ(*read_once(master), TIOCPKT_FLUSHREAD | TIOCPKT_FLUSHWRITE | TIOCPKT_NOSTOP);
    CHECK_EQ(events_of(master), POLLOUT);
}

TEST(epoll_hears_of_output_and_of_the_last_close) {
    open_terminal();
    int epoll = CHECK_OK(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    CHECK_OK(epoll_ctl(epoll, EPOLL_CTL_ADD, master, &event));
    PUT(slave, "a");
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    SHOWS("a");
    CHECK_OK(close(slave));
    CHECK_EQ(epoll_wait(epoll, &event, 1, -1), 1);
    CHECK_EQ(event.events, EPOLLHUP);
}

static void do_nothing(int signal) {
    (void)signal;
}

// The terminal drops what does not fit in a line, so this write never has to wait.
TEST(a_signal_ends_a_write_of_an_endless_line) {
    size_t size = 1L << 30;
    char *zeros = CHECK_OK(mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    open_terminal();
    SET(t.c_lflag &= ~ECHO);
    CHECK_OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    ualarm(10000, 10000);
    CHECK_LT(write(master, zeros, size), size);
}
