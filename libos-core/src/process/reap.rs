//! Waiting for children and reaping zombies, like Linux's `do_wait`.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;

use super::{Event, Pid, Process, Task};
use crate::abi::signal::{SigInfo, Signal};
use crate::abi::{Errno, Result};
use crate::pal::Usage;

bitflags::bitflags! {
    /// The options of `waitid`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct WaitFlags: u32 {
        const NOHANG = linux::WNOHANG;
        const STOPPED = linux::WSTOPPED;
        const EXITED = linux::WEXITED;
        const CONTINUED = linux::WCONTINUED;
        const NOWAIT = linux::WNOWAIT;
        const NOTHREAD = linux::__WNOTHREAD;
        const ALL = linux::__WALL;
        const CLONE = linux::__WCLONE;
    }
}

/// Which children a wait is for.
#[derive(Clone, Copy)]
pub enum Children {
    Any,
    Only(Pid),
    Group(Pid),
}

/// What a wait found.
pub struct Waited {
    pub pid: Pid,
    pub event: Event,
    pub info: SigInfo,
    /// That of the child and of the children that it waited for.
    pub usage: Usage,
}

impl Task {
    /// Waits for a child to change state. With `NOHANG`, `None` if there is none yet.
    pub fn wait_for_child(&self, which: Children, flags: WaitFlags) -> Result<Option<Waited>> {
        self.wait_until(&self.process.child_events, None, || match self.collect(which, flags) {
            Ok(None) if !flags.contains(WaitFlags::NOHANG) => None,
            outcome => Some(outcome),
        })?
    }

    fn collect(&self, which: Children, flags: WaitFlags) -> Result<Option<Waited>> {
        // Only under the table's lock are a parent's family and its child's locked together.
        let mut table = self.kernel.processes.lock();
        let family = self.process.family.lock();
        let range = if let Children::Only(pid) = which { pid..=pid } else { 0..=Pid::MAX };
        let eligible = |child: &&Arc<Process>| {
            let is_clone = child.family.lock().exit_signal != Some(Signal::CHLD);
            !matches!(which, Children::Group(group) if child.group() != group)
                && (flags.contains(WaitFlags::ALL) || is_clone == flags.contains(WaitFlags::CLONE))
        };
        family.children.range(range.clone()).map(|it| it.1).find(eligible).ok_or(Errno::CHILD)?;
        let event_of = |child: &Arc<Process>| Some((child.clone(), child.take_event(flags)?));
        let found = table.waitable(self.process.pid, range).filter(eligible).find_map(event_of);
        let Some((child, event)) = found else { return Ok(None) };
        if child.family.lock().event.is_none() {
            table.waitable.remove(&(self.process.pid, child.pid));
        }
        drop(family);

        let info = child.describe(Signal::CHLD, event);
        let usage = child.usage();
        let usage = usage + child.family.lock().children_usage;
        if matches!(event, Event::Ended(_)) && !flags.contains(WaitFlags::NOWAIT) {
            table.remove(&child);
            drop(table);
            let mut family = self.process.family.lock();
            family.children_usage = family.children_usage + usage;
        }
        Ok(Some(Waited { pid: child.pid, event, info, usage }))
    }
}

impl Process {
    /// The event that has not been collected, if `flags` ask for its kind. An end stays on record.
    fn take_event(&self, flags: WaitFlags) -> Option<Event> {
        let mut family = self.family.lock();
        let event = family.event?;
        let kind = match event {
            Event::Ended(_) => WaitFlags::EXITED,
            Event::Stopped(_) => WaitFlags::STOPPED,
            Event::Continued => WaitFlags::CONTINUED,
        };
        if flags.contains(kind) && kind != WaitFlags::EXITED && !flags.contains(WaitFlags::NOWAIT) {
            family.event = None;
        }
        flags.contains(kind).then_some(event)
    }
}
