//! Switchless OCALLs: worker threads make the root enclave's calls, so that it need not be left.
//!
//! One worker polls the queue for as long as calls keep coming, and the others sleep. Before a call
//! that may take long, it hands the polling over to another.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{hint, io, mem, ptr, thread};

use clathra_linux::enclave_host::signal_thread;
use clathra_protocol::enclave::{Call, CallId, CpuLoad, ROOT, Slot};
use libos_base::abi::Errno;
use rustix::thread::gettid;

use super::hooks::HostHooks;
use super::service::{Reply, Service, is_slow};
use super::shared::{Shared, wake};

/// For how many nanoseconds after its last call an OCALL worker goes on watching.
const MAX_SPIN: u64 = 200_000;

/// If yields keep taking this many nanoseconds, a busy process shares the processor. A sleeping
/// thread is woken sooner than that, so for the next [`CROWDED_FOR`] a worker sleeps instead.
const LONG_YIELD: u64 = 1_000_000;
/// A long yield adds this to a score, and a short one takes 1 off. Three times this means crowded.
const LONG_YIELD_SCORE: u64 = 8;
const CROWDED_FOR: u64 = 50_000_000;

/// The signal that ends a call early.
const CANCEL: i32 = libc::SIGUSR1;

thread_local! {
    static THREAD: i32 = gettid().as_raw_pid();
}

struct OcallWorkers {
    hooks: &'static dyn HostHooks,
    shared: &'static Shared,
    service: Service,
    /// Changed only under the lock of `serving`.
    requests_read: AtomicU64,
    serving: Mutex<HashMap<u64, Serving>>,
    replies_written: Mutex<u64>,
    slow_yield_score: AtomicU64,
    crowded_until: AtomicU64,
}

/// A call in progress.
struct Serving {
    thread: i32,
    cancelled: bool,
}

/// Starts the first OCALL worker.
pub fn start(
    hooks: &'static dyn HostHooks,
    shared: &'static Shared,
    service: Service,
) -> io::Result<()> {
    extern "C" fn ignore(_: i32) {}
    catch(CANCEL, ignore)?;
    let (requests_read, serving, replies_written, slow_yield_score, crowded_until) =
        Default::default();
    let all = OcallWorkers {
        hooks,
        shared,
        service,
        requests_read,
        serving,
        replies_written,
        slow_yield_score,
        crowded_until,
    };
    Box::leak(Box::new(all)).add_worker()
}

