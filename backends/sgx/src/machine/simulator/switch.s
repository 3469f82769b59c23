// clathra_sgx_switch(thread in rdi, registers in rsi, XSAVE area in rdx, features to load in rcx)
//     Loads every register, and so goes into the enclave. It returns when the signal handler sends
//     the thread to clathra_sgx_landing, with the rsp that is stored in `thread`.
//
// clathra_sgx_handler
//     The signal handler. The kernel leaves it the enclave's AC and NT flags, which would make
//     host code fault.

.text
.globl clathra_sgx_switch, clathra_sgx_landing, clathra_sgx_handler
.hidden clathra_sgx_switch, clathra_sgx_landing, clathra_sgx_handler

clathra_sgx_switch:
    push rbp
    push rbx
    push r12
    push r13
    push r14
    push r15
    sub rsp, 8
    stmxcsr [rsp]
    fnstcw [rsp + 4]
    mov [rdi + {HOST_STACK}], rsp

    jrcxz 2f
    mov eax, ecx
    mov rcx, rdx
    xor edx, edx
    xrstor64 [rcx]

    // Only `iretq` loads rip, rsp and the flags at once, with no use of the enclave's stack.
2:  mov eax, ss
    push rax
    push qword ptr [rsi + 4 * 8]
    push qword ptr [rsi + {RFLAGS}]
    mov eax, cs
    push rax
    push qword ptr [rsi + {RIP}]

    mov rax, [rsi + {FS}]
    wrfsbase rax
    mov rax, [rsi + {GS}]
    wrgsbase rax
    mov byte ptr [rdi + {SELECTOR}], {ENCLAVE}
    mov rax, [rsi]
    mov rcx, [rsi + 1 * 8]
    mov rdx, [rsi + 2 * 8]
    mov rbx, [rsi + 3 * 8]
    mov rbp, [rsi + 5 * 8]
    mov rdi, [rsi + 7 * 8]
    mov r8, [rsi + 8 * 8]
    mov r9, [rsi + 9 * 8]
    mov r10, [rsi + 10 * 8]
    mov r11, [rsi + 11 * 8]
    mov r12, [rsi + 12 * 8]
    mov r13, [rsi + 13 * 8]
    mov r14, [rsi + 14 * 8]
    mov r15, [rsi + 15 * 8]
    mov rsi, [rsi + 6 * 8]
    iretq

clathra_sgx_landing:
    ldmxcsr [rsp]
    fldcw [rsp + 4]
    add rsp, 8
    pop r15
    pop r14
    pop r13
    pop r12
    pop rbx
    pop rbp
    ret

clathra_sgx_handler:
    push {PLAIN_FLAGS}
    popfq
    jmp {on_signal}
