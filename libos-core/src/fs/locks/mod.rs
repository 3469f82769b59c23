//! Advisory locks, like Linux's `fs/locks.c`: `flock`'s on whole files, and `fcntl`'s on records.
//!
//! A lock belongs to a [`Holder`]. A descriptor table has one, for POSIX locks, and so does an open
//! file, for the rest. One table has all the locks of a sandbox, so that it can see a deadlock.

mod leases;
mod list;
pub mod saved;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use self::leases::Leases;
use self::list::{Carrier, List, Lock};
use super::File;
use crate::abi::fs::FileId;
use crate::abi::lock::{Extent, LockMode, LockRecord};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::process::{Pid, Task};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::WaitQueue;

/// The host cannot wait for a lock without taking it, so a lock that is held outside the sandbox
/// is tried again, after a pause that doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(32)];

/// Locks of different classes never conflict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// `flock`
    Whole,
    /// `fcntl`
    Records,
}

/// The address of a [`Holder`].
type Owner = usize;
type Subject = (FileId, Class);

#[derive(Default)]
pub struct Locks {
    table: Mutex<Table>,
    leases: Leases,
}

#[derive(Default)]
struct Table {
    files: BTreeMap<Subject, (List, WaitQueue)>,
    /// The POSIX locks that threads are waiting for.
    waiting: BTreeMap<Pid, (Subject, Lock)>,
}

/// A lock owner, like Linux's `fl_owner_t`. It must not move while it has locks.
#[derive(Default)]
pub struct Holder(Mutex<Option<Arc<Locks>>>);

impl Holder {
    fn owner(&self) -> Owner {
        core::ptr::from_ref(self).addr()
    }

    /// Called before its first lock. Until then, closing a file need not look for any.
    fn register(&self, task: &Task) {
        self.0.lock().get_or_insert_with(|| task.kernel.locks.clone());
    }

    /// Gives up every lock on `file`.
    pub fn release(&self, file: &File) {
        let Some(locks) = self.0.lock().clone() else { return };
        locks.leases.remove(self.owner());
        let id = file.dentry.inode.id();
        for class in [Class::Whole, Class::Records] {
            locks.table.lock().unlock((id, class), self.owner(), Extent::WHOLE);
        }
    }
}

/// The bytes of a file that a call is about, and whose lock on them.
pub struct Claim<'a> {
    pub file: &'a File,
    pub class: Class,
    pub extent: Extent,
    /// The holder of a POSIX lock. Any other lock is the file's.
    pub process: Option<&'a Holder>,
}

impl Claim<'_> {
    /// A lock that would keep this one from being taken in `mode`.
    pub fn test(&self, task: &Task, mode: LockMode) -> Result<Option<LockRecord>> {
        let (subject, wanted) = (self.subject(), self.lock(task, mode)?);
        task.kernel.locks.table.lock().with_list(subject, |list, _| list.test(&wanted))
    }

    /// The mode in which the holder has some of these bytes.
    pub fn held(&self, task: &Task) -> Option<LockMode> {
        let (subject, owner) = (self.subject(), self.holder().owner());
        task.kernel
            .locks
            .table
            .lock()
            .with_list(subject, |list, _| Some(list.of(owner).next()?.mode))
    }

    pub fn give_up(&self, task: &Task) {
        let subject = self.subject();
        task.kernel.locks.table.lock().unlock(subject, self.holder().owner(), self.extent);
    }

    /// Takes the lock. If another is in the way and `wait` is not set, that is `EAGAIN`.
    pub fn take(&self, task: &Task, mode: LockMode, wait: bool) -> Result {
        let (subject, wanted) = (self.subject(), self.lock(task, mode)?);
        let locks = &task.kernel.locks;
        self.holder().register(task);
        let mut pause = PAUSES[0];
        loop {
            let mut table = locks.table.lock();
            let queue = match table.try_lock(subject, &wanted) {
                Ok(()) => return Ok(()),
                Err(Blocker::Host(error)) if error != Errno::AGAIN => return Err(error),
                Err(_) if !wait => return Err(Errno::AGAIN),
                Err(Blocker::Host(_)) => None,
                Err(Blocker::Guest(queue)) => Some(queue),
            };
            if self.process.is_some() {
                if table.would_deadlock(subject, &wanted) {
                    return Err(Errno::DEADLK);
                }
                table.waiting.insert(task.tid(), (subject, wanted.clone()));
            }
            let subscription =
                queue.map(|queue| queue.subscribe(task.thread.clone(), Events::all()));
            drop(table);

            let slept = task.park(&mut [], subscription.is_none().then(|| Instant::now() + pause));
            pause = PAUSES[1].min(pause * 2);
            locks.table.lock().waiting.remove(&task.tid());
            if slept == Err(Errno::RESTART) {
                return slept;
            }
        }
    }

    fn holder(&self) -> &Holder {
        self.process.unwrap_or(&self.file.locks)
    }

    fn subject(&self) -> Subject {
        (self.file.dentry.inode.id(), self.class)
    }

    fn lock(&self, task: &Task, mode: LockMode) -> Result<Lock> {
        let carry = |handle| Carrier { handle, flags: self.file.flags(), class: self.class };
        Ok(Lock {
            owner: self.holder().owner(),
            pid: if self.process.is_some() { task.process.pid } else { -1 },
            mode,
            extent: self.extent,
            carrier: self.file.ops.lock_carrier()?.map(carry),
        })
    }
}

/// Why a lock could not be taken.
enum Blocker {
    /// A lock in the sandbox, with the queue that will tell of a change.
    Guest(WaitQueue),
    Host(Errno),
}

impl Table {
    /// Runs `action` on a file's locks. A file is in the table only while it has some.
    fn with_list<T>(
        &mut self,
        subject: Subject,
        action: impl FnOnce(&mut List, &WaitQueue) -> T,
    ) -> T {
        let (list, queue) = self.files.entry(subject).or_default();
        let outcome = action(list, queue);
        if list.is_empty() {
            self.files.remove(&subject);
        }
        outcome
    }

    fn try_lock(&mut self, subject: Subject, wanted: &Lock) -> Result<(), Blocker> {
        self.with_list(subject, |list, queue| {
            if list.conflicts(wanted).next().is_some() {
                return Err(Blocker::Guest(queue.clone()));
            }
            // It may have replaced a stronger lock.
            list.lock(wanted.clone()).map(|()| queue.notify_all()).map_err(Blocker::Host)
        })
    }

    fn unlock(&mut self, subject: Subject, owner: Owner, extent: Extent) {
        if self.files.contains_key(&subject) {
            self.with_list(subject, |list, queue| {
                list.unlock(owner, extent);
                queue.notify_all();
            });
        }
    }

    /// Whether someone in the way of `wanted` waits, perhaps through others, for its owner.
    fn would_deadlock(&self, subject: Subject, wanted: &Lock) -> bool {
        let mut seen = Vec::new();
        let mut wishes = alloc::vec![(subject, wanted)];
        while let Some((subject, wish)) = wishes.pop() {
            let Some((list, _)) = self.files.get(&subject) else { continue };
            for &Lock { owner, .. } in list.conflicts(wish) {
                if owner == wanted.owner {
                    return true;
                }
                if !seen.contains(&owner) {
                    seen.push(owner);
                    let theirs = self.waiting.values().filter(|(_, lock)| lock.owner == owner);
                    wishes.extend(theirs.map(|(subject, lock)| (*subject, lock)));
                }
            }
        }
        false
    }
}
