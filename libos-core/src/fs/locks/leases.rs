//! File leases (`F_SETLEASE`): the holder gets a signal, and time to finish, before another process
//! opens the file.
//!
//! Only opens within the sandbox break one. The host does not tell of the others.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use super::Owner;
use crate::abi::fs::{Fd, FileId, OpenFlags};
use crate::abi::lock::LockMode;
use crate::abi::{Errno, Result};
use crate::fs::sigio::Sender;
use crate::fs::{Dentry, File};
use crate::process::{Capability, Task};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::WaitQueue;

/// `/proc/sys/fs/lease-break-time`
const BREAK_TIME: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Leases {
    list: Mutex<Vec<Lease>>,
    /// Until the first lease, an `open` need not look.
    used: AtomicBool,
    changes: WaitQueue,
}

struct Lease {
    file: FileId,
    owner: Owner,
    mode: LockMode,
    /// What its holder has been told to come down to; or else `mode`.
    target: Option<LockMode>,
    /// When it comes down by force, if it is being broken.
    deadline: Option<Instant>,
    sender: Arc<Sender>,
}

impl Leases {
    pub(super) fn remove(&self, owner: Owner) {
        self.list.lock().retain(|lease| lease.owner != owner);
        self.changes.notify_all();
    }

    /// Tells those whose leases on `file` are stronger than `allowed`. While there are any, returns
    /// when the next of them runs out.
    fn ask_to_break(&self, file: FileId, allowed: Option<LockMode>) -> Option<Instant> {
        let (mut list, now) = (self.list.lock(), Instant::now());
        list.retain_mut(|lease| {
            let expired = lease.deadline.take_if(|deadline| *deadline <= now).is_some();
            !expired || lease.target.inspect(|&target| lease.mode = target).is_some()
        });
        let in_the_way =
            list.iter_mut().filter(|lease| lease.file == file && Some(lease.mode) > allowed);
        let deadlines = in_the_way.filter_map(|lease| {
            if lease.target > allowed {
                (lease.target, lease.deadline) = (allowed, Some(now + BREAK_TIME));
                lease.sender.send_message();
            }
            lease.deadline
        });
        deadlines.min()
    }
}

impl File {
    /// `F_GETLEASE`
    pub fn lease(&self, task: &Task) -> Option<LockMode> {
        let list = task.kernel.locks.leases.list.lock();
        list.iter().find(|lease| lease.owner == self.locks.owner())?.target
    }

    /// `F_SETLEASE`, through `fd`.
    pub fn set_lease(&self, task: &Task, fd: Fd, mode: Option<LockMode>) -> Result {
        if !self.is_regular() {
            return Err(Errno::INVAL);
        }
        let who = task.credentials();
        if who.uid.fs != self.metadata()?.uid && !who.has(Capability::LEASE) {
            return Err(Errno::ACCES);
        }
        let leases = &task.kernel.locks.leases;
        let (file, owner) = (self.dentry.inode.id(), self.locks.owner());
        let Some(mode) = mode else {
            let had_one = leases.list.lock().iter().any(|lease| lease.owner == owner);
            leases.remove(owner);
            return if had_one { Ok(()) } else { Err(Errno::AGAIN) };
        };
        leases.used.store(true, SeqCst);
        let is_rival = |other: &Arc<File>| match mode {
            LockMode::Shared => other.flags().writable(),
            LockMode::Exclusive => !core::ptr::eq(&**other, self),
        };
        if openings(task, file).iter().any(is_rival) {
            return Err(Errno::AGAIN);
        }

        self.locks.register(task);
        let sender = self.sigio.sender(task);
        sender.adopt(task, fd);
        let mut list = leases.list.lock();
        if list.iter().any(|lease| {
            lease.file == file && lease.deadline.is_some() && lease.target < Some(mode)
        }) {
            return Err(Errno::AGAIN);
        }
        list.retain(|lease| lease.owner != owner);
        list.push(Lease { file, owner, mode, target: Some(mode), deadline: None, sender });
        leases.changes.notify_all();
        Ok(())
    }
}

/// The open files that lead to `id`. Leases are rare, so they search, and `open` need not count.
fn openings(task: &Task, id: FileId) -> Vec<Arc<File>> {
    let processes = task.kernel.all_processes();
    let tables = processes.iter().filter_map(|process| process.representative()?.resources());
    let files = tables.flat_map(|resources| resources.files.list()).map(|(_, file)| file);
    files
        .filter(|file| file.dentry.inode.id() == id && !file.flags().contains(OpenFlags::PATH))
        .collect()
}

impl Task {
    /// Waits until no lease stands in the way of opening `dentry` with `flags`.
    pub fn break_leases(&self, dentry: &Dentry, flags: OpenFlags) -> Result {
        let leases = &self.kernel.locks.leases;
        if !leases.used.load(SeqCst) {
            return Ok(());
        }
        let changes_it = flags.intersects(OpenFlags::ACCESS_MODE | OpenFlags::TRUNC);
        let ask =
            || leases.ask_to_break(dentry.inode.id(), (!changes_it).then_some(LockMode::Shared));
        while let Some(deadline) = ask() {
            if flags.contains(OpenFlags::NONBLOCK) {
                return Err(Errno::AGAIN);
            }
            let over = || ask().is_none().then_some(());
            if self.wait_until(&leases.changes, Some(deadline), over) == Err(Errno::RESTART) {
                return Err(Errno::RESTART);
            }
        }
        Ok(())
    }
}
