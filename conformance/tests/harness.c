// The harness itself: a test starts as test.h promises, and a failure cannot go unseen.
#include "test.h"

// Runs a check that should fail in a child whose failure does not count against this test.
#define CHECK_FAILS(...)                                                                           \
    CHECK_EXITS(SPAWN(test_failed = NULL; close(STDERR_FILENO); __VA_ARGS__), 1)

TEST(a_test_starts_in_an_empty_directory) {
    DIR *directory = opendir(".");
    int entries = 0;
    while (readdir(directory))
        entries++;
    CHECK_EQ(entries, 2);
}

TEST(a_test_starts_with_three_descriptors_and_its_own_group) {
    CHECK_EQ(file_with(""), 3);
    CHECK_EQ(getpgrp(), getpid());
}

TEST(false_checks_fail) {
    CHECK_FAILS(CHECK(false));
    CHECK_FAILS(CHECK_EQ(1, 2));
    CHECK_FAILS(CHECK_STR("a", "b"));
    CHECK_FAILS(CHECK_OK(close(-1)));
    CHECK_FAILS(CHECK_ERRNO(close(-1), EINVAL));
    CHECK_FAILS(CHECK_ERRNO(getpid(), EBADF));
    CHECK_FAILS(IN_CHILD(raise(SIGKILL)));
}

TEST(a_failure_in_a_child_is_recorded) {
    volatile bool *failed = shared_memory(1);
    wait_for(SPAWN(test_failed = failed; close(STDERR_FILENO); CHECK(false)));
    CHECK(*failed);
}

ROOT_TEST(a_root_test_runs_as_root) {
    CHECK_EQ(geteuid(), 0);
    become_ordinary_user();
    CHECK_EQ(geteuid(), 65534);
}
