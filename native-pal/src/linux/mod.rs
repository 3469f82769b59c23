//! The Linux PAL.
//!
//! A sandbox is a family of picoprocesses: clones of picoprocess 0, the zygote, which holds no
//! guest. They share one descriptor table, and one heap at one address, and so one kernel.

#[macro_use]
mod call;

mod boot;
mod directories;
mod heap;
mod layout;
mod memory;
mod migration;
mod monitor;
mod processor;
mod signals;
mod slots;
mod sockets;
mod spin;
mod stack;
mod streams;
mod thread;
mod vdso;
mod zygote;

pub use boot::main;

struct Linux;

impl libos_base::pal::Pal for Linux {
    fn migration(&self) -> Option<&dyn libos_base::pal::Migration> {
        Some(self)
    }
}
