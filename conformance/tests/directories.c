// Listing directories.
#include "file_system.h"

static void make_files(int count) {
    for (int i = 0; i < count; i++) {
        char name[32];
        sprintf(name, "file-number-%d", i);
        write_file(name, "");
    }
}

TEST(entries_have_their_kinds_and_inodes) {
    write_file("file", "");
    CHECK_OK(mkdir("directory", 0755));
    CHECK_OK(symlink("file", "link"));
    CHECK_OK(mkfifo("fifo", 0644));
    CHECK_STR(listing("."), ". .. directory fifo file link ");
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));) {
        CHECK_EQ(entry->d_type, IFTODT(status_of(entry->d_name).st_mode));
        CHECK_EQ(entry->d_ino, status_of(entry->d_name).st_ino);
    }
}

TEST(removing_while_listing_misses_nothing) {
    make_files(2000);
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_type == DT_REG)
            CHECK_OK(unlink(entry->d_name));
    CHECK_STR(listing("."), ". .. ");
}

TEST(a_rewind_shows_new_entries) {
    DIR *directory = opendir(".");
    while (readdir(directory)) {
    }
    make_files(1);
    rewinddir(directory);
    int count = 0;
    while (readdir(directory))
        count++;
    CHECK_EQ(count, 3);
}

TEST(a_position_can_be_returned_to) {
    make_files(10);
    DIR *directory = opendir(".");
    for (int i = 0; i < 5; i++)
        CHECK(readdir(directory));
    long position = telldir(directory);
    char *next = strdup(readdir(directory)->d_name);
    while (readdir(directory)) {
    }
    seekdir(directory, position);
    CHECK_STR(readdir(directory)->d_name, next);
}

TEST(the_old_layout_has_the_kind_last) {
    struct {
        uint64_t inode, next;
        uint16_t length;
        char name[5], kind;
    } records[2];
    CHECK_EQ(syscall(SYS_getdents, open_directory("."), records, sizeof records), sizeof records);
    for (int i = 0; i < COUNT(records); i++) {
        CHECK_EQ(records[i].length, sizeof *records);
        CHECK_EQ(records[i].name[0], '.');
        CHECK_EQ(records[i].kind, DT_DIR);
    }
}

TEST(listing_fails_as_on_linux) {
    char bytes[256];
    CHECK_OK(mkdir("gone", 0755));
    int here = open_directory("."), gone = open_directory("gone");
    CHECK_OK(rmdir("gone"));
    CHECK_ERRNO(getdents64(gone, bytes, sizeof bytes), ENOENT);
    CHECK_ERRNO(getdents64(here, bytes, 8), EINVAL);
    CHECK_ERRNO(getdents64(here, BAD_POINTER, sizeof bytes), EFAULT);
    CHECK_ERRNO(getdents64(file_with(""), bytes, sizeof bytes), ENOTDIR);
    CHECK_ERRNO(getdents64(open(".", O_PATH), bytes, sizeof bytes), EBADF);
    CHECK_ERRNO(read(here, bytes, 1), EISDIR);
}

TEST(a_long_listing_is_whole_and_its_early_positions_hold) {
    enum { COUNT = 1500 };
    static char seen[COUNT];
    char name[64], first[256];
    CHECK(mkdir("long", 0755) == 0);
    for (int i = 0; i < COUNT; i++) {
        sprintf(name, "long/%040d", i);
        CHECK_EQ(close(creat(name, 0644)), 0);
    }
    DIR *directory = opendir("long");
    CHECK(readdir(directory) && readdir(directory) && readdir(directory));
    long position = telldir(directory);
    strcpy(first, readdir(directory)->d_name);
    rewinddir(directory);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.')
            count += !seen[atoi(entry->d_name)]++ ? 1 : COUNT;
    CHECK_EQ(count, COUNT);
    seekdir(directory, position);
    CHECK_EQ(strcmp(readdir(directory)->d_name, first), 0);
}
