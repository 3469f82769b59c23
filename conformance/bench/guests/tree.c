// Whole jobs for a WASI guest, on a tree of files.
//
//     tree lines FROM    counts the lines of every file
//     tree copy FROM TO  copies the tree, with its files' times
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static long lines;

static int checked(int result, const char *name) {
    if (result == -1) {
        perror(name);
        exit(1);
    }
    return result;
}

// Reads `name` in the directory `from`, and copies it to `to` unless that is -1.
static void visit_file(int from, int to, const char *name) {
    static char buffer[1 << 16];
    struct stat status;
    int input = checked(openat(from, name, O_RDONLY), name);
    int output = to == -1 ? -1 : checked(openat(to, name, O_WRONLY | O_CREAT | O_EXCL, 0644), name);
    checked(fstat(input, &status), name);
    for (int count; (count = checked(read(input, buffer, sizeof buffer), name)) > 0;) {
        if (output != -1)
            checked(write(output, buffer, count) == count ? 0 : -1, name);
        else
            for (int i = 0; i < count; i++)
                lines += buffer[i] == '\n';
    }
    if (output != -1) {
        checked(futimens(output, (struct timespec[]){status.st_atim, status.st_mtim}), name);
        close(output);
    }
    close(input);
}

static int make_directory(int at, const char *name) {
    checked(mkdirat(at, name, 0755), name);
    return checked(openat(at, name, O_RDONLY | O_DIRECTORY), name);
}

// Closes both directories.
static void visit(int from, int to) {
    DIR *listing = fdopendir(from);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (entry->d_type == DT_REG)
            visit_file(from, to, name);
        else if (entry->d_type == DT_DIR && strcmp(name, ".") && strcmp(name, ".."))
            visit(checked(openat(from, name, O_RDONLY | O_DIRECTORY), name),
                  to == -1 ? -1 : make_directory(to, name));
    }
    checked(listing ? closedir(listing) : -1, "closedir");
    if (to != -1)
        close(to);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    visit(checked(open(argv[2], O_RDONLY | O_DIRECTORY), argv[2]),
          argc > 3 ? make_directory(AT_FDCWD, argv[3]) : -1);
    return printf("%ld\n", lines) < 0;
}
