// Gives this thread's thread-local variables their first values again.

#include "pthread_impl.h"

void __reset_tls(void) {
    __set_thread_area((void *)__get_tp());
}
