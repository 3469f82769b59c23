// User and group IDs, and capabilities.
#include "test.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#define CHECK_UIDS(real, effective, saved)                                                         \
    ({                                                                                             \
        uid_t ids[3];                                                                              \
        CHECK_OK(getresuid(&ids[0], &ids[1], &ids[2]));                                            \
        CHECK_MEM(ids, ((uid_t[]){real, effective, saved}), sizeof ids);                           \
    })

#define KILL (1u << CAP_KILL)
#define CHOWN (1u << CAP_CHOWN)

// The first 32 capabilities.
static struct __user_cap_data_struct capabilities(void) {
    struct __user_cap_data_struct data[2];
    CHECK_OK(syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0},
                     data));
    return data[0];
}

static int set_capabilities(unsigned effective, unsigned permitted, unsigned inheritable) {
    struct __user_cap_data_struct data[2] = {{effective, permitted, inheritable}};
    return syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0},
                   data);
}

TEST(an_ordinary_user_stays_who_they_are) {
    become_ordinary_user();
    uid_t self = getuid();
    CHECK_ERRNO(setuid(0), EPERM);
    CHECK_ERRNO(setreuid(-1, 0), EPERM);
    CHECK_ERRNO(setresgid(-1, -1, getgid() + 1), EPERM);
    CHECK_ERRNO(setgroups(0, NULL), EPERM);
    CHECK_ERRNO(set_capabilities(KILL, KILL, 0), EPERM);
    CHECK_EQ(setfsuid(0), self);
    CHECK_EQ(setfsuid(-1), self);
    CHECK_OK(setuid(self));
    CHECK_UIDS(self, self, self);
}

ROOT_TEST(setuid_gives_up_root_for_good) {
    CHECK_OK(setuid(1000));
    CHECK_UIDS(1000, 1000, 1000);
    CHECK_EQ(capabilities().permitted, 0);
    CHECK_ERRNO(seteuid(0), EPERM);
}

ROOT_TEST(seteuid_puts_capabilities_aside) {
    CHECK_OK(seteuid(1000));
    CHECK_EQ(capabilities().effective, 0);
    CHECK_OK(seteuid(0));
    CHECK(capabilities().effective & KILL);
}

ROOT_TEST(setreuid_saves_the_effective_id_unless_it_is_the_real_one) {
    CHECK_OK(setresuid(1, 2, 3));
    CHECK_OK(setreuid(-1, 1));
    CHECK_UIDS(1, 1, 3);
    CHECK_ERRNO(setreuid(3, -1), EPERM);
    CHECK_OK(setreuid(-1, 3));
    CHECK_OK(setreuid(3, 1));
    CHECK_UIDS(3, 1, 1);
}

ROOT_TEST(the_file_system_id_governs_only_files) {
    CHECK_EQ(setfsuid(1000), 0);
    CHECK_EQ(capabilities().effective & (KILL | CHOWN), KILL);
    CHECK_EQ(setfsuid(0), 1000);
    CHECK(capabilities().effective & CHOWN);
}

ROOT_TEST(groups_read_back_sorted) {
    gid_t groups[3];
    CHECK_OK(setgroups(3, (gid_t[]){30, 10, 20}));
    CHECK_EQ(getgroups(0, NULL), 3);
    CHECK_ERRNO(getgroups(2, groups), EINVAL);
    CHECK_EQ(getgroups(3, groups), 3);
    CHECK_MEM(groups, ((gid_t[]){10, 20, 30}), sizeof groups);
    CHECK_ERRNO(syscall(SYS_setgroups, NGROUPS_MAX + 1, groups), EINVAL);
    CHECK_ERRNO(syscall(SYS_setgroups, 1, BAD_POINTER), EFAULT);
}

static void *check_uid(void *expected) {
    CHECK_EQ(syscall(SYS_getuid), (long)expected);
    CHECK_OK(syscall(SYS_setuid, 1000));
    return NULL;
}

ROOT_TEST(each_thread_has_its_own_ids) {
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, check_uid, 0), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(getuid(), 0);
}

ROOT_TEST(a_change_of_user_clears_dumpable_and_the_death_signal) {
    int signal;
    CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGUSR1));
    CHECK_OK(seteuid(1000));
    CHECK_OK(prctl(PR_GET_PDEATHSIG, &signal));
    CHECK_EQ(signal, 0);
    CHECK_NE(prctl(PR_GET_DUMPABLE), 1);
}

TEST(capget_names_its_version) {
    struct __user_cap_header_struct header = {0};
    CHECK_OK(syscall(SYS_capget, &header, NULL));
    CHECK_EQ(header.version, _LINUX_CAPABILITY_VERSION_3);
}

ROOT_TEST(capabilities_only_shrink) {
    CHECK_ERRNO(set_capabilities(KILL | CHOWN, KILL, 0), EPERM);
    CHECK_OK(set_capabilities(0, KILL, 0));
    CHECK_OK(set_capabilities(KILL, KILL, KILL));
    CHECK_ERRNO(set_capabilities(0, KILL | CHOWN, 0), EPERM);
    CHECK_ERRNO(set_capabilities(0, KILL, CHOWN), EPERM);
    CHECK_ERRNO(setuid(1000), EPERM);
}

// Exits with which of KILL and CHOWN it can use.
PROGRAM(report_capabilities) {
    return capabilities().effective & (KILL | CHOWN);
}

#define CHECK_AFTER_EXEC(expected)                                                                 \
    CHECK_EXITS(SPAWN(CHECK_OK(execl("/proc/self/exe", "caps", "@report_capabilities", NULL))),    \
                expected)

ROOT_TEST(only_ambient_capabilities_outlive_an_ordinary_users_exec) {
    CHECK_OK(prctl(PR_SET_KEEPCAPS, 1));
    CHECK_OK(setuid(1000));
    CHECK_EQ(capabilities().effective, 0);
    CHECK_OK(set_capabilities(KILL | CHOWN, KILL | CHOWN, KILL));
    CHECK_AFTER_EXEC(0);
    CHECK_ERRNO(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_CHOWN, 0, 0), EPERM);
    CHECK_OK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0));
    CHECK_AFTER_EXEC(KILL);
}

ROOT_TEST(exec_gives_root_the_bounding_set) {
    CHECK_OK(prctl(PR_CAPBSET_DROP, CAP_CHOWN));
    CHECK_EQ(prctl(PR_CAPBSET_READ, CAP_CHOWN), 0);
    CHECK_ERRNO(prctl(PR_CAPBSET_READ, 64), EINVAL);
    CHECK_OK(set_capabilities(0, 0, 0));
    CHECK_AFTER_EXEC(KILL);
    CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK_AFTER_EXEC(0);
}

ROOT_TEST(secure_bits_make_root_ordinary_and_can_be_locked) {
    CHECK_OK(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED));
    CHECK_AFTER_EXEC(0);
    CHECK_ERRNO(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT_LOCKED), EPERM);
    CHECK_OK(prctl(PR_SET_SECUREBITS, prctl(PR_GET_SECUREBITS) | SECBIT_NO_SETUID_FIXUP));
    CHECK_OK(setuid(1000));
    CHECK(capabilities().effective & KILL);
}
