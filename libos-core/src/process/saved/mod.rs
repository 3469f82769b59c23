//! Processes and threads in a checkpoint.

mod attributes;
mod launch;
mod saved_thread;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::attributes::Credentials;
use self::attributes::ThreadAttributes;
pub use self::launch::{RestoredThreads, SpaceThreads, launch};
pub use self::saved_thread::SavedThread;
use super::freezer::FreezeState;
use super::{CALLER, Event, Family, Freezer, Limit, Limits, MAX_PID, Pid, Resources, Status, Task};
use crate::abi::signal::{SigAction, SigInfo, SigSet, Signal};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Index, Loader, MALFORMED, Raw, Saver, at, require};
use crate::fs::saved::{Directories, Table as Descriptors};
use crate::memory::AddressSpace;
use crate::memory::saved::Space;
use crate::pal::Usage;
use crate::signal::{Actions, Pending, ThreadSignals};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::time::saved::Timers;

#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    first: Pid,
    last: Pid,
    wrapped: bool,
    processes: Vec<Process>,
    actions: Vec<Raw<[SigAction; 64]>>,
    filters: Vec<attributes::Filter>,
}

#[derive(Serialize, Deserialize)]
struct Process {
    pid: Pid,
    /// Its parent, its group and its session.
    related_ids: [Pid; 3],
    started: Duration,
    event: Option<Event>,
    exit_signal: Option<Signal>,
    parent_death_signal: Option<Signal>,
    usage: Usage,
    children_usage: Usage,
    actions: Index,
    pending: Vec<Raw<SigInfo>>,
    stopped: bool,
    limits: Raw<[Limit; 16]>,
    timers: Timers,
    has_executed: bool,
    adopts_orphans: bool,
    detached_from: Pid,
    dumpable: bool,
    personality: u32,
    oom_adjustment: i32,
    /// The leader comes first, even if it is dead.
    threads: Vec<Thread>,
}

#[derive(Serialize, Deserialize)]
struct Thread {
    tid: Pid,
    attributes: ThreadAttributes,
    mask: u64,
    pending: Vec<Raw<SigInfo>>,
    robust_list: u64,
    time: Duration,
    live: Option<LiveThread>,
}

#[derive(Serialize, Deserialize)]
struct LiveThread {
    space: Index,
    table: Index,
    directories: Index,
    saved_thread: SavedThread,
}

pub fn save(saver: &mut Saver<'_>, freezer: &Freezer) -> CheckpointResult {
    for process in &freezer.processes {
        let record = Process::save(saver, process)?;
        saver.snapshot.processes.processes.push(record);
    }
    let (kernel, record) = (&saver.task.kernel, &mut saver.snapshot.processes);
    let table = kernel.processes.lock();
    (record.first, record.last, record.wrapped) =
        (kernel.first.load(Relaxed), table.last, table.wrapped);
    if let (Some(_), [alone]) = (&saver.migrated, &mut record.processes[..]) {
        record.first = alone.pid;
        (alone.related_ids, alone.event, alone.parent_death_signal) = ([CALLER; 3], None, None);
        alone.stopped = false;
    }
    Ok(())
}

fn save_pending(pending: &Pending) -> Vec<Raw<SigInfo>> {
    pending.iter().copied().map(Raw).collect()
}

fn restore_pending(saved: &[Raw<SigInfo>]) -> Pending {
    saved.iter().map(|info| info.0).collect()
}

