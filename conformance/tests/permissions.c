// Permission bits and owners.
#include "file_system.h"

enum { SOMEONE = 1234, OTHERS = 4321 };

// Acts as a user who owns nothing yet, or with 0 as root again.
static void act_as(uid_t user) {
    CHECK_OK(seteuid(0));
    CHECK_OK(setegid(user));
    CHECK_OK(seteuid(user));
}

TEST(mode_bits_limit_what_a_user_can_do) {
    CHECK_OK(mkdir("fixed", 0755));
    CHECK_OK(mkdir("closed", 0755));
    CHECK_OK(mkdir("unlisted", 0311));
    write_file("fixed/a", "");
    write_file("closed/a", "");
    CHECK_OK(creat("read-only", 0444));
    CHECK_OK(creat("secret", 0));
    CHECK_OK(chmod("fixed", 0555));
    CHECK_OK(chmod("closed", 0644));
    IN_CHILD({
        become_ordinary_user();
        CHECK_ERRNO(open("secret", O_RDONLY), EACCES);
        CHECK_ERRNO(open("read-only", O_WRONLY), EACCES);
        CHECK_ERRNO(open("read-only", O_RDONLY | O_TRUNC), EACCES);
        CHECK_ERRNO(truncate("read-only", 0), EACCES);
        CHECK_ERRNO(access("read-only", W_OK), EACCES);
        CHECK_ERRNO(open("unlisted", O_RDONLY), EACCES);
        CHECK_ERRNO(creat("fixed/b", 0644), EACCES);
        CHECK_ERRNO(mkdir("fixed/a", 0755), EEXIST);
        CHECK_ERRNO(unlink("fixed/a"), EACCES);
        CHECK_ERRNO(rename("fixed/a", "b"), EACCES);
        CHECK_ERRNO(access("closed/a", F_OK), EACCES);
        CHECK_ERRNO(chdir("closed"), EACCES);
        CHECK_ERRNO(chroot("."), EPERM);
        CHECK_ERRNO(mknod("device", S_IFCHR | 0644, 0x103), EPERM);
        CHECK_OK(open("secret", O_PATH));
    });
    const char *directories[] = {"fixed", "closed", "unlisted"};
    for (int i = 0; i < COUNT(directories); i++)
        CHECK_OK(chmod(directories[i], 0755));
}

TEST(dots_need_the_right_to_search) {
    CHECK_OK(mkdir("closed", 0600));
    int closed = CHECK_OK(open("closed", O_RDONLY));
    IN_CHILD({
        become_ordinary_user();
        CHECK_ERRNO(openat(closed, ".", O_PATH), EACCES);
        CHECK_ERRNO(openat(closed, "..", O_PATH), EACCES);
        CHECK_ERRNO(stat("closed/.", &(struct stat){0}), EACCES);
        CHECK_ERRNO(stat("closed/../closed", &(struct stat){0}), EACCES);
        CHECK_OK(stat("closed/", &(struct stat){0}));
    });
}

TEST(an_open_directory_needs_no_right_to_its_parent) {
    CHECK(mkdir("closed", 0755) == 0 && mkdir("closed/inner", 0755) == 0);
    int inner = CHECK_OK(open("closed/inner", O_PATH));
    CHECK_OK(chmod("closed", 0));
    IN_CHILD(become_ordinary_user(); CHECK_OK(fchdir(inner)); CHECK_OK(access(".", X_OK)));
}

TEST(even_root_executes_only_what_someone_may) {
    write_file("a", "");
    CHECK_ERRNO(access("a", X_OK), EACCES);
    CHECK_OK(chmod("a", 0755));
    CHECK_OK(access("a", R_OK | W_OK | X_OK));
    CHECK_ERRNO(access("a", 8), EINVAL);
}

TEST(an_owner_can_name_itself_in_chown) {
    write_file("a", "");
    CHECK_OK(chown("a", geteuid(), getegid()));
    CHECK_OK(chown("a", -1, -1));
    CHECK_EQ(status_of("a").st_gid, getegid());
}

ROOT_TEST(only_an_owner_changes_metadata) {
    write_file("a", "");
    CHECK_OK(chmod(".", 0755));
    act_as(SOMEONE);
    CHECK_ERRNO(chmod("a", 0666), EPERM);
    CHECK_ERRNO(chown("a", SOMEONE, -1), EPERM);
    CHECK_ERRNO(open("a", O_RDONLY | O_NOATIME), EPERM);
    CHECK_ERRNO(utimensat(AT_FDCWD, "a", NULL, 0), EACCES);
    act_as(0);
    CHECK_OK(chmod("a", 0666));
    act_as(SOMEONE);
    CHECK_OK(utimensat(AT_FDCWD, "a", NULL, 0));
    CHECK_ERRNO(utimensat(AT_FDCWD, "a", (struct timespec[2]){0}, 0), EPERM);
}

ROOT_TEST(access_judges_the_real_user) {
    CHECK_OK(creat("a", 0600));
    CHECK_OK(chmod(".", 0755));
    act_as(SOMEONE);
    CHECK_OK(access("a", W_OK));
    CHECK_ERRNO(faccessat(AT_FDCWD, "a", W_OK, AT_EACCESS), EACCES);
}

ROOT_TEST(a_sticky_directory_guards_others_files) {
    write_file("a", "");
    CHECK_OK(chmod(".", 01777));
    act_as(SOMEONE);
    CHECK_ERRNO(unlink("a"), EPERM);
    CHECK_ERRNO(rename("a", "b"), EPERM);
    act_as(0);
    CHECK_OK(chmod(".", 0777));
    act_as(SOMEONE);
    CHECK_OK(unlink("a"));
}

ROOT_TEST(a_set_group_id_directory_passes_on_its_group) {
    char *directory = enter_memory_directory();
    CHECK_OK(chown(".", 0, OTHERS));
    CHECK_OK(chmod(".", 02777));
    act_as(SOMEONE);
    CHECK_OK(mkdir("d", 0755));
    CHECK_OK(creat("a", 02755));
    CHECK_EQ(status_of("a").st_uid, SOMEONE);
    CHECK_EQ(status_of("a").st_gid, OTHERS);
    CHECK_EQ(mode_of("a"), 0755);
    CHECK_EQ(mode_of("d"), 02755);
    CHECK_OK(chmod("a", 02700));
    CHECK_EQ(mode_of("a"), 0700);
    act_as(0);
    CHECK_OK(unlink("a"));
    CHECK_OK(rmdir("d"));
    CHECK_OK(rmdir(directory));
}

ROOT_TEST(chown_clears_the_set_id_bits) {
    char *directory = enter_memory_directory();
    CHECK_OK(creat("a", 06755));
    CHECK_OK(symlink("a", "link"));
    CHECK_OK(lchown("link", OTHERS, -1));
    CHECK_EQ(mode_of("a"), 06755);
    CHECK_OK(chown("link", SOMEONE, OTHERS));
    CHECK_EQ(mode_of("a"), 0755);
    CHECK_EQ(status_of("link").st_uid, OTHERS);
    act_as(SOMEONE);
    CHECK_OK(chown("a", -1, SOMEONE));
    CHECK_ERRNO(chown("a", -1, OTHERS), EPERM);
    act_as(0);
    CHECK_OK(unlink("a"));
    CHECK_OK(unlink("link"));
    CHECK_OK(rmdir(directory));
}
