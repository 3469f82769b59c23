// What WALI's rt_sigaction takes. The engine calls a handler as a function, with no restorer.

struct __attribute__((packed)) k_sigaction {
    void (*handler)(int);
    unsigned long flags;
    void (*restorer)(void);
    unsigned long mask;
};

#define __restore NULL
#define __restore_rt NULL
