// The default view, and the harness's mount of this program.
#include "file_system.h"

#include <sys/statvfs.h>
#include <sys/xattr.h>

CLATHRA_TEST(a_read_only_mount_refuses_every_change) {
    const char *program = "/conformance/test";
    CHECK_ERRNO(open(program, O_WRONLY), EROFS);
    CHECK_ERRNO(open(program, O_RDONLY | O_TRUNC), EROFS);
    CHECK_ERRNO(truncate(program, 0), EROFS);
    CHECK_ERRNO(access(program, W_OK), EROFS);
    CHECK_ERRNO(fchmod(open(program, O_RDONLY), 0755), EROFS);
    CHECK_ERRNO(chown(program, -1, -1), EROFS);
    CHECK_ERRNO(utimensat(AT_FDCWD, program, NULL, 0), EROFS);
    CHECK_ERRNO(setxattr(program, "user.a", "", 0, 0), EROFS);
    CHECK_ERRNO(unlink(program), EROFS);
    CHECK_ERRNO(rename("/conformance", "/other"), EROFS);
    CHECK_ERRNO(creat("/conformance/new", 0644), EROFS);
    CHECK_ERRNO(mkdir("/new", 0755), EROFS);
    CHECK_ERRNO(mkdir("/conformance", 0755), EEXIST);
    CHECK_ERRNO(link(program, "copy"), EXDEV);

    struct statvfs description;
    CHECK_OK(statvfs(program, &description));
    CHECK(description.f_flag & ST_RDONLY);
}

CLATHRA_TEST(a_mounted_file_is_shown_alone) {
    CHECK_STR(listing("/conformance"), ". .. test ");
}

CLATHRA_TEST(mounts_are_listed_but_not_the_engines) {
    CHECK(strstr(listing("/"), " tmp usr "));
    CHECK(strstr(listing("/dev"), " shm "));
    CHECK(!strstr(listing("/"), ".clathra"));
}

CLATHRA_TEST(dot_dot_leaves_a_mount_for_the_view) {
    CHECK_EQ(status_of("/usr/..").st_ino, status_of("/").st_ino);
    CHECK_OK(access("/usr/../conformance/test", X_OK));
}

CLATHRA_TEST(a_supplied_text_is_a_regular_file) {
    char *text = read_file("/etc/passwd");
    int fd = CHECK_OK(open("/etc/passwd", O_RDONLY));
    CHECK_EQ(lseek(fd, 0, SEEK_END), strlen(text));
    CHECK_MEM(CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0)), text, 16);
}
