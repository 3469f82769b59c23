//! The resources that migrate with a process, beside its image.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::abi::{Errno, Result};
use crate::checkpoint::Index;
use crate::fs::File;
use crate::pal::{Handle, MAX_PASSED};
use crate::policy::{Policy, Source};

pub struct MigratedResources {
    /// That of the new sandbox.
    policy: Policy,
    /// The files that the process has asked to keep.
    named: Vec<Arc<File>>,
    /// Those that the kernel needs for it, and copies if the policy does not show them.
    copied: Vec<Arc<File>>,
    /// As [`Migration::split`](crate::pal::Migration::split) takes them.
    pub(super) passed: Vec<Option<Arc<Handle>>>,
    /// One for each `None` among those.
    pub(super) relayed: Vec<Arc<File>>,
    pub streams: [bool; 3],
}

impl MigratedResources {
    pub(super) fn new(policy: Policy, named: Vec<Arc<File>>) -> Self {
        let (copied, passed, relayed, streams) = Default::default();
        Self { policy, named, copied, passed, relayed, streams }
    }

    /// Whether the new sandbox has the same file at `path`.
    pub fn shows(&self, path: &[u8]) -> bool {
        self.policy.mount_of(path).is_some_and(|(it, _)| !matches!(it.source, Source::Tmpfs { .. }))
    }

    pub fn is_named(&self, file: &Arc<File>) -> bool {
        self.named.iter().any(|named| Arc::ptr_eq(named, file))
    }

    pub fn copy(&mut self, file: &Arc<File>) {
        self.copied.push(file.clone());
    }

    pub fn is_copied(&self, file: &Arc<File>) -> bool {
        self.copied.iter().any(|copied| Arc::ptr_eq(copied, file))
    }

    /// Returns its index among the handles that the new sandbox gets.
    pub fn pass(&mut self, handle: &Arc<Handle>) -> Result<Index> {
        self.add(Some(handle.clone()))
    }

    /// As [`pass`](Self::pass), for a stream that only this kernel has.
    pub fn relay(&mut self, file: &Arc<File>) -> Result<Index> {
        self.relayed.push(file.clone());
        self.add(None)
    }

    fn add(&mut self, handle: Option<Arc<Handle>>) -> Result<Index> {
        self.passed.push(handle);
        if self.passed.len() > MAX_PASSED { Err(Errno::TOOBIG) } else { Ok(self.passed.len() - 1) }
    }
}
