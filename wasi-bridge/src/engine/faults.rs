//! A handler in front of Wasmtime's trap handler, so that `SIGSEGV` and its kin end a guest when
//! they are sent by `kill`.
//!
//! Wasmtime takes every such signal for a real fault. If that is no trap, it removes its handler
//! and returns, for the fault to come again. A signal that was sent does not come again: the guest
//! would live on, unable to trap.

use std::ffi::{c_int, c_void};
use std::mem;
use std::sync::OnceLock;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

/// The handlers that real faults go on to.
static HANDLERS: OnceLock<[(c_int, Option<Handler>); 4]> = OnceLock::new();

/// Steps in front of Wasmtime, which installs its handlers along with its first engine.
pub fn install() {
    HANDLERS.get_or_init(|| SIGNALS.map(|signal| (signal, intercept(signal))));
}

fn intercept(signal: c_int) -> Option<Handler> {
    // SAFETY: all zeros is a valid `sigaction`, and `SA_SIGINFO` gives the type of a handler.
    unsafe {
        let [mut new, mut old]: [libc::sigaction; 2] = mem::zeroed();
        new.sa_sigaction = dispatch as Handler as usize;
        new.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_ONSTACK;
        libc::sigaction(signal, &new, &mut old);
        (old.sa_flags & libc::SA_SIGINFO != 0)
            .then(|| mem::transmute::<usize, Handler>(old.sa_sigaction))
    }
}

extern "C" fn dispatch(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a `siginfo_t`.
    let is_real = unsafe { (*info).si_code } > 0;
    match HANDLERS.get().into_iter().flatten().find(|(handled, _)| *handled == signal) {
        Some((_, Some(handler))) if is_real => handler(signal, info, context),
        // SAFETY: the default action runs none of our code.
        _ => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
    }
}
