// seeker COUNT PATH...: reads and changes each path in turn, until COUNT tries have succeeded and
// as many have failed. It prints whatever it reads that is not "inside".

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (long count = atol(argv[1]), found = 0, missed = 0; found < count || missed < count;) {
        for (int i = 2; i < argc; i++) {
            char text[16] = "";
            int file = open(argv[i], O_RDONLY);
            if (read(file, text, sizeof text - 1) < 0)
                missed++;
            else if (found++, strcmp(text, "inside") != 0)
                return printf("%s holds \"%s\"\n", argv[i], text);
            close(file);
            chmod(argv[i], 0600);
        }
    }
}
