//! The thread-local record of whose call a host thread is making, like Linux's `current`.
//!
//! One PAL serves all the kernels of a process, and a guest may come in on any thread. So each call
//! enters a [`Scope`].

use std::cell::Cell;
use std::ptr;

use libos_base::pal::{HostThread, Report};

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
struct RestoreOuter(*const Scope<'static>);

impl Drop for RestoreOuter {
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
        let _outer = RestoreOuter(CURRENT.replace(ptr::from_ref(self).cast()));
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

pub fn report(report: Report) {
    with_current(|scope| (scope.report)(report));
}

/// Calls `act` with the scope's thread, if there is one.
pub fn with_thread<T>(act: impl FnOnce(&dyn HostThread) -> T) -> Option<T> {
    with_current(|scope| scope.thread.map(act)).flatten()
}
