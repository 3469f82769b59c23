//! `signalfd`, like Linux's `fs/signalfd.c`. It holds only a mask: the signals are those of whoever
//! reads it.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;
use zerocopy::{Immutable, IntoBytes};

use super::saved;
use crate::abi::fs::Whence;
use crate::abi::poll::Events;
use crate::abi::signal::{SigInfo, SigSet, Signal};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io};
use crate::guest::Sink;
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::Sources;

pub struct SignalFd(Mutex<SigSet>);

impl SignalFd {
    pub fn new(mask: SigSet) -> Self {
        Self(Mutex::new(mask - SigSet::UNBLOCKABLE))
    }

    pub fn set_mask(&self, task: &Task, mask: SigSet) {
        *self.0.lock() = mask - SigSet::UNBLOCKABLE;
        task.process.signal_arrivals.notify_all();
    }

    pub(super) fn mask(&self) -> SigSet {
        *self.0.lock()
    }
}

impl FileOps for SignalFd {
    fn save(&self, _: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::Event(saved::File::Signals(self.mask().0)))
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let (mask, room) = (self.mask(), into.remaining() / size_of::<Record>());
        if room == 0 {
            return Err(Errno::INVAL);
        }
        let mut done = 0;
        for info in core::iter::from_fn(|| io.task.take_signal(mask)).take(room) {
            match into.write_all(Record::from(info).as_bytes()) {
                Ok(()) => done += size_of::<Record>(),
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        if done > 0 { Ok(done) } else { Err(Errno::AGAIN) }
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ready(&self, task: &Task) -> Events {
        Events::IN.when(!(task.pending_signals() & self.mask()).is_empty())
    }

    fn sources(&self, task: &Task) -> Option<Sources> {
        Some((&task.process.signal_arrivals).into())
    }
}

/// `struct signalfd_siginfo`
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    number: i32,
    errno: i32,
    code: i32,
    pid: u32,
    uid: u32,
    fd: u32,
    timer: u32,
    band: u32,
    overruns: u32,
    trap: u32,
    status: u32,
    integer: u32,
    pointer: u64,
    user_time: u64,
    system_time: u64,
    address: u64,
    unused: [u64; 6],
}

impl From<SigInfo> for Record {
    fn from(info: SigInfo) -> Self {
        let SigInfo { number, errno, code, fields: [first, value, user_time, system_time], .. } =
            info;
        let (low, high, integer) = (first as u32, (first >> 32) as u32, value as u32);
        let plain = Self { number, errno, code, ..Self::default() };
        // These codes say why the kernel itself sent the signal.
        let has_reason = (1..linux::SI_KERNEL as i32).contains(&code);
        match info.signal() {
            Signal::CHLD if has_reason => {
                Self { pid: low, uid: high, status: integer, user_time, system_time, ..plain }
            }
            Signal::SEGV | Signal::BUS | Signal::ILL | Signal::FPE | Signal::TRAP if has_reason => {
                Self { address: first, ..plain }
            }
            _ if has_reason || code == linux::SI_SIGIO => Self { band: low, fd: integer, ..plain },
            _ if code == linux::SI_TIMER => {
                Self { timer: low, overruns: high, integer, pointer: value, ..plain }
            }
            _ if code < 0 => Self { pid: low, uid: high, integer, pointer: value, ..plain },
            _ => Self { pid: low, uid: high, ..plain },
        }
    }
}
