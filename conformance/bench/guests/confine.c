// Runs a program natively, under the host's checks that a sandbox has: Landlock, and a seccomp
// filter that looks at the arguments of the same common calls. Both allow everything.
//
//     confine PROGRAM [ARGUMENTS...]
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Every right of Landlock's ABI 3, but that to execute.
#define RIGHTS 0x7ffe

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define CHECK(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 2), LOAD(args[0]), ALLOW

int main(int argc, char **argv) {
    struct sock_filter filter[] = {
        LOAD(nr),      CHECK(newfstatat), CHECK(futex),  CHECK(recvfrom),  CHECK(sendto),
        CHECK(openat), CHECK(close),      CHECK(mmap),   CHECK(mprotect),  CHECK(fcntl),
        CHECK(flock),  CHECK(unlinkat),   CHECK(fchown), CHECK(utimensat), ALLOW,
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    struct landlock_ruleset_attr handled = {.handled_access_fs = RIGHTS};
    struct landlock_path_beneath_attr root = {RIGHTS, open("/", O_PATH | O_CLOEXEC)};
    struct landlock_path_beneath_attr here = {RIGHTS, open(".", O_PATH | O_CLOEXEC)};
    int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
        syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &root, 0) == 0 &&
        syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &here, 0) == 0 &&
        syscall(SYS_landlock_restrict_self, rules, 0) == 0 &&
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        execvp(argv[1], argv + 1);
    perror("confine");
    return 1;
}
