// The `main` of every test file; test.h includes it.
//
//     FILE [TEST...]      run the tests, each in a new process and a new directory under $TMPDIR
//     FILE --here TEST    run one in this process and directory, for a debugger or a trace
//     FILE --list         print the tests' names
#pragma once

#include <dirent.h>
#include <stdarg.h>
#include <sys/resource.h>

#define TIME_LIMIT_SECONDS 30

enum test_audience { FOR_ANYONE, FOR_ROOT, FOR_AVX, FOR_CLATHRA };

// A test or a program.
struct test_entry {
    const char *name;
    enum test_audience audience;
    void (*test)(void);
    int (*program)(int argc, char **argv);
    struct test_entry *next;
};

static struct test_entry *test_entries;

// The absolute path of this executable.
static char test_executable[PATH_MAX];

// Shared with the test's children, so that a failure counts even if nobody waits for it.
static volatile bool *test_failed;

#define REGISTER_ENTRY(id, ...)                                                                    \
    __attribute__((constructor)) static void register_##id(void) {                                 \
        static struct test_entry entry = {__VA_ARGS__};                                            \
        struct test_entry **last = &test_entries;                                                  \
        while (*last)                                                                              \
            last = &(*last)->next;                                                                 \
        *last = &entry;                                                                            \
    }

#define REGISTER_TEST(id, who)                                                                     \
    static void test_##id(void);                                                                   \
    REGISTER_ENTRY(test_##id, .name = #id, .audience = who, .test = test_##id)                     \
    static void test_##id(void)

#define REGISTER_PROGRAM(id)                                                                       \
    static int program_##id(int, char **);                                                         \
    REGISTER_ENTRY(program_##id, .name = "@" #id, .program = program_##id)                         \
    static int program_##id(__attribute__((unused)) int argc, __attribute__((unused)) char **argv)

__attribute__((noreturn, format(printf, 3, 4))) static void test_fail(const char *file, int line,
                                                                      const char *format, ...) {
    int error = errno;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (test_failed)
        *test_failed = true;
    dprintf(STDERR_FILENO, "%s:%d: %s (errno: %s)\n", file, line, message, strerror(error));
    _exit(1);
}

#define RUNNER_NEEDS(condition)                                                                    \
    ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "the runner needs %s", #condition))

static struct test_entry *runner_find(const char *name) {
    for (struct test_entry *entry = test_entries; entry; entry = entry->next)
        if (strcmp(entry->name, name) == 0)
            return entry;
    fprintf(stderr, "there is no test named %s\n", name);
    exit(2);
}

// Removes as much as it can, whatever modes the test has left.
static void runner_remove(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return;
    fchmodat(parent, name, 0700, 0);
    DIR *directory = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    if (!directory)
        return;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            runner_remove(dirfd(directory), entry->d_name);
    closedir(directory);
    unlinkat(parent, name, AT_REMOVEDIR);
}

// Undoes what this process may have inherited from whoever started it.
static void runner_reset_process(void) {
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    closefrom(STDERR_FILENO + 1);
    umask(022);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

static void runner_on_alarm(int number) {
    (void)number;
}

// Waits for a test's process, ends what it leaves behind, and tells whether it succeeded.
static bool runner_supervise(pid_t pid) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = runner_on_alarm}, NULL);
    alarm(TIME_LIMIT_SECONDS);
    int status;
    bool ended = waitpid(pid, &status, 0) == pid;
    alarm(0);
    kill(-pid, SIGKILL);
    if (!ended) {
        fprintf(stderr, "still running after %d seconds\n", TIME_LIMIT_SECONDS);
        kill(pid, SIGKILL);
        waitpid(pid, &status, 0);
    } else if (WIFSIGNALED(status)) {
        fprintf(stderr, "ended by a signal: %s\n", strsignal(WTERMSIG(status)));
    }
    return ended && status == 0;
}

static bool runner_run(const struct test_entry *entry) {
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    RUNNER_NEEDS(mkdtemp(directory) && chmod(directory, 0755) == 0);
    void *flag = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    RUNNER_NEEDS(flag != MAP_FAILED);
    test_failed = flag;

    pid_t pid = fork();
    RUNNER_NEEDS(pid != -1);
    if (pid == 0) {
        RUNNER_NEEDS(setpgid(0, 0) == 0 && chdir(directory) == 0);
        runner_reset_process();
        errno = 0;
        entry->test();
        exit(0);
    }
    bool passed = runner_supervise(pid) && !*test_failed;
    runner_remove(AT_FDCWD, directory);
    dprintf(STDOUT_FILENO, "%s %s\n", passed ? "ok     " : "FAILED ", entry->name);
    return passed;
}

// Why a test is ignored unless it is named, or NULL.
static const char *runner_obstacle(const struct test_entry *entry) {
    if (entry->audience == FOR_CLATHRA)
        return "it is about Clathra alone";
    if (entry->audience == FOR_ROOT && geteuid() != 0)
        return "it needs root";
    if (entry->audience == FOR_AVX && !__builtin_cpu_supports("avx"))
        return "it needs AVX";
    return NULL;
}

static int runner_run_all(void) {
    bool passed = true;
    for (struct test_entry *entry = test_entries; entry; entry = entry->next) {
        if (!entry->test)
            continue;
        const char *obstacle = runner_obstacle(entry);
        if (obstacle)
            dprintf(STDOUT_FILENO, "ignored %s: %s\n", entry->name, obstacle);
        else
            passed &= runner_run(entry);
    }
    return !passed;
}

int main(int argc, char **argv) {
    if (argc > 1 && argv[1][0] == '@')
        return runner_find(argv[1])->program(argc, argv);
    RUNNER_NEEDS(realpath(argv[0], test_executable));
    if (argc < 2)
        return runner_run_all();

    if (strcmp(argv[1], "--list") == 0) {
        for (struct test_entry *entry = test_entries; entry; entry = entry->next)
            if (entry->test)
                puts(entry->name);
        return 0;
    }
    if (strcmp(argv[1], "--here") == 0 && argc == 3) {
        runner_find(argv[2])->test();
        return 0;
    }
    bool passed = true;
    for (int i = 1; i < argc; i++)
        passed &= runner_run(runner_find(argv[i]));
    return !passed;
}
