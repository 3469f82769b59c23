// Calls, from wasm or from a Linux program. The manifest says whether one into a domain is direct.
#include "../guests/timing.h"
#include "bench.h"

#ifdef __wasm__
CLATHRA_IMPORT("callee", "next") int next(int number);
CLATHRA_IMPORT("callee", "last_byte") int last_byte(clathra_buffer buffer);
#else
static int call(clathra_function function, clathra_value value) {
    clathra_call(function, &value);
    return value.i32;
}

static clathra_function functions[2];
#define next(number) call(functions[0], (clathra_value){.i32 = number})
#define last_byte(buffer) call(functions[1], (clathra_value){.i64 = buffer})
#endif

static void find(void) {
#ifndef __wasm__
    functions[0] = clathra_find("callee", "next", "i:i");
    functions[1] = clathra_find("callee", "last_byte", "l:i");
#endif
    SURELY(next(1) == 2);
}

__attribute__((noinline)) static int own_next(int number) {
    return number + 1;
}

static volatile int seed = 7;

static void call_function(void) {
    SURELY(own_next(seed) == 8);
}

static void call_domain(void) {
    SURELY(next(seed) == 8);
}

static void lend_buffer(void) {
    static const char bytes[64] = {[63] = 8};
    SURELY(last_byte(clathra_buffer_new(bytes, sizeof bytes, CLATHRA_READ)) == 8);
}

CLATHRA_IMPORT("callee", "sort") int sort(void);

static void sort_numbers(void) {
    SURELY(sort() == 5000);
}

static const struct operation operations[] = {
    {"function", NULL, call_function, REPEATEDLY},
    {"domain", find, call_domain, REPEATEDLY},
    {"buffer", find, lend_buffer, REPEATEDLY},
    {"sort", sort_numbers, sort_numbers, REPEATEDLY},
    {0},
};

int main(int argc, char **argv) {
    return report(operations, argc > 1 ? argv[1] : NULL);
}
