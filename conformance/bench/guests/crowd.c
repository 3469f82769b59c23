// Makes many objects of one kind, and times a call among them; or with `idle`, makes processes that
// each write a byte, and wait for the end of their input.
//
//     crowd KIND COUNT
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

#define PAGE 4096

static int count;

static void make_descriptors(void) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    MUST(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int i = 0; i < count; i++)
        MUST(dup(1) != -1);
}

// The lowest free number is by turns below all the others and above them.
static void duplicate(void) {
    MUST(close(3) == 0 && dup(1) == 3 && close(dup(1)) == 0);
}

static char *map(size_t pages) {
    char *start = mmap(NULL, pages * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(start != MAP_FAILED);
    return start;
}

static char *highest;

// Between them are holes, each too small for the mapping that is timed.
static void make_mappings(void) {
    char *start = map(2 * count);
    for (int i = 0; i < count; i++)
        MUST(munmap(start + 2L * i * PAGE, PAGE) == 0);
    highest = start + (2L * count - 1) * PAGE;
}

static void map_and_unmap(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    MUST(munmap(highest, PAGE) == 0 && mmap(highest, PAGE, PROT_READ, flags, -1, 0) == highest);
    MUST(munmap(map(64), 64 * PAGE) == 0);
}

static pid_t last_child;

// They end with this process.
static void make_processes(void) {
    int ready[2], alive[2];
    char byte = 0;
    MUST(pipe(ready) == 0 && pipe(alive) == 0);
    for (int i = 0; i < count; i++) {
        MUST((last_child = fork()) != -1);
        if (last_child == 0)
            _exit(close(alive[1]) || write(ready[1], &byte, 1) != 1 || read(alive[0], &byte, 1));
        MUST(read(ready[0], &byte, 1) == 1);
    }
}

static void ask_after_children(void) {
    MUST(kill(last_child, 0) == 0 && waitpid(-1, NULL, WNOHANG) == 0);
}

static void fork_and_exit(void) {
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    MUST(child != -1 && wait(NULL) == child);
}

static char directory[] = "/dev/shm/crowd-XXXXXX";

static const char *entry(int number) {
    static char name[16];
    sprintf(name, "%d", number);
    return name;
}

static void remove_entries(void) {
    for (int i = 0; i < count; i++)
        unlink(entry(i));
    rmdir(directory);
}

static void make_entries(void) {
    MUST(mkdtemp(directory) && chdir(directory) == 0 && atexit(remove_entries) == 0);
    for (int i = 0; i < count; i++)
        MUST(close(creat(entry(i), 0644)) == 0);
}

static void use_entries(void) {
    MUST(close(creat("new", 0644)) == 0 && unlink("new") == 0);
    MUST(stat(entry(rand() % count), &(struct stat){0}) == 0);
}

static int idle(void) {
    char byte = 0;
    for (int i = 1; i < count && fork() != 0; i++)
        continue;
    return write(1, &byte, 1) != 1 || read(0, &byte, 1) != 0;
}

static const struct operation operations[] = {
    {"descriptors", make_descriptors, duplicate, REPEATEDLY},
    {"mappings", make_mappings, map_and_unmap, REPEATEDLY},
    {"processes", make_processes, ask_after_children, REPEATEDLY},
    {"forks", make_processes, fork_and_exit, REPEATEDLY},
    {"entries", make_entries, use_entries, REPEATEDLY},
    {0},
};

int main(int argc, char **argv) {
    MUST(argc == 3 && (count = atoi(argv[2])) > 0);
    return strcmp(argv[1], "idle") == 0 ? idle() : report(operations, argv[1]);
}
