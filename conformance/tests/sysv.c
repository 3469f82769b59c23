// System V message queues, semaphores and shared memory.
#include "test.h"

#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#include "signals.h"

// These objects outlive their makers, so they are removed as a test ends.
static int queue = -1, set = -1, segment = -1;

__attribute__((destructor)) static void remove_objects(void) {
    if (queue >= 0)
        msgctl(queue, IPC_RMID, NULL);
    if (set >= 0)
        semctl(set, 0, IPC_RMID);
    if (segment >= 0)
        shmctl(segment, IPC_RMID, NULL);
}

struct message {
    long type;
    char text[8];
};

static void make_queue(void) {
    queue = CHECK_OK(msgget(IPC_PRIVATE, 0600));
}

static int put(long type, int flags) {
    return msgsnd(queue, &(struct message){type, "text"}, 5, flags);
}

// The type of the message that `selector` picks, or -1.
static long get(long selector, int flags) {
    struct message message;
    return msgrcv(queue, &message, sizeof message.text, selector, flags) < 0 ? -1 : message.type;
}

static void make_set(int count) {
    set = CHECK_OK(semget(IPC_PRIVATE, count, 0600));
}

#define OPERATE(...)                                                                               \
    semop(set, (struct sembuf[]){__VA_ARGS__}, COUNT(((struct sembuf[]){__VA_ARGS__})))

static void make_segment(size_t size) {
    segment = CHECK_OK(shmget(IPC_PRIVATE, size, 0600));
}

static struct shmid_ds segment_status(void) {
    struct shmid_ds status;
    CHECK_OK(shmctl(segment, IPC_STAT, &status));
    return status;
}

TEST(a_key_names_one_object_until_it_is_removed) {
    key_t key = 0x43000000 | getpid();
    CHECK_ERRNO(msgget(key, 0), ENOENT);
    int first = queue = CHECK_OK(msgget(key, IPC_CREAT | IPC_EXCL | 0600));
    IN_CHILD(CHECK_EQ(msgget(key, 0), queue));
    CHECK_ERRNO(msgget(key, IPC_CREAT | IPC_EXCL), EEXIST);
    CHECK_OK(msgctl(queue, IPC_RMID, NULL));
    queue = CHECK_OK(msgget(key, IPC_CREAT | IPC_EXCL | 0600));
    CHECK_ERRNO(msgctl(first, IPC_RMID, NULL), EINVAL);
}

ROOT_TEST(the_mode_keeps_others_out) {
    queue = CHECK_OK(msgget(IPC_PRIVATE, 0604));
    IN_CHILD({
        become_ordinary_user();
        CHECK_ERRNO(get(0, IPC_NOWAIT), ENOMSG);
        CHECK_ERRNO(put(1, 0), EACCES);
        CHECK_ERRNO(msgctl(queue, IPC_RMID, NULL), EPERM);
    });
}

TEST(messages_are_picked_by_type) {
    make_queue();
    long types[] = {5, 4, 3, 2, 6};
    for (int i = 0; i < COUNT(types); i++)
        CHECK_OK(put(types[i], 0));
    CHECK_EQ(get(3, 0), 3);
    CHECK_EQ(get(-4, 0), 2);
    CHECK_EQ(get(5, MSG_EXCEPT), 4);
    CHECK_ERRNO(get(-4, IPC_NOWAIT), ENOMSG);
    CHECK_EQ(get(0, 0), 5);
    CHECK_ERRNO(put(0, 0), EINVAL);
}

TEST(a_long_message_is_cut_only_on_request) {
    make_queue();
    struct message message;
    CHECK_OK(put(1, 0));
    CHECK_ERRNO(msgrcv(queue, &message, 2, 0, 0), E2BIG);
    CHECK_EQ(msgrcv(queue, &message, 2, 0, MSG_NOERROR), 2);
    CHECK_MEM(message.text, "te", 2);
}

TEST(a_full_queue_holds_up_its_sender) {
    make_queue();
    struct msqid_ds status;
    CHECK_OK(put(1, 0));
    CHECK_OK(msgctl(queue, IPC_STAT, &status));
    CHECK(status.msg_qnum == 1 && status.__msg_cbytes == 5 && status.msg_lspid == getpid());
    status.msg_qbytes = 8;
    CHECK_OK(msgctl(queue, IPC_SET, &status));
    CHECK_ERRNO(put(2, IPC_NOWAIT), EAGAIN);
    pid_t child = SPAWN(CHECK_OK(put(2, 0)));
    wait_until_blocked(child);
    CHECK_EQ(get(0, 0), 1);
    CHECK_EQ(get(0, 0), 2);
    CHECK_EXITS(child, 0);
}

TEST(removal_and_signals_end_waits) {
    make_queue();
    make_set(1);
    handle_with_restart(SIGUSR1);
    int errors[] = {EINTR, EIDRM};
    for (int i = 0; i < COUNT(errors); i++) {
        pid_t receiver = SPAWN(CHECK_ERRNO(get(0, 0), errors[i]));
        pid_t taker = SPAWN(CHECK_ERRNO(OPERATE({0, -1, 0}), errors[i]));
        wait_until_blocked(receiver);
        wait_until_blocked(taker);
        if (errors[i] == EINTR)
            CHECK_OK(kill(0, SIGUSR1));
        else
            remove_objects();
        CHECK_EXITS(receiver, 0);
        CHECK_EXITS(taker, 0);
    }
}

