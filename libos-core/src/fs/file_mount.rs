//! A host file that is mounted alone.
//!
//! A bind mount stays with its first file when an editor puts another in its place. This one
//! follows the name. Renaming or removing a file changes its `ctime`, so the host is asked for the
//! name only after that has changed.
//!
//! No watch on the host covers the name, since its directory is outside the view. While a guest
//! watches the file or the directory that holds it, the name is polled.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use super::Dentry;
use super::host::{MountSource, is_settled};
use crate::Kernel;
use crate::abi::fs::{FileId, Metadata};
use crate::abi::inotify::InotifyMask;
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant};

const POLL_PERIOD: Duration = Duration::from_millis(100);

pub struct FileMount {
    source: Arc<MountSource>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    root: Weak<Dentry>,
    /// A `ctime` that the root had while it had the name.
    confirmed: Option<Timespec>,
    is_absent: bool,
    /// The size and `mtime` of the root when it was last polled.
    polled: Option<(FileId, u64, Timespec)>,
}

impl FileMount {
    pub(super) fn new(source: Arc<MountSource>) -> Self {
        let confirmed = is_settled(&source.first).then_some(source.first.changed);
        Self { source, state: Mutex::new(State { confirmed, ..State::default() }) }
    }

    /// The mount's root, which is the file that has the name now.
    pub(super) fn revalidate(&self, kernel: &Kernel) -> Result<(Arc<Dentry>, Option<Metadata>)> {
        let mut state = self.state.lock();
        let root = state.root.upgrade().ok_or(Errno::NOENT)?;
        let known = root.inode.metadata().ok().filter(|file| file.id == root.inode.id());
        if known.is_some_and(|file| Some(file.changed) == state.confirmed) {
            return Ok((root, known));
        }
        let (parent, name) = (root.parent().ok_or(Errno::NOENT)?, root.name());
        let retire = || {
            if known.is_none_or(|file| file.links == 0) {
                root.notify_outside_change(InotifyMask::DELETE_SELF, b"");
            }
        };
        let (inode, metadata) = match self.source.find() {
            Ok(found) => found,
            Err(Errno::OPNOTSUPP) => {
                state.confirmed = known.map(|file| file.changed);
                return Ok((root, known));
            }
            Err(Errno::NOENT) if !state.is_absent => {
                (state.is_absent, state.confirmed) = (true, None);
                retire();
                parent.notify_outside_change(InotifyMask::DELETE, &name);
                return Err(Errno::NOENT);
            }
            Err(error) => return Err(error),
        };
        state.confirmed = is_settled(&metadata).then_some(metadata.changed);
        let was_absent = core::mem::take(&mut state.is_absent);
        if metadata.id == root.inode.id() && !was_absent {
            return Ok((root, Some(metadata)));
        }
        let new = parent.attach(kernel, &name, root.mount.clone(), inode);
        state.root = Arc::downgrade(&new);
        let mut roots = kernel.mounts.lock();
        roots.iter_mut().filter(|it| Arc::ptr_eq(it, &root)).for_each(|it| *it = new.clone());
        drop(roots);
        root.mark_removed();
        retire();
        let arrival = if was_absent { InotifyMask::CREATE } else { InotifyMask::MOVED_TO };
        parent.notify_outside_change(arrival, &name);
        Ok((new, Some(metadata)))
    }

    /// Returns whether anything watches the file or its directory.
    fn poll(&self, kernel: &Kernel) -> bool {
        let root = self.state.lock().root.upgrade();
        let Some((parent, root)) = root.and_then(|it| Some((it.parent()?, it))) else {
            return false;
        };
        if !kernel.watches.includes(&root) && !kernel.watches.includes(&parent) {
            self.state.lock().polled = None;
            return false;
        }
        if let Ok((_, Some(Metadata { id, size, modified, .. }))) = self.revalidate(kernel) {
            let before = self.state.lock().polled.replace((id, size, modified));
            if before.is_some_and(|before| before.0 == id && before != (id, size, modified)) {
                parent.notify_outside_change(InotifyMask::MODIFY, &root.name());
                parent.notify_outside_change(InotifyMask::CLOSE_WRITE, &root.name());
            }
        }
        true
    }
}

/// All of a sandbox's.
#[derive(Default)]
pub struct FileMounts {
    mounts: Mutex<Vec<Arc<super::Mount>>>,
    is_polling: AtomicBool,
}

impl FileMounts {
    /// Notes the `root` of a new mount, if that is a [`FileMount`].
    pub(super) fn add(&self, root: &Arc<Dentry>) {
        if let Some(file) = &root.mount.file {
            file.state.lock().root = Arc::downgrade(root);
            self.mounts.lock().push(root.mount.clone());
        }
    }

    /// Called after a guest has begun to watch `dentry`.
    pub(super) fn watched(self: &Arc<Self>, kernel: &Kernel, dentry: &Arc<Dentry>) {
        let roots = dentry.mounted().into_iter().chain([dentry.clone()]);
        let polled = roots.filter(|it| it.mount.file.as_ref().is_some_and(|it| it.poll(kernel)));
        if polled.count() > 0 {
            self.poll_soon(kernel);
        }
    }

    fn poll_soon(self: &Arc<Self>, kernel: &Kernel) {
        if !self.is_polling.swap(true, SeqCst) {
            kernel.alarms.set(Instant::now() + POLL_PERIOD, Arc::downgrade(self) as _);
        }
    }
}

impl Alarm for FileMounts {
    fn fire(self: Arc<Self>, kernel: &Kernel, _: AlarmKey) {
        self.is_polling.store(false, SeqCst);
        let mounts = self.mounts.lock().clone();
        let files = mounts.iter().filter_map(|mount| mount.file.as_ref());
        if files.filter(|file| file.poll(kernel)).count() > 0 {
            self.poll_soon(kernel);
        }
    }
}
