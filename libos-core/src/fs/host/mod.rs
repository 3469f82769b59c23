//! Host files, like gVisor's gofer file system: the mounts of the policy, and the caller's standard
//! streams.
//!
//! The host is asked about one name in one directory at a time, or about a [`HostPath`]. What it
//! says of the system view is remembered for a moment; any other mount is asked again at each use.

mod attribute_cache;
mod cache;
mod descriptor_cache;
mod file;
mod inode;
mod node;
mod path;
mod set_id;
mod stream;

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::{Arc, Weak};

pub use self::attribute_cache::is_settled;
pub use self::cache::HandleCache;
pub use self::file::HostFile;
pub use self::inode::open_listing;
use self::node::{Location, Node};
pub use self::path::{HostOpen, HostPath};
pub use self::stream::HostStream;
use super::{Dentry, File, Inode};
use crate::abi::fs::{Change, FileKind, Metadata, OpenFlags};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, HostRoot, MountedFile, Stdio, host_io};
use crate::policy::User;
use crate::process::{Capability, Credentials, Task};
use crate::{Kernel, net};

/// What all of a sandbox's host files have in common.
pub struct Host {
    kernel: Weak<Kernel>,
    /// Who the guest is told that the caller is.
    user: User,
    caller: User,
    overflow: Option<User>,
    /// See [`Container::host_capabilities`](crate::policy::container::Container).
    capabilities: Option<Capability>,
}

/// The host's side of a mount.
pub struct MountSource {
    host: Arc<Host>,
    /// Its place among the [roots](crate::pal::Setup::roots).
    index: u32,
    directory: Arc<Handle>,
    /// `.`, unless the mount is one file.
    name: Arc<[u8]>,
    is_cached: bool,
    /// What the host said of the root at the start.
    pub first: Metadata,
}

impl MountSource {
    /// For a mount of one file: the file that has its name now.
    pub fn find(self: &Arc<Self>) -> Result<(Arc<dyn Inode>, Metadata)> {
        let held = Arc::new(self.open(OpenFlags::PATH)?);
        let metadata = self.host.metadata(&held, b"")?;
        if metadata.kind != FileKind::Regular {
            return Err(Errno::NOENT);
        }
        let location = Location::Successor(self.clone(), held);
        Ok((Node::new(&self.host, &metadata, Some(location), self.is_cached), metadata))
    }

    fn open(&self, flags: OpenFlags) -> Result<Handle> {
        let file = MountedFile { index: self.index, directory: &self.directory, name: &self.name };
        // The host may act before it finds that the handle has no room.
        let handle = host_io().open_mounted(file, flags - OpenFlags::TRUNC)?;
        if flags.contains(OpenFlags::TRUNC) {
            host_io().set_length(&handle, 0)?;
        }
        Ok(handle)
    }
}

impl Host {
    pub fn new(
        kernel: &Arc<Kernel>,
        user: User,
        caller: User,
        overflow: Option<User>,
        capabilities: Option<Capability>,
    ) -> Arc<Self> {
        Arc::new(Self { kernel: Arc::downgrade(kernel), user, caller, overflow, capabilities })
    }

    /// The root of the mount whose host side has this `index`.
    pub fn root(
        self: &Arc<Self>,
        index: u32,
        HostRoot { directory, file }: HostRoot,
        is_cached: bool,
    ) -> Result<(Arc<dyn Inode>, Arc<MountSource>)> {
        let first = self.metadata(&directory, file.as_deref().unwrap_or_default())?;
        let (directory, name) = (Arc::new(directory), file.as_deref().unwrap_or(b".").into());
        let source =
            Arc::new(MountSource { host: self.clone(), index, directory, name, is_cached, first });
        Ok((Node::new(self, &first, Some(Location::Root(source.clone())), is_cached), source))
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
        Ok(File::new(Dentry::nameless(task.kernel.anon_mount.clone(), label, node), ops, flags))
    }

    /// A regular file that another sandbox has passed to this one.
    pub fn passed_file(self: &Arc<Self>, task: &Task, stdio: Stdio) -> Result<Arc<File>> {
        let metadata = self.metadata(&stdio.handle, b"")?;
        let node = Node::new(self, &metadata, None, false);
        let ops = HostFile::new(node.clone(), node.adopt(stdio.handle, stdio.flags));
        let label = format!("host:[{}]", metadata.id.inode).into();
        let dentry = Dentry::nameless(task.kernel.anon_mount.clone(), label, node);
        Ok(File::new(dentry, Box::new(ops), stdio.flags))
    }

    /// As the PAL's, with the owners that the guest is to see.
    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        let metadata = host_io().metadata(handle, name)?;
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

    fn keep(&self, handle: Arc<Handle>) {
        if let Some(kernel) = self.kernel.upgrade() {
            kernel.handles.keep(&kernel, handle);
        }
    }

    fn forget(&self, handle: &Weak<Handle>) {
        if let Some(kernel) = self.kernel.upgrade() {
            kernel.handles.forget(handle);
        }
    }
}
