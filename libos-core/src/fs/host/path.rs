//! A question about a path that the host answers in one call, with no dentry made or revalidated.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use super::node::Node;
use crate::abi::fs::{Access, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::fs::{Coherence, Dentry};
use crate::pal::{Handle, host_io};
use crate::process::Credentials;

/// A path that means the same to the host as to the guest, unless there is a symbolic link in it.
///
/// Each method gives `None` if it has met a link that is to be followed. The kernel then walks.
pub struct HostPath<'a> {
    start: &'a Dentry,
    node: &'a Node,
    handle: Arc<Handle>,
    path: &'a [u8],
}

impl<'a> HostPath<'a> {
    /// `None` unless `path`, from the directory `start`, stays in its mount and ends in a name, and
    /// the host's verdict on permissions is right for `who`.
    pub fn new(start: &'a Dentry, path: &'a [u8], who: &Credentials) -> Option<Self> {
        if start.mount.coherence != Coherence::Volatile {
            return None;
        }
        let node = (&*start.inode as &dyn Any).downcast_ref::<Node>()?;
        let names = || path.split(|&byte| byte == b'/');
        let (first, last) = (names().next()?, names().next_back()?);
        let is_direct = node.host.stands_for(who)
            && !matches!(last, b"" | b".")
            && (first.len() == path.len() || host_io().resolves_paths())
            && names().all(|name| name != b"..")
            && !(start.leads_to_mount() && (first == b"." || start.has_mount_under(first)));
        if !is_direct {
            return None;
        }
        Some(Self { start, node, handle: node.directory().ok()?, path })
    }

    pub fn metadata(&self, follow: bool) -> Option<Result<Metadata>> {
        let found = unless_link(self.node.host.metadata(&self.handle, self.path))?;
        Some(found).filter(|it| !(follow && it.is_ok_and(|file| file.kind == FileKind::Symlink)))
    }

    /// As `faccessat2`, which is to follow a link at the end if `follow` is set.
    pub fn access(&self, access: Access, follow: bool) -> Option<Result> {
        if access.is_empty() {
            return Some(self.metadata(follow)?.map(drop));
        }
        if access.contains(Access::WRITE) && self.start.mount.read_only {
            return None;
        }
        unless_link(host_io().access_unless_link(&self.handle, self.path, access))
    }

    pub fn read_link(&self) -> Option<Result<Vec<u8>>> {
        unless_link(host_io().read_link(&self.handle, self.path))
    }
}

fn unless_link<T>(answer: Result<T>) -> Option<Result<T>> {
    Some(answer).filter(|it| !matches!(it, Err(Errno::LOOP)))
}
