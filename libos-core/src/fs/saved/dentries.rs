//! Dentries in a checkpoint: how each [`Dentry`] is found again, or made again.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use serde::{Deserialize, Serialize};

use super::Contents;
use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, ErrorContext, Index, Loader, Saver, at, quoted};
use crate::exec;
use crate::fs::{AnonInode, Coherence, Dentry, File, Inode, tmpfs};
use crate::ipc::pipe;
use crate::process::Task;

#[derive(Serialize, Deserialize)]
pub enum SavedDentry {
    Path(Vec<u8>),
    /// In `/proc`, `/sys` or `/dev`, where what is gone is no reason to give up.
    PseudoPath(Vec<u8>),
    /// A tmpfs node that has no name. With no parent, `name` is its whole label.
    Unlisted {
        parent: Option<Index>,
        name: Vec<u8>,
        node: Index,
    },
    AnonInode {
        label: Vec<u8>,
        attributes: Attributes,
    },
    Pipe {
        label: Vec<u8>,
        attributes: Attributes,
    },
    Lost,
}

/// The metadata of a file that the kernel itself keeps.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Attributes {
    device: u64,
    /// 0 for any that is free.
    pub inode: u64,
    /// With the bits that tell its kind.
    mode: u32,
    links: u32,
    uid: u32,
    gid: u32,
    rdev: u64,
    times: [Timespec; 3],
}

impl Attributes {
    pub fn save(metadata: &Metadata) -> Self {
        let &Metadata { id: FileId { device, inode }, kind, mode, links, uid, gid, rdev, .. } =
            metadata;
        let times = [metadata.accessed, metadata.modified, metadata.changed];
        Self { device, inode, mode: kind.mode_bits() | mode, links, uid, gid, rdev, times }
    }

    pub fn restore(self) -> Metadata {
        let Self {
            device,
            inode,
            mode,
            links,
            uid,
            gid,
            rdev,
            times: [accessed, modified, changed],
        } = self;
        let blank = Metadata::new(FileId { device, inode }, FileKind::of_mode(mode), mode & 0o7777);
        Metadata { links, uid, gid, rdev, accessed, modified, changed, ..blank }
    }
}

impl Task {
    /// What is at `path` from the top of the view, whatever the permissions. No link is followed.
    pub fn find_again(&self, path: &[u8]) -> Result<Arc<Dentry>> {
        let top = self.kernel.mounts.lock().first().cloned().ok_or(Errno::NOENT)?;
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        names.try_fold(top, |directory, name| match name {
            b"." | b".." => Err(Errno::INVAL),
            _ => Ok(directory.child(self, name)?.0),
        })
    }
}

impl Saver<'_> {
    /// The path by which the restored sandbox is to find `dentry`, if there is one.
    pub fn path_of(&self, dentry: &Arc<Dentry>) -> Option<Vec<u8>> {
        let path = dentry.path_to(b"");
        let is_shown =
            dentry.is_directory() || self.migrated.as_ref().is_none_or(|it| it.shows(&path));
        let is_it = |found: Arc<Dentry>| found.inode.id() == dentry.inode.id();
        let is_there = || self.task.find_again(&path).is_ok_and(is_it);
        (is_shown && !exec::is_reserved(&path) && path.starts_with(b"/") && is_there())
            .then_some(path)
    }

    pub fn dentry(&mut self, dentry: &Arc<Dentry>) -> CheckpointResult<Index> {
        self.once(dentry, |it| &mut it.dentries, |saver| saver.describe(dentry))
    }

    fn describe(&mut self, dentry: &Arc<Dentry>) -> CheckpointResult<SavedDentry> {
        let is_replaced = || {
            dentry.mount.coherence == Coherence::Cached
                && Contents::of(self.task, &dentry.inode).is_some_and(|it| it.is_replaced(dentry))
        };
        if let Some(path) = self.path_of(dentry).filter(|_| !is_replaced()) {
            let is_pseudo = matches!(dentry.mount.file_system, "proc" | "sysfs" | "devtmpfs");
            return Ok(if is_pseudo {
                SavedDentry::PseudoPath(path)
            } else {
                SavedDentry::Path(path)
            });
        }
        let (inode, name) = (&*dentry.inode as &dyn Any, dentry.name().to_vec());
        let Ok(metadata) = dentry.inode.metadata() else { return Ok(SavedDentry::Lost) };
        let attributes = Attributes::save(&metadata);
        // A migrating process takes no tree along, only copies.
        let is_own = self.migrated.is_none() || dentry.parent().is_none();
        Ok(match dentry.kind {
            _ if inode.is::<AnonInode>() => SavedDentry::AnonInode { label: name, attributes },
            _ if pipe::saved::is_nameless(inode) => SavedDentry::Pipe { label: name, attributes },
            _ if is_own && let Some(node) = tmpfs::saved::save_node(self, &dentry.inode)? => {
                let mut above = core::iter::successors(dentry.parent(), |it| it.parent());
                let parent = above.find(|it| !it.is_removed()).map(|it| self.dentry(&it));
                SavedDentry::Unlisted { parent: parent.transpose()?, name, node }
            }
            FileKind::Regular | FileKind::Directory if dentry.mount.file_system != "proc" => {
                let name = [&dentry.path_to(b"")[..], b" (deleted)"].concat();
                let metadata = Metadata { id: dentry.inode.id(), ..metadata };
                SavedDentry::Unlisted { parent: None, name, node: self.copy_of(&metadata) }
            }
            _ => SavedDentry::Lost,
        })
    }
}

