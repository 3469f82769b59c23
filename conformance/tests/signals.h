// Taking a signal without a handler.
#pragma once

#include "test.h"

static inline sigset_t just(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static inline void hold(int signal) {
    sigset_t set = just(signal);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
}

static inline bool has_arrived(int signal) {
    sigset_t set;
    CHECK_OK(sigpending(&set));
    return sigismember(&set, signal);
}

// Waits for a signal that is held.
static inline siginfo_t take(int signal) {
    sigset_t set = just(signal);
    siginfo_t info;
    CHECK_EQ(sigwaitinfo(&set, &info), signal);
    return info;
}

static inline void do_nothing(int signal __attribute__((unused))) {}

// Makes `signal` interrupt a call, with a handler that asks for calls to be restarted.
static inline void handle_with_restart(int signal) {
    struct sigaction action = {.sa_handler = do_nothing, .sa_flags = SA_RESTART};
    CHECK_OK(sigaction(signal, &action, NULL));
}
