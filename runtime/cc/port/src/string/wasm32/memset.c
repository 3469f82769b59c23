// The builtin is the instruction memory.fill.

#include <string.h>

void *memset(void *to, int byte, size_t size) {
    return __builtin_memset(to, byte, size);
}
