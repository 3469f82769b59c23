//! A cache of idle host handles: those of directories, and of the system view's files.
//!
//! A [`Node`](super::node::Node) holds its handles weakly, and opens one again by name when it has
//! gone. So the cache can let go of any at any time.

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use core::mem;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use super::descriptor_cache::DescriptorCache;
use crate::Kernel;
use crate::pal::Handle;
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant};

const MOST: u64 = 1024;

/// How long a handle is kept while a guest watches files. The host reports that a directory is gone
/// only when its last handle is closed.
const LIFETIME_WHILE_WATCHED: Duration = Duration::from_millis(100);

pub struct HandleCache {
    kept: Mutex<VecDeque<Arc<Handle>>>,
    capacity: usize,
    pub(super) descriptor_cache: Arc<DescriptorCache>,
    /// How many [`Bypass`]es there are.
    bypasses: AtomicUsize,
    is_expiring: AtomicBool,
    was_exhausted: AtomicBool,
}

/// While this exists, nothing more is kept.
pub struct Bypass<'a>(&'a HandleCache);

impl Drop for Bypass<'_> {
    fn drop(&mut self) {
        self.0.bypasses.fetch_sub(1, Relaxed);
    }
}

impl HandleCache {
    /// For a sandbox that may have `limit` handles in all.
    pub fn new(limit: u64) -> Arc<Self> {
        let (kept, descriptor_cache, bypasses, is_expiring, was_exhausted) = Default::default();
        let capacity = MOST.min(limit / 4) as usize;
        Arc::new(Self { kept, capacity, descriptor_cache, bypasses, is_expiring, was_exhausted })
    }

    /// Keeps `handle` open for a while, in place of the one that has been kept longest.
    pub(super) fn keep(self: &Arc<Self>, kernel: &Kernel, handle: Arc<Handle>) {
        if self.bypasses.load(Relaxed) > 0 {
            return;
        }
        let mut kept = self.kept.lock();
        kept.push_back(handle);
        let oldest = if kept.len() > self.capacity { kept.pop_front() } else { None };
        drop(kept);
        drop(oldest);
        if kernel.watches.any() {
            self.expire_soon(kernel);
        }
    }

    pub(super) fn forget(&self, handle: &Weak<Handle>) {
        let mut kept = self.kept.lock();
        let index = kept.iter().rposition(|other| Arc::as_ptr(other) == handle.as_ptr());
        let forgotten = index.and_then(|index| kept.remove(index));
        drop((kept, forgotten));
    }

    pub fn expire_soon(self: &Arc<Self>, kernel: &Kernel) {
        if !self.is_expiring.swap(true, SeqCst) {
            kernel.alarms.set(Instant::now() + LIFETIME_WHILE_WATCHED, Arc::downgrade(self) as _);
        }
    }

    pub fn clear(&self) {
        let kept = mem::take(&mut *self.kept.lock());
        drop(kept);
        self.descriptor_cache.clear();
    }

    pub fn bypass(&self) -> Bypass<'_> {
        self.bypasses.fetch_add(1, Relaxed);
        Bypass(self)
    }

    /// Notes that a call has failed although the caches were empty.
    pub fn is_first_exhaustion(&self) -> bool {
        !self.was_exhausted.swap(true, Relaxed)
    }
}

impl Alarm for HandleCache {
    fn fire(self: Arc<Self>, _: &Kernel, _: AlarmKey) {
        self.is_expiring.store(false, SeqCst);
        self.clear();
    }
}
