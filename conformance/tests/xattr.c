// Extended attributes.
#include "file_system.h"

#include <sys/xattr.h>

TEST(an_attribute_is_set_read_listed_and_removed) {
    write_file("a", "");
    CHECK_OK(mkdir("d", 0755));
    const char *paths[] = {"a", "d"};
    for (int i = 0; i < COUNT(paths); i++) {
        char bytes[256];
        int fd = CHECK_OK(open(paths[i], O_RDONLY));
        CHECK_OK(setxattr(paths[i], "user.name", "x\0y", 3, 0));
        CHECK_EQ(fgetxattr(fd, "user.name", bytes, sizeof bytes), 3);
        CHECK_MEM(bytes, "x\0y", 3);
        ssize_t length = CHECK_OK(listxattr(paths[i], bytes, sizeof bytes));
        CHECK(memmem(bytes, length, "user.name", 10));
        CHECK_OK(fremovexattr(fd, "user.name"));
        CHECK_ERRNO(getxattr(paths[i], "user.name", bytes, sizeof bytes), ENODATA);
        CHECK_ERRNO(removexattr(paths[i], "user.name"), ENODATA);
    }
}

TEST(flags_choose_between_new_and_old) {
    int fd = file_with("");
    CHECK_ERRNO(fsetxattr(fd, "user.a", "1", 1, XATTR_REPLACE), ENODATA);
    CHECK_OK(fsetxattr(fd, "user.a", "1", 1, XATTR_CREATE));
    CHECK_ERRNO(fsetxattr(fd, "user.a", "2", 1, XATTR_CREATE), EEXIST);
    CHECK_OK(fsetxattr(fd, "user.a", NULL, 0, XATTR_REPLACE));
    CHECK_EQ(fgetxattr(fd, "user.a", NULL, 0), 0);
    CHECK_ERRNO(fsetxattr(fd, "user.a", "", 0, 4), EINVAL);
}

TEST(sizes_and_names_are_checked) {
    static char huge[65537];
    memset(huge, 'x', 256);
    int fd = file_with("");
    CHECK_OK(fsetxattr(fd, "user.a", "value", 5, 0));
    CHECK_EQ(fgetxattr(fd, "user.a", NULL, 0), 5);
    CHECK_ERRNO(fgetxattr(fd, "user.a", (char[4]){0}, 4), ERANGE);
    CHECK_ERRNO(flistxattr(fd, (char[4]){0}, 4), ERANGE);
    CHECK_ERRNO(fsetxattr(fd, "user.a", huge, sizeof huge, 0), E2BIG);
    CHECK_ERRNO(fsetxattr(fd, "user.a", BAD_POINTER, 1, 0), EFAULT);
    CHECK_ERRNO(fsetxattr(fd, huge, "", 0, 0), ERANGE);
    CHECK_ERRNO(fsetxattr(fd, "", "", 0, 0), ERANGE);
    CHECK_ERRNO(fsetxattr(fd, "user.", "", 0, 0), EINVAL);
    CHECK_ERRNO(fsetxattr(fd, "unknown.a", "", 0, 0), EOPNOTSUPP);
}

TEST(a_link_has_no_user_attributes) {
    write_file("a", "");
    CHECK_OK(symlink("a", "link"));
    CHECK_OK(setxattr("link", "user.a", "1", 1, 0));
    CHECK_ERRNO(lsetxattr("link", "user.a", "1", 1, 0), EPERM);
    CHECK_ERRNO(lgetxattr("link", "user.a", NULL, 0), ENODATA);
    CHECK_EQ(getxattr("a", "user.a", NULL, 0), 1);
}

TEST(attributes_follow_the_permission_bits) {
    CHECK_OK(creat("read-only", 0444));
    CHECK_OK(creat("write-only", 0200));
    become_ordinary_user();
    CHECK_ERRNO(setxattr("read-only", "user.a", "", 0, 0), EACCES);
    CHECK_ERRNO(getxattr("write-only", "user.a", NULL, 0), EACCES);
    CHECK_ERRNO(setxattr("read-only", "trusted.a", "", 0, 0), EPERM);
}

// Linux has had these only since 6.13.
CLATHRA_TEST(attributes_are_reached_from_a_directory) {
    enum { SET = 463, GET, LIST, REMOVE };
    char bytes[32] = "value";
    struct {
        char *value;
        uint32_t size, flags;
    } arguments = {bytes, 5, 0};
    write_file("a", "");
    int here = CHECK_OK(open(".", O_PATH));
    CHECK_OK(syscall(SET, here, "a", 0, "user.a", &arguments, sizeof arguments));
    CHECK_EQ(syscall(LIST, here, "a", 0, bytes, sizeof bytes), sizeof "user.a");
    CHECK_EQ(syscall(GET, here, "a", 0, "user.a", &arguments, sizeof arguments), 5);
    CHECK_MEM(bytes, "value", 5);
    CHECK_OK(syscall(REMOVE, open("a", O_RDONLY), NULL, AT_EMPTY_PATH, "user.a"));
    CHECK_ERRNO(getxattr("a", "user.a", bytes, sizeof bytes), ENODATA);
}
