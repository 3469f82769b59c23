//! The picoprocess's end of the [protocol](clathra_protocol::monitor).

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::ptr;

use clathra_protocol::client::{Answered, Client};
use clathra_protocol::monitor::{
    CALLS, Call, EVENTS, MAX_CALL, MAX_DESCRIPTORS, MAX_MESSAGE, Notice, Reply, Request, SLOW_CALLS,
};
use libos_base::abi::{Errno, Result, nr};
use libos_base::pal::{Command, Handle, Outcome, RawHandle, Report, Span, Supervisor};
use libos_core::sync::Mutex;
use linux_raw_sys::net::{self, cmsghdr, msghdr};

use super::Linux;
use super::call::{self, Word};
use super::layout::sandbox;
use crate::image::Brief;

/// Each lock lets one call at a time use its channel, and guards the number of the last.
#[derive(Default)]
pub struct Channels {
    calls: Mutex<u64>,
    slow_calls: Mutex<u64>,
    /// Held for all the steps of one split.
    pub splitting: Mutex<()>,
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

type HostCall = unsafe fn(u32, [u64; 6]) -> Result<u64>;

/// Waits for one message, and decodes it. Also says whether any of its descriptors were lost.
fn receive<T: serde::de::DeserializeOwned>(
    channel: u32,
    wait: HostCall,
) -> Result<(T, Vec<Handle>, bool)> {
    let mut buffer = [MaybeUninit::<u8>::uninit(); MAX_MESSAGE];
    let (mut room, mut rights) = (span(&raw mut buffer[..]), Rights::new(&[]));
    let mut message = header(&mut room, Some(&mut rights));
    // SAFETY: the header points to room that outlives the call, of which the host fills `length` bytes.
    let bytes = unsafe {
        let length = wait(nr::recvmsg, call::six([channel.word(), (&raw mut message).word()]))?;
        buffer[..length as usize].assume_init_ref()
    };
    let filled = message.msg_controllen.min(rights.header.cmsg_len);
    let count = filled.saturating_sub(size_of::<cmsghdr>()) / size_of::<u32>();
    let own = |&number| Handle::own(RawHandle(number));
    let handles = rights.descriptors.iter().take(count).map(own).collect();
    let is_cut = message.msg_flags & net::MSG_CTRUNC != 0;
    Ok((postcard::from_bytes(bytes).map_err(|_| Errno::IO)?, handles, is_cut))
}

fn exchange(
    channel: u32,
    last_id: &Mutex<u64>,
    wait: HostCall,
    request: Request,
    subjects: &[&Handle],
) -> Answered {
    let mut id = last_id.lock();
    *id += 1;
    let bytes = postcard::to_allocvec(&Call { id: *id, request }).map_err(|_| Errno::NOMEM)?;
    if bytes.len() > MAX_CALL {
        return Err(Errno::MSGSIZE);
    }
    let (mut data, mut rights) =
        (span(&raw const bytes[..]), (!subjects.is_empty()).then(|| Rights::new(subjects)));
    let message = header(&mut data, rights.as_mut());
    // SAFETY: the header points to data that outlives the call.
    unsafe { host!(sendmsg, channel, &raw const message) }?;
    loop {
        // Any other reply is to a call that was abandoned.
        let (reply, mut handles, is_cut) = receive::<Reply>(channel, wait)?;
        if is_cut {
            return Err(Errno::NFILE);
        }
        if reply.id == *id {
            return Ok((reply.result?, handles.pop()));
        }
    }
}

pub struct Monitor;

impl Client for Monitor {
    fn call(request: Request, subjects: &[&Handle]) -> Answered {
        exchange(CALLS, &sandbox().channels.calls, call::plain, request, subjects)
    }

    fn slow_call(request: Request, subjects: &[&Handle]) -> Answered {
        exchange(SLOW_CALLS, &sandbox().channels.slow_calls, call::interruptible, request, subjects)
    }
}

/// Reads a command that is waiting.
pub fn next_command() -> (Command, Vec<Handle>) {
    match receive(EVENTS, call::plain) {
        Ok((command, handles, _)) => (command, handles),
        Err(error) => fail(format_args!("the monitor has gone: {error:?}")),
    }
}

/// Sends the parts as one message. If the monitor has gone, the sandbox is about to go too.
fn post(parts: &[&[u8]; 2], how: HostCall) {
    let spans = parts.map(|part| span(part));
    // SAFETY: the host only reads the spans.
    let _ = unsafe {
        how(nr::pwritev2, call::six([EVENTS.word(), spans.as_ptr().word(), 2, u64::MAX]))
    };
}

pub fn notify(notice: &Notice) {
    let bytes: Vec<u8> = postcard::to_allocvec(notice).unwrap_or_default();
    if bytes.len() <= MAX_MESSAGE {
        post(&[&bytes, &[]], call::plain);
    }
}

/// Ends the sandbox with a reason. It needs neither the heap nor `gs`, as either may be the trouble.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    let mut text = Brief::default();
    let _ = text.write_fmt(reason);
    // The notice ends with its string, so an empty one is encoded, and its length byte replaced.
    let notice = Notice::Report(Report::Ended(Outcome::Failed(String::new())));
    let (mut head, mut tail) = ([0; 16], [0; 520]);
    if let (Ok([head @ .., _]), Ok(tail)) =
        (postcard::to_slice(&notice, &mut head), postcard::to_slice(text.as_bytes(), &mut tail))
    {
        post(&[head, tail], call::early);
    }
    loop {
        // SAFETY: with no descriptors and no timeout, the call sleeps until the monitor ends it.
        let _ = unsafe { host!(early: ppoll) };
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    match info.location() {
        Some(place) => fail(format_args!("a bug in the kernel, at {place}: {}", info.message())),
        None => fail(format_args!("a bug in the kernel: {}", info.message())),
    }
}

impl Supervisor for Linux {
    fn report(&self, report: Report) {
        if matches!(report, Report::Ended(_)) {
            notify(&Notice::Statistics(sandbox().slots.statistics()));
        }
        notify(&Notice::Report(report));
    }

    fn read_terminal(&self, length: usize) -> Result<Vec<u8>> {
        Monitor::read_terminal(length)
    }

    fn compiled_code(&self, module: &Handle) -> Result<Handle> {
        Monitor::compiled_code(module)
    }
}
