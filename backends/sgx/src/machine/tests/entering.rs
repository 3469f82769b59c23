//! EENTER, EEXIT and ERESUME.

use std::arch::asm;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::*;

#[test]
fn five_registers_go_in_and_come_out() {
    let tiny = Tiny::new(code!("inc rdi", "inc rsi", "inc rdx", "inc r8", "inc r9"));
    assert_eq!(tiny.enter(&[10, 20, 30, 40, 50]), Stop::Exited([11, 21, 31, 41, 51]));
}

#[test]
fn entry_gives_the_cssa_the_tcs_and_its_bases() {
    let tiny = Tiny::new(code!(
        "test rdi, rdi",
        "jz 2f",
        "ud2",
        "2: mov rdi, rax",
        "mov rsi, rbx",
        "rdfsbase rdx",
        "rdgsbase r8",
    ));
    let [tcs, fs, gs] = [TCS, DATA, DATA + PAGE].map(|offset| tiny.at(offset));
    assert_eq!(exited(tiny.enter(&[0]))[..4], [0, tcs, fs, gs]);
    tiny.fault(&[1]);
    assert_eq!(exited(tiny.enter(&[0]))[..4], [1, tcs, fs, gs]);
    tiny.skip(2);
    assert_eq!(exited(tiny.enter(&[0]))[0], 0);
}

#[test]
fn entry_needs_a_free_frame_and_resuming_a_used_one() {
    let tiny = Tiny::new(code!("ud2"));
    assert!(matches!(tiny.resume(), Err(_) | Ok(Stop::Faulted)));
    assert_eq!([tiny.enter(&[]), tiny.enter(&[])], [Stop::Faulted; 2]);
    assert_eq!(tiny.word(saved::RAX + PAGE), 1);
    assert_refused(tiny.try_enter(&[]), "no free SSA frame");
}

#[test]
fn entry_needs_a_tcs() {
    let tiny = Tiny::new(code!());
    for address in [0, tiny.at(DATA), tiny.at(TCS + 8), tiny.at(NOT_ADDED)] {
        // SAFETY: nothing runs.
        assert_refused(unsafe { tiny.0.enter(address, [0; 5]) }, "no TCS");
    }
}

#[test]
fn entry_needs_a_writable_frame() {
    let mut blueprint = blueprint(code!());
    blueprint.runs[5].flags -= SecinfoFlags::W;
    assert_refused(Tiny::build(&blueprint, |_| {}).unwrap().try_enter(&[]), "writable");
}

#[test]
fn a_tcs_takes_one_thread_at_a_time() {
    let tiny = Tiny::new(code!("inc qword ptr [rdi]", "2: cmp qword ptr [rdi], 1", "je 2b"));
    let step = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| exited(tiny.enter(&[step.as_ptr() as u64])));
        while step.load(SeqCst) == 0 {
            thread::yield_now();
        }
        let (same, other) = (tiny.try_enter(&[]), tiny.read(READ_ONLY));
        step.store(2, SeqCst);
        assert_refused(same, "busy");
        assert_eq!(&other, b"constant");
    });
}

#[test]
fn another_thread_can_resume() {
    let tiny = Tiny::new(code!("ud2", "inc rdi"));
    thread::scope(|scope| scope.spawn(|| tiny.fault(&[6])).join().unwrap());
    assert_eq!(exited(tiny.skip(2))[0], 7);
}

#[test]
fn exits_are_counted() {
    let tiny = Tiny::new(code!("test eax, eax", "jnz 2f", "ud2", "2:"));
    assert_eq!(tiny.0.exits(), 0);
    assert_eq!(tiny.enter(&[]), Stop::Faulted);
    exited(tiny.enter(&[]));
    assert_eq!(tiny.resume().unwrap(), Stop::Faulted);
    assert_eq!(tiny.0.exits(), 3);
}

#[test]
fn the_host_works_whatever_state_the_enclave_leaves() {
    let tiny = Tiny::new(code!(
        "push 0x7f80",
        "ldmxcsr [rsp]",
        "fld1",
        // DF, NT and AC
        "push 0x44402",
        "popfq",
        "xor esp, esp",
        "wrfsbase rsp",
        "wrgsbase rsp",
        "test rdi, rdi",
        "jz 2f",
        "ud2",
        "2:",
    ));
    let state = || {
        let (flags, mut mxcsr): (u64, u32);
        mxcsr = 0;
        // SAFETY: it only reads the two registers.
        unsafe { asm!("pushfq", "pop {}", "stmxcsr [{}]", out(reg) flags, in(reg) &mut mxcsr) };
        (flags & 0x44400, mxcsr & !0x3f, thread::current().id())
    };
    let (before, start) = (state(), Instant::now());
    for faults in [0, 1] {
        assert_eq!(tiny.enter(&[faults]) == Stop::Faulted, faults == 1);
        assert_eq!(state(), before);
        assert!(Instant::now() >= start);
        // Its dynamic linker reads the time-stamp counter.
        assert!(Command::new("true").status().unwrap().success());
    }
}

#[test]
#[cfg_attr(tests_on_hardware, ignore = "on hardware it would crash the host")]
fn the_simulator_reports_an_enclave_that_loses_its_caller() {
    assert_eq!(machine(), Machine::Simulated);
    let tiny = Tiny::new(code!("inc qword ptr [r15 + {CALLER} + rdi]"));
    assert_refused(tiny.try_enter(&[0]), "did not return");
    assert_refused(tiny.try_enter(&[8]), "did not restore");
    assert_refused(tiny.try_enter(&[16]), "did not restore");
}

#[test]
fn resuming_refuses_a_frame_that_cannot_be_loaded() {
    const MXCSR: u64 = SSA + 24;
    const XSTATE_BV: u64 = SSA + 512;
    let tiny = Tiny::new(code!("ud2"));
    tiny.fault(&[]);
    let bad = [(saved::RIP, 60), (saved::FS, 60), (saved::GS, 60), (MXCSR, 30), (XSTATE_BV, 40)];
    for (offset, bit) in bad.into_iter().chain([(XSTATE_BV + 8, 63), (XSTATE_BV + 16, 0)]) {
        let good = tiny.word(offset);
        tiny.set(offset, good | 1 << bit);
        assert_eq!(tiny.resume().ok(), (machine() == Machine::Hardware).then_some(Stop::Faulted));
        tiny.set(offset, good);
    }
    exited(tiny.skip(2));
}
