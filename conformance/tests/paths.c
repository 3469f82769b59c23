// Resolving paths, and making, removing and moving names.
#include "file_system.h"

#include <linux/openat2.h>

static int open_resolving(int at, const char *path, uint64_t resolve) {
    struct open_how how = {.resolve = resolve};
    return syscall(SYS_openat2, at, path, &how, sizeof how);
}

TEST(a_bad_path_says_what_is_wrong) {
    write_file("a", "");
    static char long_name[NAME_MAX + 2], long_path[PATH_MAX + 1];
    memset(long_name, 'x', NAME_MAX + 1);
    memset(long_path, '/', PATH_MAX);
    CHECK_ERRNO(access("", F_OK), ENOENT);
    CHECK_ERRNO(access("missing/..", F_OK), ENOENT);
    CHECK_ERRNO(access("a/", F_OK), ENOTDIR);
    CHECK_ERRNO(access("a/..", F_OK), ENOTDIR);
    CHECK_ERRNO(access(long_name, F_OK), ENAMETOOLONG);
    CHECK_ERRNO(mkdir(long_name, 0755), ENAMETOOLONG);
    CHECK_ERRNO(access(long_path, F_OK), ENAMETOOLONG);
    CHECK_ERRNO(openat(-1, "a", O_RDONLY), EBADF);
    CHECK_ERRNO(openat(file_with(""), "a", O_RDONLY), ENOTDIR);
    CHECK_OK(openat(-1, "/", O_RDONLY));
}

TEST(dot_dot_after_a_link_is_the_targets_parent) {
    CHECK_OK(mkdir("a", 0755));
    CHECK_OK(mkdir("a/b", 0755));
    CHECK_OK(symlink("a/b", "link"));
    CHECK_EQ(status_of("link/..").st_ino, status_of("a").st_ino);
    CHECK_EQ(status_of("link/").st_ino, status_of("a/b").st_ino);
    CHECK_EQ(status_of("/../..").st_ino, status_of("/").st_ino);
}

TEST(forty_links_are_followed_and_no_more) {
    write_file("0", "end");
    for (char link = 1; link <= 41; link++)
        CHECK_OK(symlink((char[]){'0' + link - 1, 0}, (char[]){'0' + link, 0}));
    CHECK_STR(read_file((char[]){'0' + 40, 0}), "end");
    CHECK_ERRNO(open((char[]){'0' + 41, 0}, O_RDONLY), ELOOP);
    CHECK_ERRNO(open((char[]){'0' + 41, 0}, O_CREAT, 0644), ELOOP);
}

TEST(readlink_cuts_and_does_not_terminate) {
    CHECK_OK(symlink("target", "link"));
    char bytes[] = "------";
    CHECK_EQ(readlink("link", bytes, 3), 3);
    CHECK_STR(bytes, "tar---");
    CHECK_EQ(status_of("link").st_size, 6);
    CHECK_ERRNO(readlink(".", bytes, 3), EINVAL);
    CHECK_ERRNO(symlink("", "empty"), ENOENT);
}

TEST(link_then_unlink_moves_a_file) {
    write_file("a", "abc");
    ino_t inode = status_of("a").st_ino;
    CHECK_OK(link("a", "b"));
    CHECK_EQ(status_of("a").st_nlink, 2);
    CHECK_OK(unlink("a"));
    CHECK_ERRNO(access("a", F_OK), ENOENT);
    CHECK_EQ(status_of("b").st_nlink, 1);
    CHECK_EQ(status_of("b").st_ino, inode);
    CHECK_STR(read_file("b"), "abc");
}

TEST(link_follows_a_link_only_if_asked) {
    write_file("a", "");
    CHECK_OK(symlink("a", "link"));
    CHECK_OK(link("link", "b"));
    CHECK_OK(linkat(AT_FDCWD, "link", AT_FDCWD, "c", AT_SYMLINK_FOLLOW));
    CHECK(S_ISLNK(status_of("b").st_mode));
    CHECK(S_ISREG(status_of("c").st_mode));
    CHECK_ERRNO(link("a", "b"), EEXIST);
    CHECK_ERRNO(link(".", "d"), EPERM);
}

TEST(making_a_name_fails_as_on_linux) {
    CHECK_OK(symlink("nowhere", "link"));
    CHECK_ERRNO(mkdir("link", 0755), EEXIST);
    CHECK_ERRNO(mkdir(".", 0755), EEXIST);
    CHECK_ERRNO(mkdir("/", 0755), EEXIST);
    CHECK_ERRNO(mkdir("a/b", 0755), ENOENT);
    CHECK_ERRNO(symlink("x", "a/"), ENOENT);
    CHECK_ERRNO(mknod("a", S_IFDIR, 0), EPERM);
    CHECK_ERRNO(mknod("a", S_IFLNK, 0), EINVAL);
    CHECK_OK(mkdir("a//", 0755));
    CHECK_OK(mknod("b", 0644, 0));
    CHECK(S_ISREG(status_of("b").st_mode));
}

