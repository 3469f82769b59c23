//! An open regular file of a store.

use alloc::sync::Arc;
use core::ops::Range;

use linux_raw_sys::general::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE};

use super::State;
use super::mapping::Mapping;
use super::node::Node;
use crate::abi::fs::{OpenFlags, Whence};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::page_cache::CHUNK;
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Inode, Io, Mappable, Seeking};
use crate::guest::{Sink, Source};
use crate::pal::host_io;
use crate::process::Task;
use crate::protected::BLOCK_SIZE;

const PUNCH_HOLE: u32 = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

pub struct OpenFile(pub Arc<Node>);

impl OpenFile {
    /// Gives storage to the holes in `range`, a little at a time so that other calls can run.
    fn set_aside(&self, mut range: Range<u64>) -> Result {
        let inode = self.0.number;
        let held = self.0.with(|State { store, .. }| {
            store.metadata(inode).map(|file| file.blocks * 512 + store.reusable_bytes())
        })?;
        // What plainly cannot fit must not fill the host first. Some hosts give no figures.
        if let Some(missing @ 1..) = (range.end - range.start).checked_sub(held)
            && let Ok(host) = self.0.file_system()
            && host.blocks > 0
            && missing > host.free_blocks.saturating_mul(host.block_size.max(host.fragment_size))
        {
            return Err(Errno::NOSPC);
        }
        while !range.is_empty() {
            range.start = self.0.with(|state| state.store.allocate(inode, range.clone()))?;
        }
        Ok(())
    }
}

impl FileOps for OpenFile {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        self.0.with(|state| state.read(self.0.number, io.offset.unwrap_or(0), into))
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let inode = self.0.number;
        self.0.with(|state| {
            if io.flags.contains(OpenFlags::APPEND) && from.remaining() > 0 {
                io.offset = Some(state.store.metadata(inode)?.size);
            }
            let (start, mut done) = (io.offset.unwrap_or(0), 0);
            while from.remaining() > 0 {
                match state.write_some(inode, start + done as u64, from) {
                    Ok(count) => done += count,
                    Err(error) if done == 0 => return Err(error),
                    Err(_) => break,
                }
            }
            if io.flags.contains(OpenFlags::DSYNC) {
                state.store.sync()?;
            }
            Ok(done)
        })
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let inode = self.0.number;
        self.0.with(|state| {
            let size = state.store.metadata(inode)?.size;
            if whence == Whence::End {
                return size.checked_add_signed(offset).ok_or(Errno::INVAL);
            }
            state.write_back(inode)?;
            let found = state.store.skip(inode, offset as u64..size, whence == Whence::Hole)?;
            let judged = if whence == Whence::Hole { offset as u64 } else { found };
            if judged < size { Ok(found) } else { Err(Errno::NXIO) }
        })
    }

    fn mappable(&self, _: &Task, _shared_write: bool) -> Result<Mappable> {
        let (handle, mapping) = Mapping::new(&self.0)?;
        Ok(Mappable { handle: Some(handle), pager: Some(Arc::new(mapping)), ..Mappable::default() })
    }

    fn allocate(&self, mode: u32, offset: u64, length: u64) -> Result {
        let (inode, end) = (self.0.number, offset + length);
        match mode {
            0 | FALLOC_FL_KEEP_SIZE => self.set_aside(offset..end)?,
            PUNCH_HOLE => {}
            _ => return Err(Errno::OPNOTSUPP),
        }
        self.0.with(|state| match mode {
            0 if end > state.store.metadata(inode)?.size => state.resize(inode, end),
            PUNCH_HOLE => {
                state.store.punch(inode, offset..end)?;
                let mapped = state.mapped.get(&inode);
                mapped.map_or(Ok(()), |it| host_io().allocate(it.memory(), mode, offset, length))
            }
            _ => Ok(()),
        })
    }

    fn sync(&self, _data_only: bool) -> Result {
        self.0.with(|state| state.sync(self.0.number))
    }
}

impl State {
    pub(super) fn resize(&mut self, inode: u64, size: u64) -> Result {
        self.store.resize(inode, size)?;
        self.mapped.get(&inode).map_or(Ok(()), |mapped| host_io().set_length(mapped.memory(), size))
    }

    fn read(&mut self, inode: u64, start: u64, into: &mut Sink<'_>) -> Result<usize> {
        self.buffer.resize(CHUNK, 0);
        let mut done = 0;
        while into.remaining() > 0 {
            let offset = start + done as u64;
            let room = &mut self.buffer[..step(offset, into.remaining())];
            // A damaged block fails the whole call, as a short count would pass for the file's end.
            let count = self.store.read(inode, offset, room)?;
            if let Some(mapped) = self.mapped.get(&inode) {
                mapped.overlay(offset, &mut room[..count])?;
            }
            let given = match into.write(&room[..count]) {
                Err(error) if done == 0 => return Err(error),
                given => given.unwrap_or(0),
            };
            done += given;
            if given < room.len() {
                break;
            }
        }
        Ok(done)
    }

    fn write_some(&mut self, inode: u64, offset: u64, from: &mut Source<'_>) -> Result<usize> {
        self.buffer.resize(CHUNK, 0);
        let taken = from.clone().read(&mut self.buffer[..step(offset, from.remaining())])?;
        let count = self.store.write(inode, offset, &self.buffer[..taken])?;
        from.skip(count);
        if let Some(mapped) = self.mapped.get(&inode) {
            mapped.update(offset, &self.buffer[..count], self.store.metadata(inode)?.size)?;
        }
        Ok(count)
    }
}

/// How much of a transfer to do next, so that the rest is aligned. One that covers no whole block
/// is done at once, and so takes one record of the journal.
fn step(offset: u64, wanted: usize) -> usize {
    match offset as usize % BLOCK_SIZE {
        0 => wanted.min(CHUNK - offset as usize % CHUNK),
        within if within + wanted < 2 * BLOCK_SIZE => wanted,
        within => BLOCK_SIZE - within,
    }
}
