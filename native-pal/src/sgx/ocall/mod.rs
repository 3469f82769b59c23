//! Switchless OCALLs: calls to the host that do not exit the enclave. Intel's SDK uses the same
//! name, and Gramine calls them exitless.
//!
//! A fiber writes its OCALL in a slot of the untrusted memory, queues its ID, and blocks. An
//! OCALL worker outside writes the reply in the same slot, and queues the ID back. Which
//! IDs are pending is known only in here, so one that is invented or replayed ends the enclave.

mod directories;
mod inotify;
mod sockets;
mod streams;
mod supervisor;
mod transfer;
mod waiting;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use clathra_protocol::enclave::{Call, CallId, Exit, ROOT, SLOTS};
use libos_base::abi::{Errno, Result};
use serde::de::DeserializeOwned;

pub use self::directories::metadata;
pub use self::supervisor::next_command;
pub use self::transfer::{read_file, write_file};
pub use self::waiting::{wait, wait_on_set};
use super::boot::enclave;
use super::entry::{abort, leave};
use super::fiber::Fiber;
use super::spin::Spin;
use super::{clock, scheduler};

/// Calls that may wait for ever leave this many slots to the others.
const RESERVED_SLOTS: usize = 64;

struct Calls {
    /// For each slot that has ever been used, the call that awaits its reply.
    awaited: Vec<Option<(CallId, Arc<Fiber>)>>,
    /// The last to be freed is the next to be used, so few pages are ever touched.
    free: Vec<usize>,
    last_serial: u64,
    requests_written: u64,
}

static CALLS: Spin<Calls> =
    Spin::new(Calls { awaited: Vec::new(), free: Vec::new(), last_serial: 0, requests_written: 0 });
/// Changed only under the lock.
static REPLIES_READ: AtomicU64 = AtomicU64::new(0);

/// A call, and how it is to be made.
pub struct Request<'a> {
    call: Call,
    payload: &'a [u8],
    room: usize,
    is_over: Option<&'a dyn Fn() -> bool>,
}

/// Makes a call that has no payload either way, and does not wait for the outside world.
pub fn call<T: DeserializeOwned>(call: Call) -> Result<T> {
    Request::new(call).send().map(|(answer, _)| answer)
}

fn is_interrupted() -> bool {
    Fiber::current().interrupted.swap(false, SeqCst)
}

impl<'a> Request<'a> {
    pub fn new(call: Call) -> Self {
        Self { call, payload: &[], room: 0, is_over: None }
    }

    pub fn with(self, payload: &'a [u8]) -> Self {
        Self { payload, ..self }
    }

    /// Lets the reply have a payload of up to `room` bytes.
    pub fn with_room(self, room: usize) -> Self {
        Self { room, ..self }
    }

    /// Has the call cancelled once `is_over` says so. It is asked whenever the fiber is unblocked.
    pub fn until(self, is_over: &'a dyn Fn() -> bool) -> Self {
        Self { is_over: Some(is_over), ..self }
    }

    /// Lets an interrupt end the call, if it `may_wait`.
    pub fn interruptible(self, may_wait: bool) -> Self {
        if may_wait { self.until(&is_interrupted) } else { self }
    }

    /// Returns the reply and its payload.
    pub fn send<T: DeserializeOwned>(self) -> Result<(T, Vec<u8>)> {
        let message = postcard::to_allocvec(&self.call).map_err(|_| Errno::NOMEM)?;
        let call_id = self.take_slot()?;
        let slot = &enclave().untrusted_memory.slots[call_id.slot()];
        let mut reply = Err(Errno::MSGSIZE);
        if slot.message.store(&message) && slot.payload.store(self.payload) {
            self.await_reply(call_id);
            reply =
                slot.message.load(usize::MAX).zip(slot.payload.load(self.room)).ok_or(Errno::IO);
        }
        CALLS.lock().free.push(call_id.slot());

        let (message, payload) = reply?;
        match postcard::take_from_bytes::<Result<T>>(&message) {
            Ok((Ok(answer), [])) => Ok((answer, payload)),
            Ok((Err(error), [])) if self.could_fail_with(error) => Err(error),
            _ => Err(Errno::IO),
        }
    }

    /// The host is given no pointer, so `EFAULT` is a lie, as are the kernel's own restart codes.
    fn could_fail_with(&self, error: Errno) -> bool {
        match error {
            Errno::INTR => self.is_over.is_some(),
            _ => error != Errno::FAULT && !error.is_restart() && error.name().is_some(),
        }
    }

    fn take_slot(&self) -> Result<CallId> {
        let most = if self.is_over.is_some() { SLOTS - RESERVED_SLOTS } else { SLOTS };
        loop {
            if self.is_over.is_some_and(|is_over| is_over()) {
                return Err(Errno::INTR);
            }
            let mut calls = CALLS.lock();
            if calls.awaited.len() - calls.free.len() < most {
                let slot = calls.free.pop().unwrap_or_else(|| {
                    calls.awaited.push(None);
                    calls.awaited.len() - 1
                });
                calls.last_serial += 1;
                return Ok(CallId::new(calls.last_serial, slot));
            }
            drop(calls);
            scheduler::block_until(clock::after(Duration::from_millis(10)));
        }
    }

    fn await_reply(&self, call_id: CallId) {
        CALLS.lock().awaited[call_id.slot()] = Some((call_id, Fiber::this()));
        submit(call_id);
        let mut is_over = self.is_over;
        while CALLS.lock().awaited[call_id.slot()].is_some() {
            match is_over.take_if(|is_over| is_over()) {
                Some(_) => submit(call_id.cancellation()),
                None => Fiber::block(),
            }
        }
    }
}

fn submit(call_id: CallId) {
    let untrusted_memory = enclave().untrusted_memory;
    untrusted_memory.requests.push(&mut CALLS.lock().requests_written, call_id);
    if untrusted_memory.ocall_workers.ring(&untrusted_memory.cpu_load) {
        leave(Exit::Wake { enclave_slot: None });
    }
}

pub fn has_replies() -> bool {
    enclave().number == ROOT
        && enclave().untrusted_memory.replies.has_more(REPLIES_READ.load(Relaxed))
}

/// Unblocks the fibers whose replies have come. For the scheduler.
pub fn take_replies() {
    if !has_replies() {
        return;
    }
    let mut calls = CALLS.lock();
    while let Some(call_id) = enclave().untrusted_memory.replies.get(REPLIES_READ.load(Relaxed)) {
        REPLIES_READ.fetch_add(1, Relaxed);
        let call = calls.awaited.get_mut(call_id.slot());
        match call.and_then(|call| call.take_if(|(own, _)| *own == call_id)) {
            Some((_, fiber)) => fiber.unblock_for_later(),
            None => abort(format_args!("the host has answered a call that was not being made")),
        };
    }
}

/// Passes a reply that is sound.
fn check<T>(answer: T, is_sound: bool) -> Result<T> {
    if is_sound { Ok(answer) } else { Err(Errno::IO) }
}

/// A count that a guest will be given as an `int`.
fn count(call: Call) -> Result<usize> {
    let count: u32 = self::call(call)?;
    check(count as usize, count <= i32::MAX as u32)
}
