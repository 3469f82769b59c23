// The C functions that the compiler calls, and access to guest memory that survives a fault.
// All follow the System V ABI, use nothing newer than SSE2, and leave the stack alone.

// Copies rdx bytes from rsi to rdi, and returns with rax as it was. Up to 32 bytes, all is loaded
// before anything is stored; beyond that the ranges must not overlap.
.macro copy
    cmp rdx, 16
    jb 3f
    cmp rdx, 512
    ja 6f
    movups xmm1, [rsi + rdx - 16]
    lea rcx, [rdi + rdx - 16]
2:  movups xmm0, [rsi]
    movups [rdi], xmm0
    add rsi, 16
    add rdi, 16
    cmp rdi, rcx
    jb 2b
    movups [rcx], xmm1
    ret
3:  cmp edx, 8
    jb 4f
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
4:  cmp edx, 4
    jb 5f
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
5:  test edx, edx
    jz 7f
    mov r9d, edx
    shr r9d, 1
    movzx ecx, byte ptr [rsi]
    movzx r8d, byte ptr [rsi + r9]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r9], r8b
    mov [rdi + rdx - 1], sil
    ret
6:  mov rcx, rdx
    rep movsb
7:  ret
.endm

.text
.globl memcpy, memmove, memset, memcmp, bcmp, strlen
.globl clathra_copy_guest, clathra_exchange_guest, clathra_guest_access, clathra_guest_fault

.p2align 4
memcpy:
    mov rax, rdi
    copy

.p2align 4
memmove:
    cmp rdx, 32
    jbe memcpy
    mov rax, rdi
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb 3f
    neg rcx
    cmp rcx, rdx
    jae memcpy
    // The destination is the lower: upwards, with the last block loaded first.
    movups xmm1, [rsi + rdx - 16]
    lea rcx, [rdi + rdx - 16]
2:  movups xmm0, [rsi]
    movups [rdi], xmm0
    add rsi, 16
    add rdi, 16
    cmp rdi, rcx
    jb 2b
    movups [rcx], xmm1
    ret
    // It is the higher: downwards, with the first block loaded first.
3:  movups xmm1, [rsi]
4:  movups xmm0, [rsi + rdx - 16]
    movups [rdi + rdx - 16], xmm0
    sub rdx, 16
    cmp rdx, 16
    ja 4b
    movups [rdi], xmm1
    ret

.p2align 4
memset:
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret

.p2align 4
memcmp:
bcmp:
    xor eax, eax
2:  cmp rdx, 8
    jb 3f
    mov rcx, [rdi]
    cmp rcx, [rsi]
    jne 3f
    add rdi, 8
    add rsi, 8
    sub rdx, 8
    jmp 2b
3:  test rdx, rdx
    jz 4f
    movzx eax, byte ptr [rdi]
    movzx ecx, byte ptr [rsi]
    inc rdi
    inc rsi
    dec rdx
    sub eax, ecx
    jz 3b
4:  ret

strlen:
    mov rax, -1
2:  inc rax
    cmp byte ptr [rdi + rax], 0
    jne 2b
    ret

.p2align 4
clathra_guest_access:
clathra_copy_guest:
    xor eax, eax
    copy

clathra_exchange_guest:
    mov eax, esi
    lock cmpxchg [rdi], edx
    ret

// Both true and negative.
clathra_guest_fault:
    movabs rax, 0x8000000000000001
    ret

// The prebuilt `core` and `alloc` name these, although nothing here unwinds.
.globl rust_eh_personality, _Unwind_Resume
rust_eh_personality:
_Unwind_Resume:
    ud2
