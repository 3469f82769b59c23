// The image's entry point. It is a static PIE, so it applies its own relocations, which are all
// R_X86_64_RELATIVE, and then calls `main` with the stack pointer that the host gave it.

.set DT_RELA, 7
.set DT_RELASZ, 8

.text
.globl _start

_start:
    lea r8, [rip + __ehdr_start]
    lea rax, [rip + _DYNAMIC]
    xor esi, esi
    xor ecx, ecx
2:  mov rdx, [rax]
    cmp rdx, DT_RELA
    cmove rsi, [rax + 8]
    cmp rdx, DT_RELASZ
    cmove rcx, [rax + 8]
    add rax, 16
    test rdx, rdx
    jnz 2b

    add rsi, r8
    add rcx, rsi
3:  cmp rsi, rcx
    jae 4f
    mov rax, [rsi + 16]
    add rax, r8
    mov rdx, [rsi]
    mov [r8 + rdx], rax
    add rsi, 24
    jmp 3b

4:  mov rdi, rsp
    xor ebp, ebp
    call {main}
