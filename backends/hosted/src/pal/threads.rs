//! The `Threads` and `HostThread` traits: parking and waking threads, with no signal.
//!
//! A thread with only the kernel's objects to wait for parks on a futex. One that waits for host
//! handles too polls an eventfd beside them. Any host thread may do the parking, one at a time.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use host_os::checked;
use libos_base::abi::poll::Events;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostThread, Polled, RawHandle, Ready, Space, Threads, Usage};
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::thread::futex;
use rustix::time::Timespec;

use super::host::Host;
use super::machine::read_clock;
use super::scope;
use super::scope::Scope;
use super::syscall::{fd, host};

const AWAKE: u32 = 0;
/// Awake, with a wake-up that no park has used yet.
const NOTIFIED: u32 = 1;
const ON_FUTEX: u32 = 2;
const ON_HANDLES: u32 = 3;

/// How long a thread sleeps at a time while the host has no descriptor for its eventfd.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Thread {
    state: AtomicU32,
    /// The eventfd, which is made for the first wait on handles.
    wake_fd: OnceLock<OwnedFd>,
}

impl Host {
    /// A thread that need not be started: whoever parks it is that thread meanwhile.
    pub fn new_thread() -> Arc<dyn HostThread> {
        Arc::new(Thread::default())
    }
}

/// A timeout too long for a `timespec` is infinite.
fn timespec(timeout: Option<Duration>) -> Option<Timespec> {
    timeout.and_then(|timeout| timeout.try_into().ok())
}

/// However it ends, the caller looks again at what it is waiting for.
pub fn poll(handles: &mut [Polled], timeout: Option<Duration>) {
    let time = timespec(timeout);
    let time = time.map(|time| libc::timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_nsec });
    let time = time.as_ref().map_or(ptr::null(), ptr::from_ref);
    let (list, count) = (handles.as_mut_ptr().cast(), handles.len() as libc::nfds_t);
    // SAFETY: the pointers are valid for the call, and `Polled` is `struct pollfd`.
    let call = || checked(unsafe { libc::ppoll(list, count, time, ptr::null()) });
    // A non-blocking poll must not miss what is ready because the embedder has caught a signal.
    while host(call) == Err(Errno::INTR) && timeout == Some(Duration::ZERO) {}
}

/// Parks the scope's thread, or without one a thread that nobody can wake.
pub fn park(handles: &mut [Polled], timeout: Option<Duration>) {
    if scope::with_thread(|thread| thread.park(handles, timeout)).is_none() {
        Host::new_thread().park(handles, timeout);
    }
}

fn input(handle: RawHandle) -> Polled {
    Polled { handle, wanted: Events::IN, ready: Events::empty() }
}

impl Thread {
    /// Runs `sleep` in the given state. With a wake-up pending, its timeout is zero.
    fn parked(&self, state: u32, timeout: Option<Duration>, sleep: impl FnOnce(Option<Duration>)) {
        let notified = self.state.swap(state, SeqCst) == NOTIFIED;
        sleep(if notified { Some(Duration::ZERO) } else { timeout });
        self.state.swap(AWAKE, SeqCst);
    }

    fn wake_fd(&self) -> Option<&OwnedFd> {
        self.wake_fd.get().or_else(|| {
            let wake_fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
            Some(self.wake_fd.get_or_init(|| wake_fd))
        })
    }

    fn park_on_handles(&self, handles: &mut [Polled], timeout: Option<Duration>) {
        let Some(wake_fd) = self.wake_fd() else {
            return poll(handles, Some(timeout.unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL)));
        };
        let mut all = [handles, &[input(RawHandle(wake_fd.as_raw_fd() as u32))][..]].concat();
        self.parked(ON_HANDLES, timeout, |timeout| poll(&mut all, timeout));
        if all.pop().is_some_and(|wake_fd| !wake_fd.ready.is_empty()) {
            // It has just been found readable, and has no other reader.
            let _ = rustix::io::read(wake_fd, &mut [0; 8]);
        }
        handles.copy_from_slice(&all);
    }
}

impl HostThread for Thread {
    fn start(self: Arc<Self>, space: Space, body: Box<dyn FnOnce() + Send>) -> Result {
        // No address space here has guest memory of its own, so this one serves as an empty one.
        if space == Space::Copy {
            return Err(Errno::NOSYS);
        }
        let run = move || Scope::new(Some(&*self), &drop).enter(body);
        thread::Builder::new().name("clathra".into()).spawn(run).map(drop).or(Err(Errno::AGAIN))
    }

    fn park(&self, handles: &mut [Polled], timeout: Option<Duration>) {
        handles.iter_mut().for_each(|handle| handle.ready = Events::empty());
        match (handles.is_empty(), timeout) {
            (true, Some(Duration::ZERO)) => {}
            (false, Some(Duration::ZERO)) => poll(handles, timeout),
            (false, _) => self.park_on_handles(handles, timeout),
            (true, _) => self.parked(ON_FUTEX, timeout, |timeout| {
                let time = timespec(timeout);
                let wait =
                    || futex::wait(&self.state, futex::Flags::PRIVATE, ON_FUTEX, time.as_ref());
                // Spurious wake-ups are allowed.
                let _ = host(wait);
            }),
        }
    }

    fn park_on_set(&self, set: &Handle, ready: &mut [Ready], timeout: Option<Duration>) -> usize {
        if timeout != Some(Duration::ZERO) {
            self.park(&mut [input(set.raw())], timeout);
        }
        let mut room = [const { mem::MaybeUninit::<epoll::Event>::uninit() }; 256];
        let room = &mut room[..ready.len().min(256)];
        let now = Timespec::default();
        let Ok((events, _)) = host(|| epoll::wait(fd(set), room, Some(&now))) else { return 0 };
        for (ready, &epoll::Event { flags, data, .. }) in ready.iter_mut().zip(&*events) {
            let events = Events::from_bits_truncate(flags.bits() as u16);
            *ready = Ready { token: data.u64(), events };
        }
        events.len()
    }

    fn wake(&self) {
        match (self.state.swap(NOTIFIED, SeqCst), self.wake_fd.get()) {
            (ON_FUTEX, _) => Host.lock_wake(&self.state),
            // This fails only if the eventfd is readable already.
            (ON_HANDLES, Some(wake_fd)) => _ = rustix::io::write(wake_fd, &1u64.to_ne_bytes()),
            _ => {}
        }
    }

    /// Every host call that may be slow waits by parking.
    fn interrupt(&self) {
        self.wake();
    }

    fn space_time(&self) -> Duration {
        read_clock(libc::CLOCK_PROCESS_CPUTIME_ID)
    }

    fn space_resident(&self) -> u64 {
        0
    }
}

impl Threads for Host {
    fn new_thread(&self) -> Arc<dyn HostThread> {
        Self::new_thread()
    }

    fn lock_wait(&self, word: &AtomicU32, expected: u32) {
        // The caller looks at the word again, whatever the result.
        let _ = futex::wait(word, futex::Flags::PRIVATE, expected, None);
    }

    fn lock_wake(&self, word: &AtomicU32) {
        // On a valid address it cannot fail.
        let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn usage(&self, whole_space: bool) -> Usage {
        let whose = if whole_space { libc::RUSAGE_SELF } else { libc::RUSAGE_THREAD };
        // SAFETY: `rusage` is plain numbers, and the call cannot fail on a valid pointer.
        let usage = unsafe {
            let mut usage: libc::rusage = mem::zeroed();
            libc::getrusage(whose, &raw mut usage);
            usage
        };
        let time =
            |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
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
