//! An enclave host's end of the [protocol](clathra_protocol::monitor).
//!
//! All its processes share the channels, so one call at a time uses each, from request to reply.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::process;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use clathra_protocol::client::{Answered, Client};
use clathra_protocol::monitor::{
    CALLS, Call, EVENTS, MAX_CALL, MAX_DESCRIPTORS, MAX_MESSAGE, Notice, Reply, Request, SLOW_CALLS,
};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, Outcome, RawHandle, Report};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::thread::futex;
use rustix::{cmsg_space, io};
use serde::de::DeserializeOwned;

use super::errno;

pub struct Link;

impl Client for Link {
    fn call(request: Request, subjects: &[&Handle]) -> Answered {
        static LINE: Line = Line::new(CALLS);
        LINE.exchange(request, subjects)
    }

    fn slow_call(request: Request, subjects: &[&Handle]) -> Answered {
        static LINE: Line = Line::new(SLOW_CALLS);
        LINE.exchange(request, subjects)
    }
}

/// A channel for calls, as one process has it.
struct Line {
    channel: u32,
    /// 1 while a thread has it. Unlike a `Mutex`, it can be waited for until a signal comes.
    busy: AtomicU32,
    calls: AtomicU32,
}

/// A thread's use of a [`Line`].
struct Turn<'a>(&'a Line);

impl Line {
    const fn new(channel: u32) -> Self {
        Self { channel, busy: AtomicU32::new(0), calls: AtomicU32::new(0) }
    }

    fn exchange(&self, request: Request, subjects: &[&Handle]) -> Answered {
        let id = u64::from(process::id()) << 32 | u64::from(self.calls.fetch_add(1, Relaxed));
        let bytes = postcard::to_allocvec(&Call { id, request }).or(Err(Errno::NOMEM))?;
        if bytes.len() > MAX_CALL {
            return Err(Errno::MSGSIZE);
        }
        let _turn = self.take_turn()?;
        self.wait(|| send(self.channel, &bytes, subjects))?;
        loop {
            // Any other reply is to a call that was abandoned.
            let (reply, handle) = self.wait(|| receive::<Reply>(self.channel))?;
            if reply.id == id {
                return Ok((reply.result?, handle));
            }
        }
    }

    fn take_turn(&self) -> Result<Turn<'_>> {
        while self.busy.swap(1, Acquire) == 1 {
            self.wait(|| match futex::wait(&self.busy, futex::Flags::PRIVATE, 1, None) {
                Err(io::Errno::INTR) => Err(Errno::INTR),
                _ => Ok(()),
            })?;
        }
        let turn = Turn(self);
        // A record lock belongs to a process, and ends if that is killed.
        let lock = || fcntl_lock(borrow(self.channel), FlockOperation::LockExclusive);
        // The host sees a deadlock where two threads of each process wait for different channels.
        while self.wait(|| match lock() {
            Err(io::Errno::DEADLK) => Ok(true),
            locked => locked.map(|()| false).map_err(errno),
        })? {
            std::thread::yield_now();
        }
        Ok(turn)
    }

    /// Only a slow call is abandoned for a signal.
    fn wait<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(Errno::INTR) if self.channel != SLOW_CALLS => {}
                result => return result,
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // Neither can fail, on a channel that is always open and a valid address.
        let _ = fcntl_lock(borrow(self.0.channel), FlockOperation::Unlock);
        self.0.busy.store(0, Release);
        let _ = futex::wake(&self.0.busy, futex::Flags::PRIVATE, 1);
    }
}

fn borrow(channel: u32) -> BorrowedFd<'static> {
    // SAFETY: the filter keeps the channels open.
    unsafe { BorrowedFd::borrow_raw(channel as i32) }
}

pub fn fd(handle: &Handle) -> BorrowedFd<'_> {
    // SAFETY: a handle's descriptor stays open until the handle is dropped.
    unsafe { BorrowedFd::borrow_raw(handle.raw().0 as i32) }
}

pub fn own(file: OwnedFd) -> Handle {
    Handle::own(RawHandle(file.into_raw_fd() as u32))
}

fn send(channel: u32, bytes: &[u8], subjects: &[&Handle]) -> Result {
    let subjects: Vec<_> = subjects.iter().copied().map(fd).collect();
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !subjects.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&subjects));
    }
    let sent = sendmsg(borrow(channel), &[IoSlice::new(bytes)], &mut control, SendFlags::empty());
    sent.map(drop).map_err(errno)
}

/// Waits for one message, and decodes it.
pub fn receive<T: DeserializeOwned>(channel: u32) -> Result<(T, Option<Handle>)> {
    let mut buffer = [0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let room = &mut [IoSliceMut::new(&mut buffer)];
    let received =
        recvmsg(borrow(channel), room, &mut control, RecvFlags::empty()).map_err(errno)?;
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::NFILE);
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let message = postcard::from_bytes(&buffer[..received.bytes]).or(Err(Errno::IO))?;
    Ok((message, descriptor.map(own)))
}

/// If the monitor has gone, the sandbox is about to go too.
pub fn notify(notice: &Notice) {
    let bytes = postcard::to_allocvec(notice).expect("plain data can be serialized");
    if bytes.len() <= MAX_MESSAGE {
        let _ = io::retry_on_intr(|| io::write(borrow(EVENTS), &bytes));
    }
}

/// Ends the sandbox with a reason.
pub fn fail(mut reason: String) -> ! {
    reason.truncate(reason.floor_char_boundary(MAX_MESSAGE / 2));
    notify(&Notice::Report(Report::Ended(Outcome::Failed(reason))));
    // SAFETY: the call takes no pointer. The handlers that `exit` would run are the caller's.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}
