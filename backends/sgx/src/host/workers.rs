//! The host's threads that run in an enclave.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, mem, ptr, thread};

use clathra_linux::resident::signal_thread;
use native_pal::enclave::{Exit, Layout, WORKERS};
use rustix::thread::gettid;

use super::Launch;
use super::conduct::Conduct;
use super::shared::{Shared, wake};
use crate::Error;
use crate::machine::{Enclave, INTERRUPT, Stop};

/// How long a worker runs before it is interrupted, which lets the enclave run another fiber.
const QUANTUM: Duration = Duration::from_millis(4);

struct Crew {
    conduct: &'static dyn Conduct,
    enclave: Enclave,
    shared: &'static Shared,
    seat: u32,
    threads: [OnceLock<i32>; WORKERS],
}

/// Builds the enclave for `seat` in this process, and runs it until it stops.
pub fn run(
    conduct: &'static dyn Conduct,
    launch: &Launch,
    shared: &'static Shared,
    seat: u32,
    workers: u32,
) -> Result<Infallible, Error> {
    let layout = Layout::new(launch.blueprint.size).ok_or(Error::Protocol)?;
    let enclave = conduct.build(launch, shared, seat)?;
    let crew =
        &*Box::leak(Box::new(Crew { conduct, enclave, shared, seat, threads: Default::default() }));
    let (sender, failures) = mpsc::channel();
    for index in 0..workers as usize {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || sender.send(crew.work(index, layout.tcs(index))))?;
    }
    failures.recv().expect("this thread holds a sender")
}

impl Crew {
    fn work(&self, index: usize, tcs: u64) -> Result<Infallible, Error> {
        self.threads[index].get_or_init(|| gettid().as_raw_pid());
        tick()?;
        self.shared.commons.crowd.grow(1);
        let arguments =
            [ptr::from_ref(&self.shared.commons).addr() as u64, self.seat.into(), 0, 0, 0];
        // SAFETY: the TCS is this thread's alone, and this whole process is the enclave's to spoil.
        let mut stop = unsafe { self.conduct.enter(&self.enclave, tcs, arguments) }?;
        loop {
            self.shared.exits[self.seat as usize].store(self.enclave.exits(), Relaxed);
            // SAFETY: as above.
            stop = unsafe {
                if let Stop::Exited([kind, detail, ..]) = stop {
                    self.obey(Exit::from_registers([kind, detail]))?;
                    self.conduct.enter(&self.enclave, tcs, arguments)?
                } else {
                    self.call_handler(tcs, matches!(stop, Stop::Faulted))?;
                    self.enclave.resume(tcs)?
                }
            };
        }
    }

    /// Lets the enclave deal with an asynchronous exit.
    ///
    /// # Safety
    /// The calling thread has just made one, from `tcs`.
    unsafe fn call_handler(&self, tcs: u64, mut faulted: bool) -> Result<(), Error> {
        let mut due = true;
        while mem::take(&mut due) {
            self.shared.set_clocks();
            let arguments = [mem::take(&mut faulted).into(), 0, 0, 0, 0];
            // SAFETY: as in `work`.
            let mut stop = unsafe { self.conduct.enter(&self.enclave, tcs, arguments) }?;
            while matches!(stop, Stop::Interrupted) {
                due = true;
                // SAFETY: as in `work`.
                stop = unsafe { self.enclave.resume(tcs) }?;
            }
            match stop {
                Stop::Exited([kind, ..]) if [kind, 0] == Exit::Handled.to_registers() => {}
                _ => return Err(Error::Aborted),
            }
        }
        Ok(())
    }

    fn obey(&self, exit: Option<Exit>) -> Result<(), Error> {
        let commons = &self.shared.commons;
        let doorbell = |seat: u32| commons.seats.get(seat as usize).map(|seat| &seat.doorbell);
        match exit.ok_or(Error::Protocol)? {
            Exit::Sleep { until } => {
                super::elbow_room::before_sleeping();
                self.shared.sleep_at(doorbell(self.seat).ok_or(Error::Protocol)?, until);
            }
            Exit::Wake { seat } => {
                wake(seat.map_or(Some(&commons.delegates), doorbell).ok_or(Error::Protocol)?);
            }
            Exit::Interrupt { worker } => {
                if let Some(&thread) = self.threads.get(worker as usize).and_then(OnceLock::get) {
                    signal_thread(thread, INTERRUPT);
                }
            }
            Exit::Clock => _ = self.shared.set_clocks(),
            Exit::Abort => return Err(Error::Aborted),
            Exit::Handled => return Err(Error::Protocol),
        }
        Ok(())
    }
}

/// Has the calling thread interrupted after each [`QUANTUM`] of its own running.
fn tick() -> io::Result<()> {
    let period = libc::timespec { tv_sec: 0, tv_nsec: QUANTUM.subsec_nanos().into() };
    let setting = libc::itimerspec { it_interval: period, it_value: period };
    let mut timer = ptr::null_mut();
    // SAFETY: zeros are a valid `sigevent`, and the pointers are valid for the calls.
    let failed = unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, INTERRUPT);
        event.sigev_notify_thread_id = gettid().as_raw_pid();
        libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut timer) != 0
            || libc::timer_settime(timer, 0, &setting, ptr::null_mut()) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}
