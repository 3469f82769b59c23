//! Host threads: starting them by `clone(2)`, and parking, waking and interrupting them.
//!
//! A thread with only the kernel's objects to wait for parks on a futex. One that waits for host
//! handles too is woken by the same signal that brings a thread out of guest code.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32};
use core::time::Duration;

use clathra_protocol::monitor::{KICK, Notice};
use libos_base::abi::signal::SigSet;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostThread, Polled, Ready, Space, Threads, Usage};
use linux_raw_sys::general as linux;

use super::call::{Io, clathra_clone};
use super::layout::sandbox;
use super::slots::Slot;
use super::spin::Spin;
use super::stack::{self, Stack, local};
use super::{Linux, resident, zygote};

const AWAKE: u32 = 0;
/// Awake, with a wake-up that no park has used yet.
const NOTIFIED: u32 = 1;
const ON_FUTEX: u32 = 2;
const ON_HANDLES: u32 = 3;
/// About to wait on the futex, but still spinning on the state.
const SPINNING: u32 = 4;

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
            self.slot.leader.store(local().slot.pid(), Relaxed);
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

/// The entry point of a host thread.
///
/// # Safety
/// Called by `clathra_clone` alone, with what `Start::launch` gave that.
pub unsafe extern "C" fn thread_main(start: *mut Start, top: u64) {
    // SAFETY: the parent has given up both. `gs` comes first, since the heap's lock may need it.
    let Start { thread, slot, body } = unsafe {
        stack::init_thread(top, (*start).slot)
            .expect("the host refused what it allowed the zygote");
        *Box::from_raw(start)
    };
    thread.begin(slot);
    body();
    // Unless it has started again elsewhere.
    let _ = thread.tid.compare_exchange(slot.tid.load(Relaxed), 0, SeqCst, Relaxed);
    drop(thread);
    sandbox().slots.give_back(slot);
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

    /// Runs `sleep` in the given state. With a wake-up pending, its timeout is zero.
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
        if self.state.compare_exchange(AWAKE, SPINNING, SeqCst, Relaxed).is_ok() {
            self.spin.until(|| self.state.load(Relaxed) != SPINNING);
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
        if !handles.is_empty() {
            return self.parked(ON_HANDLES, timeout, |timeout| Io::poll(handles, timeout, mask));
        }
        self.parked(ON_FUTEX, timeout, |timeout| {
            if timeout != Some(Duration::ZERO) {
                let time = timeout.map(Timespec::from);
                let (word, time) =
                    (self.state.as_ptr(), time.as_ref().map_or(ptr::null(), ptr::from_ref));
                // SAFETY: the pointers are valid for the call. The caller looks again, however it
                // ends.
                let _ = unsafe { host!(waiting: futex, word, linux::FUTEX_WAIT, ON_FUTEX, time) };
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
            // It has not started, and will check its signals when it does; or it has ended.
        } else if sandbox().may_signal {
            // SAFETY: the signal's handler is the image's. If the thread has just gone, so be it.
            let _ = unsafe { host!(tgkill, pid, tid, KICK) };
        } else {
            Io::notify(&Notice::Kick { pid, tid });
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
        self.parked(ON_HANDLES, timeout, |timeout| Io::poll_set(set, ready, timeout))
    }

    fn wake(&self) {
        if self.notify() == ON_HANDLES {
            self.kick();
        }
    }

    fn interrupt(&self) {
        if !self.is_current() && !matches!(self.notify(), ON_FUTEX | SPINNING) {
            self.kick();
        }
    }

    fn space_resident(&self) -> u64 {
        resident::size(self.pid.load(Relaxed))
    }

    fn space_time(&self) -> Duration {
        // As `clock_getcpuclockid` makes it. For a thread that has not started, no time has passed.
        match self.pid.load(Relaxed) {
            0 => Duration::ZERO,
            pid => super::processor::read_clock(!pid << 3 | 2).unwrap_or_default(),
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

    fn note_contention(&self) {
        local().slot.contended_locks.bump();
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
