//! `pipe` and `pipe2`.

use super::argument::only;
use crate::abi::Result;
use crate::abi::fs::{Fd, OpenFlags};
use crate::guest::Ptr;
use crate::ipc::pipe::create;
use crate::process::Task;

calls! {
    pipe: Full,
    pipe2: Full,
}

fn pipe(task: &Task, ends: Ptr<[Fd; 2]>) -> Result {
    pipe2(task, ends, OpenFlags::empty())
}

fn pipe2(task: &Task, ends: Ptr<[Fd; 2]>, flags: OpenFlags) -> Result {
    only(flags, OpenFlags::CLOEXEC | OpenFlags::NONBLOCK | OpenFlags::DIRECT)?;
    task.install_pair(create(task, flags)?, flags.contains(OpenFlags::CLOEXEC), ends)
}
