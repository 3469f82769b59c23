//! The `Streams` trait: I/O, locks, terminals and `epoll` on open host descriptors.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use host_os::{checked, metadata, xattr};
use libos_base::abi::Result;
use libos_base::abi::fs::{Change, StatFs, Whence};
use libos_base::abi::lock::LockMode;
use libos_base::abi::xattr::Xattr;
use libos_base::pal::{
    Handle, Input, Interest, Locking, Output, Position, RawHandle, SetUpdate, Streams, Terminal,
};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::fs::{self, FallocateFlags, FlockOperation, MemfdFlags};
use rustix::io;

use super::host::Host;
use super::syscall::{fd, host, own};
use super::transfer;

impl Streams for Host {
    unsafe fn close(&self, handle: RawHandle) {
        super::scope::count_request();
        // SAFETY: the handle's owner has given it up.
        drop(unsafe { OwnedFd::from_raw_fd(handle.0 as i32) });
    }

    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
        host(|| transfer::read(fd(handle), into, offset))
    }

    fn write(&self, handle: &Handle, from: Input<'_>, position: Position) -> Result<usize> {
        host(|| transfer::write(fd(handle), from, position))
    }

    fn seek(&self, handle: &Handle, offset: i64, whence: Whence) -> Result<u64> {
        let target = match whence {
            Whence::Start => fs::SeekFrom::Start(offset as u64),
            Whence::Current => fs::SeekFrom::Current(offset),
            Whence::End => fs::SeekFrom::End(offset),
            Whence::Data => fs::SeekFrom::Data(offset as u64),
            Whence::Hole => fs::SeekFrom::Hole(offset as u64),
        };
        host(|| fs::seek(fd(handle), target))
    }

    fn unread(&self, handle: &Handle) -> Result<usize> {
        host(|| io::ioctl_fionread(fd(handle))).map(|count| (count as i32).max(0) as usize)
    }

    fn set_length(&self, handle: &Handle, length: u64) -> Result {
        host(|| match fs::ftruncate(fd(handle), length) {
            Err(io::Errno::BADF) => metadata::truncate(fd(handle), length),
            outcome => outcome,
        })
    }

    fn allocate(&self, handle: &Handle, mode: u32, offset: u64, length: u64) -> Result {
        host(|| fs::fallocate(fd(handle), FallocateFlags::from_bits_retain(mode), offset, length))
    }

    fn sync(&self, handle: &Handle, data_only: bool) -> Result {
        host(|| if data_only { fs::fdatasync(fd(handle)) } else { fs::fsync(fd(handle)) })
    }

    fn sync_file_system(&self, handle: Option<&Handle>) -> Result {
        host(|| match handle {
            Some(handle) => fs::syncfs(fd(handle)),
            None => {
                fs::sync();
                Ok(())
            }
        })
    }

    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result {
        let (command, record) = match request {
            Locking::Whole(mode) => return host(|| lock(fd(handle), mode)),
            Locking::Set(record) => (libc::F_OFD_SETLK, ptr::from_ref(record).cast_mut()),
            Locking::Test(record) => (libc::F_OFD_GETLK, ptr::from_mut(record)),
        };
        // SAFETY: the pointer is to a `struct flock`, which only `F_OFD_GETLK` writes.
        host(|| checked(unsafe { libc::fcntl(fd(handle).as_raw_fd(), command, record) }))
    }

    fn change(&self, handle: &Handle, change: Change) -> Result {
        host(|| metadata::change(fd(handle), change))
    }

    fn xattr(&self, handle: &Handle, request: Xattr) -> Result<Vec<u8>> {
        host(|| xattr::serve(fd(handle), &request))
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs> {
        host(|| file_system(fd(handle)))
    }

    fn terminal(&self, handle: &Handle, request: Terminal<'_>) -> Result {
        let (request, argument) = match request {
            Terminal::GetSettings(settings) => (libc::TCGETS, settings.as_mut_ptr()),
            Terminal::GetSize(size) => (libc::TIOCGWINSZ, size.as_mut_ptr()),
            Terminal::Flush(queues) => (libc::TCFLSH, ptr::without_provenance_mut(queues as usize)),
            Terminal::SetSettings { settings, drain, flush } => {
                let request = match (drain, flush) {
                    (_, true) => libc::TCSETSF,
                    (true, _) => libc::TCSETSW,
                    _ => libc::TCSETS,
                };
                (request, settings.as_ptr().cast_mut())
            }
        };
        // SAFETY: each pointer is to as many bytes as its request reads or fills.
        host(|| checked(unsafe { libc::ioctl(fd(handle).as_raw_fd(), request, argument) }))
    }

    fn create_memory(&self) -> Result<Handle> {
        host(|| fs::memfd_create(c"clathra", MemfdFlags::CLOEXEC)).map(own)
    }

    fn create_set(&self) -> Result<Handle> {
        host(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map(own)
    }

    fn update_set(&self, set: &Handle, handle: RawHandle, update: SetUpdate) -> Result {
        // SAFETY: the kernel holds a handle for as long as it is in a set.
        let (set, member) = (fd(set), unsafe { BorrowedFd::borrow_raw(handle.0 as i32) });
        let data = |interest: Interest| EventData::new_u64(interest.token);
        let flags = |Interest { events, edge, .. }| {
            let mode = if edge { EventFlags::ET } else { EventFlags::empty() };
            EventFlags::from_bits_retain(events.bits().into()) | mode
        };
        host(|| match update {
            SetUpdate::Add(interest) => epoll::add(set, member, data(interest), flags(interest)),
            SetUpdate::Change(interest) => {
                epoll::modify(set, member, data(interest), flags(interest))
            }
            SetUpdate::Remove => epoll::delete(set, member),
        })
    }
}

/// Describes the file system that `file` is on.
fn file_system(file: BorrowedFd<'_>) -> io::Result<StatFs> {
    let (status, portable) = (fs::fstatfs(file)?, fs::fstatvfs(file)?);
    Ok(StatFs {
        magic: status.f_type as u64,
        block_size: portable.f_bsize,
        blocks: portable.f_blocks,
        free_blocks: portable.f_bfree,
        available_blocks: portable.f_bavail,
        files: portable.f_files,
        free_files: portable.f_ffree,
        id: portable.f_fsid,
        name_max: portable.f_namemax,
        fragment_size: portable.f_frsize,
        flags: status.f_flags as u64,
        spare: [0; 4],
    })
}

/// `flock`, which never waits. The lock belongs to the open file, and not to this descriptor.
fn lock(file: BorrowedFd<'_>, mode: Option<LockMode>) -> io::Result<()> {
    let operation = match mode {
        Some(LockMode::Shared) => FlockOperation::NonBlockingLockShared,
        Some(LockMode::Exclusive) => FlockOperation::NonBlockingLockExclusive,
        None => FlockOperation::NonBlockingUnlock,
    };
    fs::flock(file, operation)
}
