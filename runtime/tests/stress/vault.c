// Random changes to the current directory, and a check that a vault has kept them.
//
//   vault work SEED [full]          changes it without end, and writes each result as a long
//   vault digest                    prints a digest of all that it holds
//   vault empty                     removes all that it holds
//   vault follow SEED DIGEST [full] makes the changes whose results are on standard input, and then
//                                   as much of the next as it takes to reach DIGEST
//
// Each change is one call. With `full` the disk may be, so no change is made that cannot report it.

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "random.h"

enum { BLOCK = 4096, LONGEST_WRITE = 200000, LAST_OFFSET = 300000, NOT_TRIED = -1000 };

enum kind {
    CREATE,
    WRITE,
    APPEND,
    STORE,
    TRUNCATE,
    ALLOCATE,
    PUNCH,
    CHMOD,
    SET_XATTR,
    REMOVE_XATTR,
    SYNC,
    HOLD,
    WRITE_HELD,
    LINK,
    UNLINK,
    RENAME,
    EXCHANGE,
    SYMLINK,
    MKDIR,
    RMDIR,
    MOVE_DIRECTORY,
};

struct change {
    enum kind kind;
    const char *directory, *other_directory;
    char path[16], other_path[16];
    long offset, length;
    uint64_t contents;
};

static bool may_be_full;
static unsigned char bytes[LONGEST_WRITE];
// A file that stays open, whatever becomes of its names.
static int held = -1;

static struct change choose(uint64_t *seed) {
    static const char *const DIRECTORIES[] = {".", ".", "x", "y"};
    static const enum kind COMMON[] = {CREATE, WRITE, WRITE, APPEND, APPEND};
    static const long LENGTHS[] = {8, 100, 2 * BLOCK, LONGEST_WRITE};
    struct change change;
    change.kind = below(seed, 2) ? PICK(seed, COMMON) : below(seed, MOVE_DIRECTORY + 1);
    change.directory = PICK(seed, DIRECTORIES);
    change.other_directory = PICK(seed, DIRECTORIES);
    sprintf(change.path, "%s/%d", change.directory, (int)below(seed, 6));
    sprintf(change.other_path, "%s/%d", change.other_directory, (int)below(seed, 6));
    change.offset = below(seed, LAST_OFFSET);
    change.offset -= below(seed, 2) * (change.offset % BLOCK);
    long longest = PICK(seed, LENGTHS);
    change.length = 1 + below(seed, longest);
    change.contents = next(seed);
    return change;
}

// The bytes that have been stored are the file's once the mapping has gone.
static long store(int file, long offset) {
    long start = offset - offset % BLOCK;
    unsigned char *page = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, file, start);
    if (page == MAP_FAILED)
        return -1;
    page[offset - start] = bytes[0];
    return munmap(page, BLOCK);
}

static long change_file(struct change *change, int file, long size) {
    const char *attribute = change->offset % 3 ? "user.a" : "user.b";
    switch (change->kind) {
    case APPEND:
        if (size > LAST_OFFSET)
            return NOT_TRIED;
        // To do it again with more bytes is then a plain write.
        change->kind = WRITE, change->offset = size;
        fcntl(file, F_SETFL, O_APPEND);
        return write(file, bytes, change->length);
    case WRITE:
        return pwrite(file, bytes, change->length, change->offset);
    case STORE:
        return size == 0 || may_be_full ? NOT_TRIED : store(file, change->offset % size);
    case TRUNCATE:
        return ftruncate(file, change->offset);
    case ALLOCATE:
        return fallocate(file, change->contents % 2 ? FALLOC_FL_KEEP_SIZE : 0, change->offset,
                         change->length);
    case PUNCH:
        return fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, change->offset,
                         change->length);
    case CHMOD:
        return fchmod(file, 0600 | change->contents % 0200);
    case SET_XATTR:
        return fsetxattr(file, attribute, bytes, change->length % 500, 0);
    case REMOVE_XATTR:
        return fremovexattr(file, attribute);
    case SYNC:
        return change->contents % 4 ? NOT_TRIED : fsync(file);
    default:
        close(held);
        return (held = dup(file)) < 0 ? -1 : 0;
    }
}

