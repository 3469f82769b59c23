//! Open files of every kind, in a checkpoint.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Contents;
use crate::abi::fs::{DirEntry, FileKind, OpenFlags, Whence};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Index, Loader, MALFORMED, Saver, at};
use crate::fs::host::HostStream;
use crate::fs::locks::saved::Locks;
use crate::fs::sigio::saved::Owner;
use crate::fs::{self, AnonInode, FileOps, HostFile, Io, OpenDirectory, notify};
use crate::guest::{Sink, Source};
use crate::ipc::{mqueue, pipe};
use crate::pal::{Handle, Stdio};
use crate::process::Task;
use crate::{event, net, tty};

#[derive(Serialize, Deserialize)]
pub struct File {
    flags: u32,
    kind: Kind,
    locks: Locks,
    owner: Option<Owner>,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    /// It stays behind in the sandbox that its process leaves.
    Closed,
    /// The caller's standard stream with this number.
    Stream(usize),
    /// The handle with this index, from that sandbox, and the flags that the host has for it.
    PassedStream(Index, u32),
    PassedFile {
        handle: Index,
        position: u64,
    },
    At(Index, FileState),
}

/// What an open file holds, beside its dentry. Checkpoints name the variants by their order.
#[derive(Serialize, Deserialize)]
pub enum FileState {
    /// Opening the dentry makes it.
    Plain {
        position: u64,
    },
    /// With the names, inode numbers and modes that it has listed.
    Directory {
        position: u64,
        listing: Option<Vec<(Vec<u8>, u64, u32)>>,
    },
    Pipe(pipe::saved::End),
    Socket(Box<net::saved::Socket>),
    Event(event::saved::File),
    Inotify(notify::saved::Inotify),
    Queue(Index),
    Terminal(tty::saved::End),
}

/// A file that could not be opened again, such as that in `/proc` of a process which has ended.
struct StaleFile;

impl FileOps for StaleFile {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<fs::File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn read(&self, _: &mut Io<'_>, _: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::IO)
    }

    fn write(&self, _: &mut Io<'_>, _: &mut Source<'_>) -> Result<usize> {
        Err(Errno::IO)
    }
}

fn position(file: &fs::File) -> u64 {
    file.seek(0, Whence::Current).unwrap_or(0)
}

impl File {
    pub fn save(saver: &mut Saver<'_>, file: &Arc<fs::File>) -> CheckpointResult<Self> {
        let stream = saver.task.kernel.streams.lock().number_of(file);
        let kind = match stream {
            Some(number) => {
                saver.migrated.iter_mut().for_each(|migrated| migrated.streams[number] = true);
                Kind::Stream(number)
            }
            None if let Some(kind) = Kind::for_migration(saver, file)? => kind,
            None => file.ops.save(saver, file).and_then(|body| Kind::at(saver, file, body))?,
        };
        let is_whole = saver.migrated.is_none();
        Ok(Self {
            flags: file.flags().bits(),
            kind,
            locks: if is_whole { Locks::of_file(saver.task, file) } else { Locks::default() },
            owner: Owner::save(file),
        })
    }

    fn restore<'a>(
        &'a self,
        loader: &mut Loader<'a>,
        index: Index,
    ) -> CheckpointResult<Option<Arc<fs::File>>> {
        let (task, flags) = (loader.task, OpenFlags::from_bits_truncate(self.flags));
        let file = match &self.kind {
            Kind::Closed => return Ok(None),
            &Kind::Stream(number) => at(&loader.fs.streams, number)?.clone(),
            &Kind::PassedStream(handle, host_flags) => {
                let (handle, flags) =
                    (loader.passed(handle)?, OpenFlags::from_bits_truncate(host_flags));
                Some(loader.fs.host.standard_stream(task, Stdio { handle, flags })?)
            }
            &Kind::PassedFile { handle, position } => {
                let file = loader
                    .fs
                    .host
                    .passed_file(task, Stdio { handle: loader.passed(handle)?, flags })?;
                file.seek(position as i64, Whence::Start)?;
                Some(file)
            }
            &Kind::At(dentry_index, ref body) => {
                match body.restore(loader, index, dentry_index, flags) {
                    Err(_) if loader.is_split => return Ok(None),
                    Err(_) if at(&loader.snapshot.dentries, dentry_index)?.is_dispensable() => None,
                    file => Some(file?),
                }
            }
        };
        let stale =
            || fs::File::new(AnonInode::dentry(task, "[severed]"), Box::new(StaleFile), flags);
        let file = file.unwrap_or_else(stale);
        file.set_flags(OpenFlags::NONBLOCK | OpenFlags::ASYNC, flags);
        Ok(Some(file))
    }

    /// Does what needs the other files, or `task`, which holds this one.
    pub(super) fn link(
        &self,
        loader: &Loader<'_>,
        task: &Task,
        file: &Arc<fs::File>,
    ) -> CheckpointResult {
        self.locks.restore(task, file, None)?;
        if let Kind::At(_, FileState::Event(saved)) = &self.kind {
            saved.link(loader, task, file)?;
        }
        self.owner.iter().for_each(|owner| owner.restore(task, file));
        Ok(())
    }

    /// Called last, so that no watcher sees the restoring itself.
    pub(super) fn watch(&self, task: &Task, file: &fs::File) -> Result {
        if let Kind::At(_, FileState::Inotify(saved)) = &self.kind {
            saved.watch(task, file)
        } else {
            Ok(())
        }
    }
}

