//! `ETXTBSY`, like Linux's `i_writecount`. A file is not written while it runs as a program, nor
//! run while it is open for writing.
//!
//! This is kept for each name, so a hard link or another sandbox gets round it.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::Dentry;
use crate::abi::{Errno, Result};

/// Each use counts for this much in [`Dentry::write_count`].
#[derive(Clone, Copy)]
pub enum Use {
    Writing = 1,
    Running = -1,
}

/// One use of a file, which ends when this is dropped.
pub struct WriteCountGuard(Arc<Dentry>, Use);

impl WriteCountGuard {
    /// `ETXTBSY` if the file is in the other kind of use.
    pub fn claim(dentry: &Arc<Dentry>, kind: Use) -> Result<Self> {
        let step = kind as isize;
        let counted = |write_count: isize| (write_count * step >= 0).then_some(write_count + step);
        dentry.write_count.try_update(Relaxed, Relaxed, counted).map_err(|_| Errno::TXTBSY)?;
        Ok(Self(dentry.clone(), kind))
    }
}

impl Drop for WriteCountGuard {
    fn drop(&mut self) {
        self.0.write_count.fetch_sub(self.1 as isize, Relaxed);
    }
}
