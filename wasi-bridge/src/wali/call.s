// A system call that a caught signal can cancel before it starts.
//
// In:  rdi, the call's number; rsi, its six arguments; rdx, a byte that is set while a signal is held.
// Out: rax, the result, or {again} if the call was not made. It follows the C convention.
//
// A handler that finds the thread anywhere from the check to the `syscall` sends it on to
// `clathra_call_off`. That is also where the kernel leaves a call which it means to restart.

.globl clathra_call, clathra_call_check, clathra_call_site, clathra_call_off
.hidden clathra_call, clathra_call_check, clathra_call_site, clathra_call_off

clathra_call:
    mov rax, rdi
    mov rcx, rsi
    mov r11, rdx
    mov rdi, [rcx]
    mov rsi, [rcx + 8]
    mov rdx, [rcx + 16]
    mov r10, [rcx + 24]
    mov r8, [rcx + 32]
    mov r9, [rcx + 40]
clathra_call_check:
    cmp byte ptr [r11], 0
    jne clathra_call_off
clathra_call_site:
    syscall
    // The rewriter knows this pair, which leaves it room for its jump.
    cmp rax, -4095
    ret
clathra_call_off:
    mov rax, {again}
    ret

// What a signal handler returns to.
.globl clathra_restorer
.hidden clathra_restorer
clathra_restorer:
    mov eax, {rt_sigreturn}
    syscall
