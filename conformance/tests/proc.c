// /proc and /sys.
#include "test.h"

#include <dirent.h>
#include <mntent.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

__attribute__((format(printf, 1, 2))) static char *format(const char *pattern, ...) {
    va_list values;
    va_start(values, pattern);
    char *text;
    CHECK_OK(vasprintf(&text, pattern, values));
    va_end(values);
    return text;
}

static char *link_target(const char *path) {
    char *target = calloc(1, PATH_MAX);
    CHECK_OK(readlink(path, target, PATH_MAX - 1));
    return target;
}

// The rest of the line that starts with `label`, without its leading blanks.
static char *value_in(const char *path, const char *label) {
    char *line = strstr(format("\n%s", read_file(path)), format("\n%s", label));
    if (!line)
        FAIL("%s has no %s", path, label);
    line += 1 + strlen(label);
    line += strspn(line, " \t");
    return strsep(&line, "\n");
}

// A field of /proc/PID/stat, numbered as in proc(5).
static long stat_field(pid_t pid, int number) {
    char *field = strrchr(read_file(format("/proc/%d/stat", pid)), ')');
    for (int i = 2; i < number; i++)
        CHECK((field = strchr(field + 1, ' ')));
    return strtol(field, NULL, 10);
}

// The numbered names in a directory, in ascending order, each followed by a space.
static char *numbers_in(const char *path) {
    struct dirent **entries;
    int count = CHECK_OK(scandir(path, &entries, NULL, versionsort));
    char *numbers = "";
    for (int i = 0; i < count; i++)
        if (strspn(entries[i]->d_name, "0123456789") > 0)
            numbers = format("%s%s ", numbers, entries[i]->d_name);
    return numbers;
}

static void *publish_tid_and_pause(void *tid) {
    *(_Atomic pid_t *)tid = gettid();
    pause();
    return NULL;
}

static pid_t idle_thread(void) {
    _Atomic pid_t tid = 0;
    CHECK_EQ(pthread_create(&(pthread_t){0}, NULL, publish_tid_and_pause, &tid), 0);
    EVENTUALLY(tid != 0);
    return tid;
}

TEST(self_names_whoever_reads_it) {
    CHECK_STR(link_target("/proc/self"), format("%d", getpid()));
    IN_CHILD(CHECK_STR(link_target("/proc/self"), format("%d", getpid())));
    CHECK_STR(link_target("/proc/thread-self"), format("%d/task/%d", getpid(), gettid()));
}

TEST(a_number_has_one_spelling) {
    CHECK_ERRNO(access(format("/proc/0%d", getpid()), F_OK), ENOENT);
    CHECK_ERRNO(access(format("/proc/+%d", getpid()), F_OK), ENOENT);
    CHECK_ERRNO(access("/proc/self/fd/4294967296", F_OK), ENOENT);
    CHECK_ERRNO(access("/proc/self/fd/4294967295", F_OK), ENOENT);
}

TEST(a_process_is_there_until_it_is_reaped) {
    pid_t child = SPAWN(pause());
    int stat = CHECK_OK(open(format("/proc/%d/stat", child), O_RDONLY));
    CHECK(strstr(format(" %s", numbers_in("/proc")), format(" %d ", child)));
    wait_until_blocked(child);
    CHECK_OK(kill(child, SIGSTOP));
    EVENTUALLY(task_state(child) == 'T');
    CHECK_OK(kill(child, SIGKILL));
    EVENTUALLY(task_state(child) == 'Z');
    CHECK_STR(read_file(format("/proc/%d/cmdline", child)), "");
    CHECK_KILLED(child, SIGKILL);
    CHECK_ERRNO(access(format("/proc/%d", child), F_OK), ENOENT);
    CHECK_ERRNO(read(stat, (char[1]){0}, 1), ESRCH);
}

