//! Calls in which the host resolves the whole path, so that no dentry is revalidated.

mod names;
mod open;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

pub use self::open::HostOpen;
use super::node::Node;
use crate::abi::fs::{Access, Change, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::fs::{Coherence, Dentry};
use crate::pal::{Handle, host_io};
use crate::process::Credentials;

/// A path that means the same to the host as to the guest, unless there is a symbolic link in it.
///
/// Each method gives `None` if it has met a link that is to be followed. The kernel then walks.
pub struct HostPath<'a> {
    start: &'a Arc<Dentry>,
    node: &'a Node,
    handle: Arc<Handle>,
    path: &'a [u8],
}

impl<'a> HostPath<'a> {
    /// `None` unless `path`, from the directory `start`, stays in its mount and ends in a name, and
    /// the host's verdict on permissions is right for `who`.
    pub fn new(start: &'a Arc<Dentry>, path: &'a [u8], who: &Credentials) -> Option<Self> {
        if start.mount.coherence != Coherence::Volatile {
            return None;
        }
        let node = node_of(start)?;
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

    /// Whether `dentry` is on a mount that has such paths.
    pub fn is_in_mount(dentry: &Dentry) -> bool {
        dentry.mount.coherence == Coherence::Volatile && node_of(dentry).is_some()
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

    /// `None` for any error too.
    pub fn change(&self, change: Change, follow: bool) -> Option<Result> {
        let change = self.node.host.translate(change).ok().filter(|_| self.may_change())?;
        host_io().change_at(&self.handle, self.path, change, follow).ok().map(Ok)
    }

    /// Whether there is nobody to tell of what happens to the file.
    fn is_unwatched(&self) -> bool {
        !self.start.mount.watches.any()
    }

    fn may_change(&self) -> bool {
        !self.start.mount.read_only && self.is_unwatched()
    }

    /// The directory that held the last name a moment ago, and that name.
    fn known_directory(&self) -> Option<(Arc<Dentry>, &'a [u8])> {
        let mut steps =
            self.path.split(|&byte| byte == b'/').filter(|it| !matches!(*it, b"" | b"."));
        let name = steps.next_back()?;
        let directory =
            steps.try_fold(self.start.clone(), |above, step| above.known_child(step))?;
        let is_recent = || Arc::ptr_eq(&directory, self.start) || !directory.take_turn_for_lookup();
        (directory.is_directory() && is_recent()).then_some((directory, name))
    }
}

fn node_of(dentry: &Dentry) -> Option<&Node> {
    (&*dentry.inode as &dyn Any).downcast_ref()
}

fn unless_link<T>(answer: Result<T>) -> Option<Result<T>> {
    Some(answer).filter(|it| !matches!(it, Err(Errno::LOOP)))
}
