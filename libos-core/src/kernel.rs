//! One sandbox's kernel, and what a PAL calls to run it.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicU64};
use core::time::Duration;

use crate::abi::fs::FileId;
use crate::abi::signal::{SigInfo, Signal};
use crate::checkpoint::ResumeGate;
use crate::event::sigio_poller::SigioPoller;
use crate::fs::dev::ReportInputs;
use crate::fs::locks::Locks;
use crate::fs::saved::Streams;
use crate::fs::{
    Coherence, Dentry, DentryCache, FileMounts, HandleCache, Mount, Vaults, Watches, tmpfs,
};
use crate::futex::Futexes;
use crate::ipc::mqueue;
use crate::ipc::sysv::SystemV;
use crate::machine::Machine;
use crate::memory::TextCache;
use crate::net::Network;
use crate::pal::{Command, Handle, HostThread, Report, host_io, machine};
use crate::policy::{Config, Refusal, Usage};
use crate::process::{CALLER, FIRST, Jobs, Process, ProcessTable, Shutdown};
use crate::sync::Mutex;
use crate::time::{Alarms, Instant};
use crate::tty::Terminals;

/// How many refusals are reported although the user has not asked for them.
const UNASKED_REFUSALS: usize = 256;

/// One sandbox's kernel: all the state that its processes share.
pub struct Kernel {
    pub(crate) config: Config,
    pub(crate) machine: Machine,
    pub(crate) processes: Mutex<ProcessTable>,
    pub(crate) jobs: Jobs,
    pub(crate) alarms: Alarms,
    pub(crate) sigio_poller: Arc<SigioPoller>,
    pub(crate) futexes: Futexes,
    pub(crate) text_cache: TextCache,
    pub(crate) dentries: DentryCache,
    pub(crate) handles: Arc<HandleCache>,
    pub(crate) file_mounts: Arc<FileMounts>,
    /// The root of each mount, in the order of the policy.
    pub(crate) mounts: Mutex<Vec<Arc<Dentry>>>,
    pub(crate) terminals: Terminals,
    pub(crate) watches: Arc<Watches>,
    pub(crate) tmpfs: Arc<tmpfs::Store>,
    pub(crate) network: Arc<Network>,
    pub(crate) vaults: Vaults,
    pub(crate) report_inputs: ReportInputs,
    pub(crate) system_v: SystemV,
    pub(crate) message_queues: mqueue::Queues,
    /// The mount of files that are in no directory.
    pub(crate) anon_mount: Arc<Mount>,
    pub(crate) locks: Arc<Locks>,
    /// Held while one `epoll` instance is added to another.
    pub(crate) epoll_nesting: Mutex<()>,
    /// What the supervisor has been told that guests use.
    pub(crate) reported: Mutex<BTreeSet<Usage>>,
    /// The refusals that it has been told of unasked.
    explained: Mutex<BTreeSet<Refusal>>,
    /// The process that the sandbox ends with.
    pub(crate) first: AtomicI32,
    pub(crate) shutdown: Arc<Shutdown>,
    /// The caller's standard streams.
    pub(crate) streams: Mutex<Streams>,
    pub(crate) resume_gate: ResumeGate,
    last_inode: AtomicU64,
}

impl Kernel {
    /// A kernel with no process yet. `event_loop` is the thread that will call
    /// [`tick`](Self::tick).
    pub fn new(config: Config, event_loop: Arc<dyn HostThread>) -> Arc<Self> {
        let watches = Arc::default();
        let resources = machine().resources();
        let memory = resources.memory.min(config.policy.limits.memory.unwrap_or(u64::MAX));
        Arc::new(Self {
            config,
            machine: Machine::new(),
            processes: Mutex::default(),
            jobs: Jobs::default(),
            alarms: Alarms::new(event_loop.clone()),
            sigio_poller: SigioPoller::new(event_loop),
            futexes: Futexes::default(),
            text_cache: TextCache::default(),
            dentries: DentryCache::default(),
            handles: HandleCache::new(resources.handles),
            file_mounts: Arc::default(),
            mounts: Mutex::default(),
            terminals: Terminals::default(),
            tmpfs: Arc::new(tmpfs::Store::new(memory)),
            network: Arc::default(),
            vaults: Vaults::default(),
            report_inputs: ReportInputs::default(),
            system_v: SystemV::default(),
            message_queues: mqueue::Queues::default(),
            locks: Arc::default(),
            anon_mount: Mount::new("none", false, Coherence::Private, &watches),
            watches,
            epoll_nesting: Mutex::default(),
            reported: Mutex::default(),
            explained: Mutex::default(),
            first: FIRST.into(),
            shutdown: Arc::default(),
            streams: Mutex::default(),
            resume_gate: ResumeGate::default(),
            last_inode: 0.into(),
        })
    }

    /// Does what is due by now. Returns how long the event loop may sleep, unless it is woken.
    pub fn tick(&self) -> Option<Duration> {
        self.alarms.fire(self).map(Instant::remaining)
    }

    /// A handle for the event loop to wait for too. When it is readable, call
    /// [`relay`](Self::relay).
    pub fn sigio_poller(&self) -> Option<Arc<Handle>> {
        self.sigio_poller.set()
    }

    /// Tells the owners of `O_ASYNC` files what has arrived from the host.
    pub fn relay(&self) {
        self.sigio_poller.report();
    }

    /// Carries out a command from the supervisor.
    pub fn handle_command(&self, command: Command) {
        if let Command::Signal(signal) | Command::TerminalSignal(signal) = command {
            self.shutdown.signal_from_caller(self, signal);
        }
        match command {
            Command::TerminalSignal(signal) => self.signal_group(self.foreground_group(), signal),
            Command::Signal(signal) => {
                if let Ok(first) = self.process(self.first.load(Relaxed)) {
                    self.signal_from_caller(&first, signal);
                }
            }
            Command::Begin => self.jobs.begin(),
            Command::SignalAll(signal) => self.signal_all(signal),
            Command::Job(number, command) => self.direct_job(number, command),
            Command::Resume => self.resume_gate.end(),
            Command::StartJob(_) | Command::Save | Command::Take => {}
        }
    }

    pub(crate) fn signal_from_caller(&self, process: &Arc<Process>, signal: Signal) {
        let (code, uid) = (linux_raw_sys::general::SI_USER as i32, self.config.policy.user.uid);
        self.notify(process, SigInfo::from_process(signal, code, CALLER, uid, 0));
    }

    /// An identity for a file that the kernel itself keeps.
    pub(crate) fn new_file_id(&self) -> FileId {
        // Linux numbers its own nameless devices upwards from 1, and a host mount may be on one.
        const DEVICE: u64 = 0xfff0_0000;
        FileId { device: DEVICE, inode: self.last_inode.fetch_add(1, Relaxed) + 1 }
    }

    /// Makes later identities come after this inode number.
    pub(crate) fn skip_file_ids(&self, last: u64) {
        self.last_inode.store(last.min(i64::MAX as u64), Relaxed);
    }

    /// Tells the supervisor, if it has asked, that the policy has refused something.
    pub(crate) fn explain(&self, refusal: impl FnOnce() -> Refusal) {
        if self.config.explain {
            host_io().report(Report::Refused(refusal()));
        } else if self.config.explain_serious {
            let (refusal, mut explained) = (refusal(), self.explained.lock());
            if refusal.is_serious()
                && explained.len() < UNASKED_REFUSALS
                && explained.insert(refusal.clone())
            {
                drop(explained);
                host_io().report(Report::Refused(refusal));
            }
        }
    }
}