TEST(threads_are_listed_under_task_alone) {
    pid_t tid = idle_thread(), other = SPAWN(pause());
    CHECK_EQ(strlen(numbers_in("/proc/self/task")), strlen(format("%d %d ", getpid(), tid)));
    CHECK(!strstr(format(" %s", numbers_in("/proc")), format(" %d ", tid)));
    CHECK_EQ(atoi(value_in(format("/proc/self/task/%d/status", tid), "Pid:")), tid);
    CHECK_EQ(atoi(value_in(format("/proc/%d/status", tid), "Tgid:")), getpid());
    CHECK_ERRNO(access(format("/proc/self/task/%d", other), F_OK), ENOENT);
    CHECK_EQ(stat_field(getpid(), 20), 2);
}

TEST(stat_has_its_fields_in_order) {
    CHECK_OK(setpriority(PRIO_PROCESS, 0, 19));
    CHECK_OK(prctl(PR_SET_NAME, "a) b"));
    signal(SIGUSR1, SIG_IGN);
    CHECK(strstr(read_file("/proc/self/stat"), format("%d (a) b) R ", getpid())));
    CHECK_EQ(stat_field(getpid(), 4), getppid());
    CHECK_EQ(stat_field(getpid(), 5), getpgrp());
    CHECK_EQ(stat_field(getpid(), 6), getsid(0));
    CHECK_EQ(stat_field(getpid(), 19), 19);
    CHECK_EQ(stat_field(getpid(), 33), 1 << (SIGUSR1 - 1));
    CHECK_EQ(stat_field(getpid(), 38), SIGCHLD);
    CHECK_EQ(stat_field(getpid(), 48), program_invocation_name);
    CHECK_EQ(stat_field(getpid(), 52), 0);
}

TEST(stat_gives_the_start_of_the_stack) {
    // The count of arguments is there, and the pointers to them follow it.
    char **start = (char **)stat_field(getpid(), 28);
    CHECK(start && start[1] == program_invocation_name);
}

TEST(a_process_started_before_the_uptime) {
    struct timespec now;
    long uptime = atof(read_file("/proc/uptime")) * 100 + 0.5;
    CHECK_OK(clock_gettime(CLOCK_BOOTTIME, &now));
    CHECK_LE(stat_field(getppid(), 22), stat_field(getpid(), 22));
    CHECK_LE(stat_field(getpid(), 22), uptime);
    CHECK_LE(uptime / 100, now.tv_sec);
}

TEST(stat_counts_the_processor_time_of_another_process) {
    pid_t child = SPAWN(for (;;));
    EVENTUALLY(stat_field(child, 14) + stat_field(child, 15) > 0);
}

TEST(status_shows_ids_the_umask_and_signals) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    CHECK_OK(sigprocmask(SIG_BLOCK, &blocked, NULL));
    CHECK_OK(kill(getpid(), SIGUSR2));
    uid_t uid = getuid();
    CHECK_STR(value_in("/proc/self/status", "Uid:"), format("%d\t%d\t%d\t%d", uid, uid, uid, uid));
    CHECK_STR(value_in("/proc/self/status", "Umask:"), "0022");
    CHECK_STR(value_in("/proc/self/status", "SigBlk:"), "0000000000000800");
    CHECK_STR(value_in("/proc/self/status", "ShdPnd:"), "0000000000000800");
}

TEST(a_rewound_file_shows_the_present) {
    int fd = CHECK_OK(open("/proc/self/comm", O_RDONLY));
    CHECK_OK(prctl(PR_SET_NAME, "first"));
    CHECK_EQ(read(fd, (char[2]){0}, 2), 2);
    CHECK_OK(prctl(PR_SET_NAME, "second"));
    CHECK_STR(read_all(fd), "rst\n");
    CHECK_EQ(lseek(fd, 0, SEEK_SET), 0);
    CHECK_STR(read_all(fd), "second\n");
}

TEST(comm_renames_a_thread_of_the_same_process) {
    char *path = format("/proc/self/task/%d/comm", idle_thread());
    write_file(path, "a name that is too long");
    CHECK_STR(read_file(path), "a name that is \n");
    int other = CHECK_OK(open(format("/proc/%d/comm", SPAWN(pause())), O_WRONLY));
    CHECK_ERRNO(write(other, "x", 1), EINVAL);
}

