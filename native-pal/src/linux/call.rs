//! System calls to the host. The seccomp list in the launcher names each one that is used.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::monitor::{CALLS, FILE_CALLS, Statistics};
use confined_io::{Confined, Process, syscall};
use libos_base::abi::{Errno, Result, nr};
use libos_base::pal::Span;

use super::layout::{GUEST_LIMIT, sandbox};
use super::monitor::Channels;
use super::stack::local;
use super::thread::thread_main;
use crate::x86::cpu::Cpu;

global_asm!(
    include_str!("call.s"),
    KICKED = const offset_of!(Cpu, kicked),
    EINTR = const Errno::INTR.raw(),
    CLONE = const nr::clone,
    EXIT = const nr::exit,
    SIGRETURN = const nr::rt_sigreturn,
    thread_main = sym thread_main,
);

unsafe extern "C" {
    pub fn clathra_interruptible(number: u32, arguments: &[u64; 6]) -> i64;
    pub fn clathra_committed();
    pub fn clathra_interrupted();
    pub fn clathra_clone(
        flags: u64,
        stack: u64,
        id: *mut i32,
        alive: *mut u32,
        argument: u64,
    ) -> i64;
    pub fn clathra_restorer();
}

/// Makes a host call, by name. `host!(how: name, …)` makes it through `Picoprocess::how`.
macro_rules! host {
    // For a thread whose `gs` is not set yet. Such a call is not counted.
    (early: $($call:tt)*) => { confined_io::syscall!(confined_io::syscall::raw => $($call)*) };
    ($how:ident: $($call:tt)*) => {
        confined_io::syscall!(<$crate::linux::call::Picoprocess as confined_io::Process>::$how => $($call)*)
    };
    ($($call:tt)*) => { host!(plain: $($call)*) };
}

pub struct Picoprocess;

/// The PAL's host I/O.
pub type Io = Confined<Picoprocess>;

// SAFETY: each call is passed to the host as it stands, and the kernel's memory is above the limit.
unsafe impl Process for Picoprocess {
    #[inline]
    unsafe fn plain(number: u32, arguments: [u64; 6]) -> Result<u64> {
        local().slot.host_calls.bump();
        // SAFETY: the caller vouches for the call.
        unsafe { syscall::raw(number, arguments) }
    }

    unsafe fn interruptible(number: u32, arguments: [u64; 6]) -> Result<u64> {
        let local = local();
        local.slot.host_calls.bump();
        // SAFETY: the caller vouches for the call.
        let result = Errno::check(unsafe { clathra_interruptible(number, &arguments) });
        if result == Err(Errno::INTR) {
            local.cpu.kicked.store(false, Relaxed);
        }
        result
    }

    unsafe fn waiting(number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the caller vouches for the call.
        local().slot.while_quiescent(|| unsafe { Self::interruptible(number, arguments) })
    }

    #[inline]
    fn check_guest_buffer(Span { address, length }: Span) -> Result {
        if length == 0 || address.saturating_add(length) <= GUEST_LIMIT {
            Ok(())
        } else {
            Err(Errno::FAULT)
        }
    }

    fn follows_no_links() -> bool {
        sandbox().follows_no_links
    }

    fn changes_metadata() -> bool {
        sandbox().changes_metadata
    }

    fn with_channel<T>(channel: u32, exchange: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        let Channels { calls, slow_calls, .. } = &sandbox().channels;
        let mut id = if channel == CALLS { calls.lock() } else { slow_calls.lock() };
        *id += 1;
        exchange(*id)
    }

    fn with_file_channel<T>(exchange: impl FnOnce(u32, u64) -> Result<T>) -> Result<T> {
        if !sandbox().has_file_channels {
            return Self::with_channel(CALLS, |id| exchange(CALLS, id));
        }
        let locks = &sandbox().channels.file_calls;
        let free =
            FILE_CALLS.zip(locks).find_map(|(channel, lock)| Some((channel, lock.try_lock()?)));
        let (channel, mut id) = free.unwrap_or_else(|| {
            let index = local().slot.tid.load(Relaxed) as usize % locks.len();
            (FILE_CALLS.start + index as u32, locks[index].lock())
        });
        *id += 1;
        exchange(channel, *id)
    }

    fn statistics() -> Option<Statistics> {
        Some(sandbox().slots.statistics())
    }
}
