//! The client of a container's control socket. Reports on a job come from the sandbox, and may be
//! false.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use clathra_protocol::monitor::{Assignment, MAX_CALL};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, JobCommand, Outcome, Report};
use libos_base::policy::container::Job;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{SocketAddrUnix, SocketFlags, connect};

use crate::channel::{Channel, Received, socket};
use crate::launch::{Streams, in_file};
use crate::monitor::Caller;

/// The monitor gives a job its number.
const OWN_JOB: u64 = 0;

pub struct Connection(Channel);

impl Connection {
    /// Neither this nor a command waits for the monitor, which may be frozen.
    pub fn to(path: &Path) -> io::Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(Self(Channel::new(socket)))
    }

    pub fn send(&self, command: Command) -> io::Result<()> {
        Ok(self.0.try_send(&command, &[])?)
    }

    /// Runs `job` on the caller's standard streams, and passes the caller's signals on to it.
    /// `started` is called once it has found its program.
    pub fn run(self, job: Job, started: impl FnOnce()) -> io::Result<Outcome> {
        let caller = Caller::attach()?;
        self.assign(job)?;
        let (mut started, mut buffer) = (Some(started), vec![0; MAX_CALL]);
        loop {
            let sources = [self.0.as_fd(), caller.as_fd()];
            let mut watched = sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            retry_on_intr(|| poll(&mut watched, None))?;
            let is_closed = self.0.is_closed();
            match self.0.receive(&mut buffer) {
                Received::Message(Report::JobEnded(_, outcome), _) => return Ok(outcome),
                Received::Message(..) => started.take().map_or((), |started| started()),
                // The container has ended, and taken the job with it.
                _ if is_closed => return Ok(Outcome::Signaled(Signal::KILL)),
                Received::Malformed | Received::Nothing => {}
            }
            for command in caller.commands() {
                let command = match command {
                    Command::Signal(signal) => JobCommand::Signal(signal),
                    Command::TerminalSignal(signal) => JobCommand::TerminalSignal(signal),
                    _ => continue,
                };
                self.0.send(&Command::Job(OWN_JOB, command), None);
            }
        }
    }

    fn assign(&self, job: Job) -> io::Result<()> {
        let streams = Streams::as_they_are()?;
        let assignment = in_file(&Assignment { job, stdio: streams.flags })?;
        let files: Vec<_> = streams.files.iter().chain([&assignment]).map(AsFd::as_fd).collect();
        Ok(self.0.try_send(&Command::StartJob(OWN_JOB), &files)?)
    }
}
