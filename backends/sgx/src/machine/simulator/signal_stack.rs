//! Sets a host thread up to run enclave code: its `sigaltstack`, and Syscall User Dispatch.

use std::cell::OnceCell;
use std::{io, mem, ptr};

use super::registers::Context;
use super::thread::{Bases, HOST, STACK, Thread};
use super::trap::Trap;
use super::{intercept, signals};
use crate::machine::Error;
use crate::machine::memory::{Mapping, PAGE};

/// Sets the calling thread up, if this is its first time.
pub fn with_thread<T>(
    work: impl FnOnce(&Thread, &mut Context) -> Result<T, Error>,
) -> Result<T, Error> {
    thread_local!(static OWN: OnceCell<SignalStack> = const { OnceCell::new() });
    OWN.with(|cell| {
        let own = match cell.get() {
            Some(own) => own,
            None => SignalStack::new().map(|own| cell.get_or_init(|| own))?,
        };
        // SAFETY: both are initialised and this thread's own, and `work` does not come back here.
        unsafe { work(&*own.thread, &mut *own.context) }
    })
}

/// A guard page, the alternate stack, the [`Thread`] and the [`Context`].
struct SignalStack {
    thread: *mut Thread,
    context: *mut Context,
    _memory: Mapping,
}

impl SignalStack {
    fn new() -> Result<Self, Error> {
        let context_at = (STACK + size_of::<Thread>()).next_multiple_of(align_of::<Context>());
        let memory = Mapping::stack(PAGE + (context_at + size_of::<Context>()) as u64)?;
        let bottom = memory.pointer().wrapping_byte_add(PAGE as usize);
        let own = Self {
            thread: bottom.wrapping_byte_add(STACK).cast(),
            // Zeros are a valid one.
            context: bottom.wrapping_byte_add(context_at).cast(),
            _memory: memory,
        };
        let stack = libc::stack_t { ss_sp: bottom, ss_flags: 0, ss_size: STACK };
        // SAFETY: all is within the mapping, and dropping `own` undoes it.
        let selector = unsafe {
            own.thread.write(Thread {
                selector: HOST.into(),
                interrupted: false.into(),
                host_bases: Bases::current(),
                host_stack: 0.into(),
                context: own.context.into(),
                trap: Trap::Signal.into(),
            });
            if libc::sigaltstack(&stack, ptr::null_mut()) != 0 {
                return Err(Error::host("set a signal stack")(io::Error::last_os_error()));
            }
            &raw const (*own.thread).selector
        };
        let restorer = signals::install_handler();
        signals::unblock();
        intercept::system_calls(Some((restorer, selector)))
            .map_err(Error::host("trap system calls"))?;
        Ok(own)
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // Neither can fail: the arguments are fixed, and the stack is not in use.
        let _ = intercept::system_calls(None);
        // SAFETY: zeros are a valid `stack_t`, and the call only takes the stack away.
        unsafe {
            let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..mem::zeroed() };
            libc::sigaltstack(&none, ptr::null_mut());
        }
    }
}
