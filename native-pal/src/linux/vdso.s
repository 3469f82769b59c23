// The vDSO that guests see: a whole shared object, which is copied to a page of its own. Its functions
// follow the System V ABI. They pass on to the host's vDSO what that can answer, and ask the kernel for
// the rest, since the host's clocks of processor time are not the guest's.
//
// Checkpoints hold the addresses of its tables and of its four entries, so none of those may move.

.set PT_LOAD, 1
.set PT_DYNAMIC, 2
.set DT_HASH, 4
.set DT_STRTAB, 5
.set DT_SYMTAB, 6
.set DT_STRSZ, 10
.set DT_SYMENT, 11
.set DT_SONAME, 14
.set DT_VERSYM, 0x6ffffff0
.set DT_VERDEF, 0x6ffffffc
.set DT_VERDEFNUM, 0x6ffffffd
.set GLOBAL_FUNCTION, 0x12

.macro segment type, flags, start, end, alignment
    .long \type, \flags
    .quad \start - clathra_vdso, \start - clathra_vdso, \start - clathra_vdso
    .quad \end - \start, \end - \start, \alignment
.endm

.macro version flags, index, name, hash, next
    .short 1, \flags, \index, 1
    .long \hash, 20, \next
    .long \name - .Lstrings, 0
.endm

.section .rodata.vdso, "a"
.globl clathra_vdso, clathra_vdso_end
.p2align 4
clathra_vdso:
.Lstart:
    .byte 0x7f, 'E', 'L', 'F', 2, 1, 1, 0
    .quad 0
    .short 3, 62                            // ET_DYN, EM_X86_64
    .long 1
    .quad 0, .Lsegments - clathra_vdso, 0
    .long 0
    .short 64, 56, 2, 64, 0, 0
.Lsegments:
    segment PT_LOAD, 5, clathra_vdso, .Lend, 4096
    segment PT_DYNAMIC, 4, .Ldynamic, .Lhash, 8
.Ldynamic:
    .quad DT_HASH, .Lhash - clathra_vdso
    .quad DT_STRTAB, .Lstrings - clathra_vdso
    .quad DT_SYMTAB, .Lsymbols - clathra_vdso
    .quad DT_STRSZ, .Lstrings_end - .Lstrings
    .quad DT_SYMENT, 24
    .quad DT_SONAME, .Lsoname - .Lstrings
    .quad DT_VERSYM, .Lsymbol_versions - clathra_vdso
    .quad DT_VERDEF, .Lversions - clathra_vdso
    .quad DT_VERDEFNUM, 2
    .quad 0, 0
.Lhash:                                     // one bucket, whose chain holds every symbol
    .long 1, 5
    .long 1
    .long 0, 2, 3, 4, 0
.Lversions:                                 // Go's runtime takes these for granted
    version 1, 1, .Lsoname, 0x0deebfa1, 28
    version 0, 2, .Lversion, 0x03ae75f6, 0
.Lsymbol_versions:
    .short 0, 2, 2, 2, 2
.p2align 3
.Lsymbols:
    .quad 0, 0, 0
    .irp name, clock_gettime, gettimeofday, time, getcpu
        .long .Lname_\name - .Lstrings
        .byte GLOBAL_FUNCTION, 0
        .short 1
        .quad .L\name - clathra_vdso, 0
    .endr
.Lstrings:
    .byte 0
.Lsoname:
    .asciz "linux-vdso.so.1"
.Lversion:
    .asciz "LINUX_2.6"
    .irp name, clock_gettime, gettimeofday, time, getcpu
        .Lname_\name: .asciz "__vdso_\name"
    .endr
.Lstrings_end:

.org .Lstart + 0x400
.Lgettimeofday:
    jmp [rip + .Lstart + {FUNCTIONS} + 8]
.p2align 4
.Ltime:
    jmp [rip + .Lstart + {FUNCTIONS} + 16]
.p2align 4
.Lgetcpu:
    jmp [rip + .Lstart + {FUNCTIONS} + 24]
.p2align 4
.Lclock_gettime:
    cmp edi, 8
    jae 2f
    mov eax, {HOST_CLOCKS}
    bt eax, edi
    jnc 2f
    lea rax, [rip + .Lstart + {OFFSETS}]
    mov edi, edi
    mov rax, [rax + 8 * rdi]
    test rax, rax
    jnz 4f
    jmp [rip + .Lstart + {FUNCTIONS}]
2:  mov eax, {CLOCK_GETTIME}
    lea rcx, [rip + 3f]
    mov r11, rcx
    jmp gs:[0]
3:  ret
4:  push rsi                                // the clock goes on from a checkpoint
    push rax
    push rax
    call [rip + .Lstart + {FUNCTIONS}]
    pop rcx
    pop rcx
    pop rsi
    test eax, eax
    jnz 3b
    imul rax, [rsi], {NANOS}
    add rax, [rsi + 8]
    add rax, rcx
    xor edx, edx
    mov ecx, {NANOS}
    div rcx
    mov [rsi], rax
    mov [rsi + 8], rdx
    xor eax, eax
    ret
.Lend:
clathra_vdso_end:
.text
