//! The fiber scheduler: one run queue, served by the workers, each of which is a host thread on a
//! TCS.
//!
//! Between two fibers a worker polls for OCALL replies, messages and timers. With nothing to do,
//! one worker spins for a while, and then sleeps outside the enclave as the others do.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use clathra_protocol::enclave::{Exit, ROOT, WORKERS, worker};

use super::adaptive_spin::AdaptiveSpin;
use super::boot::enclave;
use super::entry::{leave, tcs};
use super::fiber::Fiber;
use super::spin::Spin;
use super::{clock, ocall, rpc};
use crate::x86::cpu::Cpu;

static READY: Spin<VecDeque<Arc<Fiber>>> = Spin::new(VecDeque::new());
static READY_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Sleeping fibers, by deadline and then address.
static SLEEPERS: Spin<BTreeMap<(u64, usize), Arc<Fiber>>> = Spin::new(BTreeMap::new());
/// No deadline is earlier.
static EARLIEST: AtomicU64 = AtomicU64::new(u64::MAX);

#[repr(align(64))]
pub struct Worker {
    fiber: AtomicPtr<Fiber>,
    /// Its fiber is in guest code, or on its way there.
    pub in_guest: AtomicBool,
}

static ALL: [Worker; WORKERS] =
    [const { Worker { fiber: AtomicPtr::new(ptr::null_mut()), in_guest: AtomicBool::new(false) } };
        WORKERS];

impl Worker {
    pub fn current() -> &'static Self {
        &ALL[((tcs() - enclave().layout.tcs(0)) / worker::SIZE) as usize]
    }

    /// That of the fiber that it is running. For the worker's own handler.
    pub fn cpu(&self) -> Option<&Cpu> {
        // SAFETY: the worker holds the fiber for as long as the pointer is set.
        unsafe { self.fiber.load(Relaxed).as_ref() }.map(|fiber| &fiber.cpu)
    }
}

pub fn is_any_in_guest() -> bool {
    ALL.iter().any(|worker| worker.in_guest.load(SeqCst))
}

/// Asks the host to interrupt the workers that run guest code, or only the one that runs `fiber`'s.
pub fn interrupt_guests(fiber: Option<&Fiber>) {
    let is_meant = |worker: &Worker| {
        worker.in_guest.load(SeqCst)
            && fiber.is_none_or(|fiber| ptr::eq(fiber, worker.fiber.load(SeqCst)))
    };
    let meant = (0..).zip(&ALL).filter(|(_, worker)| is_meant(worker));
    meant.for_each(|(worker, _)| leave(Exit::Interrupt { worker }));
}

pub fn enqueue(fiber: Arc<Fiber>) {
    let mut ready = READY.lock();
    ready.push_back(fiber);
    READY_COUNT.store(ready.len(), SeqCst);
}

fn dequeue() -> Option<Arc<Fiber>> {
    let mut ready = READY.lock();
    let fiber = ready.pop_front();
    READY_COUNT.store(ready.len(), SeqCst);
    fiber
}

/// Makes an idle worker, if there is one, check for work.
pub fn wake_worker() {
    if enclave().enclave_slot().doorbell.ring(&enclave().untrusted_memory.cpu_load) {
        leave(Exit::Wake { enclave_slot: Some(enclave().number) });
    }
}

/// As [`Fiber::block`], but at most until this monotonic time.
pub fn block_until(deadline: u64) {
    let fiber = Fiber::this();
    let key = (deadline, Arc::as_ptr(&fiber).addr());
    let mut sleepers = SLEEPERS.lock();
    sleepers.insert(key, fiber);
    EARLIEST.fetch_min(deadline, SeqCst);
    drop(sleepers);
    Fiber::block();
    SLEEPERS.lock().remove(&key);
}

fn is_due() -> bool {
    let earliest = EARLIEST.load(SeqCst);
    earliest != u64::MAX && earliest <= clock::monotonic()
}

fn wake_sleepers() {
    let (mut sleepers, now) = (SLEEPERS.lock(), clock::monotonic());
    while let Some(entry) = sleepers.first_entry().filter(|entry| entry.key().0 <= now) {
        entry.remove().unblock_for_later();
    }
    EARLIEST.store(sleepers.first_key_value().map_or(u64::MAX, |(key, _)| key.0), SeqCst);
}

fn has_work() -> bool {
    READY_COUNT.load(SeqCst) != 0 || ocall::has_replies() || rpc::has_notifications() || is_due()
}

pub fn work() -> ! {
    let worker = Worker::current();
    let mut adaptive_spin = AdaptiveSpin::default();
    let mut yielded = None;
    loop {
        ocall::take_replies();
        rpc::take_notifications();
        if is_due() {
            wake_sleepers();
        }
        if let Some(fiber) = yielded.take() {
            enqueue(fiber);
        }
        let Some(fiber) = dequeue() else {
            idle(&mut adaptive_spin);
            continue;
        };
        if READY_COUNT.load(SeqCst) != 0 {
            wake_worker();
        }
        worker.fiber.store(Arc::as_ptr(&fiber).cast_mut(), SeqCst);
        fiber.run();
        // First, or this worker's handler could find the fiber in guest code on another.
        worker.fiber.store(ptr::null_mut(), SeqCst);
        yielded = fiber.finish_switch().then_some(fiber);
    }
}

/// Returns when there may be work.
fn idle(adaptive_spin: &mut AdaptiveSpin) {
    let (doorbell, cpu_load) =
        (&enclave().enclave_slot().doorbell, &enclave().untrusted_memory.cpu_load);
    // The root, which has a part in every exchange, is the last to give up its processor.
    let should_yield = || cpu_load.excess() > i32::from(enclave().number == ROOT);
    if !doorbell.has_spinners() {
        let _spinning = doorbell.start_spinning();
        if adaptive_spin.spin(has_work, should_yield) {
            return;
        }
    }
    doorbell.sleep(cpu_load, has_work, || leave(Exit::Sleep { until: EARLIEST.load(SeqCst) }));
}
