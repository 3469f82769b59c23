//! Processes and threads.
//!
//! A [`Process`] and its [`Thread`]s are what other threads see. A [`Task`] is a thread as it sees
//! itself: it lives on the thread's own stack, and every system call starts from it.

pub mod bpf;
mod clone;
mod credentials;
mod embedded;
mod exit;
mod first;
mod freezer;
mod job;
mod limits;
mod migration;
mod pidfd;
mod privileges;
mod reap;
mod run;
pub mod saved;
mod scheduling;
mod seccomp;
mod shutdown;
mod table;
mod task;
mod task_work;
mod thread;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

pub use clone::{CloneArgs, CloneFlags};
pub use credentials::{Capability, Credentials, Ids, SecureBits};
pub use embedded::Embedded;
pub use freezer::Freezer;
pub use job::Jobs;
pub use limits::{Limit, Limits, Resource};
pub use pidfd::PidFd;
pub use privileges::IdChange;
pub use reap::{Children, WaitFlags};
pub use scheduling::{SchedParams, SchedPolicy, Scheduling};
pub use seccomp::verdict;
pub use shutdown::Shutdown;
pub use table::{MAX_PID, ProcessTable};
pub use task::Task;
pub use thread::{Resources, Thread, ThreadAttributes};

use crate::abi::signal::Signal;
use crate::pal::Usage;
use crate::signal::{Actions, Pending};
use crate::sync::Mutex;
use crate::time::{Instant, Timers};
use crate::wait::WaitQueue;

/// The number of a process, a thread, a process group or a session.
pub type Pid = i32;

/// The parent of orphans. It stands for the kernel, which reaps them, and is no process.
pub const INIT: Pid = 1;
/// The parent, group and session of the first process. It stands for whoever ran `clathra`.
pub const CALLER: Pid = 2;
/// The first process, unless one has come from another sandbox. The sandbox ends when it does.
pub const FIRST: Pid = 3;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Status {
    Exited(u8),
    Killed(Signal),
}

/// Something for a parent to learn from `wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Event {
    Ended(Status),
    Stopped(Signal),
    Continued,
}

/// A thread group, like Linux's `signal_struct`.
pub struct Process {
    pub pid: Pid,
    pub started: Instant,
    /// These three change only under the process table's lock.
    parent: AtomicI32,
    group: AtomicI32,
    session: AtomicI32,
    pub family: Mutex<Family>,
    pub threads: Mutex<ThreadGroup>,
    pub limits: Limits,
    pub timers: Timers,
    /// Notified when a child has an [`Event`].
    pub child_events: WaitQueue,
    /// Notified when a thread leaves, and when the process stops, continues, ends or is reaped.
    pub changes: WaitQueue,
    /// Notified when a signal becomes pending, for the process or for any of its threads.
    pub signal_arrivals: WaitQueue,
    /// Whether it has run `execve` since it was forked.
    pub has_executed: AtomicBool,
    /// Whether it is a `vfork` child whose parent is still waiting.
    borrowing: AtomicBool,
    /// Whether a [`Freezer`] has it.
    is_held: AtomicBool,
    /// Whether it is only the proxy for a process that has moved to another sandbox.
    pub has_moved: AtomicBool,
    /// `PR_SET_CHILD_SUBREAPER`
    pub adopts_orphans: AtomicBool,
    /// The session whose terminal it, or an ancestor, has given up with `TIOCNOTTY`; or 0.
    pub detached_from: AtomicI32,
    /// `PR_SET_DUMPABLE`
    pub dumpable: AtomicBool,
    /// `personality(2)`
    pub personality: AtomicU32,
    /// `/proc/PID/oom_score_adj`, which only reads back: no process is singled out for its memory.
    pub oom_adjustment: AtomicI32,
}

/// A process as its parent and children see it.
#[derive(Default)]
pub struct Family {
    pub children: BTreeMap<Pid, Arc<Process>>,
    /// What the parent has not yet collected. With [`Event::Ended`] the process is a zombie.
    pub event: Option<Event>,
    /// What the parent gets when this process ends.
    pub exit_signal: Option<Signal>,
    /// What this process gets when its parent ends.
    pub parent_death_signal: Option<Signal>,
    /// What it used, once it has ended.
    pub usage: Usage,
    /// What the children that it has waited for used.
    pub children_usage: Usage,
}

/// A process's threads, and the signal state that they share.
pub struct ThreadGroup {
    pub members: BTreeMap<Pid, Arc<Thread>>,
    /// The first thread, kept after its death and until the process is reaped.
    pub leader: Option<Arc<Thread>>,
    pub actions: Arc<Actions>,
    pub pending: Pending,
    pub stopped: bool,
    /// A stop signal has been taken, and no `SIGCONT` has come since.
    pub stop_taken: bool,
    /// Set once the whole process is on its way out.
    pub ending: Option<Status>,
}

impl Process {
    pub fn parent(&self) -> Pid {
        self.parent.load(Relaxed)
    }

    pub fn group(&self) -> Pid {
        self.group.load(Relaxed)
    }

    pub fn session(&self) -> Pid {
        self.session.load(Relaxed)
    }

    /// The soft limit on `resource`.
    pub fn limit(&self, resource: Resource) -> u64 {
        self.limits.get(resource).soft
    }

    pub fn all_threads(&self) -> Vec<Arc<Thread>> {
        self.threads.lock().members.values().cloned().collect()
    }

    /// The thread that speaks for the process: its leader if that lives, else any that does, else
    /// the dead leader. `None` once the process has been reaped.
    pub fn representative(&self) -> Option<Arc<Thread>> {
        let ThreadGroup { members, leader, .. } = &*self.threads.lock();
        members.get(&self.pid).or(members.values().next()).or(leader.as_ref()).cloned()
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<Status> {
        match self.family.lock().event {
            Some(Event::Ended(status)) => Some(status),
            _ => None,
        }
    }
}