pub fn restore_dentries(loader: &mut Loader<'_>) -> CheckpointResult {
    for dentry_index in &loader.snapshot.dentries {
        let dentry = dentry_index.restore(loader);
        loader.fs.dentries.push(dentry);
    }
    loader.snapshot.mapped_files.iter().try_for_each(|fingerprint| fingerprint.check(loader))?;
    loader.snapshot.fingerprints.check(loader)
}

impl SavedDentry {
    fn restore(&self, loader: &Loader<'_>) -> CheckpointResult<Arc<Dentry>> {
        let nameless = |label: &[u8], inode: Arc<dyn Inode>| {
            Dentry::nameless(loader.task.kernel.anon_mount.clone(), label.into(), inode)
        };
        Ok(match self {
            Self::Path(path) | Self::PseudoPath(path) => loader
                .task
                .find_again(path)
                .with_context(|| format!("cannot find {}", quoted(path)))?,
            Self::Unlisted { parent, name, node } => {
                let inode = loader.nodes.inode(*node)?;
                match parent.and_then(|parent| loader.dentry(parent).ok()) {
                    Some(parent) => parent.unlisted(name, inode),
                    None => nameless(name, inode),
                }
            }
            Self::AnonInode { label, attributes } => {
                nameless(label, Arc::new(AnonInode::from(attributes.restore())))
            }
            Self::Pipe { label, attributes } => {
                nameless(label, pipe::saved::nameless(attributes.restore().into()))
            }
            Self::Lost => return Err(Errno::NOENT.into()),
        })
    }

    /// Whether a sandbox can be restored without it.
    pub(super) fn is_dispensable(&self) -> bool {
        matches!(self, Self::PseudoPath(_) | Self::Lost)
    }
}

impl Loader<'_> {
    pub fn dentry(&self, index: Index) -> CheckpointResult<Arc<Dentry>> {
        at(&self.fs.dentries, index)?.clone()
    }

    /// Opens a restored dentry, and neither makes nor empties anything.
    pub fn open(&self, dentry_index: Index, flags: OpenFlags) -> CheckpointResult<Arc<File>> {
        let dentry = self.dentry(dentry_index)?;
        let open = || {
            if flags.writable() && dentry.kind == FileKind::Regular {
                self.task.check_writable(&dentry, b"")?;
            }
            // A FIFO must not wait for its other end.
            let at_once = (flags - OpenFlags::TRUNC) | OpenFlags::NONBLOCK | OpenFlags::NOCTTY;
            let file = self.task.open_dentry(dentry.clone(), at_once)?;
            file.set_flags(OpenFlags::NONBLOCK, flags);
            Ok(file)
        };
        open().with_context(|| format!("cannot open {}", quoted(&dentry.path_to(b""))))
    }
}
