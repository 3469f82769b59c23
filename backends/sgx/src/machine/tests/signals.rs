//! Host signals that find a thread inside an enclave.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;
use std::{io, mem, ptr};

use super::*;
use crate::machine::INTERRUPT;

const SECRET: u64 = 0x5ec2e7;

/// Does `work` on this thread, while another sends it `signal` whenever `is_due`.
fn under_fire<T>(signal: c_int, is_due: impl Fn() -> bool + Sync, work: impl FnOnce() -> T) -> T {
    struct Stopper<'a>(&'a AtomicBool);
    impl Drop for Stopper<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    // SAFETY: it has no requirements.
    let (target, is_done) = (unsafe { libc::pthread_self() }, AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                if is_due() {
                    // SAFETY: the target outlives the scope.
                    unsafe { libc::pthread_kill(target, signal) };
                }
                thread::sleep(std::time::Duration::from_micros(1));
            }
        });
        let _stopper = Stopper(&is_done);
        work()
    })
}

/// Sets the word at `rdi` to 1, and spins until it changes. `rsi` waits in several registers.
fn spinner() -> Tiny {
    Tiny::new(code!(
        "movq xmm3, rsi",
        "wrfsbase rsi",
        "mov r12, rsi",
        "xor esp, esp",
        "mov qword ptr [rdi], 1",
        "2: cmp qword ptr [rdi], 1",
        "je 2b",
        "movq rdx, xmm3",
        "rdfsbase r8",
        "mov r9, r12",
    ))
}

#[test]
fn an_interrupt_stops_the_enclave_with_no_exception() {
    let (tiny, step) = (spinner(), AtomicU64::new(0));
    tiny.set(saved::EXITINFO, UD);
    let enter = || tiny.enter(&[step.as_ptr() as u64, SECRET]);
    assert_eq!(under_fire(INTERRUPT, || step.load(SeqCst) == 1, enter), Stop::Interrupted);
    assert_eq!([tiny.word(saved::EXITINFO), tiny.word(saved::FS)], [0, SECRET]);
    step.store(2, SeqCst);
    assert_eq!(exited(tiny.resume().unwrap())[1..], [SECRET; 4]);
}

#[test]
fn an_interrupt_outside_does_nothing() {
    let tiny = Tiny::new(code!());
    exited(tiny.enter(&[]));
    let (mut reader, writer) = io::pipe().unwrap();
    let sent = AtomicU64::new(0);
    let is_due = || sent.fetch_add(1, SeqCst) < 50 || (&writer).write(b"x").is_err();
    assert_eq!(under_fire(INTERRUPT, is_due, || reader.read(&mut [0])).unwrap(), 1);
    exited(tiny.enter(&[]));
}

#[test]
fn interrupts_at_any_moment_lose_nothing() {
    let tiny = Tiny::new(code!(
        "movq xmm1, rsi",
        "wrfsbase rsi",
        "mov rcx, rdx",
        "2: inc rdi",
        "loop 2b",
        "movq rdx, xmm1",
        "rdfsbase r8",
    ));
    let mut interrupts = 0;
    // Short stays put signals on the way in and out. On some hosts only a long one is ever hit.
    let mut lengths = (10..20).map(|power| 1 << power).cycle();
    let work = || {
        while interrupts < 1000 {
            let length = lengths.next().unwrap();
            let mut stop = tiny.enter(&[0, SECRET, length]);
            while stop == Stop::Interrupted {
                interrupts += 1;
                stop = tiny.resume().unwrap();
            }
            assert_eq!(exited(stop)[..4], [length, SECRET, SECRET, SECRET]);
        }
    };
    under_fire(INTERRUPT, || true, work);
}

#[test]
fn another_signal_is_handled_outside_and_unseen() {
    static STEP: AtomicU64 = AtomicU64::new(0);
    thread_local!(static SEEN: Cell<Option<([i64; 23], [u32; 4])>> = const { Cell::new(None) });
    extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a context.
        let found = unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext };
        // SAFETY: it has the vector registers.
        let xmm3 = unsafe { (*found.fpregs)._xmm[3].element };
        // The clock, system calls and thread-local storage all work.
        std::hint::black_box((Instant::now(), std::process::id()));
        if STEP.swap(2, SeqCst) == 1 {
            SEEN.set(Some((found.gregs, xmm3)));
        }
    }
    // SAFETY: no other test uses this signal.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as *const () as _, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
    }

    let tiny = spinner();
    let enter = || tiny.enter(&[STEP.as_ptr() as u64, SECRET]);
    let stop = under_fire(libc::SIGUSR1, || STEP.load(SeqCst) == 1, enter);
    assert_eq!(exited(stop)[1..], [SECRET; 4]);

    let (registers, xmm3) = SEEN.get().unwrap();
    let seen = |name: c_int| registers[name as usize] as u64;
    assert_eq!([libc::REG_RAX, libc::REG_RBX].map(seen), [3, tiny.at(TCS)]);
    assert_eq!(seen(libc::REG_RCX), seen(libc::REG_RIP));
    assert_eq!([libc::REG_RSI, libc::REG_RDI, libc::REG_R12].map(seen), [0; 3]);
    assert_eq!(xmm3, [0; 4]);
}

#[test]
fn a_fault_of_the_hosts_still_ends_the_process() {
    if let Some(child) = again_with("CLATHRA_TEST_CRASH", "1") {
        return assert_eq!(child.status.signal(), Some(libc::SIGILL));
    }
    exited(Tiny::new(code!()).enter(&[]));
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
    // SAFETY: it only ends this child.
    unsafe { std::arch::asm!("ud2") };
}
