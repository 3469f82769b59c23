//! Which standard streams were closed when this program started. By `main`, Rust's runtime has put
//! `/dev/null` in their place.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    for (descriptor, closed) in (0..).zip(&WAS_CLOSED) {
        // SAFETY: the call takes no pointer and changes nothing.
        closed.store(unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0, Relaxed);
    }
}

/// By descriptor.
pub fn closed_streams() -> [bool; 3] {
    WAS_CLOSED.each_ref().map(|closed| closed.load(Relaxed))
}
