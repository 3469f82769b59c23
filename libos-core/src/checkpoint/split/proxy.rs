//! The proxy process, which stays in place of a process that has moved to a child sandbox.
//!
//! It has no memory and no descriptors. It passes on the bytes of the streams that could not move,
//! and ends as the process does. If it is killed, the other sandbox ends.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use crate::abi::fs::OpenFlags;
use crate::abi::net::{MessageFlags, Shutdown};
use crate::abi::poll::Events;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::kernel::Kernel;
use crate::net::Socket;
use crate::pal::{ChildSandbox, Handle, Input, Outcome, Output, Polled, Report, host_io};
use crate::policy::Limits;
use crate::process::{Status, Task};

/// The most that a relay holds, each way. A report is shorter.
const BUFFER: usize = 16 << 10;

/// A part of the sandbox's limit on processes, which it does without until this is dropped.
pub struct Loan(Arc<Kernel>, usize);

impl Loan {
    pub fn take(task: &Task, wanted: Limits) -> Result<Self> {
        let kernel = task.kernel.clone();
        let Some((most, count)) = kernel.config.policy.limits.processes.zip(wanted.processes)
        else {
            return Ok(Self(kernel, 0));
        };
        let mut table = kernel.processes.lock();
        if table.threads.len() + table.lent + count as usize > most as usize {
            return Err(Errno::AGAIN);
        }
        table.lent += count as usize;
        drop(table);
        Ok(Self(kernel, count as usize))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.processes.lock().lent -= self.1;
    }
}

pub struct ProxyProcess {
    reports: Handle,
    relays: Vec<Relay>,
    _loan: Loan,
}

fn watch(handle: &Handle, wanted: Events) -> Polled {
    Polled { handle: handle.raw(), wanted, ready: Events::empty() }
}

impl ProxyProcess {
    pub fn new(
        ChildSandbox { news: reports, relays }: ChildSandbox,
        files: Vec<Arc<File>>,
        loan: Loan,
    ) -> Self {
        let relay = |(file, far): (Arc<File>, _)| Relay {
            inward: Some(Vec::new()),
            outward: Some(Vec::new()),
            file,
            far,
        };
        Self { reports, relays: files.into_iter().zip(relays).map(relay).collect(), _loan: loan }
    }

    fn report(&self) -> Result<Report> {
        let mut bytes = vec![0; BUFFER];
        let (length, _) =
            host_io().receive(&self.reports, Output::Kernel(&mut bytes), MessageFlags::DONTWAIT)?;
        postcard::from_bytes(&bytes[..length]).map_err(|_| Errno::IO)
    }

    /// Waits through any signal, since the process may be running over there already.
    pub fn first_report(&self, task: &Task) -> Result<Report> {
        loop {
            match self.report() {
                Err(Errno::AGAIN) if !task.thread.is_exiting() => {}
                report => return report,
            }
            task.thread.task_works.run();
            task.thread.host.park(&mut [watch(&self.reports, Events::IN)], None);
        }
    }

    /// Returns once the process of `task` has been told to end.
    pub fn serve(mut self, task: &Task) {
        let mut status = None;
        while !task.thread.is_exiting() {
            status = status.or_else(|| match self.report() {
                Err(Errno::AGAIN) => None,
                Ok(warning @ Report::Warning(_)) => {
                    host_io().report(warning);
                    None
                }
                Ok(Report::Ended(Outcome::Exited(code))) => Some(Status::Exited(code)),
                Ok(Report::Ended(Outcome::Signaled(signal))) => Some(Status::Killed(signal)),
                _ => Some(Status::Killed(Signal::KILL)),
            });
            let sources: Vec<_> = self
                .relays
                .iter()
                .map(|it| it.file.ops.sources(task).unwrap_or_default())
                .collect();
            let queues = sources.iter().flat_map(|sources| &sources.queues);
            let _heard: Vec<_> =
                queues.map(|it| it.subscribe(task.thread.clone(), Events::all())).collect();
            let mut polled =
                Vec::from_iter(status.is_none().then(|| watch(&self.reports, Events::IN)));
            let mut hosts = sources.iter().map(|sources| sources.host.as_deref());
            self.relays.retain_mut(|relay| {
                let host = hosts.next().flatten();
                relay.pump(task);
                let is_open = relay.is_open(status.is_some());
                polled.extend(relay.awaited(host).filter(|_| is_open));
                is_open
            });
            match status.filter(|_| self.relays.is_empty()) {
                Some(status) => task.process.threads.lock().end(status),
                None if task.park(&mut polled, None).is_err() => task.deliver_signals(&mut None),
                None => {}
            }
        }
    }
}

/// One stream. Each direction has the bytes that it could not yet pass on, or `None` once it is
/// over.
struct Relay {
    file: Arc<File>,
    /// Leads to the process that has moved.
    far: Handle,
    inward: Option<Vec<u8>>,
    outward: Option<Vec<u8>>,
}

impl Relay {
    fn pump(&mut self, task: &Task) {
        let Self { file, far, inward, outward } = self;
        let (at_once, dont_wait) = (OpenFlags::NONBLOCK, MessageFlags::DONTWAIT);
        let has_ended = copy(
            inward,
            |room| file.read(task, &mut room.into(), None, at_once),
            |bytes| host_io().send(far, Input::Kernel(bytes), dont_wait),
        );
        // Whichever end has gone cannot be told any more.
        if has_ended {
            let _ = host_io().shut_down(far, Shutdown::WRITE);
        }
        let has_ended = copy(
            outward,
            |room| Ok(host_io().receive(far, Output::Kernel(room), dont_wait)?.0),
            |bytes| file.write(task, &mut bytes.into(), None, at_once),
        );
        if has_ended {
            let _ = host_io().shut_down(far, Shutdown::READ);
            let _ = file.downcast::<Socket>().map(|it| it.protocol.shut_down(it, Shutdown::WRITE));
        }
    }

    /// Only a socket can be read after its writing has ended.
    fn is_open(&self, has_left: bool) -> bool {
        let is_half_open = self.inward.is_some() && self.file.downcast::<Socket>().is_some();
        self.outward.is_some() || is_half_open && !has_left
    }

    /// What to wait for at the far end, and at the file's `host` handle if it has one.
    fn awaited(&self, host: Option<&Handle>) -> impl Iterator<Item = Polled> {
        let wanted = |from: &Option<Vec<u8>>, to: &Option<Vec<u8>>| {
            Events::IN.when(from.as_ref().is_some_and(Vec::is_empty))
                | Events::OUT.when(to.as_ref().is_some_and(|held| !held.is_empty()))
        };
        let far = watch(&self.far, wanted(&self.outward, &self.inward));
        let near = host.map(|host| watch(host, wanted(&self.inward, &self.outward)));
        near.into_iter().chain([far]).filter(|polled| !polled.wanted.is_empty())
    }
}

/// Copies until either side would wait. Returns whether the direction has just ended.
fn copy(
    direction: &mut Option<Vec<u8>>,
    mut read: impl FnMut(&mut [u8]) -> Result<usize>,
    mut write: impl FnMut(&[u8]) -> Result<usize>,
) -> bool {
    while let Some(held) = direction {
        let moved = if held.is_empty() {
            held.resize(BUFFER, 0);
            let count = read(held);
            held.truncate(count.unwrap_or(0));
            count
        } else {
            write(held).inspect(|&count| drop(held.drain(..count)))
        };
        match moved {
            Ok(1..) => {}
            Err(Errno::AGAIN) => break,
            Ok(0) | Err(_) => return direction.take().is_some(),
        }
    }
    false
}
