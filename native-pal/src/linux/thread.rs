//! Host threads: starting, parking, waking and interrupting them.
//!
//! A thread with only the kernel's objects to wait for parks on a futex. One that waits for host
//! handles too is woken by the same signal that brings a thread out of guest code.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32};
use core::time::Duration;

use clathra_protocol::client::Client;
use clathra_protocol::monitor::{Answer, KICK, Notice, Request};
use libos_base::abi::poll::Events;
use libos_base::abi::signal::SigSet;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostThread, Polled, Ready, Space, Threads, Usage};
use linux_raw_sys::general as linux;

use super::call::clathra_clone;
use super::layout::sandbox;
use super::slots::Slot;
use super::spin::Spin;
use super::stack::{self, Stack, local};
use super::{Linux, monitor, zygote};

const AWAKE: u32 = 0;
/// Awake, with a wake-up that no park has used yet.
const NOTIFIED: u32 = 1;
const ON_FUTEX: u32 = 2;
const ON_HANDLES: u32 = 3;
/// About to wait on the futex, but still watching the state itself.
const WATCHING: u32 = 4;

#[derive(Default)]
pub struct Thread {
    state: AtomicU32,
    spin: Spin,
    /// The host's numbers. `tid` is 0 until the thread is ready for a signal.
    pid: AtomicI32,
    tid: AtomicI32,
}

/// All that a new host thread is given.
pub struct Start {
    pub thread: Arc<Thread>,
    slot: &'static Slot,
    body: Box<dyn FnOnce() + Send>,
}

impl Start {
    /// Makes the host thread, in the caller's address space or in a copy of it.
    pub fn launch(self: Box<Self>, space: Space) -> Result {
        let slot = self.slot;
        let cloned = self.clone_host(space);
        cloned.inspect_err(|_| sandbox().slots.give_back(slot))
    }

    fn clone_host(self: Box<Self>, space: Space) -> Result {
        const THREAD: u32 = linux::CLONE_VM
            | linux::CLONE_FS
            | linux::CLONE_SIGHAND
            | linux::CLONE_THREAD
            | linux::CLONE_CHILD_CLEARTID;
        // Every picoprocess is a child of the zygote, which thus hears of each one's end.
        let (flags, stack) = match space {
            Space::Same => (THREAD, Stack::claim()?),
            Space::Copy => (linux::CLONE_PARENT | linux::SIGCHLD, Stack::FIRST),
            Space::Empty => (linux::SIGCHLD, Stack::FIRST),
        };
        if space == Space::Same {
            self.slot.joined.store(local().slot.pid(), Relaxed);
        }
        let flags = (flags | linux::CLONE_FILES | linux::CLONE_PARENT_SETTID).into();
        let (id, start) = (self.slot.tid.as_ptr(), Box::into_raw(self));
        local().slot.host_calls.bump();
        // SAFETY: the stack is the child's alone, and the child takes over `start`.
        let result =
            unsafe { clathra_clone(flags, stack.top(), id, stack.in_use().as_ptr(), start as u64) };
        Errno::check(result).map(drop).inspect_err(|_| {
            stack.in_use().store(0, SeqCst);
            // SAFETY: there is no child, so `start` is still this thread's.
            drop(unsafe { Box::from_raw(start) });
        })
    }
}

/// The whole life of a host thread.
///
/// # Safety
/// Called by `clathra_clone` alone, with what `Start::launch` gave that.
pub unsafe extern "C" fn thread_main(start: *mut Start, top: u64) {
    // SAFETY: the parent has given up both. `gs` comes first, since the heap's lock may need it.
    let Start { thread, slot, body } = unsafe {
        stack::settle(top, (*start).slot).expect("the host refused what it allowed the zygote");
        *Box::from_raw(start)
    };
    thread.begin(slot);
    body();
    // Unless it has started again elsewhere.
    let _ = thread.tid.compare_exchange(slot.tid.load(Relaxed), 0, SeqCst, Relaxed);
    drop(thread);
    sandbox().slots.give_back(slot);
}

fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    timeout.map(Timespec::from)
}

fn pointer(time: &mut Option<Timespec>) -> *mut Timespec {
    time.as_mut().map_or(ptr::null_mut(), ptr::from_mut)
}

