// Repeats one operation for a fifth of a second, and prints the nanoseconds that each took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define DURATION_NS 2e8

// A call that fails is fast, and must not be timed.
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

struct operation {
    const char *name;
    void (*prepare)(void);
    void (*perform)(void);
    enum { REPEATEDLY, ONCE } how;
};

static double now_ns(void) {
    struct timespec time;
    MUST(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

// Batches grow, so that reading the clock costs next to nothing.
static double measure(const struct operation *operation) {
    if (operation->prepare)
        operation->prepare();
    double start = now_ns(), elapsed = 0;
    long done = 0;
    while (elapsed < DURATION_NS && (operation->how == REPEATEDLY || done == 0)) {
        for (long batch = done / 4 + 1; batch > 0; batch--, done++)
            operation->perform();
        elapsed = now_ns() - start;
    }
    return elapsed / done;
}

// The list ends with an operation that has no name.
static const struct operation *operation_named(const struct operation *list, const char *name) {
    for (; name && list->name; list++)
        if (strcmp(name, list->name) == 0)
            return list;
    fputs("no such operation\n", stderr);
    exit(2);
}

// Returns the exit status.
static inline int report(const struct operation *list, const char *name) {
    return printf("%f\n", measure(operation_named(list, name))) < 0;
}
