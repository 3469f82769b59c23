//! Regular tmpfs files, and the `memfd` seals that limit how one may change.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;

use super::Store;
use super::contents::Contents;
use super::node::Node;
use crate::abi::fs::{OpenFlags, Whence};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Mappable, Seeking};
use crate::guest::{Sink, Source};
use crate::process::Task;
use crate::sync::Mutex;

bitflags::bitflags! {
    /// `F_SEAL_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Seals: u32 {
        const SEAL = linux::F_SEAL_SEAL;
        const SHRINK = linux::F_SEAL_SHRINK;
        const GROW = linux::F_SEAL_GROW;
        const WRITE = linux::F_SEAL_WRITE;
        const FUTURE_WRITE = linux::F_SEAL_FUTURE_WRITE;
        const EXEC = linux::F_SEAL_EXEC;
    }
}

impl Seals {
    const ANY_WRITE: Self = Self::WRITE.union(Self::FUTURE_WRITE);

    /// Refuses what any of `seals` forbids.
    pub fn check_absent(self, seals: Self) -> Result {
        if self.intersects(seals) { Err(Errno::PERM) } else { Ok(()) }
    }
}

pub struct Regular {
    pub contents: Contents,
    pub seals: Seals,
    /// Each shared mapping that can write holds a reference.
    writers: Arc<()>,
}

impl Regular {
    pub fn new(store: Arc<Store>) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|this| {
            let contents = Contents::new(store, this.clone());
            Mutex::new(Self { contents, seals: Seals::SEAL, writers: Arc::new(()) })
        })
    }

    pub fn resize(&mut self, length: u64) -> Result {
        self.may_reach(length)?;
        if length < self.contents.size() {
            self.seals.check_absent(Seals::SHRINK)?;
        }
        self.contents.resize(length)
    }

    fn add_seals(&mut self, mut seals: Seals, mode: u32) -> Result {
        if !Seals::all().contains(seals) {
            return Err(Errno::INVAL);
        }
        self.seals.check_absent(Seals::SEAL)?;
        // A file that stays executable must stay as it is.
        if seals.contains(Seals::EXEC) && mode & 0o111 != 0 {
            seals |= Seals::SHRINK | Seals::GROW | Seals::ANY_WRITE;
        }
        if (seals - self.seals).contains(Seals::WRITE) && Arc::strong_count(&self.writers) > 1 {
            return Err(Errno::BUSY);
        }
        self.seals |= seals;
        Ok(())
    }

    fn allocate(&mut self, mode: u32, start: u64, end: u64) -> Result {
        const PUNCH_HOLE: u32 = linux::FALLOC_FL_PUNCH_HOLE | linux::FALLOC_FL_KEEP_SIZE;
        match mode {
            PUNCH_HOLE => {
                self.seals.check_absent(Seals::ANY_WRITE)?;
                self.contents.punch_hole(start, end)
            }
            0 | linux::FALLOC_FL_KEEP_SIZE => {
                self.may_reach(end)?;
                self.contents.reserve(start, end)?;
                if mode == 0 && end > self.contents.size() { self.resize(end) } else { Ok(()) }
            }
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    fn may_reach(&self, end: u64) -> Result {
        if end > self.contents.size() { self.seals.check_absent(Seals::GROW) } else { Ok(()) }
    }
}

/// A regular file that is open.
pub struct OpenRegular {
    pub(super) node: Arc<Node>,
    pub(super) file: Arc<Mutex<Regular>>,
    pub(super) writable: bool,
}

impl FileOps for OpenRegular {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let count = self.file.lock().contents.read(io.offset.unwrap_or(0), into)?;
        if !io.flags.contains(OpenFlags::NOATIME) {
            self.node.accessed();
        }
        Ok(count)
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        if from.remaining() == 0 {
            return Ok(0);
        }
        let mut file = self.file.lock();
        if io.flags.contains(OpenFlags::APPEND) {
            io.offset = Some(file.contents.size());
        }
        let offset = io.offset.unwrap_or(0);
        file.seals.check_absent(Seals::ANY_WRITE)?;
        file.may_reach(offset.saturating_add(from.remaining() as u64))?;
        let count = file.contents.write(offset, from)?;
        self.node.modified();
        Ok(count)
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let contents = &self.file.lock().contents;
        match whence {
            Whence::End => contents.size().checked_add_signed(offset).ok_or(Errno::INVAL),
            _ => contents.find(offset, whence),
        }
    }

    fn mappable(&self, _: &Task, shared_write: bool) -> Result<Mappable> {
        let mut file = self.file.lock();
        let sealed = file.seals.intersects(Seals::ANY_WRITE);
        let object = file.contents.object()?;
        let writer = (shared_write && !sealed).then(|| file.writers.clone());
        let guard = Some(Arc::new((object.clone(), writer)) as _);
        Ok(Mappable { handle: Some(object), sealed, guard, pager: None })
    }

    fn fcntl(&self, _: &Task, command: u32, argument: u64) -> Option<Result<u64>> {
        Some(match command {
            linux::F_GET_SEALS => Ok(self.file.lock().seals.bits().into()),
            linux::F_ADD_SEALS if !self.writable => Err(Errno::PERM),
            linux::F_ADD_SEALS => {
                let (seals, mode) =
                    (Seals::from_bits_retain(argument as u32), self.node.metadata.lock().mode);
                self.file.lock().add_seals(seals, mode).map(|()| 0)
            }
            _ => return None,
        })
    }

    fn allocate(&self, mode: u32, offset: u64, length: u64) -> Result {
        self.file.lock().allocate(mode, offset, offset + length)?;
        self.node.modified();
        Ok(())
    }

    fn sync(&self, _: bool) -> Result {
        Ok(())
    }
}
