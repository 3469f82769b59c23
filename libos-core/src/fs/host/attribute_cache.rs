//! The attribute cache for a file of the system view, like an NFS client's.

use alloc::vec::Vec;

use crate::abi::fs::{Access, DirEntry, Metadata};
use crate::sync::Mutex;
use crate::time::{Ttl, timestamp};

pub struct AttributeCache {
    pub ttl: Ttl,
    pub cached: Mutex<CachedAttributes>,
}

pub struct CachedAttributes {
    pub metadata: Metadata,
    /// Whether any change since `metadata` was fetched would show in its `ctime`.
    is_settled: bool,
    /// What the host has said that it allows.
    pub granted: Access,
    pub target: Option<Vec<u8>>,
    pub listing: Option<Vec<DirEntry>>,
}

impl CachedAttributes {
    fn new(metadata: &Metadata) -> Self {
        let (is_settled, granted) = (is_settled(metadata), Access::empty());
        Self { metadata: *metadata, is_settled, granted, target: None, listing: None }
    }
}

impl AttributeCache {
    pub fn new(metadata: &Metadata) -> Self {
        Self { ttl: Ttl::now(), cached: Mutex::new(CachedAttributes::new(metadata)) }
    }

    /// Notes what the host has just said, and forgets the rest if the file may have changed.
    pub fn refresh(&self, metadata: &Metadata) {
        let mut cached = self.cached.lock();
        if cached.is_settled && cached.metadata.changed == metadata.changed {
            cached.metadata = *metadata;
        } else {
            *cached = CachedAttributes::new(metadata);
        }
        self.ttl.renew();
    }
}

/// Whether a further change to a file would give it another `ctime`. The host's clock for files
/// may tick only once a second.
pub fn is_settled(file: &Metadata) -> bool {
    timestamp().seconds.saturating_sub(file.changed.seconds) > 1
}