impl Kind {
    fn at(saver: &mut Saver<'_>, file: &fs::File, body: FileState) -> CheckpointResult<Self> {
        let (dentry, dentry_index) = (&file.dentry, saver.dentry(&file.dentry)?);
        let FileState::Plain { position } = body else { return Ok(Self::At(dentry_index, body)) };
        if file.flags().writable() {
            saver.check_no_write_is_lost(dentry_index, dentry)?;
        }
        let task = saver.task;
        let contents = Contents::of(task, &dentry.inode).or_else(|| Contents::of_open(task, file));
        if let Some(contents) = contents {
            saver.fill(dentry, &contents, 0..u64::MAX)?;
        }
        saver.note_open(dentry_index, file, position);
        Ok(Self::At(dentry_index, body))
    }

    /// What becomes of a file whose process migrates, unless it is saved as in any checkpoint.
    fn for_migration(
        saver: &mut Saver<'_>,
        file: &Arc<fs::File>,
    ) -> CheckpointResult<Option<Self>> {
        let is_shown = saver.path_of(&file.dentry).is_some();
        let Some(migrated) = &mut saver.migrated else { return Ok(None) };
        let socket = file.downcast::<net::Socket>();
        let is_terminal = tty::saved::is_terminal(file);
        let is_queue = file.downcast::<mqueue::OpenQueue>().is_some();
        if !migrated.is_named(file) {
            let is_refused =
                !is_shown && file.dentry.parent().is_some() && !migrated.is_copied(file);
            let is_hosts = !is_shown && file.downcast::<HostStream>().is_some();
            let is_shared = is_terminal || is_queue || socket.is_some_and(net::saved::stays_behind);
            let is_cut = |end| pipe::saved::is_fed_from_outside(end, &saver.task.files());
            let is_cut = file.downcast().is_some_and(is_cut);
            return Ok((is_refused || is_hosts || is_shared || is_cut).then_some(Self::Closed));
        }
        Ok(Some(match socket.map(net::saved::migration_mode) {
            None if let Some(own) = file.downcast::<HostFile>() => {
                Self::PassedFile { handle: migrated.pass(own.handle())?, position: position(file) }
            }
            None if let Some(own) = file.downcast::<HostStream>() => {
                Self::PassedStream(migrated.pass(&own.handle)?, own.flags.bits())
            }
            None if is_queue || file.dentry.is_directory() => return Err(Errno::INVAL.into()),
            None if !is_terminal && file.downcast::<pipe::End>().is_none() => return Ok(None),
            Some(net::saved::MigrationMode::None) => return Err(Errno::INVAL.into()),
            Some(net::saved::MigrationMode::Handle) => return Ok(None),
            _ => Self::PassedStream(migrated.relay(file)?, OpenFlags::RDWR.bits()),
        }))
    }
}

impl FileState {
    /// For a file with no state but its position, which opening its dentry again will restore.
    pub fn reopened(file: &fs::File) -> Self {
        Self::Plain { position: position(file) }
    }

    fn restore<'a>(
        &'a self,
        loader: &mut Loader<'a>,
        index: Index,
        dentry_index: Index,
        flags: OpenFlags,
    ) -> CheckpointResult<Arc<fs::File>> {
        let ops: Box<dyn FileOps> = match self {
            &Self::Plain { position } => {
                let file = loader.open(dentry_index, flags)?;
                if position > 0 {
                    file.seek(position as i64, Whence::Start)?;
                }
                return Ok(file);
            }
            Self::Directory { position, listing } => {
                let file = loader.open(dentry_index, flags)?;
                let entry = |(name, inode, mode): &(Vec<u8>, u64, u32)| DirEntry {
                    name: name.clone(),
                    inode: *inode,
                    kind: FileKind::of_mode(*mode),
                };
                let listing = listing.as_ref().map(|listing| listing.iter().map(entry).collect());
                file.downcast::<OpenDirectory>()
                    .ok_or(Errno::NOTDIR)?
                    .restore(listing, *position as usize);
                return Ok(file);
            }
            Self::Terminal(end) => return end.restore(loader, dentry_index, flags),
            Self::Pipe(end) => end.restore(loader, &loader.dentry(dentry_index)?, flags)?,
            Self::Socket(socket) => Box::new(socket.restore(loader, index)?),
            Self::Event(saved) => saved.restore(loader.task),
            Self::Inotify(saved) => Box::new(saved.restore(loader.task)?),
            &Self::Queue(queue) => Box::new(loader.queues.open(queue)?),
        };
        Ok(fs::File::new(loader.dentry(dentry_index)?, ops, flags))
    }
}

pub fn restore_files(loader: &mut Loader<'_>) -> CheckpointResult {
    for (index, record) in loader.snapshot.files.iter().enumerate() {
        let file = record.restore(loader, index)?;
        loader.fs.files.push(file);
    }
    loader.net.close_the_rest();
    Ok(())
}

impl Loader<'_> {
    /// `None` if it has stayed behind.
    pub fn file(&self, index: Index) -> Option<Arc<fs::File>> {
        self.fs.files.get(index)?.clone()
    }

    pub fn passed(&self, index: Index) -> Result<Handle> {
        self.fs.passed.lock().get_mut(index).and_then(Option::take).ok_or(MALFORMED)
    }
}
