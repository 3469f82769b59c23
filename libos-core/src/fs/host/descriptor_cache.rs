//! The descriptor cache: handles that are kept for a moment after a guest has closed them.
//!
//! A server opens the same files again and again. Each look-up asks the host what a name leads to,
//! and if that is the same file, unchanged, the last handle serves as well as a new one. That saves
//! the host's `open` and `close`.
//!
//! A cached descriptor is only for reading, and has one user at a time. It is closed within
//! [`LIFETIME`], so the host soon gets a removed file's storage back. None is kept on a file system
//! to which an `open` itself means something, as it does to NFS or FUSE.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use linux_raw_sys::general as linux;

use super::node::Node;
use crate::Kernel;
use crate::abi::fs::Metadata;
use crate::abi::time::Timespec;
use crate::pal::{Handle, host_io};
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant};

const LIFETIME: Duration = Duration::from_millis(100);
const MOST: usize = 256;

const ZFS_SUPER_MAGIC: u32 = 0x2fc1_2fc1;
const LOCAL: [u32; 7] = [
    linux::EXT4_SUPER_MAGIC,
    linux::XFS_SUPER_MAGIC,
    linux::BTRFS_SUPER_MAGIC,
    linux::F2FS_SUPER_MAGIC,
    linux::TMPFS_MAGIC,
    linux::OVERLAYFS_SUPER_MAGIC,
    ZFS_SUPER_MAGIC,
];

/// The files that may have a cached descriptor until the next alarm.
#[derive(Default)]
pub struct DescriptorCache {
    files: Mutex<Vec<Weak<Node>>>,
    is_local: Mutex<BTreeMap<u64, bool>>,
}

/// One file's part.
pub struct CachedDescriptor {
    /// As of the last look-up.
    version: Version,
    handle: Option<Arc<Handle>>,
    /// Most files are opened only once, and for those a cached descriptor is no use.
    was_opened: bool,
    is_listed: bool,
}

/// Differs once the host might answer an `open` differently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(Timespec, [u32; 3]);

impl Version {
    fn of(file: &Metadata) -> Self {
        Self(file.changed, [file.mode, file.uid, file.gid])
    }
}

impl CachedDescriptor {
    pub fn new(metadata: &Metadata) -> Self {
        Self { version: Version::of(metadata), handle: None, was_opened: false, is_listed: false }
    }

    pub fn has_handle(&self) -> bool {
        self.handle.is_some()
    }

    /// Notes what a look-up has found.
    pub fn confirm(&mut self, metadata: &Metadata) {
        if mem::replace(&mut self.version, Version::of(metadata)) != self.version {
            self.handle = None;
        }
    }

    /// The handle, if there is one; and the version with which to give back that one or a new one.
    pub fn take(&mut self) -> (Option<Arc<Handle>>, Version) {
        (self.handle.take(), self.version)
    }

    pub fn give_back(&mut self, handle: &Arc<Handle>, version: Version) {
        if self.is_listed && version == self.version {
            self.handle.get_or_insert_with(|| handle.clone());
        }
    }

    pub fn give_up(&mut self) {
        (self.handle, self.is_listed) = (None, false);
    }
}

impl DescriptorCache {
    /// Notes that `node` has been opened anew, as `handle`.
    pub fn note(self: &Arc<Self>, kernel: &Kernel, node: &Arc<Node>, handle: &Handle) {
        let is_again = mem::replace(&mut node.cached_descriptor.lock().was_opened, true);
        if !is_again || !self.is_local(node.id.device, handle) {
            return;
        }
        let mut files = self.files.lock();
        if files.len() < MOST && !mem::replace(&mut node.cached_descriptor.lock().is_listed, true) {
            files.push(Arc::downgrade(node));
            if files.len() == 1 {
                kernel.alarms.set(Instant::now() + LIFETIME, Arc::downgrade(self) as _);
            }
        }
    }

    pub fn clear(&self) {
        let files = mem::take(&mut *self.files.lock());
        files
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|node| node.cached_descriptor.lock().give_up());
    }

    fn is_local(&self, device: u64, handle: &Handle) -> bool {
        let ask =
            || host_io().file_system(handle).is_ok_and(|it| LOCAL.contains(&(it.magic as u32)));
        *self.is_local.lock().entry(device).or_insert_with(ask)
    }
}

impl Alarm for DescriptorCache {
    fn fire(self: Arc<Self>, _: &Kernel, _: AlarmKey) {
        self.clear();
    }
}
