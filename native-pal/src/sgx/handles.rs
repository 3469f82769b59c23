//! The handle table, the enclave's counterpart of a file descriptor table. A handle refers to a
//! host object, or to a file in the enclave's own memory.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use clathra_protocol::enclave::{Call, Name, Resize};
use libos_base::abi::fs::FileId;
use libos_base::abi::net::{Family, Transport};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, RawHandle};
use libos_core::sync::Mutex;

use super::memory_file::MemoryFile;
use super::ocall;
use super::spin::Spin;

/// It lasts for as long as a handle or a mapping refers to it.
pub struct Object {
    pub kind: Kind,
    /// Found when it is first needed.
    inode: Spin<Option<Arc<Inode>>>,
    /// What it is, if it is a socket that the enclave has asked for.
    pub socket_kind: Spin<Option<(Family, Transport)>>,
}

/// The state that all open objects of one file share, as with Linux's `struct inode`.
#[derive(Default)]
pub struct Inode {
    /// How many times the sandbox has changed its contents.
    pub version: AtomicU64,
    /// Held while a shared mapping's changes are merged into it.
    pub merging: Mutex<()>,
}

static INODES: Spin<BTreeMap<FileId, Weak<Inode>>> = Spin::new(BTreeMap::new());

pub enum Kind {
    Host(Name),
    Memory(MemoryFile),
}

struct Table {
    objects: Vec<Option<Arc<Object>>>,
    free: Vec<u32>,
}

static TABLE: Spin<Table> = Spin::new(Table { objects: Vec::new(), free: Vec::new() });

/// Far above those of the handles that the enclave starts with.
static NEXT_NAME: AtomicU64 = AtomicU64::new(1 << 20);

impl Object {
    pub fn new(kind: Kind) -> Arc<Self> {
        Arc::new(Self { kind, inode: Spin::default(), socket_kind: Spin::default() })
    }

    pub fn inode(&self) -> Arc<Inode> {
        if let Some(inode) = self.inode.lock().clone() {
            return inode;
        }
        let file = self.name().and_then(|name| ocall::metadata(name, b""));
        let inode = file.map_or_else(|_| Arc::default(), |file| Inode::of(file.id));
        self.inode.lock().get_or_insert(inode).clone()
    }

    pub fn version(&self) -> u64 {
        self.inode().version.load(SeqCst)
    }

    /// Comes after a change of a file's contents.
    pub fn changed(&self) {
        // Until some host file is mapped, it is not worth a call to learn which one this is.
        if matches!(self.kind, Kind::Memory(_)) || !INODES.lock().is_empty() {
            self.inode().version.fetch_add(1, SeqCst);
        }
    }

    pub fn resize(&self, how: Resize) -> Result {
        match (&self.kind, how) {
            (&Kind::Host(handle), _) => ocall::call(Call::Resize { handle, how })?,
            (Kind::Memory(memory), Resize::Length(length)) => memory.set_length(length),
            (Kind::Memory(memory), Resize::Allocate { mode, offset, length }) => {
                memory.allocate(mode, offset..offset.saturating_add(length))?;
            }
        }
        self.changed();
        Ok(())
    }

    pub fn sync(&self, data_only: bool) -> Result {
        match self.kind {
            Kind::Host(handle) => ocall::call(Call::Sync { handle, data_only }),
            Kind::Memory(_) => Ok(()),
        }
    }

    pub fn name(&self) -> Result<Name> {
        match self.kind {
            Kind::Host(name) => Ok(name),
            Kind::Memory(_) => Err(Errno::INVAL),
        }
    }
}

impl Inode {
    fn of(file: FileId) -> Arc<Self> {
        let mut all = INODES.lock();
        all.get(&file).and_then(Weak::upgrade).unwrap_or_else(|| {
            if all.len().is_power_of_two() {
                all.retain(|_, inode| inode.strong_count() > 0);
            }
            let inode = Arc::default();
            all.insert(file, Arc::downgrade(&inode));
            inode
        })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Kind::Host(name) = self.kind {
            let _ = ocall::call::<()>(Call::Close(name));
        }
    }
}

pub fn add(kind: Kind) -> Handle {
    let object = Some(Object::new(kind));
    let mut table = TABLE.lock();
    let number = table.free.pop().unwrap_or_else(|| {
        table.objects.push(None);
        table.objects.len() as u32 - 1
    });
    table.objects[number as usize] = object;
    // SAFETY: the number was free until now.
    unsafe { Handle::from_raw(RawHandle(number)) }
}

/// A handle that the host had from the start.
pub fn inherit(name: Name) -> Handle {
    add(Kind::Host(name))
}

/// Lets `open` have the host make a handle with a new name.
pub fn open<T>(open: impl FnOnce(Name) -> Result<T>) -> Result<(Handle, T)> {
    let name = NEXT_NAME.fetch_add(1, Relaxed);
    open(name).map(|answer| (add(Kind::Host(name)), answer))
}

pub fn get(handle: RawHandle) -> Result<Arc<Object>> {
    TABLE.lock().objects.get(handle.0 as usize).cloned().flatten().ok_or(Errno::BADF)
}

/// What the host calls `handle`.
pub fn name_of(handle: &Handle) -> Result<Name> {
    get(handle.raw())?.name()
}

pub fn close(handle: RawHandle) {
    let mut table = TABLE.lock();
    let object = table.objects[handle.0 as usize].take();
    table.free.push(handle.0);
    drop(table);
    drop(object);
}
