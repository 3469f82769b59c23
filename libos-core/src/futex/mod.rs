//! Futexes. Their queues are the kernel's, so a wake that finds nobody costs no host call.

mod owned;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use smallvec::SmallVec;

use crate::abi::fs::FileId;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::pal;
use crate::process::{Task, Thread};
use crate::sync::{Mutex, MutexGuard};
use crate::time::Instant;

const BUCKETS: usize = 64;

/// `FUTEX_BITSET_MATCH_ANY`
pub const ANY: u32 = u32::MAX;

/// What tells a futex from all others, in whatever address space it is named.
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

struct Waiter {
    thread: Arc<Thread>,
    bits: u32,
    /// The bucket that it is in. Both of these change only under that bucket's lock.
    bucket: AtomicUsize,
    woken: AtomicBool,
}

type Bucket = VecDeque<(Key, Arc<Waiter>)>;

pub struct Futexes([Mutex<Bucket>; BUCKETS]);

impl Default for Futexes {
    fn default() -> Self {
        Self(core::array::from_fn(|_| Mutex::default()))
    }
}

impl Futexes {
    /// Drops the waits of a thread that the host has killed, lest they swallow a wake.
    pub fn forget(&self, thread: &Arc<Thread>) {
        for bucket in &self.0 {
            bucket.lock().retain(|(_, waiter)| !Arc::ptr_eq(&waiter.thread, thread));
        }
    }
}

/// Waiters that have been taken off their queue. They are woken when this is dropped, which is
/// best done with the bucket's lock released.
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
        self.0.iter().for_each(|waiter| waiter.thread.host.wake());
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
            match pal().compare_exchange_guest(self.word.address(), seen, change(seen))? {
                found if found == seen => return Ok(seen),
                found => seen = found,
            }
        }
    }

    /// Sleeps if the word holds `expected`, until a wake that names one of `bits`.
    pub fn wait(self, expected: u32, bits: u32, deadline: Option<Instant>) -> Result {
        let bucket = self.bucket();
        if self.word.read()? != expected {
            return Err(Errno::AGAIN);
        }
        self.sleep(bucket, bits, deadline)
    }

    fn sleep(
        self,
        mut bucket: MutexGuard<'_, Bucket>,
        bits: u32,
        deadline: Option<Instant>,
    ) -> Result {
        let thread = self.task.thread.clone();
        let waiter = Arc::new(Waiter {
            thread,
            bits,
            bucket: self.key.bucket().into(),
            woken: false.into(),
        });
        bucket.push_back((self.key, waiter.clone()));
        drop(bucket);

        let mut outcome = Ok(());
        while !waiter.woken.load(Acquire) {
            outcome = outcome.and_then(|()| self.task.park(&mut [], deadline));
            if outcome.is_err() {
                // A requeue may be moving the waiter, in which case the next round finds it.
                let mut bucket = self.task.kernel.futexes.0[waiter.bucket.load(Relaxed)].lock();
                if let Some(index) =
                    bucket.iter().position(|(_, other)| Arc::ptr_eq(other, &waiter))
                {
                    bucket.remove(index);
                    return outcome;
                }
            }
        }
        Ok(())
    }

    /// Wakes up to `count` of those who wait for any of `bits`, and returns how many.
    pub fn wake(self, count: usize, bits: u32) -> usize {
        let mut woken = Woken::default();
        let mut bucket = self.bucket();
        woken.take(&mut bucket, self.key, bits, count)
    }

    /// Wakes up to `wake` waiters, and moves up to `carry` more to `target`. Returns how many in all.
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
        let mut moved = Bucket::new();
        from.retain(|(key, waiter)| {
            let chosen = *key == self.key && moved.len() < carry;
            if chosen {
                waiter.bucket.store(target.key.bucket(), Relaxed);
                moved.push_back((target.key, waiter.clone()));
            }
            !chosen
        });
        let total = awake + moved.len();
        to.as_mut().unwrap_or(&mut from).append(&mut moved);
        Ok(total)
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
