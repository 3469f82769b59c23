// The work in one folder: counting the lines of its file. It is a domain, a program or a function.
#include "bench.h"

#include <fcntl.h>
#include <unistd.h>

int tally(const char *folder) {
    char path[256], text[4096];
    snprintf(path, sizeof path, "%s/notes", folder);
    int file = open(path, O_RDONLY), lines = 0;
    for (ssize_t size; (size = read(file, text, sizeof text)) > 0;)
        while (size--)
            lines += text[size] == '\n';
    close(file);
    return lines;
}

#ifdef __wasm__
CLATHRA_EXPORT("tally") int tally_own(void) {
    return tally(".");
}
#elif defined PROGRAM
int main(int argc, char **argv) {
    return argc == 2 ? tally(argv[1]) : 0;
}
#endif
