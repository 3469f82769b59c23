// Anonymous memory: mapping, protecting, moving and discarding it; the heap and the stack.
// Also linked with: -static
#include "test.h"

#include "fault.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

static char *map(size_t size, int protection) {
    return CHECK_OK(mmap(NULL, size, protection, ANONYMOUS, -1, 0));
}

// Pages that start with 'a', 'b' and so on.
static char *lettered_pages(int count) {
    char *pages = map(count * PAGE, READ_WRITE);
    for (int i = 0; i < count; i++)
        pages[i * PAGE] = 'a' + i;
    return pages;
}

static char *free_range(size_t size) {
    char *range = map(size, PROT_NONE);
    CHECK_OK(munmap(range, size));
    return range;
}

TEST(new_memory_is_zeroed_and_rounded_up_to_pages) {
    char *memory = map(PAGE + 1, READ_WRITE);
    CHECK_EQ((uintptr_t)memory % PAGE, 0);
    CHECK_MEM(memory, (char[2 * PAGE]){0}, 2 * PAGE);
}

TEST(mmap_checks_its_arguments) {
    char *range = free_range(2 * PAGE);
    CHECK_ERRNO(mmap(NULL, 0, PROT_READ, ANONYMOUS, -1, 0), EINVAL);
    CHECK_ERRNO(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0), EINVAL);
    CHECK_ERRNO(mmap(range + 1, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), EINVAL);
    CHECK_ERRNO(syscall(SYS_mmap, NULL, PAGE, PROT_READ, ANONYMOUS, -1, 1L), EINVAL);
    CHECK_ERRNO(mmap(NULL, -1, PROT_READ, ANONYMOUS, -1, 0), ENOMEM);
    CHECK_ERRNO(mmap(NULL, 1UL << 60, PROT_NONE, ANONYMOUS, -1, 0), ENOMEM);
    CHECK_ERRNO(mmap((void *)-PAGE, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), ENOMEM);
}

TEST(a_hint_is_taken_only_if_it_is_free) {
    char *range = free_range(PAGE);
    CHECK_EQ(mmap(range, PAGE, READ_WRITE, ANONYMOUS, -1, 0), range);
    *range = 1;
    CHECK_NE(CHECK_OK(mmap(range, PAGE, READ_WRITE, ANONYMOUS, -1, 0)), range);
    CHECK_EQ(*range, 1);
}

TEST(map_fixed_replaces_only_its_range) {
    char *pages = lettered_pages(3);
    CHECK_EQ(mmap(pages + PAGE, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), pages + PAGE);
    CHECK(pages[0] == 'a' && pages[PAGE] == 0 && pages[2 * PAGE] == 'c');
}

TEST(map_fixed_noreplace_refuses_an_overlap) {
    char *pages = lettered_pages(2);
    int flags = ANONYMOUS | MAP_FIXED_NOREPLACE;
    CHECK_OK(munmap(pages, PAGE));
    CHECK_ERRNO(mmap(pages, 2 * PAGE, PROT_READ, flags, -1, 0), EEXIST);
    CHECK_EQ(mmap(pages, PAGE, PROT_READ, flags, -1, 0), pages);
    CHECK_EQ(pages[PAGE], 'b');
}

TEST(map_32bit_gives_a_low_address) {
    CHECK_LT(CHECK_OK(mmap(NULL, PAGE, PROT_READ, ANONYMOUS | MAP_32BIT, -1, 0)), 1L << 31);
}

TEST(a_terabyte_can_be_reserved_and_used_in_part) {
    char *middle = map(1L << 40, PROT_NONE) + (1L << 39);
    CHECK_OK(mprotect(middle, PAGE, READ_WRITE));
    *middle = 1;
    IN_CHILD(CHECK_EQ(*middle, 1));
}

TEST(munmap_punches_a_hole_and_spans_holes) {
    char *pages = lettered_pages(3);
    CHECK_OK(munmap(pages + PAGE, 1));
    CHECK_UNMAPPED(pages + PAGE + 5);
    CHECK(pages[0] == 'a' && pages[2 * PAGE] == 'c');
    CHECK_OK(munmap(pages, 3 * PAGE));
    CHECK_UNMAPPED(pages);
    CHECK_UNMAPPED(pages + 2 * PAGE);
    CHECK_OK(munmap(pages, 3 * PAGE));
}

