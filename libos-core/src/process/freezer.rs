//! Freezes threads so that they can be saved, like Linux's `kernel/freezer.c`.
//!
//! The request reaches a thread as a signal would. Its call unwinds, it leaves a record of its
//! registers, and it runs nothing but task work until it is thawed. Its guest sees no more than
//! after `SIGSTOP` and `SIGCONT`.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use super::saved::SavedThread;
use super::{Process, Task, Thread};
use crate::abi::Errno;
use crate::checkpoint::CheckpointResult;
use crate::pal::{CheckpointError, machine};
use crate::signal::Interrupted;
use crate::time::Instant;

/// How long threads get to freeze.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Those that have not are asked again, after a pause that doubles from the first to the second.
const PAUSES: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(4)];

#[derive(Default)]
pub enum FreezeState {
    #[default]
    None,
    Requested,
    Frozen(Box<SavedThread>),
}

/// Processes whose threads are frozen until this is dropped.
pub struct Freezer {
    held: Vec<Arc<Process>>,
    /// All of them but those that have been reaped meanwhile.
    pub processes: Vec<Arc<Process>>,
}

impl Freezer {
    /// For a `task` that belongs to no process.
    pub fn of_sandbox(task: &Task) -> CheckpointResult<Self> {
        let mut freezer = Self { held: Vec::new(), processes: Vec::new() };
        let mut mine = BTreeSet::new();
        retry_until_frozen(task, || {
            if task.kernel.shutdown.has_begun() {
                return Err(CheckpointError::of("its first process has ended".into()));
            }
            let table = task.kernel.processes.lock();
            // A sandbox that has no process is still being restored.
            let is_settled = table.retiring == 0 && !table.processes.is_empty();
            freezer.processes = table.processes.values().cloned().collect();
            let threads: Vec<_> = table.threads.values().cloned().collect();
            drop(table);
            for process in &freezer.processes {
                if process.has_moved.load(SeqCst) && process.status().is_none() {
                    let pid = process.pid;
                    return Err(CheckpointError::of(format!(
                        "process {pid} is in a sandbox of its own"
                    )));
                }
                if !process.is_held.swap(true, SeqCst) {
                    freezer.held.push(process.clone());
                    mine.insert(Arc::as_ptr(process));
                }
            }
            let is_mine = |thread: &Thread| mine.contains(&Arc::as_ptr(&thread.process));
            let unfrozen =
                threads.iter().filter(|it| !(is_mine(it) && it.request_freeze())).count();
            // One that has frozen since may have started another, or ended one.
            let table = task.kernel.processes.lock();
            let is_same = table.threads.keys().copied().eq(threads.iter().map(|it| it.tid()))
                && table.processes.len() == freezer.processes.len()
                && table.retiring == 0;
            Ok(is_settled && unfrozen == 0 && is_same)
        })?;
        Ok(freezer)
    }

    /// For the process of `task`, which goes on from `saved_thread` when it is restored. If another
    /// has the process already, the call is to be made again.
    pub fn of_process(task: &Task, saved_thread: SavedThread) -> CheckpointResult<Self> {
        let process = &task.process;
        if process.is_held.swap(true, SeqCst) {
            machine().yield_now();
            return Err(Errno::RESTART_ALWAYS.into());
        }
        let freezer = Self { held: [process.clone()].into(), processes: [process.clone()].into() };
        *task.thread.freeze_state.lock() = FreezeState::Frozen(Box::new(saved_thread));
        retry_until_frozen(task, || {
            let threads = process.all_threads();
            let unfrozen = threads.iter().filter(|thread| !thread.request_freeze()).count();
            Ok(unfrozen == 0 && process.all_threads().len() == threads.len())
        })?;
        Ok(freezer)
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        for process in &self.held {
            process
                .all_threads()
                .iter()
                .for_each(|thread| *thread.freeze_state.lock() = FreezeState::None);
            process.is_held.store(false, SeqCst);
            process.changes.notify_all();
        }
    }
}

fn retry_until_frozen(
    task: &Task,
    mut all_are_frozen: impl FnMut() -> CheckpointResult<bool>,
) -> CheckpointResult {
    let (deadline, mut pause) = (Instant::now() + TIMEOUT, PAUSES[0]);
    while !all_are_frozen()? {
        if deadline.remaining().is_zero() || task.thread.is_exiting() {
            let what = Some("a thread does not come to rest".into());
            return Err(CheckpointError { what, error: Some(Errno::BUSY) });
        }
        task.thread.task_works.run();
        task.thread.host.park(&mut [], Some(pause));
        pause = PAUSES[1].min(pause * 2);
    }
    Ok(())
}

impl Thread {
    /// Returns whether it is frozen already.
    fn request_freeze(&self) -> bool {
        let mut state = self.freeze_state.lock();
        if matches!(*state, FreezeState::Frozen(_)) {
            return !self.is_exiting();
        }
        *state = FreezeState::Requested;
        drop(state);
        self.alert();
        false
    }
}

impl Task {
    /// Whether the thread has been asked to freeze, and can. It cannot while a parent waits in
    /// `vfork`, nor in the vDSO, which is the host's code.
    pub fn must_freeze(&self) -> bool {
        let is_in_guest = || {
            let context = self.context.try_borrow();
            context.is_ok_and(|context| context.registers.rip < machine().guest_range().end)
        };
        matches!(*self.thread.freeze_state.lock(), FreezeState::Requested)
            && !self.process.borrowing.load(SeqCst)
            && is_in_guest()
    }

    pub fn freeze_self(&self, call: Option<Interrupted>) {
        let saved_thread = Box::new(SavedThread::of(self, call));
        if let asked @ FreezeState::Requested = &mut *self.thread.freeze_state.lock() {
            *asked = FreezeState::Frozen(saved_thread);
        }
        let is_free = || !matches!(*self.thread.freeze_state.lock(), FreezeState::Frozen(_));
        self.wait_unless_killed(&self.process.changes, is_free);
    }
}
