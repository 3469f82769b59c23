//! A pseudo-terminal, like Linux's `drivers/tty/pty.c`: the state that its master and its slaves
//! share.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{TIOCEXCL, TIOCGEXCL, TIOCNXCL, TIOCSWINSZ};

use super::n_tty::Discipline;
use super::slave::Slave;
use super::{Terminal, When, ioctl};
use crate::Kernel;
use crate::abi::fs::{FileId, OpenFlags};
use crate::abi::poll::Events;
use crate::abi::signal::Signal;
use crate::abi::terminal::{Termios, WindowSize};
use crate::abi::{Errno, Result};
use crate::fs::dev::{DeviceNode, PTS_MAJOR, device_number};
use crate::fs::{FileOps, Owner};
use crate::guest::Ptr;
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// `/proc/sys/kernel/pty/max`
pub const MAX_PTYS: u32 = 4096;

/// The group `tty`, which `grantpt` expects a slave to have.
const TTY_GROUP: u32 = 5;

pub struct Pty {
    pub index: u32,
    pub kernel: Weak<Kernel>,
    node: Arc<DeviceNode>,
    pub state: Mutex<State>,
    pub master_queue: WaitQueue,
    pub slave_queue: WaitQueue,
}

pub struct State {
    pub discipline: Discipline,
    pub(super) size: WindowSize,
    /// No slave can be opened until `unlockpt`.
    pub locked: bool,
    /// Only the privileged can open another slave.
    pub exclusive: bool,
    /// How many slaves are open. `None` until the first is.
    pub slaves: Option<usize>,
    /// The master has been closed.
    pub hung_up: bool,
}

impl Pty {
    /// A new pseudo-terminal with the lowest free index, which belongs to the caller.
    pub fn new(task: &Task) -> Result<Arc<Self>> {
        let mut ptys = task.kernel.terminals.ptys.lock();
        let index = (0..MAX_PTYS).find(|index| !ptys.contains_key(index)).ok_or(Errno::NOSPC)?;
        let owner = Owner { uid: task.credentials().uid.fs, gid: TTY_GROUP, mode: 0o620 };
        let pty = Self::numbered(&task.kernel, index, task.kernel.new_file_id(), owner);
        ptys.insert(index, Arc::downgrade(&pty));
        Ok(pty)
    }

    pub(super) fn numbered(
        kernel: &Arc<Kernel>,
        index: u32,
        id: FileId,
        owner: Owner,
    ) -> Arc<Self> {
        Arc::new(Self {
            index,
            kernel: Arc::downgrade(kernel),
            node: DeviceNode::new(id, device_number(PTS_MAJOR, index), owner),
            state: Mutex::new(State {
                discipline: Discipline::new(),
                size: WindowSize::default(),
                locked: true,
                exclusive: false,
                slaves: None,
                hung_up: false,
            }),
            master_queue: WaitQueue::default(),
            slave_queue: WaitQueue::default(),
        })
    }

    pub fn is_hung_up(&self) -> bool {
        self.state.lock().hung_up
    }

    /// Makes a change that may make either end ready for anything, and tells each what it is.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let (master, slave) = (state.master_events(), state.slave_events());
        drop(state);
        self.master_queue.notify(master);
        // A reader takes input before there is enough of it for `poll`.
        self.slave_queue.notify(slave | Events::READABLE);
        outcome
    }

    /// The `ioctl`s that mean the same at both ends.
    pub fn ioctl(self: &Arc<Self>, task: &Task, readable: bool, request: u32, to: u64) -> Result {
        match request {
            TIOCSWINSZ => {
                let size = Ptr::new(to).read()?;
                if core::mem::replace(&mut self.state.lock().size, size) != size {
                    task.kernel.signal_foreground(&**self, Signal::WINCH);
                }
            }
            TIOCEXCL | TIOCNXCL => self.state.lock().exclusive = request == TIOCEXCL,
            TIOCGEXCL => Ptr::new(to).write(&u32::from(self.state.lock().exclusive))?,
            _ => ioctl::serve(task, self.clone(), readable, request, to)?,
        }
        Ok(())
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if let Some(kernel) = self.kernel.upgrade() {
            kernel.terminals.ptys.lock().remove(&self.index);
        }
    }
}

impl State {
    pub fn master_events(&self) -> Events {
        let discipline = &self.discipline;
        let has_notices = discipline.notices.is_some_and(|notices| !notices.is_empty());
        Events::READABLE.when(has_notices || discipline.output.available() > 0)
            | Events::PRI.when(has_notices)
            | Events::WRITABLE.when(discipline.room() > 0)
            | Events::HUP.when(self.slaves == Some(0))
    }

    pub fn slave_events(&self) -> Events {
        Events::READABLE.when(self.hung_up || self.discipline.is_readable())
            | Events::WRITABLE.when(self.hung_up || self.discipline.output.room() > 0)
            | Events::ALWAYS.when(self.hung_up)
    }
}

impl Terminal for Pty {
    fn node(&self) -> Arc<DeviceNode> {
        self.node.clone()
    }

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(Slave::open(task, self, flags)?))
    }

    fn settings(&self) -> Result<Termios> {
        Ok(self.state.lock().discipline.settings)
    }

    /// What is written counts as sent at once, so there is never anything to drain.
    fn set_settings(&self, _task: &Task, mut settings: Termios, when: When) -> Result {
        // There is no wire, so bytes are whole and have no parity.
        settings.control = settings.control & !linux::PARENB | linux::CS8 | linux::CREAD;
        self.update(|State { discipline, .. }| {
            if when == When::Flushed {
                discipline.flush_input();
            }
            discipline.set_settings(settings);
        });
        Ok(())
    }

    fn size(&self) -> Result<WindowSize> {
        Ok(self.state.lock().size)
    }
}
