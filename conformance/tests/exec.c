// `execve` and `execveat`: what they load, what they keep, and what they refuse.
// Also linked with: -static -no-pie
#include "test.h"

#include <elf.h>
#include <stddef.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>

#define LIST(...) ((char *[]){__VA_ARGS__, NULL})
#define EXEC_SELF(...) CHECK_OK(execv(test_executable, LIST("self", __VA_ARGS__)))

// What the statements write to standard output, in a child that must succeed.
#define OUTPUT_OF(...)                                                                             \
    ({                                                                                             \
        int output_ = file_with("");                                                               \
        IN_CHILD(dup2(output_, STDOUT_FILENO); __VA_ARGS__);                                       \
        lseek(output_, 0, SEEK_SET);                                                               \
        read_all(output_);                                                                         \
    })

static void write_executable(const char *path, const void *bytes, size_t size) {
    int fd = CHECK_OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    CHECK_EQ(write(fd, bytes, size), size);
    CHECK_OK(close(fd));
}

static void write_script(const char *path, const char *text) {
    write_executable(path, text, strlen(text));
}

static int run(char *path) {
    return execv(path, LIST(path));
}

// A whole program, which exits with 42.
struct tiny_elf {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    uint8_t code[12];
    char interpreter[16];
};

static struct tiny_elf tiny_elf(Elf64_Half type, Elf64_Addr base) {
    return (struct tiny_elf){
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = type,
                   .e_machine = EM_X86_64,
                   .e_version = EV_CURRENT,
                   .e_entry = base + offsetof(struct tiny_elf, code),
                   .e_phoff = offsetof(struct tiny_elf, segments),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2},
        .segments[1] = {.p_type = PT_LOAD,
                        .p_flags = PF_R | PF_X,
                        .p_vaddr = base,
                        .p_filesz = sizeof(struct tiny_elf),
                        .p_memsz = sizeof(struct tiny_elf),
                        .p_align = PAGE},
        // mov $42, %edi; mov $SYS_exit, %eax; syscall
        .code = {0xbf, 42, 0, 0, 0, 0xb8, SYS_exit, 0, 0, 0, 0x0f, 0x05},
    };
}

static struct tiny_elf tiny_elf_interpreted_by(const char *path) {
    struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);
    strcpy(elf.interpreter, path);
    elf.segments[0] = (Elf64_Phdr){.p_type = PT_INTERP,
                                   .p_offset = offsetof(struct tiny_elf, interpreter),
                                   .p_filesz = strlen(path) + 1};
    return elf;
}

static int run_elf(struct tiny_elf elf) {
    write_executable("program", &elf, sizeof elf);
    return run("program");
}

PROGRAM(print) {
    for (char **list = argv; *list; list++)
        printf("[%s]", *list);
    for (char **list = environ; *list; list++)
        printf("{%s}", *list);
    return 0;
}

TEST(arguments_and_environment_arrive_unchanged) {
    char **argv = LIST("any name", "@print", "", "a b\n\xff");
    CHECK_STR(OUTPUT_OF(execve(test_executable, argv, LIST("A=1", "bare", "A=2"))),
              "[any name][@print][][a b\n\xff]{A=1}{bare}{A=2}");
}

TEST(null_lists_count_as_empty) {
    CHECK_STR(OUTPUT_OF(syscall(SYS_execve, test_executable, LIST("x", "@print"), NULL)),
              "[x][@print]");
    struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);
    write_executable("program", &elf, sizeof elf);
    CHECK_EXITS(SPAWN(syscall(SYS_execve, "program", NULL, NULL)), 42);
}

PROGRAM(measure) {
    size_t total = 0;
    for (int i = 2; i < argc; i++)
        total += strlen(argv[i]);
    printf("%d %zu", argc - 2, total);
    return 0;
}