impl Thread {
    /// Says that the thread now runs in `slot`.
    pub fn begin(&self, slot: &Slot) {
        slot.thread.store(ptr::from_ref(self).addr(), Relaxed);
        self.pid.store(slot.pid(), Relaxed);
        self.tid.store(slot.tid.load(Relaxed), SeqCst);
    }

    fn is_current(&self) -> bool {
        local().slot.thread.load(Relaxed) == ptr::from_ref(self).addr()
    }

    /// Runs `sleep` in the given state. With a wake-up waiting, it is told to only look.
    fn parked<T>(
        &self,
        state: u32,
        timeout: Option<Duration>,
        sleep: impl FnOnce(Option<Duration>) -> T,
    ) -> T {
        if timeout == Some(Duration::ZERO) {
            return sleep(timeout);
        }
        let notified = self.state.swap(state, SeqCst) == NOTIFIED;
        let outcome = sleep(if notified { Some(Duration::ZERO) } else { timeout });
        self.state.swap(AWAKE, SeqCst);
        outcome
    }

    /// Takes a wake-up that comes within a moment, at no cost to the host. A later one is left.
    fn is_woken_soon(&self) -> bool {
        if self.state.compare_exchange(AWAKE, WATCHING, SeqCst, Relaxed).is_ok() {
            self.spin.until(|| self.state.load(Relaxed) != WATCHING);
        }
        self.state.swap(AWAKE, SeqCst) == NOTIFIED
    }

    /// As [`HostThread::park`], but host signals in `mask` do not end a wait for handles.
    pub fn park_ignoring(
        &self,
        mask: Option<&SigSet>,
        handles: &mut [Polled],
        timeout: Option<Duration>,
    ) {
        let state = if handles.is_empty() { ON_FUTEX } else { ON_HANDLES };
        let mask = mask.map_or(ptr::null(), ptr::from_ref);
        handles.iter_mut().for_each(|handle| handle.ready = Events::empty());
        // However the call ends, the caller looks again at what it is waiting for.
        let _ = self.parked(state, timeout, |timeout| {
            let (list, count, mut time) = (handles.as_mut_ptr(), handles.len(), timespec(timeout));
            // SAFETY: the pointers are valid for the call, and `Polled` is `struct pollfd`.
            unsafe {
                match (state, timeout) {
                    (ON_FUTEX, Some(Duration::ZERO)) => Ok(0),
                    (ON_FUTEX, _) => host!(waiting: futex, self.state.as_ptr(), linux::FUTEX_WAIT, state, pointer(&mut time)),
                    (_, Some(Duration::ZERO)) => look(|| host!(ppoll, list, count, pointer(&mut time))),
                    _ => host!(waiting: ppoll, list, count, pointer(&mut time), mask, size_of::<SigSet>()),
                }
            }
        });
    }

    /// Leaves a wake-up, and returns the state that it replaced.
    fn notify(&self) -> u32 {
        let state = self.state.swap(NOTIFIED, SeqCst);
        if state == ON_FUTEX {
            Linux.lock_wake(&self.state);
        }
        state
    }

    fn kick(&self) {
        let (tid, pid) = (self.tid.load(SeqCst), self.pid.load(Relaxed));
        if tid == 0 {
            // It has yet to take its first look at its signals, or has taken its last.
        } else if sandbox().may_signal {
            // SAFETY: the signal's handler is the image's. If the thread has just gone, so be it.
            let _ = unsafe { host!(tgkill, pid, tid, KICK) };
        } else {
            monitor::notify(&Notice::Kick { pid, tid });
        }
    }
}

impl HostThread for Thread {
    fn start(self: Arc<Self>, space: Space, body: Box<dyn FnOnce() + Send>) -> Result {
        if self.is_current() {
            self.tid.store(0, SeqCst);
            local().slot.thread.store(0, Relaxed);
        }
        let start = Box::new(Start { thread: self, slot: sandbox().slots.take(), body });
        if space != Space::Empty {
            return start.launch(space);
        }
        sandbox().spawn_queue.lock().push_back(start);
        sandbox().zygote.wake();
        Ok(())
    }

