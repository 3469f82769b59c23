//! Open host descriptors.

use alloc::vec::Vec;
use core::ptr;

use clathra_protocol::client::Client;
use libos_base::abi::fs::{Change, StatFs, Whence};
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Handle, HostInotify, Input, Interest, Locking, Output, Position, RawHandle, SetUpdate, Span,
    Streams, Terminal,
};
use linux_raw_sys::{general as linux, ioctl};

use super::Linux;
use super::call::{Word, new_handle};
use super::memory::check_buffer;
use super::monitor::Monitor;

/// As an offset: the descriptor's own position.
const CURRENT: u64 = u64::MAX;

/// Calls `transfer` with an `iovec` array for the bytes.
pub fn with_input<T>(from: Input<'_>, transfer: impl FnOnce(&[Span]) -> Result<T>) -> Result<T> {
    match from {
        Input::Kernel(bytes) => {
            transfer(&[Span { address: bytes.as_ptr().word(), length: bytes.len() as u64 }])
        }
        Input::Guest(spans) => {
            spans.iter().try_for_each(|span| check_buffer(span.address, span.length))?;
            transfer(spans)
        }
    }
}

/// Calls `transfer` with an `iovec` array for the room.
pub fn with_output<T>(into: Output<'_>, transfer: impl FnOnce(&[Span]) -> Result<T>) -> Result<T> {
    match into {
        Output::Kernel(room) => {
            transfer(&[Span { address: room.as_mut_ptr().word(), length: room.len() as u64 }])
        }
        Output::Guest(spans) => with_input(Input::Guest(spans), transfer),
    }
}

/// An offset that cannot be mistaken for [`CURRENT`].
fn explicit(offset: u64) -> Result<i64> {
    offset.try_into().map_err(|_| Errno::INVAL)
}

impl Streams for Linux {
    fn close(&self, handle: RawHandle) {
        // SAFETY: the handle's owner has given it up. The descriptor is gone whatever the result.
        let _ = unsafe { host!(close, handle) };
    }

    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
        // SAFETY: the spans are the guest's, or room that the caller has lent.
        let count = with_output(into, |spans| unsafe {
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
        let count = with_input(from, |spans| unsafe {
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
            Err(Errno::BADF) => Monitor::truncate(handle, length),
            outcome => outcome.map(drop),
        }
    }

    fn allocate(&self, handle: &Handle, mode: u32, offset: u64, length: u64) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { host!(fallocate, handle, mode, offset, length) }.map(drop)
    }

    fn sync(&self, handle: &Handle, _data_only: bool) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { host!(fsync, handle) }.map(drop)
    }

    fn sync_file_system(&self, handle: Option<&Handle>) -> Result {
        // SAFETY: neither call takes a pointer.
        unsafe { handle.map_or_else(|| host!(sync), |handle| host!(syncfs, handle)) }.map(drop)
    }

    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result {
        let (command, record) = match request {
            Locking::Whole(mode) => return Monitor::lock(handle, mode),
            Locking::Set(record) => (linux::F_OFD_SETLK, ptr::from_ref(record).cast_mut()),
            Locking::Test(record) => (linux::F_OFD_GETLK, ptr::from_mut(record)),
        };
        // SAFETY: the pointer is to a `struct flock`, which only `F_OFD_GETLK` writes.
        unsafe { host!(fcntl, handle, command, record) }.map(drop)
    }

    fn change(&self, handle: &Handle, change: Change) -> Result {
        Monitor::change(handle, change)
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs> {
        Monitor::file_system(handle)
    }

    fn xattr(&self, handle: &Handle, request: Xattr) -> Result<Vec<u8>> {
        Monitor::xattr(handle, request)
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
        new_handle(unsafe { host!(memfd_create, c"clathra".as_ptr(), 0) })
    }

    fn create_set(&self) -> Result<Handle> {
        // SAFETY: the call takes no pointer.
        new_handle(unsafe { host!(epoll_create1, 0) })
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

impl HostInotify for Linux {
    fn inotify_init(&self) -> Result<Handle> {
        Monitor::inotify_init()
    }

    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        Monitor::inotify_add_watch(instance, file, mask)
    }

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result {
        Monitor::inotify_rm_watch(instance, watch)
    }

    fn inotify_read(&self, instance: &Handle, into: &mut [u8]) -> Result<usize> {
        // SAFETY: the span is room that the caller has lent.
        let count = with_output(Output::Kernel(into), |spans| unsafe {
            host!(preadv2, instance, spans.as_ptr(), spans.len(), CURRENT)
        });
        Ok(count? as usize)
    }
}
