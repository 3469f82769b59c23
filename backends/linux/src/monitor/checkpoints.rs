//! The monitor's part in a checkpoint: it lets one client at a time read an image from the kernel.
//!
//! The sandbox never gets the client's file, and ends only once the client confirms that the image
//! is safe.

use std::os::fd::{AsFd, BorrowedFd};

use libos_base::pal::{CheckpointError, Command};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::channel::{Channel, Received};
use crate::checkpoint::{END, GREETING, Name, is_own};

pub struct Checkpoints {
    name: Name,
    state: State,
    /// `None` once it has left.
    client: Option<Channel>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Writing,
    /// The image is whole, and the guests wait.
    Written,
}

impl Checkpoints {
    pub fn new(name: Name) -> Self {
        Self { name, state: State::Idle, client: None }
    }

    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match self.state {
            State::Idle => Some(self.name.listener.as_fd()),
            State::Writing | State::Written => self.client.as_ref().map(AsFd::as_fd),
        }
    }

    /// Returns whether the sandbox is to end.
    pub fn serve(&mut self, kernel: &Channel) -> bool {
        if self.state == State::Idle {
            self.client = self.accept(kernel).ok();
            self.state = if self.client.is_some() { State::Writing } else { State::Idle };
        } else if let Some(client) = &self.client {
            let is_closed = client.is_closed();
            match client.receive(&mut [0; 8]) {
                Received::Message(END, _) if self.state == State::Written => return true,
                Received::Nothing if !is_closed => {}
                _ => self.client = None,
            }
            self.resume_if_left(kernel);
        }
        false
    }

    fn accept(&self, kernel: &Channel) -> rustix::io::Result<Channel> {
        let client = Channel::new(net::accept_with(&self.name.listener, SocketFlags::CLOEXEC)?);
        if !is_own(&client)? {
            return Err(rustix::io::Errno::ACCESS);
        }
        let (near, far) =
            net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        client.try_send(&GREETING, &[self.name.description.as_fd(), near.as_fd()])?;
        kernel.try_send(&Command::Save, &[far.as_fd()]).map(|()| client)
    }

    /// Passes on what the kernel says of its image.
    pub fn saved(&mut self, result: &Result<(), CheckpointError>, kernel: &Channel) {
        if self.state != State::Writing {
            return;
        }
        self.client.iter().for_each(|client| client.send(result, None));
        self.state = if result.is_ok() { State::Written } else { State::Idle };
        self.client.take_if(|_| result.is_err());
        self.resume_if_left(kernel);
    }

    fn resume_if_left(&mut self, kernel: &Channel) {
        if self.state == State::Written && self.client.is_none() {
            kernel.send(&Command::Resume, None);
            self.state = State::Idle;
        }
    }
}
