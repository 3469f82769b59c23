//! RPC from the root enclave to a child enclave: commands one way, and answers the other.
//!
//! A child enclave carries out its commands in order, so most need no answer.

mod channel;
mod local_attestation;
mod messages;
mod pool;
mod prefetch;
mod remote_thread;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use libos_base::abi::{Errno, Result};

pub use self::channel::{Channel, MAX_DATA, has_notifications, take_notifications};
pub use self::local_attestation::HANDSHAKE_MARK;
pub use self::messages::{Answer, Command, Job, State};
pub use self::pool::Lease;
pub use self::prefetch::{MOST_ASKED, Prefetch};
pub use self::remote_thread::RemoteThread;
use super::fiber::Fiber;
use super::spin::Spin;

pub struct RpcClient {
    channel: Channel,
    last_number: AtomicU64,
    /// How many times every [`Prefetch`] so far has been made out of date.
    epoch: AtomicU64,
    /// By the numbers of their commands. `None` once the child enclave has gone.
    pending: Spin<Option<BTreeMap<u64, PendingCall>>>,
}

struct PendingCall {
    fiber: Arc<Fiber>,
    answer: Option<(Answer, Vec<u8>)>,
}

impl RpcClient {
    /// Waits for the child enclave at `enclave_slot` to attest itself.
    fn open(enclave_slot: u32) -> Result<Arc<Self>> {
        let channel = Channel::open(enclave_slot).ok_or(Errno::AGAIN)?;
        let pending = Spin::new(Some(BTreeMap::new()));
        let rpc = Arc::new(Self { channel, last_number: 0.into(), epoch: 0.into(), pending });
        let listener = rpc.clone();
        Fiber::new(Box::new(move || listener.listen()))?.launch();
        Ok(rpc)
    }

    /// One that this client has not used yet.
    fn number(&self) -> u64 {
        self.last_number.fetch_add(1, Relaxed) + 1
    }

    fn is_alive(&self) -> bool {
        self.pending.lock().is_some()
    }

    /// If the child enclave has gone, its threads will hear of it when they next ask for something.
    pub fn post(&self, command: Command, data: &[u8]) {
        self.send(0, command, data);
    }

    fn send(&self, number: u64, command: Command, data: &[u8]) {
        let only_looks = matches!(command, Command::Read { .. } | Command::Assign(..));
        // Only guest code could tell, and whenever that runs an `Assign` is soon to follow.
        let can_wait = matches!(command, Command::Write { .. } | Command::Clear(_));
        self.channel.put(&(number, command), data, !can_wait);
        if !only_looks {
            self.invalidate_prefetches();
        }
    }

    pub fn invalidate_prefetches(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    /// `None` if the child enclave has gone.
    pub fn call(&self, command: Command, data: &[u8]) -> Option<(Answer, Vec<u8>)> {
        let number = self.number();
        self.pending
            .lock()
            .as_mut()?
            .insert(number, PendingCall { fiber: Fiber::this(), answer: None });
        self.send(number, command, data);
        loop {
            let mut pending = self.pending.lock();
            if pending.as_ref()?[&number].answer.is_some() {
                return pending.as_mut()?.remove(&number)?.answer;
            }
            drop(pending);
            Fiber::block();
        }
    }

    fn listen(&self) {
        while let Some(((number, answer), data)) = self.channel.receive::<(u64, Answer)>() {
            let mut pending = self.pending.lock();
            let call = pending.as_mut().and_then(|pending| pending.get_mut(&number));
            let call = call.expect("a child enclave answers only what it is asked");
            call.answer = Some((answer, data));
            call.fiber.unblock_for_later();
        }
        let abandoned = self.pending.lock().take().unwrap_or_default();
        abandoned.values().for_each(|call| call.fiber.unblock());
    }
}
