// Clathra's domains, for a wasm program, an x86-64 Linux program, or a domain. There is nothing to
// link. See docs/domains.md.
//
// Unless it says otherwise, a function that fails returns one of the faults below, negated.
#ifndef CLATHRA_H
#define CLATHRA_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifndef __wasm__
#include <pthread.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum clathra_fault {
    CLATHRA_TRAP = 1,     // The domain has trapped or exited.
    CLATHRA_DEADLINE = 2, // The call has taken too long.
    CLATHRA_DENIED = 3,   // A grant or a right is lacking.
    CLATHRA_DEPTH = 4,    // Too many calls are nested.
    CLATHRA_START = 5,    // The domain cannot be started.
    CLATHRA_INVALID = 6,  // There is no such domain, function or capability.
    CLATHRA_RANGE = 7,    // A range leaves its buffer or its memory.
    CLATHRA_FULL = 8,     // The caller has too many capabilities.
};

// A capability's flags. Without CLATHRA_ASYNC it ends with the call that it is passed to.
enum { CLATHRA_READ = 1, CLATHRA_WRITE = 2, CLATHRA_ASYNC = 4 };

// A capability for a range of memory. It is passed as an i64 argument or result.
typedef int64_t clathra_buffer;

#ifdef __wasm__

// Before a declaration: the function is this entry point of a domain.
#define CLATHRA_IMPORT(domain, name) __attribute__((import_module(domain), import_name(name)))
// Before a definition: the function is an entry point.
#define CLATHRA_EXPORT(name) __attribute__((export_name(name)))

// The fault of this thread's last call into a domain, or 0.
CLATHRA_IMPORT("clathra", "last_fault") int clathra_last_fault(void);

CLATHRA_IMPORT("clathra", "buffer_new")
clathra_buffer clathra_buffer_new(const void *start, size_t length, int flags);

// A capability for a part of `buffer`, with some of its flags. It ends when `buffer` does.
CLATHRA_IMPORT("clathra", "buffer_narrow")
clathra_buffer clathra_buffer_narrow(clathra_buffer buffer, size_t offset, size_t length,
                                     int flags);

CLATHRA_IMPORT("clathra", "buffer_size") int64_t clathra_buffer_size(clathra_buffer buffer);

// These copy all of `length` bytes and return 0, or else copy none.
CLATHRA_IMPORT("clathra", "buffer_read")
int clathra_buffer_read(clathra_buffer buffer, size_t offset, void *into, size_t length);
CLATHRA_IMPORT("clathra", "buffer_write")
int clathra_buffer_write(clathra_buffer buffer, size_t offset, const void *from, size_t length);

// Only its maker can end a capability.
CLATHRA_IMPORT("clathra", "buffer_revoke") int clathra_buffer_revoke(clathra_buffer buffer);

CLATHRA_IMPORT("clathra", "revoke") int clathra__revoke(const char *, size_t, const char *, size_t);
CLATHRA_IMPORT("clathra", "renew") int clathra__renew(const char *, size_t, const char *, size_t);
CLATHRA_IMPORT("clathra", "connect") int clathra__connect(const char *, size_t);
CLATHRA_IMPORT("clathra", "listen") int clathra__listen(const char *, size_t);

// For the program: takes `callee` out of the `calls` of the domain `caller`, or with NULL its own.
static inline int clathra_revoke(const char *caller, const char *callee) {
    return clathra__revoke(caller, caller ? strlen(caller) : 0, callee, strlen(callee));
}

// For the program: the next call finds `domain` fresh, and with only `folder` unless that is NULL.
static inline int clathra_renew(const char *domain, const char *folder) {
    return clathra__renew(domain, strlen(domain), folder, folder ? strlen(folder) : 0);
}

// For a domain: a TCP socket for an address such as "127.0.0.1:80", or else an errno, negated.
static inline int clathra_connect(const char *address) {
    return clathra__connect(address, strlen(address));
}

static inline int clathra_listen(const char *address) {
    return clathra__listen(address, strlen(address));
}

#else

// So that a domain's source also builds as an ordinary library.
#define CLATHRA_IMPORT(domain, name)
#define CLATHRA_EXPORT(name)

// Names with two underscores are this header's own. The first request starts Clathra's wasm engine
// in this process. It fills in the mailbox, and gives each thread a borrowed stack by which to
// enter it.

struct clathra__mailbox {
    uint32_t state; // 0 until the engine is ready (1) or has failed (2)
    int64_t (*enter)(int64_t borrowed_stack, uint64_t request, const uint64_t words[4]);
    int64_t reception;
    void *inheritance;
};

__attribute__((weak)) struct clathra__mailbox clathra__engine;
__attribute__((weak)) pthread_mutex_t clathra__lock = PTHREAD_MUTEX_INITIALIZER;
__attribute__((weak)) pthread_once_t clathra__once = PTHREAD_ONCE_INIT;
__attribute__((weak)) pthread_key_t clathra__key;
__attribute__((weak)) __thread int64_t clathra__lane;
__attribute__((weak)) __thread int clathra__fault;

