//! The threads that serve [`FILE_CALLS`](clathra_protocol::monitor::FILE_CALLS), one for each
//! channel. Each starts at its channel's first call, and ends with the sandbox.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::thread;

use clathra_protocol::monitor::{Call, MAX_CALL};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{Shutdown, shutdown};

use super::busy_poll::BusyPoll;
use super::files::Files;
use crate::channel::{Channel, Received, Responder};

pub struct FileWorkers {
    /// The channels that have no thread yet.
    unused: Vec<Arc<Channel>>,
    files: Arc<Files>,
    /// To shut this ends the sandbox.
    events: Arc<Channel>,
}

impl FileWorkers {
    pub fn new(unused: Vec<Arc<Channel>>, files: Arc<Files>, events: Arc<Channel>) -> Self {
        Self { unused, files, events }
    }

    pub fn unused(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.unused.iter().map(|channel| channel.as_fd())
    }

    /// Gives a thread to the channel with this index among the [unused](Self::unused).
    pub fn start(&mut self, index: usize) {
        let (channel, files, events) =
            (self.unused.remove(index), self.files.clone(), self.events.clone());
        let work = move || {
            serve(&channel, &files);
            let _ = shutdown(&*events, Shutdown::Read);
        };
        if thread::Builder::new().spawn(work).is_err() {
            let _ = shutdown(&*self.events, Shutdown::Read);
        }
    }
}

/// Returns when the sandbox has gone, or has sent a malformed message.
fn serve(channel: &Arc<Channel>, files: &Files) {
    let (mut buffer, mut busy_poll) = (vec![0; MAX_CALL], BusyPoll::default());
    if files.drop_privileges().is_err() {
        return;
    }
    loop {
        match channel.receive(&mut buffer) {
            Received::Message(Call { id, request }, subjects) => {
                Responder::new(channel, id).answer(files.serve(request, subjects.first()));
                busy_poll.note_call();
            }
            Received::Nothing if busy_poll.looks_again() => {}
            Received::Nothing if !channel.is_closed() => {
                if busy_poll.wait(&mut [PollFd::new(channel, PollFlags::IN)]).is_err() {
                    return;
                }
            }
            Received::Nothing | Received::Malformed => return,
        }
    }
}
