//! Gives a guest the `SIGPIPE` disposition that its process inherited.
//!
//! Rust's runtime ignores the signal before `main`, and forgets what it found. A constructor runs
//! earlier still.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    let inherited = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action.sa_sigaction
    };
    WAS_IGNORED.store(inherited == libc::SIG_IGN, Ordering::Relaxed);
}

/// Undoes what Rust's runtime did.
pub fn restore() {
    if !WAS_IGNORED.load(Ordering::Relaxed) {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    }
}
