// Signals about a directory: `F_NOTIFY`.
#include "signals.h"

static int asking_for(unsigned notices) {
    hold(SIGIO);
    int fd = CHECK_OK(open(".", O_DIRECTORY));
    CHECK_OK(fcntl(fd, F_NOTIFY, notices));
    return fd;
}

static bool was_told(void) {
    return has_arrived(SIGIO) && take(SIGIO).si_signo == SIGIO;
}

TEST(each_notice_tells_of_its_own_kind_of_change) {
    const unsigned notices[] = {DN_CREATE, DN_MODIFY, DN_ACCESS, DN_ATTRIB, DN_DELETE};
    for (int i = 0; i < COUNT(notices); i++) {
        int directory = asking_for(notices[i] | DN_MULTISHOT);
        int fd = CHECK_OK(open("a", O_RDWR | O_CREAT, 0644));
        CHECK_EQ(was_told(), notices[i] == DN_CREATE);
        CHECK_EQ(write(fd, "x", 1), 1);
        CHECK_EQ(was_told(), notices[i] == DN_MODIFY);
        CHECK_EQ(pread(fd, (char[1]){0}, 1, 0), 1);
        CHECK_EQ(was_told(), notices[i] == DN_ACCESS);
        CHECK_OK(fchmod(fd, 0600));
        CHECK_EQ(was_told(), notices[i] == DN_ATTRIB);
        CHECK_OK(close(fd));
        CHECK_OK(unlink("a"));
        CHECK_EQ(was_told(), notices[i] == DN_DELETE);
        CHECK_OK(close(directory));
    }
}

TEST(only_a_move_within_the_directory_is_a_rename) {
    CHECK_OK(mkdir("inner", 0755));
    write_file("a", "");
    asking_for(DN_RENAME | DN_MULTISHOT);
    CHECK_OK(rename("a", "b"));
    CHECK(was_told());
    CHECK_OK(rename("b", "inner/b"));
    CHECK(!was_told());
}

TEST(a_request_is_good_for_one_signal_unless_it_is_widened) {
    int fd = asking_for(DN_CREATE);
    write_file("a", "");
    CHECK(was_told());
    write_file("b", "");
    CHECK(!was_told());
    CHECK_OK(fcntl(fd, F_NOTIFY, DN_CREATE));
    CHECK_OK(fcntl(fd, F_NOTIFY, DN_DELETE | DN_MULTISHOT));
    CHECK_OK(unlink("a"));
    CHECK(was_told());
    write_file("c", "");
    CHECK(was_told());
}

TEST(asking_for_nothing_ends_a_request) {
    CHECK_OK(fcntl(asking_for(DN_CREATE | DN_MULTISHOT), F_NOTIFY, 0));
    write_file("a", "");
    CHECK(!was_told());
}

TEST(a_request_ends_when_its_own_process_closes_the_directory) {
    int fd = asking_for(DN_CREATE | DN_MULTISHOT);
    IN_CHILD(CHECK_OK(close(fd)); write_file("a", ""));
    CHECK(was_told());
    CHECK_OK(close(dup(fd)));
    write_file("b", "");
    CHECK(!was_told());
}

TEST(a_chosen_signal_names_the_descriptor) {
    int fd = asking_for(DN_CREATE);
    hold(SIGRTMIN);
    CHECK_OK(fcntl(fd, F_SETSIG, SIGRTMIN));
    write_file("a", "");
    siginfo_t info = take(SIGRTMIN);
    CHECK_EQ(info.si_code, POLL_MSG);
    CHECK_EQ(info.si_fd, fd);
}

TEST(only_a_directory_gives_notices) {
    CHECK_ERRNO(fcntl(file_with(""), F_NOTIFY, DN_MODIFY), ENOTDIR);
}
