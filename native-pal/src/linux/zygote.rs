//! The zygote, picoprocess 0. It holds no guest, and so can always be copied to make an empty
//! address space. It also runs the kernel's event loop, which fires timers and handles the
//! monitor's commands, and it reaps dead picoprocesses.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;

use clathra_protocol::monitor::{Assignment, EVENTS, Notice};
use libos_base::abi::Errno;
use libos_base::abi::fs::OpenFlags;
use libos_base::abi::poll::Events;
use libos_base::abi::signal::{SigSet, Signal};
use libos_base::abi::time::Timespec;
use libos_base::pal::{
    Command, Handle, HostThread, Outcome, Polled, RawHandle, Report, Space, StartError, Stdio,
};
use libos_core::Kernel;
use linux_raw_sys::general as linux;

use super::boot::read_whole;
use super::call::Io;
use super::layout::sandbox;
use super::monitor;
use super::slots::Slot;

/// In place of a slot's thread number: the host has killed it, and the kernel has not been told.
const KILLED: i32 = -1;

/// While picoprocesses keep ending, they are reaped this often, and not at each exit. Each reaping
/// costs a wake-up, and a scan of all the children in the host.
const REAPING_PERIOD: Duration = Duration::from_millis(4);

/// Without `may_defer_reaping`, a picoprocess that has ended is reaped at once.
pub fn run(kernel: &Arc<Kernel>, may_defer_reaping: bool) -> ! {
    let input = |handle| Polled { handle, wanted: Events::IN, ready: Events::empty() };
    let mut polled = [input(RawHandle(EVENTS)); 2];
    loop {
        while let Some(start) = next_to_spawn() {
            let thread = start.thread.clone();
            if start.launch(Space::Empty).is_err() {
                kernel.killed_by_host(|other| core::ptr::addr_eq(Arc::as_ptr(other), &*thread));
            }
        }
        let [commands, has_sigio] = polled.map(|source| !source.ready.is_empty());
        if commands {
            match monitor::next_command() {
                (Command::StartJob(number), handles) => start_job(kernel, number, handles),
                (Command::Save, mut handles) => match handles.pop() {
                    Some(output) => kernel.save(output),
                    None => Io::notify(&Notice::Report(Report::Saved(Err(Errno::NFILE.into())))),
                },
                (command, _) => kernel.handle_command(command),
            }
        }
        if has_sigio {
            kernel.relay();
        }
        let is_busy = reap() && may_defer_reaping;
        reap_threads(kernel);
        let sigio_poller = kernel.sigio_poller().inspect(|set| polled[1] = input(set.raw()));
        let timeout = kernel.tick().into_iter().chain(is_busy.then_some(REAPING_PERIOD)).min();
        let ignored = if is_busy { Signal::CHLD.into() } else { SigSet::EMPTY };
        let polled = &mut polled[..1 + usize::from(sigio_poller.is_some())];
        sandbox().zygote.park_ignoring(Some(&ignored), polled, timeout);
    }
}

fn start_job(kernel: &Arc<Kernel>, number: u64, mut handles: Vec<Handle>) {
    // If the table of descriptors is full, the last ones are missing.
    let file = handles.pop().filter(|_| handles.len() == 3).ok_or(Errno::NFILE);
    match file.and_then(read_whole) {
        Ok(Assignment { job, stdio }) => {
            let mut handles = handles.into_iter();
            let stream = |flags: Option<u32>| {
                Some(Stdio {
                    handle: handles.next()?,
                    flags: OpenFlags::from_bits_truncate(flags?),
                })
            };
            kernel.start_job(number, job, stdio.map(stream));
        }
        Err(error) => {
            let outcome = Outcome::NotStarted(StartError::Program(error.into()));
            Io::notify(&Notice::Report(Report::JobEnded(number, outcome)));
        }
    }
}

fn next_to_spawn() -> Option<alloc::boxed::Box<super::thread::Start>> {
    sandbox().spawn_queue.lock().pop_front()
}

/// Reaps picoprocesses that have ended, and returns whether there were any. It takes no lock,
/// since one that was killed may hold any.
fn reap() -> bool {
    let (mut status, mut any) = (0i32, false);
    // SAFETY: the pointer is valid for the call.
    while let Ok(pid @ 1..) = unsafe { host!(wait4, -1, &raw mut status, linux::WNOHANG) } {
        any = true;
        let signal = status & 0x7f;
        if signal == 0 {
            continue;
        }
        for slot in sandbox().slots.all().filter(|slot| slot.pid() == pid as i32) {
            if !slot.quiescent.load(Acquire) {
                monitor::fail(format_args!(
                    "the host ended a process with signal {signal} while it was in the kernel"
                ));
            }
            slot.tid.store(KILLED, Relaxed);
            slot.leader.store(0, Relaxed);
        }
        sandbox().has_killed.store(true, Relaxed);
    }
    any
}

/// Tells the kernel of the threads that [`reap`] found killed.
fn reap_threads(kernel: &Kernel) {
    while sandbox().has_killed.swap(false, Relaxed) {
        let slots = &sandbox().slots;
        let dead: Vec<&Slot> = slots.all().filter(|slot| slot.pid() == KILLED).collect();
        kernel.killed_by_host(|thread| {
            dead.iter().any(|slot| slot.thread.load(Relaxed) == Arc::as_ptr(thread).addr())
        });
        dead.into_iter().for_each(|slot| slots.give_back(slot));
    }
}

/// Waits for one of the kernel's locks, and watches for the death of whoever holds it.
pub fn wait_for_lock(word: &AtomicU32, expected: u32) {
    let timeout = Timespec::from(Duration::from_millis(50));
    // SAFETY: the pointers are valid for the call.
    if unsafe { host!(futex, word.as_ptr(), linux::FUTEX_WAIT, expected, &raw const timeout) }
        .is_err()
    {
        reap();
        sandbox().zygote.wake();
    }
}
