// Futexes: waiting, waking, requeueing, and the shared, robust and priority-inheriting kinds.
#include "test.h"

#include <linux/futex.h>
#include <semaphore.h>

#define MILLISECOND (&(struct timespec){.tv_nsec = 1000000})

static long futex(void *word, int operation, int value, const void *timeout, void *other,
                  int value3) {
    return syscall(SYS_futex, word, operation, value, timeout, other, value3);
}

static long wake(int *word, int count) {
    return futex(word, FUTEX_WAKE, count, NULL, NULL, 0);
}

// A thread that is asleep in one futex call.
struct waiter {
    int *word, operation, value3, *other;
    pthread_t thread;
    volatile pid_t id;
    int error;
};

static void *call_futex(void *argument) {
    struct waiter *waiter = argument;
    waiter->id = gettid();
    if (futex(waiter->word, waiter->operation, 0, NULL, waiter->other, waiter->value3) == -1)
        waiter->error = errno;
    return NULL;
}

static struct waiter *start(struct waiter description) {
    struct waiter *waiter = malloc(sizeof *waiter);
    *waiter = description;
    CHECK_EQ(pthread_create(&waiter->thread, NULL, call_futex, waiter), 0);
    EVENTUALLY(waiter->id);
    wait_until_blocked(waiter->id);
    return waiter;
}

static struct waiter *wait_on(int *word) {
    return start((struct waiter){.word = word, .operation = FUTEX_WAIT});
}

// Gives the errno of the waiter's call, or 0.
static int finish(struct waiter *waiter) {
    CHECK_EQ(pthread_join(waiter->thread, NULL), 0);
    return waiter->error;
}

static struct timespec soon(clockid_t clock) {
    struct timespec time;
    CHECK_OK(clock_gettime(clock, &time));
    time.tv_nsec += 5000000;
    time.tv_sec += time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}

static bool has_passed(clockid_t clock, struct timespec time) {
    struct timespec now;
    CHECK_OK(clock_gettime(clock, &now));
    return now.tv_sec > time.tv_sec || (now.tv_sec == time.tv_sec && now.tv_nsec >= time.tv_nsec);
}

static int word, other;

TEST(wait_returns_at_once_if_the_value_differs) {
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 1, NULL, NULL, 0), EAGAIN);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0), EAGAIN);
}

TEST(a_wait_that_timed_out_has_left_the_queue) {
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, MILLISECOND, NULL, 0), ETIMEDOUT);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0}, NULL, 0), ETIMEDOUT);
    CHECK_EQ(wake(&word, 1), 0);
}

TEST(wait_bitset_takes_a_deadline_on_either_clock) {
    struct timespec deadline = soon(CLOCK_MONOTONIC);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT_BITSET, 0, &deadline, NULL, ~0), ETIMEDOUT);
    CHECK(has_passed(CLOCK_MONOTONIC, deadline));
    deadline = soon(CLOCK_REALTIME);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 0, &deadline, NULL, ~0),
                ETIMEDOUT);
    CHECK(has_passed(CLOCK_REALTIME, deadline));
}

TEST(the_longest_timeout_does_not_overflow) {
    int *shared = shared_memory(PAGE);
    struct timespec longest = {LONG_MAX, 999999999};
    pid_t child = SPAWN(CHECK_OK(futex(shared, FUTEX_WAIT, 0, &longest, NULL, 0)));
    EVENTUALLY(wake(shared, 1) == 1);
    CHECK_EXITS(child, 0);
}

TEST(bad_arguments_are_refused) {
    CHECK_ERRNO(futex((char *)&word + 1, FUTEX_WAIT, 0, NULL, NULL, 0), EINVAL);
    CHECK_ERRNO(futex((char *)&word + 1, FUTEX_WAKE, 1, NULL, NULL, 0), EINVAL);
    CHECK_ERRNO(futex(BAD_POINTER, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0), EFAULT);
    CHECK_ERRNO(futex(BAD_POINTER, FUTEX_WAKE, 1, NULL, NULL, 0), EFAULT);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, BAD_POINTER, NULL, 0), EFAULT);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){0, 1000000000}, NULL, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT, 0, &(struct timespec){-1, 0}, NULL, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_CMP_REQUEUE, -1, NULL, &other, 0), EINVAL);
    CHECK_ERRNO(futex(&word, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, 0), ENOSYS);
    CHECK_ERRNO(futex(&word, 99, 0, NULL, NULL, 0), ENOSYS);
}

