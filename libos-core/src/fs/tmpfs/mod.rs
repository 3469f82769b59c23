//! tmpfs, like Linux's `mm/shmem.c`: a file system in memory, which all processes of a sandbox
//! share.
//!
//! Locks are taken in this order: `Volume::names`, one `Body::Directory` or one `Body::Regular`,
//! and one `Node::metadata`.

mod contents;
mod directory;
mod node;
mod regular;
pub mod saved;
mod stash;
mod store;
mod xattr;

use alloc::sync::Arc;

pub use regular::Seals;
pub use store::Store;

use self::node::{Body, Node};
use super::{Dentry, Inode, NewNode, Owner};
use crate::Kernel;
use crate::abi::Result;
use crate::process::Task;
use crate::sync::Mutex;

/// The top directory of a new, empty file system.
pub fn root(kernel: &Arc<Kernel>, owner: Owner) -> Arc<dyn Inode> {
    Node::new(&Volume::new(&kernel.tmpfs, kernel.tmpfs.new_device()), NewNode::Directory, owner)
}

/// A new, empty file of the caller's that is in no directory, and that `/proc` shows as `name`.
pub fn nameless(task: &Task, name: &[u8], mode: u32, seals: Seals) -> Result<Arc<Dentry>> {
    let (kernel, who) = (&task.kernel, task.credentials());
    kernel.tmpfs.room_for_file()?;
    let volume = Volume::new(&kernel.tmpfs, Store::NAMELESS_DEVICE);
    let node =
        Node::new(&volume, NewNode::Regular, Owner { uid: who.uid.fs, gid: who.gid.fs, mode });
    node.relinked(-1);
    if let Body::Regular(file) = &node.body {
        file.lock().seals = seals;
    }
    Ok(Dentry::nameless(kernel.anon_mount.clone(), [b"/", name, b" (deleted)"].concat(), node))
}

/// What the files of one mount have in common.
struct Volume {
    store: Arc<Store>,
    device: u64,
    /// Held for every change to a directory, so that a rename sees a tree that stands still.
    names: Mutex<()>,
}

impl Volume {
    fn new(store: &Arc<Store>, device: u64) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), device, names: Mutex::new(()) })
    }
}
