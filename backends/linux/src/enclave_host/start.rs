//! From a confined copy of the caller to an enclave host's body.
//!
//! That copy was made by a raw `clone`, so libc still has its parent's thread number, and in a PID
//! namespace it ignores most signals. It therefore forks once through libc, and then only waits.

use std::convert::Infallible;
use std::ffi::{CStr, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::{panic, ptr};

use clathra_protocol::monitor::{BOOT, Boot, IMAGE};
use host_os::checked;
use libos_base::abi::signal::Signal;
use libos_base::pal::{HostIo, Resources, Setup, install_host_io};
use rustix::io::retry_on_intr;
use rustix::process::{WaitOptions, wait};

use super::io::{Io, fail};

/// What an enclave host is handed at its start.
pub struct EnclaveHost {
    pub setup: Setup,
    pub resources: Resources,
    /// The numbers of the processors that it may run on.
    pub processors: Vec<u32>,
}

/// # Safety
/// The process has one thread, and the descriptors that the image would start with.
pub unsafe fn start(body: impl FnOnce(EnclaveHost) -> Infallible) -> ! {
    // Unwinding would lead into the caller's frames.
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!(", at {place}")).unwrap_or_default();
        let message = panic.payload_as_str().unwrap_or_default();
        fail(format!("a bug in the sandbox's host process{place}: {message}"))
    }));
    // SAFETY: the caller's promises are passed on.
    let boot = unsafe {
        forget_environment();
        drop(File::from_raw_fd(IMAGE as i32));
        step("read its configuration", read_boot(File::from_raw_fd(BOOT as i32)))
    };
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: no handler is set.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    step("install the seccomp filter", confine(&boot.filter));

    // SAFETY: the process has one thread.
    let child = unsafe { libc::fork() };
    step("start a process", checked(child));
    if child != 0 {
        reap_until(child);
    }
    static HOST_IO: &dyn HostIo = &Io::NEW;
    // SAFETY: any handle is a descriptor, and those that the launcher has passed are taken only here.
    let setup = unsafe {
        install_host_io(&HOST_IO);
        boot.setup()
    };
    match body(EnclaveHost { setup, resources: boot.resources, processors: boot.processors }) {}
}

fn step<T>(what: &str, result: Result<T, impl Into<io::Error>>) -> T {
    result.unwrap_or_else(|error| fail(format!("cannot {what}: {}", error.into())))
}

/// Empties the environment, and wipes its text, which stays on the stack.
///
/// # Safety
/// The process has one thread.
unsafe fn forget_environment() {
    unsafe extern "C" {
        static mut environ: *const *mut c_char;
    }
    // SAFETY: `environ` is null, or a list of writable strings that ends with a null pointer.
    unsafe {
        let mut variable = environ;
        while let Some(&text) = variable.as_ref().filter(|text| !text.is_null()) {
            ptr::write_bytes(text, 0, CStr::from_ptr(text).count_bytes());
            variable = variable.add(1);
        }
        libc::clearenv();
    }
}

fn read_boot(mut file: File) -> io::Result<Boot> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).or(Err(io::ErrorKind::InvalidData.into()))
}

fn confine(filter: &[u8]) -> rustix::io::Result<()> {
    let len = (filter.len() / size_of::<libc::sock_filter>()) as u16;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: the host only reads the program, which outlives the call.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
    })
}

/// Collects orphans until `body`, the process, has ended. It should have reported an outcome by then.
fn reap_until(body: i32) -> ! {
    loop {
        let ended = step("wait for a process", retry_on_intr(|| wait(WaitOptions::empty())));
        let Some((_, status)) = ended.filter(|(pid, _)| pid.as_raw_pid() == body) else { continue };
        fail(match status.terminating_signal().and_then(|signal| Signal::new(signal).ok()) {
            Some(signal) => format!("the sandbox's host process was killed by {signal:?}"),
            None => {
                let code = status.exit_status().unwrap_or_default();
                format!("the sandbox's host process exited with status {code}")
            }
        });
    }
}
