//! What faults in an enclave, and what the SSA then holds.

use sgx_isa::Miscselect;

use super::*;
use crate::machine::PLANTED_CPUID;

/// Runs `instruction` from unmeasured memory, with `rax` and `rbx` as given.
fn fault_of(instruction: &[u8], rax: u64, rbx: u64) -> (Tiny, u64) {
    let tiny = Tiny::new(code!("mov rax, rsi", "mov rbx, rdx", "jmp rdi"));
    tiny.write(UNMEASURED, instruction);
    let info = tiny.fault(&[tiny.at(UNMEASURED), rax, rbx]);
    (tiny, info)
}

#[test]
fn forbidden_instructions_are_invalid_opcodes() {
    let getpid = libc::SYS_getpid as u64;
    for instruction in [
        assemble!("ud2"),
        assemble!("syscall"),
        assemble!("int 0x80"),
        assemble!(".byte 0xcd, 3"),
        assemble!("int 4"),
        assemble!("int 0x21"),
        assemble!("rdtsc"),
        assemble!(".byte 0x48", "rdtsc"),
        assemble!("rdtscp"),
        assemble!("in al, 0x60"),
        assemble!("out dx, ax"),
    ] {
        let (tiny, info) = fault_of(instruction, getpid, 0);
        let found = (info, tiny.word(saved::RIP), tiny.word(saved::RAX));
        assert_eq!(found, (UD, tiny.at(UNMEASURED), getpid), "{instruction:x?}");
    }
}

#[test]
fn a_planted_cpuid_is_an_invalid_opcode() {
    let start = usize::from(machine() == Machine::Hardware);
    let (tiny, info) = fault_of(&PLANTED_CPUID[start..], 7, 0);
    assert_eq!((info, tiny.word(saved::RAX)), (UD, 7));
    assert_eq!(tiny.read::<2>(tiny.word(saved::RIP) - tiny.at(0)), assemble!("cpuid"));
}

#[test]
fn cpuid_itself_is_trapped_on_request_where_it_can_be() {
    if let Some(child) = again_with("CLATHRA_TEST_CPUID", "trap") {
        return assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stdout));
    }
    let can_trap = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" cpuid_fault");
    if can_trap || machine() == Machine::Hardware {
        let (tiny, info) = fault_of(assemble!("cpuid"), 0, 0);
        assert_eq!((info, tiny.word(saved::RIP)), (UD, tiny.at(UNMEASURED)));
        assert!(std::arch::x86_64::__cpuid(0).eax > 0);
    } else {
        assert_refused(machine().check(), "CPUID faulting");
    }
}

#[test]
fn a_breakpoint_is_a_fault() {
    let (tiny, info) = fault_of(assemble!("int3"), 0, 0);
    // Hardware gives #BP only to a thread that a debugger has taken.
    assert_eq!(info, if machine() == Machine::Simulated { 0x8000_0603 } else { UD });
    assert_eq!(tiny.word(saved::RIP), tiny.at(UNMEASURED));
}

#[test]
fn exitinfo_names_the_exception() {
    let unmasked_division =
        assemble!("push 0", "ldmxcsr [rsp]", "pxor xmm0, xmm0", "divss xmm0, xmm0");
    for (instruction, expected) in [
        (assemble!("div rbx"), 0x8000_0300),
        (assemble!("hlt"), GP),
        (assemble!("push 0x40002", "popfq", "mov eax, [rsp + 1]"), 0x8000_0311),
        (unmasked_division, 0x8000_0313),
        // #SS is never reported.
        (assemble!("mov rsp, rax", "push rax"), 0),
    ] {
        assert_eq!(fault_of(instruction, 1 << 60, 0).1, expected, "{instruction:x?}");
    }
}

#[test]
fn pages_allow_only_what_they_were_added_with() {
    let (read, write, run) = (code!("mov al, [rdi]"), code!("mov [rdi], al"), code!("jmp rdi"));
    const WRITE: u64 = 2;
    const FETCH: u64 = 16;
    for (code, offset, access) in [
        (read, NOT_ADDED + 5, 0),
        (read, SIZE - 1, 0),
        (read, TCS, 0),
        (write, TCS + 24, WRITE),
        (write, READ_ONLY + 7, WRITE),
        (write, CODE, WRITE),
        (run, DATA, FETCH),
    ] {
        let tiny = Tiny::new(code);
        assert_eq!(tiny.fault(&[tiny.at(offset)]), PF);
        assert_eq!(tiny.word(saved::MADDR), tiny.at(offset));
        assert_eq!(tiny.word(saved::ERRCD) & (WRITE | FETCH), access);
    }
}

