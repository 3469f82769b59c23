//! `O_ASYNC` and `SIGIO`, like Linux's `fasync_struct` and `fown_struct`: a signal to a file's
//! owner when the file becomes ready.
//!
//! For a host handle, the owner is signalled only for input, errors and hang-ups.

pub mod saved;

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use super::File;
use crate::Kernel;
use crate::abi::fs::{Fd, FileKind, OpenFlags};
use crate::abi::poll::Events;
use crate::abi::signal::{SigInfo, Signal};
use crate::abi::{Errno, Result};
use crate::event::sigio_poller::Watch;
use crate::pal::Handle;
use crate::process::{Credentials, Pid, Task, Thread};
use crate::sync::Mutex;
use crate::wait::{Sources, Subscription, Watcher};

/// Who gets a file's signals. The number 0 is nobody.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum Recipient {
    Thread(Pid),
    Process(Pid),
    Group(Pid),
}

impl Recipient {
    fn threads(self, kernel: &Kernel) -> Vec<Arc<Thread>> {
        match self {
            Self::Thread(id) | Self::Process(id) => kernel.thread(id).into_iter().collect(),
            Self::Group(id) => {
                let table = kernel.processes.lock();
                table.members(id).filter_map(|process| process.representative()).collect()
            }
        }
    }

    fn is_nobody(self) -> bool {
        matches!(self, Self::Thread(0) | Self::Process(0) | Self::Group(0))
    }
}

/// The part of a file that sends its signals. Few files have any, so it starts empty.
#[derive(Default)]
pub struct Sigio(Mutex<Option<(Arc<Sender>, Listening)>>);

#[derive(Default)]
struct Listening {
    queues: Vec<Subscription>,
    host: Option<Watch>,
}

pub struct Sender {
    kernel: Weak<Kernel>,
    settings: Mutex<Settings>,
}

#[derive(Clone)]
struct Settings {
    recipient: Recipient,
    /// Of whoever named the recipient.
    credentials: Arc<Credentials>,
    /// With none, a bare `SIGIO`.
    signal: Option<Signal>,
    /// What `si_fd` says.
    fd: Fd,
}

impl Sigio {
    pub fn sender(&self, task: &Task) -> Arc<Sender> {
        let new = || {
            let (recipient, credentials) = (Recipient::Thread(0), task.credentials());
            let settings =
                Mutex::new(Settings { recipient, credentials, signal: None, fd: Fd(-1) });
            (
                Arc::new(Sender { kernel: Arc::downgrade(&task.kernel), settings }),
                Listening::default(),
            )
        };
        self.0.lock().get_or_insert_with(new).0.clone()
    }

    pub(super) fn existing_sender(&self) -> Option<Arc<Sender>> {
        self.0.lock().as_ref().map(|(sender, _)| sender.clone())
    }

    fn listen(&self, task: &Task, Sources { queues, host }: Sources, wanted: Events) {
        let Some((sender, current)) = &mut *self.0.lock() else { return };
        current.queues = queues.iter().map(|it| it.subscribe(sender.clone(), wanted)).collect();
        let host = host.filter(|_| wanted.contains(Events::IN));
        if current.host.as_ref().map(|it| it.handle.raw()) != host.as_deref().map(Handle::raw) {
            // A host file that cannot be waited for sends no signal.
            current.host =
                host.and_then(|it| task.kernel.sigio_poller.watch(it, sender.clone()).ok());
        }
    }

    pub(super) fn stop(&self) {
        if let Some((_, current)) = &mut *self.0.lock() {
            *current = Listening::default();
        }
    }
}

