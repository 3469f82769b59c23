// The least that a call can do.
#include "bench.h"

CLATHRA_EXPORT("next") int next(int number) {
    return number + 1;
}

CLATHRA_EXPORT("last_byte") int last_byte(clathra_buffer buffer) {
    char bytes[64];
    SURELY(clathra_buffer_read(buffer, 0, bytes, sizeof bytes) == 0);
    return bytes[sizeof bytes - 1];
}
