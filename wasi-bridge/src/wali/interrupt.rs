//! Deferred signal delivery: holds a signal from when the kernel delivers it until the guest's
//! handler can run.
//!
//! Guest code cannot run inside a native handler. So that only notes the signal, and leaves the
//! guest's other signals blocked: a thread holds one at most, and the rest wait in the kernel. The
//! thread then stops at its next call, or at its next safepoint.

use std::arch::global_asm;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use libos_base::abi::{Errno, Result, nr};
use wasmtime::{Global, Store, Val};

use super::{Context, Thread};
use crate::Kernel;
use crate::engine::SyscallInstruction;

/// The call was not made, and is to be made after the handler has run.
pub const AGAIN: Errno = Errno::RESTART_ALWAYS;

/// The signals for which the guest has ever set a handler.
static CAUGHT: AtomicU64 = AtomicU64::new(0);

/// A signal whose handler has yet to run.
#[derive(Clone, Copy)]
pub struct Held {
    pub signal: u32,
    /// `siginfo_t`
    pub info: [u8; 128],
    /// The mask to go back to.
    pub mask: u64,
    /// The one that a call such as `sigsuspend` had set in its place.
    pub temporary_mask: Option<u64>,
}

thread_local! {
    static IS_HOLDING: AtomicBool = const { AtomicBool::new(false) };
    static HELD: Cell<Option<Held>> = const { Cell::new(None) };
    /// The global that the safepoints of this thread's guest test, and its store.
    static PENDING: Cell<Option<(Global, *mut Store<Thread>)>> = const { Cell::new(None) };
}

/// While this lives, a signal stops the thread's guest at its next safepoint.
pub struct Safepoints(());

impl Safepoints {
    /// # Safety
    ///
    /// While the result lives, `store` stays where it is and gets no further instance. A signal
    /// handler then finds the global by reading what nothing else changes.
    pub unsafe fn arm(store: &mut Store<Thread>, pending: Option<Global>) -> Self {
        PENDING.set(pending.map(|global| (global, ptr::from_mut(store))));
        Self(())
    }
}

impl Drop for Safepoints {
    fn drop(&mut self) {
        PENDING.set(None);
    }
}

/// The kernel, for the preview 1 functions of a guest that may catch signals. A call that can block
/// is [`AGAIN`] if a signal comes first.
#[derive(Clone, Copy)]
pub struct Interruptible;

impl Kernel for Interruptible {
    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64 {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match number {
                nr::read
                | nr::readv
                | nr::write
                | nr::writev
                | nr::recvmsg
                | nr::sendmsg
                | nr::accept4
                | nr::openat2
                | nr::ppoll => {
                    IS_HOLDING.with(|is_holding| clathra_call(number as usize, &args, is_holding))
                }
                _ => SyscallInstruction.call(number, args),
            }
        }
    }
}

global_asm!(include_str!("call.s"), again = const -(AGAIN.raw() as i32), rt_sigreturn = const nr::rt_sigreturn);

unsafe extern "C" {
    fn clathra_call(number: usize, registers: &[usize; 6], is_holding: &AtomicBool) -> i64;
    static clathra_call_check: u8;
    static clathra_call_site: u8;
    static clathra_call_off: u8;
    pub fn clathra_restorer();
}

/// Makes a system call, unless a signal comes first: then it is [`AGAIN`].
///
/// # Safety
///
/// As for [`Kernel::call`].
pub unsafe fn call(number: u32, registers: [usize; 6]) -> Result<u64> {
    // SAFETY: the caller vouches for the arguments.
    let call = |is_holding: &_| unsafe { clathra_call(number as usize, &registers, is_holding) };
    Errno::check(IS_HOLDING.with(call))
}

/// The native handler for a signal that the guest is about to catch. It must run with every signal
/// blocked.
pub fn handler(signal: u32) -> usize {
    CAUGHT.fetch_or(bit(signal), Ordering::SeqCst);
    hold as *const () as usize
}

extern "C" fn hold(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a `siginfo_t` and a `ucontext_t`, whose mask starts with 64 bits.
    let (info, mask, rip) = unsafe {
        let context = context.cast::<libc::ucontext_t>();
        let mask = &mut *(&raw mut (*context).uc_sigmask).cast::<u64>();
        (info.cast::<[u8; 128]>().read(), mask, &mut (*context).uc_mcontext.gregs[RIP])
    };
    const RIP: usize = libc::REG_RIP as usize;

    if IS_HOLDING.with(|flag| flag.load(Ordering::Acquire)) {
        // Another thread set this handler after the first signal came. Queue it again for later.
        // SAFETY: the call only reads `info`.
        unsafe {
            let (process, thread) = (libc::getpid() as usize, libc::gettid() as usize);
            let registers = [process, thread, signal as usize, info.as_ptr() as usize, 0, 0];
            SyscallInstruction.call(nr::rt_tgsigqueueinfo, registers);
        }
    } else {
        HELD.set(Some(Held { signal: signal as u32, info, mask: *mask, temporary_mask: None }));
        IS_HOLDING.with(|flag| flag.store(true, Ordering::Release));
    }
    *mask |= CAUGHT.load(Ordering::SeqCst);

    let about_to_call = &raw const clathra_call_check as i64..=&raw const clathra_call_site as i64;
    if about_to_call.contains(rip) {
        *rip = &raw const clathra_call_off as i64;
    }
    if let Some((pending, store)) = PENDING.get() {
        // SAFETY: `Safepoints::arm` was promised this. Setting an `i32` takes no lock or memory.
        let _ = pending.set(unsafe { &mut *store }, Val::I32(1));
    }
}

#[inline]
pub fn is_holding() -> bool {
    IS_HOLDING.with(|flag| flag.load(Ordering::Acquire))
}

/// Notes that the held signal has ended a call which had set `mask` for its duration.
pub fn came_under(mask: u64) {
    if is_holding() {
        HELD.set(HELD.get().map(|held| Held { temporary_mask: Some(mask), ..held }));
    }
}

/// Takes the signal that this thread holds. The caller must then set the mask.
pub fn take(context: &mut Context) -> Option<Held> {
    let held = is_holding().then(|| HELD.take())?;
    if let Some((pending, _)) = PENDING.get() {
        let _ = pending.set(context, Val::I32(0));
    }
    IS_HOLDING.with(|flag| flag.store(false, Ordering::Release));
    held
}

/// This thread's mask, unless a signal is held: then it is [`AGAIN`].
pub fn mask() -> Result<u64> {
    change_mask(libc::SIG_BLOCK, 0)
}

/// Sets this thread's mask and returns the old one, unless a signal is held: then it is [`AGAIN`].
pub fn swap_mask(mask: u64) -> Result<u64> {
    change_mask(libc::SIG_SETMASK, mask)
}

fn change_mask(how: c_int, mask: u64) -> Result<u64> {
    let mut old = 0u64;
    let (new, old_address) = (ptr::from_ref(&mask) as usize, ptr::from_mut(&mut old) as usize);
    let registers = [how as usize, new, old_address, size_of::<u64>(), 0, 0];
    // SAFETY: both pointers are to masks.
    unsafe { call(nr::rt_sigprocmask, registers) }?;
    Ok(old)
}

/// Sets this thread's mask, or if it holds a signal, the mask that it will go back to.
pub fn set_mask(mask: u64) {
    if swap_mask(mask).is_err() {
        HELD.set(HELD.get().map(|held| Held { mask, ..held }));
    }
}

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}
