//! System V semaphore sets, like Linux's `ipc/sem.c`.
//!
//! Whoever changes a value also performs the operations that were waiting for it. So waiters are
//! served in order, and one that waits for zero sees even a zero that does not last.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::registry::State;
use super::{Kind, Object, Registry, now};
use crate::abi::fs::Access;
use crate::abi::ipc::{GetFlags, Operation, SetStatus};
use crate::abi::{Errno, Result};
use crate::process::{Pid, Task, Thread};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::unless_handled;

#[derive(Default)]
pub struct Set {
    pub(super) semaphores: Vec<Semaphore>,
    /// What to add to a semaphore when a process ends, by that process and the index. None is zero.
    pub(super) adjustments: BTreeMap<(Pid, u16), i16>,
    /// In order of arrival, each with the operation that holds it up.
    waiting: Vec<(Arc<Request>, Operation)>,
    pub(super) operated: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    pub value: u16,
    pub last_user: Pid,
}

/// One call of `semop` that has to wait.
struct Request {
    operations: Vec<Operation>,
    thread: Arc<Thread>,
    /// Set under the set's lock, as the request leaves the queue.
    outcome: Mutex<Option<Result>>,
}

/// Why operations were not performed.
enum Blocker {
    Blocked(Operation),
    Failed(Errno),
}

impl Kind for Set {
    const MOST: u32 = 32000;

    fn remove(state: &mut State<Self>) -> bool {
        state.body.waiting.drain(..).for_each(|(request, _)| request.finish(Err(Errno::IDRM)));
        true
    }
}

impl Request {
    fn finish(&self, outcome: Result) {
        *self.outcome.lock() = Some(outcome);
        self.thread.host.wake();
    }
}

impl Set {
    /// `SEMMSL`
    pub const SIZE: u32 = 32000;
    /// `SEMOPM`
    pub const OPERATIONS: u32 = 500;
    /// `SEMVMX`
    pub const VALUE: u16 = i16::MAX as u16;

    /// Performs all of `operations`, whose indexes are in range, or none.
    fn perform(&mut self, pid: Pid, operations: &[Operation]) -> Result<(), Blocker> {
        for (done, &operation) in operations.iter().enumerate() {
            if let Err(blocker) = self.check(pid, operation) {
                operations[..done].iter().rev().for_each(|&earlier| self.apply(pid, earlier, -1));
                return Err(blocker);
            }
            self.apply(pid, operation, 1);
        }
        for operation in operations {
            self.semaphores[usize::from(operation.index)].last_user = pid;
        }
        self.operated = now();
        Ok(())
    }

    fn check(&self, pid: Pid, operation: Operation) -> Result<(), Blocker> {
        let old = self.semaphores[usize::from(operation.index)].value;
        let new = i32::from(old) + i32::from(operation.change);
        if new < 0 || operation.change == 0 && old != 0 {
            let refused = Blocker::Failed(Errno::AGAIN);
            return Err(if operation.waits() { Blocker::Blocked(operation) } else { refused });
        }
        let adjustment = || self.adjustments.get(&(pid, operation.index)).copied().unwrap_or(0);
        if new > Self::VALUE.into()
            || operation.is_undone() && adjustment().checked_sub(operation.change).is_none()
        {
            return Err(Blocker::Failed(Errno::RANGE));
        }
        Ok(())
    }

    /// Makes a change that has been checked; or with a `direction` of -1, takes it back.
    fn apply(&mut self, pid: Pid, operation: Operation, direction: i16) {
        let (key, change) = ((pid, operation.index), operation.change * direction);
        let value = &mut self.semaphores[usize::from(operation.index)].value;
        *value = value.wrapping_add_signed(change);
        if operation.is_undone() {
            let adjustment = self.adjustments.remove(&key).unwrap_or(0) - change;
            self.adjustments.extend((adjustment != 0).then_some((key, adjustment)));
        }
    }

    /// Performs each waiting request that now can be.
    fn serve(&mut self) {
        let mut next = 0;
        while let Some((request, _)) = self.waiting.get(next).cloned() {
            let outcome = match self.perform(request.thread.process.pid, &request.operations) {
                Ok(()) => Ok(()),
                Err(Blocker::Failed(error)) => Err(error),
                Err(Blocker::Blocked(operation)) => {
                    self.waiting[next].1 = operation;
                    next += 1;
                    continue;
                }
            };
            self.waiting.remove(next);
            request.finish(outcome);
            // Its changes may have freed those before it.
            next = 0;
        }
    }
}

