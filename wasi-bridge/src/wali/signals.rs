//! `rt_sigaction` and `sigaltstack` for a wasm guest, and the running of its signal handlers.
//!
//! The kernel keeps masks, queues and default actions. The signals of faults stay the engine's,
//! since that is how a guest traps: a guest cannot block them, and its actions for them never
//! apply.

use std::collections::BTreeMap;
use std::{mem, ptr};

use libos_base::abi::{Errno, Result};
use linux_raw_sys::general::{
    MINSIGSTKSZ, SA_NOCLDSTOP, SA_NOCLDWAIT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART,
    SA_SIGINFO, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SS_DISABLE, SS_ONSTACK,
};
use wasmtime::{Store, UpdateDeadline, Val, format_err};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::interrupt::{self, Held, bit};
use super::{Context, Thread, Words, function, last_errno, lock, memory};
use crate::memory::{Address, Slot};

const FAULTS: u64 = bit(SIGSEGV) | bit(SIGBUS) | bit(SIGILL) | bit(SIGFPE);
pub const BLOCKABLE: u64 = !FAULTS;
/// The signals that the engine's C library keeps for itself.
pub const LIBRARY: [u32; 2] = [32, 33];

/// WALI's `SIG_DFL` and `SIG_IGN`. 1 is a function like any other.
const DEFAULT: u32 = 0;
const IGNORE: u32 = -2i32 as u32;

/// What LLVM lets a leaf function use below the stack pointer.
const RED_ZONE: u32 = 128;
/// An epoch that never comes.
const NEVER: u64 = u64::MAX / 2;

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

/// `stack_t`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Stack {
    start: Address,
    flags: u32,
    size: u32,
}

impl Stack {
    pub const DISABLED: Self = Self { start: 0, flags: SS_DISABLE, size: 0 };

    fn holds(self, pointer: Address) -> bool {
        pointer.wrapping_sub(self.start) < self.size
    }
}

pub fn rt_sigaction(context: &mut Context, [signal, new, old, size, ..]: Words) -> Result<u64> {
    let signal = signal as u32;
    if size != 8 || !(1..=64).contains(&signal) {
        return Err(Errno::INVAL);
    }
    let new = optional::<Action>(context, new)?.map(|slot| slot.get());
    let old = optional::<Action>(context, old)?;

    let mut actions = lock(&context.data().process.actions);
    let inherited =
        if bit(signal) & FAULTS == 0 { install(context, signal, new)? } else { DEFAULT };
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
fn install(context: &Context, signal: u32, action: Option<Action>) -> Result<u32> {
    const KERNEL_FLAGS: u32 = SA_NOCLDSTOP | SA_NOCLDWAIT | SA_RESETHAND | SA_RESTART;
    // SAFETY: all zeros is a valid `sigaction`.
    let [mut new, mut old]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    let new = action.map_or(ptr::null(), |action| {
        new.sa_flags = (action.flags as u32 & KERNEL_FLAGS | SA_SIGINFO) as i32;
        new.sa_sigaction = match action.handler {
            DEFAULT => libc::SIG_DFL,
            IGNORE => libc::SIG_IGN,
            _ => interrupt::handler(context.engine(), signal),
        };
        // SAFETY: the set is ours to fill.
        unsafe { libc::sigfillset(&mut new.sa_mask) };
        &raw const new
    });
    // SAFETY: the handler is the bridge's own, and the C library refuses the signals that it uses.
    if unsafe { libc::sigaction(signal as i32, new, &mut old) } != 0 {
        return Err(last_errno());
    }
    Ok(if old.sa_sigaction == libc::SIG_IGN { IGNORE } else { DEFAULT })
}

pub fn sigaltstack(context: &mut Context, [new, old, ..]: Words) -> Result<u64> {
    let new = optional::<Stack>(context, new)?.map(|slot| slot.get());
    let old = optional::<Stack>(context, old)?;
    let mut current = context.data().signal_stack;
    if stack_pointer(context).is_some_and(|pointer| current.holds(pointer)) {
        current.flags = SS_ONSTACK;
    }
    if let Some(new) = new {
        context.data_mut().signal_stack = match new.flags {
            _ if current.flags == SS_ONSTACK => return Err(Errno::PERM),
            SS_DISABLE => Stack::DISABLED,
            0 if new.size < MINSIGSTKSZ => return Err(Errno::NOMEM),
            0 => new,
            _ => return Err(Errno::INVAL),
        };
    }
    if let Some(old) = old {
        old.set(current);
    }
    Ok(0)
}

fn optional<T>(context: &Context, address: u64) -> Result<Option<Slot<T>>> {
    (address != 0).then(|| memory(context).slot(address as Address)).transpose()
}

/// Has a thread that only computes stop for its signals.
pub fn set_epoch_callback(store: &mut Store<Thread>) {
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|mut context| {
        // Wasmtime would trap if it met the deadline again inside this callback.
        context.set_epoch_deadline(NEVER);
        let delivered = deliver(&mut context)?;
        // Wasmtime counts from the epoch at our return, so after a signal, look once more.
        Ok(UpdateDeadline::Continue(if delivered { 0 } else { 1 }))
    });
}

/// Runs the handlers of this thread's signals, and says whether there were any.
#[inline]
pub fn deliver(context: &mut Context) -> wasmtime::Result<bool> {
    let mut delivered = false;
    while let Some(held) = interrupt::take() {
        if let Some(action) = take_action(context, held.signal) {
            let own = if action.has(SA_NODEFER) { 0 } else { bit(held.signal) };
            interrupt::set_mask((held.mask | action.mask | own) & BLOCKABLE);
            run_handler(context, action, &held)?;
        }
        interrupt::set_mask(held.mask);
        delivered = true;
    }
    Ok(delivered)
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

fn run_handler(context: &mut Context, action: Action, held: &Held) -> wasmtime::Result<()> {
    let signal = held.signal;
    let handler = function(context, action.handler)
        .map_err(|_| format_err!("the handler of signal {signal} is not a function"))?;

    let interrupted = stack_pointer(context);
    let mut frame = 0;
    if let Some(pointer) = interrupted {
        let stack = context.data().signal_stack;
        let top = if action.has(SA_ONSTACK) && stack.size != 0 && !stack.holds(pointer) {
            stack.start.wrapping_add(stack.size)
        } else {
            pointer.wrapping_sub(RED_ZONE)
        };
        frame = top.wrapping_sub(held.info.len() as u32) & !15;
        let info = memory(context).slot(frame);
        info.map_err(|_| format_err!("no stack is left for signal {signal}"))?.set(held.info);
        set_stack_pointer(context, frame)?;
    }

    let values = [signal, frame, 0].map(|value| Val::I32(value as i32));
    let count = handler.ty(&*context).params().len().min(values.len());
    handler.call(&mut *context, &values[..count], &mut [])?;
    interrupted.map_or(Ok(()), |pointer| set_stack_pointer(context, pointer))
}

fn stack_pointer(context: &mut Context) -> Option<Address> {
    Some(context.data().stack_pointer?.get(context).i32()? as Address)
}

fn set_stack_pointer(context: &mut Context, pointer: Address) -> wasmtime::Result<()> {
    let global = context.data().stack_pointer;
    global.map_or(Ok(()), |global| global.set(context, Val::I32(pointer as i32)))
}
