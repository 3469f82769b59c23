// The way into guest code, and the ways back. Only `gs` and the stack pointer are trusted to find
// the kernel's state, and nothing is ever stored on the guest's stack.
//
// clathra_enter(context in rdi, target in rsi) -> reason in eax
//     Loads every general register, the flags and xmm0-15 from the context, and jumps to the
//     target. Returns, by one of the labels below, when the guest next needs the kernel.
//
// clathra_syscall
//     Reached from a stub by `jmp *%gs:0`, with every register as at a `syscall` instruction, but:
//     rcx is the address after that instruction, and r11 is where the stub wants to go on.
//
// clathra_diverted
//     Where a host signal's handler sends a thread, having stored the general registers itself:
//     rsp is the kernel's, r11 is the context, and eax the reason.
//
// clathra_abandon
//     Where it sends a thread that it finds between clathra_leaving and clathra_syscall. The
//     context has only been read, so there is nothing to store.

.set ARITHMETIC_FLAGS, 0x8d5
.set OVERFLOW_BIT, 11

.macro each_register action, base
    .set .Lplace, 0
    .irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp
        .ifnc \register, \base
            \action \register, \base, .Lplace
        .endif
        .set .Lplace, .Lplace + 8
    .endr
.endm

.macro load register, base, place
    mov \register, [\base + \place]
.endm

.macro store register, base, place
    mov [\base + \place], \register
.endm

.text
.globl clathra_enter, clathra_leaving, clathra_syscall, clathra_diverted, clathra_abandon
.globl clathra_entry_end

.p2align 4
clathra_enter:
    push rbx
    push rbp
    push r12
    push r13
    push r14
    push r15
    mov gs:[{KERNEL_STACK}], rsp
    mov gs:[{CONTEXT}], rdi
    mov gs:[{TARGET}], rsi
clathra_leaving:
    mov byte ptr gs:[{IN_GUEST}], 1
    cmp byte ptr gs:[{KICKED}], 0
    jne clathra_abandon
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps xmm\n, [rdi + {XMM} + 16 * \n]
    .endr
    // `popfq` is slow, and mostly only the arithmetic flags differ.
    mov rax, [rdi + {RFLAGS}]
    pushfq
    pop rcx
    xor ecx, eax
    test ecx, ~ARITHMETIC_FLAGS
    jz 2f
    push rax
    popfq
    jmp 3f
2:  bt eax, OVERFLOW_BIT
    setc cl
    add cl, 0x7f
    mov ah, al
    sahf
3:  each_register load, rdi
    mov rdi, [rdi + {RDI}]
    jmp gs:[{TARGET}]

.p2align 4
clathra_syscall:
    mov gs:[{RESUME}], r11
    mov r11, gs:[{CONTEXT}]
    each_register store, r11
    mov rsp, gs:[{KERNEL_STACK}]
    pushfq
    pop rax
    mov [r11 + {RFLAGS}], rax
    mov [r11 + {R11}], rax
    mov [r11 + {RIP}], rcx
    mov eax, {JUMPED}
clathra_diverted:
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        movaps [r11 + {XMM} + 16 * \n], xmm\n
    .endr
2:  cld
    mov byte ptr gs:[{IN_GUEST}], 0
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbp
    pop rbx
    ret

clathra_abandon:
    mov rsp, gs:[{KERNEL_STACK}]
    mov eax, {INTERRUPTED}
    jmp 2b
clathra_entry_end:
