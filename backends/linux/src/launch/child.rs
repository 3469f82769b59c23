//! The new process, from `clone` until it is confined. It may run in its parent's memory, under the
//! rules of [`Process::spawn`](super::Process::spawn).

use std::convert::Infallible;
use std::ffi::c_char;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::ptr;

use host_os::checked;
use rustix::fs::Mode;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, chdir, getrlimit, setrlimit, setsid, umask};

use super::death_signal::DeathSignal;
use super::failure::{Failure, Result, step};
use super::isolation::Isolation;
use super::namespaces::Layout;
use super::ruleset;
use crate::cgroup::ProcsFile;
use crate::privilege;

/// The host places its own mappings below the stack's limit, and the image needs them high.
const STACK_LIMIT: u64 = 8 << 20;

pub struct Child<'a> {
    pub ruleset: Option<BorrowedFd<'a>>,
    pub death_signal: &'a DeathSignal,
    pub cgroup: Option<&'a ProcsFile>,
    pub isolation: Isolation<'a>,
    /// The namespaces that `isolation` calls for.
    pub layout: Option<&'a mut Layout>,
    /// What the image finds at 0, 1, 2 and so on, with room for the roots that `layout` adds.
    pub descriptors: Vec<RawFd>,
}

impl Child<'_> {
    pub fn become_image(&mut self, image: BorrowedFd<'_>) -> Result<Infallible, Failure> {
        let mut image = image.as_raw_fd();
        self.confine(&mut image)?;
        execute(image).map_err(step("execute the picoprocess image"))
    }

    /// Leaves open only `descriptors`, and `kept`, which may move.
    pub fn become_enclave_host(&mut self, kept: &mut RawFd) -> Result<(), Failure> {
        self.confine(kept)?;
        let (first, kept) = (self.descriptors.len() as u32, *kept as u32);
        [(first, kept - 1), (kept + 1, u32::MAX)]
            .into_iter()
            .filter(|(first, last)| first <= last)
            .try_for_each(|(first, last)| {
                // SAFETY: the process never returns to the frames that own these.
                checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })
            })
            .map_err(step("close the caller's descriptors"))
    }

    fn confine(&mut self, kept: &mut RawFd) -> Result<(), Failure> {
        setsid().map_err(step("start a session"))?;
        self.death_signal.attach().map_err(step("tie the sandbox to its monitor"))?;
        self.cgroup.map_or(Ok(()), ProcsFile::enter).map_err(step("enter the sandbox's cgroup"))?;
        set_limits().map_err(step("set the sandbox's resource limits"))?;
        umask(Mode::empty());
        if let Some(layout) = &mut self.layout {
            layout.enter(&mut self.descriptors)?;
        }
        chdir(c"/").map_err(step("leave the current directory"))?;
        match self.isolation {
            Isolation::HostUser(rights) => (rights.assume(rights.in_sandbox()))
                .and_then(|()| self.death_signal.attach())
                .map_err(step("become the container's user"))?,
            Isolation::LandlockOnly | Isolation::UserNamespace(_) => {
                privilege::drop_capabilities().map_err(step("give up privileges"))?
            }
        }
        if let Some(ruleset) = self.ruleset {
            ruleset::enforce(ruleset).map_err(step("enforce Landlock"))?;
        }
        self.arrange_descriptors(kept).map_err(step("pass descriptors to the sandbox"))?;
        reset_signals().map_err(step("reset signals"))
    }

    /// Leaves only `descriptors` to survive `execve`, each at its index. `kept` is moved out of
    /// their way.
    fn arrange_descriptors(&mut self, kept: &mut RawFd) -> Result<()> {
        let count = self.descriptors.len() as RawFd;
        let out_of_the_way = |descriptor: RawFd| {
            if descriptor >= count {
                return Ok(descriptor);
            }
            // SAFETY: the descriptor is open, and nothing is closed before the last is moved.
            let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
            fcntl_dupfd_cloexec(descriptor, count).map(IntoRawFd::into_raw_fd)
        };
        *kept = out_of_the_way(*kept)?;
        for descriptor in &mut self.descriptors {
            *descriptor = out_of_the_way(*descriptor)?;
        }
        for (place, &descriptor) in (0..).zip(&self.descriptors) {
            // SAFETY: the table is this process's own, and what was at `place` is not used again.
            checked(unsafe { libc::dup2(descriptor, place) })?;
        }
        let flags = libc::CLOSE_RANGE_CLOEXEC;
        // SAFETY: the call takes no pointer, and closes nothing yet.
        checked(unsafe { libc::syscall(libc::SYS_close_range, count, u32::MAX, flags) })
    }
}

fn set_limits() -> Result<()> {
    let set = |resource, wanted: u64| {
        let limit = Some(getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted)));
        setrlimit(resource, Rlimit { current: limit, maximum: limit })
    };
    set(Resource::Nofile, u64::MAX)?;
    set(Resource::Stack, STACK_LIMIT)?;
    set(Resource::Core, 0)
}

/// Gives every signal its default action, and unblocks it. libc would skip two that it reserves.
fn reset_signals() -> Result<()> {
    const SET_SIZE: usize = size_of::<u64>();
    let (default_action, no_signals, old) = ([0_u64; 4], 0_u64, ptr::null_mut::<u64>());
    for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
        let action = &raw const default_action;
        // SAFETY: all zeros is the kernel's `struct sigaction` for `SIG_DFL`.
        checked(unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, action, old, SET_SIZE) })?;
    }
    let (how, set) = (libc::SIG_SETMASK, &raw const no_signals);
    // SAFETY: `set` is a kernel signal set, and no handler is left that could run.
    checked(unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, set, old, SET_SIZE) })
}

fn execute(image: RawFd) -> Result<Infallible> {
    // The host logs a warning about a program that has no `argv[0]`.
    let arguments = [c"clathra".as_ptr(), ptr::null()];
    let environment = [ptr::null::<c_char>()];
    // SAFETY: the path is a string, and both lists end with a null pointer.
    checked(unsafe {
        let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
        let flags = libc::AT_EMPTY_PATH;
        libc::syscall(libc::SYS_execveat, image, c"".as_ptr(), arguments, environment, flags)
    })?;
    unreachable!("`execveat` returns only to fail")
}
