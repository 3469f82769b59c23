// Files in memory: `memfd_create`, its seals, and `/dev/shm`.
#include "test.h"

#include <semaphore.h>
#include <sys/vfs.h>

#define MIB (1L << 20)

static int sealable(off_t size) {
    int fd = CHECK_OK(memfd_create("test", MFD_ALLOW_SEALING));
    CHECK_OK(ftruncate(fd, size));
    return fd;
}

static struct stat status_of(int fd) {
    struct stat status;
    CHECK_OK(fstat(fd, &status));
    return status;
}

static char *map_shared(int fd, int protection) {
    return mmap(NULL, PAGE, protection, MAP_SHARED, fd, 0);
}

TEST(a_memfd_is_a_deleted_file) {
    int fd = CHECK_OK(memfd_create("test", MFD_CLOEXEC));
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CHECK_OK(readlink(path, target, sizeof target - 1));
    CHECK_STR(target, "/memfd:test (deleted)");
    CHECK_EQ(status_of(fd).st_nlink, 0);
    CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    CHECK_EQ(write(fd, "abc", 3), 3);
    CHECK_STR(read_file(path), "abc");
}

TEST(bad_memfds_are_refused) {
    char name[251] = "";
    memset(name, 'x', 250);
    CHECK_ERRNO(memfd_create(name, 0), EINVAL);
    CHECK_OK(memfd_create(name + 1, 0));
    CHECK_ERRNO(memfd_create("test", 0x100), EINVAL);
    CHECK_ERRNO(memfd_create(BAD_POINTER, 0), EFAULT);
}

TEST(a_mapping_and_a_descriptor_see_the_same_bytes) {
    int fd = sealable(0);
    CHECK_EQ(write(fd, "abc", 3), 3);
    char *bytes = CHECK_OK(map_shared(fd, PROT_READ | PROT_WRITE)), seen[4] = "";
    IN_CHILD(bytes[0] = 'X'; CHECK_EQ(pwrite(fd, "Y", 1, 1), 1));
    CHECK_STR(bytes, "XYc");
    CHECK_EQ(pread(fd, seen, sizeof seen, 0), 3);
    CHECK_STR(seen, "XYc");
}

TEST(a_file_keeps_its_bytes_as_it_grows) {
    int fd = sealable(0), block[250];
    for (int i = 0; i < 1000; i++) {
        block[0] = block[249] = i;
        CHECK_EQ(write(fd, block, sizeof block), sizeof block);
    }
    for (int i = 0; i < 1000; i++) {
        CHECK_EQ(pread(fd, block, sizeof block, i * sizeof block), sizeof block);
        CHECK(block[0] == i && block[249] == i);
    }
}

TEST(what_was_cut_off_comes_back_as_zeros) {
    int fd = sealable(0);
    CHECK_EQ(write(fd, "abcdef", 6), 6);
    CHECK_OK(ftruncate(fd, 2));
    CHECK_EQ(write(fd, "g", 1), 1);
    char seen[8];
    CHECK_EQ(pread(fd, seen, sizeof seen, 0), 7);
    CHECK_MEM(seen, "ab\0\0\0\0g", 7);
}

TEST(a_write_that_faults_does_not_grow_the_file) {
    int fd = sealable(0);
    CHECK_ERRNO(write(fd, BAD_POINTER, 10), EFAULT);
    CHECK_EQ(status_of(fd).st_size, 0);
}

TEST(holes_take_no_room) {
    int fd = sealable(MIB * MIB);
    CHECK_EQ(pwrite(fd, "x", 1, 64 * MIB), 1);
    CHECK_LE(status_of(fd).st_blocks * 512, 2 * MIB);
    CHECK_EQ(lseek(fd, 0, SEEK_DATA), 64 * MIB);
    CHECK_OK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 128 * MIB));
    CHECK_ERRNO(lseek(fd, 0, SEEK_DATA), ENXIO);
    CHECK_EQ(status_of(fd).st_blocks, 0);
}

TEST(fallocate_reserves_room) {
    int fd = sealable(0);
    CHECK_OK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, MIB));
    CHECK_EQ(status_of(fd).st_size, 0);
    CHECK_GE(status_of(fd).st_blocks * 512, MIB);
    CHECK_OK(fallocate(fd, 0, 10, 10));
    CHECK_EQ(status_of(fd).st_size, 20);
}

CLATHRA_TEST(statfs_counts_what_is_stored) {
    struct statfs before, during, after;
    CHECK_OK(statfs("/dev/shm", &before));
    int fd = sealable(0);
    CHECK_EQ(write(fd, calloc(1, MIB), MIB), MIB);
    CHECK_OK(statfs("/dev/shm", &during));
    CHECK_ERRNO(fallocate(fd, 0, 0, before.f_blocks * PAGE + MIB), ENOSPC);
    CHECK_OK(close(fd));
    CHECK_OK(statfs("/dev/shm", &after));
    CHECK_EQ(before.f_bfree - during.f_bfree, MIB / PAGE);
    CHECK(after.f_bfree == before.f_bfree && after.f_ffree == before.f_ffree);
}

TEST(sealing_must_be_asked_for) {
    int fd = CHECK_OK(memfd_create("test", 0));
    CHECK_EQ(fcntl(fd, F_GET_SEALS), F_SEAL_SEAL);
    CHECK_ERRNO(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    CHECK_ERRNO(fcntl(sealable(0), F_ADD_SEALS, 0x1000), EINVAL);
}

TEST(seals_fix_the_size) {
    int fd = sealable(PAGE);
    CHECK_OK(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
    CHECK_ERRNO(ftruncate(fd, PAGE + 1), EPERM);
    CHECK_ERRNO(pwrite(fd, "x", 1, PAGE), EPERM);
    CHECK_ERRNO(fallocate(fd, 0, 0, 2 * PAGE), EPERM);
    CHECK_OK(ftruncate(fd, 10));
    CHECK_OK(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
    CHECK_ERRNO(ftruncate(fd, 9), EPERM);
    CHECK_EQ(pwrite(fd, "x", 1, 9), 1);
}

TEST(the_write_seal_waits_for_writable_mappings_to_go) {
    int fd = sealable(PAGE);
    char *bytes = CHECK_OK(map_shared(fd, PROT_WRITE));
    CHECK_ERRNO(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    CHECK_OK(munmap(bytes, PAGE));
    CHECK_OK(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE));
    CHECK_ERRNO(write(fd, "x", 1), EPERM);
    CHECK_ERRNO(map_shared(fd, PROT_WRITE), EPERM);
    CHECK_OK(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, fd, 0));
}

TEST(the_future_write_seal_spares_earlier_mappings) {
    int fd = sealable(PAGE);
    char *earlier = CHECK_OK(map_shared(fd, PROT_WRITE));
    CHECK_OK(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
    char *later = CHECK_OK(map_shared(fd, PROT_READ));
    CHECK_ERRNO(mprotect(later, PAGE, PROT_WRITE), EACCES);
    *earlier = 'x';
    CHECK_EQ(*later, 'x');
}

TEST(a_semaphore_from_sem_open_works_across_fork) {
    char name[64];
    snprintf(name, sizeof name, "/conformance-%d", getpid());
    sem_t *semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, 0);
    CHECK(semaphore != SEM_FAILED);
    CHECK_OK(sem_unlink(name));
    pid_t child = SPAWN(CHECK_OK(sem_wait(semaphore)));
    wait_until_blocked(child);
    CHECK_OK(sem_post(semaphore));
    CHECK_EXITS(child, 0);
    CHECK_ERRNO(sem_trywait(semaphore), EAGAIN);
}
