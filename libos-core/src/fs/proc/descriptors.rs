//! `/proc/PID/fd` and `fdinfo`, like Linux's `fs/proc/fd.c`.

use alloc::vec::Vec;

use super::Target;
use crate::abi::fs::{Fd, OpenFlags, Whence};
use crate::abi::{Errno, Result};
use crate::fs::Link;
use crate::fs::synthetic::Text;
use crate::process::Task;

pub fn list(task: &Task, target: Target) -> Result<Vec<u32>> {
    let open = target.inspect(task)?.map(|resources| resources.files.list());
    Ok(open.iter().flatten().map(|(fd, _)| fd.0 as u32).collect())
}

pub fn choose(task: &Task, mut target: Target, number: u32) -> Option<Target> {
    let fd = *target.fd.insert(Fd(number.try_into().ok()?));
    target.thread(&task.kernel).ok()?.resources()?.files.get_any(fd).ok()?;
    Some(target)
}

pub fn follow(task: &Task, target: Target) -> Result<Link> {
    let files = target.inspect_living(task)?.files;
    let file = target.fd.and_then(|fd| files.get_any(fd).ok()).ok_or(Errno::NOENT)?;
    Ok(Link::Jump(file.dentry.clone()))
}

pub fn describe(task: &Task, target: Target, text: &mut Text) -> Result {
    let (files, fd) = (target.inspect_living(task)?.files, target.fd.ok_or(Errno::NOENT)?);
    let file = files.get_any(fd).or(Err(Errno::NOENT))?;
    let mut flags = file.flags();
    flags.set(OpenFlags::CLOEXEC, files.close_on_exec(fd) == Ok(true));
    writeln!(text, "pos:\t{}", file.seek(0, Whence::Current).unwrap_or(0));
    writeln!(text, "flags:\t0{:o}", flags.bits());
    writeln!(text, "mnt_id:\t0");
    writeln!(text, "ino:\t{}", file.dentry.inode.id().inode);
    Ok(())
}
