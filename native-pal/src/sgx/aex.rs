//! The handler of asynchronous enclave exits (AEX): exceptions, instructions that an enclave may
//! not use, and interrupts.
//!
//! The processor has saved the stopped code's state, and the cause, in the first frame of the
//! worker's state save area (SSA). The handler has a stack of its own, takes no lock, and only
//! changes where `ERESUME` continues. The host may call it at any exit, or twice, which is no more
//! than an interrupt.

use core::mem;
use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::enclave;
use clathra_protocol::enclave::{Layout, worker};
use libos_base::abi::context::Registers;
use libos_base::abi::signal::Signal;
use libos_base::pal::{Exit, Fault};
use linux_raw_sys::general as linux;

use super::boot::ENCLAVE;
use super::entry::{abort, exit, tcs};
use super::scheduler::Worker;
use super::{clock, cpuid, guest};
use crate::x86::cpu::Cpu;

/// The end of an SSA frame: `EXINFO` and `GPRSGX`.
#[repr(C)]
struct SsaFrame {
    address: u64,
    error: u32,
    _reserved: u32,
    /// In the order of their numbers in an instruction.
    general: [u64; 16],
    rflags: u64,
    rip: u64,
    _host_stack: [u64; 2],
    exit_info: u32,
    _bases: [u32; 5],
}

/// In `exit_info`: there was an exception, whose vector is in the low byte.
const VALID: u32 = 1 << 31;

const DIVIDE: u8 = 0;
const DEBUG: u8 = 1;
const BREAKPOINT: u8 = 3;
const INVALID_OPCODE: u8 = 6;
const PAGE_FAULT: u8 = 14;
const X87: u8 = 16;
const ALIGNMENT: u8 = 17;
const SIMD: u8 = 19;

const INT3: u8 = 0xcc;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const CPUID: [u8; 2] = [0x0f, 0xa2];
const RDTSC: [u8; 2] = [0x0f, 0x31];
const RDTSCP: [u8; 3] = [0x0f, 0x01, 0xf9];

impl SsaFrame {
    fn registers(&self) -> Registers {
        let [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] =
            self.general;
        let (rip, rflags) = (self.rip, self.rflags);
        Registers {
            r8,
            r9,
            r10,
            r11,
            r12,
            r13,
            r14,
            r15,
            rdi,
            rsi,
            rbp,
            rbx,
            rdx,
            rax,
            rcx,
            rsp,
            rip,
            rflags,
        }
    }

    fn set_registers(&mut self, it: &Registers) {
        self.general = [
            it.rax, it.rcx, it.rdx, it.rbx, it.rsp, it.rbp, it.rsi, it.rdi, it.r8, it.r9, it.r10,
            it.r11, it.r12, it.r13, it.r14, it.r15,
        ];
        (self.rip, self.rflags) = (it.rip, it.rflags);
    }

    /// What Linux would make of the exception.
    fn fault(&self, vector: u8) -> Fault {
        let (signal, code, address) = match vector {
            DIVIDE => (Signal::FPE, linux::FPE_INTDIV, self.rip),
            X87 | SIMD => (Signal::FPE, linux::FPE_FLTUNK, self.rip),
            DEBUG => (Signal::TRAP, linux::TRAP_TRACE, self.rip),
            INVALID_OPCODE => (Signal::ILL, linux::ILL_ILLOPN, self.rip),
            ALIGNMENT => (Signal::BUS, linux::BUS_ADRALN, 0),
            PAGE_FAULT => (Signal::SEGV, linux::SEGV_MAPERR, self.address),
            _ => (Signal::SEGV, linux::SI_KERNEL, 0),
        };
        let error = if vector == PAGE_FAULT { self.error.into() } else { 0 };
        Fault { signal, code: code as i32, address, trap: vector.into(), error }
    }
}

