// What the tests of files and paths share.
#pragma once

#include "test.h"

#include <dirent.h>

static inline struct stat status_of(const char *path) {
    struct stat status;
    CHECK_OK(lstat(path, &status));
    return status;
}

static inline struct stat status_at(int fd) {
    struct stat status;
    CHECK_OK(fstat(fd, &status));
    return status;
}

static inline int mode_of(const char *path) {
    return status_of(path).st_mode & 07777;
}

static inline int open_directory(const char *path) {
    return CHECK_OK(open(path, O_RDONLY | O_DIRECTORY));
}

// The path in /proc that leads to an open file.
static inline char *path_of(int fd) {
    char *path;
    CHECK_OK(asprintf(&path, "/proc/self/fd/%d", fd));
    return path;
}

static inline char *link_target(const char *path) {
    char *target = calloc(PATH_MAX, 1);
    CHECK_OK(readlink(path, target, PATH_MAX - 1));
    return target;
}

// The names in a directory, in order, with a space after each.
static inline char *listing(const char *path) {
    struct dirent **entries;
    int count = CHECK_OK(scandir(path, &entries, NULL, alphasort));
    char *names = calloc(count + 1, NAME_MAX + 1);
    for (int i = 0; i < count; i++)
        strcat(strcat(names, entries[i]->d_name), " ");
    return names;
}

// Goes to a new directory in memory, for what a host mount cannot do. The test leaves it empty.
static inline char *enter_memory_directory(void) {
    char *path = mkdtemp(strdup("/dev/shm/test-XXXXXX"));
    CHECK(path);
    CHECK_OK(chmod(path, 0777));
    CHECK_OK(chdir(path));
    return path;
}
