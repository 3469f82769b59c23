//! Pipes and FIFOs in a checkpoint.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use serde::{Deserialize, Serialize};

use super::buffer::PIPE_BUF;
use super::inode::PipeInode;
use crate::abi::fs::OpenFlags;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Index, Loader, Saver, at, require};
use crate::fs::{AnonInode, Dentry, FdTable, FileOps, Inode};

#[derive(Serialize, Deserialize)]
pub struct Pipe {
    capacity: u32,
    /// Each says whether it is a packet.
    runs: Vec<(Vec<u8>, bool)>,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pipe: Index,
    /// It reads, and has yet to see a writer.
    is_early: bool,
}

#[derive(Default)]
pub struct Restored(BTreeMap<Index, Arc<super::Pipe>>);

pub fn is_nameless(inode: &dyn Any) -> bool {
    inode.is::<PipeInode>()
}

pub fn nameless(identity: AnonInode) -> Arc<dyn Inode> {
    Arc::new(PipeInode { identity, pipe: Arc::default() })
}

/// Whether `end` reads a pipe to which some file writes that is not in `table`. A process that left
/// with it would take the loss of that writer for the end of its input.
pub fn is_fed_from_outside(end: &super::End, table: &FdTable) -> bool {
    let writes = |it: &super::End| it.writes && Arc::ptr_eq(&it.pipe, &end.pipe);
    let own = table.list().into_iter().filter(|(_, file)| file.downcast().is_some_and(writes));
    let own: BTreeSet<_> = own.map(|(_, file)| Arc::as_ptr(&file)).collect();
    end.reads && end.pipe.state.lock().writers.open > own.len()
}

impl End {
    pub fn save(saver: &mut Saver<'_>, end: &super::End) -> CheckpointResult<Self> {
        let state = end.pipe.state.lock();
        let empty = Pipe { capacity: state.buffer.capacity() as u32, runs: Vec::new() };
        let pipe = saver.once(&end.pipe, |it| &mut it.pipes, |_| Ok(empty))?;
        // A migrating process takes along only what it could have read.
        let runs = &mut saver.snapshot.pipes[pipe].runs;
        if runs.is_empty() && (end.reads || saver.migrated.is_none()) {
            *runs = state.buffer.runs();
        }
        Ok(Self { pipe, is_early: end.writers_before == Some(state.writers.openings) })
    }

    pub fn restore(
        &self,
        loader: &mut Loader<'_>,
        dentry: &Arc<Dentry>,
        flags: OpenFlags,
    ) -> Result<Box<dyn FileOps>> {
        let pipe = match loader.pipes.0.get(&self.pipe) {
            Some(pipe) => pipe.clone(),
            None => at(&loader.snapshot.pipes, self.pipe)?.restore(loader, dentry)?,
        };
        let mut state = pipe.state.lock();
        let mut end = super::End::new(&pipe, &mut state, flags)?;
        end.writers_before = self.is_early.then_some(state.writers.openings);
        drop(state);
        loader.pipes.0.insert(self.pipe, pipe);
        Ok(Box::new(end))
    }
}

impl Pipe {
    /// Fills the pipe that is behind `dentry`.
    fn restore(&self, loader: &Loader<'_>, dentry: &Arc<Dentry>) -> Result<Arc<super::Pipe>> {
        let both = dentry.inode.clone().open(loader.task, OpenFlags::RDWR | OpenFlags::NONBLOCK)?;
        let end = (&*both as &dyn Any).downcast_ref::<super::End>();
        let pipe = end.map(|end| end.pipe.clone());
        both.release();
        let pipe = pipe.ok_or(Errno::NXIO)?;
        let mut state = pipe.state.lock();
        require(self.capacity as usize >= PIPE_BUF)?;
        // It may hold more than its capacity, which therefore counts only afterwards.
        state.buffer.set_capacity(usize::MAX / 2)?;
        for (bytes, is_packet) in &self.runs {
            match is_packet {
                true => state.buffer.write_packets(&mut bytes[..].into())?,
                false => state.buffer.force(bytes)?,
            };
        }
        let used = state.buffer.capacity() - state.buffer.room();
        state.buffer.set_capacity(used.max(self.capacity as usize))?;
        drop(state);
        Ok(pipe)
    }
}
