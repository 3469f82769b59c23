// What a signal handler sees and may change: faults, its stack, and the interrupted context.
#include "test.h"

#include <ucontext.h>

#include "fault.h"

#define SS_AUTODISARM (1U << 31)
#define DIRECTION_FLAG 0x400

typedef void handler_t(int number, siginfo_t *info, void *context);

#define HANDLER(name)                                                                              \
    static void name(__attribute__((unused)) int number, __attribute__((unused)) siginfo_t *info,  \
                     __attribute__((unused)) void *context)
#define CONTEXT ((ucontext_t *)context)
#define REGISTER(name) (CONTEXT->uc_mcontext.gregs[REG_##name])

static volatile int count;

static void handle(int number, handler_t *handler, int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK_OK(sigaction(number, &action, NULL));
}

static void block(int number) {
    sigset_t set = {0};
    sigaddset(&set, number);
    CHECK_OK(sigprocmask(SIG_BLOCK, &set, NULL));
}

TEST(faulting_instructions_raise_their_signals) {
    CHECK_FAULTS(__asm__("ud2"), SIGILL, ILL_ILLOPN);
    CHECK_FAULTS(__asm__("int3"), SIGTRAP, SI_KERNEL);
    CHECK_FAULTS(__asm__("hlt"), SIGSEGV, SI_KERNEL);
    CHECK_FAULTS(__asm__("xor %%ecx, %%ecx; div %%ecx" ::
                             : "rax", "rcx", "rdx"),
                 SIGFPE, FPE_INTDIV);
    CHECK_FAULTS(LOAD(1UL << 63), SIGSEGV, SI_KERNEL);
}

TEST(a_fault_kills_even_if_blocked_or_ignored) {
    CHECK_KILLED(SPAWN(handle(SIGSEGV, fault_handler, 0); block(SIGSEGV); LOAD(BAD_POINTER)),
                 SIGSEGV);
    CHECK_KILLED(SPAWN(signal(SIGILL, SIG_IGN); __asm__("ud2")), SIGILL);
}

HANDLER(make_writable) {
    const int page_fault = 14, by_write = 2;
    CHECK_EQ(REGISTER(TRAPNO), page_fault);
    CHECK(REGISTER(ERR) & by_write);
    CHECK_EQ(REGISTER(CR2), info->si_addr);
    CHECK_OK(mprotect(info->si_addr, PAGE, PROT_READ | PROT_WRITE));
    count++;
}

