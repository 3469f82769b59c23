//! The platform abstraction layer: all that the kernel needs from a host.
//!
//! Linux semantics belong above these traits. A PAL keeps no state for a sandbox but what its
//! handles stand for, so one PAL serves a whole program, and [`pal`] finds it.

mod attestation;
mod guest;
mod inotify;
mod memory;
mod migration;
mod net;
mod setup;
mod streams;
mod supervisor;
mod threads;

pub use attestation::*;
pub use guest::*;
pub use inotify::*;
pub use installed::{install, pal};
pub use memory::*;
pub use migration::*;
pub use net::*;
pub use setup::*;
pub use streams::*;
pub use supervisor::*;
pub use threads::*;

/// A host.
pub trait Pal:
    Streams
    + Directories
    + HostInotify
    + Sockets
    + Memory
    + Threads
    + Processor
    + Machine
    + Supervisor
    + Sync
{
    /// `None` unless the sandbox is protected from its host.
    fn attestation(&self) -> Option<&dyn Attestation> {
        None
    }

    /// `None` unless a sandbox can be moved.
    fn migration(&self) -> Option<&dyn Migration> {
        None
    }
}

/// The one `static` of the kernel. It is set before the first clone, so every copy agrees.
#[allow(unsafe_code)]
mod installed {
    use core::ptr;
    use core::sync::atomic::AtomicPtr;
    use core::sync::atomic::Ordering::{Acquire, Release};

    use super::Pal;

    static PAL: AtomicPtr<&'static dyn Pal> = AtomicPtr::new(ptr::null_mut());

    /// Names the host, before anything else in this crate is used.
    pub fn install(pal: &'static &'static dyn Pal) {
        PAL.store(ptr::from_ref(pal).cast_mut(), Release);
    }

    /// The host.
    #[inline]
    pub fn pal() -> &'static dyn Pal {
        // SAFETY: the pointer is null, or came from a `'static` reference in `install`.
        *unsafe { PAL.load(Acquire).as_ref() }.expect("no PAL is installed")
    }
}