// Executes `@measure` with many arguments of one length, under the usual 8 MiB stack.
static int exec_with_arguments(int count, size_t length) {
    CHECK_OK(setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20}));
    char *argument = memset(calloc(length + 1, 1), 'x', length);
    char **argv = calloc(count + 3, sizeof *argv);
    argv[0] = "self";
    argv[1] = "@measure";
    for (int i = 0; i < count; i++)
        argv[i + 2] = argument;
    return execv(test_executable, argv);
}

TEST(one_argument_may_fill_128_kib) {
    CHECK_STR(OUTPUT_OF(exec_with_arguments(1, 32 * PAGE - 1)), "1 131071");
    CHECK_ERRNO(exec_with_arguments(1, 32 * PAGE), E2BIG);
}

TEST(arguments_may_fill_a_quarter_of_the_stack) {
    CHECK_STR(OUTPUT_OF(exec_with_arguments(19, 100000)), "19 1900000");
    CHECK_STR(OUTPUT_OF(exec_with_arguments(100000, 1)), "100000 100000");
    CHECK_ERRNO(exec_with_arguments(22, 100000), E2BIG);
    CHECK_ERRNO(exec_with_arguments(300000, 0), E2BIG);
}

TEST(bad_pointers_are_efault) {
    CHECK_ERRNO(execv(BAD_POINTER, LIST("x")), EFAULT);
    CHECK_ERRNO(execv(test_executable, BAD_POINTER), EFAULT);
    CHECK_ERRNO(execv(test_executable, LIST("x", BAD_POINTER)), EFAULT);
    CHECK_ERRNO(execve(test_executable, LIST("x", "@print"), LIST(BAD_POINTER)), EFAULT);
}

TEST(bad_paths_are_refused) {
    write_file("plain", "#!/bin/sh\n");
    CHECK_OK(symlink("loop", "loop"));
    CHECK_ERRNO(run("missing"), ENOENT);
    CHECK_ERRNO(run(""), ENOENT);
    CHECK_ERRNO(run("plain"), EACCES);
    CHECK_ERRNO(run("."), EACCES);
    CHECK_ERRNO(run("/dev/null"), EACCES);
    CHECK_ERRNO(run("plain/x"), ENOTDIR);
    CHECK_ERRNO(run("loop"), ELOOP);
}

PROGRAM(check_auxiliary_vector) {
    extern const Elf64_Ehdr __ehdr_start __attribute__((weak));
    extern void _start(void);
    CHECK_EQ(getauxval(AT_PAGESZ), PAGE);
    CHECK_EQ(getauxval(AT_ENTRY), _start);
    CHECK_EQ(getauxval(AT_PHDR), (char *)&__ehdr_start + __ehdr_start.e_phoff);
    CHECK_EQ(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    CHECK_EQ(getauxval(AT_UID), getuid());
    CHECK_EQ(getauxval(AT_EGID), getegid());
    CHECK_EQ(getauxval(AT_SECURE), 0);
    CHECK_EQ(getauxval(AT_CLKTCK), 100);
    CHECK_STR((char *)getauxval(AT_PLATFORM), "x86_64");
    CHECK_STR((char *)getauxval(AT_EXECFN), argv[2]);
    CHECK_MEM((char *)getauxval(AT_SYSINFO_EHDR), ELFMAG, SELFMAG);
    // The stack pointer at entry, which points at argc, is aligned to 16 bytes.
    CHECK_EQ((uintptr_t)argv % 16, 8);
    return 0;
}

TEST(the_auxiliary_vector_describes_the_program) {
    EXEC_SELF("@check_auxiliary_vector", test_executable);
}

PROGRAM(print_random) {
    printf("%lx", *(long *)getauxval(AT_RANDOM));
    return 0;
}

TEST(each_program_gets_new_random_bytes) {
    char *first = OUTPUT_OF(EXEC_SELF("@print_random"));
    CHECK_NE(strcmp(first, OUTPUT_OF(EXEC_SELF("@print_random"))), 0);
}

PROGRAM(print_names) {
    char name[16], path[PATH_MAX] = "";
    CHECK_OK(prctl(PR_GET_NAME, name));
    CHECK_OK(readlink("/proc/self/exe", path, sizeof path - 1));
    CHECK_STR(path, argv[2]);
    printf("%s", name);
    return 0;
}

TEST(the_name_comes_from_the_path_and_exe_from_the_file) {
    CHECK_OK(symlink(test_executable, "a-rather-long-program-name"));
    char **argv = LIST("other", "@print_names", test_executable);
    CHECK_STR(OUTPUT_OF(execv("./a-rather-long-program-name", argv)), "a-rather-long-p");
    CHECK_STR(OUTPUT_OF(execv("/proc/self/exe", argv)), "exe");
}

PROGRAM(check_descriptors) {
    CHECK_STR(read_all(20), "def");
    CHECK_ERRNO(fcntl(21, F_GETFD), EBADF);
    return 0;
}

TEST(only_close_on_exec_descriptors_are_closed) {
    int fd = file_with("abcdef");
    CHECK_OK(lseek(fd, 3, SEEK_SET));
    CHECK_OK(dup2(fd, 20));
    CHECK_OK(dup3(fd, 21, O_CLOEXEC));
    EXEC_SELF("@check_descriptors");
}

TEST(exec_unshares_the_descriptor_table) {
    int fd = CHECK_OK(open(".", O_RDONLY | O_CLOEXEC));
    pid_t child = CHECK_OK(syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0));
    if (child == 0)
        CHECK_OK(run("/bin/true"));
    CHECK_EXITS(child, 0);
    CHECK_OK(fcntl(fd, F_GETFD));
}

