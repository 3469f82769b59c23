//! `flock`, and the commands of `fcntl` that lock.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;

use crate::abi::fs::{Fd, Whence};
use crate::abi::lock::{Extent, LockMode, LockRecord};
use crate::abi::{Errno, Result};
use crate::fs::locks::{Claim, Class};
use crate::fs::{File, Seeking};
use crate::guest::Ptr;
use crate::process::Task;

calls! {
    flock: Full,
}

fn flock(task: &Task, fd: Fd, operation: u32) -> Result {
    let mode = match operation & !linux::LOCK_NB {
        linux::LOCK_SH => Some(LockMode::Shared),
        linux::LOCK_EX => Some(LockMode::Exclusive),
        linux::LOCK_UN => None,
        _ => return Err(Errno::INVAL),
    };
    let file = task.file(fd)?;
    let claim = Claim { file: &file, class: Class::Whole, extent: Extent::WHOLE, process: None };
    // As on Linux, a conversion gives up the old lock first. A lock can only weaken without that.
    if mode.is_none()
        || (claim.held(task), mode) == (Some(LockMode::Shared), Some(LockMode::Exclusive))
    {
        claim.give_up(task);
    }
    mode.map_or(Ok(()), |mode| claim.take(task, mode, operation & linux::LOCK_NB == 0))
}

/// `F_GETLK`, `F_SETLK`, `F_SETLKW` and their `F_OFD_` forms, on `file`, which is at `fd`.
pub(super) fn lock_records(
    task: &Task,
    fd: Fd,
    file: &Arc<File>,
    command: u32,
    place: Ptr<LockRecord>,
) -> Result {
    let mut record = place.read()?;
    let is_posix = matches!(command, linux::F_GETLK | linux::F_SETLK | linux::F_SETLKW);
    let (extent, mode) = (record.extent(origin(file, &record)?)?, record.mode()?);
    if !is_posix && record.pid != 0 {
        return Err(Errno::INVAL);
    }
    let files = task.files();
    let claim =
        Claim { file, class: Class::Records, extent, process: is_posix.then_some(&files.locks) };
    match (command, mode) {
        (linux::F_GETLK | linux::F_OFD_GETLK, _) => {
            record.kind = linux::F_UNLCK as u16;
            place.write(&claim.test(task, mode.ok_or(Errno::INVAL)?)?.unwrap_or(record))
        }
        (_, None) => {
            claim.give_up(task);
            Ok(())
        }
        (_, Some(mode)) if !mode.suits(file.flags()) => Err(Errno::BADF),
        (_, Some(mode)) => {
            claim.take(task, mode, matches!(command, linux::F_SETLKW | linux::F_OFD_SETLKW))?;
            // Nothing would release the lock if another thread had closed the descriptor meanwhile.
            if is_posix && !files.get_any(fd).is_ok_and(|now| Arc::ptr_eq(&now, file)) {
                claim.give_up(task);
                return Err(Errno::BADF);
            }
            Ok(())
        }
    }
}

/// The offset that a record counts from.
fn origin(file: &File, record: &LockRecord) -> Result<u64> {
    match Whence::try_from(u32::from(record.whence))? {
        Whence::Start => Ok(0),
        Whence::Current if file.ops.seeking() == Seeking::Stream => Ok(0),
        Whence::Current => file.seek(0, Whence::Current),
        Whence::End => Ok(file.metadata()?.size),
        Whence::Data | Whence::Hole => Err(Errno::INVAL),
    }
}
