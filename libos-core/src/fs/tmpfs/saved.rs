//! Memory file systems in a checkpoint. Each tree goes back into the tmpfs at the same path.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::node::{self, Body};
use super::{Seals, Volume};
use crate::abi::fs::{FileKind, Metadata};
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::checkpoint::{
    CheckpointResult, ErrorContext, Index, Loader, MALFORMED, Saver, StoredRange, at, quoted,
    require,
};
use crate::fs::saved::{Attributes, Contents};
use crate::fs::{Inode, NewNode, Owner};
use crate::pal::CheckpointError;

#[derive(Default, Serialize, Deserialize)]
pub struct Store {
    pub last_inode: u64,
    mounts: Vec<Mount>,
    nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
struct Mount {
    path: Vec<u8>,
    device: u64,
    top: Index,
    /// Each name, after its directory and before its node. A directory's own comes before any in
    /// it.
    names: Vec<(Index, Vec<u8>, Index)>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    attributes: Attributes,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    linkable: bool,
    seals: u32,
    size: u64,
    contents: Vec<StoredRange>,
    /// Of a link.
    target: Vec<u8>,
}

fn node_of(inode: &Arc<dyn Inode>) -> Option<Arc<node::Node>> {
    (inode.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
}

pub fn holds(inode: &Arc<dyn Inode>) -> bool {
    node_of(inode).is_some()
}

impl Store {
    /// Adds a node that is like a file of some other kind, and has no name.
    pub fn add_stand_in(&mut self, like: &Metadata) -> Index {
        let mut metadata = Metadata { links: 0, ..*like };
        metadata.id = Default::default();
        self.nodes.push(Node::plain(&metadata));
        self.nodes.len() - 1
    }

    /// Gives a stand-in more contents, and at least this `size`.
    pub fn extend(&mut self, node: Index, size: u64, contents: Vec<StoredRange>) {
        let node = &mut self.nodes[node];
        node.size = node.size.max(size);
        node.contents.extend(contents);
    }
}

pub fn save_mounts(saver: &mut Saver<'_>) -> CheckpointResult {
    let tops = saver.task.kernel.mounts.lock().clone();
    for dentry in tops {
        let (Some(node), Some(path)) = (node_of(&dentry.inode), saver.path_of(&dentry)) else {
            continue;
        };
        let (device, top) = (node.id.device, Node::save(saver, &node)?);
        let (mut names, mut directories) = (Vec::new(), VecDeque::from([(top, node)]));
        while let Some((index, directory)) = directories.pop_front() {
            let entries = directory.directory()?.entries.clone();
            for (name, node) in entries {
                let child = Node::save(saver, &node)?;
                names.push((index, name.into(), child));
                directories.extend((node.kind == FileKind::Directory).then_some((child, node)));
            }
        }
        saver.snapshot.tmpfs.mounts.push(Mount { path, device, top, names });
    }
    Ok(())
}

/// `None` if `inode` is of another file system.
pub fn save_node(saver: &mut Saver<'_>, inode: &Arc<dyn Inode>) -> CheckpointResult<Option<Index>> {
    node_of(inode).map(|node| Node::save(saver, &node)).transpose()
}

impl Node {
    fn plain(metadata: &Metadata) -> Self {
        let (xattrs, contents, target) = Default::default();
        let (attributes, seals) = (Attributes::save(metadata), Seals::SEAL.bits());
        Self { attributes, xattrs, linkable: false, seals, size: metadata.size, contents, target }
    }

    fn save(saver: &mut Saver<'_>, node: &Arc<node::Node>) -> CheckpointResult<Index> {
        saver.snapshot.tmpfs.last_inode = node.volume.store.last_inode();
        saver.once(
            node,
            |it| &mut it.tmpfs.nodes,
            |saver| {
                let mut saved = Self::plain(&node.metadata()?);
                saved.xattrs = node.xattrs.lock().0.clone().into_iter().collect();
                saved.linkable = node.linkable.0.load(Relaxed);
                match &node.body {
                    Body::Symlink(target) => saved.target = target.to_vec(),
                    Body::Regular(file) => {
                        saved.seals = file.lock().seals.bits();
                        let contents =
                            Contents::of(saver.task, &(node.clone() as _)).ok_or(Errno::IO)?;
                        let stored = contents.store(saver, 0..u64::MAX);
                        saved.contents =
                            stored.with_context(|| "cannot save a file in memory".into())?;
                    }
                    _ => {}
                }
                Ok(saved)
            },
        )
    }

    /// Until it is settled it has no seals, and anyone may use it.
    fn restore(&self, loader: &Loader<'_>, volume: &Arc<Volume>) -> Result<Arc<node::Node>> {
        let Metadata { id, kind, rdev, uid, gid, .. } = self.attributes.restore();
        let new = match kind {
            FileKind::Regular => NewNode::Regular,
            FileKind::Directory => NewNode::Directory,
            FileKind::Fifo => NewNode::Fifo,
            FileKind::Socket => NewNode::Socket,
            FileKind::Symlink => NewNode::Symlink(&self.target),
            FileKind::CharDevice | FileKind::BlockDevice => NewNode::Device(kind, rdev),
            FileKind::Unknown => return Err(MALFORMED),
        };
        volume.store.room_for_file()?;
        let inode = Some(id.inode).filter(|&inode| inode != 0);
        let node = node::Node::numbered(volume, new, Owner { uid, gid, mode: 0o777 }, inode);
        if let Body::Regular(file) = &node.body {
            require(self.size <= i64::MAX as u64)?;
            let contents = &mut file.lock().contents;
            contents.resize(self.size)?;
            for &stored_range in &self.contents {
                loader.image.read(stored_range, |offset, bytes| {
                    let count = contents.write(offset, &mut bytes.into())?;
                    if count == bytes.len() { Ok(()) } else { Err(Errno::NOSPC) }
                })?;
            }
        }
        Ok(node)
    }

    fn settle(&self, node: &node::Node) -> Result {
        for (name, value) in self.xattrs.iter().cloned() {
            node.xattr(Xattr::Set { name, value, must_be_new: false, must_exist: false })?;
        }
        node.linkable.0.store(self.linkable, Relaxed);
        if let Body::Regular(file) = &node.body {
            file.lock().seals = Seals::from_bits_truncate(self.seals);
        }
        let (saved, mut metadata) = (self.attributes.restore(), node.metadata.lock());
        // The new view may have put other directories in one.
        let is_counted = node.kind == FileKind::Directory && saved.links > 0;
        let links = if is_counted { metadata.links } else { saved.links };
        *metadata = Metadata { id: node.id, kind: node.kind, links, ..saved };
        Ok(())
    }
}

#[derive(Default)]
pub struct Restored(Vec<Arc<node::Node>>);

impl Restored {
    pub fn inode(&self, index: Index) -> Result<Arc<dyn Inode>> {
        Ok(at(&self.0, index)?.clone())
    }
}

pub fn restore(loader: &mut Loader<'_>) -> CheckpointResult {
    let Store { mounts, nodes, .. } = &loader.snapshot.tmpfs;
    let top_at = |mount: &Mount| {
        let dentry = loader.task.find_again(&mount.path).ok()?;
        node_of(&dentry.inode).filter(|_| dentry.is_mount_point() || dentry.parent().is_none())
    };
    let tops: Vec<_> = mounts.iter().map(top_at).collect();
    let nameless = Volume::new(&loader.task.kernel.tmpfs, super::Store::NAMELESS_DEVICE);
    let restore = |node: &Node| {
        let device = node.attributes.restore().id.device;
        let top = mounts.iter().zip(&tops).find(|(mount, _)| mount.device == device);
        node.restore(loader, top.and_then(|it| it.1.as_ref()).map_or(&nameless, |top| &top.volume))
    };
    let made: Result<Vec<_>> = nodes.iter().map(restore).collect();
    let mut made = made.with_context(|| "cannot make its files in memory".into())?;
    for (mount, top) in mounts.iter().zip(tops) {
        let is_file = |name: &(_, _, Index)| {
            made.get(name.2).is_some_and(|it| it.kind != FileKind::Directory)
        };
        match top {
            Some(top) => mount.restore(top, &mut made)?,
            None if !mount.names.iter().any(is_file) => {}
            None => {
                let path = quoted(&mount.path);
                return Err(CheckpointError::of(format!(
                    "it has files in {path}, where the policy has no tmpfs"
                )));
            }
        }
    }
    loader.nodes = Restored(made);
    Ok(())
}

impl Mount {
    /// A directory that leads to one of the new mounts is there already, and stays.
    fn restore(&self, top: Arc<node::Node>, nodes: &mut [Arc<node::Node>]) -> Result {
        *nodes.get_mut(self.top).ok_or(MALFORMED)? = top;
        for &(parent, ref name, child) in &self.names {
            let (directory, node) = (at(nodes, parent)?, at(nodes, child)?);
            let is_plain = !matches!(&name[..], b"" | b"." | b"..") && !name.contains(&b'/');
            let is_empty = || node.directory().map_or(true, |it| it.entries.is_empty());
            require(is_plain && !Arc::ptr_eq(directory, node) && is_empty())?;
            match directory.entry(name)? {
                Some(standing) if node.kind == standing.kind => nodes[child] = standing,
                Some(_) => {}
                None => directory.set_entry(name, Some(node))?,
            }
        }
        Ok(())
    }
}

/// Gives each node its metadata and its seals, once it has been opened and mapped.
pub fn settle(loader: &Loader<'_>) -> Result {
    let mut nodes = loader.snapshot.tmpfs.nodes.iter().zip(&loader.nodes.0);
    nodes.try_for_each(|(saved, node)| saved.settle(node))
}
