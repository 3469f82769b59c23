//! Open host descriptors.

use alloc::vec::Vec;
use core::ptr;

use clathra_protocol::monitor::Request;
use libos_base::abi::fs::{Change, StatFs, Whence};
use libos_base::abi::lock::LockMode;
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Handle, Input, Interest, Locking, Output, Position, RawHandle, SetUpdate, Span, Streams,
    Terminal,
};
use linux_raw_sys::{general as linux, ioctl};

use crate::syscall::{Word, new_handle};
use crate::{Confined, Process};

/// As an offset: the descriptor's own position.
pub const CURRENT: u64 = u64::MAX;

/// An offset that cannot be mistaken for [`CURRENT`].
fn explicit(offset: u64) -> Result<i64> {
    offset.try_into().map_err(|_| Errno::INVAL)
}

impl<P: Process> Confined<P> {
    /// Calls `transfer` with an `iovec` array for the bytes.
    pub(crate) fn with_input<T>(
        from: Input<'_>,
        transfer: impl FnOnce(&[Span]) -> Result<T>,
    ) -> Result<T> {
        match from {
            Input::Kernel(bytes) => {
                transfer(&[Span { address: bytes.as_ptr().word(), length: bytes.len() as u64 }])
            }
            Input::Guest(spans) => {
                spans.iter().copied().try_for_each(P::check_guest_buffer)?;
                transfer(&spans)
            }
        }
    }

    /// Calls `transfer` with an `iovec` array for the room.
    pub(crate) fn with_output<T>(
        into: Output<'_>,
        transfer: impl FnOnce(&[Span]) -> Result<T>,
    ) -> Result<T> {
        match into {
            Output::Kernel(room) => {
                transfer(&[Span { address: room.as_mut_ptr().word(), length: room.len() as u64 }])
            }
            Output::Guest(spans) => Self::with_input(Input::Guest(spans), transfer),
        }
    }
}