    fn park(&self, handles: &mut [Polled], timeout: Option<Duration>) {
        if !(handles.is_empty() && timeout.is_none() && self.is_woken_soon()) {
            self.park_ignoring(None, handles, timeout);
        }
    }

    fn park_on_set(&self, set: &Handle, ready: &mut [Ready], timeout: Option<Duration>) -> usize {
        let mut events = [const { core::mem::MaybeUninit::<linux::epoll_event>::uninit() }; 256];
        let (list, room) = (events.as_mut_ptr(), ready.len().min(events.len()));
        let count = self.parked(ON_HANDLES, timeout, |timeout| {
            let mut time = timespec(timeout);
            // SAFETY: the pointers are valid for the call.
            unsafe {
                match timeout {
                    Some(Duration::ZERO) => {
                        host!(epoll_pwait2, set, list, room, pointer(&mut time))
                    }
                    _ => host!(waiting: epoll_pwait2, set, list, room, pointer(&mut time)),
                }
            }
        });
        let events = &events[..count.unwrap_or(0) as usize];
        for (ready, event) in ready.iter_mut().zip(events) {
            // SAFETY: the host has filled that many.
            let event = unsafe { event.assume_init() };
            *ready = Ready {
                token: event.data,
                events: Events::from_bits_truncate(event.events as u16),
            };
        }
        events.len()
    }

    fn wake(&self) {
        if self.notify() == ON_HANDLES {
            self.kick();
        }
    }

    fn interrupt(&self) {
        if !self.is_current() && !matches!(self.notify(), ON_FUTEX | WATCHING) {
            self.kick();
        }
    }

    fn space_resident(&self) -> u64 {
        match monitor::Monitor::call(Request::Resident { pid: self.pid.load(Relaxed) }, &[]) {
            Ok((Answer::Size(bytes), _)) => bytes,
            _ => 0,
        }
    }

    fn space_time(&self) -> Duration {
        // As `clock_getcpuclockid` makes it. For a thread that has not started, no time has passed.
        match self.pid.load(Relaxed) {
            0 => Duration::ZERO,
            pid => super::processor::read_clock(!pid << 3 | 2).unwrap_or_default(),
        }
    }
}

/// Repeats a call that does not wait, but that a stray interrupt can still end.
fn look(mut call: impl FnMut() -> Result<u64>) -> Result<u64> {
    loop {
        match call() {
            Err(Errno::INTR) => {}
            outcome => return outcome,
        }
    }
}

impl Threads for Linux {
    fn new_thread(&self) -> Arc<dyn HostThread> {
        Arc::new(Thread::default())
    }

    fn lock_wait(&self, word: &AtomicU32, expected: u32) {
        if sandbox().zygote.is_current() {
            return zygote::wait_for_lock(word, expected);
        }
        // SAFETY: the word is valid. The caller looks at it again, whatever the result.
        let _ = unsafe { host!(futex, word.as_ptr(), linux::FUTEX_WAIT, expected) };
    }

    fn lock_wake(&self, word: &AtomicU32) {
        // SAFETY: a wake changes no memory, and on a valid address cannot fail.
        let _ = unsafe { host!(futex, word.as_ptr(), linux::FUTEX_WAKE, 1) };
    }

    fn yield_now(&self) {
        // SAFETY: the call takes nothing, and cannot fail.
        let _ = unsafe { host!(sched_yield) };
    }

    fn usage(&self, whole_space: bool) -> Usage {
        let whose = if whole_space { linux::RUSAGE_SELF } else { linux::RUSAGE_THREAD };
        // SAFETY: `rusage` is plain numbers, and the call cannot fail on a valid pointer.
        let usage = unsafe {
            let mut usage: linux::rusage = core::mem::zeroed();
            let _ = host!(getrusage, whose, &raw mut usage);
            usage
        };
        let time = |time: linux::__kernel_old_timeval| {
            Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)
        };
        Usage {
            user: time(usage.ru_utime),
            system: time(usage.ru_stime),
            peak_memory: usage.ru_maxrss as u64,
            minor_faults: usage.ru_minflt as u64,
            major_faults: usage.ru_majflt as u64,
            voluntary_switches: usage.ru_nvcsw as u64,
            forced_switches: usage.ru_nivcsw as u64,
        }
    }
}
