//! Wait queues, like Linux's `wait_queue_head`. They are the kernel's one way to wait.
//!
//! A waiter subscribes to the queues that it cares about, looks at their state once more, and then
//! parks, on host handles too if it has any. A notification or a signal that comes in between
//! leaves a wake-up token, so none is lost. An interrupted wait fails with [`Errno::RESTART`], and
//! the call unwinds to the guest boundary.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};
use core::time::Duration;

use smallvec::SmallVec;

use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::pal::{Handle, Polled};
use crate::process::{Task, Thread};
use crate::sync::Mutex;
use crate::time::Instant;

/// Sent to a file's queues when its [`Sources`] are no longer the same. No guest sees it.
pub const SOURCES_CHANGED: Events = Events::from_bits_retain(1 << 15);

/// Something that is notified of changes, like Linux's `wait_queue_entry`: a thread, or an entry of
/// an `epoll` set.
pub trait Watcher: Send + Sync {
    /// May come for no reason, and shortly after the subscription has ended. The caller may hold
    /// the lock of the object that changed, so this must not look at that object.
    fn notify(&self, events: Events);

    /// `Some` for an exclusive waiter (`EPOLLEXCLUSIVE`), of which not all need be woken: whether
    /// it would handle the event at once.
    fn stands_ready(&self) -> Option<bool> {
        None
    }
}

impl Watcher for Thread {
    fn notify(&self, _: Events) {
        self.wake();
    }
}

/// The waiters for one object to change: Linux's `wait_queue_head`. A clone is the same queue.
#[derive(Clone, Default)]
pub struct WaitQueue(Arc<Queue>);

#[derive(Default)]
struct Queue {
    entries: Mutex<Entries>,
    /// The number of entries, so that a change which nobody waits for takes no lock.
    length: AtomicUsize,
}

#[derive(Default)]
struct Entries {
    /// In order of `id`.
    list: Vec<Entry>,
    last_id: u64,
}

struct Entry {
    id: u64,
    watcher: Arc<dyn Watcher>,
    wanted: Events,
}

/// A place in a queue, given up when dropped.
pub struct Subscription {
    queue: WaitQueue,
    id: u64,
}

impl WaitQueue {
    /// Tells `watcher` of each `wanted` event, and of errors and hang-ups.
    pub fn subscribe(&self, watcher: Arc<dyn Watcher>, wanted: Events) -> Subscription {
        let mut entries = self.0.entries.lock();
        entries.last_id += 1;
        let id = entries.last_id;
        entries.list.push(Entry { id, watcher, wanted: wanted | Events::ALWAYS | SOURCES_CHANGED });
        self.0.length.store(entries.list.len(), SeqCst);
        Subscription { queue: self.clone(), id }
    }

    /// Wakes the waiters for a change that has been made. It is best called with the object's lock
    /// released.
    pub fn notify(&self, events: Events) {
        fence(SeqCst);
        if self.0.length.load(Relaxed) == 0 {
            return;
        }
        // A woken thread goes straight for this lock, so the waking is done outside it.
        let watchers: SmallVec<[_; 4]> = (self.0.entries.lock().list.iter())
            .filter(|entry| entry.wanted.intersects(events))
            .map(|entry| entry.watcher.clone())
            .collect();
        let is_for_all = events.intersects(Events::ALWAYS | SOURCES_CHANGED);
        let mut is_taken = false;
        for watcher in watchers {
            let ready = watcher.stands_ready().filter(|_| !is_for_all);
            if ready.is_none() || !is_taken {
                watcher.notify(events);
            }
            is_taken |= ready == Some(true);
        }
    }

    pub fn is_watched(&self) -> bool {
        self.0.length.load(SeqCst) > 0
    }

    /// Wakes every watcher, whatever it asked for.
    pub fn notify_all(&self) {
        self.notify(Events::all());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let queue = &self.queue.0;
        let mut entries = queue.entries.lock();
        let index = entries.list.binary_search_by_key(&self.id, |entry| entry.id);
        let removed = index.map(|index| entries.list.remove(index));
        queue.length.store(entries.list.len(), Relaxed);
        drop(entries);
        drop(removed);
    }
}

