// Reaching into other threads and processes: their memory, what they share, and barriers.
#include "test.h"

#include <linux/kcmp.h>
#include <linux/membarrier.h>
#include <sys/uio.h>

static char buffer[200000];

static long copy_from(pid_t pid, void *into, void *from, size_t size) {
    return process_vm_readv(pid, &(struct iovec){into, size}, 1, &(struct iovec){from, size}, 1, 0);
}

static void end(pid_t child) {
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
}

TEST(a_child_is_read_while_it_computes_sleeps_or_is_stopped) {
    for (int state = 0; state < 3; state++) {
        volatile int *ready = shared_memory(PAGE);
        pid_t child = SPAWN({
            memset(buffer, 'a' + state, sizeof buffer);
            for (*ready = 1;;)
                if (state == 1)
                    _exit(pause());
        });
        EVENTUALLY(*ready);
        if (state == 2) {
            CHECK_OK(kill(child, SIGSTOP));
            CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
        }
        CHECK_EQ(copy_from(child, buffer, buffer, sizeof buffer), sizeof buffer);
        CHECK_EQ(buffer[0], 'a' + state);
        CHECK_EQ(buffer[sizeof buffer - 1], 'a' + state);
        end(child);
    }
}

TEST(a_write_is_scattered_over_the_other_process) {
    volatile char *seen = buffer;
    pid_t child = SPAWN({
        EVENTUALLY(seen[102] == 'e');
        CHECK_STR(buffer, "ab");
        CHECK_STR(buffer + 100, "cde");
    });
    struct iovec remote[] = {{buffer, 2}, {buffer + 100, 3}};
    CHECK_EQ(process_vm_writev(child, &(struct iovec){"abcdefg", 7}, 1, remote, 2, 0), 5);
    CHECK_EXITS(child, 0);
    CHECK_STR(buffer, "");
}

TEST(a_bad_remote_range_ends_the_transfer) {
    struct iovec remote[] = {{buffer, 4}, {BAD_POINTER, 4}};
    struct iovec local = {buffer + 8, 8};
    CHECK_EQ(process_vm_readv(getpid(), &local, 1, remote, 2, 0), 4);
    CHECK_ERRNO(process_vm_readv(getpid(), &local, 1, remote + 1, 1, 0), EFAULT);
    CHECK_ERRNO(process_vm_writev(getpid(), &local, 1, remote + 1, 1, 0), EFAULT);
    CHECK_ERRNO(process_vm_readv(getpid(), &local, 1, remote, 1, 1), EINVAL);
}

TEST(a_zombie_has_no_memory) {
    pid_t child = SPAWN();
    CHECK_OK(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    CHECK_ERRNO(copy_from(child, buffer, buffer, 1), ESRCH);
}

TEST(others_see_a_changed_title) {
    pid_t child = SPAWN({
        program_invocation_name[0] = '#';
        pause();
    });
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", child);
    EVENTUALLY(read_file(path)[0] == '#');
    end(child);
}

CLATHRA_TEST(kcmp_tells_what_is_shared) {
    int first = file_with(""), second = file_with(""), me = getpid();
    pid_t child = SPAWN(pause());
    CHECK_EQ(syscall(SYS_kcmp, me, child, KCMP_FILE, first, first), 0);
    CHECK_GT(syscall(SYS_kcmp, me, child, KCMP_FILE, first, second), 0);
    CHECK_GT(syscall(SYS_kcmp, me, child, KCMP_VM, 0, 0), 0);
    CHECK_EQ(syscall(SYS_kcmp, me, me, KCMP_FILES, 0, 0), 0);
    CHECK_ERRNO(syscall(SYS_kcmp, me, child, KCMP_FILE, first, 99), EBADF);
    end(child);
}

static volatile bool stop;

static void *spin(void *unused) {
    while (!stop) {
    }
    return unused;
}

TEST(a_barrier_needs_registration_and_returns_among_busy_threads) {
    int barrier = MEMBARRIER_CMD_PRIVATE_EXPEDITED;
    CHECK(CHECK_OK(syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0)) & barrier);
    CHECK_ERRNO(syscall(SYS_membarrier, barrier, 0), EPERM);
    CHECK_OK(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0));
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, spin, NULL), 0);
    for (int i = 0; i < 20; i++)
        CHECK_OK(syscall(SYS_membarrier, barrier, 0));
    stop = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
}
