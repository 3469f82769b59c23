// Performs the act that its argument names, and says nothing unless a check fails.
#define _GNU_SOURCE
#include <clathra.h>
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

static int count(void) {
    clathra_value value = {0};
    clathra_call(clathra_find("math", "count", ":i"), &value);
    return value.i32;
}

static int perform(const char *name) {
    return clathra_call(clathra_find("math", name, ":"), NULL);
}

static void faults_are_error_codes(void) {
    clathra_function divide = clathra_find("math", "divide", "ii:i");
    clathra_value values[2] = {{.i32 = 84}, {.i32 = 2}};
    CHECK(clathra_call(divide, values) == 0 && values[0].i32 == 42);
    CHECK(count() == 1 && count() == 2);
    values[1].i32 = 0;
    CHECK(clathra_call(divide, values) == -CLATHRA_TRAP && values[0].i32 == 0);
    CHECK(clathra_last_fault() == CLATHRA_TRAP);
    CHECK(count() == 1 && clathra_last_fault() == 0);
    CHECK(perform("overrun") == -CLATHRA_TRAP && perform("recur") == -CLATHRA_TRAP);
    CHECK(perform("exit") == -CLATHRA_TRAP && perform("throw") == -CLATHRA_TRAP);
    CHECK(perform("hang") == -CLATHRA_DEADLINE && count() == 1);
    CHECK(clathra_renew("math", NULL) == 0 && count() == 1);
    CHECK(clathra_renew("math", "") == -CLATHRA_DENIED && count() == 2);
}

static void a_function_is_found_by_grant_and_signature(void) {
    CHECK(clathra_find("math", "divide", "ii:") == -CLATHRA_INVALID);
    CHECK(clathra_find("math", "absent", ":") == -CLATHRA_INVALID);
    CHECK(clathra_find("absent", "divide", "ii:i") == -CLATHRA_INVALID);
    CHECK(clathra_find("other", "divide", "ii:i") == -CLATHRA_DENIED);
    CHECK(clathra_call(999, NULL) == -CLATHRA_INVALID);
    CHECK(clathra_call((int64_t)2 << 32, NULL) == -CLATHRA_INVALID);
    clathra_value values[4] = {{.i32 = -1}, {.i64 = -2}, {.f32 = 3}, {.f64 = 4}};
    CHECK(clathra_call(clathra_find("math", "mix", "ilfd:dfli"), values) == 0);
    CHECK(values[0].f64 == 4 && values[1].f32 == 3 && values[2].i64 == -2 && values[3].i32 == -1);
}

static int reverse(clathra_buffer buffer) {
    clathra_value value = {.i64 = buffer};
    CHECK(clathra_call(clathra_find("copier", "reverse", "l:i"), &value) == 0);
    return value.i32;
}

static void buffers_are_the_programs_own_memory(void) {
    const int both = CLATHRA_READ | CLATHRA_WRITE;
    char text[] = "abcdef";
    clathra_buffer once = clathra_buffer_new(text, 3, both);
    CHECK(reverse(once) == 0 && strcmp(text, "cbadef") == 0 && reverse(once) == -CLATHRA_INVALID);
    CHECK(reverse(clathra_buffer_new(text, 3, CLATHRA_READ)) == -CLATHRA_DENIED);
    CHECK(clathra_buffer_new(text, (size_t)1 << 32, both) == -CLATHRA_RANGE);

    clathra_buffer whole = clathra_buffer_new(text, 6, both | CLATHRA_ASYNC);
    clathra_buffer part = clathra_buffer_narrow(whole, 4, 2, both | CLATHRA_ASYNC);
    CHECK(clathra_buffer_narrow(whole, (size_t)1 << 32, 2, both) == -CLATHRA_RANGE);
    CHECK(reverse(part) == 0 && strcmp(text, "cbadfe") == 0 && clathra_buffer_size(part) == 2);
    CHECK(clathra_buffer_revoke(whole) == 0 && reverse(part) == -CLATHRA_INVALID);

    clathra_value offered;
    CHECK(clathra_call(clathra_find("copier", "offer", ":l"), &offered) == 0);
    CHECK(clathra_buffer_write(offered.i64, 1, "W", 1) == 0);
    CHECK(clathra_buffer_read(offered.i64, 0, text, 3) == 0 && strcmp(text, "oWndfe") == 0);
}

