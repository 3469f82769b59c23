// The only way into the enclave, and the ways out.
//
// _start
//     Where EENTER arrives. The processor has set rax to the number of SSA frames in use, rbx to the
//     TCS, and gs to the worker's page. All else is the host's: rcx, rsp and rbp are kept for the
//     exit, and rdi and rsi are the arguments of `main`. With a frame in use, the entry is for the
//     handler. Otherwise it returns from `clathra_call`, if the worker is in one.
//
// clathra_call(two words for the host in rdi and rsi, the worker's page in rdx)
//     Leaves the enclave, and returns at the next entry with all state as a function leaves it.
//
// clathra_exit(two words for the host in rdi and rsi, the worker's page in rdx)
//     Leaves the enclave. No other register holds anything of the enclave's.

.macro reset_fpu
    mov eax, {XFRM}
    xor edx, edx
    xrstor64 [rip + {INITIAL_FPU}]
.endm

// The image's pointers were measured for an enclave at address 0. Anywhere else they would lead to the
// host's memory, so no compiled code may run unless this one points to itself.
.section .data.rel.ro, "aw"
.p2align 3
.Lanchor:
    .quad .Lanchor

.text
.globl _start, clathra_call, clathra_exit

_start:
    lea r10, [rbx + {LOCAL}]
    mov [r10 + {TCS}], rbx
    mov [r10 + {CSSA}], rax
    mov r8, rax
    shl rax, 5
    mov [r10 + rax + {CALLERS}], rsp
    mov [r10 + rax + {CALLERS} + 8], rbp
    mov [r10 + rax + {CALLERS} + 16], rcx

    mov r9, [r10 + {SUSPENDED}]
    lea rsp, [rbx + {STACK}]
    test r9, r9
    cmovnz rsp, r9
    lea rax, [rbx + {HANDLER_STACK}]
    test r8, r8
    cmovnz rsp, rax
    push {FLAGS}
    popfq
    reset_fpu
    xor ebp, ebp
    lea rax, [rip + .Lanchor]
    cmp rax, [rax]
    jne 4f
    cmp byte ptr [rip + {ABORTED}], 0
    jne 4f
    test r8, r8
    jnz 3f
    test r9, r9
    jnz 2f
    call {main}

2:  mov qword ptr [r10 + {SUSPENDED}], 0
    mov eax, {XFRM}
    xrstor64 [rsp + 64]
    mov rsp, [rsp]
    pop rax
    wrgsbase rax
    pop rax
    wrfsbase rax
    .irp register, r15, r14, r13, r12, rbp, rbx
        pop \register
    .endr
    ret

3:  call {handler}

4:  mov edi, {ABORT}
    xor esi, esi
    mov rdx, r10
    jmp clathra_exit

clathra_call:
    .irp register, rbx, rbp, r12, r13, r14, r15
        push \register
    .endr
    rdfsbase rax
    push rax
    rdgsbase rax
    push rax
    mov rax, rsp
    sub rsp, 64 + {FPU_SIZE}
    and rsp, -64
    mov [rsp], rax
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7      // XSAVE leaves most of its header as it was
        mov qword ptr [rsp + 64 + 512 + 8 * \n], 0
    .endr
    mov r10, rdx
    mov eax, {XFRM}
    xor edx, edx
    xsave64 [rsp + 64]
    mov [r10 + {SUSPENDED}], rsp
    mov rdx, r10

clathra_exit:
    mov r10, rdx
    reset_fpu
    mov rax, [r10 + {CSSA}]
    mov qword ptr [r10 + {CSSA}], 0
    shl rax, 5
    mov rbp, [r10 + rax + {CALLERS} + 8]
    mov rbx, [r10 + rax + {CALLERS} + 16]
    mov rsp, [r10 + rax + {CALLERS}]
    .irp register, ecx, edx, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
        xor \register, \register
    .endr
    mov eax, 4                          // EEXIT
    enclu
    ud2