impl<P: Process> Streams for Confined<P> {
    unsafe fn close(&self, handle: RawHandle) {
        // SAFETY: the handle's owner has given it up. The descriptor is gone whatever the result.
        let _ = unsafe { host!(close, handle) };
    }

    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
        // SAFETY: the spans are the guest's, or room that the caller has lent.
        let count = Self::with_output(into, |spans| unsafe {
            match (offset, spans) {
                (Some(offset), &[Span { address, length }]) => {
                    host!(pread64, handle, address, length, explicit(offset)?)
                }
                (Some(offset), _) => {
                    host!(preadv2, handle, spans.as_ptr(), spans.len(), explicit(offset)?)
                }
                (None, _) => host!(waiting: preadv2, handle, spans.as_ptr(), spans.len(), CURRENT),
            }
        });
        Ok(count? as usize)
    }

    fn write(&self, handle: &Handle, from: Input<'_>, position: Position) -> Result<usize> {
        // SAFETY: the host only reads the spans.
        let count = Self::with_input(from, |spans| unsafe {
            let (list, count) = (spans.as_ptr(), spans.len());
            match position {
                // It has no flags for the filter to check.
                Position::At(offset) if let &[Span { address, length }] = spans => {
                    host!(pwrite64, handle, address, length, explicit(offset)?)
                }
                Position::At(offset) => host!(pwritev2, handle, list, count, explicit(offset)?),
                Position::End => {
                    host!(pwritev2, handle, list, count, CURRENT, 0, linux::RWF_APPEND)
                }
                Position::Current => host!(waiting: pwritev2, handle, list, count, CURRENT),
            }
        });
        Ok(count? as usize)
    }

    fn seek(&self, handle: &Handle, offset: i64, whence: Whence) -> Result<u64> {
        // SAFETY: the call takes no pointer.
        unsafe { host!(lseek, handle, offset, whence as u32) }
    }

    fn unread(&self, handle: &Handle) -> Result<usize> {
        let mut count = 0i32;
        // SAFETY: the pointer is to the `int` that the request fills.
        unsafe { host!(ioctl, handle, ioctl::FIONREAD, &raw mut count) }?;
        Ok(count.max(0) as usize)
    }

    fn set_length(&self, handle: &Handle, length: u64) -> Result {
        // SAFETY: the call takes no pointer.
        match unsafe { host!(ftruncate, handle, length) } {
            Err(Errno::BADF) => Self::ask_about_file(Request::Truncate(length), handle).map(drop),
            outcome => outcome.map(drop),
        }
    }

    fn allocate(&self, handle: &Handle, mode: u32, offset: u64, length: u64) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { host!(fallocate, handle, mode, offset, length) }.map(drop)
    }

    fn sync(&self, handle: &Handle, data_only: bool) -> Result {
        // SAFETY: neither call takes a pointer.
        unsafe { if data_only { host!(fdatasync, handle) } else { host!(fsync, handle) } }.map(drop)
    }

    fn sync_file_system(&self, handle: Option<&Handle>) -> Result {
        // SAFETY: neither call takes a pointer.
        unsafe { handle.map_or_else(|| host!(sync), |handle| host!(syncfs, handle)) }.map(drop)
    }

    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result {
        let (command, record) = match request {
            Locking::Whole(mode) => {
                let operation = match mode {
                    Some(LockMode::Shared) => linux::LOCK_SH,
                    Some(LockMode::Exclusive) => linux::LOCK_EX,
                    None => linux::LOCK_UN,
                };
                // SAFETY: the call takes no pointer.
                return unsafe { host!(flock, handle, operation | linux::LOCK_NB) }.map(drop);
            }
            Locking::Set(record) => (linux::F_OFD_SETLK, ptr::from_ref(record).cast_mut()),
            Locking::Test(record) => (linux::F_OFD_GETLK, ptr::from_mut(record)),
        };
        // SAFETY: the pointer is to a `struct flock`, which only `F_OFD_GETLK` writes.
        unsafe { host!(fcntl, handle, command, record) }.map(drop)
    }

    fn change(&self, handle: &Handle, change: Change) -> Result {
        // SAFETY: there is no path.
        let direct = unsafe { Self::change_directly(handle, None, 0, change) };
        // The monitor may do more: it takes any handle and mode, and has a container's capabilities.
        direct.or_else(|_| Self::ask_about_file(Request::Change(change), handle).map(drop))
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs> {
        /// `ST_NOSYMFOLLOW`, which the launcher has set for the host's look-ups, and not the guest's.
        const NO_LINKS: u64 = 0x2000;
        let mut description = StatFs::default();
        // SAFETY: `StatFs` is `struct statfs`.
        unsafe { host!(fstatfs, handle, &raw mut description) }?;
        Ok(StatFs { flags: description.flags & !NO_LINKS, ..description })
    }

    fn xattr(&self, handle: &Handle, request: Xattr) -> Result<Vec<u8>> {
        // Most files have none. The filter allows no call that would give their names.
        // SAFETY: with no room, the host only returns the length.
        if request.name().is_none() && unsafe { host!(flistxattr, handle) } == Ok(0) {
            return Ok(Vec::new());
        }
        Self::ask_about_file(Request::Xattr(request), handle)?.bytes()
    }

    fn terminal(&self, handle: &Handle, request: Terminal<'_>) -> Result {
        // SAFETY: each pointer is to as many bytes as its request reads or fills.
        let done = unsafe {
            match request {
                Terminal::GetSettings(settings) => {
                    host!(ioctl, handle, ioctl::TCGETS, settings.as_mut_ptr())
                }
                Terminal::GetSize(size) => {
                    host!(ioctl, handle, ioctl::TIOCGWINSZ, size.as_mut_ptr())
                }
                Terminal::Flush(queues) => host!(ioctl, handle, ioctl::TCFLSH, queues),
                Terminal::SetSettings { settings, drain, flush } => {
                    let request = match (drain, flush) {
                        (_, true) => ioctl::TCSETSF,
                        (true, _) => ioctl::TCSETSW,
                        _ => ioctl::TCSETS,
                    };
                    host!(ioctl, handle, request, settings.as_ptr())
                }
            }
        };
        done.map(drop)
    }

    fn create_memory(&self) -> Result<Handle> {
        // SAFETY: the name is a C string.
        unsafe { new_handle(host!(memfd_create, c"clathra".as_ptr(), 0)) }
    }

    fn create_set(&self) -> Result<Handle> {
        // SAFETY: the call takes no pointer.
        unsafe { new_handle(host!(epoll_create1, 0)) }
    }

    fn update_set(&self, set: &Handle, handle: RawHandle, update: SetUpdate) -> Result {
        let event = |Interest { events, edge, token }| linux::epoll_event {
            events: u32::from(events.bits()) | if edge { linux::EPOLLET } else { 0 },
            data: token,
        };
        let (operation, event) = match update {
            SetUpdate::Add(interest) => (linux::EPOLL_CTL_ADD, event(interest)),
            SetUpdate::Change(interest) => (linux::EPOLL_CTL_MOD, event(interest)),
            SetUpdate::Remove => (linux::EPOLL_CTL_DEL, linux::epoll_event { events: 0, data: 0 }),
        };
        // SAFETY: the pointer is valid for the call.
        unsafe { host!(epoll_ctl, set, operation, handle, &raw const event) }.map(drop)
    }
}
