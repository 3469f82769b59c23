// The way from an ELF program into the engine in its process, on the program's own thread.
//
// In:  rdi, a borrowed stack; rsi, a request; rdx, its words. Out: rax, the answer. It follows the
// C convention.
//
// In between, the thread has the borrowed stack's thread pointer and stack. Every signal is blocked
// then, as the program's handlers would find the engine's thread-local storage in place of their
// own.

.globl clathra_enter
.hidden clathra_enter

clathra_enter:
    push rbp
    mov rbp, rsp
    push rbx
    push r12
    push r13
    // The program's mask, and under it the full one.
    push 0
    push -1
    mov rbx, rdi
    mov r12, rsi
    mov r13, rdx
    mov edi, {set_mask}
    mov rsi, rsp
    lea rdx, [rsp + 8]
    mov r10d, 8
    mov eax, {sigprocmask}
    syscall

    mov rdi, rbx
    mov rsi, r12
    mov rdx, r13
    rdfsbase r13
    mov rax, [rbx + {thread_pointer}]
    wrfsbase rax
    mov rsp, [rbx + {stack}]
    call {serve}
    lea rsp, [rbp - 32]
    wrfsbase r13

    mov r12, rax
    mov edi, {set_mask}
    mov rsi, rsp
    xor edx, edx
    mov r10d, 8
    mov eax, {sigprocmask}
    syscall
    mov rax, r12
    pop rcx
    pop r13
    pop r12
    pop rbx
    pop rbp
    ret
