// files SEED COUNT: does COUNT random things to the current directory, and prints each outcome.
//
// What it prints depends on the seed alone, on any of Linux's file systems. In a path, `..` comes
// only straight after a name, and a link's target ends with a name. So no path leads out.

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "random.h"

enum { OPEN_FILES = 6, LONGEST_PATH = 64, LARGEST_TRANSFER = 9000 };

static uint64_t seed;
static int files[OPEN_FILES];
static unsigned char buffer[LARGEST_TRANSFER];

static bool one_in(int chances) {
    return below(&seed, chances) == 0;
}

static int maybe(int flag, int chances) {
    return one_in(chances) ? flag : 0;
}

// A path from a directory, which is printed as it is made.
struct place {
    int at;
    char path[LONGEST_PATH];
};

static void make_target(char *path) {
    static const char *const JOINTS[] = {"/", "/", "/", "/", "//", "/./", "/../"};
    for (int joints = one_in(2) + one_in(6);; joints--) {
        *path++ = 'a' + below(&seed, 4);
        *path = '\0';
        if (joints == 0)
            return;
        path = stpcpy(path, PICK(&seed, JOINTS));
    }
}

static struct place place(void) {
    static const char *const ENDINGS[] = {"/", "/", "/.", "/.."};
    int slot = one_in(6) ? (int)below(&seed, OPEN_FILES) : -1;
    struct place place = {.at = slot < 0 ? AT_FDCWD : files[slot]};
    make_target(place.path);
    if (one_in(10))
        strcat(place.path, PICK(&seed, ENDINGS));
    printf(" %d:%s", slot, place.path);
    return place;
}

static int open_file(void) {
    int slot = below(&seed, OPEN_FILES);
    printf(" %d", slot);
    return files[slot];
}

// Some offsets are past the size at which a tmpfs file leaves the kernel's heap.
static long offset(void) {
    long offset = below(&seed, one_in(8) ? 400000 : 10000);
    printf(" %ld", offset);
    return offset;
}

// The owner keeps all rights, so that root fares as any user.
static mode_t mode(void) {
    return 0700 | below(&seed, 0100);
}

static bool show(long result) {
    printf(result < 0 ? " = %s" : " =", strerror(errno));
    if (result >= 0)
        printf(" %ld", result);
    return result >= 0;
}

static void show_bytes(const unsigned char *bytes, long count) {
    uint64_t digest = 0;
    for (long i = 0; i < count; i++)
        digest = digest * 31 + bytes[i];
    printf(" %lx", digest);
}

static void show_status(int result, const struct stat *status) {
    if (!show(result))
        return;
    printf(" %o", status->st_mode);
    if (!S_ISDIR(status->st_mode))
        printf(" %ld bytes, %ld links", status->st_size, status->st_nlink);
}

static bool is_regular(int file, struct stat *status) {
    return fstat(file, status) == 0 && S_ISREG(status->st_mode);
}

static void do_open(void) {
    struct place where = place();
    int slot = below(&seed, OPEN_FILES), flags = one_in(2) ? O_RDWR : below(&seed, 2);
    flags |= one_in(8) ? O_DIRECTORY : maybe(O_CREAT, 2);
    flags |= maybe(O_EXCL, 8);
    flags |= maybe(O_TRUNC, 6);
    flags |= maybe(O_APPEND, 6);
    flags |= maybe(O_NOFOLLOW, 6);
    flags |= maybe(O_PATH, 12);
    printf(" %#o as %d", flags, slot);
    int file = openat(where.at, where.path, flags, mode());
    if (show(file < 0 ? -1 : 0)) {
        close(files[slot]);
        files[slot] = file;
    }
}

static void do_mkdir(void) {
    struct place where = place();
    show(mkdirat(where.at, where.path, mode()));
}

static void do_unlink(void) {
    struct place where = place();
    show(unlinkat(where.at, where.path, 0));
}

static void do_rmdir(void) {
    struct place where = place();
    show(unlinkat(where.at, where.path, AT_REMOVEDIR));
}

static bool ends_in_slash(struct place place) {
    return place.path[strlen(place.path) - 1] == '/';
}