TEST(a_name_cannot_add_a_line_to_status) {
    CHECK_OK(prctl(PR_SET_NAME, "a\nPid:\\"));
    CHECK_STR(value_in("/proc/self/status", "Name:"), "a\\nPid:\\\\");
}

PROGRAM(waits) {
    return pause();
}

TEST(cmdline_environ_and_exe_describe_another_process) {
    char *environment[] = {"A=1", "B=2", NULL}, text[64];
    pid_t child = SPAWN(execle(test_executable, "name", "@waits", "", NULL, environment));
    EVENTUALLY(strcmp(read_file(format("/proc/%d/cmdline", child)), "name") == 0);
    wait_until_blocked(child);
    CHECK_EQ(read(open(format("/proc/%d/cmdline", child), O_RDONLY), text, sizeof text), 13);
    CHECK_MEM(text, "name\0@waits\0", 13);
    CHECK_EQ(read(open(format("/proc/%d/environ", child), O_RDONLY), text, sizeof text), 8);
    CHECK_MEM(text, "A=1\0B=2", 8);
    CHECK_STR(link_target(format("/proc/%d/exe", child)), test_executable);
}

TEST(cmdline_follows_a_change_to_the_arguments) {
    program_invocation_name[0] = '#';
    CHECK_STR(read_file("/proc/self/cmdline"), program_invocation_name);
}

TEST(auxv_is_what_the_program_was_given) {
    unsigned long *entry = (unsigned long *)read_file("/proc/self/auxv");
    while (entry[0] != AT_NULL && entry[0] != AT_RANDOM)
        entry += 2;
    CHECK_EQ(entry[1], getauxval(AT_RANDOM));
}

TEST(cwd_follows_a_rename) {
    char *top = getcwd(NULL, 0);
    CHECK_OK(mkdir("old", 0755));
    CHECK_OK(chdir("old"));
    CHECK_OK(rename("../old", "../new"));
    CHECK_STR(link_target("/proc/self/cwd"), format("%s/new", top));
    CHECK_STR(link_target("/proc/self/root"), "/");
}

TEST(fd_lists_the_open_descriptors) {
    CHECK_OK(dup2(STDIN_FILENO, 100));
    CHECK_STR(numbers_in("/proc/self/fd"), "0 1 2 3 100 ");
    CHECK_ERRNO(access("/proc/self/fd/3", F_OK), ENOENT);
}

TEST(a_link_in_fd_reaches_a_removed_file) {
    write_file("gone", "text");
    char *link = format("/proc/self/fd/%d", CHECK_OK(open("gone", O_RDONLY)));
    CHECK_OK(unlink("gone"));
    CHECK_STR(link_target(link), format("%s/gone (deleted)", getcwd(NULL, 0)));
    CHECK_STR(read_file(link), "text");
    struct stat itself;
    CHECK_OK(lstat(link, &itself));
    CHECK_EQ(itself.st_mode, S_IFLNK | 0500);
}

TEST(fdinfo_gives_the_position_and_the_flags) {
    int fd = file_with("abcdef");
    CHECK_OK(lseek(fd, 4, SEEK_SET));
    CHECK_OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    char *path = format("/proc/self/fdinfo/%d", fd);
    CHECK_STR(value_in(path, "pos:"), "4");
    CHECK_EQ(strtol(value_in(path, "flags:"), NULL, 8), fcntl(fd, F_GETFL) | O_CLOEXEC);
}

TEST(fdinfo_can_describe_the_file_that_reads_it) {
    CHECK_OK(dup2(CHECK_OK(open("/proc/self/fdinfo/0", O_RDONLY)), 0));
    CHECK(strstr(read_all(0), "pos:\t0\n"));
}

