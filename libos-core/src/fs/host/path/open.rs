//! `open` of a [`HostPath`]: the host opens it first, and then says what it is.
//!
//! The file's dentry goes in the directory that is known by that path, which the host may have
//! replaced in the last 10 ms. [`Walk`](crate::fs::Walk) mends that before the file is sought by its name.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::{HostPath, node_of};
use crate::abi::fs::{Access, FileKind, OpenFlags};
use crate::abi::{Errno, Result};
use crate::fs::host::inode::for_host;
use crate::fs::host::node::Node;
use crate::fs::{Dentry, FileOps};
use crate::pal::host_io;
use crate::process::Task;

/// A file that the host has let the caller open.
pub struct HostOpen {
    pub dentry: Arc<Dentry>,
    pub ops: Box<dyn FileOps>,
}

/// With these, the kernel must know the file before it is opened.
const NEEDS_LOOKUP: OpenFlags = OpenFlags::TMPFILE.union(OpenFlags::PATH).union(OpenFlags::NOATIME);

impl HostPath<'_> {
    /// `None` for most errors too.
    pub fn open(&self, task: &Task, flags: OpenFlags, mode: u32) -> Option<Result<HostOpen>> {
        let only_reads = flags.access() == Access::READ && !flags.contains(OpenFlags::CREAT);
        let is_allowed = if only_reads { self.is_unwatched() } else { self.may_change() };
        if !is_allowed || flags.intersects(NEEDS_LOOKUP) || !host_io().resolves_paths() {
            return None;
        }
        let (directory, name) = self.known_directory()?;
        let (version, known) = (directory.version(), directory.known_child(name));
        if only_reads && let Some(reused) = known.as_ref().and_then(|it| self.reuse(it, flags)) {
            return Some(Ok(reused));
        }

        let mut passed = for_host(flags) | flags & (OpenFlags::NONBLOCK | OpenFlags::DIRECTORY);
        let creates = flags.contains(OpenFlags::CREAT)
            && (known.is_none() || flags.contains(OpenFlags::EXCL));
        let mut permissions = 0;
        if creates {
            passed |= OpenFlags::CREAT | OpenFlags::EXCL;
            permissions = mode & 0o7777 & !task.directories().lock().umask;
            self.node.host.check_mode(FileKind::Regular, permissions).ok()?;
        } else if flags.contains(OpenFlags::TRUNC)
            || known.as_ref().is_some_and(|it| it.kind == FileKind::Symlink)
        {
            // A program that is running must not be emptied.
            return None;
        }
        let open = || host_io().open(&self.handle, self.path, passed, permissions);
        let handle = match task.block_on_host(open) {
            Err(Errno::NOENT) if !flags.contains(OpenFlags::CREAT) => {
                return Some(Err(Errno::NOENT));
            }
            handle => handle.ok()?,
        };
        let found = match self.node.host.metadata(&handle, b"") {
            Ok(found) if found.kind == FileKind::Directory && !only_reads => return None,
            Ok(found) => found,
            Err(error) => return Some(Err(error)),
        };
        let is_found = |it: &Arc<Dentry>| !creates && node_of(it).is_some_and(|it| it.is(&found));
        let dentry = match known.filter(is_found) {
            Some(dentry) => dentry,
            None => {
                let node = Node::entry(&directory.inode, name, &found).ok()?;
                directory.found(task, name, node, version)
            }
        };
        let ops = Node::take_over(task, &dentry, handle, &found, passed);
        Some(ops.map(|ops| HostOpen { dentry, ops }))
    }

    /// Opens `dentry` with its cached descriptor, if the path still leads to it and it is unchanged.
    fn reuse(&self, dentry: &Arc<Dentry>, flags: OpenFlags) -> Option<HostOpen> {
        let node = node_of(dentry)?;
        if !for_host(flags).is_empty()
            || flags.contains(OpenFlags::DIRECTORY)
            || !node.cached_descriptor.lock().has_handle()
        {
            return None;
        }
        let found = self.metadata(false)?.ok().filter(|found| node.is(found))?;
        Some(HostOpen { dentry: dentry.clone(), ops: Node::reuse(dentry, &found)? })
    }
}