/// What to wait on for a file's readiness, as Linux's `poll_wait` registers it. A file with none is
/// always as ready as it is now.
#[derive(Clone, Default)]
pub struct Sources {
    pub queues: SmallVec<[WaitQueue; 2]>,
    /// The file is also ready for whatever this handle is.
    pub host: Option<Arc<Handle>>,
}

impl From<&WaitQueue> for Sources {
    fn from(queue: &WaitQueue) -> Self {
        Self { queues: [queue.clone()].into_iter().collect(), host: None }
    }
}

impl From<&Arc<Handle>> for Sources {
    fn from(handle: &Arc<Handle>) -> Self {
        Self { queues: SmallVec::new(), host: Some(handle.clone()) }
    }
}

impl Task {
    /// Sleeps once: until a wake-up, an event on one of `handles`, or the deadline.
    ///
    /// # Errors
    /// Without sleeping: `RESTART` if a signal is due, and `TIMEDOUT` if the deadline has passed.
    pub fn park(&self, handles: &mut [Polled], deadline: Option<Instant>) -> Result {
        self.sleep(deadline, |timeout| self.thread.host.park(handles, timeout))
    }

    /// As [`park`](Self::park), with `park` doing the sleeping, for at most the time it is given.
    pub fn sleep<T>(
        &self,
        deadline: Option<Instant>,
        park: impl FnOnce(Option<Duration>) -> T,
    ) -> Result<T> {
        if self.interrupted() {
            return Err(Errno::RESTART);
        }
        let timeout = deadline.map(Instant::remaining);
        if timeout == Some(Duration::ZERO) {
            return Err(Errno::TIMEDOUT);
        }
        Ok(self.thread.asleep(|| park(timeout)))
    }

    /// Waits until `check` gives something, looking again whenever `queue` is notified.
    pub fn wait_until<T>(
        &self,
        queue: &WaitQueue,
        deadline: Option<Instant>,
        mut check: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = check() {
            return Ok(value);
        }
        let _subscription = queue.subscribe(self.thread.clone(), Events::all());
        loop {
            if let Some(value) = check() {
                return Ok(value);
            }
            self.park(&mut [], deadline)?;
        }
    }

    /// Repeats `attempt` for as long as it gives `EAGAIN`, waiting in between for `wanted` events.
    ///
    /// `sources` is asked only if there is waiting to do.
    pub fn retry<T>(
        &self,
        sources: impl Fn() -> Sources,
        wanted: Events,
        deadline: Option<Instant>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt() {
                Err(Errno::AGAIN) => {}
                outcome => return outcome,
            }
            let Sources { queues, host } = sources();
            let subscriptions: SmallVec<[_; 2]> =
                queues.iter().map(|queue| queue.subscribe(self.thread.clone(), wanted)).collect();
            // A host handle remembers that it is ready. A queue does not.
            if !subscriptions.is_empty() {
                match attempt() {
                    Err(Errno::AGAIN) => {}
                    outcome => return outcome,
                }
            }
            let ready = Events::empty();
            let mut polled = host.as_ref().map(|host| Polled { handle: host.raw(), wanted, ready });
            self.park(polled.as_mut_slice(), deadline)?;
        }
    }

    /// Makes a host call that may wait for the outside world, so that a signal can end it.
    pub fn block_on_host<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match self.sleep(None, |_| call())? {
                Err(Errno::INTR) => {}
                outcome => return outcome,
            }
        }
    }

    /// When a call with this timeout must end.
    ///
    /// A call that runs again after an interruption gets the deadline of its first run. That is
    /// all the state that such a call keeps.
    pub fn deadline(&self, timeout: Duration) -> Instant {
        let deadline = self.restart_deadline.get().unwrap_or_else(|| Instant::now() + timeout);
        self.restart_deadline.set(Some(deadline));
        deadline
    }
}

/// For calls that `SA_RESTART` does not apply to, such as `poll` and `nanosleep`.
pub fn unless_handled(error: Errno) -> Errno {
    if error == Errno::RESTART { Errno::RESTART_UNLESS_HANDLED } else { error }
}