TEST(removing_a_name_fails_as_on_linux) {
    CHECK_OK(mkdir("d", 0755));
    write_file("d/a", "");
    CHECK_OK(symlink("d", "link"));
    CHECK_ERRNO(unlink("d"), EISDIR);
    CHECK_ERRNO(unlink("d/a/"), ENOTDIR);
    CHECK_ERRNO(unlink("link/"), ENOTDIR);
    CHECK_ERRNO(unlink("missing"), ENOENT);
    CHECK_ERRNO(rmdir("d"), ENOTEMPTY);
    CHECK_ERRNO(rmdir("d/a"), ENOTDIR);
    CHECK_ERRNO(rmdir("link"), ENOTDIR);
    CHECK_ERRNO(rmdir("d/."), EINVAL);
    CHECK_ERRNO(rmdir("d/.."), ENOTEMPTY);
    CHECK_ERRNO(unlinkat(AT_FDCWD, "d", 1), EINVAL);
}

TEST(rename_replaces_its_target) {
    write_file("a", "new");
    write_file("b", "old");
    int old = CHECK_OK(open("b", O_RDONLY));
    CHECK_OK(rename("a", "b"));
    CHECK_STR(listing("."), ". .. b ");
    CHECK_STR(read_file("b"), "new");
    CHECK_STR(read_all(old), "old");
}

TEST(rename_between_names_of_one_file_does_nothing) {
    write_file("a", "");
    CHECK_OK(link("a", "b"));
    CHECK_OK(rename("a", "b"));
    CHECK_OK(rename("a", "a"));
    CHECK_STR(listing("."), ". .. a b ");
}

TEST(rename_fails_as_on_linux) {
    CHECK_OK(mkdir("d", 0755));
    CHECK_OK(mkdir("d/inner", 0755));
    CHECK_OK(mkdir("empty", 0755));
    write_file("a", "");
    CHECK_ERRNO(rename("a", "d"), EISDIR);
    CHECK_ERRNO(rename("d", "a"), ENOTDIR);
    CHECK_ERRNO(rename("a", "b/"), ENOTDIR);
    CHECK_ERRNO(rename("empty", "d"), ENOTEMPTY);
    CHECK_ERRNO(rename("d", "d/inner/x"), EINVAL);
    CHECK_ERRNO(rename("d/inner", "d"), ENOTEMPTY);
    CHECK_ERRNO(rename("d/.", "x"), EBUSY);
    CHECK_ERRNO(rename("a", "/proc/a"), EXDEV);
    CHECK_ERRNO(renameat2(AT_FDCWD, "d", AT_FDCWD, "empty", RENAME_NOREPLACE), EEXIST);
    CHECK_ERRNO(renameat2(AT_FDCWD, "d", AT_FDCWD, "x", RENAME_EXCHANGE), ENOENT);
    CHECK_OK(rename("d/", "empty/"));
}

TEST(exchange_swaps_two_names) {
    CHECK_OK(mkdir("d", 0755));
    CHECK_OK(mkdir("d/a", 0755));
    write_file("b", "file");
    int directory = open_directory("d/a"), file = CHECK_OK(open("b", O_RDONLY));
    CHECK_OK(renameat2(AT_FDCWD, "d/a", AT_FDCWD, "b", RENAME_EXCHANGE));
    CHECK_STR(read_file("d/a"), "file");
    CHECK_STR(read_file(path_of(file)), "file");
    CHECK_OK(faccessat(directory, "../d/a", F_OK, 0));
    CHECK_STR(strrchr(link_target(path_of(directory)), '/'), "/b");
}

TEST(a_name_that_is_replaced_is_never_missing) {
    write_file("target", "text");
    pid_t replacer = SPAWN(for (int i = 0; i < 300; i++) {
        write_file("new", "text");
        CHECK_OK(rename("new", "target"));
    });
    int status;
    while (CHECK_OK(waitpid(replacer, &status, WNOHANG)) == 0) {
        CHECK_OK(close(CHECK_OK(open("target", O_RDWR))));
        CHECK_OK(access("target", R_OK));
        CHECK_EQ(status_of("target").st_size, 4);
    }
    CHECK_EQ(status, 0);
}

