//! `inotify` and dnotify (`F_NOTIFY`), like Linux's `fs/notify/`. The kernel reports what the
//! sandbox's processes do, and [`host`] passes on the changes to host files.
//!
//! While nothing is watched, an event costs one load. `Watches::by_file` may be locked under any
//! lock of a file or a directory, such as `Dentry::names`, and no such lock is taken under it.

mod dnotify;
mod host;
mod inotify;
pub mod saved;
mod table;

pub use self::inotify::Inotify;
use self::table::FsEvent;
pub use self::table::Watches;
use super::Dentry;
use crate::abi::inotify::InotifyMask;

impl Dentry {
    /// Tells those who watch this file, or its directory.
    #[inline]
    pub fn notify(&self, what: InotifyMask) {
        if self.mount.watches.any() {
            self.notify_to_both(what);
        }
    }

    fn notify_to_both(&self, what: InotifyMask) {
        let unlinked = self.is_removed() && what != InotifyMask::ATTRIB;
        let event = FsEvent { unlinked, ..FsEvent::of(self.qualify(what)) };
        if let Some(parent) = self.parent().filter(|_| !self.is_mount_point()) {
            self.mount.watches.deliver(&parent, FsEvent { name: &self.name(), ..event });
        }
        self.mount.watches.deliver(self, event);
    }

    /// Tells those who watch this file alone.
    pub(super) fn notify_self(&self, what: InotifyMask) {
        let what = if what == InotifyMask::ATTRIB { self.qualify(what) } else { what };
        self.mount.watches.deliver(self, FsEvent::of(what));
    }

    /// Tells those who watch this directory what became of its entry `name`.
    pub(super) fn notify_entry(&self, what: InotifyMask, name: &[u8], is_directory: bool) {
        let what = if is_directory { what | InotifyMask::ISDIR } else { what };
        self.mount.watches.deliver(self, FsEvent { name, ..FsEvent::of(what) });
    }

    /// Tells those who watch this file of a change that the host has made, and will not report.
    pub(super) fn notify_outside_change(&self, what: InotifyMask, name: &[u8]) {
        self.mount.watches.deliver(self, FsEvent { name, is_outside: true, ..FsEvent::of(what) });
    }

    /// Tells both directories of a rename of this file, in two records that share a cookie.
    pub(super) fn notify_move(&self, from: (&Self, &[u8]), to: (&Self, &[u8])) {
        let watches = &self.mount.watches;
        let cookie = watches.new_cookie();
        let event = |what, name| FsEvent { name, cookie, ..FsEvent::of(self.qualify(what)) };
        let renamed = from.0.inode.id() == to.0.inode.id();
        watches.deliver(from.0, FsEvent { renamed, ..event(InotifyMask::MOVED_FROM, from.1) });
        watches.deliver(to.0, event(InotifyMask::MOVED_TO, to.1));
    }

    fn qualify(&self, what: InotifyMask) -> InotifyMask {
        if self.is_directory() { what | InotifyMask::ISDIR } else { what }
    }
}
