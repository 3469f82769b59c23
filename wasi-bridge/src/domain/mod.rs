//! Domains: wasm modules that a program calls as libraries, and that get only what they are given.
//!
//! A process loads its domains once, as a `Set`. Each calling thread has a `Session`, with an
//! instance of each domain that it has called. So no call takes a lock, and all that a call touches
//! belongs to one thread.

mod buffers;
pub(crate) mod code;
mod confined;
mod control;
mod ctx;
mod embedded;
mod epoch;
mod fault;
mod group;
mod imports;
pub(crate) mod program;
mod proxy;
mod session;
mod set;
mod signature;
mod sockets;
mod store;

pub use embedded::{Embedded, Function, Value};
pub use fault::Fault;
pub(crate) use imports::provides;
#[cfg(feature = "engine")]
pub(crate) use {
    ctx::{DomainCtx, DomainView},
    session::Session,
    set::{Revocations, Set, Target},
};
