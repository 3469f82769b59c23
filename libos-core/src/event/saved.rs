//! `epoll` instances, `eventfd`s, `signalfd`s, `timerfd`s and AIO contexts in a checkpoint.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::aio::{self, IoEvent};
use super::epoll::{self, Epoll, EventSpec, Operation};
use super::eventfd::EventFd;
use super::signalfd::SignalFd;
use super::timerfd::{State, TimerFd};
use crate::abi::fs::Fd;
use crate::abi::poll::{EpollMode, Events};
use crate::abi::signal::SigSet;
use crate::abi::{Errno, Result};
use crate::checkpoint::{Index, Loader, Raw, Saver};
use crate::fs::{self, FileOps};
use crate::pal::HostClock;
use crate::process::{Pid, PidFd, Process, Task};

#[derive(Serialize, Deserialize)]
pub enum File {
    EventFd { value: u64, semaphore: bool },
    Signals(u64),
    Timer { clock: HostClock, next: Option<(HostClock, Duration)>, interval: Duration, unread: u64 },
    Process { pid: Pid, is_reaped: bool },
    Epoll(Vec<Entry>),
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    fd: i32,
    file: Index,
    events: u16,
    mode: u32,
    data: u64,
}

impl File {
    pub(super) fn of_epoll(saver: &mut Saver<'_>, epoll: &Epoll) -> Self {
        let entry = |(Fd(fd), file, EventSpec { events, mode, data })| {
            // An entry gives a migrating process no right to the file.
            let file = match saver.migrated {
                Some(_) => saver.index_of(&file)?,
                None => saver.file(&file),
            };
            Some(Entry { fd, file, events: events.bits(), mode: mode.bits(), data })
        };
        Self::Epoll(epoll.entries().into_iter().filter_map(entry).collect())
    }

    pub fn restore(&self, task: &Task) -> Box<dyn FileOps> {
        match *self {
            Self::EventFd { value, semaphore } => Box::new(EventFd::new(value, semaphore)),
            Self::Signals(mask) => Box::new(SignalFd::new(SigSet(mask))),
            Self::Timer { clock, next, interval, unread } => {
                let file = TimerFd::new(task, clock);
                let mut state = file.timer.state.lock();
                *state = State { next, interval, unread, alarm: None };
                file.timer.notify_expiry(&task.kernel, &mut state);
                drop(state);
                Box::new(file)
            }
            Self::Process { pid, is_reaped } => {
                let process = task.kernel.process(pid).ok().filter(|_| !is_reaped);
                Box::new(PidFd(process.unwrap_or_else(|| Process::departed(pid))))
            }
            Self::Epoll(_) => Box::new(Epoll::default()),
        }
    }

    pub fn link(&self, loader: &Loader<'_>, task: &Task, instance: &Arc<fs::File>) -> Result {
        let Self::Epoll(entries) = self else { return Ok(()) };
        for &Entry { fd, file, events, mode, data } in entries {
            let Some(file) = loader.file(file) else { continue };
            let (events, mode) =
                (Events::from_bits_truncate(events), EpollMode::from_bits_truncate(mode));
            let operation = Operation::Reinstate(EventSpec { events, mode, data });
            match epoll::control(task, instance, operation, Fd(fd), &file) {
                // A standard stream may now be the same as another.
                Err(Errno::EXIST) => {}
                added => added?,
            }
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct AioContext {
    capacity: u32,
    results: Vec<Raw<IoEvent>>,
}

impl AioContext {
    pub fn save(context: &aio::AioContext) -> Self {
        let results = context.state.lock().results.iter().copied().map(Raw).collect();
        Self { capacity: context.capacity() as u32, results }
    }

    pub fn restore(&self) -> Arc<aio::AioContext> {
        let context = aio::AioContext::new(self.capacity as usize);
        context.state.lock().results = self.results.iter().map(|result| result.0).collect();
        Arc::new(context)
    }
}
