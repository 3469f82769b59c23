//! The system call table, like Linux's `sys_call_table`.

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use super::argument::{Argument, Value};
use super::{SUBJECTS, trace};
use crate::abi::{Errno, Result};
use crate::process::Task;
use crate::{engine, exec};

/// How much of a call the kernel does.
#[derive(Clone, Copy, Debug)]
pub enum Support {
    Full,
    /// With a sentence on what is missing or differs.
    Partial(&'static str),
}

/// One row of the table.
pub struct Call {
    pub number: u32,
    pub support: Support,
    pub(super) run: fn(&Task, [u64; 6]) -> Result<u64>,
    pub(super) show: fn([u64; 6], &mut dyn fmt::Write) -> fmt::Result,
}

/// Lists a module's handlers, as `name: Full` or `name: Partial("what differs")`.
macro_rules! calls {
    ($($name:ident: $support:ident $(($note:expr))?,)*) => {
        pub(super) const CALLS: &[$crate::syscall::table::Call] = &[$(
            $crate::syscall::table::Call {
                number: $crate::abi::nr::$name,
                support: $crate::syscall::table::Support::$support $(($note))?,
                run: |task, raw| $crate::syscall::table::Handler::run($name, task, raw),
                show: |raw, out| $crate::syscall::table::Handler::show($name, raw, out),
            }
        ),*];
    };
}

/// A function of a task and up to six [`Argument`]s.
pub trait Handler<Arguments> {
    fn run(self, task: &Task, raw: [u64; 6]) -> Result<u64>;
    fn show(self, raw: [u64; 6], out: &mut dyn fmt::Write) -> fmt::Result;
}

macro_rules! handler {
    ($($index:tt $argument:ident),*) => {
        impl<H, R: Value, $($argument: Argument),*> Handler<($($argument,)*)> for H
        where
            H: Fn(&Task, $($argument),*) -> Result<R>,
        {
            #[inline]
            fn run(self, task: &Task, _raw: [u64; 6]) -> Result<u64> {
                self(task, $($argument::from_raw(_raw[$index])),*).map(R::into_raw)
            }

            fn show(self, raw: [u64; 6], out: &mut dyn fmt::Write) -> fmt::Result {
                trace::show_arguments(&[$($argument::show),*], raw, out)
            }
        }
    };
}

handler!();
handler!(0 A);
handler!(0 A, 1 B);
handler!(0 A, 1 B, 2 C);
handler!(0 A, 1 B, 2 C, 3 D);
handler!(0 A, 1 B, 2 C, 3 D, 4 E);
handler!(0 A, 1 B, 2 C, 3 D, 4 E, 5 F);

static BY_NUMBER: [Option<&Call>; 512] = {
    let mut table = [None; 512];
    let mut subjects = SUBJECTS;
    while let [calls, later @ ..] = subjects {
        let mut calls = *calls;
        while let [call, rest @ ..] = calls {
            assert!(table[call.number as usize].is_none(), "a call has two handlers");
            table[call.number as usize] = Some(call);
            calls = rest;
        }
        subjects = later;
    }
    table
};

/// The row of a call that the kernel implements.
pub(super) fn find(number: u32) -> Option<&'static Call> {
    *BY_NUMBER.get(number as usize)?
}

/// How much of a call the kernel does. One that it lacks is `ENOSYS`.
pub fn support(number: u32) -> Option<Support> {
    find(number).map(|call| call.support)
}

/// Makes a system call for `task`.
#[inline(always)]
pub fn dispatch(task: &Task, number: u32, raw: [u64; 6]) -> Result<u64> {
    match find(number) {
        // A host call spoils the prediction of each return after it, so this way has few frames.
        Some(call) if !task.kernel.config.trace && !task.thread.filtered.load(Relaxed) => {
            match (call.run)(task, raw) {
                Err(Errno::NFILE) => task.kernel.retry_with_more_handles(|| (call.run)(task, raw)),
                outcome => outcome,
            }
        }
        _ => dispatch_slowly(task, number, raw),
    }
}

/// For a call that is traced or filtered, or is not in the table.
#[inline(never)]
fn dispatch_slowly(task: &Task, number: u32, raw: [u64; 6]) -> Result<u64> {
    let handle = || match find(number) {
        Some(call) => (call.run)(task, raw),
        None if number == engine::SYSCALL => exec::engine_call.run(task, raw),
        None => Err(Errno::NOSYS),
    };
    let run = || {
        if task.thread.filtered.load(Relaxed)
            && let Some(stopped) = task.filter_call(number, raw)
        {
            return stopped;
        }
        match handle() {
            Err(Errno::NFILE) => task.kernel.retry_with_more_handles(handle),
            outcome => outcome,
        }
    };
    if task.kernel.config.trace { trace::traced(task, number, raw, run) } else { run() }
}
