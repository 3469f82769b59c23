//! Exit, zombies and reparenting, like Linux's `kernel/exit.c`. A process ends with its last
//! thread.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general as linux;

use super::{CALLER, Event, INIT, Pid, Process, ProcessTable, Status, Task, Thread};
use crate::Kernel;
use crate::abi::signal::{ActionFlags, SigAction, SigInfo, SigSet, Signal};
use crate::futex::{self, Futex};
use crate::pal::{HostThread, Report, Usage, host_io, machine};

impl Task {
    /// Ends the calling thread, once its system call has unwound.
    pub fn exit_thread(&self, code: u8) {
        self.exit_code.set(code);
        self.thread.mark_exiting();
    }

    /// Tells those who wait on guest memory that the thread is done with it. Returns whether the
    /// address space has other users.
    pub(super) fn leave_memory(&self) -> bool {
        // The pointers are the guest's, and there is nobody left to tell if they are bad.
        let _ = self.abandon_robust_locks();
        machine().publish();
        let shared = self.memory().users.fetch_sub(1, SeqCst) > 1;
        let word = self.clear_on_exit.take();
        if shared && !word.is_null() && word.write(&0).is_ok() {
            let _ = Futex::new(self, word, false).map(|futex| futex.wake(1, futex::ANY));
        }
        if self.process.borrowing.swap(false, SeqCst) {
            self.process.changes.notify_all();
        }
        shared
    }

    pub(super) fn exit(self) {
        // The host accounts for an address space as a whole, so its last user is charged.
        let usage = if self.leave_memory() { Usage::default() } else { machine().usage(true) };
        let Self { kernel, thread, resources, exit_code, .. } = self;
        drop(resources);
        kernel.release_thread(&thread, Status::Exited(exit_code.get()), usage);
    }
}

impl Kernel {
    /// Cleans up after threads that the host has killed while they held no lock. Their processes
    /// end as if by `SIGKILL`.
    pub fn killed_by_host(&self, is_dead: impl Fn(&Arc<dyn HostThread>) -> bool) {
        let threads: Vec<_> = self.processes.lock().threads.values().cloned().collect();
        let (dead, living): (Vec<_>, Vec<_>) =
            threads.into_iter().partition(|thread| is_dead(&thread.host));
        for thread in dead {
            if let Some(files) = thread.resources().map(|resources| resources.files) {
                let mut others = living.iter().filter_map(|thread| thread.resources());
                if !others.any(|other| Arc::ptr_eq(&other.files, &files)) {
                    files.abandon();
                }
            }
            self.futexes.forget(&thread);
            self.end_killed_thread(&thread);
        }
    }

    /// Ends the process of a thread that will never run again.
    pub(super) fn end_killed_thread(&self, thread: &Arc<Thread>) {
        let status = Status::Killed(Signal::KILL);
        thread.process.threads.lock().end(status);
        thread.process.borrowing.store(false, SeqCst);
        self.release_thread(thread, status, Usage::default());
    }

    /// Removes a thread. If it was the last, its process ends, with `status` unless it has another.
    fn release_thread(&self, thread: &Arc<Thread>, status: Status, usage: Usage) {
        // Files close before anyone hears of the end, so that their other ends hear first.
        let resources = thread.resources.lock().take();
        drop(resources);
        thread.task_works.close();
        let process = &thread.process;
        let mut table = self.processes.lock();
        table.threads.remove(&thread.tid());
        table.retiring += 1;
        let mut family = process.family.lock();
        family.usage = family.usage + usage;
        drop(family);
        let mut group = process.threads.lock();
        group.members.remove(&thread.tid());
        group.retarget(!SigSet::EMPTY);
        let ended = group.members.is_empty().then(|| *group.ending.get_or_insert(status));
        drop((group, table));
        if let Some(status) = ended {
            self.end_process(process, status);
        }
        self.processes.lock().retiring -= 1;
        process.changes.notify_all();
    }

    fn end_process(&self, process: &Arc<Process>, status: Status) {
        let is_first = process.pid == self.first.load(Relaxed);
        if self.shutdown.process_ended(self, is_first.then_some(status)) {
            return;
        }
        process.timers.on_exit(self);
        self.system_v.sets.undo(process.pid);
        if process.session() == process.pid {
            self.session_ended(process.pid);
        }
        let mut table = self.processes.lock();
        let children = core::mem::take(&mut process.family.lock().children);
        // A process may hold its own group and its children's to the session, if they are not those
        // of their parents.
        let parent = table.processes.get(&process.parent()).cloned();
        let of_children = children.values().map(|child| child.group());
        let own =
            Some(process.group()).filter(|&own| parent.as_ref().is_none_or(|it| it.group() != own));
        let mut groups: Vec<Pid> =
            of_children.filter(|&group| group != process.group()).chain(own).collect();
        groups.sort_unstable();
        groups.dedup();
        groups.retain(|&group| {
            table.members(group).any(|member| member.threads.lock().stopped)
                && !table.is_orphaned(group)
        });

        let mut signals = Vec::new();
        let reaper = table.find_subreaper(process);
        for child in children.into_values() {
            child.parent.store(reaper.as_ref().map_or(INIT, |reaper| reaper.pid), Relaxed);
            if table.waitable.remove(&(process.pid, child.pid)) {
                table.waitable.insert((child.parent(), child.pid));
            }
            if let Some(reaper) = &reaper {
                reaper.family.lock().children.insert(child.pid, child.clone());
            }
            let mut family = child.family.lock();
            family.exit_signal = Some(Signal::CHLD);
            signals.extend(
                family
                    .parent_death_signal
                    .map(|signal| (child.clone(), SigInfo::from_kernel(signal))),
            );
            drop(family);
            signals.extend(child.status().and_then(|status| table.make_zombie(&child, status)));
        }
        signals.extend(table.make_zombie(process, status));
        groups.retain(|&group| table.is_orphaned(group));
        drop(table);

        for (target, info) in signals {
            self.notify(&target, info);
        }
        parent.iter().chain(&reaper).for_each(|parent| parent.child_events.notify_all());
        for group in groups {
            self.signal_group(group, Signal::HUP);
            self.signal_group(group, Signal::CONT);
        }
        if process.parent() == CALLER {
            self.jobs.ended(process, status.into());
        }
    }

    /// Tells a process's parent that it has stopped or continued.
    pub(crate) fn notify_parent(&self, process: &Arc<Process>, event: Event) {
        process.changes.notify_all();
        let mut table = self.processes.lock();
        let mut family = process.family.lock();
        let group = process.threads.lock();
        // A later change may have overtaken this one.
        if group.ending.is_some() || group.stopped != matches!(event, Event::Stopped(_)) {
            return;
        }
        family.event = Some(event);
        table.waitable.insert((process.parent(), process.pid));
        drop((group, family, table));
        if process.pid == self.first.load(Relaxed) && event != Event::Continued {
            host_io().report(Report::Stopped);
        }
        if let Ok(parent) = self.process(process.parent()) {
            if !parent.action(Signal::CHLD).has(ActionFlags::NOCLDSTOP) {
                self.notify(&parent, process.describe(Signal::CHLD, event));
            }
            parent.child_events.notify_all();
        }
    }
}

impl ProcessTable {
    /// The nearest ancestor that has set `PR_SET_CHILD_SUBREAPER`.
    fn find_subreaper(&self, process: &Process) -> Option<Arc<Process>> {
        let parent_of = |process: &Process| self.processes.get(&process.parent());
        let mut ancestors =
            core::iter::successors(parent_of(process), |process| parent_of(process));
        ancestors.find(|ancestor| ancestor.adopts_orphans.load(Relaxed)).cloned()
    }

    /// Makes a process a zombie, or reaps it if its parent will not. Returns the parent's signal.
    fn make_zombie(
        &mut self,
        process: &Arc<Process>,
        status: Status,
    ) -> Option<(Arc<Process>, SigInfo)> {
        let event = Event::Ended(status);
        let mut family = process.family.lock();
        family.event = Some(event);
        let signal = family.exit_signal;
        drop(family);
        self.waitable.insert((process.parent(), process.pid));
        let info = signal.map(|signal| process.describe(signal, event));
        let parent = self.processes.get(&process.parent()).cloned();
        let unwanted = parent.as_ref().is_none_or(|parent| {
            let action = parent.action(Signal::CHLD);
            signal == Some(Signal::CHLD)
                && (action.handler == SigAction::IGNORE || action.has(ActionFlags::NOCLDWAIT))
        });
        if unwanted {
            self.remove(process);
        }
        parent.zip(info)
    }

    /// Forgets a process that has no thread.
    pub(super) fn remove(&mut self, process: &Process) {
        if let Some(parent) = self.processes.get(&process.parent()) {
            parent.family.lock().children.remove(&process.pid);
        }
        self.processes.remove(&process.pid);
        self.groups.remove(&(process.group(), process.pid));
        self.waitable.remove(&(process.parent(), process.pid));
        process.threads.lock().leader = None;
    }
}

impl Process {
    /// The signal information that tells a parent of `event`.
    pub(super) fn describe(&self, signal: Signal, event: Event) -> SigInfo {
        let (code, status) = match event {
            Event::Ended(Status::Exited(code)) => (linux::CLD_EXITED, code.into()),
            Event::Ended(Status::Killed(signal)) => (linux::CLD_KILLED, signal.number()),
            Event::Stopped(signal) => (linux::CLD_STOPPED, signal.number()),
            Event::Continued => (linux::CLD_CONTINUED, Signal::CONT.number()),
        };
        let uid = self.representative().map_or(0, |thread| thread.credentials().uid.real);
        let mut info = SigInfo::from_process(signal, code as i32, self.pid, uid, status as u64);
        let Usage { user, system, .. } = self.family.lock().usage;
        info.fields[2..].copy_from_slice(&[user, system].map(crate::time::ticks));
        info
    }

    /// What the process has used so far. While it lives, others can learn only its processor time.
    pub fn usage(&self) -> Usage {
        let living = self.threads.lock().members.values().next().cloned();
        match living {
            Some(thread) => Usage { user: thread.host.space_time(), ..Usage::default() },
            None => self.family.lock().usage,
        }
    }
}
