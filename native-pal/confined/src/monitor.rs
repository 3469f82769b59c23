//! A sandbox's end of the [monitor's protocol](clathra_protocol::monitor).

use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

use clathra_protocol::monitor::{
    Answer, CALLS, COLLECT, Call, EVENTS, FOREIGN, MAX_CALL, MAX_DESCRIPTORS, MAX_MESSAGE, Notice,
    Reply, Request, SLOW_CALLS,
};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Command, Handle, RawHandle, Span};
use linux_raw_sys::general::F_DUPFD;
use linux_raw_sys::net::{self, cmsghdr, msghdr};
use serde::de::DeserializeOwned;

use crate::syscall::{Word, new_handle};
use crate::{Confined, Process};

/// One of the functions of a [`Process`] that make a system call.
type HostCall = unsafe fn(u32, [u64; 6]) -> Result<u64>;

/// The monitor's reply to a request that it has granted. Asking it for what it lacks is `EIO`.
pub struct Granted {
    pub answer: Answer,
    pub descriptor: Option<Handle>,
}

impl Granted {
    pub fn handle(self) -> Result<Handle> {
        self.descriptor.ok_or(Errno::IO)
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        match self.answer {
            Answer::Bytes(bytes) => Ok(bytes),
            _ => Err(Errno::IO),
        }
    }

    pub fn size(self) -> Result<u64> {
        match self.answer {
            Answer::Size(size) => Ok(size),
            _ => Err(Errno::IO),
        }
    }
}

impl<P: Process> Confined<P> {
    /// Asks the monitor for something that it answers at once. `subjects` go as `SCM_RIGHTS`.
    pub fn ask(request: Request, subjects: &[&Handle]) -> Result<Granted> {
        P::with_channel(CALLS, |id| Self::exchange(CALLS, P::plain, Call { id, request }, subjects))
    }

    /// As `ask`, for a request of the kinds that `FILE_CALLS` take.
    pub fn ask_about_file(request: Request, file: &Handle) -> Result<Granted> {
        P::with_file_channel(|channel, id| {
            Self::exchange(channel, P::plain, Call { id, request }, &[file])
        })
    }

    /// Asks for something that may take long. An interrupt abandons the call, with `EINTR`.
    pub fn ask_and_wait(request: Request, subjects: &[&Handle]) -> Result<Granted> {
        P::with_channel(SLOW_CALLS, |id| {
            Self::exchange(SLOW_CALLS, P::interruptible, Call { id, request }, subjects)
        })
    }

    /// Reads the monitor's next command, with the handles that there was room for.
    pub fn next_command() -> Result<(Command, Vec<Handle>)> {
        receive::<P, _>(EVENTS, P::plain, 0)
            .map(|Received { message, handles, .. }| (message, handles))
    }

    /// Tells the monitor something. If it has gone, the sandbox is about to go too.
    pub fn notify(notice: &Notice) {
        let bytes = postcard::to_allocvec(notice).unwrap_or_default();
        if bytes.len() <= MAX_MESSAGE {
            // SAFETY: a `Process` makes the call that it is given.
            unsafe { post([&bytes, &[]], P::plain) };
        }
    }

    /// Looks for a quick call's reply a few times before it sleeps, since a wake-up takes longer than
    /// most answers do.
    fn reply(channel: u32, wait: HostCall) -> Result<Received<Reply>> {
        const LOOKS: usize = 64;
        for look in (0..LOOKS).take_while(|_| channel != SLOW_CALLS) {
            // The monitor may be waiting for this processor.
            if look % 4 == 0 {
                // SAFETY: the call takes nothing.
                let _ = unsafe { host!(sched_yield) };
            }
            match receive::<P, _>(channel, P::plain, net::MSG_DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                reply => return reply,
            }
        }
        on_channel(channel, || receive::<P, _>(channel, wait, 0))
    }

    /// Sends a call, and does not wait for a reply.
    pub fn send(channel: u32, call: &Call, subjects: &[&Handle]) -> Result {
        let bytes = postcard::to_allocvec(call).map_err(|_| Errno::NOMEM)?;
        if bytes.len() > MAX_CALL {
            return Err(Errno::MSGSIZE);
        }
        let mut data = span(&raw const bytes[..]);
        let mut rights = (!subjects.is_empty()).then(|| Rights::new(subjects));
        let message = header(&mut data, rights.as_mut());
        // SAFETY: the header points to data that outlives the call.
        on_channel(channel, || unsafe { host!(sendmsg, channel, &raw const message) }).map(drop)
    }

