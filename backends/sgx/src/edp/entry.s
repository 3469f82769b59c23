// __vdso_sgx_enter_enclave(rdi, rsi, rdx, leaf in ecx, r8, r9, run on the stack) -> 0
//     The leaf is always EENTER. The enclave's answer comes back in the same five registers.

    push r9
    push r8
    push rdx
    push rsi
    push rdi
    mov rdi, rsp
    mov rsi, [rsp + 6 * 8]
    call {enter}
    pop rdi
    pop rsi
    pop rdx
    pop r8
    pop r9
    xor eax, eax
    ret