TEST(wake_takes_as_many_as_asked_in_order) {
    struct waiter *first = wait_on(&word), *second = wait_on(&word), *third = wait_on(&word);
    CHECK_EQ(wake(&other, INT_MAX), 0);
    CHECK_EQ(wake(&word, 1), 1);
    CHECK_EQ(finish(first), 0);
    CHECK_EQ(wake(&word, INT_MAX), 2);
    CHECK_EQ(finish(second), 0);
    CHECK_EQ(finish(third), 0);
}

TEST(wake_bitset_picks_by_mask) {
    struct waiter *low = start((struct waiter){&word, FUTEX_WAIT_BITSET, .value3 = 1});
    struct waiter *high = start((struct waiter){&word, FUTEX_WAIT_BITSET, .value3 = 6});
    CHECK_EQ(futex(&word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, 8), 0);
    CHECK_EQ(futex(&word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, 2), 1);
    CHECK_EQ(finish(high), 0);
    CHECK_EQ(wake(&word, INT_MAX), 1);
    CHECK_EQ(finish(low), 0);
}

TEST(requeue_wakes_some_and_moves_others) {
    for (int i = 0; i < 4; i++)
        wait_on(&word);
    CHECK_ERRNO(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)2, &other, 9), EAGAIN);
    CHECK_EQ(futex(&word, FUTEX_CMP_REQUEUE, 1, (void *)2, &other, 0), 3);
    CHECK_EQ(wake(&other, INT_MAX), 2);
    CHECK_EQ(futex(&word, FUTEX_REQUEUE, 0, (void *)9, &other, 0), 1);
    CHECK_EQ(wake(&word, INT_MAX), 0);
    CHECK_EQ(wake(&other, INT_MAX), 1);
}

static void do_nothing(int number) {
    (void)number;
}

TEST(an_interrupted_waiter_leaves_the_queue_that_it_was_moved_to) {
    CHECK_OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing}, NULL));
    struct waiter *waiter = wait_on(&word);
    CHECK_EQ(futex(&word, FUTEX_CMP_REQUEUE, 0, (void *)1, &other, 0), 1);
    CHECK_EQ(pthread_kill(waiter->thread, SIGUSR1), 0);
    CHECK_EQ(finish(waiter), EINTR);
    CHECK_EQ(wake(&other, 1), 0);
}

static long wake_op(int operation) {
    return futex(&word, FUTEX_WAKE_OP, 1, (void *)1, &other, operation);
}

static int applied(int value, int operation, int operand) {
    other = value;
    CHECK_EQ(wake_op(FUTEX_OP(operation, operand, FUTEX_OP_CMP_EQ, 0)), 0);
    return other;
}

TEST(wake_op_changes_the_second_word) {
    CHECK_EQ(applied(12, FUTEX_OP_SET, 5), 5);
    CHECK_EQ(applied(12, FUTEX_OP_ADD, -5), 7);
    CHECK_EQ(applied(12, FUTEX_OP_OR, 5), 13);
    CHECK_EQ(applied(12, FUTEX_OP_ANDN, 5), 8);
    CHECK_EQ(applied(12, FUTEX_OP_XOR, 5), 9);
    CHECK_EQ(applied(12, FUTEX_OP_OR | FUTEX_OP_OPARG_SHIFT, 5), 44);
    CHECK_ERRNO(wake_op(FUTEX_OP(7, 0, FUTEX_OP_CMP_EQ, 0)), ENOSYS);
    CHECK_ERRNO(futex(&word, FUTEX_WAKE_OP, 1, (void *)1, BAD_POINTER, 0), EFAULT);
}

TEST(wake_op_wakes_the_second_word_if_its_old_value_matches) {
    struct waiter *first = wait_on(&word), *second = wait_on(&other);
    CHECK_EQ(wake_op(FUTEX_OP(FUTEX_OP_SET, 3, FUTEX_OP_CMP_GT, 0)), 1);
    CHECK_EQ(finish(first), 0);
    CHECK_EQ(wake_op(FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_GT, 0)), 1);
    CHECK_EQ(finish(second), 0);
}

TEST(private_memory_is_a_different_futex_after_fork) {
    pid_t child = SPAWN(futex(&word, FUTEX_WAIT, 0, NULL, NULL, 0));
    wait_until_blocked(child);
    CHECK_EQ(wake(&word, 1), 0);
    CHECK_EQ(futex(&word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0), 0);
}