static void do_nothing(int number) {
    (void)number;
}

PROGRAM(check_signals) {
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL);
    CHECK(signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    sigset_t pending;
    CHECK_OK(sigpending(&pending));
    CHECK(sigismember(&pending, SIGTERM));
    stack_t stack;
    CHECK_OK(sigaltstack(NULL, &stack));
    CHECK_EQ(stack.ss_flags, SS_DISABLE);
    CHECK_GT(alarm(0), 0);
    return 0;
}

TEST(handlers_are_reset_and_other_signal_state_is_kept) {
    signal(SIGUSR1, do_nothing);
    signal(SIGUSR2, SIG_IGN);
    sigset_t all;
    sigfillset(&all);
    CHECK_OK(sigprocmask(SIG_BLOCK, &all, NULL));
    raise(SIGTERM);
    CHECK_OK(sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL));
    alarm(1000);
    EXEC_SELF("@check_signals");
}

#ifdef __x86_64__
#define FAR_ADDRESS ((void *)0x1234500000)
static int initialized = 5, zeroed;

PROGRAM(check_fresh_state) {
    CHECK(initialized == 5 && zeroed == 0);
    CHECK_ERRNO(mprotect(FAR_ADDRESS, PAGE, PROT_READ), ENOMEM);
    CHECK_EQ(__builtin_ia32_stmxcsr(), 0x1f80);
    return 0;
}

TEST(memory_and_the_floating_point_mode_start_afresh) {
    initialized = zeroed = 9;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    CHECK_OK(mmap(FAR_ADDRESS, PAGE, PROT_READ, flags, -1, 0));
    __builtin_ia32_ldmxcsr(0x5f80);
    EXEC_SELF("@check_fresh_state");
}
#endif

PROGRAM(check_inheritance) {
    CHECK_EQ(getpid(), getpgrp());
    CHECK_EQ(umask(0), 027);
    CHECK_STR(read_file("here"), "yes");
    int status;
    CHECK_OK(wait(&status));
    CHECK_EQ(status, W_EXITCODE(3, 0));
    return 0;
}

TEST(the_id_directory_umask_and_children_are_kept) {
    umask(027);
    write_file("here", "yes");
    SPAWN(_exit(3));
    EXEC_SELF("@check_inheritance");
}

PROGRAM(count_down) {
    int left = atoi(argv[2]);
    if (left == 0)
        return 17;
    char next[16];
    snprintf(next, sizeof next, "%d", left - 1);
    return execv("/proc/self/exe", LIST("self", "@count_down", next));
}