/// `faulted` is the host's claim that there was a fault. A lie ends the enclave, or makes the fault
/// happen again.
pub extern "C" fn handler(faulted: u64) -> ! {
    let end = tcs() + worker::SSA.start + 4096;
    // SAFETY: the frame is this worker's, and the processor leaves it alone until `ERESUME`.
    let frame = unsafe { &mut *((end - size_of::<SsaFrame>() as u64) as *mut SsaFrame) };
    let mut stopped = frame.registers();
    let exit_info = mem::take(&mut frame.exit_info);
    let cpu = ENCLAVE.get().and_then(|_| Worker::current().cpu());
    match (exit_info & VALID != 0).then(|| frame.fault(exit_info as u8)) {
        Some(fault) if fault.trap != PAGE_FAULT.into() => take_exception(cpu, &mut stopped, fault),
        // The host may evict any page from the EPC. Once it has put it back, the instruction only
        // has to run again.
        _ if faulted == 0 => cpu.into_iter().for_each(|cpu| take_interrupt(cpu, &mut stopped)),
        Some(fault) if is_host_induced(&stopped, fault.address) => {
            abort(format_args!("a fault on a page that the host has taken away"))
        }
        Some(fault) => take_exception(cpu, &mut stopped, fault),
        None => abort(format_args!(
            "a memory fault, which this processor does not describe to an enclave"
        )),
    }
    frame.set_registers(&stopped);
    exit(enclave::Exit::Handled)
}

/// Whether a page fault is on a page that the enclave has, and may use in that way. If it were
/// passed on, the host could run a guest's handler of `SIGSEGV` at any instruction.
fn is_host_induced(stopped: &Registers, address: u64) -> bool {
    let is_usable = |layout: Layout| {
        let is_data = layout.heap().contains(&address) && !layout.heap().contains(&stopped.rip);
        is_data || layout.guest().contains(&address)
    };
    Cpu::was_leaving(stopped) || ENCLAVE.get().is_some_and(|enclave| is_usable(enclave.layout))
}

fn take_interrupt(cpu: &Cpu, stopped: &mut Registers) {
    if cpu.was_in_guest(stopped) {
        return cpu.divert(stopped, Exit::Interrupt);
    }
    cpu.kicked.store(true, Relaxed);
    if Cpu::was_leaving(stopped) {
        Cpu::cancel_entry(stopped);
    }
}

fn take_exception(cpu: Option<&Cpu>, stopped: &mut Registers, fault: Fault) {
    let cpu = cpu.filter(|cpu| cpu.was_in_guest(stopped) || Cpu::was_leaving(stopped));
    let mut code = [0; 3];
    if fault.signal == Signal::ILL {
        match cpu {
            Some(_) => _ = guest::peek(stopped.rip, &mut code),
            // SAFETY: the image's text is readable, and no instruction of ours ends it.
            None => code = unsafe { (stopped.rip as *const [u8; 3]).read() },
        }
    }
    if let Some(length) = emulate(code, stopped) {
        stopped.rip += length;
        return;
    }
    match cpu {
        Some(cpu) if code.starts_with(&SYSCALL) => {
            stopped.rip += SYSCALL.len() as u64;
            (stopped.rcx, stopped.r11) = (stopped.rip, stopped.rflags);
            cpu.divert(stopped, Exit::Syscall { trapped: true });
        }
        // An enclave stops at `int3`, perhaps as at an invalid opcode. Linux stops after it.
        Some(cpu) if fault.trap == BREAKPOINT.into() || code[0] == INT3 => {
            stopped.rip += 1;
            let (signal, code) = (Signal::TRAP, linux::SI_KERNEL as i32);
            let fault = Fault { signal, code, address: 0, trap: BREAKPOINT.into(), error: 0 };
            cpu.divert(stopped, Exit::Fault(fault));
        }
        Some(cpu) => cpu.divert(stopped, Exit::Fault(fault)),
        None => abort(format_args!(
            "{:?} in the kernel, at offset {:#x} of the image",
            fault.signal,
            stopped.rip.wrapping_sub(crate::image::base()),
        )),
    }
}

/// Does the work of an instruction that an enclave may not use, and returns its length.
fn emulate(code: [u8; 3], it: &mut Registers) -> Option<u64> {
    if code.starts_with(&CPUID) {
        [it.rax, it.rbx, it.rcx, it.rdx] =
            cpuid::answer(it.rax as u32, it.rcx as u32).map(u64::from);
        return Some(2);
    }
    if code == RDTSCP {
        it.rcx = 0;
    } else if !code.starts_with(&RDTSC) {
        return None;
    }
    let tsc = clock::tsc();
    (it.rax, it.rdx) = (tsc & 0xffff_ffff, tsc >> 32);
    Some(if code == RDTSCP { 3 } else { 2 })
}
