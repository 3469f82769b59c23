// The caller, as wasm or as a Linux program. It prints each small gzip file that it is given.
#include <clathra.h>
#include <stdio.h>

#ifdef __wasm__
CLATHRA_IMPORT("decoder", "gunzip") int gunzip(clathra_buffer from, clathra_buffer to);
#else
static int gunzip(clathra_buffer from, clathra_buffer to) {
    clathra_value values[2] = {{.i64 = from}, {.i64 = to}};
    clathra_call(clathra_find("decoder", "gunzip", "ll:i"), values);
    return values[0].i32;
}
#endif

static char packed[1 << 16], plain[1 << 20];

static void show(const char *name, FILE *file) {
    size_t size = fread(packed, 1, sizeof packed, file);
    int length = gunzip(clathra_buffer_new(packed, size, CLATHRA_READ),
                        clathra_buffer_new(plain, sizeof plain, CLATHRA_WRITE));
    int fault = clathra_last_fault();
    if (fault == CLATHRA_DEADLINE)
        printf("%s: the decoder hung\n", name);
    else if (fault)
        printf("%s: the decoder crashed\n", name);
    // What a domain returns is no more to be trusted than its input.
    else if (length < 0 || (size_t)length > sizeof plain)
        printf("%s: not valid\n", name);
    else
        printf("%s: %.*s", name, length, plain);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        if (!file)
            return perror(argv[i]), 1;
        show(argv[i], file);
        fclose(file);
    }
    return 0;
}