TEST(a_hundred_execs_in_one_process) {
    CHECK_EXITS(SPAWN(EXEC_SELF("@count_down", "100")), 17);
}

PROGRAM(check_alone) {
    CHECK_EQ(gettid(), getpid());
    volatile long *counter = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, 20, 0));
    long before = *counter;
    sleep_ms(20);
    CHECK_EQ(*counter, before);
    return 19;
}

static void *count_forever(void *counter) {
    for (;;)
        ++*(volatile long *)counter;
    return NULL;
}

static void *pause_forever(void *unused) {
    for (;;)
        pause();
    return unused;
}

static void *exec_among_threads(void *unused) {
    CHECK_OK(dup2(file_with("\1-------"), 20));
    long *counter = CHECK_OK(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, 20, 0));
    long start = *counter;
    CHECK_EQ(pthread_create(&(pthread_t){0}, NULL, count_forever, counter), 0);
    CHECK_EQ(pthread_create(&(pthread_t){0}, NULL, pause_forever, NULL), 0);
    EVENTUALLY(*(volatile long *)counter != start);
    EXEC_SELF("@check_alone");
    return unused;
}

TEST(exec_ends_the_other_threads) {
    CHECK_EXITS(SPAWN(exec_among_threads(NULL)), 19);
}

TEST(a_thread_that_calls_exec_takes_over_the_process) {
    CHECK_EXITS(SPAWN(pthread_create(&(pthread_t){0}, NULL, exec_among_threads, NULL); pause()),
                19);
}

static void *exec_true(void *unused) {
    CHECK_OK(run("/bin/true"));
    return unused;
}

TEST(one_of_several_racing_execs_wins) {
    for (int round = 0; round < 10; round++)
        IN_CHILD({
            for (int i = 0; i < 3; i++)
                pthread_create(&(pthread_t){0}, NULL, exec_true, NULL);
            pause_forever(NULL);
        });
}

TEST(a_failed_exec_changes_nothing) {
    int fd = CHECK_OK(open(".", O_RDONLY | O_CLOEXEC));
    signal(SIGUSR1, do_nothing);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, pause_forever, NULL), 0);
    CHECK_ERRNO(run_elf(tiny_elf_interpreted_by("missing")), ENOENT);
    CHECK_OK(fcntl(fd, F_GETFD));
    CHECK(signal(SIGUSR1, SIG_DFL) == do_nothing);
    CHECK_EQ(pthread_tryjoin_np(thread, NULL), EBUSY);
}

static char *output_of_script(const char *text) {
    write_script("script", text);
    return OUTPUT_OF(CHECK_OK(execv("./script", LIST("ignored", "a"))));
}

TEST(a_scripts_interpreter_gets_one_optional_argument_and_the_path) {
    CHECK_STR(output_of_script("#!/bin/echo\nrest"), "./script a\n");
    CHECK_STR(output_of_script("#!/bin/echo"), "./script a\n");
    CHECK_STR(output_of_script("#! \t/bin/echo \t one  two \t\n"), "one  two ./script a\n");
}

TEST(a_long_interpreter_line_is_cut) {
    char text[400] = "#!/bin/echo ";
    memset(text + strlen(text), 'x', 300);
    CHECK_EQ(strspn(output_of_script(text), "x"), 255 - strlen("#!/bin/echo "));
    memset(text + 2, 'x', 300);
    write_script("script", text);
    CHECK_ERRNO(run("script"), ENOEXEC);
}

TEST(an_interpreter_may_be_a_script) {
    write_script("inner", "#!/bin/echo first\n");
    CHECK_STR(output_of_script("#!inner second\n"), "first inner second ./script a\n");
    write_script("loop", "#!loop\n");
    CHECK_ERRNO(run("loop"), ELOOP);
}

static int run_script(const char *text) {
    write_script("script", text);
    return run("script");
}

