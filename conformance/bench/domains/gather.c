// Adds up the 100 lines in each of 800 folders. Its arguments say how, and where they are.
#include "../guests/timing.h"
#include "bench.h"

#include <spawn.h>
#include <sys/wait.h>

static const char *folders;

static int in_process(const char *folder) {
    pid_t child;
    int status;
    char *arguments[] = {"./tally", (char *)folder, NULL};
    SURELY(posix_spawn(&child, arguments[0], NULL, NULL, arguments, NULL) == 0);
    SURELY(waitpid(child, &status, 0) == child);
    return WEXITSTATUS(status);
}

static clathra_function function;

static void find(void) {
    function = clathra_find("tally", "tally", ":i");
}

static int in_domain(const char *folder) {
    clathra_value lines;
    SURELY(clathra_renew("tally", folder) == 0 && clathra_call(function, &lines) == 0);
    return lines.i32;
}

static void gather(int (*count)(const char *)) {
    int total = 0;
    for (int number = 0; number < 800; number++) {
        char folder[256];
        snprintf(folder, sizeof folder, "%s/%d", folders, number);
        total += count(folder);
    }
    SURELY(total == 800 * 100);
}

static void by_processes(void) {
    gather(in_process);
}

static void by_domains(void) {
    gather(in_domain);
}

static void by_functions(void) {
    gather(tally);
}

static const struct operation operations[] = {
    {"processes", NULL, by_processes, REPEATEDLY},
    {"domains", find, by_domains, REPEATEDLY},
    {"functions", NULL, by_functions, REPEATEDLY},
    {0},
};

int main(int argc, char **argv) {
    folders = argv[argc - 1];
    return report(operations, argc == 3 ? argv[1] : NULL);
}
