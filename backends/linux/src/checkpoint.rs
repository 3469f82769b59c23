//! Named sandboxes, and the checkpoint images that they are saved to and restored from.
//!
//! A name is an abstract Unix socket, so it needs no directory and is never left behind. It belongs
//! to one user in one network namespace, and each end checks who is at the other.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::iter;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use clathra_protocol::monitor::{Arrival, MAX_MESSAGE};
use libos_base::pal::CheckpointError;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, SocketAddrUnix, SocketFlags};
use rustix::process::geteuid;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, Received, socket};

/// The monitor's first message, with the description and the stream of the image's body.
pub(crate) const GREETING: u8 = 1;
/// The client's confirmation that the image is safe, and that the sandbox is to end.
pub(crate) const END: u8 = 2;

/// An image to restore from.
pub struct Image {
    /// The sandbox gets this, so it is open only for reading.
    pub file: OwnedFd,
    pub body: Range<u64>,
    /// For a process that has left another sandbox, what it was passed.
    pub passed: Option<Vec<OwnedFd>>,
}

impl Image {
    pub(crate) fn arrival(&self) -> Arrival {
        Arrival { body: self.body.clone(), passed: self.passed.as_ref().map(Vec::len) }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        iter::once(&self.file).chain(self.passed.iter().flatten()).map(AsFd::as_fd)
    }
}

/// A sandbox's claim to its name.
pub struct Name {
    pub(crate) listener: OwnedFd,
    pub(crate) description: File,
}

impl Name {
    /// Whoever asks for a checkpoint gets `description` too. `AddrInUse` if the name is taken.
    pub fn claim(name: &str, description: &[u8]) -> io::Result<Self> {
        let listener = socket(SocketFlags::NONBLOCK)?;
        net::bind(&listener, &address(name)?)?;
        net::listen(&listener, 16)?;
        let mut file = File::from(memfd_create(c"description", MemfdFlags::CLOEXEC)?);
        file.write_all(description)?;
        Ok(Self { listener, description: file })
    }
}

fn address(name: &str) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("clathra/{}/{name}", geteuid().as_raw()).as_bytes())
}

/// Whether the other end is this user's.
pub(crate) fn is_own(channel: &Channel) -> rustix::io::Result<bool> {
    Ok(net::sockopt::socket_peercred(channel)?.uid == geteuid())
}

/// A checkpoint that is under way. When this is dropped, the sandbox resumes.
pub struct Checkpoint {
    monitor: Channel,
    /// As it was given to [`Name::claim`].
    pub description: Vec<u8>,
    /// What the sandbox's kernel writes. It is untrusted.
    pub body: UnixStream,
}

impl Checkpoint {
    /// `ConnectionRefused` if no sandbox has the name.
    pub fn begin(name: &str) -> io::Result<Self> {
        let monitor = Channel::new(socket(SocketFlags::empty())?);
        net::connect(&monitor, &address(name)?)?;
        if !is_own(&monitor)? {
            return Err(io::Error::other("another user has taken its name"));
        }
        let (greeting, files): (u8, _) = next(&monitor)?;
        let (GREETING, Ok([description, body])) = (greeting, <[OwnedFd; 2]>::try_from(files))
        else {
            return Err(io::Error::other("it runs under a Clathra that this one does not know"));
        };
        let file = File::from(description);
        let mut description = vec![0; file.metadata()?.len() as usize];
        file.read_exact_at(&mut description, 0)?;
        Ok(Self { monitor, description, body: body.into() })
    }

    /// Whether the body, which has been read to its end, is whole.
    pub fn verdict(&self) -> io::Result<Result<(), CheckpointError>> {
        Ok(next(&self.monitor)?.0)
    }

    /// Ends the sandbox, and waits until its ports and its locks are free.
    pub fn end_sandbox(self) -> io::Result<()> {
        self.monitor.try_send(&END, &[])?;
        let mut gone = [PollFd::new(&self.monitor, PollFlags::RDHUP)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut gone, None)).map(drop)?)
    }
}

fn next<T: DeserializeOwned>(monitor: &Channel) -> io::Result<(T, Vec<OwnedFd>)> {
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(monitor, PollFlags::IN)], None))?;
    match monitor.receive(&mut vec![0; MAX_MESSAGE]) {
        Received::Message(message, files) => Ok((message, files)),
        _ => Err(io::Error::new(ErrorKind::UnexpectedEof, "it has ended")),
    }
}
