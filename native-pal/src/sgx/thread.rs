//! The `Threads` and `HostThread` traits. Each of the kernel's threads is a fiber of the root
//! enclave.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use libos_base::abi::{Errno, Result};
use libos_base::pal;
use libos_base::pal::{Handle, HostThread, Polled, Ready, Threads, Usage};

use super::fiber::Fiber;
use super::processor::GuestContext;
use super::rpc::RemoteThread;
use super::space::{Accounting, Space};
use super::spin::Spin;
use super::{Sgx, clock, heap, ocall, scheduler};

#[derive(Default)]
pub struct Thread {
    /// A wake-up that no park has used yet.
    notified: AtomicBool,
    runner: Spin<Option<Runner>>,
    accounting: Spin<Arc<Accounting>>,
}

/// Where a thread runs.
#[derive(Clone)]
struct Runner {
    fiber: Arc<Fiber>,
    /// What runs its guest code, if that is in a child enclave.
    remote_thread: Option<Arc<RemoteThread>>,
}

impl Thread {
    /// The calling fiber, as a thread that has no guest.
    pub fn adopt() -> Self {
        let runner = Spin::new(Some(Runner { fiber: Fiber::this(), remote_thread: None }));
        Self { runner, ..Self::default() }
    }

    /// Unless it has started again elsewhere.
    fn end(&self) {
        let ended = self.runner.lock().take_if(|runner| ptr::eq(&*runner.fiber, Fiber::current()));
        drop(ended);
    }

    /// Calls `wait` with a timeout, and a way to tell that it is to end early.
    fn parked<T>(
        &self,
        timeout: Option<Duration>,
        wait: impl FnOnce(Option<Duration>, &dyn Fn() -> bool) -> T,
    ) -> T {
        if timeout == Some(Duration::ZERO) || self.notified.swap(false, SeqCst) {
            return wait(Some(Duration::ZERO), &|| false);
        }
        GuestContext::find().inspect(|own| own.before_wait());
        let outcome = wait(timeout, &|| self.notified.load(SeqCst));
        self.notified.swap(false, SeqCst);
        outcome
    }
}

impl HostThread for Thread {
    fn start(self: Arc<Self>, space: pal::Space, body: Box<dyn FnOnce() + Send>) -> Result {
        if heap::is_low() {
            return Err(Errno::AGAIN);
        }
        let parent = GuestContext::find();
        let fpu = parent.filter(|_| space != pal::Space::Empty).map(GuestContext::whole_fpu);
        let space = match (space, parent) {
            (pal::Space::Same, Some(parent)) => parent.space.clone(),
            (pal::Space::Copy, Some(parent)) => Arc::new(parent.space.copy()?),
            (_, Some(_)) => Arc::new(Space::in_child_enclave()?),
            // The event loop starts the first process.
            (_, None) => Arc::new(Space::in_root()),
        };
        let remote_thread = space.rpc().map(RemoteThread::begin);
        *self.accounting.lock() = space.accounting.clone();
        let guest_context = GuestContext::new(space, remote_thread.clone());
        let thread = self.clone();
        let fiber = Fiber::new(Box::new(move || {
            guest_context.enter(fpu, body);
            thread.end();
        }))?;
        let former = self.runner.lock().replace(Runner { fiber: fiber.clone(), remote_thread });
        drop(former);
        fiber.launch();
        Ok(())
    }

    fn park(&self, handles: &mut [Polled], timeout: Option<Duration>) {
        self.parked(timeout, |timeout, is_woken| match timeout {
            _ if !handles.is_empty() => ocall::wait(handles, timeout, is_woken),
            Some(Duration::ZERO) => {}
            Some(timeout) => {
                let deadline = clock::after(timeout);
                while !is_woken() && clock::monotonic() < deadline {
                    scheduler::block_until(deadline);
                }
            }
            None => {
                while !is_woken() {
                    Fiber::block();
                }
            }
        });
    }

    fn park_on_set(&self, set: &Handle, ready: &mut [Ready], timeout: Option<Duration>) -> usize {
        self.parked(timeout, |timeout, is_woken| ocall::wait_on_set(set, ready, timeout, is_woken))
    }

    fn wake(&self) {
        if !self.notified.swap(true, SeqCst) {
            let fiber = self.runner.lock().as_ref().map(|runner| runner.fiber.clone());
            fiber.inspect(|fiber| fiber.unblock());
        }
    }

    fn interrupt(&self) {
        let runner = self.runner.lock().clone();
        let Some(Runner { fiber, remote_thread }) = runner else { return };
        if ptr::eq(&*fiber, Fiber::current()) {
            return;
        }
        self.notified.store(true, SeqCst);
        fiber.interrupted.store(true, SeqCst);
        fiber.cpu.kicked.store(true, SeqCst);
        match remote_thread {
            Some(remote_thread) if remote_thread.interrupt() => {}
            _ => {
                fiber.unblock();
                scheduler::interrupt_guests(Some(&fiber));
            }
        }
    }

    fn space_time(&self) -> Duration {
        let accounting = self.accounting.lock().clone();
        GuestContext::find().map(GuestContext::update_accounting);
        Duration::from_nanos(accounting.time.load(Relaxed))
    }

    fn space_resident(&self) -> u64 {
        self.accounting.lock().bytes.load(Relaxed)
    }
}

/// The fibers that wait for one of the kernel's locks, with its address.
static FUTEX_WAITERS: Spin<VecDeque<(usize, Arc<Fiber>)>> = Spin::new(VecDeque::new());

impl Threads for Sgx {
    fn new_thread(&self) -> Arc<dyn HostThread> {
        Arc::new(Thread::default())
    }

    fn lock_wait(&self, word: &AtomicU32, expected: u32) {
        let mut waiters = FUTEX_WAITERS.lock();
        if word.load(SeqCst) != expected {
            return;
        }
        waiters.push_back((word.as_ptr().addr(), Fiber::this()));
        drop(waiters);
        Fiber::block();
        FUTEX_WAITERS.lock().retain(|(_, fiber)| !ptr::eq(&**fiber, Fiber::current()));
    }

    fn lock_wake(&self, word: &AtomicU32) {
        let mut waiters = FUTEX_WAITERS.lock();
        let first = waiters.iter().position(|(address, _)| *address == word.as_ptr().addr());
        let first = first.and_then(|index| waiters.remove(index));
        drop(waiters);
        first.inspect(|(_, fiber)| fiber.unblock());
    }

    fn yield_now(&self) {
        Fiber::yield_now();
    }

    fn usage(&self, whole_space: bool) -> Usage {
        let own = GuestContext::current();
        let (time, accounting) = (own.update_accounting(), &own.space.accounting);
        Usage {
            user: Duration::from_nanos(if whole_space {
                accounting.time.load(Relaxed)
            } else {
                time
            }),
            peak_memory: accounting.peak_bytes.load(Relaxed) >> 10,
            ..Usage::default()
        }
    }
}
