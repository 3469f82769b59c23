//! POSIX message queues, like Linux's `ipc/mqueue.c`. Their names are private to the sandbox.

pub mod saved;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::cmp::Reverse;

use linux_raw_sys::general as linux;

use crate::abi::fs::{Access, FileKind, OpenFlags};
use crate::abi::ipc::QueueAttributes;
use crate::abi::net::Family;
use crate::abi::poll::Events;
use crate::abi::signal::{SigInfo, Signal};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{AnonInode, Dentry, File, FileOps, Io, Seeking};
use crate::guest::Sink;
use crate::net::Socket;
use crate::process::{Capability, Process, Resource, Task};
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::{Sources, WaitQueue};

/// What Linux charges against `RLIMIT_MSGQUEUE` for a message, beyond its text.
const MESSAGE_OVERHEAD: u64 = 96;

/// The queues that have names.
#[derive(Default)]
pub struct Queues(Mutex<BTreeMap<Vec<u8>, Arc<Queue>>>);

/// How many messages a queue holds, and how long each may be.
#[derive(Clone, Copy)]
pub struct QueueLimits {
    pub capacity: usize,
    pub message_size: usize,
}

impl QueueLimits {
    /// The default, and the most for a caller without `CAP_SYS_RESOURCE`.
    pub const USUAL: Self = Self { capacity: 10, message_size: 8192 };
    const LARGEST: Self = Self { capacity: 1 << 16, message_size: 16 << 20 };

    fn fits(self, most: Self) -> bool {
        (1..=most.capacity).contains(&self.capacity)
            && (1..=most.message_size).contains(&self.message_size)
    }

    fn cost(self) -> u64 {
        self.capacity as u64 * (self.message_size as u64 + MESSAGE_OVERHEAD)
    }
}

struct Queue {
    dentry: Arc<Dentry>,
    limits: QueueLimits,
    /// The user whose limit it counts against.
    creator: u32,
    state: Mutex<State>,
    changes: WaitQueue,
}

#[derive(Default)]
struct State {
    /// By priority, and then by age.
    messages: BTreeMap<(Reverse<u32>, u64), Vec<u8>>,
    sent: u64,
    /// How many threads are waiting for a message.
    receivers: usize,
    registration: Option<Registration>,
}

/// What a process gets when a message arrives in an empty queue that nobody is waiting on.
pub enum Notification {
    Nothing,
    Signal(Signal, u64),
    Cookie(Cookie),
}

/// What libc's helper thread is sent, on a netlink socket, when a registration ends for any reason.
pub struct Cookie {
    socket: Arc<File>,
    /// The last says why.
    bytes: [u8; 32],
}

impl Cookie {
    const WOKEN: u8 = 1;
    const REMOVED: u8 = 2;

    pub fn new(socket: Arc<File>, mut bytes: [u8; 32]) -> Result<Self> {
        if socket.downcast::<Socket>().ok_or(Errno::NOTSOCK)?.family != Family::NETLINK {
            return Err(Errno::INVAL);
        }
        bytes[31] = Self::REMOVED;
        Ok(Self { socket, bytes })
    }
}

impl Drop for Cookie {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.downcast::<Socket>() {
            socket.protocol.post(socket, &self.bytes);
        }
    }
}

struct Registration {
    process: Weak<Process>,
    /// It ends when this is closed.
    file: Weak<File>,
    notification: Notification,
}

impl State {
    /// The process that is registered for a notification, if it still is.
    fn registered(&self) -> Option<(Arc<Process>, &Notification)> {
        let Registration { process, file, notification } = self.registration.as_ref()?;
        let process = process.upgrade().filter(|process| process.status().is_none())?;
        (file.strong_count() > 0).then_some((process, notification))
    }
}

impl Queues {
    /// `/proc/sys/fs/mqueue/queues_max`
    pub const MOST: usize = 256;