impl File {
    /// Sets or clears `O_ASYNC`, through `fd`. Returns whether this kind of file has it at all.
    pub fn set_async(&self, task: &Task, fd: Fd, on: bool) -> bool {
        if !matches!(self.dentry.kind, FileKind::Fifo | FileKind::Socket | FileKind::CharDevice) {
            return false;
        }
        if self.ops.sources(task).is_none() {
            return false;
        }
        self.set_flags(OpenFlags::ASYNC, if on { OpenFlags::ASYNC } else { OpenFlags::empty() });
        if on {
            self.sigio.sender(task).settings.lock().fd = fd;
            self.renew_async(task);
        } else {
            self.sigio.stop();
        }
        true
    }

    /// Keeps `O_ASYNC` working after a call that may have changed the file's sources.
    pub fn renew_async(&self, task: &Task) {
        let flags = self.flags();
        if flags.contains(OpenFlags::ASYNC) {
            let wanted = Events::IN.when(flags.readable()) | Events::OUT.when(flags.writable());
            self.sigio.listen(task, self.ops.sources(task).unwrap_or_default(), wanted);
        }
    }
}

impl Sender {
    /// The recipient, with the number 0 if it has gone.
    pub fn recipient(&self, kernel: &Kernel) -> Recipient {
        let recipient = self.settings.lock().recipient;
        match recipient {
            _ if !recipient.threads(kernel).is_empty() => recipient,
            Recipient::Thread(_) => Recipient::Thread(0),
            Recipient::Process(_) => Recipient::Process(0),
            Recipient::Group(_) => Recipient::Group(0),
        }
    }

    pub fn set_recipient(&self, task: &Task, recipient: Recipient) -> Result {
        if !recipient.is_nobody() && recipient.threads(&task.kernel).is_empty() {
            return Err(Errno::SRCH);
        }
        let mut settings = self.settings.lock();
        (settings.recipient, settings.credentials) = (recipient, task.credentials());
        Ok(())
    }

    pub fn signal(&self) -> Option<Signal> {
        self.settings.lock().signal
    }

    pub fn set_signal(&self, signal: Option<Signal>) {
        self.settings.lock().signal = signal;
    }

    /// Makes the caller the recipient, if there is none, of signals about `fd`.
    pub fn adopt(&self, task: &Task, fd: Fd) {
        let mut settings = self.settings.lock();
        settings.fd = fd;
        if settings.recipient.is_nobody() {
            settings.recipient = Recipient::Process(task.process.pid);
        }
    }

    /// Tells of a lease that someone is waiting to see end, or of a change in a directory.
    pub fn send_message(&self) {
        self.send(linux::POLL_MSG, u64::from(Events::READABLE.bits()) | u64::from(linux::POLLMSG));
    }

    /// Sends the signal. `reason` is a `POLL_*` code, and `band` its `poll` events.
    fn send(&self, reason: u32, band: u64) {
        let Some(kernel) = self.kernel.upgrade() else { return };
        let Settings { recipient, credentials, signal, fd } = self.settings.lock().clone();
        let detailed =
            signal.map(|signal| SigInfo::new(signal, reason as i32, [band, fd.0 as u64, 0, 0]));
        for thread in recipient.threads(&kernel) {
            let send = |info| match recipient {
                Recipient::Thread(_) => kernel.signal_thread(&thread, info),
                _ => kernel.signal_process(&thread.process, info),
            };
            // A full queue falls back on a bare `SIGIO`, which is never refused.
            if credentials.may_signal(&thread.credentials())
                && detailed.is_none_or(|info| send(info).is_err())
            {
                let _ = send(SigInfo::from_kernel(Signal::IO));
            }
        }
    }
}

impl Watcher for Sender {
    fn notify(&self, events: Events) {
        let (reason, band) = match () {
            () if events.contains(Events::IN) => (linux::POLL_IN, Events::READABLE),
            () if events.contains(Events::OUT) => {
                (linux::POLL_OUT, Events::WRITABLE | Events::WRBAND)
            }
            () if events.contains(Events::HUP) => (linux::POLL_HUP, Events::ALWAYS),
            () if events.contains(Events::ERR) => (linux::POLL_ERR, Events::ERR),
            () => return,
        };
        self.send(reason, band.bits().into());
    }
}
