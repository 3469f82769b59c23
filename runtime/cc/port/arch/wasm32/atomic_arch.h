// The atomic operations, as clang's builtins. musl derives the others.

#define a_cas a_cas
static inline int a_cas(volatile int *word, int expected, int value) {
    return __sync_val_compare_and_swap(word, expected, value);
}

#define a_swap(word, value) __atomic_exchange_n((volatile int *)(word), value, __ATOMIC_SEQ_CST)
#define a_store(word, value) __atomic_store_n((volatile int *)(word), value, __ATOMIC_SEQ_CST)
#define a_fetch_add(word, value) __atomic_fetch_add((volatile int *)(word), value, __ATOMIC_SEQ_CST)
#define a_fetch_and(word, value) __atomic_fetch_and((volatile int *)(word), value, __ATOMIC_SEQ_CST)
#define a_fetch_or(word, value) __atomic_fetch_or((volatile int *)(word), value, __ATOMIC_SEQ_CST)
#define a_barrier() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define a_crash() __builtin_trap()
#define a_ctz_32(word) __builtin_ctz(word)
#define a_ctz_64(word) __builtin_ctzll(word)
#define a_clz_32(word) __builtin_clz(word)
#define a_clz_64(word) __builtin_clzll(word)