    /// `mq_open(2)`. The `mode` and the `limits` are for a queue that has to be made.
    pub fn open(
        &self,
        task: &Task,
        name: &[u8],
        flags: OpenFlags,
        (mode, limits): (u32, QueueLimits),
    ) -> Result<Arc<File>> {
        let mut queues = self.0.lock();
        let queue = match queues.get(name) {
            Some(_) if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => {
                return Err(Errno::EXIST);
            }
            Some(_) if flags.contains(OpenFlags::ACCESS_MODE) => return Err(Errno::INVAL),
            Some(queue) => {
                let mut access = Access::empty();
                access.set(Access::READ, flags.readable());
                access.set(Access::WRITE, flags.writable());
                queue.dentry.inode.permit(&task.credentials(), access)?;
                queue.clone()
            }
            None if flags.contains(OpenFlags::CREAT) => {
                Self::admit(task, &queues, limits)?;
                let queue = Queue::new(task, name, mode, limits);
                queues.insert(name.into(), queue.clone());
                queue
            }
            None => return Err(Errno::NOENT),
        };
        let kept = flags & (OpenFlags::ACCESS_MODE | OpenFlags::NONBLOCK);
        Ok(File::new(queue.dentry.clone(), Box::new(OpenQueue(queue)), kept))
    }

    /// Whether the caller may add a queue of this shape to `queues`.
    fn admit(task: &Task, queues: &BTreeMap<Vec<u8>, Arc<Queue>>, limits: QueueLimits) -> Result {
        let who = task.credentials();
        let privileged = who.has(Capability::SYS_RESOURCE);
        if queues.len() >= Self::MOST && !privileged {
            return Err(Errno::NOSPC);
        }
        if !limits.fits(if privileged { QueueLimits::LARGEST } else { QueueLimits::USUAL }) {
            return Err(Errno::INVAL);
        }
        let own = queues.values().filter(|queue| queue.creator == who.uid.real);
        let cost = own.map(|queue| queue.limits.cost()).fold(limits.cost(), u64::saturating_add);
        if cost <= task.process.limit(Resource::MessageQueues) { Ok(()) } else { Err(Errno::MFILE) }
    }

    pub fn unlink(&self, task: &Task, name: &[u8]) -> Result {
        let mut queues = self.0.lock();
        let dentry = &queues.get(name).ok_or(Errno::NOENT)?.dentry;
        if !task.credentials().owns(&dentry.inode.metadata()?) {
            return Err(Errno::PERM);
        }
        dentry.mark_removed();
        queues.remove(name);
        Ok(())
    }
}

impl Queue {
    fn new(task: &Task, name: &[u8], mode: u32, limits: QueueLimits) -> Arc<Self> {
        let inode = Arc::new(AnonInode::new(task, FileKind::Regular, mode));
        Arc::new(Self {
            dentry: Dentry::nameless(task.kernel.anon_mount.clone(), [b"/", name].concat(), inode),
            limits,
            creator: task.credentials().uid.real,
            state: Mutex::default(),
            changes: WaitQueue::default(),
        })
    }
}

/// How long a transfer may wait.
#[derive(Clone, Copy)]
pub enum Blocking {
    None,
    Until(Option<Instant>),
}

pub struct OpenQueue(Arc<Queue>);

impl OpenQueue {
    pub fn limits(&self) -> QueueLimits {
        self.0.limits
    }

    /// All but the flags, which are the file's.
    pub fn attributes(&self) -> QueueAttributes {
        QueueAttributes {
            capacity: self.0.limits.capacity as i64,
            message_size: self.0.limits.message_size as i64,
            messages: self.0.state.lock().messages.len() as i64,
            ..QueueAttributes::default()
        }
    }

