//! dnotify (`F_NOTIFY`), like Linux's `fs/notify/dnotify/`: a signal to a directory's owner when
//! something in it changes.

use alloc::sync::Arc;

use super::table::{FsEvent, Listener};
use crate::abi::fs::Fd;
use crate::abi::inotify::{InotifyMask, Notices};
use crate::abi::{Errno, Result};
use crate::fs::sigio::Sender;
use crate::fs::{FdTable, File};
use crate::process::Task;

/// What one descriptor table has asked for on one open directory: Linux's `dnotify_struct`.
#[derive(Clone)]
pub struct Request {
    sender: Arc<Sender>,
    /// The table's address.
    table: usize,
    pub wanted: Notices,
}

impl Request {
    pub fn is_from(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.sender, &other.sender) && self.table == other.table
    }

    /// Sends the signal if `event` is wanted, and returns whether the request ends with it.
    pub fn handle_event(&self, FsEvent { what, renamed, .. }: FsEvent<'_>) -> bool {
        let is_wanted = self.wanted.iter().any(|notice| match notice {
            Notices::ACCESS => what.contains(InotifyMask::ACCESS),
            Notices::MODIFY => what.contains(InotifyMask::MODIFY),
            Notices::CREATE => what.intersects(InotifyMask::CREATE | InotifyMask::MOVED_TO),
            Notices::DELETE => what.intersects(InotifyMask::DELETE | InotifyMask::MOVED_FROM),
            Notices::RENAME => renamed,
            Notices::ATTRIB => what.contains(InotifyMask::ATTRIB),
            _ => false,
        });
        if is_wanted {
            self.sender.send_message();
        }
        is_wanted && !self.wanted.contains(Notices::MULTISHOT)
    }
}

impl File {
    /// Adds to the caller's events on `fd`. An empty mask removes the request.
    pub fn add_dnotify(self: &Arc<Self>, task: &Task, fd: Fd, wanted: Notices) -> Result {
        let files = task.files();
        if (wanted - Notices::MULTISHOT).is_empty() {
            self.remove_dnotify(&files);
            return Ok(());
        }
        if !self.dentry.is_directory() {
            return Err(Errno::NOTDIR);
        }
        let sender = self.sigio.sender(task);
        sender.adopt(task, fd);
        let request = Request { sender, table: files.address(), wanted };
        self.dentry.mount.watches.request(&self.dentry, request)?;
        // Another thread may have closed the descriptor before there was anything to end.
        if !files.get_any(fd).is_ok_and(|file| Arc::ptr_eq(&file, self)) {
            self.remove_dnotify(&files);
        }
        Ok(())
    }

    /// Like a POSIX lock, a request ends when its table closes any descriptor for the file.
    pub(in crate::fs) fn remove_dnotify(&self, files: &FdTable) {
        let watches = &self.dentry.mount.watches;
        if let Some(sender) = watches.any().then(|| self.sigio.existing_sender()).flatten() {
            let request = Request { sender, table: files.address(), wanted: Notices::empty() };
            watches.withdraw(&self.dentry, &request);
        }
    }
}

impl File {
    /// What `files` has asked for on this file.
    pub(in crate::fs) fn dnotify_mask(&self, files: &FdTable) -> Notices {
        let Some(sender) = self.sigio.existing_sender() else { return Notices::empty() };
        let own = Request { sender, table: files.address(), wanted: Notices::empty() };
        let by_file = self.dentry.mount.watches.by_file.lock();
        let watches = by_file.get(&self.dentry.inode.id()).into_iter().flatten();
        watches.fold(own.wanted, |wanted, watch| match &watch.listener {
            Listener::Signal(request) if request.is_from(&own) => wanted | request.wanted,
            _ => wanted,
        })
    }
}

impl FdTable {
    fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}