#[test]
fn code_outside_the_enclave_is_a_protection_fault() {
    let tiny = Tiny::new(code!("jmp rdi"));
    let data = [0u8; 16];
    assert_eq!(tiny.fault(&[data.as_ptr() as u64]), GP);
    tiny.set(saved::RIP, libc::abort as *const () as u64);
    assert_eq!((tiny.resume().unwrap(), tiny.word(saved::EXITINFO)), (Stop::Faulted, GP));
}

#[test]
fn without_exinfo_page_and_protection_faults_are_not_reported() {
    for code in [code!("mov al, [r15]"), code!("hlt")] {
        let tiny =
            Tiny::signed(code, |it| (it.miscselect, it.miscmask) = (Miscselect::empty(), !0));
        tiny.set(saved::EXITINFO, UD);
        tiny.set(saved::MADDR, 1);
        assert_eq!((tiny.fault(&[]), tiny.word(saved::MADDR)), (0, 1));
    }
}

#[test]
fn leaves_for_the_outside_and_of_no_meaning_are_protection_faults() {
    for (leaf, rbx) in [(2, 0), (3, 0), (4, 1 << 60), (99, 0)] {
        let (tiny, info) = fault_of(assemble!("enclu"), leaf, rbx);
        assert_eq!((info, tiny.word(saved::RIP)), (GP, tiny.at(UNMEASURED)));
    }
}

#[test]
fn an_enclave_cannot_single_step_itself() {
    exited(Tiny::new(code!("push 0x102", "popfq", "nop", "nop")).enter(&[]));
}

#[test]
fn every_register_is_saved_and_taken_back() {
    let tiny = Tiny::new(code!(
        "wrfsbase rdi",
        "wrgsbase rsi",
        ".set number, 100",
        ".irp register, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15",
        "mov \\register, offset number",
        ".set number, number + 1",
        ".endr",
        "stc",
        "ud2",
        "ud2",
    ));
    let words = |count| (0..count).map(|index| saved::RAX + 8 * index);
    let registers = || words(16).map(|offset| tiny.word(offset)).collect::<Vec<_>>();
    let others = || [tiny.word(saved::FS), tiny.word(saved::GS), tiny.word(saved::RFLAGS) & 0x4401];
    tiny.fault(&[0x1000, 0x2000]);
    assert_eq!(registers(), Vec::from_iter(100..116));
    assert_eq!(others(), [0x1000, 0x2000, 1]);
    assert_eq!(tiny.read::<16>(saved::URSP), tiny.read(CALLER + 8));

    words(16).zip(200..).for_each(|(offset, value)| tiny.set(offset, value));
    tiny.set(saved::FS, 0x3000);
    tiny.set(saved::GS, 0x4000);
    tiny.set(saved::RFLAGS, 0x4400);
    let second = tiny.word(saved::RIP) + 2;
    assert_eq!((tiny.skip(2), tiny.word(saved::RIP)), (Stop::Faulted, second));
    assert_eq!(registers(), Vec::from_iter(200..216));
    assert_eq!(others(), [0x3000, 0x4000, 0x4400]);
}

#[test]
fn vector_state_is_saved_hidden_and_taken_back() {
    const XMM7: u64 = SSA + 160 + 7 * 16;
    const YMM7_HIGH: u64 = SSA + 576 + 7 * 16;
    let tiny = Tiny::new(code!(
        "test eax, eax",
        "jnz 2f",
        "vmovq xmm7, rdi",
        "vinsertf128 ymm7, ymm7, xmm7, 1",
        "ud2",
        "2: vmovq rdi, xmm7",
        "vextractf128 xmm0, ymm7, 1",
        "vmovq rsi, xmm0",
    ));
    tiny.fault(&[0x5ec2e7]);
    assert!(!exited(tiny.enter(&[])).contains(&0x5ec2e7));
    assert_eq!([tiny.word(XMM7), tiny.word(YMM7_HIGH)], [0x5ec2e7; 2]);
    tiny.set(XMM7, 1);
    tiny.set(YMM7_HIGH, 2);
    assert_eq!(exited(tiny.skip(2))[..2], [1, 2]);
}

#[test]
fn a_handler_at_cssa_1_can_emulate_system_calls() {
    let tiny = Tiny::new(code!(
        "test eax, eax",
        "jnz 3f",
        "2: syscall",
        "dec rsi",
        "jnz 2b",
        "jmp 4f",
        "3: inc qword ptr [rdi]",
        "add qword ptr [rsi], 2",
        "4:",
    ));
    let mut stop = tiny.enter(&[0, 1000]);
    while stop == Stop::Faulted {
        exited(tiny.enter(&[tiny.at(saved::RDI), tiny.at(saved::RIP)]));
        stop = tiny.resume().unwrap();
    }
    assert_eq!(exited(stop)[0], 1000);
}
