// The program that a new sandbox executes. It maps the picoprocess image from the launcher's own
// executable, so that the image is never copied, and all sandboxes share its pages.
//
// Descriptor IMAGE is that executable, positioned at the image, which starts on a page boundary.
// The loader closes it, and enters the image with the stack as the host left it.
//
// One page of each segment is made private. The host then copies the segment's page tables at a fork,
// which costs less than the faults with which each new picoprocess would fill them.
//
// r12: the image's offset    r13: its address    rbx: a program header    r14: the end of those

.intel_syntax noprefix

.set IMAGE, 11                          // as in clathra_protocol::monitor
.set PT_LOAD, 1
.set HEADER_SIZE, 56
.set ROOM, 1024                         // for the ELF header and the program headers
.set PROTECTIONS, 0x73516240            // PROT_* for each set of PF_* flags, a digit each

.macro host number
    mov eax, \number
    syscall
    test rax, rax
    js fail
.endm

.macro each_segment action
    mov rbx, [rsp + 32]
    add rbx, rsp
    movzx r14d, word ptr [rsp + 56]
    imul r14, r14, HEADER_SIZE
    add r14, rbx
2:  cmp dword ptr [rbx], PT_LOAD
    jne 3f
    \action
3:  add rbx, HEADER_SIZE
    cmp rbx, r14
    jb 2b
.endm

.macro find_end
    mov rsi, [rbx + 16]
    add rsi, [rbx + 40]
.endm

.macro map_segment
    mov rdi, [rbx + 16]
    mov esi, edi
    and esi, 4095
    mov r9, [rbx + 8]
    sub r9, rsi
    add r9, r12
    sub rdi, rsi
    add rdi, r13
    add rsi, [rbx + 32]
    mov edx, 3                          // PROT_READ | PROT_WRITE
    mov r10d, 0x12                      // MAP_PRIVATE | MAP_FIXED
    mov r8d, IMAGE
    host 9                              // mmap
    mov r8, rdi
    add rdi, rsi                        // what the file does not hold is zeros
    mov rcx, [rbx + 40]
    sub rcx, [rbx + 32]
    xor eax, eax
    rep stosb
    mov rdi, r8
    or byte ptr [rdi], 0
    imul ecx, dword ptr [rbx + 4], 4
    mov edx, PROTECTIONS
    shr edx, cl
    and edx, 7
    host 10                             // mprotect
.endm

.text
.globl _start
_start:
    sub rsp, ROOM
    mov edi, IMAGE
    xor esi, esi
    mov edx, 1                          // SEEK_CUR
    host 8                              // lseek
    mov r12, rax
    mov rsi, rsp
    mov edx, ROOM
    host 0                              // read

    each_segment find_end
    xor edi, edi
    mov edx, 3                          // PROT_READ | PROT_WRITE
    mov r10d, 0x22                      // MAP_PRIVATE | MAP_ANONYMOUS
    mov r8, -1
    xor r9d, r9d
    host 9                              // mmap
    mov r13, rax
    each_segment map_segment

    mov edi, IMAGE
    host 3                              // close
    add r13, [rsp + 24]
    add rsp, ROOM
    jmp r13

fail:
    mov edi, 125
    mov eax, 231                        // exit_group
    syscall