impl Registry<Set> {
    /// `semget(2)`
    pub fn open_set(&self, task: &Task, key: i32, count: u32, flags: GetFlags) -> Result<i32> {
        if count > Set::SIZE {
            return Err(Errno::INVAL);
        }
        let count = count as usize;
        let make = || {
            if count == 0 {
                return Err(Errno::INVAL);
            }
            let mut semaphores = Vec::new();
            semaphores.try_reserve_exact(count).map_err(|_| Errno::NOMEM)?;
            semaphores.resize(count, Semaphore::default());
            Ok(Set { semaphores, ..Set::default() })
        };
        self.open(task, (key, flags), |set| count <= set.semaphores.len(), make)
    }

    /// Undoes what a process that has ended did with `SEM_UNDO`.
    pub fn undo(&self, pid: Pid) {
        for object in self.all() {
            let Ok(mut state) = object.lock() else { continue };
            let set = &mut state.body;
            // A thread that the host killed has not withdrawn its request.
            set.waiting.retain(|(request, _)| request.thread.process.pid != pid);
            let own = set.adjustments.extract_if((pid, 0)..=(pid, u16::MAX), |_, _| true);
            for ((_, index), adjustment) in own {
                let semaphore = &mut set.semaphores[usize::from(index)];
                let value = semaphore.value.saturating_add_signed(adjustment).min(Set::VALUE);
                *semaphore = Semaphore { value, last_user: pid };
            }
            set.serve();
        }
    }
}

impl Object<Set> {
    pub fn status(&self) -> Result<SetStatus> {
        let state = self.lock()?;
        Ok(SetStatus {
            permissions: state.permissions,
            changed: state.changed,
            operated: state.body.operated,
            count: state.body.semaphores.len() as u64,
            ..SetStatus::default()
        })
    }

    pub fn values(&self, task: &Task) -> Result<Vec<u16>> {
        let state = self.lock_for(task, Access::READ)?;
        Ok(state.body.semaphores.iter().map(|semaphore| semaphore.value).collect())
    }

    pub fn semaphore(&self, task: &Task, index: usize) -> Result<Semaphore> {
        self.lock_for(task, Access::READ)?.body.semaphores.get(index).copied().ok_or(Errno::INVAL)
    }

    /// How many threads wait for a semaphore to be zero, or else for it to rise.
    pub fn waiters(&self, task: &Task, index: usize, for_zero: bool) -> Result<usize> {
        self.semaphore(task, index)?;
        let state = self.lock()?;
        let blocking = state.body.waiting.iter().map(|(_, operation)| operation);
        Ok(blocking.filter(|it| (it.index.into(), it.change == 0) == (index, for_zero)).count())
    }

    /// Sets the semaphores from `first` on, and forgets every process's adjustments to them.
    pub fn set_values(&self, task: &Task, first: usize, values: &[u16]) -> Result {
        let mut state = self.lock_for(task, Access::WRITE)?;
        if values.iter().any(|&value| value > Set::VALUE) {
            return Err(Errno::RANGE);
        }
        let (set, range) = (&mut state.body, first..first + values.len());
        let chosen = set.semaphores.get_mut(range.clone()).ok_or(Errno::INVAL)?;
        for (semaphore, &value) in chosen.iter_mut().zip(values) {
            *semaphore = Semaphore { value, last_user: task.process.pid };
        }
        set.adjustments.retain(|&(_, index), _| !range.contains(&index.into()));
        set.serve();
        state.changed = now();
        Ok(())
    }

    /// `semtimedop(2)`
    pub fn operate(
        &self,
        task: &Task,
        operations: Vec<Operation>,
        deadline: Option<Instant>,
    ) -> Result {
        let alters = operations.iter().any(|operation| operation.change != 0);
        let mut state = self.lock_for(task, if alters { Access::WRITE } else { Access::READ })?;
        let set = &mut state.body;
        if operations.iter().any(|operation| usize::from(operation.index) >= set.semaphores.len()) {
            return Err(Errno::FBIG);
        }
        let blocking = match set.perform(task.process.pid, &operations) {
            Ok(()) => {
                set.serve();
                return Ok(());
            }
            Err(Blocker::Failed(error)) => return Err(error),
            Err(Blocker::Blocked(operation)) => operation,
        };
        let thread = task.thread.clone();
        let request = Arc::new(Request { operations, thread, outcome: Mutex::new(None) });
        set.waiting.push((request.clone(), blocking));
        drop(state);
        self.await_outcome(task, &request, deadline)
    }

    fn await_outcome(
        &self,
        task: &Task,
        request: &Arc<Request>,
        deadline: Option<Instant>,
    ) -> Result {
        let error = loop {
            if let Some(outcome) = *request.outcome.lock() {
                return outcome;
            }
            if let Err(error) = task.park(&mut [], deadline) {
                break if error == Errno::TIMEDOUT { Errno::AGAIN } else { unless_handled(error) };
            }
        };
        if let Ok(mut state) = self.lock() {
            state.body.waiting.retain(|(other, _)| !Arc::ptr_eq(other, request));
        }
        // It may have been served just before it was withdrawn.
        request.outcome.lock().unwrap_or(Err(error))
    }
}