static void *count_far(void *unused) {
    for (int expected = 1; expected <= 2000; expected++)
        CHECK(count() == expected);
    CHECK(perform("overrun") == -CLATHRA_TRAP);
    return unused;
}

static int threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int found = 0;
    for (struct dirent *entry; (entry = readdir(tasks));)
        found += entry->d_name[0] != '.';
    closedir(tasks);
    return found;
}

static void each_thread_has_instances_of_its_own(void) {
    CHECK(count() == 1);
    int before = threads();
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    pthread_t workers[4];
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&workers[i], &small, count_far, NULL) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(workers[i], NULL) == 0);
    CHECK(count() == 2);
    while (threads() > before)
        usleep(1000);
}

static void a_child_starts_afresh_with_its_parents_revocations(void) {
    clathra_function offer = clathra_find("copier", "offer", ":l");
    CHECK(count() == 1 && clathra_revoke(NULL, "copier") == 0);
    int status = -1;
    if (fork() == 0) {
        clathra_value value;
        CHECK(count() == 1 && perform("hang") == -CLATHRA_DEADLINE);
        CHECK(clathra_call(offer, &value) == -CLATHRA_DENIED);
        exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0 && count() == 2);
}

static __thread volatile sig_atomic_t alarms;

static void note_alarm(int signal) {
    alarms += signal == SIGALRM;
}

static void signals_wait_for_the_end_of_a_call(void) {
    CHECK(count() == 1);
    signal(SIGALRM, note_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
    errno = EDOM;
    CHECK(perform("hang") == -CLATHRA_DEADLINE && alarms == 1 && errno == EDOM);
}

// Every signal's action as the kernel has it, and then the signal stack.
struct handling {
    unsigned long actions[64][4];
    unsigned long stack[3];
};

static struct handling handling(void) {
    struct handling found = {0};
    for (int signal = 1; signal <= 64; signal++)
        syscall(SYS_rt_sigaction, signal, NULL, found.actions[signal - 1], 8);
    syscall(SYS_sigaltstack, NULL, found.stack);
    return found;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

static void the_programs_heap_and_handlers_are_left_alone(void) {
    enum { BLOCKS = 200, SIZE = 20000 };
    pthread_t idler;
    CHECK(pthread_create(&idler, NULL, idle, NULL) == 0);
    struct handling before = handling();
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        memset(blocks[i] = malloc(SIZE), i, SIZE);
        CHECK(i < 20 || (count() == 1 && perform("overrun") == -CLATHRA_TRAP));
    }
    for (int i = BLOCKS - 1; i >= 0; i--) {
        CHECK(blocks[i][0] == (char)i && memcmp(blocks[i], blocks[i] + 1, SIZE - 1) == 0);
        free(blocks[i]);
    }
    struct handling after = handling();
    CHECK(memcmp(&before, &after, sizeof before) == 0);
    CHECK(setuid(getuid()) == 0 && count() == 1);
}

static void nothing_starts(void) {
    CHECK(perform("hang") == -CLATHRA_START && clathra_last_fault() == CLATHRA_START);
    CHECK(clathra_buffer_new("", 1, CLATHRA_READ) == -CLATHRA_START);
}

int main(int argc, char **argv) {
#define ACT(name)                                                                                  \
    if (argc == 2 && strcmp(argv[1], #name) == 0)                                                  \
    return name(), 0
    ACT(faults_are_error_codes);
    ACT(a_function_is_found_by_grant_and_signature);
    ACT(buffers_are_the_programs_own_memory);
    ACT(each_thread_has_instances_of_its_own);
    ACT(a_child_starts_afresh_with_its_parents_revocations);
    ACT(signals_wait_for_the_end_of_a_call);
    ACT(the_programs_heap_and_handlers_are_left_alone);
    ACT(nothing_starts);
    return 2;
}
