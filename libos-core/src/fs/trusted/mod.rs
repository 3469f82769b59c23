//! Trusted mounts: host files that a manifest has pinned.
//!
//! Names, kinds, permissions, sizes and links come from the index. The host supplies only a file's
//! bytes, which are checked, and its times, which are not. A bundle is an index that has the bytes
//! and the times too.

mod file;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use linux_raw_sys::general::SQUASHFS_MAGIC;

use self::file::Contents;
pub use self::file::OpenFile;
use super::{FileOps, Found, Inode, Link};
use crate::Kernel;
use crate::abi::fs::{DirEntry, FileId, FileKind, Metadata, OpenFlags, StatFs};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::pal::{Handle, HostRoot, host_io};
use crate::policy::User;
use crate::process::Task;
use crate::protected::index::{self, Entry, Listing, Numbered};
use crate::protected::{Digest, bundle};
use crate::sync::Mutex;

/// What the files of one mount have in common.
struct Volume {
    index: Arc<Handle>,
    is_bundle: bool,
    /// A bundle's directory of compiled wasm.
    code: Option<Entry>,
    device: u64,
    owner: User,
    /// Files that were mapped lately, and whose checked pages stay for the next process.
    kept: Mutex<VecDeque<Arc<Contents>>>,
}

struct Node {
    volume: Arc<Volume>,
    entry: Entry,
    metadata: Metadata,
    /// The host directory that should hold it, if there is one, and its name there.
    holder: Option<Arc<Handle>>,
    name: Box<[u8]>,
    directory: Mutex<Option<Arc<Directory>>>,
    contents: Mutex<Weak<Contents>>,
}

struct Directory {
    listing: Listing,
    handle: Option<Arc<Handle>>,
}

/// The top of the tree at `files`, if `pin` vouches for a tree in `index`.
pub fn root(
    kernel: &Kernel,
    files: HostRoot,
    index: HostRoot,
    pin: &Digest,
) -> Result<Arc<dyn Inode>> {
    let index = index.open_file(OpenFlags::RDONLY)?;
    let top = index::root(&index, pin)?;
    let volume = Arc::new(Volume::new(kernel, index));
    let name = files.file.as_deref().unwrap_or(b".");
    Ok(Node::new(&volume, top, Some(Arc::new(files.directory)), name))
}

/// The tree `top` in the bundle `file`, whose compiled wasm is in the directory `code`.
pub fn packed(
    kernel: &Kernel,
    file: HostRoot,
    top: Numbered,
    code: Option<Entry>,
) -> Result<Arc<dyn Inode>> {
    let volume = Volume::new(kernel, file.open_file(OpenFlags::RDONLY)?);
    Ok(Node::new(&Arc::new(Volume { is_bundle: true, code, ..volume }), top, None, b""))
}

impl Volume {
    fn new(kernel: &Kernel, index: Handle) -> Self {
        let (device, owner) = (kernel.tmpfs.new_device(), kernel.config.policy.user);
        let (index, kept) = (Arc::new(index), Mutex::default());
        Self { index, is_bundle: false, code: None, device, owner, kept }
    }

    fn compiled_code(self: &Arc<Self>, module: &Entry) -> Result<Arc<dyn Inode>> {
        let (directory, name) = (self.code.ok_or(Errno::NOENT)?, bundle::code_name(module));
        match bundle::child(&*self.index, &directory, name.as_bytes())? {
            code if code.entry.kind() == FileKind::Regular => Ok(Node::new(self, code, None, b"")),
            _ => Err(Errno::NOENT),
        }
    }
}

