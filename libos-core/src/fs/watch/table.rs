//! Who watches which file.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::instance::Inbox;
use crate::abi::fs::FileId;
use crate::abi::inotify::Happened;
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, Inode};
use crate::pal::Handle;
use crate::sync::Mutex;

#[derive(Default)]
pub struct Watches {
    by_file: Mutex<BTreeMap<FileId, Vec<Watch>>>,
    count: AtomicUsize,
    last_cookie: AtomicU32,
    pub(super) instances: AtomicUsize,
}

struct Watch {
    inbox: Arc<Inbox>,
    number: i32,
    mask: Happened,
    /// Keeps the file's ID from passing to another.
    _file: (Arc<dyn Inode>, Option<Arc<Handle>>),
}

/// One thing that has happened.
#[derive(Clone, Copy)]
pub struct News<'a> {
    pub what: Happened,
    /// For a directory's watchers, the entry that it happened to.
    pub name: &'a [u8],
    pub cookie: u32,
    /// It was done through a name that had been removed.
    pub unlinked: bool,
}

impl News<'_> {
    pub fn of(what: Happened) -> Self {
        Self { what, name: b"", cookie: 0, unlinked: false }
    }
}

impl Watch {
    /// Passes `news` on if it is wanted, and returns whether the watch ends with it.
    fn hear(&self, news: News<'_>) -> bool {
        let is_wanted = self.mask.intersects(news.what - Happened::ISDIR)
            && !(news.unlinked && self.mask.contains(Happened::EXCL_UNLINK));
        if is_wanted {
            self.inbox.post(self.number, news);
        }
        news.what == Happened::DELETE_SELF || is_wanted && self.mask.contains(Happened::ONESHOT)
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

    /// Starts or changes the watch that `inbox` has on `dentry`, and returns its number.
    pub(super) fn add(&self, inbox: &Arc<Inbox>, dentry: &Dentry, mask: Happened) -> Result<i32> {
        let (id, held) = (dentry.inode.id(), dentry.inode.hold()?);
        let mut by_file = self.by_file.lock();
        let mut watches = by_file.get_mut(&id).into_iter().flatten();
        if let Some(watch) = watches.find(|watch| Arc::ptr_eq(&watch.inbox, inbox)) {
            if mask.contains(Happened::MASK_CREATE) {
                return Err(Errno::EXIST);
            }
            watch.mask = if mask.contains(Happened::MASK_ADD) { watch.mask | mask } else { mask };
            return Ok(watch.number);
        }
        if self.count.load(Relaxed) >= Self::MOST {
            return Err(Errno::NOSPC);
        }
        let number = inbox.enroll(id)?;
        let _file = (dentry.inode.clone(), held);
        by_file.entry(id).or_default().push(Watch { inbox: inbox.clone(), number, mask, _file });
        self.count.fetch_add(1, Relaxed);
        Ok(number)
    }

    pub(super) fn remove(&self, inbox: &Arc<Inbox>, id: FileId) {
        self.end_where(id, |watch| Arc::ptr_eq(&watch.inbox, inbox));
    }

    pub(super) fn deliver(&self, dentry: &Dentry, news: News<'_>) {
        if self.any() {
            self.end_where(dentry.inode.id(), |watch| watch.hear(news));
        }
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
            watch.inbox.withdraw(watch.number);
            self.count.fetch_sub(1, Relaxed);
        }
        // The last reference to a file may be among them.
        drop(by_file);
    }
}
