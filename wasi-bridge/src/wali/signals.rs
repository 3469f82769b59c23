//! `rt_sigaction` for a wasm guest, and the delivery of its signals.
//!
//! The kernel keeps masks, queues and default actions. The signals of faults stay the engine's,
//! since that is how a guest traps: a guest cannot block them, and its actions for them never
//! apply.

use std::collections::BTreeMap;
use std::ptr;

use libos_base::abi::{Errno, Result, nr};
use linux_raw_sys::general::{
    SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_RESTORER,
    SA_SIGINFO, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::interrupt::{self, bit};
use super::{Context, Words, lock, optional, signal_frame};
use crate::Kernel;
use crate::engine::SyscallInstruction;

const FAULTS: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGILL) | bit(SIGFPE);
pub const BLOCKABLE: u64 = !FAULTS;
/// glibc catches this signal once it has started a thread. The engine never has it sent.
const SIGSETXID: u32 = 33;

/// WALI's `SIG_DFL` and `SIG_IGN`. 1 is a function like any other.
const DEFAULT: u32 = 0;
const IGNORE: u32 = -2i32 as u32;

/// `struct k_sigaction`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Action {
    handler: u32,
    flags: u64,
    restorer: u32,
    mask: u64,
}

impl Action {
    fn has(self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// The actions that the guest has set, by signal.
pub type Actions = BTreeMap<u32, Action>;

pub fn rt_sigaction(context: &mut Context, [signal, new, old, size, ..]: Words) -> Result<u64> {
    let signal = signal as u32;
    if size != 8 || !(1..=64).contains(&signal) {
        return Err(Errno::INVAL);
    }
    let new = optional::<Action>(context, new)?.map(|slot| slot.get());
    let old = optional::<Action>(context, old)?;

    let mut actions = lock(&context.data().process.actions);
    let inherited = if bit(signal) & FAULTS == 0 { install(signal, new)? } else { DEFAULT };
    let previous = match new {
        Some(new) => actions.insert(signal, new),
        None => actions.get(&signal).copied(),
    };
    if let Some(old) = old {
        old.set(previous.unwrap_or(Action { handler: inherited, ..Action::default() }));
    }
    Ok(0)
}

/// Tells the kernel of an action. Returns [`IGNORE`] if the signal was ignored, or else
/// [`DEFAULT`].
fn install(signal: u32, action: Option<Action>) -> Result<u32> {
    const KERNEL_FLAGS: u32 = SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESETHAND | SA_RESTART;
    // The kernel's `struct sigaction`. glibc's function would refuse the signals that musl uses.
    let new: Option<[usize; 4]> = action.map(|action| {
        let handler = match action.handler {
            DEFAULT => libc::SIG_DFL,
            IGNORE => libc::SIG_IGN,
            _ => interrupt::handler(signal),
        };
        let flags = action.flags as u32 & KERNEL_FLAGS | SA_SIGINFO | SA_RESTORER;
        [handler, flags as usize, interrupt::clathra_restorer as *const () as usize, usize::MAX]
    });
    let mut old = [0usize; 4];
    let new = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    let registers = [signal as usize, new as usize, old.as_mut_ptr() as usize, 8, 0, 0];
    // SAFETY: both pointers are to actions, and the handler is the bridge's own.
    Errno::check(unsafe { SyscallInstruction.call(nr::rt_sigaction, registers) })?;
    Ok(if old[0] == libc::SIG_IGN { IGNORE } else { DEFAULT })
}

/// Runs `spawn`, and undoes what starting a thread does to the guest's actions.
pub fn across_spawn<T>(context: &Context, spawn: impl FnOnce() -> T) -> T {
    let actions = lock(&context.data().process.actions);
    let spawned = spawn();
    let _ = install(SIGSETXID, Some(actions.get(&SIGSETXID).copied().unwrap_or_default()));
    spawned
}

/// Runs the handlers of this thread's signals. After one that jumps, its mask stays, as on Linux.
#[inline]
pub fn deliver(context: &mut Context) -> wasmtime::Result<()> {
    if interrupt::is_holding() { run_handlers(context) } else { Ok(()) }
}

#[cold]
fn run_handlers(context: &mut Context) -> wasmtime::Result<()> {
    while let Some(held) = interrupt::take(context) {
        let mut mask = held.mask;
        if let Some(action) = take_action(context, held.signal) {
            let own = if action.has(SA_NODEFER) { 0 } else { bit(held.signal) };
            let blocked = held.temporary_mask.unwrap_or(held.mask);
            interrupt::set_mask((blocked | action.mask | own) & BLOCKABLE);
            mask = signal_frame::call(context, action.handler, action.has(SA_ONSTACK), &held)?;
        }
        interrupt::set_mask(mask & BLOCKABLE);
    }
    Ok(())
}

/// The action for a signal that has come, unless its handler has been removed meanwhile.
fn take_action(context: &Context, signal: u32) -> Option<Action> {
    let mut actions = lock(&context.data().process.actions);
    let action = *actions.get(&signal)?;
    if action.has(SA_RESETHAND) {
        actions.remove(&signal);
    }
    (![DEFAULT, IGNORE].contains(&{ action.handler })).then_some(action)
}
