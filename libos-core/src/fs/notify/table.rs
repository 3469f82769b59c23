//! The watches on each file, like Linux's `fsnotify_mark`s.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::dnotify::Request;
use super::host::{HostWatch, USES};
use super::inotify::EventQueue;
use crate::abi::fs::FileId;
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, Inode};
use crate::pal::Handle;
use crate::sync::Mutex;

#[derive(Default)]
pub struct Watches {
    pub(super) by_file: Mutex<BTreeMap<FileId, Vec<Watch>>>,
    count: AtomicUsize,
    last_cookie: AtomicU32,
    pub(super) instances: AtomicUsize,
}

pub(super) struct Watch {
    pub(super) listener: Listener,
    /// Keeps the file's ID from passing to another, unless the host will report its end.
    _file: (Arc<dyn Inode>, Option<Arc<Handle>>),
    /// How a checkpoint finds the file: by its name while that is cached, or else where it was.
    pub(super) location: (Weak<Dentry>, Vec<u8>),
}

pub(super) enum Listener {
    Inotify {
        event_queue: Arc<EventQueue>,
        number: i32,
        mask: InotifyMask,
        host: Option<HostWatch>,
    },
    Signal(Request),
}

/// One event, on its way to the watches on a file.
#[derive(Clone, Copy)]
pub struct FsEvent<'a> {
    pub what: InotifyMask,
    /// For a directory's watchers, the entry that it happened to.
    pub name: &'a [u8],
    pub cookie: u32,
    /// It was done through a name that had been removed.
    pub unlinked: bool,
    /// It begins a move that stays in one directory.
    pub renamed: bool,
    /// It is not the kernel's own account of a guest's call.
    pub is_outside: bool,
}

impl FsEvent<'_> {
    pub fn of(what: InotifyMask) -> Self {
        Self { what, name: b"", cookie: 0, unlinked: false, renamed: false, is_outside: false }
    }
}

impl Watch {
    /// Passes `event` on if it is wanted, and returns whether the watch ends with it.
    fn handle_event(&self, event: FsEvent<'_>) -> bool {
        let is_last = match &self.listener {
            Listener::Inotify { host: Some(_), .. }
                if !event.is_outside && !event.what.intersects(USES) =>
            {
                return false;
            }
            Listener::Inotify { event_queue, number, mask, .. } => {
                let kind = event.what - InotifyMask::ISDIR - InotifyMask::IGNORED;
                let is_wanted = (*mask | InotifyMask::UNMOUNT).intersects(kind)
                    && !(event.unlinked && mask.contains(InotifyMask::EXCL_UNLINK));
                if is_wanted {
                    event_queue.post(*number, event);
                }
                is_wanted && mask.contains(InotifyMask::ONESHOT)
            }
            Listener::Signal(request) => request.handle_event(event),
        };
        is_last || event.what.intersects(InotifyMask::DELETE_SELF | InotifyMask::IGNORED)
    }
}

impl Watches {
    /// For the whole sandbox.
    pub const MOST: usize = 1 << 17;

    #[inline]
    pub fn any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    pub fn includes(&self, dentry: &Dentry) -> bool {
        self.any() && self.by_file.lock().contains_key(&dentry.inode.id())
    }

