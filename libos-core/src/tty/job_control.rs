//! Job control, like Linux's `drivers/tty/tty_jobctrl.c`: which session a terminal belongs to, and
//! which group is in its foreground.

use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use super::{Terminal, Terminals};
use crate::Kernel;
use crate::abi::signal::{SigInfo, Signal};
use crate::abi::terminal::LocalModes;
use crate::abi::{Errno, Result};
use crate::process::{CALLER, Capability, Pid, Process, Task};

pub(super) struct Session {
    /// `None` after a hang-up, of which the foreground hears only when the leader exits.
    pub(super) terminal: Option<Arc<dyn Terminal>>,
    pub(super) foreground: Pid,
}

/// A terminal, and the session that it controls.
pub struct Control {
    pub terminal: Arc<dyn Terminal>,
    pub session: Pid,
    pub foreground: Pid,
}

impl Session {
    /// A session whose leader's group is in the foreground of `terminal`.
    pub fn on(terminal: Arc<dyn Terminal>, foreground: Pid) -> Self {
        Self { terminal: Some(terminal), foreground }
    }

    fn is_on(&self, terminal: &dyn Terminal) -> bool {
        self.terminal.as_ref().is_some_and(|own| ptr::addr_eq(&**own, terminal))
    }

    fn control(&self, session: Pid) -> Option<Control> {
        Some(Control { terminal: self.terminal.clone()?, session, foreground: self.foreground })
    }
}

impl Terminals {
    /// The controlling terminal of `process`.
    pub fn controlling(&self, process: &Process) -> Option<Control> {
        let session = process.session();
        if process.detached_from.load(Relaxed) == session {
            return None;
        }
        self.sessions.lock().get(&session)?.control(session)
    }

    /// The session that `terminal` controls.
    pub(super) fn controlled_by(&self, terminal: &dyn Terminal) -> Option<Control> {
        let sessions = self.sessions.lock();
        let (&id, session) = sessions.iter().find(|(_, session)| session.is_on(terminal))?;
        session.control(id)
    }
}

impl Kernel {
    /// The process group that gets the signals of the caller's terminal.
    pub(crate) fn foreground_group(&self) -> Pid {
        let console = self.terminals.console();
        let control = console.and_then(|console| self.terminals.controlled_by(&*console));
        control.map_or(CALLER, |control| control.foreground)
    }

    /// Frees the terminal of a session whose leader has exited, and hangs up its foreground.
    pub(crate) fn session_ended(&self, session: Pid) {
        let Some(ended) = self.terminals.sessions.lock().remove(&session) else { return };
        self.signal_group(ended.foreground, Signal::HUP);
        if ended.terminal.is_none() {
            self.signal_group(ended.foreground, Signal::CONT);
        }
    }

    pub(super) fn signal_foreground(&self, terminal: &dyn Terminal, signal: Signal) {
        if let Some(control) = self.terminals.controlled_by(terminal) {
            self.signal_group(control.foreground, signal);
        }
    }

    /// Takes a terminal whose far end is gone from its session, and tells the leader.
    pub(super) fn hang_up(&self, terminal: &dyn Terminal) {
        let mut sessions = self.terminals.sessions.lock();
        let Some((&leader, session)) = sessions.iter_mut().find(|(_, it)| it.is_on(terminal))
        else {
            return;
        };
        session.terminal = None;
        drop(sessions);
        if let Ok(leader) = self.process(leader) {
            self.notify(&leader, SigInfo::from_kernel(Signal::HUP));
            self.notify(&leader, SigInfo::from_kernel(Signal::CONT));
        }
    }
}

/// The state of `terminal`, if it is the caller's controlling terminal.
pub(super) fn own(task: &Task, terminal: &dyn Terminal) -> Result<Control> {
    let control = task.kernel.terminals.controlling(&task.process);
    control.filter(|control| ptr::addr_eq(&*control.terminal, terminal)).ok_or(Errno::NOTTY)
}

