// Prints the files that it is given. The status is the number of those that it cannot open.

#include <stdio.h>

int main(int argc, char **argv) {
    int missing = 0;
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "r");
        missing += !file;
        for (int byte; file && (byte = getc(file)) != EOF;) {
            putchar(byte);
        }
    }
    return missing;
}