impl Node {
    fn new(
        volume: &Arc<Volume>,
        Numbered { entry, number, time }: Numbered,
        holder: Option<Arc<Handle>>,
        name: &[u8],
    ) -> Arc<Self> {
        // Caches such as Python's are judged by their source's time, which a copy may not keep.
        let on_host = holder.as_ref().and_then(|holder| host_io().metadata(holder, name).ok());
        let listed = time.map(|seconds| Timespec { seconds, nanos: 0 });
        let time = listed.or(on_host.map(|file| file.modified)).unwrap_or_default();
        let id = FileId { device: volume.device, inode: number };
        let metadata = Metadata {
            uid: volume.owner.uid,
            gid: volume.owner.gid,
            size: entry.size(),
            blocks: entry.size().div_ceil(512),
            accessed: time,
            modified: time,
            changed: time,
            ..Metadata::new(id, entry.kind(), entry.permissions())
        };
        let (volume, (directory, contents)) = (volume.clone(), Default::default());
        Arc::new(Self { volume, entry, metadata, holder, name: name.into(), directory, contents })
    }

    /// `None` if the host has lost the file.
    fn open_on_host(&self, flags: OpenFlags) -> Result<Option<Handle>> {
        let Some(holder) = &self.holder else { return Ok(None) };
        match host_io().open(holder, &self.name, flags, 0) {
            Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(error),
            outcome => Ok(outcome.ok()),
        }
    }

    fn directory(&self) -> Result<Arc<Directory>> {
        let mut known = self.directory.lock();
        if let Some(directory) = &*known {
            return Ok(directory.clone());
        }
        if self.kind() != FileKind::Directory {
            return Err(Errno::NOTDIR);
        }
        let listing = self.entry.listing(&*self.volume.index)?;
        let handle = self.open_on_host(OpenFlags::PATH | OpenFlags::DIRECTORY)?.map(Arc::new);
        Ok(known.insert(Arc::new(Directory { listing, handle })).clone())
    }
}

impl Inode for Node {
    fn id(&self) -> FileId {
        self.metadata.id
    }

    fn kind(&self) -> FileKind {
        self.metadata.kind
    }

    fn metadata(&self) -> Result<Metadata> {
        Ok(self.metadata)
    }

    fn file_system(&self) -> Result<StatFs> {
        Ok(StatFs { id: self.volume.device, ..StatFs::empty(SQUASHFS_MAGIC) })
    }

    fn open(self: Arc<Self>, _: &Task, _: OpenFlags) -> Result<Box<dyn FileOps>> {
        let mut known = self.contents.lock();
        let contents = match known.upgrade() {
            Some(contents) => contents,
            None if self.volume.is_bundle => {
                let (bundle, start) = (self.volume.index.clone(), bundle::start_of(&self.entry)?);
                Contents::new(&self.volume, self.entry, bundle, start)
            }
            None => {
                // If a FIFO has taken the file's place, the open must not wait.
                let handle = self.open_on_host(OpenFlags::NONBLOCK)?.ok_or(Errno::IO)?;
                Contents::new(&self.volume, self.entry, Arc::new(handle), 0)
            }
        };
        *known = Arc::downgrade(&contents);
        Ok(Box::new(OpenFile::new(contents)))
    }

    fn shrink(&self) {
        let kept = core::mem::take(&mut *self.volume.kept.lock());
        drop(kept);
    }

    fn read_link(&self, _: &Task) -> Result<Link> {
        self.entry.text(&*self.volume.index).map(Link::Path)
    }

    fn lookup(self: Arc<Self>, _: &Task, name: &[u8]) -> Result<Found> {
        let directory = self.directory()?;
        let child = *directory.listing.get(name).ok_or(Errno::NOENT)?;
        let node = Self::new(&self.volume, child, directory.handle.clone(), name);
        Ok(Found { metadata: Some(node.metadata), inode: node })
    }

    fn list(&self, _: &Task) -> Result<Vec<DirEntry>> {
        let directory = self.directory()?;
        let entries = directory.listing.iter().map(|(name, child)| DirEntry {
            name: name.to_vec(),
            inode: child.number,
            kind: child.entry.kind(),
        });
        Ok(entries.collect())
    }
}
