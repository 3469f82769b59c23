//! Pseudo file systems, which store nothing and are declared as tables: `/proc`, `/sys` and `/dev`.
//!
//! A directory is a static list of [`Entry`]. An inode is made only when its name is looked up, so
//! mounting a tree costs one allocation. Each inode has a [`Subject`], which the numbered names on
//! its path have chosen: a process, a descriptor, a processor. Mounts must be `Volatile`.

mod entry;
mod text;

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

pub use entry::Entry;
use entry::{Name, Node};
use linux_raw_sys::general as linux;
pub use text::Text;
use text::TextFile;

use super::{FileOps, Found, Inode, Link};
use crate::Kernel;
use crate::abi::fs::{Access, Change, DirEntry, FileId, FileKind, Metadata, OpenFlags, StatFs};
use crate::abi::{Errno, Result};
use crate::process::{Credentials, Task};
use crate::sync::Mutex;
use crate::time::timestamp;

/// What a file is about. It holds numbers only, so that a cached name keeps nothing alive.
pub trait Subject: Copy + Default + Send + Sync + 'static {
    /// Fills in the metadata that depends on the subject.
    fn describe(self, _kernel: &Kernel, _file: &mut Metadata) {}
}

/// The number in the last numbered name of the path.
impl Subject for u32 {}

#[derive(Clone, Copy)]
pub enum Tree {
    Proc = 1,
    Sys,
    Dev,
    Pts,
    Attestation,
}

impl Tree {
    const ROOT: u64 = 1;

    /// Its `st_dev`. These follow the number that [`Kernel::new_file_id`] uses.
    pub const fn device(self) -> u64 {
        0xfff0_0000 + self as u64
    }

    pub fn file_system(self) -> StatFs {
        StatFs::empty(match self {
            Self::Proc => linux::PROC_SUPER_MAGIC,
            Self::Sys => linux::SYSFS_MAGIC,
            Self::Dev | Self::Attestation => linux::TMPFS_MAGIC,
            Self::Pts => linux::DEVPTS_SUPER_MAGIC,
        })
    }

    /// The inode of `top`, which is a directory.
    pub fn root<S: Subject>(self, kernel: &Arc<Kernel>, top: &'static Entry<S>) -> Arc<dyn Inode> {
        Synthetic::inode(kernel, self, top, S::default(), Self::ROOT)
    }

    pub fn is_root(self, file: FileId) -> bool {
        file == FileId { device: self.device(), inode: Self::ROOT }
    }
}

struct Synthetic<S: 'static> {
    kernel: Weak<Kernel>,
    tree: Tree,
    node: &'static Node<S>,
    subject: S,
    metadata: Mutex<Metadata>,
}

impl<S: Subject> Synthetic<S> {
    fn inode(
        kernel: &Arc<Kernel>,
        tree: Tree,
        entry: &'static Entry<S>,
        subject: S,
        inode: u64,
    ) -> Arc<dyn Inode> {
        let kind = match entry.node {
            Node::Directory(_) => FileKind::Directory,
            Node::Symlink(_) | Node::Link(_) => FileKind::Symlink,
            _ => FileKind::Regular,
        };
        let now = timestamp();
        let metadata = Mutex::new(Metadata {
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::new(FileId { device: tree.device(), inode }, kind, entry.mode)
        });
        let kernel = Arc::downgrade(kernel);
        Arc::new(Self { kernel, tree, node: &entry.node, subject, metadata })
    }

    fn entries(&self) -> Result<impl Iterator<Item = &'static Entry<S>>> {
        match self.node {
            Node::Directory(entries) => Ok(entries.iter().flat_map(Entry::expand)),
            _ => Err(Errno::NOTDIR),
        }
    }

    /// The file that `entry` has under `name`, if it has one.
    fn child(&self, task: &Task, entry: &'static Entry<S>, name: &[u8]) -> Option<Arc<dyn Inode>> {
        let subject = match entry.name {
            Name::Fixed(fixed) => (fixed.as_bytes() == name).then_some(self.subject)?,
            Name::Numbered { prefix, choose, .. } => {
                choose(task, self.subject, decimal(name.strip_prefix(prefix.as_bytes())?)?)?
            }
            Name::Listed { names, subject } => {
                subject(names(task).iter().position(|listed| listed == name)? as u32)
            }
        };
        if let Node::Foreign(find) = entry.node {
            return find(task, subject);
        }
        let inode = inode_number(self.id().inode, name);
        Some(Self::inode(&task.kernel, self.tree, entry, subject, inode))
    }
}

