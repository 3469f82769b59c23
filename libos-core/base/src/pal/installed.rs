//! The program's PAL. These are the kernel's only `static`s. They are set before the first clone,
//! so every copy of an address space agrees.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{Directories, HostInotify, Machine, Sockets, Streams, Supervisor};

/// The half of the PAL that reaches the host's files and sockets, and the supervisor.
pub trait HostIo: Streams + Directories + HostInotify + Sockets + Supervisor + Sync {}

impl<T: Streams + Directories + HostInotify + Sockets + Supervisor + Sync> HostIo for T {}

static HOST_IO: AtomicPtr<&'static dyn HostIo> = AtomicPtr::new(ptr::null_mut());
static MACHINE: AtomicPtr<&'static dyn Machine> = AtomicPtr::new(ptr::null_mut());

/// Makes `host_io` the one that [`host_io`] returns, and that closes every handle.
///
/// # Safety
///
/// Any [`Handle`](super::Handle) that exists already means the same to it as to its maker.
pub unsafe fn install_host_io(host_io: &'static &'static dyn HostIo) {
    HOST_IO.store(ptr::from_ref(host_io).cast_mut(), Release);
}

/// Makes `machine` the one that [`machine`] returns.
///
/// # Safety
///
/// No kernel is running on another.
pub unsafe fn install_machine(machine: &'static &'static dyn Machine) {
    MACHINE.store(ptr::from_ref(machine).cast_mut(), Release);
}

#[inline]
pub fn host_io() -> &'static dyn HostIo {
    // SAFETY: the pointer is null, or came from a `'static` reference in `install_host_io`.
    *unsafe { HOST_IO.load(Acquire).as_ref() }.expect("no PAL is installed")
}

#[inline]
pub fn machine() -> &'static dyn Machine {
    // SAFETY: the pointer is null, or came from a `'static` reference in `install_machine`.
    *unsafe { MACHINE.load(Acquire).as_ref() }.expect("no PAL is installed")
}