TEST(munmap_checks_its_arguments) {
    char *page = lettered_pages(1);
    CHECK_ERRNO(munmap(page + 1, PAGE), EINVAL);
    CHECK_ERRNO(munmap(page, 0), EINVAL);
    CHECK_ERRNO(munmap(page, -PAGE), EINVAL);
    CHECK_EQ(*page, 'a');
}

TEST(a_forbidden_access_is_segv_accerr) {
    char *none = map(PAGE, PROT_NONE), *read_only = map(PAGE, PROT_READ);
    CHECK_EQ(CHECK_FAULTS(LOAD(none + 9), SIGSEGV, SEGV_ACCERR), none + 9);
    CHECK_EQ(CHECK_FAULTS(*read_only = 1, SIGSEGV, SEGV_ACCERR), read_only);
    CHECK_EQ(CHECK_FAULTS(((void (*)(void))read_only)(), SIGSEGV, SEGV_ACCERR), read_only);
}

TEST(a_missing_page_is_segv_maperr) {
    CHECK_UNMAPPED(BAD_POINTER);
    char *range = free_range(PAGE);
    CHECK_UNMAPPED(range);
}

TEST(mprotect_changes_only_its_range_and_keeps_the_data) {
    char *pages = lettered_pages(3);
    CHECK_OK(mprotect(pages + PAGE, 1, PROT_NONE));
    pages[PAGE - 1] = pages[2 * PAGE] = 'x';
    CHECK_FAULTS(LOAD(pages + 2 * PAGE - 1), SIGSEGV, SEGV_ACCERR);
    CHECK_OK(mprotect(pages, 3 * PAGE, READ_WRITE));
    CHECK_EQ(pages[PAGE]++, 'b');
}

TEST(mprotect_checks_its_arguments) {
    char *pages = lettered_pages(3);
    CHECK_OK(munmap(pages + PAGE, PAGE));
    CHECK_OK(mprotect(pages + PAGE, 0, PROT_READ));
    CHECK_ERRNO(mprotect(pages + 1, PAGE, PROT_READ), EINVAL);
    CHECK_ERRNO(mprotect(pages, PAGE, 0x100), EINVAL);
    CHECK_ERRNO(mprotect(pages, 3 * PAGE, PROT_READ), ENOMEM);
    CHECK_ERRNO(mprotect(pages, -PAGE, PROT_READ), ENOMEM);
}

TEST(ten_thousand_mappings) {
    char *pages = map(10000 * PAGE, PROT_NONE);
    for (int i = 0; i < 10000; i += 2)
        CHECK_OK(mprotect(pages + i * PAGE, PAGE, PROT_READ));
    IN_CHILD({
        CHECK_EQ(pages[9998 * PAGE], 0);
        CHECK_FAULTS(LOAD(pages + 9999 * PAGE), SIGSEGV, SEGV_ACCERR);
    });
    CHECK_OK(munmap(pages, 10000 * PAGE));
}

TEST(mremap_shrinks_and_grows_in_place) {
    char *pages = lettered_pages(3);
    CHECK_EQ(mremap(pages, 3 * PAGE, PAGE, 0), pages);
    CHECK_UNMAPPED(pages + PAGE);
    CHECK_EQ(mremap(pages, PAGE, 3 * PAGE, 0), pages);
    CHECK(pages[0] == 'a' && pages[2 * PAGE] == 0);
}

TEST(mremap_moves_only_when_allowed) {
    char *pages = lettered_pages(3);
    CHECK_ERRNO(mremap(pages, 2 * PAGE, 64 * PAGE, 0), ENOMEM);
    char *moved = CHECK_OK(mremap(pages, 2 * PAGE, 64 * PAGE, MREMAP_MAYMOVE));
    CHECK(moved[0] == 'a' && moved[PAGE] == 'b' && moved[63 * PAGE] == 0);
    CHECK_UNMAPPED(pages);
    CHECK_EQ(pages[2 * PAGE], 'c');
}

