// Resource limits, `prctl`, and questions about the machine.
#include "test.h"

#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "clock.h"
#include "signals.h"

static rlim_t soft_limit(pid_t pid, int resource) {
    struct rlimit limit;
    CHECK_OK(prlimit(pid, resource, NULL, &limit));
    return limit.rlim_cur;
}

TEST(a_hard_limit_only_falls) {
    become_ordinary_user();
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){50, 100}));
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}));
    CHECK_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 101}), EPERM);
    CHECK_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 99}), EINVAL);
    IN_CHILD(CHECK_EQ(soft_limit(0, RLIMIT_NOFILE), 100));
}

TEST(bad_limits_are_refused) {
    CHECK_ERRNO(getrlimit(RLIM_NLIMITS, &(struct rlimit){0}), EINVAL);
    CHECK_ERRNO(syscall(SYS_getrlimit, RLIMIT_CORE, BAD_POINTER), EFAULT);
    CHECK_ERRNO(setrlimit(RLIMIT_NOFILE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}), EPERM);
    CHECK_ERRNO(prlimit(INT_MAX, RLIMIT_CORE, NULL, NULL), ESRCH);
}

TEST(prlimit_changes_another_process) {
    pid_t child = SPAWN(EVENTUALLY(soft_limit(0, RLIMIT_NOFILE) == 77));
    struct rlimit old;
    CHECK_OK(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){77, 77}, &old));
    CHECK_EQ(old.rlim_cur, soft_limit(0, RLIMIT_NOFILE));
    CHECK_EXITS(child, 0);
}

ROOT_TEST(prlimit_refuses_another_users_process) {
    IN_CHILD(become_ordinary_user();
             CHECK_ERRNO(prlimit(getppid(), RLIMIT_CORE, NULL, NULL), EPERM));
}

TEST(an_inherited_processor_limit_warns_and_then_kills) {
    int *warned = shared_memory(sizeof *warned);
    hold(SIGXCPU);
    CHECK_OK(setrlimit(RLIMIT_CPU, &(struct rlimit){1, 2}));
    pid_t child = SPAWN({
        while (!has_arrived(SIGXCPU))
            continue;
        *warned = soft_limit(0, RLIMIT_CPU) == 2;
        for (;;)
            continue;
    });
    CHECK_KILLED(child, SIGKILL);
    CHECK(*warned);
}

TEST(a_name_is_cut_to_fifteen_bytes) {
    char name[16];
    CHECK_OK(prctl(PR_SET_NAME, "a-name-that-is-too-long"));
    CHECK_OK(prctl(PR_GET_NAME, name));
    CHECK_STR(name, "a-name-that-is-");
    CHECK_STR(read_file("/proc/self/comm"), "a-name-that-is-\n");
    CHECK_ERRNO(prctl(PR_SET_NAME, BAD_POINTER), EFAULT);
}

TEST(a_child_inherits_no_new_privs_and_timer_slack) {
    CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK_OK(prctl(PR_SET_TIMERSLACK, 1234));
    IN_CHILD({
        CHECK_EQ(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), 1);
        CHECK_OK(prctl(PR_SET_TIMERSLACK, 99));
        CHECK_OK(prctl(PR_SET_TIMERSLACK, 0));
        CHECK_EQ(prctl(PR_GET_TIMERSLACK), 1234);
    });
}

TEST(bad_prctl_options_are_refused) {
    CHECK_ERRNO(prctl(-1, 0, 0, 0, 0), EINVAL);
    CHECK_ERRNO(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
    CHECK_ERRNO(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
    CHECK_ERRNO(prctl(PR_SET_DUMPABLE, 2), EINVAL);
}

TEST(uname_follows_the_personality) {
    struct utsname names;
    CHECK_OK(uname(&names));
    CHECK_STR(names.sysname, "Linux");
    CHECK_STR(names.machine, "x86_64");
    CHECK_OK(personality(PER_LINUX32));
    CHECK_EQ(personality(0xffffffff), PER_LINUX32);
    CHECK_OK(uname(&names));
    CHECK_STR(names.machine, "i686");
}

CLATHRA_TEST(only_root_names_the_sandbox) {
    if (geteuid() == 0) {
        struct utsname names;
        CHECK_OK(sethostname("inside", 6));
        CHECK_OK(uname(&names));
        CHECK_STR(names.nodename, "inside");
        CHECK_ERRNO(sethostname((char[65]){0}, 65), EINVAL);
    }
    become_ordinary_user();
    CHECK_ERRNO(sethostname("other", 5), EPERM);
}

TEST(sysinfo_describes_a_running_machine) {
    struct sysinfo info;
    CHECK_OK(sysinfo(&info));
    CHECK(info.procs > 0 && info.mem_unit == 1);
    CHECK_LT(info.freeram, info.totalram);
    CHECK_GE(info.uptime + 30, now(CLOCK_BOOTTIME) / SECOND);
}

TEST(getrandom_fills_the_whole_buffer) {
    static long words[2][1000];
    CHECK_EQ(getrandom(words[0], sizeof words[0], 0), sizeof words[0]);
    CHECK_EQ(getrandom(words[1], sizeof words[1], GRND_NONBLOCK), sizeof words[1]);
    for (int i = 0; i < COUNT(words[0]); i++)
        CHECK_NE(words[0][i], words[1][i]);
    CHECK_ERRNO(getrandom(words, 1, 0x100), EINVAL);
    CHECK_ERRNO(syscall(SYS_getrandom, BAD_POINTER, 1, 0), EFAULT);
}