    fn exchange(channel: u32, wait: HostCall, call: Call, subjects: &[&Handle]) -> Result<Granted> {
        Self::send(channel, &call, subjects)?;
        loop {
            let Received { message: Reply { id, result }, mut handles, is_cut } =
                Self::reply(channel, wait)?;
            if is_cut {
                return Err(Errno::NFILE);
            }
            // Any other reply is to a call that was abandoned.
            if id == call.id {
                return Ok(Granted { answer: result?, descriptor: handles.pop() });
            }
        }
    }
}

/// Repeats `attempt` after a signal, unless it is a step of a slow call, which a signal abandons.
pub fn on_channel<T>(channel: u32, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(Errno::INTR) if channel != SLOW_CALLS => {}
            result => return result,
        }
    }
}

/// Sends `parts` as one notice, without using the heap.
///
/// # Safety
/// `call` makes the system call that it is given.
pub unsafe fn post(parts: [&[u8]; 2], call: HostCall) {
    let spans = parts.map(|part| span(part));
    // SAFETY: the host only reads the spans.
    let send =
        || unsafe { syscall!(call => pwritev2, EVENTS, spans.as_ptr(), spans.len(), u64::MAX) };
    let _ = on_channel(EVENTS, send);
}

struct Received<T> {
    message: T,
    handles: Vec<Handle>,
    /// Whether any descriptors were lost, for want of room.
    is_cut: bool,
}

/// Waits for one message, and decodes it.
fn receive<P: Process, T: DeserializeOwned>(
    channel: u32,
    wait: HostCall,
    flags: u32,
) -> Result<Received<T>> {
    let mut buffer = [MaybeUninit::<u8>::uninit(); MAX_MESSAGE];
    let (mut room, mut rights) = (span(&raw mut buffer[..]), Rights::new(&[]));
    let mut message = header(&mut room, Some(&mut rights));
    // SAFETY: the header points to room that outlives the call, of which the host fills `length` bytes.
    let bytes = unsafe {
        let length = syscall!(wait => recvmsg, channel, &raw mut message, flags)?;
        buffer[..length as usize].assume_init_ref()
    };
    let filled = message.msg_controllen.min(rights.header.cmsg_len);
    let count = filled.saturating_sub(size_of::<cmsghdr>()) / size_of::<u32>();
    // SAFETY: the host has just installed these descriptors.
    let own = |&number| unsafe { Handle::from_raw(RawHandle(number)) };
    let mut handles: Vec<_> = rights.descriptors.iter().take(count).map(own).collect();
    let mut is_cut = message.msg_flags & net::MSG_CTRUNC != 0;
    let (message, rest) = postcard::take_from_bytes(bytes).map_err(|_| Errno::IO)?;
    for ticket in postcard::from_bytes::<Range<u64>>(rest).unwrap_or_default() {
        match collect::<P>(ticket) {
            Ok(handle) if !is_cut => handles.push(handle),
            _ => is_cut = true,
        }
    }
    Ok(Received { message, handles, is_cut })
}

/// Gets a descriptor that the monitor does not pass as `SCM_RIGHTS`.
fn collect<P: Process>(ticket: u64) -> Result<Handle> {
    // SAFETY: the call takes no pointer, and returns a new descriptor.
    let place = unsafe { new_handle(host!(fcntl, EVENTS, F_DUPFD, FOREIGN)) };
    let number = place.as_ref().map_or(0, |place| place.raw().0);
    // SAFETY: the call replaces no descriptor but the one that has just been made for that.
    let collected = on_channel(EVENTS, || unsafe { host!(fcntl, number, COLLECT, ticket) });
    place.and_then(|handle| collected.map(|_| handle))
}

/// A control message with descriptors.
#[repr(C)]
struct Rights {
    header: cmsghdr,
    descriptors: [u32; MAX_DESCRIPTORS],
}

impl Rights {
    fn new(handles: &[&Handle]) -> Self {
        let header = cmsghdr {
            cmsg_len: size_of::<cmsghdr>() + handles.len() * size_of::<u32>(),
            cmsg_level: net::SOL_SOCKET as i32,
            cmsg_type: net::SCM_RIGHTS as i32,
        };
        let number = |index: usize| handles.get(index).map_or(0, |handle| handle.raw().0);
        Self { header, descriptors: core::array::from_fn(number) }
    }
}

fn span<T>(bytes: *const [T]) -> Span {
    Span { address: bytes.word(), length: bytes.len() as u64 }
}

fn header(span: &mut Span, rights: Option<&mut Rights>) -> msghdr {
    msghdr {
        msg_name: ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: ptr::from_mut(span).cast(),
        msg_iovlen: 1,
        msg_controllen: if rights.is_some() { size_of::<Rights>() } else { 0 },
        msg_control: rights.map_or(ptr::null_mut(), |rights| ptr::from_mut(rights).cast()),
        msg_flags: 0,
    }
}