/// `TIOCSCTTY`. With `steal`, a privileged caller takes the terminal from another session.
pub(super) fn acquire(
    task: &Task,
    terminal: Arc<dyn Terminal>,
    readable: bool,
    steal: bool,
) -> Result {
    let (id, privileged) = (task.process.session(), task.credentials().has(Capability::SYS_ADMIN));
    if id != task.process.pid {
        return Err(Errno::PERM);
    }
    let mut sessions = task.kernel.terminals.sessions.lock();
    let holder = sessions.iter().find(|(_, session)| session.is_on(&*terminal)).map(|(&id, _)| id);
    if holder == Some(id) {
        return Ok(());
    }
    let has_one = sessions.get(&id).is_some_and(|session| session.terminal.is_some());
    let allowed = if holder.is_some() { steal && privileged } else { readable || privileged };
    if has_one || !allowed {
        return Err(Errno::PERM);
    }
    if let Some(holder) = holder {
        sessions.remove(&holder);
    }
    sessions.insert(id, Session::on(terminal, task.process.group()));
    Ok(())
}

/// `TIOCNOTTY`
pub(super) fn renounce(task: &Task, terminal: &dyn Terminal) -> Result {
    let Control { session, foreground, .. } = own(task, terminal)?;
    if session == task.process.pid {
        task.kernel.session_ended(session);
        task.kernel.signal_group(foreground, Signal::CONT);
    } else {
        task.process.detached_from.store(session, Relaxed);
    }
    Ok(())
}

/// `TIOCSPGRP`, once [`check_change`] has passed.
pub(super) fn set_foreground(task: &Task, terminal: &dyn Terminal, group: Pid) -> Result {
    if group < 0 {
        return Err(Errno::INVAL);
    }
    let Control { session, .. } = own(task, terminal)?;
    let table = task.kernel.processes.lock();
    // A shell may name the group of a child that has not made it yet.
    let of_process = || Some(table.processes.get(&group)?.session());
    if table.session_of(group).or_else(of_process).ok_or(Errno::SRCH)? != session {
        return Err(Errno::PERM);
    }
    drop(table);
    task.kernel.terminals.sessions.lock().get_mut(&session).ok_or(Errno::NOTTY)?.foreground = group;
    Ok(())
}

/// Stops a job that reads from the background.
pub(super) fn check_read(task: &Task, terminal: &dyn Terminal) -> Result {
    if in_background(task, terminal) { stop_reader(task) } else { Ok(()) }
}

/// Stops a job that may not read now. It always fails, if only to have the call run again.
pub(super) fn stop_reader(task: &Task) -> Result {
    if task.blocks_or_ignores(Signal::TTIN) { Err(Errno::IO) } else { stop_job(task, Signal::TTIN) }
}

/// Stops a job that writes from the background, if the terminal is set to.
pub(super) fn check_write(task: &Task, terminal: &dyn Terminal) -> Result {
    if in_background(task, terminal) && terminal.settings()?.local.contains(LocalModes::TOSTOP) {
        check_change(task, terminal)?;
    }
    Ok(())
}

/// Stops a job that changes the terminal from the background.
pub(super) fn check_change(task: &Task, terminal: &dyn Terminal) -> Result {
    if in_background(task, terminal) && !task.blocks_or_ignores(Signal::TTOU) {
        stop_job(task, Signal::TTOU)?;
    }
    Ok(())
}

fn in_background(task: &Task, terminal: &dyn Terminal) -> bool {
    own(task, terminal).is_ok_and(|control| control.foreground != task.process.group())
}

/// Signals the caller's group, and has the call run again afterwards.
fn stop_job(task: &Task, signal: Signal) -> Result {
    let group = task.process.group();
    // Nobody would ever continue an orphaned group.
    if task.kernel.processes.lock().is_orphaned(group) {
        return Err(Errno::IO);
    }
    task.kernel.signal_group(group, signal);
    task.thread.set_attention(true);
    Err(Errno::RESTART)
}
