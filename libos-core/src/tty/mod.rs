//! Terminals, like Linux's `drivers/tty/`: the caller's, and pseudo-terminals.
//!
//! Each is a [`Terminal`]. What they have in common is written once: job control, and the `ioctl`s.
//! `Pty::state`, `Terminals::ptys` and `Terminals::sessions` are locked after `File::position`, and
//! no signal is sent under any lock here.

pub mod console;
mod editing;
mod ioctl;
mod job_control;
mod master;
mod n_tty;
mod output;
mod pty;
pub mod saved;
mod slave;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

pub use master::open_master;
pub use pty::MAX_PTYS;
use pty::Pty;

use crate::abi::Result;
use crate::abi::fs::OpenFlags;
use crate::abi::terminal::{Termios, WindowSize};
use crate::fs::FileOps;
use crate::fs::dev::DeviceNode;
use crate::process::{Pid, Task};
use crate::sync::Mutex;

pub trait Terminal: Send + Sync {
    fn node(&self) -> Arc<DeviceNode>;

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>>;

    fn settings(&self) -> Result<Termios>;

    fn set_settings(&self, task: &Task, settings: Termios, when: When) -> Result;

    fn size(&self) -> Result<WindowSize>;
}

/// When new settings take effect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    /// Once the output has been sent.
    Drained,
    /// Likewise, and the input that is unread by then is dropped.
    Flushed,
}

/// A sandbox's terminals.
#[derive(Default)]
pub struct Terminals {
    console: Mutex<Option<Arc<dyn Terminal>>>,
    /// By index. An index stays taken while either end is open.
    ptys: Mutex<BTreeMap<u32, Weak<Pty>>>,
    /// The sessions that have a terminal, or have had theirs hung up.
    sessions: Mutex<BTreeMap<Pid, job_control::Session>>,
}

impl Terminals {
    /// The caller's terminal, if a standard stream is one.
    pub fn console(&self) -> Option<Arc<dyn Terminal>> {
        self.console.lock().clone()
    }

    /// The pseudo-terminal `/dev/pts/INDEX`, which is there while its master is open.
    pub fn pty(&self, index: u32) -> Option<Arc<dyn Terminal>> {
        let pty = self.ptys.lock().get(&index)?.upgrade()?;
        if pty.is_hung_up() { None } else { Some(pty) }
    }

    /// The indices that are taken.
    pub fn ptys(&self) -> Vec<u32> {
        self.ptys.lock().keys().copied().collect()
    }
}