ROOT_TEST(another_users_process_keeps_its_secrets) {
    become_ordinary_user();
    CHECK_ERRNO(open(format("/proc/%d/environ", getppid()), O_RDONLY), EACCES);
    CHECK_ERRNO(readlink(format("/proc/%d/cwd", getppid()), (char[8]){0}, 8), EACCES);
    CHECK_ERRNO(open(format("/proc/%d/fd/0", getppid()), O_RDONLY), EACCES);
    CHECK_STR(numbers_in("/proc/self/fd"), "0 1 2 3 ");
    struct stat own;
    CHECK_OK(stat("/proc/self", &own));
    CHECK_EQ(own.st_uid, getuid());
}

TEST(maps_shows_a_file_with_its_offset_and_protection) {
    write_file("with\nnewline", "");
    int fd = CHECK_OK(open("with\nnewline", O_RDONLY));
    char *start = CHECK_OK(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, fd, PAGE));
    CHECK_OK(mprotect(start + PAGE, PAGE, PROT_NONE));
    char *range = format("%08lx-%08lx", (long)start + PAGE, (long)start + 2 * PAGE);
    char *line = value_in("/proc/self/maps", range);
    CHECK_MEM(line, "---s 00002000 ", 14);
    CHECK_STR(strchr(line, '/'), format("%s/with\\012newline", getcwd(NULL, 0)));
    CHECK_STR(value_in("/proc/self/smaps", range), line);
}

TEST(the_c_library_finds_the_main_threads_stack) {
    pthread_attr_t attributes;
    char *base;
    size_t size;
    CHECK_EQ(pthread_getattr_np(pthread_self(), &attributes), 0);
    CHECK_EQ(pthread_attr_getstack(&attributes, (void **)&base, &size), 0);
    CHECK(base < (char *)&size && (char *)&size < base + size);
    CHECK_GT(size, 1 << 20);
    CHECK(strstr(read_file("/proc/self/maps"), " [stack]\n"));
}

TEST(statm_and_status_count_a_new_mapping) {
    long before = atol(read_file("/proc/self/statm"));
    CHECK_OK(mmap(NULL, 4096 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    CHECK_GE(atol(read_file("/proc/self/statm")), before + 4096);
    CHECK_GE(atol(value_in("/proc/self/status", "VmSize:")), (before + 4096) * 4);
}

TEST(resident_pages_are_counted_at_once) {
    enum { PAGES = 8192 };
    char *pages =
        mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long before = stat_field(getpid(), 24);
    memset(pages, 1, PAGES * PAGE);
    CHECK_GE(stat_field(getpid(), 24), before + PAGES / 2);
    CHECK_OK(madvise(pages, PAGES * PAGE, MADV_DONTNEED));
    CHECK_LT(stat_field(getpid(), 24), before + PAGES / 2);
}

TEST(limits_shows_what_setrlimit_set) {
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 200}));
    CHECK_STR(value_in("/proc/self/limits", "Max open files"),
              "100                  200                  files     ");
}

CLATHRA_TEST(children_lists_a_threads_children) {
    pid_t child = SPAWN(pause());
    CHECK_STR(read_file("/proc/thread-self/children"), format("%d ", child));
}

TEST(mounts_and_mountinfo_name_proc) {
    FILE *mounts = setmntent("/proc/mounts", "r");
    struct mntent *mount;
    while ((mount = getmntent(mounts)) && strcmp(mount->mnt_dir, "/proc") != 0) {
    }
    CHECK(mount);
    CHECK_STR(mount->mnt_type, "proc");
    CHECK(strstr(read_file("/proc/self/mountinfo"), " / /proc rw"));
    CHECK(strstr(read_file("/proc/filesystems"), "nodev\tproc\n"));
}

