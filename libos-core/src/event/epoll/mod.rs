//! `epoll`, like Linux's `fs/eventpoll.c`.
//!
//! A wait costs nothing for an entry that is idle. A file of the kernel's puts its entry on the
//! [`ready_list`] when it changes. Host handles are all in one [`host`] set, on which the thread
//! sleeps, so that a wait for them alone is one host call.
//!
//! `Epoll::table` is locked before the `Epoll::table` of each instance in it, and before any lock
//! of a file, such as `Pipe::state`.

mod host;
mod nesting;
mod ready_list;
mod table;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use smallvec::{SmallVec, smallvec};

use self::ready_list::ReadyList;
use self::table::Table;
use super::{AT_ONCE, has_passed, saved};
use crate::abi::fs::{Fd, Whence};
use crate::abi::poll::{EpollEvent, EpollMode, Events};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps};
use crate::guest::Ptr;
use crate::pal::{Handle, Ready};
use crate::process::Task;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::{Sources, unless_handled};

/// The most reports that one wait takes from the host. The rest keep for the next.
const MAX_REPORTS: usize = 256;

/// What tells the entries of one instance apart. An entry keeps its file's address from reuse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    fd: Fd,
    file: usize,
}

impl Key {
    fn new(fd: Fd, file: &File) -> Self {
        Self { fd, file: core::ptr::from_ref(file).addr() }
    }
}

/// The events, mode and data that a guest has registered for one file: a decoded `epoll_event`.
#[derive(Clone, Copy)]
pub struct EventSpec {
    pub(super) events: Events,
    pub(super) mode: EpollMode,
    pub(super) data: u64,
}

impl From<EpollEvent> for EventSpec {
    fn from(EpollEvent { events, data }: EpollEvent) -> Self {
        let mode = EpollMode::from_bits_truncate(events);
        Self { events: Events::from_bits_truncate(events as u16) | Events::ALWAYS, mode, data }
    }
}

/// `EPOLL_CTL_*`
#[derive(Clone, Copy)]
pub enum Operation {
    Add(EventSpec),
    /// Adds an entry from a checkpoint. A standard stream may now be a regular file, which is
    /// always ready.
    Reinstate(EventSpec),
    Change(EventSpec),
    Remove,
}

/// The entries that one file has, each as its instance and the descriptor that it was added by.
#[derive(Default)]
pub struct Memberships(Mutex<Vec<(Weak<File>, Fd)>>);

impl Memberships {
    /// Removes every entry of `file`, which is being released.
    pub fn end(&self, file: &File) {
        let entries = core::mem::take(&mut *self.0.lock());
        for (instance, fd) in entries {
            if let Some(epoll) = instance.upgrade().as_deref().and_then(File::downcast::<Epoll>) {
                epoll.released.lock().push(Key::new(fd, file));
                epoll.sweep();
            }
        }
    }

    fn exist(&self) -> bool {
        !self.0.lock().is_empty()
    }

    fn leave(&self, instance: &Weak<File>, fd: Fd) {
        self.0.lock().retain(|entry| !(entry.0.ptr_eq(instance) && entry.1 == fd));
    }
}

/// An `epoll` instance: Linux's `struct eventpoll`.
pub struct Epoll {
    table: Mutex<Table>,
    ready_list: Arc<ReadyList>,
    /// Entries to remove once the table is free. Whoever looks at a file under the table's lock may
    /// turn out to hold its last reference, so a release cannot wait for that lock.
    released: Mutex<Vec<Key>>,
}

impl Default for Epoll {
    fn default() -> Self {
        let ready_list = Arc::<ReadyList>::default();
        let table = Mutex::new(Table::new(ready_list.clone()));
        Self { table, ready_list, released: Mutex::default() }
    }
}

