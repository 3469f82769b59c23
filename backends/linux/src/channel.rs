//! A channel: a Unix `SOCK_SEQPACKET` socket that carries messages, with descriptors in
//! `SCM_RIGHTS`. Neither sending nor receiving ever waits.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use clathra_protocol::monitor::{Answer, MAX_DESCRIPTORS, Reply};
use libos_base::abi::Errno;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg,
    sendmsg, socket_with,
};
use rustix::{cmsg_space, io};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::addfd::ForeignDescriptors;

pub struct Channel {
    socket: OwnedFd,
    /// Present if the other end must get files by this way, and not as `SCM_RIGHTS`.
    foreign: Option<Arc<ForeignDescriptors>>,
}

pub enum Received<T> {
    /// With the first few descriptors that came along. Any others have been closed.
    Message(T, Vec<OwnedFd>),
    Malformed,
    Nothing,
}

/// A socket for a channel, or for a listener that accepts them.
pub fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Self {
        Self::to_sandbox(socket, None)
    }

    pub fn to_sandbox(socket: OwnedFd, foreign: Option<Arc<ForeignDescriptors>>) -> Self {
        Self { socket, foreign }
    }

    pub fn receive<T: DeserializeOwned>(&self, buffer: &mut [u8]) -> Received<T> {
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let mut receive = || recvmsg(self, &mut [IoSliceMut::new(buffer)], &mut control, flags);
        let received = match receive() {
            // The sandbox died with messages of ours unread. Its own are still to be had.
            Err(io::Errno::CONNRESET) => receive(),
            result => result,
        };
        let Some(received) = received.ok().filter(|received| received.bytes > 0) else {
            return Received::Nothing;
        };
        let descriptors = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors.collect()),
            _ => None,
        });
        match postcard::from_bytes(&buffer[..received.bytes]) {
            Ok(message) if !received.flags.contains(ReturnFlags::TRUNC) => {
                Received::Message(message, descriptors.unwrap_or_default())
            }
            _ => Received::Malformed,
        }
    }

    /// A sandbox that has let its channel fill up, or has died, loses the message.
    pub fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) {
        let _ = self.try_send(message, descriptor.as_slice());
    }

    pub fn try_send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let is_socket =
            |it| fstat(it).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_socket());
        match &self.foreign {
            Some(foreign) if !descriptors.iter().all(is_socket) => foreign
                .offer(descriptors, |tickets| self.send_with_rights(&(message, tickets), &[])),
            _ => self.send_with_rights(message, descriptors),
        }
    }

    fn send_with_rights(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let bytes = postcard::to_allocvec(message).expect("plain data can be serialized");
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        sendmsg(self, &[IoSlice::new(&bytes)], &mut control, flags).map(drop)
    }

    /// Whether the other end has gone. What it sent before may still be there to receive.
    pub fn is_closed(&self) -> bool {
        poll(&mut [PollFd::new(self, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    /// Waits until the sandbox's descriptor table is closed, and with it its locks and sockets.
    pub fn wait_for_hangup(&self, limit: &Timespec) {
        let _ = io::retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::HUP)], Some(limit)));
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The means to answer one call, from any thread.
#[derive(Clone)]
pub struct Responder {
    channel: Arc<Channel>,
    id: u64,
}

impl Responder {
    pub fn new(channel: &Arc<Channel>, id: u64) -> Self {
        Self { channel: Arc::clone(channel), id }
    }

    pub fn answer(&self, result: io::Result<Answer>) {
        let result = result.map_err(|error| Errno::from_raw(error.raw_os_error() as u16));
        self.channel.send(&Reply { id: self.id, result }, None);
    }

    pub fn answer_with(&self, descriptor: BorrowedFd<'_>) {
        self.pass(Answer::Done, descriptor);
    }

    pub fn answer_opened(&self, result: io::Result<OwnedFd>) {
        match result {
            Ok(descriptor) => self.answer_with(descriptor.as_fd()),
            Err(error) => self.answer(Err(error)),
        }
    }

    /// As `answer_opened`, but always as `SCM_RIGHTS`, so that the sandbox can change the metadata.
    pub fn answer_changeable(&self, result: io::Result<OwnedFd>) {
        let reply = Reply { id: self.id, result: Ok(Answer::Done) };
        let send = |file: OwnedFd| self.channel.send_with_rights(&reply, &[file.as_fd()]);
        if let Err(error) = result.and_then(send) {
            self.answer(Err(error));
        }
    }

    pub fn pass(&self, answer: Answer, descriptor: BorrowedFd<'_>) {
        let reply = Reply { id: self.id, result: Ok(answer) };
        if let Err(error) = self.channel.try_send(&reply, &[descriptor]) {
            self.answer(Err(error));
        }
    }
}
