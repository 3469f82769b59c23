//! The platform abstraction layer: all that the kernel needs from a host.
//!
//! It has two halves. [`HostIo`] is the host's files, sockets and supervisor. [`Machine`] runs
//! guests: their memory, their threads and the processor. A kernel needs both, and a process that
//! only does I/O for an enclave implements only the first.
//!
//! Linux semantics belong above these traits. A PAL keeps no state for a sandbox but what its
//! handles stand for, so one PAL serves a whole program, and [`host_io`] and [`machine()`] find it.
//!
//! Safe code can neither close a descriptor that it does not own, nor have an address of its
//! choice written:
//!
//! ```compile_fail,E0133
//! # use libos_base::pal::*;
//! drop(Handle::from_raw(RawHandle(1)));
//! ```
//!
//! ```compile_fail,E0133
//! # use libos_base::pal::*;
//! host_io().close(RawHandle(1));
//! ```
//!
//! ```compile_fail,E0133
//! # use libos_base::pal::*;
//! machine().write_guest(0x1000, b"x");
//! ```
//!
//! ```compile_fail,E0133
//! # use libos_base::pal::*;
//! Output::Guest(GuestSpans::new(&[Span { address: 0x1000, length: 1 }]));
//! ```
#![allow(unsafe_code)]

mod attestation;
mod buffers;
mod directories;
mod handle;
mod inotify;
mod installed;
mod machine;
mod memory;
mod migration;
mod net;
mod processor;
mod setup;
mod streams;
mod supervisor;
mod threads;

pub use attestation::*;
pub use buffers::*;
pub use directories::*;
pub use handle::*;
pub use inotify::*;
pub use installed::*;
pub use machine::*;
pub use memory::*;
pub use migration::*;
pub use net::*;
pub use processor::*;
pub use setup::*;
pub use streams::*;
pub use supervisor::*;
pub use threads::*;
