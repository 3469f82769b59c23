//! A thread as other threads see it: the shared part of Linux's `task_struct`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use super::freezer::FreezeState;
use super::seccomp::Seccomp;
use super::task_work::TaskWorkQueue;
use super::{Credentials, Pid, Process, Scheduling};
use crate::fs::{Directories, FdTable};
use crate::memory::AddressSpace;
use crate::pal::HostThread;
use crate::signal::ThreadSignals;
use crate::sync::Mutex;
use crate::time::ThreadTime;

/// What a thread may share with others, by the flags of `clone`.
#[derive(Clone)]
pub struct Resources {
    pub memory: Arc<AddressSpace>,
    pub files: Arc<FdTable>,
    pub directories: Arc<Mutex<Directories>>,
}

/// What a new thread takes over from the one that makes it, as a copy.
#[derive(Clone)]
pub struct ThreadAttributes {
    pub credentials: Arc<Credentials>,
    /// `comm`: at most 15 bytes.
    pub name: Vec<u8>,
    /// A child takes [`Scheduling::for_child`].
    pub scheduling: Scheduling,
    pub seccomp: Seccomp,
}

impl ThreadAttributes {
    /// Those of a thread that no other has made.
    pub(super) fn new(credentials: Credentials) -> Self {
        let (name, scheduling, seccomp) = Default::default();
        Self { credentials: Arc::new(credentials), name, scheduling, seccomp }
    }
}

/// What other threads can see of a thread.
pub struct Thread {
    /// Changes when a thread other than the leader runs `execve`.
    pub(super) tid: AtomicI32,
    pub process: Arc<Process>,
    pub host: Arc<dyn HostThread>,
    pub signals: ThreadSignals,
    pub time: ThreadTime,
    pub task_works: TaskWorkQueue,
    pub(super) freeze_state: Mutex<FreezeState>,
    /// Only the thread itself changes its credentials, through [`super::Task`].
    pub attributes: Mutex<ThreadAttributes>,
    /// Whether its calls must pass [`ThreadAttributes::seccomp`].
    pub filtered: AtomicBool,
    /// Whether it is in a wait.
    pub sleeping: AtomicBool,
    /// The address of its list of robust futexes, or 0.
    pub robust_list: AtomicU64,
    /// A copy of the task's, for other threads; `None` once the thread has ended.
    pub(super) resources: Mutex<Option<Resources>>,
    /// Linux's `TIF_SIGPENDING`: there may be a signal to take, or a stop or an exit to join.
    attention: AtomicBool,
    /// It must exit at its next safe point.
    pub(super) exiting: AtomicBool,
}

impl Thread {
    pub(super) fn new(
        tid: Pid,
        process: Arc<Process>,
        signals: ThreadSignals,
        attributes: ThreadAttributes,
        resources: Resources,
    ) -> Arc<Self> {
        Arc::new(Self {
            tid: tid.into(),
            process,
            host: crate::pal::machine().new_thread(),
            signals,
            time: ThreadTime::default(),
            task_works: TaskWorkQueue::default(),
            freeze_state: Mutex::default(),
            filtered: (attributes.seccomp.mode() != 0).into(),
            attributes: Mutex::new(attributes),
            sleeping: false.into(),
            robust_list: 0.into(),
            resources: Mutex::new(Some(resources)),
            attention: true.into(),
            exiting: false.into(),
        })
    }

    pub fn tid(&self) -> Pid {
        self.tid.load(Relaxed)
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.attributes.lock().credentials.clone()
    }

    /// `None` once the thread has ended.
    pub fn resources(&self) -> Option<Resources> {
        self.resources.lock().clone()
    }

    pub fn is_exiting(&self) -> bool {
        self.exiting.load(SeqCst)
    }

    pub fn needs_attention(&self) -> bool {
        self.attention.load(SeqCst)
    }

    pub fn set_attention(&self, needed: bool) {
        self.attention.store(needed, SeqCst);
    }

    /// Runs `park` on the thread itself. A memory barrier follows, which `membarrier` relies on.
    pub fn asleep<T>(&self, park: impl FnOnce() -> T) -> T {
        self.sleeping.store(true, Relaxed);
        let outcome = park();
        self.sleeping.store(false, SeqCst);
        outcome
    }

    /// Ends the thread's wait. It counts as running from now on, and not only once it does.
    pub fn wake(&self) {
        self.sleeping.store(false, Relaxed);
        self.host.wake();
    }

    /// Makes the thread look at its signals soon, wherever it is.
    pub fn alert(&self) {
        self.set_attention(true);
        self.sleeping.store(false, Relaxed);
        self.host.interrupt();
    }

    /// Makes the thread exit at its next safe point.
    pub fn mark_exiting(&self) {
        self.exiting.store(true, SeqCst);
        self.alert();
    }
}
