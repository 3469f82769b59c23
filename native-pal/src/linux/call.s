// The host calls that must be at known addresses.
//
// clathra_interruptible(number in rdi, pointer to six arguments in rsi) -> rax
//     A host call that an interrupt ends with -EINTR, however close the two come. The signal
//     handler sends a thread that it finds up to and at the `syscall` on to clathra_interrupted.
//     A call that the host would restart is found there too.
//
// clathra_clone(flags, stack, where to store the new ID, word to clear at exit, argument) -> rax
//     The child calls `thread_main` with the argument and its stack, and exits when that returns.
//
// clathra_restorer
//     Returns from a signal handler.

.text
.globl clathra_interruptible, clathra_committed, clathra_interrupted
.globl clathra_clone, clathra_restorer

clathra_interruptible:
    cmp byte ptr gs:[{KICKED}], 0
    jne clathra_interrupted
    mov rax, rdi
    mov rdi, [rsi]
    mov rdx, [rsi + 16]
    mov r10, [rsi + 24]
    mov r8, [rsi + 32]
    mov r9, [rsi + 40]
    mov rsi, [rsi + 8]
    syscall
clathra_committed:
    ret
clathra_interrupted:
    mov rax, -{EINTR}
    ret

clathra_clone:
    mov r10, rcx
    mov eax, {CLONE}
    syscall
    test rax, rax
    jz 2f
    ret
2:  xor ebp, ebp
    mov rdi, r8
    mov rsi, rsp
    call {thread_main}
    xor edi, edi
    mov eax, {EXIT}
    syscall

clathra_restorer:
    mov eax, {SIGRETURN}
    syscall
    ud2
