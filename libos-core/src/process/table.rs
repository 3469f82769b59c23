//! The PID table, like Linux's `kernel/pid.c`: every process and thread of a sandbox, by number.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

use super::{CALLER, Credentials, INIT, Pid, Process, Thread, ThreadAttributes};
use crate::Kernel;
use crate::abi::{Errno, Result};
use crate::policy::User;

/// `/proc/sys/kernel/pid_max`
pub const MAX_PID: Pid = 1 << 22;

/// The PID table. Its lock, `Kernel::processes`, is like Linux's `tasklist_lock`.
#[derive(Default)]
pub struct ProcessTable {
    /// Zombies too.
    pub processes: BTreeMap<Pid, Arc<Process>>,
    /// The living.
    pub threads: BTreeMap<Pid, Arc<Thread>>,
    /// Each process, after its group.
    pub(super) groups: BTreeSet<(Pid, Pid)>,
    /// Each process that has an event to collect, after its parent.
    pub(super) waitable: BTreeSet<(Pid, Pid)>,
    /// The number that was given out most recently.
    pub last: Pid,
    /// Until the numbers have wrapped round, none can be in use as a group or a session.
    pub(super) wrapped: bool,
    /// How many threads have left the table, and are still telling others of that.
    pub(super) retiring: usize,
    /// The part of the limit on processes that has gone to other sandboxes.
    pub lent: usize,
}

impl ProcessTable {
    /// A number that nothing has.
    pub(super) fn allocate(&mut self) -> Pid {
        loop {
            self.wrapped |= self.last == MAX_PID - 1;
            let pid = (self.last % (MAX_PID - 1)).max(CALLER) + 1;
            self.last = pid;
            let uses = |process: &Arc<Process>| {
                [process.pid, process.group(), process.session()].contains(&pid)
            };
            if !self.wrapped
                || !(self.threads.contains_key(&pid) || self.processes.values().any(uses))
            {
                return pid;
            }
        }
    }

    /// Whether `most` numbers are taken: by threads, and by leaders that have not been reaped.
    pub(super) fn has_reached(&self, most: usize) -> bool {
        let most = most.saturating_sub(self.lent);
        let dead = || self.processes.keys().filter(|pid| !self.threads.contains_key(pid)).count();
        self.threads.len() + self.processes.len() >= most && self.threads.len() + dead() >= most
    }

    pub fn members(&self, group: Pid) -> impl Iterator<Item = &Arc<Process>> {
        self.groups.range((group, 0)..=(group, Pid::MAX)).map(|(_, pid)| &self.processes[pid])
    }

    /// Those of a parent's children, among `pids`, that have an event to collect.
    pub(super) fn waitable(
        &self,
        parent: Pid,
        pids: RangeInclusive<Pid>,
    ) -> impl Iterator<Item = &Arc<Process>> {
        let entries = self.waitable.range((parent, *pids.start())..=(parent, *pids.end()));
        entries.map(|(_, pid)| &self.processes[pid])
    }

    fn move_to_group(&mut self, process: &Process, group: Pid) {
        self.groups.remove(&(process.group.swap(group, Relaxed), process.pid));
        self.groups.insert((group, process.pid));
    }

    /// The session that a process group is in, if the group exists.
    pub fn session_of(&self, group: Pid) -> Option<Pid> {
        if group == CALLER { Some(CALLER) } else { Some(self.members(group).next()?.session()) }
    }

    /// Whether no member of `group` has a parent that could continue it after a stop: one in
    /// another group of the same session.
    pub fn is_orphaned(&self, group: Pid) -> bool {
        let has_outside_parent = |member: &Arc<Process>| match self.processes.get(&member.parent())
        {
            Some(parent) => parent.group() != group && parent.session() == member.session(),
            None => member.parent() == CALLER && member.session() == CALLER,
        };
        group != CALLER
            && !self
                .members(group)
                .filter(|member| member.status().is_none())
                .any(has_outside_parent)
    }

    /// `setpgid(2)`, for `caller`.
    pub fn set_group(&mut self, caller: &Process, pid: Pid, group: Pid) -> Result {
        let process = self.processes.get(&pid).ok_or(Errno::SRCH)?.clone();
        if pid != caller.pid {
            if process.parent() != caller.pid {
                return Err(Errno::SRCH);
            }
            if process.session() != caller.session() {
                return Err(Errno::PERM);
            }
            if process.has_executed.load(Relaxed) {
                return Err(Errno::ACCES);
            }
        }
        let joinable = group == pid || self.session_of(group) == Some(caller.session());
        if process.session() == pid || !joinable {
            return Err(Errno::PERM);
        }
        self.move_to_group(&process, group);
        Ok(())
    }

    /// `setsid(2)`
    pub fn start_session(&mut self, process: &Process) -> Result {
        if self.members(process.pid).next().is_some() {
            return Err(Errno::PERM);
        }
        self.move_to_group(process, process.pid);
        process.session.store(process.pid, Relaxed);
        Ok(())
    }
}

impl Kernel {
    pub(crate) fn process(&self, pid: Pid) -> Result<Arc<Process>> {
        self.processes.lock().processes.get(&pid).cloned().ok_or(Errno::SRCH)
    }

    /// The living thread `tid`, or the dead leader of a process that has not been reaped.
    /// [`INIT`] and [`CALLER`] exist, but nobody may act on them.
    pub(crate) fn thread(&self, tid: Pid) -> Result<Arc<Thread>> {
        if matches!(tid, INIT | CALLER) {
            return Err(Errno::PERM);
        }
        let table = self.processes.lock();
        let leader = || table.processes.get(&tid)?.threads.lock().leader.clone();
        table.threads.get(&tid).cloned().or_else(leader).ok_or(Errno::SRCH)
    }

    /// What anyone may learn of `tid`. [`INIT`] and [`CALLER`] pass for processes of root's.
    pub(crate) fn attributes(&self, tid: Pid) -> Result<ThreadAttributes> {
        match tid {
            INIT | CALLER => Ok(ThreadAttributes::new(Credentials::of(User { uid: 0, gid: 0 }))),
            _ => Ok(self.thread(tid)?.attributes.lock().clone()),
        }
    }

    pub(crate) fn all_processes(&self) -> Vec<Arc<Process>> {
        self.processes.lock().processes.values().cloned().collect()
    }
}
