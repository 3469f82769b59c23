//! Futexes, like Linux's `kernel/futex/`. Their queues are the kernel's, so a wake that finds
//! nobody costs no host call.

mod pi_robust;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use smallvec::SmallVec;

use crate::abi::fs::FileId;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::{Task, Thread};
use crate::sync::{CachePadded, Mutex, MutexGuard};
use crate::time::Instant;

const BUCKETS: usize = 64;

/// `FUTEX_BITSET_MATCH_ANY`
pub const ANY: u32 = u32::MAX;

/// What identifies a futex, in whatever address space it is named: Linux's `futex_key`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Private { space: usize, address: u64 },
    Shared { object: FileId, offset: u64 },
}

impl Key {
    fn bucket(self) -> usize {
        let seed = match self {
            Self::Private { space, address } => space as u64 ^ address,
            Self::Shared { object, offset } => object.inode << 12 ^ offset,
        };
        (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())) as usize
    }
}

/// Linux's `futex_q`.
struct Waiter {
    thread: Arc<Thread>,
    bits: u32,
    /// The bucket that it is in. Both of these change only under that bucket's lock.
    bucket: AtomicUsize,
    woken: AtomicBool,
}

/// The counterpart of Linux's `futex_hash_bucket`.
type Bucket = VecDeque<(Key, Arc<Waiter>)>;

pub struct Futexes([CachePadded<Mutex<Bucket>>; BUCKETS]);

impl Default for Futexes {
    fn default() -> Self {
        Self(core::array::from_fn(|_| CachePadded::default()))
    }
}

impl Futexes {
    /// Gives back the room that each bucket has kept from its longest queue.
    pub fn trim(&self) {
        self.0.iter().for_each(|bucket| bucket.lock().shrink_to_fit());
    }

    /// Drops the waits of a thread that the host has killed, lest they swallow a wake.
    pub fn forget(&self, thread: &Arc<Thread>) {
        for bucket in &self.0 {
            bucket.lock().retain(|(_, waiter)| !Arc::ptr_eq(&waiter.thread, thread));
        }
    }
}

impl Task {
    /// Sleeps, unless `outcome` is an error already, until one of `waiters` is woken. Takes the
    /// others off their queues, and returns which it was.
    fn await_wake(
        &self,
        waiters: &[Arc<Waiter>],
        mut outcome: Result,
        deadline: Option<Instant>,
    ) -> Result<usize> {
        let is_woken = |waiter: &Arc<Waiter>| waiter.woken.load(Acquire);
        while outcome.is_ok() && !waiters.iter().any(is_woken) {
            outcome = self.park(&mut [], deadline);
        }
        for waiter in waiters {
            // A requeue may be moving the waiter, in which case the next round finds it.
            while !is_woken(waiter) {
                let mut bucket = self.kernel.futexes.0[waiter.bucket.load(Relaxed)].lock();
                let index = bucket.iter().position(|(_, other)| Arc::ptr_eq(other, waiter));
                if index.and_then(|index| bucket.remove(index)).is_some() {
                    break;
                }
            }
        }
        waiters.iter().rposition(is_woken).map_or_else(|| outcome.map(|()| 0), Ok)
    }
}

/// Waiters that have been taken off their queue, like Linux's `wake_q_head`. They are woken when
/// this is dropped, which is best done with the bucket's lock released.
#[derive(Default)]
struct Woken(SmallVec<[Arc<Waiter>; 2]>);

impl Woken {
    /// Takes up to `count` of those who wait on `key` for any of `bits`, and returns how many.
    fn take(&mut self, bucket: &mut Bucket, key: Key, bits: u32, count: usize) -> usize {
        let before = self.0.len();
        bucket.retain(|(other, waiter)| {
            let chosen = *other == key && waiter.bits & bits != 0 && self.0.len() - before < count;
            if chosen {
                waiter.woken.store(true, Release);
                self.0.push(waiter.clone());
            }
            !chosen
        });
        self.0.len() - before
    }
}

impl Drop for Woken {
    fn drop(&mut self) {
        self.0.iter().for_each(|waiter| waiter.thread.wake());
    }
}

/// A futex word, as the calling thread names it.
#[derive(Clone, Copy)]
pub struct Futex<'t> {
    task: &'t Task,
    word: Ptr<u32>,
    key: Key,
}

impl<'t> Futex<'t> {
    pub fn new(task: &'t Task, word: Ptr<u32>, private: bool) -> Result<Self> {
        let address = word.address();
        if !address.is_multiple_of(4) {
            return Err(Errno::INVAL);
        }
        let memory = &task.resources.borrow().memory;
        let shared =
            if private { None } else { word.read().map(|_| memory.shared_location(address))? };
        let key = match shared {
            Some((object, offset)) => Key::Shared { object, offset },
            None => Key::Private { space: Arc::as_ptr(memory).addr(), address },
        };
        Ok(Self { task, word, key })
    }

