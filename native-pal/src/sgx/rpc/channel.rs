//! The secure channel between the root and a child enclave, over a pair of pipes in untrusted
//! memory.
//!
//! A frame is its length, and then that many bytes sealed with AES-GCM. Each direction has its own
//! key, and counts its frames for nonces. So a frame that is altered, replayed, dropped or moved
//! fails to open, and that ends the enclave. The host sees only lengths and times.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use aes_gcm::{AeadInPlace, Aes128Gcm, KeyInit, Nonce};
use clathra_protocol::enclave::{Exit, PIPE_SIZE, Pipe, ROOT};
use libos_core::sync::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::local_attestation;
use crate::sgx::boot::enclave;
use crate::sgx::entry::{abort, leave};
use crate::sgx::fiber::Fiber;
use crate::sgx::spin::Spin;

/// The most data that a message can have.
pub const MAX_DATA: usize = 64 << 10;
const MAX_FRAME: usize = MAX_DATA + 256;
/// So little that a writer never waits for room that the reader has not been asked to make.
const MAX_UNNOTIFIED: u64 = 32 << 10;
const HEADER: usize = size_of::<u64>();
const TAG: usize = 16;

/// The fibers that wait for a notification about a pipe, by the slot that it belongs to.
static WAITERS: Spin<BTreeMap<u32, Vec<Arc<Fiber>>>> = Spin::new(BTreeMap::new());

pub struct Channel {
    /// The child enclave's, at either end.
    enclave_slot: u32,
    outgoing: Mutex<Direction>,
    incoming: Mutex<Direction>,
}

struct Direction {
    pipe: &'static Pipe,
    position: u64,
    /// How far the writer has told the reader to look.
    notified: u64,
    /// Absent during the handshake.
    cipher: Option<Aes128Gcm>,
    frames: u64,
}

impl Direction {
    fn new(pipe: &'static Pipe) -> Mutex<Self> {
        Mutex::new(Self { pipe, position: 0, notified: 0, cipher: None, frames: 0 })
    }

    fn next_nonce(&mut self) -> Nonce<aes_gcm::aead::consts::U12> {
        self.frames += 1;
        let mut nonce = Nonce::default();
        nonce[..8].copy_from_slice(&self.frames.to_le_bytes());
        nonce
    }
}

fn tampered() -> ! {
    abort(format_args!("the host has tampered with a message between enclaves"))
}

impl Channel {
    /// Returns once both ends have attested themselves. `None` if the other has gone first.
    pub fn open(enclave_slot: u32) -> Option<Self> {
        let is_root = enclave().number == ROOT;
        let place = &enclave().untrusted_memory.enclave_slots[enclave_slot as usize];
        let [outgoing, incoming] = match is_root {
            true => [&place.from_root, &place.to_root].map(Direction::new),
            false => [&place.to_root, &place.from_root].map(Direction::new),
        };
        let channel = Self { enclave_slot, outgoing, incoming };
        let exchange = |mine: &[u8]| {
            channel.send(&(), mine);
            channel.receive::<()>().map(|((), theirs)| theirs)
        };
        let [sending, receiving] = local_attestation::agree(is_root, exchange)?;
        channel.outgoing.lock().cipher = Some(Aes128Gcm::new(&sending.into()));
        channel.incoming.lock().cipher = Some(Aes128Gcm::new(&receiving.into()));
        Some(channel)
    }

    /// Does nothing if the other end has gone.
    pub fn send(&self, message: &impl Serialize, data: &[u8]) {
        self.put(message, data, true);
    }