TEST(a_current_directory_can_be_renamed) {
    int top = open_directory(".");
    CHECK_OK(mkdir("a", 0755));
    CHECK_OK(mkdir("a/inner", 0755));
    CHECK_OK(mkdir("b", 0755));
    CHECK_OK(chdir("a/inner"));
    IN_CHILD(CHECK_OK(renameat(top, "a", top, "b/c")));
    CHECK(strstr(getcwd(NULL, 0), "/b/c/inner"));
    write_file("file", "");
    CHECK_OK(faccessat(top, "b/c/inner/file", F_OK, 0));
    CHECK_STR(listing("../.."), ". .. c ");
}

TEST(a_current_directory_can_be_removed) {
    CHECK_OK(mkdir("a", 0755));
    CHECK_OK(chdir("a"));
    CHECK_OK(rmdir("../a"));
    CHECK_OK(mkdir("../a", 0755));
    CHECK_ERRNO(syscall(SYS_getcwd, (char[PATH_MAX]){0}, PATH_MAX), ENOENT);
    CHECK_ERRNO(creat("file", 0644), ENOENT);
    CHECK_ERRNO(mkdir("inner", 0755), ENOENT);
    CHECK_EQ(status_of(".").st_nlink, 0);
    CHECK_OK(chdir(".."));
}

TEST(getcwd_needs_room) {
    CHECK_OK(chdir("/usr/bin"));
    char path[9];
    CHECK_ERRNO(syscall(SYS_getcwd, path, 8), ERANGE);
    CHECK_EQ(syscall(SYS_getcwd, path, 9), 9);
    CHECK_STR(path, "/usr/bin");
    CHECK_ERRNO(chdir("env"), ENOTDIR);
}

TEST(a_tree_can_be_deeper_than_a_path_is_long) {
    enum { DEPTH = 2100 };
    for (int i = 0; i < DEPTH; i++) {
        CHECK_OK(mkdir("d", 0755));
        CHECK_OK(chdir("d"));
    }
    CHECK_ERRNO(syscall(SYS_getcwd, (char[2 * PATH_MAX]){0}, 2 * PATH_MAX), ENAMETOOLONG);
    for (int i = 0; i < DEPTH; i++) {
        CHECK_OK(chdir(".."));
        CHECK_OK(rmdir("d"));
    }
}

ROOT_TEST(chroot_confines_paths) {
    CHECK_OK(mkdir("jail", 0755));
    write_file("jail/a", "inside");
    CHECK_OK(symlink("/../a", "jail/link"));
    CHECK_OK(chroot("jail"));
    char path[PATH_MAX];
    CHECK_OK(syscall(SYS_getcwd, path, sizeof path));
    CHECK_MEM(path, "(unreachable)", 13);
    CHECK_OK(chdir("/.."));
    CHECK_STR(getcwd(NULL, 0), "/");
    CHECK_STR(read_file("link"), "inside");
}

TEST(openat2_limits_where_a_path_leads) {
    CHECK_OK(mkdir("d", 0755));
    write_file("d/a", "inside");
    CHECK_OK(symlink("/a", "d/absolute"));
    CHECK_OK(symlink("a", "d/relative"));
    int d = open_directory("d");
    CHECK_OK(open_resolving(d, "relative", RESOLVE_BENEATH));
    CHECK_ERRNO(open_resolving(d, "../d/a", RESOLVE_BENEATH), EXDEV);
    CHECK_ERRNO(open_resolving(d, "absolute", RESOLVE_BENEATH), EXDEV);
    CHECK_STR(read_all(CHECK_OK(open_resolving(d, "/absolute", RESOLVE_IN_ROOT))), "inside");
    CHECK_ERRNO(open_resolving(d, "relative", RESOLVE_NO_SYMLINKS), ELOOP);
    CHECK_ERRNO(open_resolving(d, path_of(d), RESOLVE_NO_MAGICLINKS), ELOOP);
    CHECK_ERRNO(open_resolving(d, "/proc/self", RESOLVE_NO_XDEV), EXDEV);
}

TEST(openat2_refuses_what_open_ignores) {
    struct open_how bad[] = {
        {.flags = 1ULL << 60},
        {.flags = O_PATH | O_RDWR},
        {.mode = 0644},
        {.flags = O_CREAT, .mode = 010000},
        {.resolve = RESOLVE_BENEATH | RESOLVE_IN_ROOT},
        {.resolve = 1 << 20},
    };
    for (int i = 0; i < COUNT(bad); i++)
        CHECK_ERRNO(syscall(SYS_openat2, AT_FDCWD, "a", &bad[i], sizeof *bad), EINVAL);
    CHECK_ERRNO(syscall(SYS_openat2, AT_FDCWD, "a", bad, 8), EINVAL);
    CHECK_ERRNO(syscall(SYS_openat2, AT_FDCWD, "a", (uint64_t[]){0, 0, 0, 1}, 32), E2BIG);
}
