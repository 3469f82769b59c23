//! The first host process. It has one thread and no enclave, so it can always be forked to make the
//! host of another; and it tells the root, or the monitor, when one of those ends.

use std::collections::HashMap;
use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use clathra_linux::resident::{self, Resident};
use libos_core::pal::{Outcome, Report, pal};
use native_pal::enclave::{ROOT, SEATS};
use rustix::process::{Pid, WaitOptions, WaitStatus, wait};

use super::conduct::Conduct;
use super::service::Service;
use super::shared::{Shared, wake};
use super::{Launch, delegates, welcome, workers};
use crate::machine;

/// What the nursery reads from its pipe is the seat of a satellite to make, or this: a child has ended.
const BEREAVED: u32 = ROOT;

/// The pipe's other end, for the handler of `SIGCHLD`.
static REQUESTS: AtomicI32 = AtomicI32::new(-1);

pub fn run(conduct: &'static dyn Conduct, launch: &Launch, resident: Resident) -> ! {
    let reason = match tend(conduct, launch, resident) {
        Ok(reason) => reason,
        Err(error) => format!("cannot start the enclave's host: {error}"),
    };
    pal().report(Report::Ended(Outcome::Failed(reason)));
    loop {
        // The monitor is about to end this process.
        std::thread::park();
    }
}

/// Returns only if the sandbox has failed, and says why.
fn tend(conduct: &'static dyn Conduct, launch: &Launch, resident: Resident) -> io::Result<String> {
    let shared = Shared::map()?;
    shared.commons.crowd.grow(-(resident.processors.len() as i32));
    let (welcome, handles) = welcome::prepare(resident, launch.additions.clone());
    let bytes = postcard::to_allocvec(&welcome).map_err(io::Error::other)?;
    if !shared.commons.welcome.store(&bytes) {
        return Ok("the arguments and variables are too long for an enclave".into());
    }
    machine::open_device_with(|| {
        let device = resident::open_enclave_device();
        device.map(Into::into).map_err(|error| io::Error::from_raw_os_error(error.raw().into()))
    });
    let (mut requests, requester) = io::pipe()?;
    hear_of_deaths(&requester)?;
    let host = |seat, prepare: Box<dyn FnOnce() -> io::Result<()> + '_>| {
        fork(|| {
            let Err(error) = prepare()
                .map_err(Into::into)
                .and_then(|()| workers::run(conduct, launch, shared, seat, welcome.workers));
            // A satellite that cannot be built is only a fork that fails.
            let last_words = &shared.commons.seats[seat as usize].last_words;
            if seat == ROOT && last_words.length.load(SeqCst) == 0 {
                let _ = last_words.store(error.to_string().as_bytes());
            }
        })
    };

    // Only the root's host keeps the handles, so that a stream that the guest closes is closed.
    let service = Service::new(shared, handles, requester.try_clone()?);
    let mut seats = HashMap::from([(
        host(ROOT, Box::new(|| delegates::start(conduct, shared, service)))?,
        ROOT,
    )]);
    loop {
        let mut request = [0; 4];
        requests.read_exact(&mut request)?;
        match u32::from_ne_bytes(request) {
            BEREAVED => {
                while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
                    let seat = seats.remove(&child);
                    if let Some(reason) = seat.and_then(|seat| mourn(shared, seat, status)) {
                        return Ok(reason);
                    }
                }
            }
            seat if seat as usize >= SEATS || seats.len() >= SEATS => {}
            seat => match host(seat, Box::new(|| Ok(()))) {
                Ok(child) => _ = seats.insert(child, seat),
                Err(_) => vacate(shared, seat),
            },
        }
    }
}

fn hear_of_deaths(requester: &PipeWriter) -> io::Result<()> {
    extern "C" fn on_death(_: i32) {
        let request = BEREAVED.to_ne_bytes();
        // SAFETY: `write` may be called in a handler, and the pipe is open for good.
        unsafe { libc::write(REQUESTS.load(Relaxed), request.as_ptr().cast(), request.len()) };
    }
    REQUESTS.store(requester.as_raw_fd(), Relaxed);
    super::delegates::catch(libc::SIGCHLD, on_death)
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
fn mourn(shared: &Shared, seat: u32, status: WaitStatus) -> Option<String> {
    let words = shared.commons.seats[seat as usize].last_words.load(usize::MAX).unwrap_or_default();
    if !words.is_empty() {
        return Some(format!("the enclave has stopped: {}", String::from_utf8_lossy(&words)));
    }
    if seat != ROOT {
        vacate(shared, seat);
        return None;
    }
    Some(match status.terminating_signal() {
        Some(signal) => format!("the enclave's host was killed by signal {signal}"),
        None => "the enclave has stopped, and has given no reason".into(),
    })
}

fn vacate(shared: &Shared, seat: u32) {
    let root = &shared.commons.seats[ROOT as usize];
    shared.commons.seats[seat as usize].vacated.store(1, SeqCst);
    // Even if the bell has been rung: the satellite may have done that, and ended before its wake-up.
    let _ = root.announce(seat, &shared.commons.crowd);
    wake(&root.doorbell);
}