TEST(the_machine_is_the_one_that_system_calls_describe) {
    struct utsname names;
    struct sysinfo info;
    CHECK_OK(uname(&names));
    CHECK_OK(sysinfo(&info));
    CHECK_STR(read_file("/proc/sys/kernel/osrelease"), format("%s\n", names.release));
    CHECK_STR(read_file("/proc/sys/kernel/hostname"), format("%s\n", names.nodename));
    CHECK(strstr(read_file("/proc/version"), format("Linux version %s ", names.release)));
    CHECK_EQ(atol(value_in("/proc/meminfo", "MemTotal:")), info.totalram * info.mem_unit >> 10);
}

TEST(each_allowed_processor_is_described) {
    cpu_set_t allowed;
    CHECK_OK(sched_getaffinity(0, sizeof allowed, &allowed));
    CHECK_GE(sysconf(_SC_NPROCESSORS_CONF), CPU_COUNT(&allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        CHECK(strstr(read_file("/proc/cpuinfo"), format("processor\t: %d\n", cpu)));
        CHECK(strstr(read_file("/proc/stat"), format("\ncpu%d ", cpu)));
        CHECK_OK(access(format("/sys/devices/system/cpu/cpu%d/topology/core_id", cpu), R_OK));
    }
}

TEST(cpuinfo_has_the_processors_features) {
    char *flags = format("%s ", value_in("/proc/cpuinfo", "flags"));
    CHECK(strstr(flags, " sse2 ") && strstr(flags, " syscall ") && strstr(flags, " lm "));
    CHECK_EQ(!strstr(flags, " avx2 "), !__builtin_cpu_supports("avx2"));
    CHECK_EQ(!strstr(flags, " popcnt "), !__builtin_cpu_supports("popcnt"));
}

TEST(pipe_max_size_is_the_limit_on_pipes) {
    become_ordinary_user();
    int ends[2], most = atoi(read_file("/proc/sys/fs/pipe-max-size"));
    CHECK_OK(pipe(ends));
    CHECK_EQ(fcntl(ends[0], F_SETPIPE_SZ, most), most);
    CHECK_ERRNO(fcntl(ends[0], F_SETPIPE_SZ, most + 1), EPERM);
}

TEST(the_boot_id_stays_and_a_uuid_does_not) {
    char *boot = "/proc/sys/kernel/random/boot_id", *uuid = "/proc/sys/kernel/random/uuid";
    CHECK_EQ(strlen(read_file(boot)), 37);
    CHECK_STR(read_file(boot), read_file(boot));
    CHECK_NE(strcmp(read_file(uuid), read_file(uuid)), 0);
}

CLATHRA_TEST(a_limit_that_cannot_change_cannot_be_written) {
    CHECK_ERRNO(open("/proc/sys/kernel/pid_max", O_WRONLY), EACCES);
}

TEST(the_oom_adjustment_is_inherited) {
    write_file("/proc/self/oom_score_adj", "1000\n");
    IN_CHILD(CHECK_STR(read_file("/proc/self/oom_score_adj"), "1000\n"));
    CHECK_ERRNO(write(open("/proc/self/oom_score_adj", O_WRONLY), "1001", 4), EINVAL);
}

TEST(a_process_is_signalled_through_its_directory) {
    pid_t child = SPAWN(pause());
    int directory = CHECK_OK(open(format("/proc/%d", child), O_DIRECTORY));
    int thread = CHECK_OK(open(format("/proc/%d/task/%d", child, child), O_DIRECTORY));
    CHECK_ERRNO(syscall(SYS_pidfd_send_signal, thread, SIGTERM, NULL, 0), EBADF);
    CHECK_OK(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0));
    CHECK_KILLED(child, SIGTERM);
    CHECK_ERRNO(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0), ESRCH);
}

TEST(stat_counts_the_resident_pages_of_another_process) {
    enum { PAGES = 8192 };
    pid_t child = SPAWN({
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
        CHECK_OK(mmap(NULL, 2 * PAGES * PAGE, PROT_READ | PROT_WRITE, flags, -1, 0));
        pause();
    });
    EVENTUALLY(stat_field(child, 24) > PAGES);
    CHECK_LT(stat_field(getpid(), 24), PAGES);
}
