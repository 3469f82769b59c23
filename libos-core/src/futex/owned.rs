//! Futexes whose word names their owner: priority-inheritance locks, and robust ones.
//!
//! The host schedules the threads, so there is no priority to inherit; the locking protocol is all.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

use super::{ANY, Futex, Woken};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::Task;
use crate::time::Instant;

impl Futex<'_> {
    /// `FUTEX_LOCK_PI`; or, unless `wait` is set, `FUTEX_TRYLOCK_PI`.
    pub fn lock(self, wait: bool, deadline: Option<Instant>) -> Result {
        let tid = self.task.tid() as u32;
        let mut waited = false;
        loop {
            let bucket = self.bucket();
            let others =
                if bucket.iter().any(|(key, _)| *key == self.key) { FUTEX_WAITERS } else { 0 };
            let old = self.update(|word| match word & FUTEX_TID_MASK {
                0 => word & FUTEX_OWNER_DIED | others | tid,
                owner if owner == tid => word,
                _ => word | FUTEX_WAITERS,
            })?;
            match old & FUTEX_TID_MASK {
                0 => return Ok(()),
                owner if owner == tid => return Err(Errno::DEADLK),
                owner if !waited && self.task.kernel.thread(owner as i32).is_err() => {
                    return Err(Errno::SRCH);
                }
                _ if !wait => return Err(Errno::AGAIN),
                _ => self.sleep(bucket, ANY, deadline).map_err(|error| match error {
                    Errno::RESTART => Errno::RESTART_ALWAYS,
                    error => error,
                })?,
            }
            waited = true;
        }
    }

    /// `FUTEX_UNLOCK_PI`
    pub fn unlock(self) -> Result {
        let mut woken = Woken::default();
        let mut bucket = self.bucket();
        if self.word.read()? & FUTEX_TID_MASK != self.task.tid() as u32 {
            return Err(Errno::PERM);
        }
        self.update(|_| 0)?;
        woken.take(&mut bucket, self.key, ANY, 1);
        Ok(())
    }
}

impl Task {
    /// Marks the robust locks that the thread still holds, as it leaves its address space. A
    /// damaged list ends the walk.
    pub fn abandon_robust_locks(&self) -> Result {
        let head = self.thread.robust_list.swap(0, Relaxed);
        let Some([mut entry, offset, pending]) = Ptr::<[u64; 3]>::new(head).read_optional()? else {
            return Ok(());
        };
        // The lowest bit of a link says whether the lock is a priority-inheritance one.
        let abandon = |entry: u64| {
            let futex = Futex::new(self, Ptr::new((entry & !1).wrapping_add(offset)), false)?;
            let mine = |word| word & FUTEX_TID_MASK == self.tid() as u32;
            let old = futex.update(|word| {
                if mine(word) { word & FUTEX_WAITERS | FUTEX_OWNER_DIED } else { word }
            })?;
            // A lock that was being released may have been left free with nobody woken.
            if mine(old) || (entry == pending && old & FUTEX_TID_MASK == 0) {
                futex.wake(1, ANY);
            }
            Ok(())
        };
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry & !1 == head {
                break;
            }
            let next = Ptr::<u64>::new(entry & !1).read()?;
            if entry != pending {
                abandon(entry)?;
            }
            entry = next;
        }
        if pending == 0 { Ok(()) } else { abandon(pending) }
    }
}
