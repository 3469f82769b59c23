// Sets the thread pointer, and fills the thread-local variables above it.

#include "pthread_impl.h"

void __wasm_init_tls(void *block);

int __set_thread_area(void *block) {
    // The linker's function is empty in a program with no such variable.
    __asm__ volatile(".globaltype __tls_base, i32\nlocal.get %0\nglobal.set __tls_base" ::"r"(block)
                     : "memory");
    __wasm_init_tls(block);
    return 0;
}
