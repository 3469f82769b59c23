//! Descriptors that stand for counters, timers and signals.

use super::argument::only;
use crate::abi::Result;
use crate::abi::fs::{Fd, OpenFlags};
use crate::event::counter::Counter;
use crate::process::Task;

calls! {
    eventfd: Full,
    eventfd2: Full,
}

/// The flags that every such descriptor can be made with.
const FLAGS: OpenFlags = OpenFlags::CLOEXEC.union(OpenFlags::NONBLOCK);

fn eventfd(task: &Task, value: u32) -> Result<Fd> {
    eventfd2(task, value, 0)
}

fn eventfd2(task: &Task, value: u32, flags: u32) -> Result<Fd> {
    const SEMAPHORE: u32 = 1;
    let counter = Counter::new(value.into(), flags & SEMAPHORE != 0);
    let flags = only(OpenFlags::from_bits_retain(flags & !SEMAPHORE), FLAGS)?;
    task.install_anonymous("[eventfd]", counter, flags)
}