impl Process {
    fn save(saver: &mut Saver<'_>, process: &super::Process) -> CheckpointResult<Self> {
        let group = process.threads.lock();
        let (actions, pending) = (group.actions.clone(), save_pending(&group.pending));
        let others = group.members.values().filter(|thread| thread.tid() != process.pid);
        let threads: Vec<_> = group.leader.iter().chain(others).cloned().collect();
        let stopped = group.stopped;
        drop(group);
        let threads = threads.iter().map(|thread| Thread::save(saver, thread));
        let threads = threads.collect::<CheckpointResult<_>>()?;
        let copy = |_: &mut Saver<'_>| Ok(Raw(*actions.0.lock()));
        let (total, timers) = (process.processor_time(), Timers::save(process));
        let family = process.family.lock();
        Ok(Self {
            pid: process.pid,
            related_ids: [process.parent(), process.group(), process.session()],
            started: process.started.0,
            event: family.event,
            exit_signal: family.exit_signal,
            parent_death_signal: family.parent_death_signal,
            usage: Usage { user: total.saturating_sub(family.usage.system), ..family.usage },
            children_usage: family.children_usage,
            actions: saver.once(&actions, |it| &mut it.processes.actions, copy)?,
            pending,
            stopped,
            limits: Raw(*process.limits.0.lock()),
            timers,
            has_executed: process.has_executed.load(Relaxed),
            adopts_orphans: process.adopts_orphans.load(Relaxed),
            detached_from: process.detached_from.load(Relaxed),
            dumpable: process.dumpable.load(Relaxed),
            personality: process.personality.load(Relaxed),
            oom_adjustment: process.oom_adjustment.load(Relaxed),
            threads,
        })
    }

    /// With no thread yet.
    fn restore(&self, actions: &[Arc<Actions>]) -> Result<Arc<super::Process>> {
        let &Self { pid, related_ids, event, exit_signal, parent_death_signal, .. } = self;
        let (usage, children_usage) = (bounded(self.usage)?, bounded(self.children_usage)?);
        let mut limits = self.limits.0;
        let files = &mut limits[super::Resource::OpenFiles as usize];
        *files = Limit {
            soft: files.soft.min(Limits::MOST_FILES),
            hard: files.hard.min(Limits::MOST_FILES),
        };
        let children = [].into();
        let family =
            Family { children, event, exit_signal, parent_death_signal, usage, children_usage };
        let actions = at(actions, self.actions)?.clone();
        let process = super::Process {
            started: Instant(self.started),
            family: Mutex::new(family),
            has_executed: self.has_executed.into(),
            adopts_orphans: self.adopts_orphans.into(),
            detached_from: self.detached_from.into(),
            dumpable: self.dumpable.into(),
            personality: self.personality.into(),
            oom_adjustment: self.oom_adjustment.into(),
            ..super::Process::new(pid, related_ids, actions, Limits(Mutex::new(limits)))
        };
        let ending = process.status();
        require(ending.is_some() == self.threads.iter().all(|thread| thread.live.is_none()))?;
        let mut group = process.threads.lock();
        (group.pending, group.stopped) = (restore_pending(&self.pending), self.stopped);
        group.ending = ending;
        drop(group);
        Ok(Arc::new(process))
    }
}

/// Refuses times so long that their sums could overflow.
fn bounded(usage: Usage) -> Result<Usage> {
    require(usage.user.max(usage.system).as_secs() < 1 << 40).map(|()| usage)
}

impl Thread {
    fn save(saver: &mut Saver<'_>, thread: &Arc<super::Thread>) -> CheckpointResult<Self> {
        let live = thread.resources().map(|resources| LiveThread::save(saver, thread, &resources));
        let attributes = thread.attributes.lock().clone();
        let pending = save_pending(&thread.signals.pending.lock());
        Ok(Self {
            tid: thread.tid(),
            attributes: ThreadAttributes::save(saver, &attributes)?,
            mask: thread.signals.mask().0,
            pending,
            robust_list: thread.robust_list.load(Relaxed),
            time: thread.time.last(),
            live: live.transpose()?,
        })
    }

    fn restore(
        &self,
        process: &Arc<super::Process>,
        attributes: super::ThreadAttributes,
        resources: Resources,
    ) -> Arc<super::Thread> {
        let signals = ThreadSignals::with_mask(SigSet(self.mask) - SigSet::UNBLOCKABLE);
        *signals.pending.lock() = restore_pending(&self.pending);
        let thread = super::Thread::new(self.tid, process.clone(), signals, attributes, resources);
        thread.robust_list.store(self.robust_list, Relaxed);
        thread.time.continue_from(self.time);
        if self.live.is_none() {
            thread.exiting.store(true, Relaxed);
            thread.task_works.close();
            *thread.resources.lock() = None;
        }
        thread
    }
}

