// The thread pointer is the linker's __tls_base, and `struct pthread` lies just below it.

#define TLS_ABOVE_TP
#define GAP_ABOVE_TP 0

static inline uintptr_t __get_tp(void) {
    return (uintptr_t)__builtin_wasm_tls_base();
}
