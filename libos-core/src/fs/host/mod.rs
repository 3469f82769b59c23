//! Host files: the mounts of the policy, and the caller's standard streams.
//!
//! The host is asked about one name in one directory at a time. What it says of the system view is
//! remembered; any other mount is asked again at each use.

mod file;
mod inode;
mod node;
mod spares;
mod stream;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::sync::Arc;

pub use self::file::HostFile;
use self::node::{Node, Place};
use self::spares::Spares;
pub use self::stream::HostStream;
use super::{Dentry, File, Inode};
use crate::abi::fs::{Change, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, pal};
use crate::policy::User;
use crate::process::{Capability, Credentials, Task};
use crate::sync::Mutex;
use crate::{HostRoot, Stdio, net};

/// How many files of the system view stay open although nothing uses them.
const MAX_KEPT: usize = 256;

/// What all of a sandbox's host files have in common.
pub struct Host {
    /// Who the guest is told that the caller is.
    user: User,
    caller: User,
    overflow: Option<User>,
    /// See [`Container::host_capabilities`](crate::policy::container::Container).
    capabilities: Option<Capability>,
    kept: Mutex<VecDeque<Arc<Handle>>>,
    spares: Arc<Spares>,
}

impl Host {
    pub fn new(
        user: User,
        caller: User,
        overflow: Option<User>,
        capabilities: Option<Capability>,
    ) -> Arc<Self> {
        Arc::new(Self {
            user,
            caller,
            overflow,
            capabilities,
            kept: Mutex::default(),
            spares: Arc::default(),
        })
    }

    /// The root of a mount. A `fixed` one is taken never to change.
    pub fn root(self: &Arc<Self>, root: HostRoot, fixed: bool) -> Result<Arc<dyn Inode>> {
        let directory = Arc::new(root.directory);
        let metadata = self.metadata(&directory, root.file.as_deref().unwrap_or_default())?;
        let place = Place { directory, name: root.file.as_deref().unwrap_or(b".").into() };
        Ok(Node::new(self, &metadata, Some(place), fixed))
    }

    /// One of the caller's streams. Its position and its flags stay the caller's.
    pub fn standard_stream(self: &Arc<Self>, task: &Task, stdio: Stdio) -> Result<Arc<File>> {
        let Stdio { handle, flags } = stdio;
        let mut metadata = self.metadata(&handle, b"")?;
        let label = match metadata.kind {
            FileKind::Fifo => "pipe",
            FileKind::Socket => "socket",
            _ => "host",
        };
        // A directory would be a way out of the view.
        if metadata.kind == FileKind::Directory {
            metadata.kind = FileKind::Unknown;
        }
        let node = Node::new(self, &metadata, None, false);
        let handle = node.adopt(handle, flags);
        let socket = (metadata.kind == FileKind::Socket).then(|| net::inherit(task, &handle));
        let ops = match socket.flatten() {
            Some(socket) => Box::new(socket),
            None => stream::open(metadata.kind, handle, flags),
        };
        let label = format!("{label}:[{}]", metadata.id.inode).into();
        Ok(File::new(Dentry::nameless(task.kernel.nowhere.clone(), label, node), ops, flags))
    }

    /// A regular file that another sandbox has passed to this one.
    pub fn passed_file(self: &Arc<Self>, task: &Task, stdio: Stdio) -> Result<Arc<File>> {
        let metadata = self.metadata(&stdio.handle, b"")?;
        let node = Node::new(self, &metadata, None, false);
        let ops = HostFile::new(node.clone(), node.adopt(stdio.handle, stdio.flags));
        let label = format!("host:[{}]", metadata.id.inode).into();
        let dentry = Dentry::nameless(task.kernel.nowhere.clone(), label, node);
        Ok(File::new(dentry, Box::new(ops), stdio.flags))
    }

    /// As the PAL's, with the owners that the guest is to see.
    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        let metadata = pal().metadata(handle, name)?;
        let shown = |id, of: fn(User) -> u32| match () {
            () if id == of(self.caller) => of(self.user),
            () if Some(id) == self.overflow.map(of) => 0,
            () => id,
        };
        let (uid, gid) = (shown(metadata.uid, |ids| ids.uid), shown(metadata.gid, |ids| ids.gid));
        Ok(Metadata { uid, gid, ..metadata })
    }

    /// Whether the host allows the sandbox no more than it would allow `who`.
    fn stands_for(&self, who: &Credentials) -> bool {
        let has_as_much = |held| who.gid.fs == self.user.gid && who.has(held);
        who.uid.fs == self.user.uid && self.capabilities.is_none_or(has_as_much)
    }

    /// `change`, with the owners that the host knows. Only a container can give a file away.
    fn translate(&self, change: Change) -> Result<Change> {
        let (Change::Owner { uid, gid }, None) = (change, self.capabilities) else {
            return Ok(change);
        };
        let uid = match uid {
            Some(uid) if uid != self.user.uid => return Err(Errno::PERM),
            uid => uid.and(Some(self.caller.uid)),
        };
        let gid = match gid {
            Some(gid) if gid == self.user.gid => Some(self.caller.gid),
            Some(gid) if gid == self.caller.gid || self.overflow.is_some() => {
                return Err(Errno::PERM);
            }
            gid => gid,
        };
        Ok(Change::Owner { uid, gid })
    }

    /// Keeps `handle` open for a while, in place of the one that has been kept longest.
    fn keep(&self, handle: Arc<Handle>) {
        let mut kept = self.kept.lock();
        kept.push_back(handle);
        let oldest = if kept.len() > MAX_KEPT { kept.pop_front() } else { None };
        drop(kept);
        drop(oldest);
    }
}