impl LiveThread {
    fn save(
        saver: &mut Saver<'_>,
        thread: &super::Thread,
        resources: &Resources,
    ) -> CheckpointResult<Self> {
        let saved_thread = match &*thread.freeze_state.lock() {
            FreezeState::Frozen(saved_thread) => SavedThread::clone(saved_thread),
            FreezeState::None | FreezeState::Requested => return Err(Errno::SRCH.into()),
        };
        let Resources { memory, files, directories } = resources;
        Ok(Self {
            space: saver.once(memory, |it| &mut it.spaces, |it| Space::save(it, memory, thread))?,
            table: saver.once(files, |it| &mut it.tables, |it| Ok(Descriptors::save(it, files)))?,
            directories: saver.once(
                directories,
                |it| &mut it.directories,
                |it| Directories::save(it, directories),
            )?,
            saved_thread,
        })
    }
}

/// Enters every process and thread in the table. Their resources are still empty.
pub fn restore(loader: &mut Loader<'_>) -> CheckpointResult<RestoredThreads> {
    let (task, snapshot) = (loader.task, loader.snapshot);
    let (kernel, saved) = (&task.kernel, &snapshot.processes);
    let actions: Vec<_> =
        saved.actions.iter().map(|it| Arc::new(Actions(Mutex::new(it.0)))).collect();
    let filters =
        saved.filters.iter().map(attributes::Filter::restore).collect::<Result<Vec<_>>>()?;
    let top = || Arc::new(Mutex::new(task.directories().lock().clone()));
    let mut restored = RestoredThreads {
        spaces: snapshot.spaces.iter().map(|_| Arc::new(AddressSpace::new(0, 0))).collect(),
        tables: snapshot.tables.iter().map(|_| Arc::default()).collect(),
        directories: snapshot.directories.iter().map(|_| top()).collect(),
        pending_threads: Vec::new(),
    };
    let mut table = kernel.processes.lock();
    for record in &saved.processes {
        let process = record.restore(&actions)?;
        require(record.threads.first().is_some_and(|leader| leader.tid == record.pid))?;
        require(table.processes.insert(record.pid, process.clone()).is_none())?;
        table.groups.insert((process.group(), record.pid));
        table.waitable.extend(record.event.map(|_| (process.parent(), record.pid)));
        for saved in &record.threads {
            require((CALLER + 1..MAX_PID).contains(&saved.tid))?;
            let resources = match &saved.live {
                Some(live) => restored.resources(live)?,
                None => task.resources.borrow().clone(),
            };
            let thread =
                saved.restore(&process, saved.attributes.restore(&filters)?, resources.clone());
            let mut group = process.threads.lock();
            group.leader.get_or_insert_with(|| thread.clone());
            if let Some(live) = &saved.live {
                require(table.threads.insert(saved.tid, thread.clone()).is_none())?;
                group.members.insert(saved.tid, thread.clone());
                restored.add(Task::new(kernel.clone(), thread, resources), live);
            }
        }
    }
    for child in table.processes.values() {
        if let Some(parent) = table.processes.get(&child.parent()) {
            // The chain of parents must have no cycle.
            require(parent.pid != child.pid && parent.started <= child.started)?;
            parent.family.lock().children.insert(child.pid, child.clone());
        }
    }
    require(table.processes.get(&saved.first).is_some_and(|first| first.status().is_none()))?;
    (table.last, table.wrapped) = (saved.last.clamp(0, MAX_PID - 1), saved.wrapped);
    let last_in_use = table.threads.keys().chain(table.processes.keys()).max().copied();
    table.wrapped |= last_in_use > Some(table.last);
    let most = kernel.config.policy.limits.processes;
    if most.is_some_and(|most| table.has_reached(most as usize + 1)) {
        let what = "it has more processes and threads than the policy allows";
        return Err(crate::pal::CheckpointError::of(what.into()));
    }
    drop(table);
    kernel.first.store(saved.first, Relaxed);
    for record in &saved.processes {
        record.timers.restore(kernel, &kernel.process(record.pid).map_err(|_| MALFORMED)?)?;
    }
    Ok(restored)
}

impl super::Process {
    /// Stands for a process that has been reaped, or is in another sandbox.
    pub fn departed(pid: Pid) -> Arc<Self> {
        let process = Self::new(pid, [CALLER; 3], Arc::default(), Limits::initial(0));
        process.family.lock().event = Some(Event::Ended(Status::Killed(Signal::KILL)));
        Arc::new(process)
    }
}
