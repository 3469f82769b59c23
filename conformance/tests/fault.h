// Catching the signal that an access or an instruction raises.
#pragma once

#include <setjmp.h>

static sigjmp_buf fault_exit;
static siginfo_t fault_info;

static void fault_handler(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    fault_info = *info;
    siglongjmp(fault_exit, 1);
}

static void fault_catch(bool catching) {
    struct sigaction action = {.sa_sigaction = catching ? fault_handler : NULL,
                               .sa_flags = SA_SIGINFO};
    const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    for (int i = 0; i < COUNT(numbers); i++)
        CHECK_OK(sigaction(numbers[i], &action, NULL));
}

// The statement raises this signal, with this `si_code`. Gives the signal's `si_addr`.
#define CHECK_FAULTS(statement, signal, code)                                                      \
    ({                                                                                             \
        fault_catch(true);                                                                         \
        if (sigsetjmp(fault_exit, true) == 0) {                                                    \
            statement;                                                                             \
            FAIL("%s did not fault", #statement);                                                  \
        }                                                                                          \
        fault_catch(false);                                                                        \
        CHECK_EQ(fault_info.si_signo, signal);                                                     \
        CHECK_EQ(fault_info.si_code, code);                                                        \
        fault_info.si_addr;                                                                        \
    })

#define LOAD(address) (*(volatile char *)(address))
#define CHECK_UNMAPPED(address) CHECK_EQ(CHECK_FAULTS(LOAD(address), SIGSEGV, SEGV_MAPERR), address)
