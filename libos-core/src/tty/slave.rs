//! The slave end of a pseudo-terminal, `/dev/pts/N`.

use alloc::sync::Arc;
use core::time::Duration;

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCXONC, TIOCSPGRP};

use super::pty::{Pty, State};
use super::{ioctl, job_control, saved};
use crate::abi::fs::OpenFlags;
use crate::abi::poll::Events;
use crate::abi::terminal::{Key, Notices};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io};
use crate::guest::{Ptr, Sink, Source};
use crate::process::{Capability, Task};
use crate::time::Instant;
use crate::wait::Sources;

pub struct Slave {
    pub(super) pty: Arc<Pty>,
    pub(super) readable: bool,
}

impl Slave {
    pub fn open(task: &Task, pty: Arc<Pty>, flags: OpenFlags) -> Result<Self> {
        let mut state = pty.state.lock();
        if state.locked || state.hung_up {
            return Err(Errno::IO);
        }
        if state.exclusive && !task.credentials().has(Capability::SYS_ADMIN) {
            return Err(Errno::BUSY);
        }
        *state.slaves.get_or_insert(0) += 1;
        drop(state);
        if flags.readable() && !flags.contains(OpenFlags::NOCTTY) {
            // Only a session leader with no terminal gets one this way, and others are not told.
            let _ = job_control::acquire(task, pty.clone(), true, false);
        }
        Ok(Self { pty, readable: flags.readable() })
    }

    /// Reads what there is, or gives `EAGAIN`.
    fn take(&self, into: &mut Sink<'_>) -> Result<usize> {
        let mut state = self.pty.state.lock();
        if state.hung_up {
            return Err(Errno::IO);
        }
        if !state.discipline.has_input() {
            return Err(Errno::AGAIN);
        }
        let count = state.discipline.read(into)?;
        drop(state);
        self.pty.master_queue.notify(Events::WRITABLE);
        Ok(count)
    }

    /// Reads by the rules of `VMIN` and `VTIME`. With a `minimum`, the timer runs between bytes;
    /// with none, from the start.
    fn gather(
        &self,
        task: &Task,
        into: &mut Sink<'_>,
        minimum: usize,
        time: Duration,
    ) -> Result<usize> {
        let mut deadline = (minimum == 0).then(|| task.deadline(time));
        let mut done = 0;
        loop {
            let sources = || (&self.pty.slave_queue).into();
            match task.retry(sources, Events::IN, deadline, || self.take(into)) {
                Ok(count) if count > 0 && done + count < minimum && into.remaining() > 0 => {
                    done += count;
                }
                Ok(count) => return Ok(done + count),
                Err(error) if done == 0 && error != Errno::TIMEDOUT => return Err(error),
                Err(_) => return Ok(done),
            }
            deadline = (!time.is_zero()).then(|| Instant::now() + time);
        }
    }

    /// `tcflow(3)`
    fn flow(&self, action: u32) -> Result {
        self.pty.update(|State { discipline, .. }| {
            match action {
                linux::TCOOFF | linux::TCOON => discipline.suspend_output(action == linux::TCOOFF),
                linux::TCIOFF | linux::TCION => {
                    let key = if action == linux::TCION { Key::Start } else { Key::Stop };
                    let byte = discipline.settings.key(key);
                    if byte != 0 {
                        discipline.show(&[byte]);
                    }
                }
                _ => return Err(Errno::INVAL),
            }
            Ok(())
        })
    }

    /// `tcflush(3)`. Output has reached the master already, which in packet mode can drop it.
    fn flush(&self, (input, output): (bool, bool)) {
        self.pty.update(|State { discipline, .. }| {
            if input {
                discipline.flush_input();
            }
            if output {
                discipline.notice(Notices::FLUSH_WRITE, Notices::empty());
            }
        });
    }
}

impl FileOps for Slave {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        saved::End::save(saver, &self.pty, false).map(FileState::Terminal)
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        job_control::check_read(io.task, &*self.pty)?;
        let state = self.pty.state.lock();
        if state.hung_up || into.remaining() == 0 {
            return Ok(0);
        }
        let (minimum, tenths) = match &state.discipline {
            discipline if discipline.is_canonical() => (1, 0),
            raw => (raw.settings.key(Key::Minimum), raw.settings.key(Key::Time)),
        };
        drop(state);
        if io.nonblocking() && (minimum, tenths) != (0, 0) {
            return self.take(into);
        }
        self.gather(io.task, into, minimum.into(), Duration::from_millis(100) * tenths.into())
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        job_control::check_write(io.task, &*self.pty)?;
        let mut state = self.pty.state.lock();
        if state.hung_up {
            return Err(Errno::IO);
        }
        let room = state.discipline.output.room();
        if room == 0 && from.remaining() > 0 {
            return Err(Errno::AGAIN);
        }
        let bytes = from.read_to_vec(room)?;
        state.discipline.show(&bytes);
        drop(state);
        self.pty.master_queue.notify(Events::READABLE);
        Ok(bytes.len())
    }

    fn ready(&self, _task: &Task) -> Events {
        self.pty.state.lock().slave_events()
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some((&self.pty.slave_queue).into())
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<u64> {
        if self.pty.is_hung_up() {
            return Err(if request == TIOCSPGRP { Errno::NOTTY } else { Errno::IO });
        }
        if matches!(request, TCFLSH | TCXONC) {
            job_control::check_change(task, &*self.pty)?;
        }
        match request {
            FIONREAD => {
                Ptr::new(argument).write(&(self.pty.state.lock().discipline.input.len() as u32))?;
            }
            TCFLSH => self.flush(ioctl::queues(argument)?),
            TCXONC => self.flow(argument as u32)?,
            _ => self.pty.ioctl(task, self.readable, request, argument)?,
        }
        Ok(0)
    }

    fn release(&self) {
        let mut state = self.pty.state.lock();
        state.slaves = state.slaves.map(|count| count - 1);
        if state.slaves == Some(0) {
            drop(state);
            self.pty.master_queue.notify_all();
        }
    }
}
