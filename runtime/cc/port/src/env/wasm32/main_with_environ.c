// The entry of a program whose main has no parameters, or three. The linker takes it only if the
// program has none with two.

#include <unistd.h>

int program_main(int argc, char **argv, char **envp) __asm__("main");

weak int __main_argc_argv(int argc, char **argv) {
    // Through a pointer, a function may be called with more arguments than it takes.
    int (*volatile entry)(int, char **, char **) = program_main;
    return entry(argc, argv, __environ);
}
