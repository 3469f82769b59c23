//! An embedded kernel with its one guest process, and the event loop thread that fires its timers.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};

use host_os::caller;
use libos_base::abi::poll::Events;
use libos_base::abi::signal::Signal;
use libos_base::abi::{Errno, nr};
use libos_base::hosted::HostedProcess;
use libos_base::pal::{
    Command, ExecError, HostThread, Outcome, Polled, Report, Setup, StartError, Stdio,
};
use libos_base::policy::Config;
use libos_core::{Embedded, Kernel};

use crate::{Host, RootError, Scope, open_roots};

/// Why there is no process.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Root(#[from] RootError),
    #[error("cannot {action}: {source}")]
    Host { action: &'static str, source: io::Error },
    #[error("the guest's view cannot be made: {0:?}")]
    NotStarted(StartError),
}

impl Error {
    /// For `map_err`. `action` completes "cannot".
    pub(crate) fn host(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::Host { action, source }
    }
}

/// Counts for one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    pub syscalls: u64,
    /// As [`Scope::requests`].
    pub requests: u64,
}

/// The one process of a kernel. Dropping it saves its vaults, and frees all that the kernel holds.
pub struct Process {
    /// Held for the length of a call.
    inside: Mutex<(Embedded, Statistics)>,
    thread: Arc<dyn HostThread>,
    kernel: Arc<Kernel>,
    outcome: OnceLock<Outcome>,
    report: Box<dyn Fn(Report) + Send + Sync>,
    _event_loop: EventLoop,
}

// These are spelt out so that an embedder's compiler need not walk all of the kernel's types, which
// would pass its limit on recursion.
// SAFETY: the assertion below covers the kernel's part, and the other fields are so by their
// bounds.
unsafe impl Send for Process {}
// SAFETY: as for `Send`.
unsafe impl Sync for Process {}

const _: () = {
    const fn shared<T: Send + Sync>() {}
    shared::<(Mutex<Embedded>, Kernel, EventLoop)>();
};

impl Process {
    /// `report` gets all but [`Report::Ended`], on the thread of the call that has caused it.
    pub fn start(
        config: Config,
        stdio: [Option<Stdio>; 3],
        report: impl Fn(Report) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let setup =
            Setup { roots: open_roots(&config.policy)?, stdio, caller: caller(), overflow: None };
        let event_loop = Host::new_thread();
        let kernel = Kernel::new(config, event_loop.clone());
        let embedded = kernel.embed(setup).map_err(Error::NotStarted)?;
        Ok(Self {
            _event_loop: EventLoop::start(kernel.clone(), event_loop)
                .map_err(Error::host("start a thread"))?,
            thread: embedded.host_thread().clone(),
            inside: Mutex::new((embedded, Statistics::default())),
            kernel,
            outcome: OnceLock::new(),
            report: Box::new(report),
        })
    }

    /// Keeps the guest's new descriptors below `count`.
    pub fn limit_descriptors(&self, count: u64) -> Result<(), Errno> {
        let (resource, limit) = (u64::from(libc::RLIMIT_NOFILE), [count; 2]);
        let address = limit.as_ptr().expose_provenance() as u64;
        // SAFETY: the pointer is to a `struct rlimit`, which the call only reads.
        unsafe { self.call(nr::setrlimit, [resource, address, 0, 0, 0, 0]) }.map(drop)
    }

    /// Sends a signal, from any thread. It takes effect in the process's current call, or its next.
    pub fn signal(&self, signal: Signal) {
        self.kernel.handle_command(Command::Signal(signal));
    }

    /// As [`exit`](HostedProcess::exit), by `SIGKILL`. Any call in progress is cut short.
    pub fn kill(&self) -> Outcome {
        self.signal(Signal::KILL);
        self.exit(0)
    }

    /// Waits for any call in progress.
    pub fn statistics(&self) -> Statistics {
        self.enter(|_, statistics| *statistics)
    }

    fn enter<T>(&self, act: impl FnOnce(&mut Embedded, &mut Statistics) -> T) -> T {
        let report = |report| match report {
            Report::Ended(outcome) => _ = self.outcome.set(outcome),
            other => (self.report)(other),
        };
        // SAFETY: this kernel has no addresses but those that `call` was given.
        let scope = unsafe { Scope::new(Some(&*self.thread), &report).for_system_call() };
        let (embedded, statistics) =
            &mut *self.inside.lock().unwrap_or_else(PoisonError::into_inner);
        let result = scope.enter(|| act(embedded, statistics));
        statistics.requests += scope.requests();
        result
    }
}

/// The thread that fires a kernel's timers, such as that for a vault's next commit.
struct EventLoop {
    thread: Arc<dyn HostThread>,
    stopping: Arc<AtomicBool>,
    running: Option<JoinHandle<()>>,
}

impl EventLoop {
    fn start(kernel: Arc<Kernel>, thread: Arc<dyn HostThread>) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (itself, should_stop) = (thread.clone(), stopping.clone());
        let event_loop = move || {
            while !should_stop.load(SeqCst) {
                let (wanted, ready, sigio_poller) =
                    (Events::IN, Events::empty(), kernel.sigio_poller());
                let mut polled =
                    sigio_poller.as_ref().map(|set| Polled { handle: set.raw(), wanted, ready });
                itself.park(polled.as_mut_slice(), kernel.tick());
                kernel.relay();
            }
        };
        let running = thread::Builder::new().name("clathra-events".into()).spawn(event_loop)?;
        Ok(Self { thread, stopping, running: Some(running) })
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.stopping.store(true, SeqCst);
        self.thread.wake();
        // A panic of its own has been reported already.
        let _ = self.running.take().map(JoinHandle::join);
    }
}

impl HostedProcess for Process {
    unsafe fn call(&self, number: u32, arguments: [u64; 6]) -> Result<u64, Errno> {
        self.enter(|embedded, statistics| {
            statistics.syscalls += 1;
            // SAFETY: the caller's promise is passed on.
            unsafe { embedded.call(number, arguments) }
        })
    }

    fn read_program(&self) -> Result<Vec<u8>, ExecError> {
        self.enter(|embedded, _| embedded.read_program())
    }

    fn exit(&self, status: u8) -> Outcome {
        // The call never succeeds, since the process ends in it.
        // SAFETY: it takes no pointer.
        let _ = self.enter(|embedded, _| unsafe {
            embedded.call(nr::exit_group, [status.into(), 0, 0, 0, 0, 0])
        });
        self.outcome().cloned().unwrap_or(Outcome::Exited(status))
    }

    fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }
}
