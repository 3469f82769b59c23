//! An *enclave host*: a sandbox that runs this program's own code in place of the picoprocess image.
//!
//! An enclave can write to all the memory of its host process, so that process is confined as a
//! picoprocess is, and trusted no more. It is ordinary Rust, which may fork through libc and start
//! threads, and so it has a list of host calls of its own.
//!
//! The functions here are for an enclave host's processes. In those [`Io`] is the PAL, and a call
//! that waits fails with `EINTR` if a handler without `SA_RESTART` runs meanwhile.

mod calls;
mod io;
mod start;

use std::os::fd::{FromRawFd, OwnedFd};
use std::process;

use clathra_protocol::monitor::{Notice, Request, Statistics};
use host_os::checked;
use libos_base::abi::Result;
use libos_base::pal::Command;

pub use self::calls::ENCLAVE_HOST_CALLS;
pub use self::io::Io;
pub use self::start::EnclaveHost;
pub(crate) use self::start::start;

/// Waits for a command.
pub fn next_command() -> Result<Command> {
    Io::next_command().map(|(command, _)| command)
}

/// They count only if they come before the report that the sandbox has ended.
pub fn send_statistics(statistics: Statistics) {
    Io::notify(&Notice::Statistics(statistics));
}

/// Opens `/dev/sgx_enclave`, for one enclave.
pub fn open_enclave_device() -> Result<OwnedFd> {
    let device = Io::ask(Request::EnclaveDevice, &[])?.handle()?;
    // SAFETY: the handle that owned it is gone.
    Ok(unsafe { OwnedFd::from_raw_fd(device.into_raw().0 as i32) })
}

/// Waits for what the monitor's [`Quoter`](crate::Quoter) makes of `report`. `ENODEV` if it has none.
pub fn quote(report: &[u8]) -> Result<Vec<u8>> {
    Io::ask_and_wait(Request::Quote(report.into()), &[])?.bytes()
}

/// Sends a signal to a thread of this process. Where the host could not keep a signal inside the
/// sandbox, `tgkill` is refused, and this asks the monitor.
pub fn signal_thread(tid: i32, signal: i32) {
    let pid = process::id() as i32;
    // SAFETY: the call takes no pointer.
    let sent = checked(unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) });
    if sent == Err(rustix::io::Errno::NOSYS) {
        Io::notify(&Notice::Signal { pid, tid, signal });
    }
}