TEST(a_file_is_one_futex_wherever_it_is_mapped) {
    write_file("file", "");
    CHECK_OK(truncate("file", 2 * PAGE));
    int *whole = CHECK_OK(mmap(NULL, 2 * PAGE, PROT_READ, MAP_SHARED, open("file", O_RDWR), 0));
    pid_t child = SPAWN({
        int *half = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("file", O_RDWR), PAGE));
        CHECK_OK(futex(half, FUTEX_WAIT, 0, NULL, NULL, 0));
    });
    wait_until_blocked(child);
    CHECK_EQ(wake(whole, 1), 0);
    EVENTUALLY(wake(whole + PAGE / sizeof(int), 1) == 1);
    CHECK_EXITS(child, 0);
}

TEST(a_killed_waiter_leaves_the_queue) {
    int *shared = shared_memory(PAGE);
    pid_t child = SPAWN(futex(shared, FUTEX_WAIT, 0, NULL, NULL, 0));
    wait_until_blocked(child);
    CHECK_OK(kill(child, SIGKILL));
    CHECK_KILLED(child, SIGKILL);
    CHECK_EQ(wake(shared, 1), 0);
}

TEST(semaphores_work_between_processes) {
    sem_t *ping = shared_memory(2 * sizeof *ping), *pong = ping + 1;
    CHECK_OK(sem_init(ping, true, 0));
    CHECK_OK(sem_init(pong, true, 0));
    pid_t child = SPAWN(for (int i = 0; i < 1000; i++) {
        CHECK_OK(sem_wait(ping));
        CHECK_OK(sem_post(pong));
    });
    for (int i = 0; i < 1000; i++) {
        CHECK_OK(sem_post(ping));
        CHECK_OK(sem_wait(pong));
    }
    CHECK_EXITS(child, 0);
}

static pthread_mutex_t *shared_mutex(int robustness, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    CHECK_EQ(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED), 0);
    CHECK_EQ(pthread_mutexattr_setrobust(&attributes, robustness), 0);
    CHECK_EQ(pthread_mutexattr_setprotocol(&attributes, protocol), 0);
    pthread_mutex_t *mutex = shared_memory(sizeof *mutex);
    CHECK_EQ(pthread_mutex_init(mutex, &attributes), 0);
    return mutex;
}

static void *lock_mutex(void *mutex) {
    return (void *)(long)pthread_mutex_lock(mutex);
}

TEST(a_robust_mutex_reports_a_thread_that_ended) {
    pthread_mutex_t *mutex = shared_mutex(PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, lock_mutex, mutex), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    CHECK_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
}

