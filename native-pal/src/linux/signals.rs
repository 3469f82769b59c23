//! The host signal handler: `SIGSYS` from Syscall User Dispatch, faults and interrupts.
//!
//! The handler does no work. It changes the saved context, so that the kernel never runs
//! inside a handler, and a guest's own signal mask never needs to reach the host.

use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::monitor::KICK;
use libos_base::abi::signal::{ActionFlags, SigAction, SigInfo, SigSet, Signal, UContext};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Exit, Fault};
use linux_raw_sys::general as linux;

use super::call::{
    clathra_committed, clathra_interrupted, clathra_interruptible, clathra_restorer,
};
use super::stack::local;
use crate::image::{clathra_guest_access, clathra_guest_fault};
use crate::x86::cpu::{Cpu, address_of};

/// `AUDIT_ARCH_X86_64`
const NATIVE_CALL: u64 = 0xc000_003e;

/// Sets the host's actions, which every picoprocess inherits.
pub fn install() -> Result {
    let flags = ActionFlags::SIGINFO
        | ActionFlags::ONSTACK
        | ActionFlags::RESTART
        | ActionFlags::RESTORER
        | ActionFlags::NOCLDSTOP;
    let handled = SigAction {
        handler: handle as *const () as u64,
        flags: flags.bits(),
        restorer: address_of(clathra_restorer),
        mask: !SigSet::EMPTY,
    };
    let ignored = SigAction { handler: SigAction::IGNORE, ..SigAction::default() };
    let set = |number: u32, action: &SigAction| {
        // SAFETY: the action is valid, and its handler is safe to run on any thread that has a
        // `Local`.
        unsafe {
            host!(early: rt_sigaction, number, core::ptr::from_ref(action), 0, size_of::<SigSet>())
                .map(drop)
        }
    };
    let faults = [linux::SIGSEGV, linux::SIGBUS, linux::SIGILL, linux::SIGFPE, linux::SIGTRAP];
    faults
        .into_iter()
        .chain([linux::SIGSYS, linux::SIGCHLD, KICK])
        .try_for_each(|number| set(number, &handled))?;
    [linux::SIGPIPE, linux::SIGXFSZ].into_iter().try_for_each(|number| set(number, &ignored))
}

extern "C" fn handle(number: u32, info: &SigInfo, saved: &mut UContext) {
    let cpu = &local().cpu;
    let stopped = &mut saved.registers;
    let in_guest = cpu.was_in_guest(stopped);
    match number {
        KICK | linux::SIGCHLD if in_guest => cpu.divert(stopped, Exit::Interrupt),
        KICK | linux::SIGCHLD => {
            cpu.kicked.store(true, Relaxed);
            let about_to_wait =
                clathra_interruptible as *const () as u64..address_of(clathra_committed);
            if about_to_wait.contains(&stopped.rip) {
                stopped.rip = address_of(clathra_interrupted);
            } else if Cpu::was_leaving(stopped) {
                Cpu::cancel_entry(stopped);
            }
        }
        // Another process of the host's has sent this, and the thread has done nothing.
        _ if info.code <= 0 => {}
        linux::SIGSYS if info.fields[1] >> 32 != NATIVE_CALL => {
            stopped.rax = -i64::from(Errno::NOSYS.raw()) as u64;
        }
        linux::SIGSYS if in_guest => cpu.divert(stopped, Exit::Syscall { trapped: true }),
        // On the way out only the last jump can fault, for an address that is not canonical.
        _ if in_guest || Cpu::was_leaving(stopped) => {
            let fault = Fault {
                signal: info.signal(),
                code: info.code,
                address: info.fields[0],
                trap: saved.trap,
                error: saved.error,
            };
            cpu.divert(stopped, Exit::Fault(fault));
        }
        _ if (address_of(clathra_guest_access)..address_of(clathra_guest_fault))
            .contains(&stopped.rip) =>
        {
            stopped.rip = address_of(clathra_guest_fault);
        }
        _ => {
            let offset = stopped.rip.wrapping_sub(crate::image::base());
            let signal: Signal = info.signal();
            panic!(
                "{signal:?} at address {:#x}, from offset {offset:#x} of the image",
                info.fields[0]
            );
        }
    }
}
