//! The ready list of an `epoll` instance, like Linux's `eventpoll::rdllist`. Its entries, the
//! candidates, may be ready. Files add to it without taking its table's lock.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::Key;
use crate::abi::poll::Events;
use crate::sync::Mutex;
use crate::wait::{SOURCES_CHANGED, WaitQueue, Watcher};

#[derive(Default)]
pub struct ReadyList {
    keys: Mutex<VecDeque<Key>>,
    /// The waiters for the instance.
    pub queue: WaitQueue,
}

impl ReadyList {
    pub fn len(&self) -> usize {
        self.keys.lock().len()
    }

    /// Takes the oldest. If its entry still exists, the caller must [`lower`](Flag::lower) its
    /// flag.
    pub fn pop(&self) -> Option<Key> {
        self.keys.lock().pop_front()
    }

    pub fn withdraw(&self, key: Key) {
        self.keys.lock().retain(|&other| other != key);
    }
}

/// The part of an entry that its file notifies. While it is raised, the entry is a candidate.
pub struct Flag {
    key: Key,
    ready_list: Arc<ReadyList>,
    is_exclusive: bool,
    raised: AtomicBool,
    sources_changed: AtomicBool,
}

impl Flag {
    pub fn new(key: Key, ready_list: Arc<ReadyList>, is_exclusive: bool) -> Arc<Self> {
        Arc::new(Self {
            key,
            ready_list,
            is_exclusive,
            raised: false.into(),
            sources_changed: false.into(),
        })
    }

    /// Makes the entry the last candidate, unless it is one already. Nobody is woken.
    pub fn raise(&self) {
        if !self.raised.swap(true, SeqCst) {
            self.ready_list.keys.lock().push_back(self.key);
        }
    }

    /// Puts back an entry that was popped, as the first candidate.
    pub fn restore(&self) {
        if !self.raised.swap(true, SeqCst) {
            self.ready_list.keys.lock().push_front(self.key);
        }
    }

    /// Called before a look at the file, so that no later change is missed. Returns whether the
    /// file's sources have changed.
    pub fn lower(&self) -> bool {
        self.raised.store(false, SeqCst);
        self.sources_changed.load(SeqCst) && self.sources_changed.swap(false, SeqCst)
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(SeqCst)
    }
}

impl Watcher for Flag {
    fn notify(&self, events: Events) {
        if events.contains(SOURCES_CHANGED) {
            self.sources_changed.store(true, SeqCst);
        }
        self.raise();
        self.ready_list.queue.notify(Events::READABLE);
    }

    fn stands_ready(&self) -> Option<bool> {
        self.is_exclusive.then(|| !self.is_raised() && self.ready_list.queue.is_watched())
    }
}
