//! Priority-inheritance (PI) and robust futexes, whose word names their owner. Linux's counterparts
//! are `kernel/futex/pi.c` and `exit_robust_list`.
//!
//! The host schedules the threads, so there is no priority to inherit; the locking protocol is all.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};

use super::{ANY, Bucket, Futex, Woken};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::{Pid, Task};
use crate::time::Instant;

impl Futex<'_> {
    /// `FUTEX_LOCK_PI`; or, unless `wait` is set, `FUTEX_TRYLOCK_PI`.
    pub fn lock(self, wait: bool, deadline: Option<Instant>) -> Result {
        let bucket = self.bucket();
        match self.claim(self.task.tid(), self.has_waiters(&bucket))? {
            0 => Ok(()),
            owner if owner == self.task.tid() => Err(Errno::DEADLK),
            owner if self.task.kernel.thread(owner).is_err() => Err(Errno::SRCH),
            _ if !wait => Err(Errno::AGAIN),
            _ => self.take_over(self.sleep(bucket, ANY, deadline), deadline),
        }
    }

    /// `FUTEX_UNLOCK_PI`
    pub fn unlock(self) -> Result {
        let mut woken = Woken::default();
        let mut bucket = self.bucket();
        if self.word.read()? & FUTEX_TID_MASK != self.task.tid() as u32 {
            return Err(Errno::PERM);
        }
        let word = self.first_waiter(&bucket).map_or(0, |next| next as u32 | FUTEX_WAITERS);
        self.update(|_| word)?;
        woken.take(&mut bucket, self.key, ANY, 1);
        Ok(())
    }

    /// `FUTEX_WAIT_REQUEUE_PI`: waits here, and returns with `lock` held.
    pub fn wait_for_lock(self, expected: u32, lock: Self, deadline: Option<Instant>) -> Result {
        if self.key == lock.key {
            return Err(Errno::INVAL);
        }
        lock.take_over(self.wait(expected, ANY, deadline), deadline)
    }

    /// `FUTEX_CMP_REQUEUE_PI`: makes one waiter, and up to `carry` more, wait for `lock`. If that
    /// is free, the first gets it. Returns how many there were.
    pub fn requeue_to_lock(self, lock: Self, expected: u32, carry: usize) -> Result<usize> {
        if self.key == lock.key {
            return Err(Errno::INVAL);
        }
        let mut woken = Woken::default();
        let (mut from, mut to) = self.buckets(lock);
        if self.word.read()? != expected {
            return Err(Errno::AGAIN);
        }
        let Some(first) = self.first_waiter(&from) else { return Ok(0) };
        let wake = usize::from(lock.claim(first, true)? == 0);
        woken.take(&mut from, self.key, ANY, wake);
        Ok(wake + self.carry(&mut from, lock, to.as_deref_mut(), carry + 1 - wake))
    }

    fn first_waiter(self, bucket: &Bucket) -> Option<Pid> {
        bucket.iter().find(|(key, _)| *key == self.key).map(|(_, waiter)| waiter.thread.tid())
    }

    fn has_waiters(self, bucket: &Bucket) -> bool {
        self.first_waiter(bucket).is_some()
    }

    /// Gives the lock to `tid` if it is free, and else marks it as wanted. Returns its last owner.
    fn claim(self, tid: Pid, contended: bool) -> Result<Pid> {
        let others = if contended { FUTEX_WAITERS } else { 0 };
        let old = self.update(|word| match word & FUTEX_TID_MASK {
            0 => word & FUTEX_OWNER_DIED | others | tid as u32,
            owner if owner == tid as u32 => word,
            _ => word | FUTEX_WAITERS,
        })?;
        Ok((old & FUTEX_TID_MASK) as Pid)
    }

    /// Goes on from a sleep. Whoever ended it has handed the lock over, unless the owner has died.
    fn take_over(self, mut slept: Result, deadline: Option<Instant>) -> Result {
        while slept.is_ok() {
            let bucket = self.bucket();
            if [0, self.task.tid()]
                .contains(&self.claim(self.task.tid(), self.has_waiters(&bucket))?)
            {
                return Ok(());
            }
            slept = self.sleep(bucket, ANY, deadline);
        }
        slept.map_err(|error| if error == Errno::RESTART { Errno::RESTART_ALWAYS } else { error })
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
