//! Reports what guests use of the host, so that a policy can be written from it.
//!
//! Only what has succeeded is reported, and each thing once. Unless [`Config::learn`] is set, a
//! note costs one load.
//!
//! [`Config::learn`]: crate::policy::Config::learn

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter::successors;

use crate::Kernel;
use crate::fs::{Coherence, Dentry};
use crate::pal::{Report, host_io};
use crate::policy::{Act, Usage};

/// Past this many reports the earlier ones are forgotten, and may come again.
const MAX_REMEMBERED: usize = 1 << 16;

impl Kernel {
    #[inline]
    pub(crate) fn note(&self, usage: impl FnOnce() -> Option<Usage>) {
        if self.config.learn {
            usage().into_iter().for_each(|usage| self.report_once(usage));
        }
    }

    /// Notes what was done to `dentry`, or to `name` in it.
    #[inline]
    pub(crate) fn note_file(&self, act: Act, dentry: &Arc<Dentry>, name: &[u8]) {
        self.note(|| Some(Usage::File { act, path: path_in_policy(dentry, name)? }));
    }

    /// Notes that `file` is moved or linked to `name` in the directory `to`.
    #[inline]
    pub(crate) fn note_naming(&self, file: &Dentry, to: &Arc<Dentry>, name: &[u8]) {
        self.note_file(Act::Made, to, name);
        self.note(|| {
            let (from, to) = (path_in_policy(&file.parent()?, b"")?, path_in_policy(to, b"")?);
            (from != to).then_some(Usage::Crossing { from, to })
        });
    }

    #[cold]
    fn report_once(&self, usage: Usage) {
        // The lock is held until it is sent, so that a thread which finds it here comes after it.
        let mut reported = self.reported.lock();
        if reported.len() >= MAX_REMEMBERED {
            reported.clear();
        }
        if reported.insert(usage.clone()) {
            host_io().report(Report::Used(usage));
        }
    }
}

/// Nothing for a file of the kernel's own. A mount that cannot change is granted whole, and so
/// stands for all that is in it.
#[cold]
fn path_in_policy(dentry: &Arc<Dentry>, name: &[u8]) -> Option<Vec<u8>> {
    if !matches!(dentry.mount.file_system, "hostfs" | "rootfs") {
        return None;
    }
    if dentry.mount.coherence == Coherence::Cached {
        let mut line = successors(Some(dentry.clone()), |dentry| dentry.parent());
        return Some(line.find(|dentry| dentry.is_mount_point())?.path_to(b""));
    }
    Some(dentry.path_to(name))
}
