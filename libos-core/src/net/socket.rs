//! What all sockets have in common, like Linux's `struct socket`: being a file, and waiting.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;

use linux_raw_sys::ioctl;

use super::options::Options;
use super::{Incoming, Network, Outgoing, Protocol, interfaces, saved};
use crate::abi::fs::{FileKind, OpenFlags};
use crate::abi::net::{Family, Measure, MessageFlags, SocketKind};
use crate::abi::poll::Events;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{AnonInode, Dentry, File, FileOps, Inode, Io};
use crate::guest::{Ptr, Sink, Source};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue, unless_handled};

/// Linux's `struct socket`, with the generic part of its `struct sock`.
pub struct Socket {
    pub family: Family,
    pub kind: SocketKind,
    pub protocol: Box<dyn Protocol>,
    pub(super) options: Mutex<Options>,
    /// The same for the socket's whole life.
    pub(super) queue: WaitQueue,
    pub(super) network: Arc<Network>,
    /// For a socket that the first program starts with, its place among the inherited ones.
    pub(super) handed: Option<usize>,
}

impl Socket {
    pub(super) fn new(
        task: &Task,
        family: Family,
        kind: SocketKind,
        queue: WaitQueue,
        protocol: Box<dyn Protocol>,
    ) -> Self {
        let network = task.kernel.network.clone();
        Self { family, kind, protocol, options: Mutex::default(), queue, network, handed: None }
    }

    /// A socket for a connection that this one has accepted, with the same options.
    pub(super) fn new_accepted(&self, queue: WaitQueue, protocol: impl Protocol + 'static) -> Self {
        let options = Mutex::new(self.options.lock().clone());
        let (protocol, network) = (Box::new(protocol), self.network.clone());
        Self {
            family: self.family,
            kind: self.kind,
            protocol,
            options,
            queue,
            network,
            handed: None,
        }
    }

    pub fn into_file(self, task: &Task, flags: OpenFlags) -> Arc<File> {
        let inode = AnonInode::new(task, FileKind::Socket, 0o777);
        let label = format!("socket:[{}]", inode.id().inode);
        let dentry =
            Dentry::nameless(task.kernel.anon_mount.clone(), label.into(), Arc::new(inode));
        File::new(dentry, Box::new(self), flags | OpenFlags::RDWR)
    }

    /// Repeats `attempt` while it gives `EAGAIN`, if it `may_wait`, up to the socket's timeout.
    pub fn wait<T>(
        &self,
        task: &Task,
        may_wait: bool,
        wanted: Events,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if !may_wait {
            return attempt();
        }
        let timeout = self.options.lock().timeout(wanted);
        let deadline = timeout.map(|timeout| task.deadline(timeout));
        // An attempt's own `ETIMEDOUT` is about the connection, and is kept apart from the wait's.
        let outcome = task.retry(
            || self.protocol.sources(self),
            wanted,
            deadline,
            || match attempt() {
                Err(Errno::AGAIN) => Err(Errno::AGAIN),
                outcome => Ok(outcome),
            },
        );
        match outcome {
            Ok(outcome) => outcome,
            Err(Errno::TIMEDOUT) => Err(Errno::AGAIN),
            Err(error) if deadline.is_some() => Err(unless_handled(error)),
            Err(error) => Err(error),
        }
    }

    /// Sends a message; or all of a stream's bytes, unless told not to wait.
    pub fn send(
        &self,
        task: &Task,
        from: &mut Source<'_>,
        mut message: Outgoing<'_>,
    ) -> Result<usize> {
        let may_wait = !message.flags.contains(MessageFlags::DONTWAIT);
        let is_stream = self.kind == SocketKind::Stream;
        let mut done = 0;
        loop {
            let attempt = || self.protocol.send(task, self, from, &message);
            match self.wait(task, may_wait, Events::OUT, attempt) {
                Ok(count) if may_wait && is_stream && from.remaining() > 0 => done += count,
                Ok(count) => return Ok(done + count),
                Err(_) if done > 0 => return Ok(done),
                Err(error) => {
                    let is_quiet = !is_stream || message.flags.contains(MessageFlags::NOSIGNAL);
                    if error == Errno::PIPE && !is_quiet {
                        task.raise(Signal::PIPE);
                    }
                    return Err(error);
                }
            }
            message.ancillary.scm_rights = None;
        }
    }

    pub fn receive(
        &self,
        task: &Task,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        // No error is ever queued.
        if flags.contains(MessageFlags::ERRQUEUE) && self.family != Family::UNIX {
            return Err(Errno::AGAIN);
        }
        let may_wait = !flags.intersects(MessageFlags::DONTWAIT | MessageFlags::OOB);
        let fills = self.kind == SocketKind::Stream
            && flags & (MessageFlags::WAITALL | MessageFlags::PEEK | MessageFlags::OOB)
                == MessageFlags::WAITALL;
        let room = into.remaining();
        let mut next = || {
            self.wait(task, may_wait, Events::IN, || self.protocol.receive(task, self, into, flags))
        };
        let mut message = next()?;
        while fills && (1..room).contains(&message.count) && message.ancillary.scm_rights.is_none()
        {
            let Some(more) = next().ok().filter(|more| more.count > 0) else { break };
            message.count += more.count;
            message.ancillary.scm_rights = more.ancillary.scm_rights;
        }
        Ok(message)
    }
}

fn flags_for(io: &Io<'_>) -> MessageFlags {
    if io.nonblocking() { MessageFlags::DONTWAIT } else { MessageFlags::empty() }
}

impl FileOps for Socket {
    fn save(&self, saver: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::Socket(Box::new(saved::Socket::save(saver, file, self)?)))
    }

    fn does_its_own_waiting(&self) -> bool {
        true
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if into.remaining() == 0 {
            return Ok(0);
        }
        self.receive(io.task, into, flags_for(io)).map(|message| message.count)
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        // The file raises the signal.
        let flags = flags_for(io) | MessageFlags::NOSIGNAL;
        self.send(io.task, from, Outgoing { flags, ..Outgoing::default() })
    }

    fn ready(&self, _task: &Task) -> Events {
        self.protocol.ready(self)
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some(self.protocol.sources(self))
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<u64> {
        let what = match request {
            ioctl::FIONREAD => Measure::Unread,
            ioctl::TIOCOUTQ => Measure::Unsent,
            ioctl::SIOCATMARK => Measure::AtMark,
            _ => return interfaces::ioctl(task, request, argument).map(|()| 0),
        };
        Ptr::new(argument).write(&(self.protocol.measure(what)? as i32)).map(|()| 0)
    }

    fn release(&self) {
        self.protocol.release(self);
        if self.family == Family::UNIX {
            self.network.in_flight.collect();
        }
    }
}