impl<S: Subject> Inode for Synthetic<S> {
    fn id(&self) -> FileId {
        self.metadata.lock().id
    }

    fn kind(&self) -> FileKind {
        self.metadata.lock().kind
    }

    fn metadata(&self) -> Result<Metadata> {
        let mut metadata = *self.metadata.lock();
        if let Some(kernel) = self.kernel.upgrade() {
            self.subject.describe(&kernel, &mut metadata);
        }
        Ok(metadata)
    }

    fn permit(&self, who: &Credentials, access: Access) -> Result {
        // A process whose files have become root's must still reach its own descriptors.
        if self.kind() == FileKind::Directory && !access.contains(Access::WRITE) {
            return Ok(());
        }
        who.permit(&self.metadata()?, access)
    }

    /// As on Linux, new times last only while the name is cached.
    fn change(&self, change: Change) -> Result {
        let Change::Times { .. } = change else { return Err(Errno::PERM) };
        self.metadata.lock().apply(change, timestamp());
        Ok(())
    }

    /// A shell opens with `O_TRUNC`, and there is nothing stored to cut.
    fn truncate(&self, _length: u64) -> Result {
        Ok(())
    }

    fn file_system(&self) -> Result<StatFs> {
        Ok(self.tree.file_system())
    }

    fn open(self: Arc<Self>, _task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        if flags.writable() && !matches!(self.node, Node::Setting(..)) {
            return Err(Errno::ACCES);
        }
        Ok(Box::new(TextFile::new(self.node, self.subject)))
    }

    fn read_link(&self, task: &Task) -> Result<Link> {
        match self.node {
            Node::Symlink(target) => Ok(Link::Path(target.as_bytes().to_vec())),
            Node::Link(follow) => follow(task, self.subject),
            _ => Err(Errno::INVAL),
        }
    }

    fn lookup(self: Arc<Self>, task: &Task, name: &[u8]) -> Result<Found> {
        let found = self.entries()?.find_map(|entry| self.child(task, entry, name));
        found.map(Found::from).ok_or(Errno::NOENT)
    }

    fn list(&self, task: &Task) -> Result<Vec<DirEntry>> {
        let mut listing = Vec::new();
        for entry in self.entries()? {
            let mut add = |name: Vec<u8>| {
                if let Some(child) = self.child(task, entry, &name) {
                    listing.push(DirEntry { name, inode: child.id().inode, kind: child.kind() });
                }
            };
            match entry.name {
                Name::Fixed(name) => add(name.into()),
                Name::Listed { names, .. } => names(task).into_iter().for_each(add),
                Name::Numbered { prefix, list, .. } => {
                    for number in list(task, self.subject)? {
                        add(format!("{prefix}{number}").into());
                    }
                }
            }
        }
        Ok(listing)
    }
}

/// The number that `digits` spell, if no shorter name spells it too.
fn decimal(digits: &[u8]) -> Option<u32> {
    let plain = matches!(digits, [b'0'] | [b'1'..=b'9', ..]);
    str::from_utf8(digits).ok().filter(|_| plain)?.parse().ok()
}

/// A hash of the path (FNV-1a), so that a file keeps its number with no table to remember it.
fn inode_number(directory: u64, name: &[u8]) -> u64 {
    let bytes = directory.to_le_bytes().into_iter().chain(name.iter().copied());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    // JavaScript holds an inode number in a double.
    (hash ^ hash >> 52) & ((1 << 52) - 1)
}