static long attempt(struct change *change) {
    const char *path = change->path, *other = change->other_path;
    bool is_top = *change->directory == '.' || *change->other_directory == '.';
    switch (change->kind) {
    case CREATE:
        return mknod(path, S_IFREG | 0600, 0);
    case WRITE_HELD:
        return pwrite(held, bytes, change->length, change->offset);
    case LINK:
        return link(path, other);
    case UNLINK:
        return unlink(path);
    case RENAME:
        return rename(path, other);
    case EXCHANGE:
        return renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE);
    case SYMLINK:
        return change->contents % 4 ? NOT_TRIED : symlink(other, path);
    case MKDIR:
        return mkdir(change->directory, 0700);
    case RMDIR:
        return is_top ? NOT_TRIED : rmdir(change->directory);
    case MOVE_DIRECTORY:
        return is_top ? NOT_TRIED : rename(change->directory, change->other_directory);
    default:
        break;
    }
    struct stat status;
    int file = open(path, O_RDWR | O_NOFOLLOW);
    if (file < 0 || fstat(file, &status) != 0)
        return -1;
    long result = change_file(change, file, status.st_size);
    int error = errno;
    close(file);
    errno = error;
    return result;
}

// Returns the result, or an error as a negative number.
static long make(struct change *change) {
    uint64_t state = change->contents;
    for (long at = 0; at < change->length; at += 8) {
        uint64_t word = next(&state);
        memcpy(bytes + at, &word, 8);
    }
    long result = attempt(change);
    return result == -1 ? -errno : result;
}

static bool is_write(const struct change *change) {
    return change->kind == WRITE || change->kind == APPEND || change->kind == WRITE_HELD;
}

static void mix(uint64_t *digest, const void *data, long length) {
    for (long at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, length - at < 8 ? length - at : 8);
        *digest = (*digest ^ word ^ *digest >> 29) * 0x9e3779b97f4a7c15;
    }
    *digest += length;
}

static uint64_t total;

// The files' digests are summed, so their order does not matter.
static int add_digest(const char *path, const struct stat *status, int type, struct FTW *place) {
    static char buffer[1 << 20];
    uint64_t digest = status->st_mode;
    mix(&digest, path, strlen(path));
    if (type == FTW_SL)
        mix(&digest, buffer, readlink(path, buffer, sizeof buffer));
    if (type == FTW_F) {
        int file = open(path, O_RDONLY);
        if (read(file, buffer, sizeof buffer) != status->st_size)
            err(1, "cannot read %s", path);
        mix(&digest, buffer, status->st_size);
        mix(&digest, buffer, fgetxattr(file, "user.a", buffer, BLOCK));
        mix(&digest, buffer, fgetxattr(file, "user.b", buffer, BLOCK));
        mix(&digest, &status->st_nlink, sizeof status->st_nlink);
        close(file);
    }
    total += place->level > 0 ? digest : 0;
    return 0;
}

static uint64_t digest(void) {
    total = 0;
    if (nftw(".", add_digest, 8, FTW_PHYS) != 0)
        err(1, "cannot walk the tree");
    return total;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type;
    if (place->level > 0 && remove(path) != 0)
        err(1, "cannot remove %s", path);
    return 0;
}

static int work(uint64_t seed) {
    for (;;) {
        struct change change = choose(&seed);
        long result = make(&change);
        if (write(STDOUT_FILENO, &result, sizeof result) != sizeof result)
            return 1;
    }
}

static int follow(uint64_t seed, uint64_t goal) {
    struct change change = choose(&seed);
    long reported, count = 0;
    for (; fread(&reported, sizeof reported, 1, stdin) == 1; change = choose(&seed), count++) {
        bool frees = change.kind == UNLINK || change.kind == RMDIR || change.kind == PUNCH;
        if (may_be_full && reported == -ENOSPC && !frees && change.kind != SYNC)
            continue;
        if (may_be_full && is_write(&change) && reported > 0)
            change.length = reported;
        long result = make(&change);
        if (result != reported)
            errx(1, "change %ld, of kind %d, gave %ld and not %ld", count, change.kind, reported,
                 result);
    }
    if (digest() == goal)
        return 0;

    // The kill came in the next call, or just after it. A write may have got to the end of any
    // block.
    long length = change.length;
    change.length = is_write(&change) ? 0 : length;
    make(&change);
    while (digest() != goal) {
        if (change.length == length)
            errx(1, "the vault is not as its %ld calls left it", count);
        change.length += BLOCK - (change.offset + change.length) % BLOCK;
        change.length = change.length < length ? change.length : length;
        make(&change);
    }
    return 0;
}

int main(int argc, char **argv) {
    may_be_full = strcmp(argv[argc - 1], "full") == 0;
    if (argc > 2 && strcmp(argv[1], "work") == 0)
        return work(strtoull(argv[2], NULL, 10));
    if (argc > 3 && strcmp(argv[1], "follow") == 0)
        return follow(strtoull(argv[2], NULL, 10), strtoull(argv[3], NULL, 10));
    if (argc > 1 && strcmp(argv[1], "digest") == 0)
        return printf("%lu", digest()) < 0;
    if (argc > 1 && strcmp(argv[1], "empty") == 0)
        return nftw(".", remove_one, 8, FTW_PHYS | FTW_DEPTH) != 0;
    errx(2, "no such command");
}