static void do_rename(void) {
    struct place from = place(), to = place();
    int flags = one_in(2) ? 0 : one_in(2) ? RENAME_EXCHANGE : RENAME_NOREPLACE;
    printf(" %d", flags);
    int result = renameat2(from.at, from.path, to.at, to.path, flags);
    // XFS has its own name for this.
    errno = errno == EEXIST && flags == 0 ? ENOTEMPTY : errno;
    // Versions of Linux differ in whether they check for these or for a trailing slash first.
    if ((errno == EINVAL || errno == ENOTEMPTY) && (ends_in_slash(from) || ends_in_slash(to)))
        errno = ENOTDIR;
    show(result);
}

static void do_link(void) {
    struct place from = place(), to = place();
    show(linkat(from.at, from.path, to.at, to.path, maybe(AT_SYMLINK_FOLLOW, 2)));
}

static void do_symlink(void) {
    char target[LONGEST_PATH];
    struct place where = place();
    make_target(target);
    printf(" to %s", target);
    show(symlinkat(target, where.at, where.path));
}

static void do_readlink(void) {
    struct place where = place();
    long length = readlinkat(where.at, where.path, (char *)buffer, sizeof buffer);
    show(length);
    show_bytes(buffer, length);
}

static void do_stat(void) {
    struct place where = place();
    struct stat status, other;
    int result = fstatat(where.at, where.path, &status, maybe(AT_SYMLINK_NOFOLLOW, 2));
    show_status(result, &status);
    for (int slot = 0; slot < OPEN_FILES && result == 0; slot++)
        if (fstat(files[slot], &other) == 0 && other.st_ino == status.st_ino)
            printf(", open as %d", slot);
}

static void do_fstat(void) {
    struct stat status;
    show_status(fstat(open_file(), &status), &status);
}

static void do_chmod(void) {
    struct place where = place();
    show(fchmodat(where.at, where.path, mode(), 0));
}

static void do_list(void) {
    struct place where = place();
    struct dirent **entries;
    int count = scandirat(where.at, where.path, &entries, NULL, alphasort);
    show(count);
    for (int i = 0; i < count; i++)
        printf(" %s", entries[i]->d_name);
}

static void do_write(void) {
    int file = open_file(), length = below(&seed, sizeof buffer);
    for (int i = 0; i < length; i++)
        buffer[i] = next(&seed);
    show(one_in(2) ? write(file, buffer, length) : pwrite(file, buffer, length, offset()));
}

static void do_read(void) {
    int file = open_file(), length = 1 + below(&seed, sizeof buffer);
    long count = one_in(2) ? read(file, buffer, length) : pread(file, buffer, length, offset());
    show(count);
    show_bytes(buffer, count);
}

static void do_truncate(void) {
    int file = open_file();
    show(ftruncate(file, offset()));
}

static void do_seek(void) {
    int file = open_file(), whence = below(&seed, 3);
    long distance = offset() - 5000;
    if (is_regular(file, &(struct stat){0}))
        show(lseek(file, distance, whence));
}

static void do_map(void) {
    int file = open_file(), sharing = one_in(2) ? MAP_SHARED : MAP_PRIVATE;
    uint64_t change = next(&seed);
    struct stat status;
    if (!is_regular(file, &status))
        return;
    unsigned char *bytes = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, sharing, file, 0);
    if (show(bytes == MAP_FAILED ? -1 : 0)) {
        bytes[change % status.st_size] = change >> 56;
        show_bytes(bytes, status.st_size);
        munmap(bytes, status.st_size);
    }
}

// Its name, and how often it is done.
#define ACT(name, weight)                                                                          \
    { #name, do_##name, weight }

static const struct {
    const char *name;
    void (*perform)(void);
    int weight;
} ACTS[] = {
    ACT(open, 6),    ACT(mkdir, 3),    ACT(unlink, 4), ACT(rmdir, 3), ACT(rename, 5), ACT(link, 2),
    ACT(symlink, 1), ACT(readlink, 1), ACT(stat, 3),   ACT(fstat, 1), ACT(chmod, 1),  ACT(list, 2),
    ACT(write, 3),   ACT(truncate, 1), ACT(read, 3),   ACT(seek, 1),  ACT(map, 1),
};

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    seed = strtoull(argv[1], NULL, 0);
    memset(files, -1, sizeof files);
    umask(022);
    chmod(".", 0755);
    for (long left = atol(argv[2]); left > 0;) {
        size_t act = below(&seed, COUNT(ACTS));
        if ((int)below(&seed, 6) < ACTS[act].weight) {
            printf("%s", ACTS[act].name);
            ACTS[act].perform();
            printf("\n");
            left--;
        }
    }
}
