//! An *enclave host*: a sandbox that runs this program's own code in place of the picoprocess image.
//!
//! An enclave can write to all the memory of its host process, so that process is confined as a
//! picoprocess is, and trusted no more. It is ordinary Rust, which may fork through libc and start
//! threads, and so it has a list of host calls of its own.
//!
//! The functions here are for an enclave host's processes. In those the PAL is installed, and a call
//! that waits fails with `EINTR` if a handler without `SA_RESTART` runs meanwhile.

mod calls;
mod link;
mod pal;
mod start;

use std::os::fd::{FromRawFd, OwnedFd};
use std::{mem, process};

use clathra_protocol::client;
use clathra_protocol::client::Client;
use clathra_protocol::monitor::{EVENTS, Notice, Request, Statistics};
use host_os::checked;
use libos_base::abi::fs::OpenFlags;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Command, Handle, Resources, Setup};

pub use self::calls::ENCLAVE_HOST_CALLS;
use self::link::Link;
pub(crate) use self::start::start;

/// What an enclave host is handed at its start.
pub struct EnclaveHost {
    pub setup: Setup,
    pub resources: Resources,
    /// The numbers of the processors that it may run on.
    pub processors: Vec<u32>,
}

/// Waits for a command.
pub fn next_command() -> Result<Command> {
    link::receive(EVENTS).map(|(command, _)| command)
}

/// They count only if they come before the report that the sandbox has ended.
pub fn send_statistics(statistics: Statistics) {
    link::notify(&Notice::Statistics(statistics));
}

/// Opens `/dev/sgx_enclave`, for one enclave.
pub fn open_enclave_device() -> Result<OwnedFd> {
    let device = Link::call(Request::EnclaveDevice, &[])?.1.ok_or(Errno::IO)?;
    let descriptor = device.raw().0 as i32;
    mem::forget(device);
    // SAFETY: the handle that owned it is gone.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// As [`Directories::open_mounted`](libos_base::pal::Directories::open_mounted).
pub fn open_mounted(index: u32, flags: OpenFlags) -> Result<Handle> {
    Link::open_mounted(index, flags)
}

/// Waits for what the monitor's [`Quoter`](crate::Quoter) makes of `report`. `ENODEV` if it has none.
pub fn quote(report: &[u8]) -> Result<Vec<u8>> {
    client::bytes(Link::slow_call(Request::Quote(report.into()), &[]))
}

/// Sends a signal to a thread of this process. Where the host could not keep a signal inside the
/// sandbox, `tgkill` is refused, and this asks the monitor.
pub fn signal_thread(tid: i32, signal: i32) {
    let pid = process::id() as i32;
    // SAFETY: the call takes no pointer.
    let sent = checked(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) });
    if sent == Err(rustix::io::Errno::NOSYS) {
        link::notify(&Notice::Signal { pid, tid, signal });
    }
}

/// The host's error, as the kernel names it.
fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error() as u16)
}