TEST(bad_scripts_are_refused) {
    write_file("plain", "");
    CHECK_ERRNO(run_script(""), ENOEXEC);
    CHECK_ERRNO(run_script("echo no interpreter\n"), ENOEXEC);
    CHECK_ERRNO(run_script("#!  \n"), ENOEXEC);
    CHECK_ERRNO(run_script("#!/missing\n"), ENOENT);
    CHECK_ERRNO(run_script("#!plain\n"), EACCES);
}

TEST(minimal_programs_run) {
    CHECK_EXITS(SPAWN(run_elf(tiny_elf(ET_EXEC, 0x400000))), 42);
    CHECK_EXITS(SPAWN(run_elf(tiny_elf(ET_DYN, 0))), 42);
}

TEST(a_rewritten_program_file_runs_its_new_code) {
    struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);
    for (int code = 1; code <= 5; code++) {
        elf.code[1] = code;
        CHECK_EXITS(SPAWN(run_elf(elf)), code);
    }
}

TEST(control_starts_in_the_elf_interpreter) {
    struct tiny_elf loader = tiny_elf(ET_DYN, 0);
    loader.code[1] = 43;
    write_executable("loader", &loader, sizeof loader);
    CHECK_EXITS(SPAWN(run_elf(tiny_elf_interpreted_by("loader"))), 43);
}

#define CHECK_REFUSED_WITH(change)                                                                 \
    ({                                                                                             \
        struct tiny_elf elf = tiny_elf_interpreted_by("missing");                                  \
        elf.change;                                                                                \
        CHECK_ERRNO(run_elf(elf), ENOEXEC);                                                        \
    })

TEST(bad_elf_headers_are_refused) {
    CHECK_REFUSED_WITH(header.e_ident[EI_MAG1] = 'X');
    CHECK_REFUSED_WITH(header.e_machine = 0x7777);
    CHECK_REFUSED_WITH(header.e_type = ET_REL);
    CHECK_REFUSED_WITH(header.e_phentsize = 8);
    CHECK_REFUSED_WITH(header.e_phnum = 0);
    CHECK_REFUSED_WITH(header.e_phnum = 0xffff);
    CHECK_REFUSED_WITH(header.e_phoff = -8);
    CHECK_REFUSED_WITH(segments[0].p_filesz = 3);
    CHECK_REFUSED_WITH(segments[0].p_filesz = -1);
}

TEST(an_elf_file_cut_in_its_headers_is_refused) {
    struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);
    for (size_t size = 1; size < offsetof(struct tiny_elf, code); size += 7) {
        write_executable("program", &elf, size);
        CHECK_ERRNO(run("program"), ENOEXEC);
    }
}

TEST(an_elf_interpreter_that_is_not_elf_is_refused) {
    write_executable("loader", (char[200]){"#!/bin/sh\n"}, 200);
    CHECK_ERRNO(run_elf(tiny_elf_interpreted_by("loader")), ELIBBAD);
}

// Linux finds these too late to return an error, and kills the process. Refusing is as good.
#define CHECK_CANNOT_RUN_WITH(change)                                                              \
    ({                                                                                             \
        struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);                                         \
        elf.change;                                                                                \
        CHECK_KILLED(SPAWN(run_elf(elf); raise(SIGSEGV)), SIGSEGV);                                \
    })

TEST(impossible_segments_harm_only_the_caller) {
    CHECK_CANNOT_RUN_WITH(segments[1].p_memsz = 1);
    CHECK_CANNOT_RUN_WITH(segments[1].p_memsz = -1);
    CHECK_CANNOT_RUN_WITH(segments[1].p_vaddr = -PAGE);
    CHECK_CANNOT_RUN_WITH(segments[1].p_offset = 1);
    CHECK_CANNOT_RUN_WITH(segments[1].p_type = PT_NULL);
    CHECK_CANNOT_RUN_WITH(header.e_entry = 0x100);
    CHECK_CANNOT_RUN_WITH(header.e_entry = 1UL << 63);
}

static int exec_at(int directory, const char *path, int flags) {
    return syscall(SYS_execveat, directory, path, LIST("x", "hi"), environ, flags);
}

