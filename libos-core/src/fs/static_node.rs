//! Static nodes, which the policy itself puts in the view: links, texts, outlines of host files,
//! and the directories that lead to mounts.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::TMPFS_MAGIC;

use super::{FileOps, Found, Inode, Io, Link, Mappable, Seeking, seek_without_holes};
use crate::Kernel;
use crate::abi::fs::{DirEntry, FileId, FileKind, Metadata, OpenFlags, StatFs, Whence};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::File;
use crate::fs::saved::FileState;
use crate::guest::Sink;
use crate::pal::{Input, Position, host_io};
use crate::policy::{Outline, User};
use crate::process::Task;
use crate::time::timestamp;

/// A file that never changes. A directory is empty but for what is attached in it.
pub struct StaticNode {
    metadata: Metadata,
    /// An outline has none, and cannot be opened.
    contents: Option<Vec<u8>>,
    names: Vec<DirEntry>,
}

impl StaticNode {
    pub fn directory(kernel: &Kernel) -> Arc<dyn Inode> {
        Self::inode(kernel, FileKind::Directory, 0o755, b"")
    }

    pub fn symlink(kernel: &Kernel, target: &[u8]) -> Arc<dyn Inode> {
        Self::inode(kernel, FileKind::Symlink, 0o777, target)
    }

    pub fn text(kernel: &Kernel, text: &[u8]) -> Arc<dyn Inode> {
        Self::inode(kernel, FileKind::Regular, 0o644, text)
    }

    pub fn outline(kernel: &Kernel, outline: &Outline) -> Arc<dyn Inode> {
        let &Outline { mode, is_users, size, modified, ref names } = outline;
        let User { uid, gid } = if is_users { kernel.config.policy.user } else { User::default() };
        let metadata = Metadata {
            uid,
            gid,
            size,
            blocks: size.div_ceil(512),
            accessed: modified,
            modified,
            changed: modified,
            ..Metadata::new(kernel.new_file_id(), FileKind::of_mode(mode), mode & 0o7777)
        };
        let names = names.iter().map(|(name, mode)| DirEntry {
            name: name.clone(),
            inode: kernel.new_file_id().inode,
            kind: FileKind::of_mode(*mode),
        });
        Arc::new(Self { metadata, contents: None, names: names.collect() })
    }

    fn contents(&self) -> Result<&[u8]> {
        self.contents.as_deref().ok_or(Errno::ACCES)
    }

    fn inode(kernel: &Kernel, kind: FileKind, mode: u32, contents: &[u8]) -> Arc<dyn Inode> {
        let now = timestamp();
        let metadata = Metadata {
            size: contents.len() as u64,
            blocks: contents.len().div_ceil(512) as u64,
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::new(kernel.new_file_id(), kind, mode)
        };
        Arc::new(Self { metadata, contents: Some(contents.into()), names: Vec::new() })
    }
}

impl Inode for StaticNode {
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
        Ok(StatFs::empty(TMPFS_MAGIC))
    }

    fn open(self: Arc<Self>, _: &Task, _: OpenFlags) -> Result<Box<dyn FileOps>> {
        self.contents()?;
        Ok(Box::new(Text(self)))
    }

    fn read_link(&self, _: &Task) -> Result<Link> {
        Ok(Link::Path(self.contents()?.into()))
    }

    fn lookup(self: Arc<Self>, _: &Task, _: &[u8]) -> Result<Found> {
        Err(Errno::NOENT)
    }

    fn list(&self, _: &Task) -> Result<Vec<DirEntry>> {
        Ok(self.names.clone())
    }
}

struct Text(Arc<StaticNode>);

impl FileOps for Text {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        into.write(self.0.contents()?.get(io.offset.unwrap_or(0) as usize..).unwrap_or_default())
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        seek_without_holes(self.0.metadata.size, offset, whence)
    }

    fn mappable(&self, _: &Task, _shared_write: bool) -> Result<Mappable> {
        let copy = host_io().create_memory()?;
        host_io().write(&copy, Input::Kernel(self.0.contents()?), Position::At(0))?;
        Ok(Mappable { handle: Some(Arc::new(copy)), ..Mappable::default() })
    }

    fn sync(&self, _data_only: bool) -> Result {
        Ok(())
    }
}
