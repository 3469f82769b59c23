//! The fork server: the first host process. It has one thread and no enclave, so it can always be
//! forked to make the host of another; and it tells the root, or the monitor, when one of those
//! ends.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use clathra_linux::enclave_host::{self, EnclaveHost};
use clathra_protocol::enclave::{ENCLAVE_SLOTS, ROOT};
use libos_base::pal::{Outcome, Report, host_io};
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::hooks::HostHooks;
use super::launch::Launch;
use super::service::Service;
use super::shared::{Shared, wake};
use super::{boot_params, ocall_workers, workers};
use crate::machine;

/// What the fork server reads from its pipe is the slot of a child enclave to make, or this: a
/// child has ended.
const CHILD_EXITED: u32 = ROOT;

/// The pipe's other end, for the handler of `SIGCHLD`.
static REQUESTS: AtomicI32 = AtomicI32::new(-1);

pub fn run(hooks: &'static dyn HostHooks, launch: &Launch, enclave_host: EnclaveHost) -> ! {
    let reason = match serve(hooks, launch, enclave_host) {
        Ok(reason) => reason,
        Err(error) => format!("cannot start the enclave's host: {error}"),
    };
    host_io().report(Report::Ended(Outcome::Failed(reason)));
    loop {
        // The monitor is about to end this process.
        std::thread::park();
    }
}

/// Returns only if the sandbox has failed, and says why.
fn serve(
    hooks: &'static dyn HostHooks,
    launch: &Launch,
    enclave_host: EnclaveHost,
) -> io::Result<String> {
    let shared = Shared::map()?;
    shared.untrusted_memory.cpu_load.add(-(enclave_host.processors.len() as i32));
    let (boot_params, handles) = boot_params::prepare(enclave_host, launch.additions.clone());
    let bytes = postcard::to_allocvec(&boot_params).map_err(io::Error::other)?;
    if !shared.untrusted_memory.boot_params.store(&bytes) {
        return Ok("the arguments and variables are too long for an enclave".into());
    }
    machine::open_device_with(|| {
        let device = enclave_host::open_enclave_device();
        device.map(Into::into).map_err(|error| io::Error::from_raw_os_error(error.raw().into()))
    });
    let (mut requests, requester) = io::pipe()?;
    catch_sigchld(&requester)?;
    let host = |enclave_slot, prepare: Box<dyn FnOnce() -> io::Result<()> + '_>| {
        fork(|| {
            let Err(error) = prepare().map_err(Into::into).and_then(|()| {
                workers::run(hooks, launch, shared, enclave_slot, boot_params.workers)
            });
            // A child enclave that cannot be built is only a fork that fails.
            let abort_message =
                &shared.untrusted_memory.enclave_slots[enclave_slot as usize].abort_message;
            if enclave_slot == ROOT && abort_message.length.load(SeqCst) == 0 {
                let _ = abort_message.store(error.to_string().as_bytes());
            }
        })
    };

    // Only the root's host keeps the handles, so that a stream that the guest closes is closed.
    let service = Service::new(shared, handles, requester.try_clone()?);
    let mut enclave_slots = HashMap::from([(
        host(ROOT, Box::new(|| ocall_workers::start(hooks, shared, service)))?,
        ROOT,
    )]);
    loop {
        let mut request = [0; 4];
        requests.read_exact(&mut request)?;
        match u32::from_ne_bytes(request) {
            CHILD_EXITED => {
                while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
                    let enclave_slot = enclave_slots.remove(&child);
                    if let Some(reason) =
                        enclave_slot.and_then(|enclave_slot| reap(shared, enclave_slot, status))
                    {
                        return Ok(reason);
                    }
                }
            }
            enclave_slot
                if enclave_slot as usize >= ENCLAVE_SLOTS
                    || enclave_slots.len() >= ENCLAVE_SLOTS => {}
            enclave_slot => match host(enclave_slot, Box::new(|| Ok(()))) {
                Ok(child) => _ = enclave_slots.insert(child, enclave_slot),
                Err(_) => free_slot(shared, enclave_slot),
            },
        }
    }
}

fn catch_sigchld(requester: &PipeWriter) -> io::Result<()> {
    extern "C" fn on_sigchld(_: i32) {
        let request = CHILD_EXITED.to_ne_bytes();
        // SAFETY: `write` may be called in a handler, and the pipe is open for good.
        unsafe { libc::write(REQUESTS.load(Relaxed), request.as_ptr().cast(), request.len()) };
    }
    REQUESTS.store(requester.as_raw_fd(), Relaxed);
    super::ocall_workers::catch(libc::SIGCHLD, on_sigchld)
}

/// Runs `child` in a new process, which then exits.
fn fork(child: impl FnOnce()) -> io::Result<Pid> {
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            child();
            // SAFETY: nothing is buffered, and the parent's frames are not to be returned to.
            unsafe { libc::_exit(1) }
        }
        pid => Ok(Pid::from_raw(pid).expect("it is positive")),
    }
}

/// Deals with the end of a host. Returns the reason, if that is the end of the sandbox.
fn reap(shared: &Shared, enclave_slot: u32, status: WaitStatus) -> Option<String> {
    let words = shared.untrusted_memory.enclave_slots[enclave_slot as usize]
        .abort_message
        .load(usize::MAX)
        .unwrap_or_default();
    if !words.is_empty() {
        return Some(format!("the enclave has stopped: {}", String::from_utf8_lossy(&words)));
    }
    if enclave_slot != ROOT {
        free_slot(shared, enclave_slot);
        return None;
    }
    Some(match status.terminating_signal() {
        Some(signal) => format!("the enclave's host was killed by signal {signal}"),
        None => "the enclave has stopped, and has given no reason".into(),
    })
}

fn free_slot(shared: &Shared, enclave_slot: u32) {
    let root = &shared.untrusted_memory.enclave_slots[ROOT as usize];
    shared.untrusted_memory.enclave_slots[enclave_slot as usize].host_exited.store(1, SeqCst);
    // Even if the bell has been rung: the child enclave may have done that, and ended before its
    // wake-up.
    let _ = root.notify(enclave_slot, &shared.untrusted_memory.cpu_load);
    wake(&root.doorbell);
}