TEST(operations_happen_all_or_not_at_all) {
    make_set(2);
    unsigned short values[] = {1, 0};
    CHECK_OK(semctl(set, 0, SETALL, values));
    CHECK_ERRNO(OPERATE({0, -1, 0}, {1, -1, IPC_NOWAIT}), EAGAIN);
    CHECK_ERRNO(OPERATE({1, 1, 0}, {0, 32767, 0}), ERANGE);
    CHECK_ERRNO(OPERATE({0, 1, 0}, {2, 1, 0}), EFBIG);
    CHECK_OK(OPERATE({0, -1, 0}, {1, 3, 0}, {1, -1, 0}));
    CHECK_OK(semctl(set, 0, GETALL, values));
    CHECK(values[0] == 0 && values[1] == 2);
    CHECK_EQ(semctl(set, 1, GETPID), getpid());
}

TEST(a_waiter_sees_a_zero_that_does_not_last) {
    make_set(1);
    CHECK_OK(semctl(set, 0, SETVAL, 1));
    pid_t child = SPAWN(CHECK_OK(OPERATE({0, 0, 0})));
    EVENTUALLY(semctl(set, 0, GETZCNT) == 1);
    CHECK_EQ(semctl(set, 0, GETNCNT), 0);
    CHECK_OK(OPERATE({0, -1, 0}));
    CHECK_OK(OPERATE({0, 1, 0}));
    CHECK_EXITS(child, 0);
}

TEST(a_timed_operation_gives_up) {
    make_set(1);
    struct timespec moment = {0, 1000000};
    CHECK_ERRNO(semtimedop(set, &(struct sembuf){0, -1, 0}, 1, &moment), EAGAIN);
    CHECK_EQ(semctl(set, 0, GETNCNT), 0);
}

TEST(a_killed_holder_gives_its_semaphore_back) {
    make_set(1);
    CHECK_OK(semctl(set, 0, SETVAL, 1));
    pid_t holder = SPAWN(CHECK_OK(OPERATE({0, -1, SEM_UNDO})); pause());
    CHECK_OK(OPERATE({0, 0, 0}));
    CHECK_OK(kill(holder, SIGKILL));
    CHECK_OK(OPERATE({0, -1, 0}));
    CHECK_KILLED(holder, SIGKILL);
}

TEST(setting_a_value_cancels_adjustments) {
    make_set(1);
    IN_CHILD(CHECK_OK(OPERATE({0, 2, SEM_UNDO})); CHECK_OK(semctl(set, 0, SETVAL, 5)));
    CHECK_EQ(semctl(set, 0, GETVAL), 5);
}

TEST(a_semaphore_excludes_other_processes) {
    make_set(1);
    CHECK_OK(semctl(set, 0, SETVAL, 1));
    volatile int *count = shared_memory(sizeof *count);
    pid_t children[4];
    for (int i = 0; i < COUNT(children); i++)
        children[i] = SPAWN(for (int round = 0; round < 500; round++) {
            CHECK_OK(OPERATE({0, -1, SEM_UNDO}));
            ++*count;
            CHECK_OK(OPERATE({0, 1, SEM_UNDO}));
        });
    for (int i = 0; i < COUNT(children); i++)
        CHECK_EXITS(children[i], 0);
    CHECK_EQ(*count, 2000);
}

TEST(a_segment_keeps_its_bytes_while_nobody_has_it) {
    make_segment(100);
    IN_CHILD(strcpy(CHECK_OK(shmat(segment, NULL, 0)), "shared"));
    CHECK_EQ(segment_status().shm_nattch, 0);
    CHECK_EQ(segment_status().shm_segsz, 100);
    char *bytes = CHECK_OK(shmat(segment, NULL, SHM_RDONLY));
    CHECK_STR(bytes, "shared");
    CHECK_ERRNO(mprotect(bytes, PAGE, PROT_WRITE), EACCES);
}

TEST(a_removed_segment_lasts_until_its_last_detach) {
    make_segment(2 * PAGE);
    char *bytes = CHECK_OK(shmat(segment, NULL, 0));
    IN_CHILD(CHECK_EQ(segment_status().shm_nattch, 2));
    CHECK_OK(shmctl(segment, IPC_RMID, NULL));
    CHECK(segment_status().shm_perm.mode & SHM_DEST);
    CHECK_OK(mprotect(bytes + PAGE, PAGE, PROT_READ));
    CHECK_ERRNO(shmdt(bytes + PAGE), EINVAL);
    CHECK_OK(shmdt(bytes));
    CHECK_ERRNO(shmctl(segment, IPC_STAT, &(struct shmid_ds){0}), EINVAL);
}

TEST(an_attachment_replaces_a_mapping_only_on_request) {
    make_segment(PAGE);
    char *taken = shared_memory(PAGE);
    CHECK_ERRNO(shmdt(taken), EINVAL);
    CHECK_ERRNO(shmat(segment, taken, 0), EINVAL);
    CHECK_ERRNO(shmat(segment, taken + 1, SHM_REMAP), EINVAL);
    CHECK_EQ(shmat(segment, taken + 1, SHM_REMAP | SHM_RND), taken);
}

TEST(objects_are_listed) {
    make_segment(12345);
    struct shm_info usage;
    struct shmid_ds status;
    int index = CHECK_OK(shmctl(0, SHM_INFO, (void *)&usage));
    while (shmctl(index, SHM_STAT, &status) != segment)
        CHECK_GE(--index, 0);
    CHECK_EQ(status.shm_cpid, getpid());
    char row[80];
    snprintf(row, sizeof row, "%10d   600 %21d", segment, 12345);
    CHECK(strstr(read_file("/proc/sysvipc/shm"), row));
}