    pub(super) fn new_cookie(&self) -> u32 {
        self.last_cookie.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Starts or changes the watch that `event_queue` has on `dentry`, and returns its number.
    pub(super) fn add(
        &self,
        event_queue: &Arc<EventQueue>,
        dentry: &Arc<Dentry>,
        mask: InotifyMask,
        host: Option<HostWatch>,
    ) -> Result<i32> {
        let change = |listener: &mut Listener| match listener {
            Listener::Inotify { event_queue: own, number, mask: old, .. }
                if Arc::ptr_eq(own, event_queue) =>
            {
                if mask.contains(InotifyMask::MASK_CREATE) {
                    return Some(Err(Errno::EXIST));
                }
                *old = if mask.contains(InotifyMask::MASK_ADD) { *old | mask } else { mask };
                Some(Ok(*number))
            }
            _ => None,
        };
        self.change_or_start(dentry, None, change, || {
            let number = event_queue.allocate_watch(dentry.inode.id())?;
            Ok((Listener::Inotify { event_queue: event_queue.clone(), number, mask, host }, number))
        })
    }

    pub(super) fn remove(&self, event_queue: &Arc<EventQueue>, id: FileId) {
        self.end_where(id, |watch| match &watch.listener {
            Listener::Inotify { event_queue: own, .. } => Arc::ptr_eq(own, event_queue),
            Listener::Signal(_) => false,
        });
    }

    /// Starts a request for signals, or widens an earlier one from the same source.
    pub(super) fn request(&self, dentry: &Arc<Dentry>, request: Request) -> Result {
        let widen = |listener: &mut Listener| match listener {
            Listener::Signal(old) if old.is_from(&request) => {
                old.wanted |= request.wanted;
                Some(Ok(()))
            }
            _ => None,
        };
        let held = dentry.inode.hold()?;
        self.change_or_start(dentry, held, widen, || Ok((Listener::Signal(request.clone()), ())))
    }

    pub(super) fn withdraw(&self, dentry: &Dentry, request: &Request) {
        self.end_where(dentry.inode.id(), |watch| match &watch.listener {
            Listener::Signal(old) => old.is_from(request),
            Listener::Inotify { .. } => false,
        });
    }

    /// Offers each of a file's listeners to `change`. If it takes none, adds the one from `start`.
    fn change_or_start<T>(
        &self,
        dentry: &Arc<Dentry>,
        held: Option<Arc<Handle>>,
        mut change: impl FnMut(&mut Listener) -> Option<Result<T>>,
        start: impl FnOnce() -> Result<(Listener, T)>,
    ) -> Result<T> {
        let id = dentry.inode.id();
        let location = (Arc::downgrade(dentry), dentry.path_to(b""));
        let mut by_file = self.by_file.lock();
        let mut watches = by_file.get_mut(&id).into_iter().flatten();
        if let Some(outcome) = watches.find_map(|watch| change(&mut watch.listener)) {
            return outcome;
        }
        if self.count.load(Relaxed) >= Self::MOST {
            return Err(Errno::NOSPC);
        }
        let (listener, answer) = start()?;
        by_file.entry(id).or_default().push(Watch {
            listener,
            _file: (dentry.inode.clone(), held),
            location,
        });
        self.count.fetch_add(1, Relaxed);
        Ok(answer)
    }

    pub(super) fn deliver(&self, dentry: &Dentry, event: FsEvent<'_>) {
        if !self.any() {
            return;
        }
        let id = dentry.inode.id();
        if event.is_outside || event.what.intersects(USES) {
            // What the host has seen came first.
            self.with_host_watches(id).iter().for_each(|event_queue| event_queue.relay(self));
        }
        self.end_where(id, |watch| watch.handle_event(event));
    }

    /// Tells `event_queue` what the host has reported for the watch `descriptor`, which is on the
    /// file `id`.
    pub(super) fn deliver_from_host(
        &self,
        id: FileId,
        event_queue: &Arc<EventQueue>,
        descriptor: i32,
        event: FsEvent<'_>,
    ) {
        self.end_where(id, |watch| match &watch.listener {
            Listener::Inotify { event_queue: own, host: Some(host), .. } => {
                Arc::ptr_eq(own, event_queue)
                    && host.descriptor == descriptor
                    && watch.handle_event(event)
            }
            _ => false,
        });
    }

    fn with_host_watches(&self, id: FileId) -> Vec<Arc<EventQueue>> {
        let by_file = self.by_file.lock();
        let event_queue = |watch: &Watch| match &watch.listener {
            Listener::Inotify { event_queue, host: Some(_), .. } => Some(event_queue.clone()),
            _ => None,
        };
        by_file.get(&id).into_iter().flatten().filter_map(event_queue).collect()
    }

    /// Shows each watch on a file to `ends`, and ends those that it picks.
    fn end_where(&self, id: FileId, ends: impl FnMut(&mut Watch) -> bool) {
        let mut by_file = self.by_file.lock();
        let Some(watches) = by_file.get_mut(&id) else { return };
        let ended: Vec<_> = watches.extract_if(.., ends).collect();
        if watches.is_empty() {
            by_file.remove(&id);
        }
        for watch in &ended {
            if let Listener::Inotify { event_queue, number, .. } = &watch.listener {
                event_queue.withdraw(*number);
            }
            self.count.fetch_sub(1, Relaxed);
        }
        // The last reference to a file may be among them.
        drop(by_file);
    }
}
