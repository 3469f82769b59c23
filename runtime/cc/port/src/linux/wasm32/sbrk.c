// The program break, for programs with a malloc of their own.
//
// They rely on its range being contiguous, and mmap also takes pages from the end of linear memory.
// So the first call takes the whole range, whose pages cost nothing until they are used.

#define _BSD_SOURCE
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define WASM_PAGE 65536

static uintptr_t start, current, end;

static void reserve(uintptr_t size) {
    size_t first = __builtin_wasm_memory_grow(0, size / WASM_PAGE);
    if (first != SIZE_MAX) {
        start = current = first * WASM_PAGE;
        end = start + size;
    }
}

void *sbrk(intptr_t change) {
    if (!start)
        reserve(1 << 30);
    // Linear memory is small in an enclave.
    if (!start)
        reserve(16 << 20);
    uintptr_t size = change < 0 ? -(uintptr_t)change : change, old = current;
    if (!start || size > (change < 0 ? current - start : end - current)) {
        errno = ENOMEM;
        return (void *)-1;
    }
    current += change;
    if (change < 0)
        memset((void *)current, 0, size);
    return (void *)old;
}
