//! The host's threads that run in an enclave, one for each TCS.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use clathra_linux::enclave_host::signal_thread;
use clathra_protocol::enclave::{Exit, Layout, WORKERS};
use rustix::thread::gettid;

use super::hooks::HostHooks;
use super::launch::Launch;
use super::shared::{Shared, wake};
use crate::Error;
use crate::machine::{Enclave, INTERRUPT, Stop};

/// How long a worker runs before it is interrupted, which lets the enclave run another fiber.
const QUANTUM: Duration = Duration::from_millis(4);

struct Workers {
    hooks: &'static dyn HostHooks,
    enclave: Enclave,
    shared: &'static Shared,
    enclave_slot: u32,
    threads: [OnceLock<i32>; WORKERS],
}

/// Builds the enclave for `enclave_slot` in this process, and runs it until it stops.
pub fn run(
    hooks: &'static dyn HostHooks,
    launch: &Launch,
    shared: &'static Shared,
    enclave_slot: u32,
    workers: u32,
) -> Result<Infallible, Error> {
    let layout = Layout::new(launch.blueprint.size).ok_or(Error::Protocol)?;
    let enclave = hooks.build(launch, shared, enclave_slot)?;
    let all = &*Box::leak(Box::new(Workers {
        hooks,
        enclave,
        shared,
        enclave_slot,
        threads: Default::default(),
    }));
    let (sender, failures) = mpsc::channel();
    for index in 0..workers as usize {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || sender.send(all.work(index, layout.tcs(index))))?;
    }
    failures.recv().expect("this thread holds a sender")
}

impl Workers {
    fn work(&self, index: usize, tcs: u64) -> Result<Infallible, Error> {
        self.threads[index].get_or_init(|| gettid().as_raw_pid());
        start_preemption_timer()?;
        self.shared.untrusted_memory.cpu_load.add(1);
        let arguments = [
            ptr::from_ref(&self.shared.untrusted_memory).addr() as u64,
            self.enclave_slot.into(),
            0,
            0,
            0,
        ];
        // SAFETY: the TCS is this thread's alone, and the enclave may write to this whole process.
        let mut stop = unsafe { self.hooks.enter(&self.enclave, tcs, arguments) }?;
        loop {
            self.shared.exits[self.enclave_slot as usize].store(self.enclave.exits(), Relaxed);
            // SAFETY: as above.
            stop = unsafe {
                if let Stop::Exited([kind, detail, ..]) = stop {
                    self.handle(Exit::from_registers([kind, detail]))?;
                    self.hooks.enter(&self.enclave, tcs, arguments)?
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
            let mut stop = unsafe { self.hooks.enter(&self.enclave, tcs, arguments) }?;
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

    fn handle(&self, exit: Option<Exit>) -> Result<(), Error> {
        let untrusted_memory = &self.shared.untrusted_memory;
        let doorbell = |enclave_slot: u32| {
            untrusted_memory
                .enclave_slots
                .get(enclave_slot as usize)
                .map(|enclave_slot| &enclave_slot.doorbell)
        };
        match exit.ok_or(Error::Protocol)? {
            Exit::Sleep { until } => {
                super::affinity::before_sleeping();
                self.shared.sleep_at(doorbell(self.enclave_slot).ok_or(Error::Protocol)?, until);
            }
            Exit::Wake { enclave_slot } => {
                wake(
                    enclave_slot
                        .map_or(Some(&untrusted_memory.ocall_workers), doorbell)
                        .ok_or(Error::Protocol)?,
                );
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
fn start_preemption_timer() -> io::Result<()> {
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