static inline long clathra__syscall(long number, long first, long second) {
    __asm__ volatile("xor %%r10d, %%r10d; syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(0L)
                     : "rcx", "r10", "r11", "cc", "memory");
    return number;
}

static inline void clathra__acquire(void) {
    pthread_mutex_lock(&clathra__lock);
}

static inline void clathra__release(void) {
    pthread_mutex_unlock(&clathra__lock);
}

// The engine's threads are not in the child, which therefore starts another.
static inline void clathra__forked(void) {
    clathra__engine.state = 0;
    clathra__lane = 0;
    pthread_setspecific(clathra__key, NULL);
    clathra__release();
}

static inline void clathra__detach(void *borrowed_stack) {
    const uint64_t words[4] = {(uintptr_t)borrowed_stack, 0, 0, 0};
    clathra__acquire();
    clathra__engine.enter(clathra__engine.reception, 2, words);
    clathra__release();
    clathra__lane = 0;
}

static inline void clathra__prepare(void) {
    if (pthread_key_create(&clathra__key, clathra__detach) != 0 ||
        pthread_atfork(clathra__acquire, clathra__release, clathra__forked) != 0)
        clathra__engine.state = 2;
}

static inline int64_t clathra__attach(void) {
    const long engine_call = 0x1000, join = 3, futex = 202, wait_privately = 128;
    const uint64_t words[4] = {0, 0, 0, 0};
    struct clathra__mailbox *engine = &clathra__engine;
    int64_t borrowed_stack = -CLATHRA_START;
    pthread_once(&clathra__once, clathra__prepare);
    clathra__acquire();
    if (engine->state == 0 && clathra__syscall(engine_call, join, (long)engine) == 0)
        while (__atomic_load_n(&engine->state, __ATOMIC_ACQUIRE) == 0)
            clathra__syscall(futex, (long)&engine->state, wait_privately);
    if (engine->state == 1)
        borrowed_stack = engine->enter(engine->reception, 1, words);
    clathra__release();
    if (borrowed_stack > 0)
        pthread_setspecific(clathra__key, (void *)(uintptr_t)borrowed_stack);
    return borrowed_stack;
}

static inline int64_t clathra__ask(uint64_t request, uint64_t a, uint64_t b, uint64_t c,
                                   uint64_t d) {
    const uint64_t words[4] = {a, b, c, d};
    if (clathra__lane <= 0 && (clathra__lane = clathra__attach()) < 0)
        return clathra__lane;
    return clathra__engine.enter(clathra__lane, request, words);
}

typedef int64_t clathra_function;

typedef union {
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} clathra_value;

// An entry point. `signature` has a letter for each parameter, a colon, and a letter for each
// result: i for i32, l for i64, f for f32 and d for f64. The result serves every thread.
static inline clathra_function clathra_find(const char *domain, const char *name,
                                            const char *signature) {
    return clathra__ask(3, (uintptr_t)domain, (uintptr_t)name, (uintptr_t)signature, 0);
}

// Returns 0. `values` starts with the arguments, and must have room for the results, which take
// their place. After a fault in the domain those are zeros.
static inline int clathra_call(clathra_function function, clathra_value *values) {
    int64_t status = function < 0 ? function : clathra__ask(4, function, (uintptr_t)values, 0, 0);
    clathra__fault = (int)-status;
    return (int)status;
}

// The rest are as for wasm, above.

static inline int clathra_last_fault(void) {
    return clathra__fault;
}

static inline int clathra_revoke(const char *caller, const char *callee) {
    return (int)clathra__ask(5, (uintptr_t)caller, (uintptr_t)callee, 0, 0);
}

static inline int clathra_renew(const char *domain, const char *folder) {
    return (int)clathra__ask(6, (uintptr_t)domain, (uintptr_t)folder, 0, 0);
}

static inline clathra_buffer clathra_buffer_new(const void *start, size_t length, int flags) {
    return clathra__ask(7, (uintptr_t)start, length, flags, 0);
}

static inline clathra_buffer clathra_buffer_narrow(clathra_buffer buffer, size_t offset,
                                                   size_t length, int flags) {
    return clathra__ask(8, buffer, offset, length, flags);
}

static inline int64_t clathra_buffer_size(clathra_buffer buffer) {
    return clathra__ask(9, buffer, 0, 0, 0);
}

static inline int clathra_buffer_read(clathra_buffer buffer, size_t offset, void *into,
                                      size_t length) {
    return (int)clathra__ask(10, buffer, offset, (uintptr_t)into, length);
}

static inline int clathra_buffer_write(clathra_buffer buffer, size_t offset, const void *from,
                                       size_t length) {
    return (int)clathra__ask(11, buffer, offset, (uintptr_t)from, length);
}

static inline int clathra_buffer_revoke(clathra_buffer buffer) {
    return (int)clathra__ask(12, buffer, 0, 0, 0);
}

#endif

#ifdef __cplusplus
}
#endif

#endif
