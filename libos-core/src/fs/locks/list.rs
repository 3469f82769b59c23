//! The locks of one class on one file, and their copies on the host.
//!
//! The kernel settles conflicts within the sandbox. Against programs outside it, each lock on a
//! host file is also held on the host, by a *carrier*: an open host file, which holds the union of
//! the locks that it carries. The owners of POSIX locks may share a carrier, as after `fork`.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Class, Owner};
use crate::abi::fs::OpenFlags;
use crate::abi::lock::{Extent, LockMode, LockRecord};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, Locking, host_io};
use crate::process::Pid;

/// The most locks on one file.
const MAX_LOCKS: usize = 1 << 16;

/// Linux's `struct file_lock`.
#[derive(Clone)]
pub struct Lock {
    pub owner: Owner,
    /// What `F_GETLK` reports.
    pub pid: Pid,
    pub mode: LockMode,
    pub extent: Extent,
    pub carrier: Option<Carrier>,
}

#[derive(Clone)]
pub struct Carrier {
    pub handle: Arc<Handle>,
    pub flags: OpenFlags,
    pub class: Class,
}

impl PartialEq for Carrier {
    fn eq(&self, other: &Self) -> bool {
        self.handle.raw() == other.handle.raw()
    }
}

impl Carrier {
    fn set(&self, mode: Option<LockMode>, extent: Extent) -> Result {
        let record = LockRecord::new(mode, extent, 0);
        let request = match self.class {
            Class::Whole => Locking::Whole(mode),
            Class::Records => Locking::Set(&record),
        };
        host_io().lock(&self.handle, request)
    }
}

/// In order of their first bytes. Those of one owner do not overlap.
#[derive(Default)]
pub struct List(Vec<Lock>);

impl List {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, owner: Owner) -> impl Iterator<Item = &Lock> {
        self.0.iter().filter(move |lock| lock.owner == owner)
    }

    /// The locks in the sandbox that stand in the way of `wanted`.
    pub fn conflicts(&self, wanted: &Lock) -> impl Iterator<Item = &Lock> {
        self.0.iter().filter(|lock| {
            lock.owner != wanted.owner
                && lock.extent.overlaps(wanted.extent)
                && [lock.mode, wanted.mode].contains(&LockMode::Exclusive)
        })
    }

    /// A lock, in the sandbox or outside it, that stands in the way of `wanted`.
    pub fn test(&self, wanted: &Lock) -> Result<Option<LockRecord>> {
        if let Some(lock) = self.conflicts(wanted).next() {
            return Ok(Some(LockRecord::new(Some(lock.mode), lock.extent, lock.pid)));
        }
        // The host must not report the owner's own lock, so the question comes from its carrier.
        let own = self.of(wanted.owner).find(|lock| lock.extent.overlaps(wanted.extent));
        let Some(carrier) = &own.unwrap_or(wanted).carrier else { return Ok(None) };
        let mut record = LockRecord::new(Some(wanted.mode), wanted.extent, 0);
        host_io().lock(&carrier.handle, Locking::Test(&mut record))?;
        // As across PID namespaces, a process outside has the number 0.
        record.pid = record.pid.min(0);
        Ok(record.mode()?.map(|_| record))
    }

    /// Adds a lock that has no [`conflicts`](Self::conflicts), in place of what its owner has
    /// there. `EAGAIN` if a program outside is in the way.
    pub fn lock(&mut self, mut new: Lock) -> Result {
        if self.0.len() >= MAX_LOCKS {
            return Err(Errno::NOLCK);
        }
        // On one carrier the host converts a lock atomically, so an owner keeps to one if it can.
        let suits =
            |carrier: &Carrier| carrier.class == Class::Whole || new.mode.suits(carrier.flags);
        let in_use = self.of(new.owner).find_map(|lock| lock.carrier.clone().filter(suits));
        new.carrier = in_use.or(new.carrier);
        let mut replaced = self.cut(new.owner, new.extent);
        let moved = || replaced.iter().filter(|lock| lock.carrier != new.carrier);
        moved().for_each(|lock| self.unload(lock));
        if let Err(error) = load(&new) {
            // A program outside may have taken the range while these had no carrier.
            replaced.retain(|lock| lock.carrier == new.carrier || load(lock).is_ok());
            replaced.into_iter().for_each(|lock| self.insert(lock));
            return Err(error);
        }
        self.insert(new);
        Ok(())
    }

    pub fn unlock(&mut self, owner: Owner, extent: Extent) {
        self.cut(owner, extent).iter().for_each(|lock| self.unload(lock));
    }

    /// Takes out, and returns, the parts of an owner's locks that are in `extent`.
    fn cut(&mut self, owner: Owner, extent: Extent) -> Vec<Lock> {
        let is_hit = |lock: &mut Lock| lock.owner == owner && lock.extent.overlaps(extent);
        let mut hit: Vec<_> = self.0.extract_if(.., is_hit).collect();
        for lock in &mut hit {
            lock.extent
                .without(extent)
                .for_each(|extent| self.insert(Lock { extent, ..lock.clone() }));
            lock.extent.first = lock.extent.first.max(extent.first);
            lock.extent.last = lock.extent.last.min(extent.last);
        }
        hit
    }

    /// Adds a lock, and merges its neighbours into it.
    fn insert(&mut self, mut new: Lock) {
        self.0.retain(|lock| {
            let alike =
                (lock.owner, lock.mode, &lock.carrier) == (new.owner, new.mode, &new.carrier);
            let merges = alike && lock.extent.touches(new.extent);
            if merges {
                new.extent.first = new.extent.first.min(lock.extent.first);
                new.extent.last = new.extent.last.max(lock.extent.last);
            }
            !merges
        });
        let index = self.0.partition_point(|lock| lock.extent.first <= new.extent.first);
        self.0.insert(index, new);
    }

    /// Unlocks on the host those bytes of `gone` that its carrier holds for no other lock.
    fn unload(&self, gone: &Lock) {
        let Some(carrier) = &gone.carrier else { return };
        let mut free = alloc::vec![gone.extent];
        for kept in self.0.iter().filter(|lock| lock.carrier == gone.carrier) {
            free = free.iter().flat_map(|extent| extent.without(kept.extent)).collect();
        }
        for extent in free {
            // If the host refuses, it keeps the lock until the carrier is closed, which is safe.
            let _ = carrier.set(None, extent);
        }
    }
}

/// Takes a lock on the host, if its file is there.
fn load(lock: &Lock) -> Result {
    lock.carrier.as_ref().map_or(Ok(()), |carrier| carrier.set(Some(lock.mode), lock.extent))
}
