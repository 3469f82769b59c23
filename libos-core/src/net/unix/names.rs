//! The addresses of Unix sockets: paths, and the abstract namespace.
//!
//! A path leads to a node in a file system, and the node's identity to a socket here. A node that
//! no socket of this sandbox has made leads nowhere.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;

use super::datagram::UnixQueue;
use super::stream::Listener;
use crate::abi::fs::{Access, Fd, FileId, FileKind};
use crate::abi::net::{SocketKind, UnixName};
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, NewNode};
use crate::process::Task;
use crate::sync::Mutex;

/// How many names there are for the kernel to pick from: those of five hexadecimal digits.
const AUTOMATIC_NAMES: u64 = 1 << 20;

#[derive(Default)]
pub struct Names {
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<Key, Entry>,
    last_serial: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Node(FileId),
    Abstract(SocketKind, Arc<[u8]>),
}

struct Entry {
    /// The host may give the identity of a node that was removed to a later one.
    serial: u64,
    kind: SocketKind,
    target: Target,
}

/// The part of a socket that its name leads to.
#[derive(Clone)]
pub enum Target {
    Listener(Arc<Listener>),
    Datagram(Arc<UnixQueue>),
}

/// A socket's hold on its name, given up when dropped.
pub struct Claim {
    pub name: UnixName,
    /// For a path, what it led to.
    pub node: Option<Arc<Dentry>>,
    names: Arc<Names>,
    key: Key,
    serial: u64,
}

impl Names {
    /// Gives `target` a name. If that is `Unnamed`, one is picked.
    pub fn claim(
        self: &Arc<Self>,
        task: &Task,
        name: UnixName,
        kind: SocketKind,
        target: Target,
    ) -> Result<Claim> {
        let node = match &name {
            UnixName::Path(path) => match task.make_node(Fd::CWD, path, NewNode::Socket, 0o777) {
                Err(Errno::EXIST) => return Err(Errno::ADDRINUSE),
                node => Some(node?),
            },
            _ => None,
        };
        self.claim_at(task, name, node, kind, target)
    }

    /// As [`claim`](Self::claim), where a path has its `node` already, or will never have one.
    pub fn claim_at(
        self: &Arc<Self>,
        task: &Task,
        mut name: UnixName,
        node: Option<Arc<Dentry>>,
        kind: SocketKind,
        target: Target,
    ) -> Result<Claim> {
        let key = match &name {
            UnixName::Path(_) => Some(Key::Node(
                node.as_ref().map_or_else(|| task.kernel.new_file_id(), |it| it.inode.id()),
            )),
            UnixName::Abstract(name) => Some(Key::Abstract(kind, name.clone())),
            UnixName::Unnamed => None,
        };
        let mut table = self.table.lock();
        table.last_serial += 1;
        let serial = table.last_serial;
        let key = match key {
            Some(key @ Key::Abstract(..)) if table.entries.contains_key(&key) => {
                return Err(Errno::ADDRINUSE);
            }
            Some(key) => key,
            None => {
                let picked = table.free_name(kind).ok_or(Errno::NOSPC)?;
                name = UnixName::Abstract(picked.clone());
                Key::Abstract(kind, picked)
            }
        };
        table.entries.insert(key.clone(), Entry { serial, kind, target });
        Ok(Claim { name, node, names: self.clone(), key, serial })
    }

    /// The socket that a `struct sockaddr_un` names, which must be of the same `kind`.
    pub fn find(&self, task: &Task, address: &[u8], kind: SocketKind) -> Result<Target> {
        let key = match UnixName::parse(address)? {
            UnixName::Unnamed => return Err(Errno::INVAL),
            UnixName::Abstract(name) => Key::Abstract(kind, name),
            UnixName::Path(path) => {
                let node = task.lookup(Fd::CWD, &path, true)?;
                task.credentials().permit(&node.inode.metadata()?, Access::WRITE)?;
                if node.kind != FileKind::Socket {
                    return Err(Errno::CONNREFUSED);
                }
                Key::Node(node.inode.id())
            }
        };
        let table = self.table.lock();
        let entry = table.entries.get(&key).ok_or(Errno::CONNREFUSED)?;
        if entry.kind == kind { Ok(entry.target.clone()) } else { Err(Errno::PROTOTYPE) }
    }
}

impl Table {
    fn free_name(&self, kind: SocketKind) -> Option<Arc<[u8]>> {
        (self.last_serial..self.last_serial + AUTOMATIC_NAMES)
            .map(|number| Arc::from(format!("{:05x}", number % AUTOMATIC_NAMES).as_bytes()))
            .find(|name| !self.entries.contains_key(&Key::Abstract(kind, Arc::clone(name))))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut table = self.names.table.lock();
        if table.entries.get(&self.key).is_some_and(|entry| entry.serial == self.serial) {
            table.entries.remove(&self.key);
        }
    }
}
