// clathra_sgx_call_vdso(registers in rdi, run in rsi, top of a stack in rdx, leaf in ecx,
//                       __vdso_sgx_enter_enclave in r8) -> eax
//     Calls the vDSO on that stack, with rdi, rsi, rdx, r8, r9 and r10 from `registers`, and stores
//     the first five back. The vDSO keeps only rbx, rbp and rsp, so this keeps the rest of what C
//     expects: r12 to r15, the flags, an empty x87 stack, and the two control words.

.text
.globl clathra_sgx_call_vdso
.hidden clathra_sgx_call_vdso

clathra_sgx_call_vdso:
    push rbx
    push r12
    push r13
    push r14
    push r15
    pushfq
    sub rsp, 8
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    mov rbx, rsp

    mov rsp, rdx
    push rdi
    push rsi
    mov rax, r8
    mov rsi, [rdi + 8]
    mov rdx, [rdi + 16]
    mov r8, [rdi + 24]
    mov r9, [rdi + 32]
    mov r10, [rdi + 40]
    mov rdi, [rdi]
    call rax
    mov rcx, [rsp + 8]
    mov [rcx], rdi
    mov [rcx + 8], rsi
    mov [rcx + 16], rdx
    mov [rcx + 24], r8
    mov [rcx + 32], r9

    mov rsp, rbx
    fninit
    ldmxcsr [rsp]
    fldcw [rsp + 4]
    add rsp, 8
    popfq
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    ret
