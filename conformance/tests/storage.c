// What a file system that keeps its own copy of a file, apart from the mapped one, could get wrong.
#include "test.h"

#include <sys/syscall.h>

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PUNCH_HOLE (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)

static char *map(int fd, size_t size, int protection, off_t offset) {
    return CHECK_OK(mmap(NULL, size, protection, MAP_SHARED, fd, offset));
}

static char byte_at(int fd, off_t offset) {
    char byte;
    CHECK_EQ(pread(fd, &byte, 1, offset), 1);
    return byte;
}

TEST(a_store_outlives_its_mapping) {
    int fd = file_with("abc");
    char *memory = map(fd, PAGE, READ_WRITE, 0);
    memory[1] = 'X';
    CHECK_OK(munmap(memory, PAGE));
    CHECK_STR(read_all(fd), "aXc");
}

TEST(a_mapping_that_becomes_writable_reaches_the_file) {
    int fd = file_with("abc");
    char *memory = map(fd, PAGE, PROT_READ, 0);
    CHECK_OK(mprotect(memory, PAGE, READ_WRITE));
    memory[1] = 'X';
    CHECK_STR(read_all(fd), "aXc");
}

TEST(mapping_more_of_a_file_keeps_earlier_stores) {
    int fd = file_with("abc");
    CHECK_EQ(pwrite(fd, "end", 3, 2 * PAGE), 3);
    *map(fd, PAGE, READ_WRITE, PAGE) = 'X';
    char *all = map(fd, 3 * PAGE, PROT_READ, 0);
    CHECK(all[0] == 'a' && all[PAGE] == 'X' && all[2 * PAGE] == 'e');
}

TEST(a_hole_shows_in_a_mapping_and_one_made_there_in_the_file) {
    int fd = file_with("a");
    CHECK_EQ(pwrite(fd, "bc", 2, 2 * PAGE - 1), 2);
    char *memory = map(fd, 3 * PAGE, READ_WRITE, 0);
    CHECK_OK(fallocate(fd, PUNCH_HOLE, 0, PAGE));
    CHECK_EQ(memory[0], 0);
    CHECK_OK(madvise(memory + PAGE, PAGE, MADV_REMOVE));
    CHECK_OK(munmap(memory, 3 * PAGE));
    CHECK(byte_at(fd, 2 * PAGE - 1) == 0 && byte_at(fd, 2 * PAGE) == 'c');
}

TEST(a_huge_file_of_holes_can_be_mapped_and_synced) {
    const off_t size = 1L << 40;
    int fd = file_with("");
    CHECK_OK(ftruncate(fd, size));
    char *memory = map(fd, size, READ_WRITE, 0);
    memory[size / 2] = 'X';
    CHECK_OK(fsync(fd));
    CHECK_OK(munmap(memory, size));
    CHECK_EQ(byte_at(fd, size / 2), 'X');
    CHECK(lseek(fd, 0, SEEK_DATA) > size / 4);
}

TEST(a_large_unaligned_transfer_keeps_every_byte) {
    enum { SIZE = 700001, OFFSET = 12345 };
    static char written[SIZE], found[SIZE + 1];
    for (int i = 0; i < SIZE; i++)
        written[i] = i % 251;
    int fd = file_with("");
    CHECK_EQ(pwrite(fd, written, SIZE, OFFSET), SIZE);
    CHECK_EQ(pread(fd, found, SIZE + 1, OFFSET), SIZE);
    CHECK(memcmp(found, written, SIZE) == 0);
}

#ifdef __x86_64__
// A cipher that used AVX would change it.
AVX_TEST(a_transfer_keeps_the_upper_half_of_each_vector_register) {
    static char page[PAGE], before[16][32], after[16][32];
    memset(before, 'v', sizeof before);
    int fd = file_with("");
    for (long call = SYS_pwrite64; call >= SYS_pread64; call--) {
        long result = call;
        asm volatile(
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
            "vmovdqu 32*\\n(%[before]), %%ymm\\n\n"
            ".endr\n"
            "xor %%r10d, %%r10d\n"
            "syscall\n"
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
            "vmovdqu %%ymm\\n, 32*\\n(%[after])\n"
            ".endr\n"
            : "+a"(result)
            : "D"(fd), "S"(page), "d"(sizeof page), [before] "r"(before), [after] "r"(after)
            : "rcx", "r10", "r11", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
              "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
        CHECK_EQ(result, PAGE);
        CHECK(memcmp(before, after, sizeof before) == 0);
    }
}
#endif