    /// As `send`, but unless it `is_urgent` the other end may hear of it only with a later message.
    pub fn put(&self, message: &impl Serialize, data: &[u8], is_urgent: bool) {
        let mut frame = Vec::with_capacity(data.len() + 128);
        frame.extend([0; HEADER]);
        let mut frame = postcard::to_extend(message, frame).expect("plain data can be serialized");
        frame.extend(data);

        let mut direction = self.outgoing.lock();
        let nonce = direction.next_nonce();
        if let Some(cipher) = &direction.cipher {
            let tag = cipher.encrypt_in_place_detached(&nonce, &[], &mut frame[HEADER..]);
            frame.extend(tag.expect("a frame is far shorter than GCM allows"));
        }
        let length = (frame.len() - HEADER) as u64;
        frame[..HEADER].copy_from_slice(&length.to_le_bytes());

        let (pipe, end) = (direction.pipe, direction.position + frame.len() as u64);
        let fits = || end.wrapping_sub(pipe.read.load(SeqCst)) <= PIPE_SIZE as u64;
        let has_room = || {
            fits() || {
                pipe.writer_waiting.store(1, SeqCst);
                fits()
            }
        };
        if self.wait_for(has_room) {
            pipe.put(direction.position, &frame);
            direction.position = end;
            pipe.written.store(end, SeqCst);
            if is_urgent || end - direction.notified >= MAX_UNNOTIFIED {
                direction.notified = end;
                drop(direction);
                self.notify();
            }
        }
    }

    /// The next message, and its data. `None` if the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Vec<u8>)> {
        let mut direction = self.incoming.lock();
        let (pipe, start) = (direction.pipe, direction.position);
        self.wait_for(|| pipe.written.load(SeqCst) != start).then_some(())?;
        let mut header = [0; HEADER];
        pipe.get(start, &mut header);
        let length = u64::from_le_bytes(header);
        if length > MAX_FRAME as u64 {
            tampered();
        }
        let mut frame = vec![0; length as usize];
        pipe.get(start + HEADER as u64, &mut frame);
        direction.position += HEADER as u64 + length;
        pipe.read.store(direction.position, SeqCst);
        if pipe.writer_waiting.load(SeqCst) != 0 {
            pipe.writer_waiting.store(0, SeqCst);
            self.notify();
        }

        let nonce = direction.next_nonce();
        if let Some(cipher) = &direction.cipher {
            let Some((sealed, tag)) = frame.split_last_chunk_mut::<TAG>() else { tampered() };
            if cipher.decrypt_in_place_detached(&nonce, &[], sealed, &(*tag).into()).is_err() {
                tampered();
            }
            frame.truncate(frame.len() - TAG);
        }
        let Ok((message, data)) = postcard::take_from_bytes(&frame) else { tampered() };
        frame.drain(..frame.len() - data.len());
        Some((message, frame))
    }

    /// Tells the other end to look at the pipes.
    fn notify(&self) {
        let other = if enclave().number == ROOT { self.enclave_slot } else { ROOT };
        let untrusted_memory = enclave().untrusted_memory;
        if untrusted_memory.enclave_slots[other as usize]
            .notify(self.enclave_slot, &untrusted_memory.cpu_load)
        {
            leave(Exit::Wake { enclave_slot: Some(other) });
        }
    }

    /// Returns whether `is_ready` came true before the child enclave's host went.
    fn wait_for(&self, is_ready: impl Fn() -> bool) -> bool {
        let is_gone = || {
            enclave().untrusted_memory.enclave_slots[self.enclave_slot as usize]
                .host_exited
                .load(SeqCst)
                != 0
        };
        loop {
            if is_ready() {
                return true;
            }
            if is_gone() {
                return false;
            }
            let mut waiters = WAITERS.lock();
            let waiters_here = waiters.entry(self.enclave_slot).or_default();
            if !waiters_here.iter().any(|fiber| core::ptr::eq(&**fiber, Fiber::current())) {
                waiters_here.push(Fiber::this());
            }
            drop(waiters);
            if !is_ready() && !is_gone() {
                Fiber::block();
            }
        }
    }
}

pub fn has_notifications() -> bool {
    enclave().enclave_slot().pending.iter().any(|word| word.load(SeqCst) != 0)
}

/// Unblocks the fibers that wait for a pipe with a pending notification. For the scheduler.
pub fn take_notifications() {
    for (first, word) in (0..).step_by(64).zip(&enclave().enclave_slot().pending) {
        let mut enclave_slots = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, SeqCst) };
        while enclave_slots != 0 {
            if let Some(waiters) = WAITERS.lock().get_mut(&(first + enclave_slots.trailing_zeros()))
            {
                waiters.drain(..).for_each(|fiber| _ = fiber.unblock_for_later());
            }
            enclave_slots &= enclave_slots - 1;
        }
    }
}
