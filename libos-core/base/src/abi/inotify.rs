//! The masks and records of `inotify` and `F_NOTIFY`.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

bitflags::bitflags! {
    /// `IN_*`: what has happened to a file, or how to watch for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct InotifyMask: u32 {
        const ACCESS = linux::IN_ACCESS;
        const MODIFY = linux::IN_MODIFY;
        const ATTRIB = linux::IN_ATTRIB;
        const CLOSE_WRITE = linux::IN_CLOSE_WRITE;
        const CLOSE_NOWRITE = linux::IN_CLOSE_NOWRITE;
        const OPEN = linux::IN_OPEN;
        const MOVED_FROM = linux::IN_MOVED_FROM;
        const MOVED_TO = linux::IN_MOVED_TO;
        const CREATE = linux::IN_CREATE;
        const DELETE = linux::IN_DELETE;
        const DELETE_SELF = linux::IN_DELETE_SELF;
        const MOVE_SELF = linux::IN_MOVE_SELF;
        const UNMOUNT = linux::IN_UNMOUNT;
        const Q_OVERFLOW = linux::IN_Q_OVERFLOW;
        const IGNORED = linux::IN_IGNORED;
        const ONLYDIR = linux::IN_ONLYDIR;
        const DONT_FOLLOW = linux::IN_DONT_FOLLOW;
        const EXCL_UNLINK = linux::IN_EXCL_UNLINK;
        const MASK_CREATE = linux::IN_MASK_CREATE;
        const MASK_ADD = linux::IN_MASK_ADD;
        const ISDIR = linux::IN_ISDIR;
        const ONESHOT = linux::IN_ONESHOT;
    }

    /// `DN_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Notices: u32 {
        const ACCESS = linux::DN_ACCESS;
        const MODIFY = linux::DN_MODIFY;
        const CREATE = linux::DN_CREATE;
        const DELETE = linux::DN_DELETE;
        const RENAME = linux::DN_RENAME;
        const ATTRIB = linux::DN_ATTRIB;
        const MULTISHOT = linux::DN_MULTISHOT;
    }
}

/// `struct inotify_event`, which `name_size` bytes of name and padding follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RecordHeader {
    pub watch: i32,
    pub mask: u32,
    pub cookie: u32,
    pub name_size: u32,
}