TEST(a_robust_mutex_reports_an_exec) {
    pthread_mutex_t *mutex = shared_mutex(PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
    IN_CHILD(lock_mutex(mutex); CHECK_OK(execl("/bin/true", "true", NULL)));
    CHECK_EQ(pthread_mutex_lock(mutex), EOWNERDEAD);
}

static void check_killing_the_owner_wakes_a_waiter(int protocol) {
    pthread_mutex_t *mutex = shared_mutex(PTHREAD_MUTEX_ROBUST, protocol);
    pid_t owner = SPAWN(lock_mutex(mutex); pause());
    EVENTUALLY(*(volatile int *)mutex != 0);
    pid_t waiter = SPAWN(CHECK_EQ(lock_mutex(mutex), EOWNERDEAD));
    EVENTUALLY(*(volatile int *)mutex & FUTEX_WAITERS);
    CHECK_OK(kill(owner, SIGKILL));
    CHECK_EXITS(waiter, 0);
}

TEST(killing_a_robust_mutexs_owner_wakes_a_waiter) {
    check_killing_the_owner_wakes_a_waiter(PTHREAD_PRIO_NONE);
}

TEST(killing_a_robust_pi_mutexs_owner_wakes_a_waiter) {
    check_killing_the_owner_wakes_a_waiter(PTHREAD_PRIO_INHERIT);
}

TEST(the_robust_list_can_be_read_back) {
    static struct robust_list_head head = {.list.next = &head.list};
    CHECK_ERRNO(syscall(SYS_set_robust_list, &head, sizeof head + 1), EINVAL);
    CHECK_OK(syscall(SYS_set_robust_list, &head, sizeof head));
    void *found;
    size_t size;
    CHECK_OK(syscall(SYS_get_robust_list, 0, &found, &size));
    CHECK_EQ(found, &head);
    CHECK_EQ(size, sizeof head);
}

TEST(a_broken_robust_list_does_not_stop_an_exit) {
    static struct robust_list loop = {&loop};
    static struct robust_list_head head = {.list.next = &loop};
    IN_CHILD(CHECK_OK(syscall(SYS_set_robust_list, &head, sizeof head)));
    IN_CHILD(CHECK_OK(syscall(SYS_set_robust_list, BAD_POINTER, sizeof head)));
}

static long pi(int *lock, int operation) {
    return futex(lock, operation, 0, NULL, NULL, 0);
}

TEST(a_pi_futex_holds_its_owners_id) {
    CHECK_OK(pi(&word, FUTEX_LOCK_PI));
    CHECK_EQ(word, gettid());
    CHECK_ERRNO(pi(&word, FUTEX_LOCK_PI), EDEADLK);
    CHECK_ERRNO(pi(&word, FUTEX_TRYLOCK_PI), EDEADLK);
    CHECK_OK(pi(&word, FUTEX_UNLOCK_PI));
    CHECK_EQ(word, 0);
    CHECK_ERRNO(pi(&word, FUTEX_UNLOCK_PI), EPERM);
    word = FUTEX_TID_MASK;
    CHECK_ERRNO(pi(&word, FUTEX_LOCK_PI), ESRCH);
}

TEST(a_held_pi_futex_refuses_others) {
    int *lock = shared_memory(PAGE);
    *lock = gettid();
    IN_CHILD({
        CHECK_ERRNO(pi(lock, FUTEX_TRYLOCK_PI), EAGAIN);
        CHECK_ERRNO(pi(lock, FUTEX_UNLOCK_PI), EPERM);
        struct timespec deadline = soon(CLOCK_REALTIME);
        CHECK_ERRNO(futex(lock, FUTEX_LOCK_PI, 0, &deadline, NULL, 0), ETIMEDOUT);
    });
    CHECK_OK(pi(lock, FUTEX_UNLOCK_PI));
    CHECK_EQ(*lock, 0);
}

TEST(unlock_pi_hands_the_lock_to_a_waiter) {
    word = gettid();
    struct waiter *waiter = start((struct waiter){.word = &word, .operation = FUTEX_LOCK_PI});
    CHECK_EQ((unsigned)word, gettid() | FUTEX_WAITERS);
    CHECK_OK(pi(&word, FUTEX_UNLOCK_PI));
    CHECK_EQ(word & FUTEX_TID_MASK, waiter->id);
    CHECK_EQ(finish(waiter), 0);
}

TEST(requeue_pi_takes_the_lock_for_a_waiter) {
    struct waiter *waiter = start((struct waiter){&word, FUTEX_WAIT_REQUEUE_PI, .other = &other});
    CHECK_EQ(futex(&word, FUTEX_CMP_REQUEUE_PI, 1, (void *)1, &other, 0), 1);
    CHECK_EQ(other & FUTEX_TID_MASK, waiter->id);
    CHECK_EQ(finish(waiter), 0);
}

TEST(a_contended_pi_mutex_excludes) {
    pthread_mutex_t *mutex = shared_mutex(PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT);
    volatile int *total = shared_memory(sizeof *total);
    pid_t children[3];
    for (int i = 0; i < COUNT(children); i++)
        children[i] = SPAWN(for (int round = 0; round < 100; round++) {
            CHECK_EQ(pthread_mutex_lock(mutex), 0);
            int seen = *total;
            usleep(10);
            *total = seen + 1;
            CHECK_EQ(pthread_mutex_unlock(mutex), 0);
        });
    for (int i = 0; i < COUNT(children); i++)
        CHECK_EXITS(children[i], 0);
    CHECK_EQ(*total, 300);
}

TEST(waitv_says_which_word_was_woken) {
    int *words = shared_memory(PAGE);
    struct futex_waitv list[] = {{.uaddr = (uintptr_t)&words[0], .flags = FUTEX_32},
                                 {.uaddr = (uintptr_t)&words[1], .flags = FUTEX_32}};
    pid_t child = SPAWN(CHECK_EQ(syscall(SYS_futex_waitv, list, 2, 0, NULL, 0), 1));
    EVENTUALLY(wake(&words[1], 1) == 1);
    CHECK_EXITS(child, 0);

    words[1] = 1;
    CHECK_ERRNO(syscall(SYS_futex_waitv, list, 2, 0, NULL, 0), EAGAIN);
    struct timespec deadline = soon(CLOCK_MONOTONIC);
    CHECK_ERRNO(syscall(SYS_futex_waitv, list, 1, 0, &deadline, CLOCK_MONOTONIC), ETIMEDOUT);
    CHECK_EQ(wake(&words[0], 1), 0);
}
