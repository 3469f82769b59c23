//! A remote thread: the root's proxy for the fiber that runs a thread's guest code in a child
//! enclave.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use libos_base::abi::Result;
use libos_base::abi::context::{Context, FpuState};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Exit, Fault, Span};
use linux_raw_sys::general::SI_KERNEL;
use zerocopy::IntoBytes;

use super::{Answer, Command, Job, Prefetch, RpcClient, State};
use crate::sgx::fiber::Fiber;
use crate::sgx::spin::Spin;

/// What becomes of a thread whose child enclave has gone.
const LOST: Exit = Exit::Fault(Fault {
    signal: Signal::KILL,
    code: SI_KERNEL as i32,
    address: 0,
    trap: 0,
    error: 0,
});

pub struct RemoteThread {
    rpc: Arc<RpcClient>,
    number: u64,
    running: AtomicBool,
    spent: AtomicU64,
    /// That of its last stop, with the client's epoch from before it.
    prefetch: Spin<Option<(u64, Prefetch)>>,
}

impl RemoteThread {
    pub fn begin(rpc: &Arc<RpcClient>) -> Arc<Self> {
        let number = rpc.number();
        rpc.post(Command::Begin(number), &[]);
        Arc::new(Self {
            rpc: rpc.clone(),
            number,
            running: false.into(),
            spent: 0.into(),
            prefetch: Spin::new(None),
        })
    }

    /// Returns the answer, and what follows the state in its data.
    fn assign(&self, job: Job, context: &mut Context, more: &[u8]) -> Option<(Answer, Vec<u8>)> {
        let data = [State::capture(context).as_bytes(), more].concat();
        let (answer, data) = self.rpc.call(Command::Assign(self.number, job), &data)?;
        Some((answer, State::adopt(&data, context).into()))
    }

    /// The `watched` spans are likely to be read next.
    pub fn run(&self, context: &mut Context, watched: &[Span]) -> Exit {
        self.drop_prefetch();
        let epoch = self.rpc.epoch.load(SeqCst);
        self.running.store(true, SeqCst);
        let exit = match Fiber::current().cpu.kicked.swap(false, SeqCst) {
            true => Exit::Interrupt,
            false => match self.assign(Job::Run, context, watched.as_bytes()) {
                Some((Answer::Stopped(exit, spent), shown)) => {
                    *self.prefetch.lock() = Some((epoch, Prefetch(shown)));
                    self.spent.store(spent, Relaxed);
                    exit
                }
                _ => LOST,
            },
        };
        self.running.store(false, SeqCst);
        exit
    }

    /// Brings it out of guest code. Returns whether it may have been there.
    pub fn interrupt(&self) -> bool {
        // It may be given task work that reads what has been written since.
        self.rpc.invalidate_prefetches();
        let running = self.running.load(SeqCst);
        if running {
            self.rpc.post(Command::Interrupt(self.number), &[]);
        }
        running
    }

    /// Fills `into` from its prefetch of the child enclave at `rpc`, which it widens for a short
    /// read. Returns whether it could.
    pub fn read_prefetched(&self, rpc: &RpcClient, address: u64, into: &mut [u8]) -> bool {
        // A futex's word must be read as it is now, under the kernel's lock.
        if !ptr::eq(rpc, &*self.rpc) || into.len() == size_of::<u32>() {
            return false;
        }
        let epoch = rpc.epoch.load(SeqCst);
        let fresh = self.prefetch.lock().take().filter(|(own, _)| *own == epoch);
        let mut prefetch = fresh.map(|(_, prefetch)| prefetch).unwrap_or_default();
        if prefetch.find(address, into.len()).is_none()
            && let Some(length) = Prefetch::ahead(address, into.len())
            && let Some((_, bytes)) = rpc.call(Command::Read { address, length }, &[])
        {
            prefetch.add(address, &bytes);
        }
        let found = prefetch.find(address, into.len()).map(|bytes| into.copy_from_slice(bytes));
        *self.prefetch.lock() = Some((epoch, prefetch));
        found.is_some()
    }

    /// Comes before its thread waits.
    pub fn drop_prefetch(&self) {
        *self.prefetch.lock() = None;
    }

    pub fn time_spent(&self) -> u64 {
        self.spent.load(Relaxed)
    }

    pub fn save_fpu(&self, context: &Context, into: &mut FpuState) {
        if let Some((_, state)) = self.assign(Job::SaveFpu, &mut context.clone(), &[]) {
            into.0.copy_from_slice(&state);
        }
    }

    pub fn load_fpu(&self, context: &mut Context, from: Option<&FpuState>) -> Result {
        match self.assign(Job::LoadFpu, context, from.map_or(&[], FpuState::as_bytes)) {
            Some((Answer::Done(outcome), _)) => outcome,
            _ => Ok(()),
        }
    }
}

impl Drop for RemoteThread {
    fn drop(&mut self) {
        self.rpc.post(Command::End(self.number), &[]);
    }
}
