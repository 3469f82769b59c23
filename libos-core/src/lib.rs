//! Clathra's kernel: Linux semantics over a narrow platform abstraction layer.
//!
//! A sandbox has one [`Kernel`], whatever the number of its processes. All its state is on the
//! heap, which a PAL shares between the sandbox's address spaces. So no `static` holds any, and
//! nothing on the heap points into a stack.
//!
//! Locks are taken in this order, and a file is never dropped under any but the first:
//!
//! 1. a file's or a directory's, such as `File::position`
//! 2. `AddressSpace::map`
//! 3. `Kernel::processes`
//! 4. `Process::family`
//! 5. `Process::threads`
//! 6. a thread's, such as `Thread::attributes`
//! 7. `WaitQueue::entries`
#![no_std]
#![deny(unsafe_code)]
// Proving that the kernel is `Send` walks every type that it holds.
#![recursion_limit = "256"]

extern crate alloc;

pub mod sync;

mod checkpoint;
mod event;
mod exec;
mod fs;
mod futex;
mod guest;
mod ipc;
mod kernel;
mod machine;
mod memory;
mod net;
mod process;
mod shrink;
mod signal;
mod syscall;
mod time;
mod tty;
mod usage;
mod wait;

use libos_base::{abi, binfmt, engine, pal, policy, protected};

pub use self::exec::elf;
pub use self::fs::has_pseudo_file;
pub use self::kernel::Kernel;
pub use self::process::Embedded;
pub use self::syscall::{Support, codes, support};