    pub fn send(
        &self,
        task: &Task,
        mut text: Vec<u8>,
        priority: u32,
        blocking: Blocking,
    ) -> Result {
        let registered = self.wait(task, blocking, |state| {
            if state.messages.len() >= self.0.limits.capacity {
                return None;
            }
            state.sent += 1;
            state.messages.insert((Reverse(priority), state.sent), core::mem::take(&mut text));
            if state.messages.len() != state.receivers + 1 {
                return Some(None);
            }
            let process = state.registered().map(|(process, _)| process);
            Some(
                process
                    .zip(state.registration.take().map(|registration| registration.notification)),
            )
        })?;
        self.0.changes.notify(Events::READABLE);
        match registered {
            Some((process, Notification::Signal(signal, value))) => {
                let (pid, uid) = (task.process.pid, task.credentials().uid.real);
                let info = SigInfo::from_process(signal, linux::SI_MESGQ, pid, uid, value);
                task.kernel.notify(&process, info);
            }
            Some((_, Notification::Cookie(mut cookie))) => cookie.bytes[31] = Cookie::WOKEN,
            Some((_, Notification::Nothing)) | None => {}
        }
        Ok(())
    }

    /// Takes the oldest message of the highest priority, and returns it with that priority.
    pub fn receive(&self, task: &Task, blocking: Blocking) -> Result<(Vec<u8>, u32)> {
        self.0.state.lock().receivers += 1;
        let outcome = self.wait(task, blocking, |state| {
            let message = state.messages.pop_first()?;
            state.receivers -= 1;
            Some(message)
        });
        let ((Reverse(priority), _), text) =
            outcome.inspect_err(|_| self.0.state.lock().receivers -= 1)?;
        self.0.changes.notify(Events::WRITABLE);
        Ok((text, priority))
    }

    fn wait<T>(
        &self,
        task: &Task,
        blocking: Blocking,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut check = || attempt(&mut self.0.state.lock());
        match blocking {
            Blocking::None => check().ok_or(Errno::AGAIN),
            Blocking::Until(deadline) => task.wait_until(&self.0.changes, deadline, check),
        }
    }

    /// `mq_notify(2)`, through `file`. `None` withdraws the caller's registration.
    pub fn register(
        &self,
        task: &Task,
        file: &Arc<File>,
        notification: Option<Notification>,
    ) -> Result {
        let mut state = self.0.state.lock();
        match (state.registered(), notification) {
            (Some(_), Some(_)) => return Err(Errno::BUSY),
            (Some((process, _)), None) if process.pid != task.process.pid => {}
            (_, notification) => {
                let (process, file) = (Arc::downgrade(&task.process), Arc::downgrade(file));
                state.registration =
                    notification.map(|notification| Registration { process, file, notification });
            }
        }
        Ok(())
    }
}

impl FileOps for OpenQueue {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        saved::save_open(saver, self).map(FileState::Queue)
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    /// Gives a line on the state of the queue, not a message.
    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let state = self.0.state.lock();
        let bytes: usize = state.messages.values().map(Vec::len).sum();
        let (method, signal, pid) = match state.registered() {
            Some((process, Notification::Signal(signal, _))) => {
                (linux::SIGEV_SIGNAL, signal.number(), process.pid)
            }
            Some((process, Notification::Cookie(_))) => (linux::SIGEV_THREAD, 0, process.pid),
            Some((process, Notification::Nothing)) => (linux::SIGEV_NONE, 0, process.pid),
            None => (0, 0, 0),
        };
        let line =
            format!("QSIZE:{bytes:<10} NOTIFY:{method:<5} SIGNO:{signal:<5} NOTIFY_PID:{pid:<6}\n");
        into.write(line.as_bytes().get(io.offset.unwrap_or(0) as usize..).unwrap_or_default())
    }

    fn ready(&self, _: &Task) -> Events {
        let count = self.0.state.lock().messages.len();
        let mut ready = Events::empty();
        ready.set(Events::READABLE, count > 0);
        ready.set(Events::WRITABLE, count < self.0.limits.capacity);
        ready
    }

    fn sources(&self, _: &Task) -> Option<Sources> {
        Some((&self.0.changes).into())
    }
}
