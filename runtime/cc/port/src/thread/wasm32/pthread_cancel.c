// Cancellation. A wasm handler cannot see where its thread was, so the engine watches the thread's
// flag during a call that is a cancellation point, and the signal only interrupts that call.

#include "pthread_impl.h"

// In musl's masked state, the thread is told instead of ended.
static long act_on_request(pthread_t self) {
    if (self->canceldisable == PTHREAD_CANCEL_MASKED && !self->cancelasync) {
        self->canceldisable = PTHREAD_CANCEL_DISABLE;
        return -ECANCELED;
    }
    pthread_exit(PTHREAD_CANCELED);
}

long __syscall_cp_c(long n, long a, long b, long c, long d, long e, long f) {
    pthread_t self = __pthread_self();
    int is_point = self->canceldisable != PTHREAD_CANCEL_DISABLE && n != SYS_close;
    long result = __wali_numbered(is_point ? &self->cancel : 0, n, a, b, c, d, e, f);
    return is_point && result == -EINTR && self->cancel ? act_on_request(self) : result;
}

void __testcancel(void) {
    pthread_t self = __pthread_self();
    if (self->cancel && self->canceldisable == PTHREAD_CANCEL_ENABLE)
        act_on_request(self);
}

static void on_signal(int signal) {
    if (__pthread_self()->cancelasync)
        __testcancel();
}

int pthread_cancel(pthread_t thread) {
    __libc_sigaction(SIGCANCEL,
                     &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, 0);
    a_store(&thread->cancel, 1);
    return pthread_kill(thread, SIGCANCEL);
}
