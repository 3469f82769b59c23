//! For tests: what hardware leaves to the host at an entry, and shows it at an exit.
//!
//! The simulator otherwise enters with zeros, and keeps an exit's registers to itself.

use std::ops::Range;
use std::sync::OnceLock;

use super::registers::{Registers, flags};
use super::signal_stack::with_thread;

/// Once it is set, it is the value of each register that EENTER leaves alone, `rsp` among them, and
/// every flag that a host can set is set.
pub static JUNK: OnceLock<u64> = OnceLock::new();

const DIRECTION: u64 = 1 << 10;
const NESTED_TASK: u64 = 1 << 14;
const ALIGNMENT_CHECK: u64 = 1 << 18;

pub(super) fn poison(it: &mut Registers) {
    let Some(&junk) = JUNK.get() else { return };
    [it.rdx, it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15] = [junk; _];
    it.rflags |= flags::ARITHMETIC | DIRECTION | NESTED_TASK | ALIGNMENT_CHECK;
}

/// Panics if an EEXIT shows the host more than its two words.
pub(super) fn inspect(it: &Registers) {
    let rest = [it.rcx, it.rdx, it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15];
    assert!(JUNK.get().is_none() || rest == [0; _], "an exit has shown {rest:x?}");
}

/// Where the calling thread keeps what on hardware would be in the processor.
pub fn processor_memory() -> Range<u64> {
    let range = with_thread(|thread, context| {
        Ok(thread.stack()..std::ptr::from_ref(context).wrapping_add(1).addr() as u64)
    });
    range.expect("the thread has entered an enclave")
}
