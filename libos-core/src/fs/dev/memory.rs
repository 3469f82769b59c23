//! `/dev/null`, `zero`, `full` and the random devices, like Linux's `drivers/char/mem.c`.

use alloc::sync::Arc;

use linux_raw_sys::ioctl;

use crate::abi::fs::Whence;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Mappable, Seeking};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::machine;
use crate::process::Task;

/// What Linux says its pool holds once it is seeded, which the PAL's source always is.
pub const ENTROPY_BITS: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryDevice {
    Null,
    Zero,
    Full,
    Random,
}

impl FileOps for MemoryDevice {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Own
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if *self == Self::Null {
            return Ok(0);
        }
        let mut page = [0; 4096];
        let mut done = 0;
        while into.remaining() > 0 && (done == 0 || !io.task.interrupted()) {
            let part = &mut page[..into.remaining().min(4096)];
            if *self == Self::Random {
                machine().random(part);
            }
            match into.write(part) {
                Ok(count) => done += count,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    fn write(&self, _io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        if *self == Self::Full {
            return Err(Errno::NOSPC);
        }
        let count = from.remaining();
        from.skip(count);
        Ok(count)
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ioctl(&self, _task: &Task, request: u32, argument: u64) -> Result<u64> {
        match (self, request) {
            (Self::Random, ioctl::RNDGETENTCNT) => Ptr::new(argument).write(&ENTROPY_BITS),
            (Self::Random, _) => Err(Errno::INVAL),
            _ => Err(Errno::NOTTY),
        }?;
        Ok(0)
    }

    fn mappable(&self, _task: &Task, _shared_write: bool) -> Result<Mappable> {
        if *self == Self::Zero { Ok(Mappable::default()) } else { Err(Errno::NODEV) }
    }
}
