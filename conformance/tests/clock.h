// Clocks as numbers, for the tests of time and timers.
#pragma once

#include "test.h"

#define MS 1000000L
#define SECOND (1000 * MS)

static inline long nanos(struct timespec time) {
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline struct timespec from_nanos(long nanos) {
    return (struct timespec){nanos / SECOND, nanos % SECOND};
}

// Asks the kernel, not the vDSO.
static inline long now(clockid_t clock) {
    struct timespec time;
    CHECK_OK(syscall(SYS_clock_gettime, clock, &time));
    return nanos(time);
}

// Uses this much of the calling thread's processor time.
static inline void burn(long time) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + time; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        continue;
}