    fn bucket(self) -> MutexGuard<'t, Bucket> {
        self.task.kernel.futexes.0[self.key.bucket()].lock()
    }

    /// Locks the buckets of two futexes. If they are one, the second is `None`.
    fn buckets(self, other: Self) -> (MutexGuard<'t, Bucket>, Option<MutexGuard<'t, Bucket>>) {
        match self.key.bucket().cmp(&other.key.bucket()) {
            core::cmp::Ordering::Equal => (self.bucket(), None),
            core::cmp::Ordering::Less => (self.bucket(), Some(other.bucket())),
            core::cmp::Ordering::Greater => {
                let second = other.bucket();
                (self.bucket(), Some(second))
            }
        }
    }

    /// Atomically replaces the word with what `change` makes of it, and returns what it was.
    fn update(self, change: impl Fn(u32) -> u32) -> Result<u32> {
        let mut seen = self.word.read()?;
        loop {
            match self.word.compare_exchange(seen, change(seen))? {
                found if found == seen => return Ok(seen),
                found => seen = found,
            }
        }
    }

    /// Sleeps if the word holds `expected`, until a wake that names one of `bits`.
    pub fn wait(self, expected: u32, bits: u32, deadline: Option<Instant>) -> Result {
        self.sleep(self.bucket_if(expected)?, bits, deadline)
    }

    /// Sleeps if each word holds its value, until a wake on one of them. Returns which that is.
    pub fn wait_for_any(futexes: &[(Self, u32)], deadline: Option<Instant>) -> Result<usize> {
        let task = futexes.first().ok_or(Errno::INVAL)?.0.task;
        let mut waiters = Vec::new();
        let queued = futexes.iter().try_for_each(|&(futex, expected)| {
            let bucket = futex.bucket_if(expected)?;
            waiters.push(futex.join(bucket, ANY));
            Ok(())
        });
        task.await_wake(&waiters, queued, deadline)
    }

    /// Locks the futex's bucket, if its word holds `expected`.
    fn bucket_if(self, expected: u32) -> Result<MutexGuard<'t, Bucket>> {
        let bucket = self.bucket();
        if self.word.read()? == expected { Ok(bucket) } else { Err(Errno::AGAIN) }
    }

    fn join(self, mut bucket: MutexGuard<'_, Bucket>, bits: u32) -> Arc<Waiter> {
        let thread = self.task.thread.clone();
        let waiter = Arc::new(Waiter {
            thread,
            bits,
            bucket: self.key.bucket().into(),
            woken: false.into(),
        });
        bucket.push_back((self.key, waiter.clone()));
        waiter
    }

    fn sleep(self, bucket: MutexGuard<'_, Bucket>, bits: u32, deadline: Option<Instant>) -> Result {
        self.task.await_wake(&[self.join(bucket, bits)], Ok(()), deadline).map(drop)
    }

    /// Wakes up to `count` of those who wait for any of `bits`, and returns how many.
    pub fn wake(self, count: usize, bits: u32) -> usize {
        let mut woken = Woken::default();
        let mut bucket = self.bucket();
        woken.take(&mut bucket, self.key, bits, count)
    }

    /// Wakes up to `wake` waiters, and moves up to `carry` more to `target`. Returns how many in
    /// all.
    pub fn requeue(
        self,
        target: Self,
        expected: Option<u32>,
        wake: usize,
        carry: usize,
    ) -> Result<usize> {
        let mut woken = Woken::default();
        let (mut from, mut to) = self.buckets(target);
        if let Some(expected) = expected
            && self.word.read()? != expected
        {
            return Err(Errno::AGAIN);
        }
        let awake = woken.take(&mut from, self.key, ANY, wake);
        Ok(awake + self.carry(&mut from, target, to.as_deref_mut(), carry))
    }

    /// Moves up to `count` waiters to `target`, and returns how many. The buckets are as
    /// [`buckets`](Self::buckets) gives them.
    fn carry(
        self,
        from: &mut Bucket,
        target: Self,
        to: Option<&mut Bucket>,
        count: usize,
    ) -> usize {
        let mut moved = Bucket::new();
        from.retain(|(key, waiter)| {
            let chosen = *key == self.key && moved.len() < count;
            if chosen {
                waiter.bucket.store(target.key.bucket(), Relaxed);
                moved.push_back((target.key, waiter.clone()));
            }
            !chosen
        });
        let count = moved.len();
        to.unwrap_or(from).append(&mut moved);
        count
    }

    /// `FUTEX_WAKE_OP`: changes `other`, wakes waiters here, and if its old value passes `test`,
    /// there too.
    pub fn wake_and_change(
        self,
        other: Self,
        counts: [usize; 2],
        change: impl Fn(u32) -> u32,
        test: impl Fn(u32) -> bool,
    ) -> Result<usize> {
        let mut woken = Woken::default();
        let (mut first, mut second) = self.buckets(other);
        let old = other.update(change)?;
        let mut total = woken.take(&mut first, self.key, ANY, counts[0]);
        if test(old) {
            total += woken.take(second.as_mut().unwrap_or(&mut first), other.key, ANY, counts[1]);
        }
        Ok(total)
    }
}