TEST(execveat_starts_from_a_descriptor) {
    CHECK_STR(OUTPUT_OF(exec_at(open("/bin", O_RDONLY), "echo", 0)), "hi\n");
    CHECK_STR(OUTPUT_OF(exec_at(open("/bin/echo", O_PATH | O_CLOEXEC), "", AT_EMPTY_PATH)), "hi\n");
    CHECK_STR(OUTPUT_OF(exec_at(-1, "/bin/echo", 0)), "hi\n");
}

TEST(execveat_checks_its_arguments) {
    CHECK_OK(symlink("/bin/false", "link"));
    CHECK_ERRNO(exec_at(AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW), ELOOP);
    CHECK_ERRNO(exec_at(AT_FDCWD, "link", 1), EINVAL);
    CHECK_ERRNO(exec_at(99, "link", 0), EBADF);
    CHECK_ERRNO(exec_at(file_with(""), "link", 0), ENOTDIR);
    CHECK_ERRNO(exec_at(open("link", O_RDONLY), "", 0), ENOENT);
}

TEST(a_script_run_by_descriptor_is_named_through_dev_fd) {
    write_script("script", "#!/bin/echo\n");
    CHECK_OK(dup2(open("script", O_RDONLY), 20));
    CHECK_STR(OUTPUT_OF(exec_at(20, "", AT_EMPTY_PATH)), "/dev/fd/20 hi\n");
    CHECK_ERRNO(exec_at(open("script", O_RDONLY | O_CLOEXEC), "", AT_EMPTY_PATH), ENOENT);
}

TEST(nameless_files_can_be_run) {
    struct tiny_elf elf = tiny_elf(ET_EXEC, 0x400000);
    write_executable("program", &elf, sizeof elf);
    int unlinked = CHECK_OK(open("program", O_RDONLY));
    CHECK_OK(unlink("program"));
    CHECK_EXITS(SPAWN(exec_at(unlinked, "", AT_EMPTY_PATH)), 42);

    int memory = CHECK_OK(memfd_create("program", 0));
    CHECK_EQ(write(memory, &elf, sizeof elf), sizeof elf);
    CHECK_EXITS(SPAWN(exec_at(memory, "", AT_EMPTY_PATH)), 42);
}

PROGRAM(wait_for_input) {
    CHECK_EQ(write(1, "", 1), 1);
    return read(0, (char[1]){0}, 1);
}

TEST(a_file_is_not_written_and_run_at_once) {
    int fd = CHECK_OK(open("copy", O_WRONLY | O_CREAT | O_CLOEXEC, 0755));
    int original = CHECK_OK(open(test_executable, O_RDONLY));
    while (CHECK_OK(sendfile(fd, original, NULL, 1 << 20)) > 0) {
    }
    CHECK_ERRNO(execl("copy", "copy", "@wait_for_input", NULL), ETXTBSY);
    CHECK_OK(close(fd));

    int in[2], out[2];
    CHECK_OK(pipe2(in, O_CLOEXEC));
    CHECK_OK(pipe(out));
    pid_t child = SPAWN({
        CHECK_OK(dup2(in[0], 0));
        CHECK_OK(dup2(out[1], 1));
        CHECK_OK(execl("copy", "copy", "@wait_for_input", NULL));
    });
    CHECK_EQ(read(out[0], (char[1]){0}, 1), 1);
    CHECK_ERRNO(open("copy", O_WRONLY), ETXTBSY);
    CHECK_ERRNO(truncate("copy", 0), ETXTBSY);
    CHECK_OK(close(in[1]));
    CHECK_EXITS(child, 0);
    CHECK_OK(open("copy", O_WRONLY));
}

PROGRAM(check_no_streams) {
    return open("/dev/null", O_RDONLY) != 0 || fcntl(1, F_GETFD) != -1;
}

TEST(closed_standard_streams_stay_closed) {
    CHECK(close(0) == 0 && close(1) == 0);
    EXEC_SELF("@check_no_streams");
}