/// Has `signal` run `handler`, and end any system call that is waiting.
pub fn catch(signal: i32, handler: extern "C" fn(i32)) -> io::Result<()> {
    // SAFETY: zeros are a valid action, and callers give handlers that are safe at any moment.
    let failed = unsafe {
        let action = libc::sigaction { sa_sigaction: handler as usize, ..mem::zeroed() };
        libc::sigaction(signal, &action, ptr::null_mut()) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl OcallWorkers {
    fn add_worker(&'static self) -> io::Result<()> {
        thread::Builder::new().stack_size(256 << 10).spawn(|| self.work()).map(drop)
    }

    fn serving(&self) -> MutexGuard<'_, HashMap<u64, Serving>> {
        self.serving.lock().expect("nothing panics under it")
    }

    fn cpu_load(&self) -> &CpuLoad {
        &self.shared.untrusted_memory.cpu_load
    }

    fn has_requests(&self) -> bool {
        self.shared.untrusted_memory.requests.has_more(self.requests_read.load(Relaxed))
    }

    fn work(&'static self) -> ! {
        let doorbell = &self.shared.untrusted_memory.ocall_workers;
        self.cpu_load().add(1);
        loop {
            if !doorbell.has_spinners() {
                self.watch();
            }
            let is_needed = || !doorbell.has_spinners() && self.has_requests();
            doorbell.sleep(self.cpu_load(), is_needed, || self.shared.sleep_at(doorbell, u64::MAX));
        }
    }

    /// Serves calls until none has come for a while, or another OCALL worker has taken over.
    fn watch(&'static self) {
        let doorbell = &self.shared.untrusted_memory.ocall_workers;
        let mut last = self.shared.set_clocks();
        let mut watching = Some(doorbell.start_spinning());
        while watching.is_some() {
            let Some(call_id) = self.take() else {
                watching = watching.filter(|_| self.spin(last));
                continue;
            };
            let call = call_id.cancelled().is_none().then(|| self.read(call_id));
            if call.as_ref().is_none_or(|call| call.as_ref().is_some_and(|(it, _)| is_slow(it))) {
                drop(watching);
                self.hand_over();
                self.cpu_load().add(-1);
                match (call_id.cancelled(), call) {
                    (Some(call_id), _) => self.cancel(call_id),
                    (None, call) => self.serve(call_id, call.flatten()),
                }
                self.cpu_load().add(1);
                // Before the reply, so that the next call finds a watcher.
                self.shared.set_clocks();
                watching = (!doorbell.has_spinners()).then(|| doorbell.start_spinning());
            } else {
                self.serve(call_id, call.flatten());
            }
            last = self.shared.set_clocks();
            if call_id.cancelled().is_none() {
                self.reply(call_id);
            }
        }
    }

    /// Waits a moment for a call, and returns whether to go on. The `last` was at that time.
    fn spin(&self, last: u64) -> bool {
        for _ in 0..64 {
            if self.has_requests() {
                return true;
            }
            hint::spin_loop();
        }
        let now = self.shared.set_clocks();
        if now < self.crowded_until.load(Relaxed) {
            return now - last < MAX_SPIN / 10;
        }
        thread::yield_now();
        let later = self.shared.set_clocks();
        let slow_yield_score = match self.slow_yield_score.load(Relaxed) {
            slow_yield_score if later - now > LONG_YIELD => {
                (slow_yield_score + LONG_YIELD_SCORE).min(3 * LONG_YIELD_SCORE)
            }
            slow_yield_score => slow_yield_score.saturating_sub(1),
        };
        self.slow_yield_score.store(slow_yield_score, Relaxed);
        if slow_yield_score == 3 * LONG_YIELD_SCORE {
            self.crowded_until.store(later + CROWDED_FOR, Relaxed);
        }
        later - last < MAX_SPIN || self.has_requests()
    }

    fn take(&self) -> Option<CallId> {
        let mut serving = self.has_requests().then(|| self.serving())?;
        let call_id =
            self.shared.untrusted_memory.requests.get(self.requests_read.load(Relaxed))?;
        self.requests_read.fetch_add(1, Relaxed);
        if call_id.cancelled().is_none() {
            serving.insert(call_id.0, Serving { thread: THREAD.with(|&id| id), cancelled: false });
        }
        Some(call_id)
    }

    fn hand_over(&'static self) {
        let doorbell = &self.shared.untrusted_memory.ocall_workers;
        if !doorbell.has_spinners() && !doorbell.has_sleepers() {
            // If the host has no thread to spare, later calls wait for this one.
            let _ = self.add_worker();
        } else if self.has_requests() && doorbell.ring(self.cpu_load()) {
            wake(doorbell);
        }
    }

    /// The call and its payload, unless they are malformed.
    fn read(&self, call_id: CallId) -> Option<(Call, Vec<u8>)> {
        let slot = &self.shared.untrusted_memory.slots[call_id.slot()];
        let call = postcard::from_bytes(&slot.message.load(usize::MAX)?).ok()?;
        Some((call, slot.payload.load(usize::MAX)?))
    }

    fn serve(&self, call_id: CallId, call: Option<(Call, Vec<u8>)>) {
        let slot = &self.shared.untrusted_memory.slots[call_id.slot()];
        match call {
            Some((call, payload)) => self.hooks.serve(&call, slot, &|call| {
                store(slot, self.carry_out(call_id, call, &payload));
            }),
            None => store(slot, Err(Errno::INVAL)),
        }
        self.serving().remove(&call_id.0);
    }

    fn reply(&self, call_id: CallId) {
        let untrusted_memory = &self.shared.untrusted_memory;
        untrusted_memory
            .replies
            .push(&mut self.replies_written.lock().expect("nothing panics under it"), call_id);
        let root = &untrusted_memory.enclave_slots[ROOT as usize].doorbell;
        if root.ring(self.cpu_load()) {
            wake(root);
            super::affinity::after_waking_a_worker();
        }
    }

    fn carry_out(&self, call_id: CallId, call: &Call, payload: &[u8]) -> Result<Reply, Errno> {
        let is_cancelled = || self.serving().get(&call_id.0).is_none_or(|it| it.cancelled);
        loop {
            match self.service.serve(call, payload) {
                // The signal was meant for an earlier call.
                Err(Errno::INTR) if !is_cancelled() => {}
                reply => return reply,
            }
        }
    }

    /// Signals the call's thread until it is done, since a signal may come just before it waits.
    fn cancel(&self, call_id: CallId) {
        let signal = |call: &mut Serving| {
            call.cancelled = true;
            signal_thread(call.thread, CANCEL);
        };
        while self.serving().get_mut(&call_id.0).map(signal).is_some() {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

fn store(slot: &Slot, reply: Result<Reply, Errno>) {
    let fits =
        |reply: Reply| slot.message.store(&reply.message) && slot.payload.store(&reply.payload);
    if !fits(reply.unwrap_or_else(Reply::error)) {
        fits(Reply::error(Errno::MSGSIZE));
    }
}