/// `epoll_ctl(2)`, on the entry of `instance` for `file`, which is at `fd`.
pub fn control(
    task: &Task,
    instance: &Arc<File>,
    operation: Operation,
    fd: Fd,
    file: &Arc<File>,
) -> Result {
    let is_reinstated = || matches!(operation, Operation::Reinstate(_)) || file.epolls.exist();
    let sources = file.ops.sources(task).or_else(|| is_reinstated().then(Sources::default));
    let sources = sources.ok_or(Errno::PERM)?;
    let epoll = instance.downcast::<Epoll>();
    let epoll = epoll.filter(|_| !Arc::ptr_eq(instance, file)).ok_or(Errno::INVAL)?;
    let nested = file.downcast::<Epoll>().is_some();
    let may_be_exclusive = Events::IN | Events::OUT | Events::ALWAYS;
    let key = Key::new(fd, file);
    match operation {
        Operation::Add(EventSpec { events, mode, .. })
        | Operation::Reinstate(EventSpec { events, mode, .. })
            if mode.contains(EpollMode::EXCLUSIVE)
                && (nested
                    || mode.contains(EpollMode::ONESHOT)
                    || !may_be_exclusive.contains(events)) =>
        {
            Err(Errno::INVAL)
        }
        Operation::Add(spec) | Operation::Reinstate(spec) => {
            let _nesting = nested.then(|| nesting::permit(task, instance, file)).transpose()?;
            epoll.with_table(|table| table.add(task, instance, key, file, spec, sources))
        }
        Operation::Change(spec) if spec.mode.contains(EpollMode::EXCLUSIVE) => Err(Errno::INVAL),
        Operation::Change(spec) => {
            epoll.with_table(|table| table.change(task, key, file, spec, sources))
        }
        Operation::Remove => epoll.with_table(|table| table.remove(key)),
    }
}

impl Epoll {
    /// Waits for events, stores at most `room` of them, and returns how many.
    pub fn wait(
        &self,
        task: &Task,
        events: Ptr<EpollEvent>,
        room: usize,
        deadline: Option<Instant>,
    ) -> Result<usize> {
        let queue = &self.ready_list.queue;
        let _subscription =
            (deadline != AT_ONCE).then(|| queue.subscribe(task.thread.clone(), Events::IN));
        loop {
            let (ready, set, handles) = self
                .with_table(|table| (table.any_ready(task), table.host.set(), table.host.len()));
            let mut reports: SmallVec<[_; 32]> =
                smallvec![Ready::default(); handles.min(room).min(MAX_REPORTS)];
            let set = set.filter(|_| handles > 0);
            let mut park = |timeout| park(task, set.as_deref(), &mut reports, timeout);
            let slept = if ready || deadline == AT_ONCE {
                Err(Errno::TIMEDOUT)
            } else {
                task.sleep(deadline, &mut park)
            };
            let reported = slept.unwrap_or_else(|_| park(Some(Duration::ZERO)));
            let reports = &reports[..reported.min(reports.len())];
            match (self.with_table(|table| table.deliver(task, reports, events, room))?, slept) {
                (0, Ok(_)) if !has_passed(deadline) => {}
                // Another thread has taken what was ready.
                (0, _) if ready => {}
                (0, Err(error)) if error != Errno::TIMEDOUT => return Err(unless_handled(error)),
                (count, _) => return Ok(count),
            }
        }
    }

    /// Each entry, with the descriptor that it was added by.
    pub(super) fn entries(&self) -> Vec<(Fd, Arc<File>, EventSpec)> {
        self.with_table(|table| table.specs().collect())
    }

    fn with_table<T>(&self, action: impl FnOnce(&mut Table) -> T) -> T {
        let outcome = action(&mut self.table.lock());
        self.sweep();
        outcome
    }

    /// Removes the entries of released files, or leaves that to whoever has the table.
    fn sweep(&self) {
        while !self.released.lock().is_empty() {
            let Some(mut table) = self.table.try_lock() else { return };
            let keys = core::mem::take(&mut *self.released.lock());
            // An entry that is gone already is as good as removed.
            keys.into_iter().for_each(|key| table.remove(key).unwrap_or(()));
        }
    }
}

/// Sleeps, on `set` if there is one, and returns how many reports that made.
fn park(
    task: &Task,
    set: Option<&Handle>,
    reports: &mut [Ready],
    timeout: Option<Duration>,
) -> usize {
    if let Some(set) = set {
        return task.thread.host.park_on_set(set, reports, timeout);
    }
    if timeout != Some(Duration::ZERO) {
        task.thread.host.park(&mut [], timeout);
    }
    0
}

impl FileOps for Epoll {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::Event(saved::File::of_epoll(saver, self)))
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ready(&self, task: &Task) -> Events {
        Events::READABLE.when(self.with_table(|table| table.any_ready(task)))
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        let host = self.with_table(|table| table.host.set());
        Some(Sources { host, ..(&self.ready_list.queue).into() })
    }

    fn release(&self) {
        self.with_table(|table| *table = Table::new(self.ready_list.clone()));
    }
}
