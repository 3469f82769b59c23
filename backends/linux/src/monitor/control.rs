//! The socket on which a container's monitor takes commands for its kernel.
//!
//! Whoever can reach the socket's name is trusted. Each connection may start one job, which is
//! killed if the connection closes. The sandbox can only send reports on a job to that connection,
//! and only as far as there is room.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, JobCommand, Outcome, Report};
use rustix::net::{SocketFlags, accept_with};

use crate::channel::{Channel, Received};

/// Further ones wait to be accepted.
const MOST_CLIENTS: usize = 512;

pub struct Control {
    listener: OwnedFd,
    /// By the number that a job of theirs has.
    clients: BTreeMap<u64, Client>,
    last_number: u64,
}

struct Client {
    channel: Channel,
    has_job: bool,
}

impl Control {
    /// The `listener` does not block.
    pub fn new(listener: OwnedFd) -> Self {
        Self { listener, clients: BTreeMap::new(), last_number: 0 }
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listener = self.has_room().then(|| self.listener.as_fd());
        self.clients.values().map(|client| client.channel.as_fd()).chain(listener)
    }

    fn has_room(&self) -> bool {
        self.clients.len() < MOST_CLIENTS
    }

    /// Passes on the commands that have arrived, those of the oldest connection first.
    pub fn relay(&mut self, kernel: &Channel) {
        if self.has_room()
            && let Ok(socket) = accept_with(&self.listener, SocketFlags::CLOEXEC)
        {
            self.last_number += 1;
            let client = Client { channel: Channel::new(socket), has_job: false };
            self.clients.insert(self.last_number, client);
        }
        self.clients.retain(|&number, client| client.relay(number, kernel));
    }

    /// Passes on what the kernel says of a job.
    pub fn tell(&self, job: u64, report: &Report) {
        if let Some(client) = self.clients.get(&job).filter(|client| client.has_job) {
            client.channel.send(report, None);
        }
    }
}

impl Client {
    /// Returns whether the connection is still open.
    fn relay(&mut self, number: u64, kernel: &Channel) -> bool {
        let is_closed = self.channel.is_closed();
        while let Received::Message(command, descriptors) = self.channel.receive(&mut [0; 64]) {
            let command = match command {
                Command::StartJob(_) if self.has_job => continue,
                Command::StartJob(_) => Command::StartJob(number),
                Command::Job(_, command) => Command::Job(number, command),
                command => command,
            };
            let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
            let sent = kernel.try_send(&command, &descriptors);
            if let Command::StartJob(_) = command {
                self.has_job = sent.is_ok();
                if !self.has_job {
                    let outcome = Outcome::Failed("its kernel takes no commands".into());
                    self.channel.send(&Report::JobEnded(number, outcome), None);
                }
            }
        }
        if is_closed && self.has_job {
            kernel.send(&Command::Job(number, JobCommand::Signal(Signal::KILL)), None);
        }
        !is_closed
    }
}
