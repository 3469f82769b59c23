//! A file system in memory, which all processes of a sandbox share.
//!
//! Locks are taken in this order: a volume's names, one directory's entries or one file's contents,
//! one node's metadata.

mod contents;
mod directory;
mod node;
mod regular;
mod store;

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use store::Store;

use self::node::Node;
use super::{Inode, NewNode, Owner};
use crate::Kernel;
use crate::abi::fs::FileId;
use crate::sync::Mutex;

/// The top directory of a new, empty file system.
pub fn root(kernel: &Arc<Kernel>, owner: Owner) -> Arc<dyn Inode> {
    Node::new(&Volume::new(&kernel.tmpfs), NewNode::Directory, owner)
}

/// What the files of one mount have in common.
struct Volume {
    store: Arc<Store>,
    device: u64,
    last_inode: AtomicU64,
    /// Held for every change to a directory, so that a rename sees a tree that stands still.
    names: Mutex<()>,
}

impl Volume {
    fn new(store: &Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            device: store.new_device(),
            last_inode: 0.into(),
            names: Mutex::new(()),
        })
    }

    fn new_id(&self) -> FileId {
        FileId { device: self.device, inode: self.last_inode.fetch_add(1, Relaxed) + 1 }
    }
}
