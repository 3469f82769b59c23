//! The Linux PAL.
//!
//! A sandbox is a family of picoprocesses: clones of picoprocess 0, the zygote, which holds no
//! guest. They share one descriptor table, and one heap at one address, and so one kernel.

#[macro_use]
mod call;

mod boot;
mod heap;
mod heap_cache;
mod layout;
mod memory;
mod migration;
mod monitor;
mod processor;
mod resident;
mod signals;
mod slots;
mod spin;
mod stack;
mod thread;
mod vdso;
mod zygote;

pub use boot::main;

/// The half of the PAL that runs guests. [`call::Io`] is the other.
struct Linux;
