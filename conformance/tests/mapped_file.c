// Files mapped into memory.
#include "test.h"

#include "fault.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)

static char *map(int fd, size_t size, int sharing) {
    return CHECK_OK(mmap(NULL, size, READ_WRITE, sharing, fd, 0));
}

static int open_file(int mode) {
    return CHECK_OK(open("file", mode));
}

TEST(a_shared_mapping_agrees_with_read_and_write) {
    int fd = file_with("abc");
    char *memory = map(fd, PAGE, MAP_SHARED);
    memory[0] = 'X';
    CHECK_EQ(pwrite(fd, "Yd", 2, 2), 2);
    CHECK_STR(memory, "XbYd");
    CHECK_STR(read_all(fd), "XbYd");
    CHECK_OK(msync(memory, PAGE, MS_SYNC));
}

TEST(processes_that_map_a_file_apart_share_it) {
    write_file("file", "abc");
    char *memory = map(open_file(O_RDWR), PAGE, MAP_SHARED);
    IN_CHILD(*map(open_file(O_RDWR), PAGE, MAP_SHARED) = 'X');
    CHECK_STR(memory, "Xbc");
}

TEST(a_private_mapping_never_reaches_the_file) {
    write_file("file", "abc");
    char *memory = map(open_file(O_RDONLY), PAGE, MAP_PRIVATE);
    memory[0] = 'X';
    CHECK_STR(read_file("file"), "abc");
    CHECK_OK(madvise(memory, PAGE, MADV_DONTNEED));
    CHECK_STR(memory, "abc");
}

TEST(a_mapping_starts_at_its_offset) {
    int fd = file_with("first");
    CHECK_EQ(pwrite(fd, "third", 5, 2 * PAGE), 5);
    CHECK_STR(CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 2 * PAGE)), "third");
    CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
}

TEST(a_mapping_outlives_its_descriptor_and_name) {
    write_file("file", "abc");
    int fd = open_file(O_RDWR);
    char *memory = map(fd, PAGE, MAP_SHARED);
    CHECK_OK(close(fd));
    CHECK_OK(unlink("file"));
    write_file("file", "other");
    CHECK_STR(memory, "abc");
}

TEST(a_page_past_the_end_is_sigbus) {
    int fd = file_with("abc");
    char *shared = map(fd, 2 * PAGE, MAP_SHARED), *private = map(fd, 2 * PAGE, MAP_PRIVATE);
    CHECK_EQ(shared[PAGE - 1], 0);
    CHECK_EQ(CHECK_FAULTS(LOAD(shared + PAGE), SIGBUS, BUS_ADRERR), shared + PAGE);
    CHECK_EQ(CHECK_FAULTS(private[PAGE] = 1, SIGBUS, BUS_ADRERR), private + PAGE);
    CHECK_KILLED(SPAWN(LOAD(shared + PAGE)), SIGBUS);
}

TEST(a_page_past_the_end_is_efault_to_a_system_call) {
    char *past = map(file_with("abc"), 2 * PAGE, MAP_SHARED) + PAGE;
    CHECK_ERRNO(open(past, O_RDONLY), EFAULT);
    CHECK_ERRNO(read(file_with("abc"), past, 3), EFAULT);
}

TEST(a_mapping_follows_the_files_size) {
    int fd = file_with("");
    char *memory = map(fd, 2 * PAGE, MAP_SHARED);
    CHECK_OK(ftruncate(fd, 2 * PAGE));
    memory[PAGE] = 1;
    CHECK_OK(ftruncate(fd, 1));
    CHECK_FAULTS(LOAD(memory + PAGE), SIGBUS, BUS_ADRERR);
    CHECK_EQ(pwrite(fd, "x", 1, PAGE + 1), 1);
    CHECK_MEM(memory + PAGE, "\0x", 2);
}

TEST(mremap_shows_more_of_a_file) {
    int fd = file_with("");
    CHECK_EQ(pwrite(fd, "far", 3, 40 * PAGE), 3);
    char *memory = CHECK_OK(mremap(map(fd, PAGE, MAP_SHARED), PAGE, 41 * PAGE, MREMAP_MAYMOVE));
    CHECK_STR(memory + 40 * PAGE, "far");
}

TEST(a_file_can_be_written_from_its_own_mapping) {
    int fd = file_with("abc");
    CHECK_EQ(pwrite(fd, map(fd, PAGE, MAP_SHARED), 3, 3), 3);
    CHECK_STR(read_all(fd), "abcabc");
}

TEST(the_open_mode_limits_a_mapping) {
    write_file("file", "abc");
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open_file(O_WRONLY), 0), EACCES);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open_file(O_PATH), 0), EBADF);
    int fd = open_file(O_RDONLY);
    CHECK_ERRNO(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0), EACCES);
    char *memory = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    CHECK_ERRNO(mprotect(memory, PAGE, READ_WRITE), EACCES);
}

TEST(bad_files_and_flags_are_refused) {
    int ends[2], fd = file_with("abc");
    CHECK_OK(pipe(ends));
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 99, 0), EBADF);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(".", O_RDONLY), 0), ENODEV);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 0x200, fd, 0), EOPNOTSUPP);
    char *memory = map(fd, PAGE, MAP_SHARED);
    CHECK_ERRNO(msync(memory, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    CHECK_ERRNO(msync(memory + 1, PAGE, MS_SYNC), EINVAL);
}

TEST(dev_zero_maps_as_anonymous_memory) {
    int fd = CHECK_OK(open("/dev/zero", O_RDWR));
    char *shared = map(fd, PAGE, MAP_SHARED), *private = map(fd, PAGE, MAP_PRIVATE);
    IN_CHILD(*shared = *private = 1);
    CHECK(*shared == 1 && *private == 0);
    CHECK_EQ(*map(fd, PAGE, MAP_SHARED), 0);
}
