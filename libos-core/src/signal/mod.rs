//! Signals, like Linux's `kernel/signal.c`. They are wholly the kernel's: no guest's mask or
//! handler reaches the host.
//!
//! A sender queues the signal and alerts a thread that can take it. That thread acts on it at its
//! next safe point, on the way back to guest code. `SIGKILL` is no exception.

mod deliver;
mod frame;
mod pending;
mod receive;
mod send;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

pub use deliver::Interrupted;
pub use frame::{FRAME_SIZE, USER_FLAGS};
pub use pending::Pending;

use crate::abi::signal::{SigAction, SigSet, Signal};
use crate::sync::Mutex;

/// The signals whose default action is to stop the process.
const STOPPING: SigSet = SigSet::of(&[Signal::STOP, Signal::TSTP, Signal::TTIN, Signal::TTOU]);
/// The signals whose default action is nothing.
const IGNORED_BY_DEFAULT: SigSet =
    SigSet::of(&[Signal::CHLD, Signal::CONT, Signal::URG, Signal::WINCH]);

/// What a signal does when it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Ignore,
    Stop,
    Terminate,
    Handle,
}

impl Effect {
    pub fn of(signal: Signal, action: &SigAction) -> Self {
        match action.handler {
            SigAction::IGNORE => Self::Ignore,
            SigAction::DEFAULT if IGNORED_BY_DEFAULT.contains(signal) => Self::Ignore,
            SigAction::DEFAULT if STOPPING.contains(signal) => Self::Stop,
            SigAction::DEFAULT => Self::Terminate,
            _ => Self::Handle,
        }
    }
}

/// A process's table of handlers: Linux's `sighand_struct`.
pub struct Actions(pub Mutex<[SigAction; 64]>);

impl Default for Actions {
    fn default() -> Self {
        Self(Mutex::new([SigAction::default(); 64]))
    }
}

impl Actions {
    pub fn get(&self, signal: Signal) -> SigAction {
        self.0.lock()[signal.index()]
    }

    fn replace(&self, signal: Signal, action: SigAction) -> SigAction {
        core::mem::replace(&mut self.0.lock()[signal.index()], action)
    }

    pub fn copy(&self) -> Self {
        Self(Mutex::new(*self.0.lock()))
    }

    /// The table for a new program: what was ignored stays so, and the rest is as by default.
    pub fn without_handlers(&self) -> Self {
        Self(Mutex::new(self.0.lock().map(|action| SigAction {
            handler: u64::from(action.handler == SigAction::IGNORE),
            ..SigAction::default()
        })))
    }
}

/// The part of a thread's signal state that senders need.
#[derive(Default)]
pub struct ThreadSignals {
    pub pending: Mutex<Pending>,
    /// Only the thread itself changes these two.
    mask: AtomicU64,
    /// The signals that it is waiting for in `sigtimedwait`.
    awaited: AtomicU64,
}

impl ThreadSignals {
    pub fn with_mask(mask: SigSet) -> Self {
        Self { mask: mask.0.into(), ..Self::default() }
    }

    pub fn mask(&self) -> SigSet {
        SigSet(self.mask.load(SeqCst))
    }

    fn awaits(&self, signal: Signal) -> bool {
        SigSet(self.awaited.load(SeqCst)).contains(signal)
    }

    /// Whether the thread would take `signal` now.
    fn wants(&self, signal: Signal) -> bool {
        !self.mask().contains(signal) || self.awaits(signal)
    }
}
