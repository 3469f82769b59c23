//! The master end of a pseudo-terminal, from `/dev/ptmx`.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;

use linux_raw_sys::ioctl::*;

use super::pty::{Pty, State};
use super::{Terminal, ioctl, saved};
use crate::abi::fs::OpenFlags;
use crate::abi::poll::Events;
use crate::abi::signal::{SigSet, Signal};
use crate::abi::terminal::Notices;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{Dentry, File, FileOps, Io};
use crate::guest::{Ptr, Sink, Source};
use crate::process::Task;
use crate::wait::Sources;

/// Opens `/dev/ptmx`.
pub fn open_master(task: &Task) -> Result<Box<dyn FileOps>> {
    Ok(Box::new(Master(Pty::new(task)?)))
}

pub(super) struct Master(pub Arc<Pty>);

impl Master {
    /// `TIOCGPTPEER`
    fn open_peer(&self, task: &Task, flags: OpenFlags) -> Result<u64> {
        let (Self(pty), fd) = (self, task.reserve_fd()?);
        let label = format!("/dev/pts/{}", pty.index).into();
        let dentry = Dentry::nameless(task.kernel.anon_mount.clone(), label, pty.node());
        let file = File::new(dentry, pty.clone().open(task, flags)?, flags);
        Ok(fd.install(file, flags.contains(OpenFlags::CLOEXEC)).0 as u64)
    }
}

impl FileOps for Master {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        saved::End::save(saver, &self.0, true).map(FileState::Terminal)
    }

    fn read(&self, _io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if into.remaining() == 0 {
            return Ok(0);
        }
        let mut state = self.0.state.lock();
        let State { discipline, slaves, .. } = &mut *state;
        let available = discipline.output.available();
        let mut header = 0;
        if let Some(notices) = &mut discipline.notices
            && (available > 0 || !notices.is_empty())
        {
            header = into.write(&[notices.bits()])?;
            if !core::mem::take(notices).is_empty() {
                return Ok(header);
            }
        }
        if available == 0 {
            return Err(if *slaves == Some(0) { Errno::IO } else { Errno::AGAIN });
        }
        let count = into.write(&discipline.output.queue.make_contiguous()[..available])?;
        discipline.output.consume(count);
        drop(state);
        self.0.slave_queue.notify(Events::WRITABLE);
        Ok(header + count)
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let mut state = self.0.state.lock();
        let discipline = &mut state.discipline;
        if discipline.room() == 0 && from.remaining() > 0 {
            return Err(Errno::AGAIN);
        }
        let typed = from.read_to_vec(discipline.room())?;
        let was_stopped = discipline.output.room() == 0;
        let signals = typed.iter().filter_map(|&byte| discipline.receive(byte));
        let signals = signals.fold(SigSet::EMPTY, |set, signal| set | signal);
        let slave = Events::READABLE.when(discipline.has_input())
            | Events::WRITABLE.when(was_stopped && discipline.output.room() > 0);
        let master = state.master_events() - Events::WRITABLE.when(signals.is_empty());
        drop(state);

        signals.iter().for_each(|signal| io.task.kernel.signal_foreground(&*self.0, signal));
        self.0.slave_queue.notify(slave);
        self.0.master_queue.notify(master);
        Ok(typed.len())
    }

    fn ready(&self, _task: &Task) -> Events {
        self.0.state.lock().master_events()
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some((&self.0.master_queue).into())
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<u64> {
        let (Self(pty), number) = (self, Ptr::<i32>::new(argument));
        let control = || task.kernel.terminals.controlled_by(&**pty);
        match request {
            TIOCGPTPEER => {
                return self.open_peer(task, OpenFlags::from_bits_truncate(argument as u32));
            }
            TIOCGPTN => number.cast().write(&pty.index)?,
            TIOCSPTLCK => pty.state.lock().locked = number.read()? != 0,
            TIOCGPTLCK => number.write(&pty.state.lock().locked.into())?,
            TIOCPKT => {
                let wanted = number.read()? != 0;
                let notices = &mut pty.state.lock().discipline.notices;
                *notices = wanted.then(|| notices.unwrap_or(Notices::empty()));
            }
            TIOCGPKT => number.write(&pty.state.lock().discipline.notices.is_some().into())?,
            TIOCSIG => match Signal::new(argument as i32)? {
                signal @ (Signal::INT | Signal::QUIT | Signal::TSTP) => {
                    task.kernel.signal_foreground(&**pty, signal);
                }
                _ => return Err(Errno::INVAL),
            },
            TIOCGPGRP => number.write(&control().map_or(0, |control| control.foreground))?,
            TIOCGSID => number.write(&control().ok_or(Errno::NOTTY)?.session)?,
            FIONREAD => number.write(&(pty.state.lock().discipline.output.available() as i32))?,
            // The master's input is the slave's output. Its own output has always been delivered.
            TCFLSH => {
                if let (true, _) = ioctl::queues(argument)? {
                    pty.update(|state| state.discipline.output.clear());
                }
            }
            _ => pty.ioctl(task, true, request, argument)?,
        }
        Ok(0)
    }

    fn release(&self) {
        self.0.state.lock().hung_up = true;
        if let Some(kernel) = self.0.kernel.upgrade() {
            kernel.hang_up(&*self.0);
        }
        self.0.slave_queue.notify_all();
    }
}