TEST(a_faulting_instruction_is_tried_again) {
    volatile char *page = CHECK_OK(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    handle(SIGSEGV, make_writable, 0);
    *page = 5;
    CHECK(count == 1 && *page == 5);
}

HANDLER(edit_context) {
    CHECK_EQ(REGISTER(RIP), info->si_addr);
    REGISTER(RIP) += 2;
    REGISTER(RBX) += 1;
    CONTEXT->uc_mcontext.fpregs->_xmm[3].element[0] = 77;
    CHECK(sigismember(&CONTEXT->uc_sigmask, SIGUSR1));
    sigaddset(&CONTEXT->uc_sigmask, SIGUSR2);
}

TEST(a_handler_can_edit_registers_and_the_mask) {
    handle(SIGILL, edit_context, 0);
    block(SIGUSR1);
    int general = 41, vector;
    __asm__ volatile("ud2; movd %%xmm3, %1" : "+b"(general), "=r"(vector) : : "xmm3");
    CHECK_EQ(general, 42);
    CHECK_EQ(vector, 77);
    sigset_t mask;
    CHECK_OK(sigprocmask(SIG_BLOCK, NULL, &mask));
    CHECK(sigismember(&mask, SIGUSR2));
}

HANDLER(check_clean_start) {
    CHECK_EQ((uintptr_t)__builtin_frame_address(0) % 16, 0);
    CHECK(!(__builtin_ia32_readeflags_u64() & DIRECTION_FLAG));
    CHECK_EQ(__builtin_ia32_stmxcsr(), 0x1f80);
    CHECK_EQ(CONTEXT->uc_mcontext.fpregs->mxcsr, 0x5f80);
    count++;
}

TEST(a_handler_starts_with_an_aligned_stack_and_default_modes) {
    handle(SIGTRAP, check_clean_start, 0);
    handle(SIGUSR1, check_clean_start, 0);
    __builtin_ia32_ldmxcsr(0x5f80);
    __asm__ volatile("std; int3; cld");
    raise(SIGUSR1);
    CHECK_EQ(count, 2);
    CHECK_EQ(__builtin_ia32_stmxcsr(), 0x5f80);
}

// Registers that a handler must not disturb. `vectors` has room for the 32 of AVX-512.
struct state {
    uint64_t general[12];
    uint64_t red_zone[16];
    uint64_t x87;
    uint64_t vectors[32][8];
};

// `hold_NAME(in, out, until)` loads the state from `in`, spins until `*until` is not zero, and
// stores the state in `out`.
__asm__(".macro HOLD name, move, vector, numbers:vararg\n"
        "hold_\\name:\n"
        "  .irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr\n"
        "  .irp n, \\numbers; \\move 232+64*\\n(%rdi), %\\vector\\n; .endr\n"
        "  fildq 224(%rdi)\n"
        "  .set at, 0\n"
        "  .rept 16; mov 96+at(%rdi), %rax; mov %rax, at-128(%rsp); .set at, at+8; .endr\n"
        "  .set at, 0\n"
        "  .irp r, rax, rbx, rcx, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "    mov at(%rdi), %\\r; .set at, at+8\n"
        "  .endr\n"
        "1:cmpl $0, (%rdx)\n"
        "  je 1b\n"
        "  .set at, 0\n"
        "  .irp r, rax, rbx, rcx, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "    mov %\\r, at(%rsi); .set at, at+8\n"
        "  .endr\n"
        "  .set at, 0\n"
        "  .rept 16; mov at-128(%rsp), %rax; mov %rax, 96+at(%rsi); .set at, at+8; .endr\n"
        "  fistpq 224(%rsi)\n"
        "  .irp n, \\numbers; \\move %\\vector\\n, 232+64*\\n(%rsi); .endr\n"
        "  .irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr\n"
        "  ret\n"
        ".endm\n"
        ".pushsection .text\n"
        "HOLD sse, movdqu, xmm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "HOLD avx, vmovdqu, ymm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
        "HOLD avx512, vmovdqu64, zmm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
        "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".popsection");

typedef void hold_t(const struct state *in, struct state *out, volatile int *until);
hold_t hold_sse, hold_avx, hold_avx512;

// Holds a state made from `seed` in the widest registers of this processor, and checks it.
static void check_state_is_held(int seed, volatile int *until) {
    struct state in, out;
    for (size_t i = 0; i < sizeof in; i++)
        ((char *)&in)[i] = seed + i + i / 256;
    bool avx512 = __builtin_cpu_supports("avx512f"), avx = __builtin_cpu_supports("avx");
    (avx512 ? hold_avx512 : avx ? hold_avx : hold_sse)(&in, &out, until);
    CHECK_MEM(in.general, out.general, sizeof in.general);
    CHECK_MEM(in.red_zone, out.red_zone, sizeof in.red_zone);
    CHECK_EQ(in.x87, out.x87);
    for (int i = 0; i < (avx512 ? 32 : 16); i++)
        CHECK_MEM(in.vectors[i], out.vectors[i], avx512 ? 64 : avx ? 32 : 16);
}

HANDLER(overwrite_registers) {
    check_state_is_held(100, &(int){1});
    count++;
}

TEST(an_asynchronous_handler_disturbs_no_register) {
    handle(SIGUSR1, overwrite_registers, SA_RESTART);
    pid_t me = getpid();
    SPAWN(while (kill(me, SIGUSR1) == 0) usleep(500));
    for (int round = 0; round < 50; round++) {
        count = 0;
        check_state_is_held(round, &count);
    }
}

static char alternate[64 * 1024];

static bool is_on_alternate_stack(void) {
    char *frame = __builtin_frame_address(0);
    return frame > alternate && frame < alternate + sizeof alternate;
}

static int set_alternate_stack(int flags) {
    return sigaltstack(&(stack_t){alternate, flags, sizeof alternate}, NULL);
}

static int alternate_stack_flags(void) {
    stack_t stack;
    CHECK_OK(sigaltstack(NULL, &stack));
    return stack.ss_flags;
}

static volatile bool was_on_alternate_stack;

HANDLER(note_stack) {
    was_on_alternate_stack = is_on_alternate_stack();
}

TEST(the_alternate_stack_needs_sa_onstack) {
    CHECK_EQ(alternate_stack_flags(), SS_DISABLE);
    CHECK_OK(set_alternate_stack(0));
    handle(SIGUSR1, note_stack, 0);
    raise(SIGUSR1);
    CHECK(!was_on_alternate_stack);
    handle(SIGUSR1, note_stack, SA_ONSTACK);
    IN_CHILD(raise(SIGUSR1); CHECK(was_on_alternate_stack));
    CHECK_OK(set_alternate_stack(SS_DISABLE));
    raise(SIGUSR1);
    CHECK(!was_on_alternate_stack);
}

TEST(sigaltstack_checks_its_arguments) {
    CHECK_ERRNO(set_alternate_stack(0x100), EINVAL);
    CHECK_ERRNO(sigaltstack(&(stack_t){alternate, 0, 100}, NULL), ENOMEM);
}

HANDLER(nest_on_alternate_stack) {
    volatile int mine = ++count;
    CHECK(is_on_alternate_stack());
    CHECK_EQ(CONTEXT->uc_stack.ss_sp, alternate);
    CHECK_EQ(alternate_stack_flags(), SS_ONSTACK);
    CHECK_ERRNO(set_alternate_stack(SS_DISABLE), EPERM);
    int expected = mine;
    if (mine < 3)
        raise(number);
    CHECK_EQ(mine, expected);
}

TEST(handlers_nest_on_the_alternate_stack) {
    CHECK_OK(set_alternate_stack(0));
    handle(SIGUSR1, nest_on_alternate_stack, SA_ONSTACK | SA_NODEFER);
    raise(SIGUSR1);
    CHECK_EQ(count, 3);
    CHECK_EQ(alternate_stack_flags(), 0);
}

HANDLER(check_disarmed) {
    CHECK(is_on_alternate_stack());
    CHECK_EQ(alternate_stack_flags(), SS_DISABLE);
    count++;
}

TEST(ss_autodisarm_lasts_as_long_as_the_handler) {
    CHECK_OK(set_alternate_stack(SS_AUTODISARM));
    handle(SIGUSR1, check_disarmed, SA_ONSTACK);
    raise(SIGUSR1);
    raise(SIGUSR1);
    CHECK_EQ(count, 2);
}

HANDLER(exit_with_the_number) {
    _exit(number);
}

static void overflow_the_stack(void) {
    __asm__ volatile("1: call 1b");
}

TEST(a_stack_overflow_can_be_handled_only_on_the_alternate_stack) {
    handle(SIGSEGV, exit_with_the_number, SA_ONSTACK);
    CHECK_KILLED(SPAWN(overflow_the_stack()), SIGSEGV);
    CHECK_OK(set_alternate_stack(0));
    CHECK_EXITS(SPAWN(overflow_the_stack()), SIGSEGV);
}

TEST(a_frame_that_cannot_be_written_raises_sigsegv) {
    CHECK_OK(sigaltstack(&(stack_t){BAD_POINTER, 0, 8 * PAGE}, NULL));
    handle(SIGUSR1, exit_with_the_number, SA_ONSTACK);
    CHECK_KILLED(SPAWN(raise(SIGUSR1)), SIGSEGV);
    handle(SIGSEGV, exit_with_the_number, 0);
    CHECK_EXITS(SPAWN(raise(SIGUSR1)), SIGSEGV);
}

HANDLER(spoil_the_return_address) {
    REGISTER(RIP) = 1UL << 63;
}

HANDLER(spoil_the_floating_point_mode) {
    CONTEXT->uc_mcontext.fpregs->mxcsr = ~0;
}

HANDLER(spoil_the_floating_point_address) {
    CONTEXT->uc_mcontext.fpregs = BAD_POINTER;
}

TEST(returning_through_a_bad_frame_harms_only_the_caller) {
    handler_t *spoilers[] = {spoil_the_return_address, spoil_the_floating_point_mode,
                             spoil_the_floating_point_address};
    for (int i = 0; i < COUNT(spoilers); i++)
        CHECK_KILLED(SPAWN(handle(SIGUSR1, spoilers[i], 0); raise(SIGUSR1)), SIGSEGV);
    CHECK_KILLED(SPAWN(__asm__("mov $0x100, %%esp; syscall" : : "a"(SYS_rt_sigreturn))), SIGSEGV);
}

TEST(a_handler_can_be_left_by_longjmp_any_number_of_times) {
    handle(SIGUSR1, fault_handler, 0);
    sigsetjmp(fault_exit, true);
    if (++count < 5000)
        FAIL("raise returned %d", raise(SIGUSR1));
    CHECK_EQ(fault_info.si_signo, SIGUSR1);
}

static volatile pid_t forked;

HANDLER(fork_here) {
    forked = CHECK_OK(fork());
}

TEST(a_child_forked_in_a_handler_returns_from_it) {
    handle(SIGUSR1, fork_here, 0);
    raise(SIGUSR1);
    if (forked == 0)
        _exit(3);
    CHECK_EXITS(forked, 3);
}
