// The filters that a program puts on its own system calls.
#include "test.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(value) BPF_STMT(BPF_RET | BPF_K, value)

static long install(struct sock_filter *code, int length, int flags) {
    CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){length, code});
}

static void judge_getppid(unsigned verdict, int flags) {
    struct sock_filter code[] = {LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 0, 1),
                                 RETURN(verdict), RETURN(SECCOMP_RET_ALLOW)};
    CHECK_EQ(install(code, COUNT(code), flags), 0);
}

TEST(a_filter_is_inherited_and_the_harshest_verdict_prevails) {
    judge_getppid(SECCOMP_RET_ERRNO | EDOM, 0);
    judge_getppid(SECCOMP_RET_ALLOW, 0);
    CHECK_EQ(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
    IN_CHILD(CHECK_ERRNO(syscall(SYS_getppid), EDOM));
    CHECK_KILLED(SPAWN(judge_getppid(SECCOMP_RET_KILL_PROCESS, 0), getppid()), SIGSYS);
}

TEST(a_filter_computes_with_arguments) {
    struct sock_filter code[] = {LOAD(nr),
                                 BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0),
                                 RETURN(SECCOMP_RET_ALLOW),
                                 LOAD(args[0]),
                                 BPF_STMT(BPF_ST, 3),
                                 LOAD(args[1]),
                                 BPF_STMT(BPF_LDX | BPF_MEM, 3),
                                 BPF_STMT(BPF_ALU | BPF_SUB | BPF_X, 0),
                                 BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO),
                                 BPF_STMT(BPF_RET | BPF_A, 0)};
    CHECK_EQ(install(code, COUNT(code), 0), 0);
    CHECK_ERRNO(syscall(SYS_getppid, 100, 100 + ENOSPC), ENOSPC);
}

static siginfo_t trapped;

static void note(int number, siginfo_t *info, void *context) {
    (void)number;
    trapped = *info;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = 77;
}

TEST(a_handler_can_answer_a_trapped_call) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO};
    CHECK_OK(sigaction(SIGSYS, &action, NULL));
    judge_getppid(SECCOMP_RET_TRAP | 9, 0);
    CHECK_EQ(syscall(SYS_getppid), 77);
    CHECK_EQ(trapped.si_syscall, SYS_getppid);
    CHECK_EQ(trapped.si_errno, 9);
}

static void *wait_for_refusal(void *unused) {
    EVENTUALLY(syscall(SYS_getppid) == -1);
    return unused;
}

TEST(a_filter_can_reach_every_thread) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, wait_for_refusal, NULL), 0);
    judge_getppid(SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(a_program_that_could_run_off_its_end_is_refused) {
    struct sock_filter code[] = {BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0), RETURN(0), LOAD(nr)};
    for (int length = 0; length <= COUNT(code); length++)
        CHECK_ERRNO(install(code, length, 0), EINVAL);
}

// Linux refuses strict mode to a process that has a filter already, as in a container.
CLATHRA_TEST(strict_mode_allows_only_transfers_and_exit) {
    CHECK_EXITS(SPAWN(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), syscall(SYS_exit, 7)), 7);
    CHECK_KILLED(SPAWN(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), getppid()), SIGKILL);
}
