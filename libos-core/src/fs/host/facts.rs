//! What is remembered of a file of the system view.

use alloc::vec::Vec;

use crate::abi::fs::{Access, DirEntry, Metadata};
use crate::sync::Mutex;
use crate::time::{Freshness, timestamp};

pub struct Facts {
    pub freshness: Freshness,
    pub known: Mutex<Known>,
}

pub struct Known {
    pub metadata: Metadata,
    /// Whether any change since `metadata` was fetched would show in its `ctime`.
    is_settled: bool,
    /// What the host has said that it allows.
    pub granted: Access,
    pub target: Option<Vec<u8>>,
    pub listing: Option<Vec<DirEntry>>,
}

impl Known {
    fn new(metadata: &Metadata) -> Self {
        let (is_settled, granted) = (is_settled(metadata), Access::empty());
        Self { metadata: *metadata, is_settled, granted, target: None, listing: None }
    }
}

impl Facts {
    pub fn new(metadata: &Metadata) -> Self {
        Self { freshness: Freshness::now(), known: Mutex::new(Known::new(metadata)) }
    }

    /// Notes what the host has just said, and forgets the rest if the file may have changed.
    pub fn refresh(&self, metadata: &Metadata) {
        let mut known = self.known.lock();
        if known.is_settled && known.metadata.changed == metadata.changed {
            known.metadata = *metadata;
        } else {
            *known = Known::new(metadata);
        }
        self.freshness.renew();
    }
}

/// Whether a further change to a file would give it another `ctime`. The host's clock for files
/// may tick only once a second.
pub fn is_settled(file: &Metadata) -> bool {
    timestamp().seconds.saturating_sub(file.changed.seconds) > 1
}
