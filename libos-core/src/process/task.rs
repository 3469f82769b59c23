//! The running thread, like Linux's `current`: the part of a `task_struct` that only the thread
//! itself uses.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::Relaxed;

use super::{Capability, Credentials, Ids, Pid, Process, Resources, Thread};
use crate::Kernel;
use crate::abi::context::Context;
use crate::abi::signal::{SigSet, SigStack};
use crate::abi::{Errno, Result};
use crate::exec::Executable;
use crate::fs::{Directories, FdCache, FdTable};
use crate::guest::Ptr;
use crate::memory::AddressSpace;
use crate::pal::Fault;
use crate::sync::Mutex;
use crate::time::Instant;

/// The running thread's own state. Every system call starts from it.
pub struct Task {
    pub kernel: Arc<Kernel>,
    pub process: Arc<Process>,
    pub thread: Arc<Thread>,
    /// The guest's registers.
    pub context: RefCell<Context>,
    pub resources: RefCell<Resources>,
    pub fd_cache: FdCache,
    credentials: RefCell<Arc<Credentials>>,
    /// The restart record of the call in progress: see [`Task::deadline`].
    pub restart_deadline: Cell<Option<Instant>>,
    /// The signal mask to put back when the call in progress is over.
    pub saved_mask: Cell<Option<SigSet>>,
    pub signal_stack: Cell<SigStack>,
    /// The word to clear and wake when the thread leaves its address space.
    pub clear_on_exit: Cell<Ptr<u32>>,
    /// The last processor exception, which signal frames describe.
    pub fault: Cell<Option<Fault>>,
    /// What `exit` was given.
    pub(super) exit_code: Cell<u8>,
    /// The program that `execve` has accepted, to be loaded once the call has unwound.
    pub next_program: Cell<Option<Box<Executable>>>,
}

impl Task {
    pub(super) fn new(kernel: Arc<Kernel>, thread: Arc<Thread>, resources: Resources) -> Self {
        Self {
            kernel,
            process: thread.process.clone(),
            context: RefCell::default(),
            resources: resources.into(),
            fd_cache: FdCache::default(),
            credentials: thread.credentials().into(),
            restart_deadline: Cell::default(),
            saved_mask: Cell::default(),
            signal_stack: Cell::default(),
            clear_on_exit: Cell::default(),
            fault: Cell::default(),
            exit_code: Cell::default(),
            next_program: Cell::default(),
            thread,
        }
    }

    pub fn tid(&self) -> Pid {
        self.thread.tid()
    }

    pub fn files(&self) -> Arc<FdTable> {
        self.resources.borrow().files.clone()
    }

    pub fn directories(&self) -> Arc<Mutex<Directories>> {
        self.resources.borrow().directories.clone()
    }

    pub fn memory(&self) -> Arc<AddressSpace> {
        self.resources.borrow().memory.clone()
    }

    /// Swaps some of the thread's resources for others.
    pub fn change_resources(&self, change: impl FnOnce(&mut Resources)) {
        let mut resources = self.resources.borrow().clone();
        change(&mut resources);
        self.fd_cache.clear();
        let published = self.thread.resources.lock().replace(resources.clone());
        drop((published, self.resources.replace(resources)));
    }

    pub fn shares_files(&self) -> bool {
        // One reference is the task's, and one the thread's.
        Arc::strong_count(&self.resources.borrow().files) > 2
    }

    /// Gives the thread a descriptor table of its own, if it shares one.
    pub fn unshare_files(&self) {
        if self.shares_files() {
            self.change_resources(|resources| resources.files = Arc::new(resources.files.copy()));
        }
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.credentials.borrow().clone()
    }

    /// Whether this thread may look into another, as a debugger would.
    pub fn may_inspect(&self, other: &Thread) -> Result {
        let (me, them) = (self.credentials(), other.credentials());
        let same = |mine: Ids, theirs: Ids| {
            [theirs.real, theirs.effective, theirs.saved] == [mine.real; 3]
        };
        let allowed = Arc::ptr_eq(&self.process, &other.process)
            || me.has(Capability::SYS_PTRACE)
            || (same(me.uid, them.uid)
                && same(me.gid, them.gid)
                && other.process.dumpable.load(Relaxed));
        if allowed { Ok(()) } else { Err(Errno::PERM) }
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        let credentials = Arc::new(credentials);
        self.thread.attributes.lock().credentials = credentials.clone();
        self.credentials.replace(credentials);
    }
}
