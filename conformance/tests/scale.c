// Many processes and threads at once.
#include "test.h"

TEST(a_thousand_processes_wait_on_one_pipe) {
    enum { PROCESSES = 1000 };
    int arrivals[2], release[2];
    CHECK_OK(pipe(arrivals));
    CHECK_OK(pipe(release));
    char byte;
    for (int i = 0; i < PROCESSES; i++)
        SPAWN({
            CHECK_OK(close(release[1]));
            CHECK_EQ(write(arrivals[1], "", 1), 1);
            CHECK_EQ(read(release[0], &byte, 1), 0);
        });
    for (int i = 0; i < PROCESSES; i++)
        CHECK_EQ(read(arrivals[0], &byte, 1), 1);
    CHECK_OK(close(release[1]));
    for (int i = 0; i < PROCESSES; i++)
        CHECK_EXITS(-1, 0);
    CHECK_ERRNO(wait(NULL), ECHILD);
}

static pthread_barrier_t barrier;

static void *meet(void *unused) {
    (void)unused;
    return (void *)(long)(pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD);
}

TEST(two_thousand_threads_meet_at_one_barrier) {
    static pthread_t threads[2000];
    CHECK_EQ(pthread_barrier_init(&barrier, NULL, COUNT(threads)), 0);
    for (int i = 0; i < COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, meet, NULL), 0);
    long chosen = 0;
    for (int i = 0; i < COUNT(threads); i++) {
        void *result;
        CHECK_EQ(pthread_join(threads[i], &result), 0);
        chosen += (long)result;
    }
    CHECK_EQ(chosen, 1);
}