TEST(mremap_spans_what_mprotect_split_and_joined) {
    char *pages = lettered_pages(3);
    CHECK_OK(mprotect(pages + PAGE, PAGE, PROT_READ));
    CHECK_ERRNO(mremap(pages, 3 * PAGE, 9 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK_OK(mprotect(pages + PAGE, PAGE, READ_WRITE));
    char *moved = CHECK_OK(mremap(pages, 3 * PAGE, 9 * PAGE, MREMAP_MAYMOVE));
    CHECK_EQ(moved[2 * PAGE], 'c');
}

TEST(mremap_fixed_replaces_the_target_and_keeps_the_protection) {
    char *source = lettered_pages(1), *target = lettered_pages(3) + PAGE;
    CHECK_OK(mprotect(source, PAGE, PROT_READ));
    CHECK_EQ(mremap(source, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
    CHECK(target[0] == 'a' && target[PAGE] == 'c');
    CHECK_FAULTS(*target = 1, SIGSEGV, SEGV_ACCERR);
    CHECK_UNMAPPED(source);
}

TEST(mremap_dontunmap_leaves_empty_pages) {
    char *page = lettered_pages(1);
    long moved = syscall(SYS_mremap, page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    CHECK_EQ(*(char *)CHECK_OK(moved), 'a');
    CHECK_EQ(*page, 0);
}

TEST(mremap_of_size_zero_aliases_shared_memory) {
    char *first = shared_memory(PAGE), *second = CHECK_OK(mremap(first, 0, PAGE, MREMAP_MAYMOVE));
    *first = 'x';
    CHECK_NE(first, second);
    CHECK_EQ(LOAD(second), 'x');
}

TEST(mremap_checks_its_arguments) {
    char *pages = lettered_pages(3), *range = free_range(PAGE);
    int fixed = MREMAP_MAYMOVE | MREMAP_FIXED;
    CHECK_ERRNO(mremap(pages + 1, PAGE, PAGE, 0), EINVAL);
    CHECK_ERRNO(mremap(pages, PAGE, 0, 0), EINVAL);
    CHECK_ERRNO(syscall(SYS_mremap, pages, PAGE, PAGE, 0x80), EINVAL);
    CHECK_ERRNO(mremap(pages, PAGE, PAGE, MREMAP_FIXED, range), EINVAL);
    CHECK_ERRNO(mremap(pages, 2 * PAGE, 2 * PAGE, fixed, pages + PAGE), EINVAL);
    CHECK_ERRNO(mremap(range, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
}

TEST(madv_dontneed_zeroes_private_memory_but_not_shared) {
    char *pages = lettered_pages(3), *shared = strcpy(shared_memory(PAGE), "kept");
    CHECK_OK(madvise(pages + PAGE, PAGE, MADV_DONTNEED));
    CHECK(pages[0] == 'a' && pages[PAGE] == 0 && pages[2 * PAGE] == 'c');
    CHECK_OK(madvise(shared, PAGE, MADV_DONTNEED));
    CHECK_STR(shared, "kept");
}

TEST(madv_remove_zeroes_shared_memory) {
    char *shared = strcpy(shared_memory(PAGE), "gone");
    IN_CHILD(CHECK_OK(madvise(shared, PAGE, MADV_REMOVE)));
    CHECK_EQ(*shared, 0);
    CHECK_ERRNO(madvise(lettered_pages(1), PAGE, MADV_REMOVE), EINVAL);
}

TEST(hints_keep_the_data) {
    char *page = lettered_pages(1);
    const int hints[] = {MADV_NORMAL,   MADV_RANDOM,   MADV_SEQUENTIAL,
                         MADV_WILLNEED, MADV_DONTDUMP, MADV_DODUMP};
    for (int i = 0; i < COUNT(hints); i++)
        CHECK_OK(madvise(page, PAGE, hints[i]));
    CHECK_EQ(*page, 'a');
    CHECK_OK(madvise(page, PAGE, MADV_FREE));
}

TEST(madvise_decides_what_a_child_gets) {
    char *pages = lettered_pages(3);
    CHECK_OK(madvise(pages, PAGE, MADV_WIPEONFORK));
    CHECK_OK(madvise(pages + PAGE, 2 * PAGE, MADV_DONTFORK));
    CHECK_OK(madvise(pages + 2 * PAGE, PAGE, MADV_DOFORK));
    IN_CHILD({
        CHECK(pages[0] == 0 && pages[2 * PAGE] == 'c');
        CHECK_UNMAPPED(pages + PAGE);
        CHECK_ERRNO(mprotect(pages + PAGE, PAGE, PROT_READ), ENOMEM);
    });
    CHECK(pages[0] == 'a' && pages[PAGE] == 'b');
}

TEST(madvise_checks_its_arguments) {
    char *page = lettered_pages(1);
    CHECK_ERRNO(madvise(page + 1, PAGE, MADV_NORMAL), EINVAL);
    CHECK_ERRNO(madvise(page, PAGE, 9999), EINVAL);
    CHECK_ERRNO(madvise(free_range(PAGE), PAGE, MADV_DONTNEED), ENOMEM);
}

TEST(mincore_msync_and_mlock_know_what_is_mapped) {
    char *page = lettered_pages(1), *range = free_range(PAGE);
    unsigned char resident = 0;
    CHECK_OK(mincore(page, PAGE, &resident));
    CHECK(resident & 1);
    CHECK_OK(mlock(page, PAGE));
    CHECK_OK(munlock(page, PAGE));
    CHECK_ERRNO(mincore(range, PAGE, &resident), ENOMEM);
    CHECK_ERRNO(mincore(page, PAGE, BAD_POINTER), EFAULT);
    CHECK_ERRNO(msync(range, PAGE, MS_ASYNC), ENOMEM);
    CHECK_ERRNO(mlock(range, PAGE), ENOMEM);
}

static char *set_break(char *address) {
    return (char *)syscall(SYS_brk, address);
}

// A page boundary above the break, from which a test may move the break at will.
static char *spare_heap(void) {
    return (char *)((uintptr_t)set_break(NULL) / PAGE * PAGE + PAGE);
}

TEST(the_break_stays_contiguous_between_mappings) {
    char *first = CHECK_OK(sbrk(100 * PAGE));
    shared_memory(100 * PAGE);
    CHECK_EQ(sbrk(100 * PAGE), first + 100 * PAGE);
    memset(first, 1, 200 * PAGE);
    CHECK_EQ(sbrk(-200 * PAGE), first + 200 * PAGE);
}

TEST(the_heap_grows_shrinks_and_comes_back_zeroed) {
    char *start = spare_heap(), *end = start + (64 << 20) + 1;
    CHECK_EQ(set_break(end), end);
    end[-1] = 1;
    IN_CHILD(CHECK_EQ(set_break(NULL), end));
    CHECK_EQ(set_break(start), start);
    CHECK_UNMAPPED(start);
    CHECK_EQ(set_break(end), end);
    CHECK_EQ(end[-1], 0);
}

TEST(a_refused_brk_gives_the_old_break) {
    char *old = set_break(NULL), *obstacle = spare_heap() + 8 * PAGE;
    CHECK_EQ(set_break(BAD_POINTER), old);
    CHECK_EQ(set_break((char *)-1), old);
    CHECK_OK(mmap(obstacle, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0));
    CHECK_EQ(set_break(obstacle + PAGE), old);
}

static long descend(long pages) {
    volatile char frame[PAGE];
    frame[0] = 1;
    return pages == 0 ? 0 : descend(pages - 1) + frame[0];
}

TEST(the_stack_grows_to_megabytes) {
    CHECK_EQ(descend(1500), 1500);
}

TEST(the_c_library_finds_the_main_stack) {
    pthread_attr_t attributes;
    char *low;
    size_t size;
    CHECK_EQ(pthread_getattr_np(pthread_self(), &attributes), 0);
    CHECK_EQ(pthread_attr_getstack(&attributes, (void **)&low, &size), 0);
    CHECK((char *)&size > low && (char *)&size < low + size);
    CHECK_GT(size, 6 << 20);
}

TEST(shared_memory_stays_shared_across_generations) {
    char *shared = shared_memory(2 * PAGE);
    IN_CHILD(CHECK_OK(munmap(shared, PAGE)); IN_CHILD(strcpy(shared + PAGE, "grandchild")));
    CHECK_STR(shared + PAGE, "grandchild");
    CHECK_EQ(*shared, 0);
}

static volatile long rounds;

static void *change_mappings_forever(void *unused) {
    for (;; rounds++) {
        char *pages = lettered_pages(4);
        CHECK_OK(mprotect(pages, PAGE, PROT_NONE));
        CHECK_OK(munmap(pages, 4 * PAGE));
    }
    return unused;
}

TEST(fork_works_while_other_threads_change_mappings) {
    char *page = lettered_pages(1);
    for (int i = 0; i < 2; i++)
        CHECK_EQ(pthread_create(&(pthread_t){0}, NULL, change_mappings_forever, NULL), 0);
    EVENTUALLY(rounds > 0);
    for (int i = 0; i < 50; i++)
        IN_CHILD({
            CHECK_EQ(*page, 'a');
            CHECK_EQ(*map(4 * PAGE, READ_WRITE), 0);
        });
}

// Linux has had `mseal` only since 6.10.
CLATHRA_TEST(a_sealed_mapping_stays_as_it_is) {
    enum { MSEAL = 462 };
    char *pages = CHECK_OK(mmap(NULL, 2 * PAGE, PROT_READ, ANONYMOUS, -1, 0));
    CHECK_OK(syscall(MSEAL, pages, PAGE, 0));
    CHECK_ERRNO(munmap(pages, 2 * PAGE), EPERM);
    CHECK_ERRNO(mprotect(pages, PAGE, PROT_WRITE), EPERM);
    CHECK_ERRNO(mremap(pages, PAGE, 9 * PAGE, MREMAP_MAYMOVE), EPERM);
    CHECK_ERRNO(mmap(pages, PAGE, PROT_READ, ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
    CHECK_ERRNO(madvise(pages, PAGE, MADV_DONTNEED), EPERM);
    CHECK_OK(munmap(pages + PAGE, PAGE));
    CHECK_ERRNO(syscall(MSEAL, pages, 2 * PAGE, 0), ENOMEM);
}

TEST(an_empty_range_inside_a_mapping_is_nothing) {
    char *pages = lettered_pages(3);
    CHECK_OK(madvise(pages + PAGE, 0, MADV_DONTNEED));
    CHECK_OK(mremap(pages, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, pages + 2 * PAGE));
    CHECK_EQ(pages[PAGE], 'b');
    CHECK_EQ(pages[2 * PAGE], 'a');
}

TEST(populating_and_locking_bring_pages_in) {
    unsigned char resident[2];
    char *pages = CHECK_OK(mmap(NULL, 2 * PAGE, PROT_WRITE | PROT_READ, ANONYMOUS, -1, 0));
    CHECK_OK(mlock(pages + PAGE, 1));
    CHECK_OK(mincore(pages, 2 * PAGE, resident));
    CHECK_MEM(resident, "\0\1", 2);
    pages = CHECK_OK(mmap(NULL, 2 * PAGE, PROT_WRITE | PROT_READ, ANONYMOUS | MAP_POPULATE, -1, 0));
    CHECK_OK(mincore(pages, 2 * PAGE, resident));
    CHECK_MEM(resident, "\1\1", 2);
}

TEST(dev_zero_opened_for_reading_is_never_shared_writable) {
    char *page = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("/dev/zero", O_RDONLY), 0));
    CHECK_ERRNO(mprotect(page, PAGE, PROT_WRITE), EACCES);
}

TEST(a_mapping_finds_room_past_many_small_holes) {
    enum { HOLES = 500, PAGES = 8 };
    char *comb = map(2 * HOLES * PAGE, READ_WRITE);
    for (int i = 0; i < HOLES; i++) {
        comb[2 * i * PAGE] = 1;
        CHECK_OK(munmap(comb + (2 * i + 1) * PAGE, PAGE));
    }
    for (int round = 0; round < 20; round++) {
        char *fresh = map(PAGES * PAGE, READ_WRITE);
        for (int i = 0; i < PAGES; i++)
            CHECK_EQ(fresh[i * PAGE]++, 0);
        if (round % 2)
            CHECK_OK(munmap(fresh, PAGES * PAGE));
    }
    for (int i = 0; i < HOLES; i++)
        CHECK_EQ(comb[2 * i * PAGE], 1);
}
