// Start-up: lays out on the stack what Linux gives a new process, and enters musl with it.

#include <elf.h>
#include <sys/mman.h>

#include "syscall.h"

#define WASI_IMPORT(name)                                                                          \
    __attribute__((import_module("wasi_snapshot_preview1"), import_name(name)))
#define PAGE 4096
// Only variables whose address is taken are on it.
#define THREAD_STACK (1 << 20)

// WASI's calls, unlike WALI's, can give a variable that holds a newline.
WASI_IMPORT("args_sizes_get") int __wasi_args_sizes_get(size_t *count, size_t *size);
WASI_IMPORT("args_get") int __wasi_args_get(char **pointers, char *text);
WASI_IMPORT("environ_sizes_get") int __wasi_environ_sizes_get(size_t *count, size_t *size);
WASI_IMPORT("environ_get") int __wasi_environ_get(char **pointers, char *text);

// clang's name for a main with two parameters.
int __main_argc_argv(int argc, char **argv);
int __libc_start_main(int (*main)(int, char **, char **), int argc, char **argv, void *, void *,
                      void *);
void __wasm_call_ctors(void);

void __libc_start_init(void) {
    __wasm_call_ctors();
}

static int call_main(int argc, char **argv, char **envp) {
    return __main_argc_argv(argc, argv);
}

void _start(void) {
    // The stack's lowest page, so that a null pointer traps.
    __syscall(SYS_mprotect, 0, PAGE, PROT_NONE);

    Elf64_Phdr headers[] = {
        {.p_type = PT_TLS,
         .p_memsz = __builtin_wasm_tls_size(),
         .p_align = __builtin_wasm_tls_align()},
        {.p_type = PT_GNU_STACK, .p_memsz = THREAD_STACK},
    };
    char random[16];
    __syscall(SYS_getrandom, random, sizeof random, 0);
    size_t auxv[][2] = {
        {AT_PAGESZ, PAGE},           {AT_PHDR, (size_t)headers},
        {AT_PHENT, sizeof *headers}, {AT_PHNUM, sizeof headers / sizeof *headers},
        {AT_RANDOM, (size_t)random}, {AT_NULL, 0},
    };

    size_t argc, args_size, envc, env_size;
    if (__wasi_args_sizes_get(&argc, &args_size) || __wasi_environ_sizes_get(&envc, &env_size))
        __builtin_trap();
    char *argv[argc + 1 + envc + 1 + sizeof auxv / sizeof(char *)], **envp = argv + argc + 1;
    char text[args_size + env_size + 1];
    if (__wasi_args_get(argv, text) || __wasi_environ_get(envp, text + args_size))
        __builtin_trap();
    argv[argc] = envp[envc] = 0;
    __builtin_memcpy(envp + envc + 1, auxv, sizeof auxv);
    __libc_start_main(call_main, argc, argv, 0, 0, 0);
}
