//! On whose behalf a host thread is in the kernel.
//!
//! One PAL serves all the kernels of a process, and a guest may come in on any thread. So the
//! thread says whose call it is making.

use std::cell::Cell;
use std::ptr;
use std::time::Duration;

use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostThread, Polled, Report, Supervisor};

use super::Host;

thread_local! {
    /// Null, or the scope that this thread is in.
    static CURRENT: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
}

/// Outside a scope, no call can be interrupted, and reports go nowhere.
pub struct Scope<'a> {
    thread: Option<&'a dyn HostThread>,
    report: &'a dyn Fn(Report),
    requests: Cell<u64>,
    is_system_call: bool,
}

/// Puts the outer scope back, even after a panic.
struct Outer(*const Scope<'static>);

impl Drop for Outer {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl<'a> Scope<'a> {
    /// Calls that wait will park `thread`, and so end when it is interrupted.
    pub fn new(thread: Option<&'a dyn HostThread>, report: &'a dyn Fn(Report)) -> Self {
        Self { thread, report, requests: Cell::new(0), is_system_call: false }
    }

    /// Lets the kernel use guest addresses in this scope.
    ///
    /// # Safety
    ///
    /// All that it has are fit for what it does to them.
    pub(crate) unsafe fn for_system_call(self) -> Self {
        Self { is_system_call: true, ..self }
    }

    /// Runs `act` in this scope.
    pub fn enter<T>(&self, act: impl FnOnce() -> T) -> T {
        let _outer = Outer(CURRENT.replace(ptr::from_ref(self).cast()));
        act()
    }

    /// How many requests about files, sockets and waits have been made of the host in it.
    pub fn requests(&self) -> u64 {
        self.requests.get()
    }
}

fn with_current<T>(act: impl FnOnce(&Scope<'_>) -> T) -> Option<T> {
    // SAFETY: the pointer is set only while `enter` borrows the scope, further up this stack.
    unsafe { CURRENT.get().as_ref() }.map(act)
}

pub fn is_system_call() -> bool {
    with_current(|scope| scope.is_system_call) == Some(true)
}

pub fn count_request() {
    with_current(|scope| scope.requests.update(|count| count + 1));
}

/// Parks the scope's thread, or without one a thread that nobody can wake.
pub fn park(handles: &mut [Polled], timeout: Option<Duration>) {
    if with_current(|scope| scope.thread.map(|it| it.park(handles, timeout))).flatten().is_none() {
        Host::new_thread().park(handles, timeout);
    }
}

impl Supervisor for Host {
    fn report(&self, report: Report) {
        with_current(|scope| (scope.report)(report));
    }

    /// No handle of a terminal is withheld from the kernel, so one that refuses is not for reading.
    fn read_terminal(&self, _: usize) -> Result<Vec<u8>> {
        Err(Errno::BADF)
    }

    /// Code from the cache is only ever run inside a sandbox.
    fn compiled_code(&self, _: &Handle) -> Result<Handle> {
        Err(Errno::OPNOTSUPP)
    }
}
