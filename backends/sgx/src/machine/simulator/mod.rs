//! SGX as Intel's manual describes it, played by the host. It protects nothing.
//!
//! An enclave's code runs natively, in ordinary memory, until it traps: ENCLU is an invalid opcode
//! here, and the host is told to trap what SGX forbids. A signal handler only carries the registers
//! out. What the processor would have done with them is then worked out here, in ordinary code.

mod forbid;
mod frame;
#[cfg(test)]
pub mod hostile;
mod keys;
mod launch;
mod pages;
mod signals;
mod thread;
mod trap;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use sgx_isa::{Enclu, Keyrequest, Miscselect, SecinfoFlags, Targetinfo};

use self::frame::{Frame, Registers, flags};
use self::keys::Identity;
pub use self::keys::{SIMULATED_CPUSVN, simulated_report_is_valid};
pub use self::launch::build;
use self::pages::Pages;
use self::thread::{Context, Thread};
pub use self::trap::PLANTED_CPUID;
use self::trap::{ENCLU, Event, Exception};
use super::error::require;
use super::features::{self, Offer};
use super::{Entry, Error, Stop};

/// From x87 to AVX-512. The later ones hold state that is the host's, or that needs its leave.
const XFRM: u64 = 0xff;

pub fn check() -> Result<(), Error> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    if features::xcr0().is_none() {
        Err(Error::NoSimulator("the XSAVE instructions"))
    } else if rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE == 0 {
        Err(Error::NoSimulator("the FSGSBASE instructions"))
    } else {
        forbid::check()
    }
}

pub fn offer() -> Offer {
    let xfrm = features::xcr0().unwrap_or(0) & XFRM;
    Offer { xfrm, miscselect: Miscselect::EXINFO, largest_size: 64 << 30 }
}

/// What the processor knows of an enclave.
pub struct Enclave {
    identity: Identity,
    pages: Pages,
    /// In order of their addresses.
    controls: Vec<Control>,
    frame_size: u64,
    xsave_size: usize,
}

/// A TCS, with addresses in place of offsets.
struct Control {
    address: u64,
    entry: u64,
    fs: u64,
    gs: u64,
    frames: u64,
    nssa: u32,
    cssa: AtomicU32,
}

impl Enclave {
    /// Runs the TCS at `index` until it stops, and counts the exits before that one in `exits`.
    ///
    /// # Safety
    ///
    /// As for [`super::Enclave::enter`]. No other thread uses this TCS.
    pub unsafe fn run(
        &self,
        index: usize,
        stack: u64,
        entry: Entry,
        exits: &AtomicU64,
    ) -> Result<Stop, Error> {
        let control = &self.controls[index];
        #[cfg(test)]
        let stack = hostile::JUNK.get().copied().unwrap_or(stack);
        Thread::with(|thread, context| {
            context.bounds = self.pages.bounds();
            context.tcs = control.address;
            context.xfrm = self.identity.attributes.xfrm;
            context.xsave_size = self.xsave_size;
            let mut frame = match entry {
                Entry::Enter(arguments) => self.eenter(control, stack, arguments, context),
                Entry::Resume => self.eresume(control, context),
            }
            .map_err(|reason| entry.refused(reason))?;
            thread.take_interrupt();

            loop {
                // SAFETY: the caller's promise.
                let trap = unsafe { thread.run(context) }?;
                let exception = match trap.event(&mut context.registers, &self.pages) {
                    Event::Enclu if context.registers.leaf() == Some(Enclu::EExit) => {
                        match is_canonical(context.registers.rbx) {
                            true => return eexit(&context.registers, stack),
                            false => Some(Exception::GENERAL_PROTECTION),
                        }
                    }
                    Event::Enclu => self.enclu(&mut context.registers).err(),
                    Event::Exception(exception) => Some(exception),
                    Event::Nothing => None,
                    Event::Signal if !thread.has_interrupt() => {
                        self.exit_asynchronously(control, &frame, context, None);
                        exits.fetch_add(1, Relaxed);
                        frame = (self.eresume(control, context))
                            .map_err(|reason| Entry::Resume.refused(reason))?;
                        None
                    }
                    Event::Signal => None,
                };
                if exception.is_some() || thread.take_interrupt() {
                    self.exit_asynchronously(control, &frame, context, exception);
                    return Ok(if exception.is_some() { Stop::Faulted } else { Stop::Interrupted });
                }
            }
        })
    }

    /// Gives the frame that the next asynchronous exit will fill, as ERESUME does.
    fn eenter(
        &self,
        control: &Control,
        stack: u64,
        [rdi, rsi, rdx, r8, r9, r10]: [u64; 6],
        context: &mut Context,
    ) -> Result<Frame, &'static str> {
        let cssa = control.cssa.load(Relaxed);
        if cssa >= control.nssa {
            return Err("the TCS has no free SSA frame");
        }
        let frame = self.frame(control, cssa)?;
        context.has_state = false;
        context.registers = Registers {
            rax: cssa.into(),
            rbx: control.address,
            rcx: thread::landing(),
            rsp: stack,
            rbp: stack,
            rflags: flags::ALWAYS,
            rip: control.entry,
            fs: control.fs,
            gs: control.gs,
            rdi,
            rsi,
            rdx,
            r8,
            r9,
            r10,
            ..Registers::default()
        };
        #[cfg(test)]
        hostile::spoil(&mut context.registers);
        check_addresses(&context.registers)?;
        frame.note_outside_stack(stack);
        Ok(frame)
    }

    fn eresume(&self, control: &Control, context: &mut Context) -> Result<Frame, &'static str> {
        let cssa = control.cssa.load(Relaxed).checked_sub(1).ok_or("there is nothing to resume")?;
        let frame = self.frame(control, cssa)?;
        frame.restore(context)?;
        check_addresses(&context.registers)?;
        control.cssa.store(cssa, Relaxed);
        Ok(frame)
    }

    fn exit_asynchronously(
        &self,
        control: &Control,
        frame: &Frame,
        context: &Context,
        exception: Option<Exception>,
    ) {
        frame.save(context, exception, self.identity.miscselect);
        control.cssa.fetch_add(1, Relaxed);
    }

    fn frame(&self, control: &Control, index: u32) -> Result<Frame, &'static str> {
        let start = control.frames.wrapping_add(u64::from(index).wrapping_mul(self.frame_size));
        Frame::at(start, self.frame_size, &self.pages)
    }

    /// The leaves that stay inside the enclave.
    fn enclu(&self, registers: &mut Registers) -> Result<(), Exception> {
        let Registers { rbx, rcx, rdx, .. } = *registers;
        match registers.leaf() {
            Some(Enclu::EReport) => {
                let target = self.pages.operand::<512>(rbx, 512, SecinfoFlags::R)?;
                let data = self.pages.operand::<64>(rcx, 128, SecinfoFlags::R)?;
                let output = self.pages.operand::<432>(rdx, 512, SecinfoFlags::W)?;
                let target = Targetinfo::try_copy_from(&target.read()).unwrap_or_default();
                output.write(self.identity.report(&target, data.read()).as_ref());
            }
            Some(Enclu::EGetkey) => {
                let request = self.pages.operand::<512>(rbx, 512, SecinfoFlags::R)?;
                let output = self.pages.operand::<16>(rcx, 16, SecinfoFlags::W)?;
                let request = (Keyrequest::try_copy_from(&request.read()))
                    .filter(keys::is_well_formed)
                    .ok_or(Exception::GENERAL_PROTECTION)?;
                let key = self.identity.key(&request).map(|key| output.write(&key));
                registers.rax = key.err().map_or(0, |code| code as u64);
                registers.rflags &= !flags::ARITHMETIC;
                registers.rflags |= if key.is_err() { flags::ZERO } else { 0 };
            }
            // The rest are for the outside, or came with SGX2.
            _ => return Err(Exception::GENERAL_PROTECTION),
        }
        registers.rip += ENCLU.len() as u64;
        Ok(())
    }
}

/// Hardware would go wherever the enclave says, on whatever stack, and the host would crash.
fn eexit(registers: &Registers, stack: u64) -> Result<Stop, Error> {
    #[cfg(test)]
    hostile::inspect(registers);
    let Registers { rbx, rsp, rbp, rdi, rsi, rdx, r8, r9, .. } = *registers;
    require("EEXIT", rbx == thread::landing(), "the enclave did not return to its caller")?;
    require("EEXIT", rsp == stack && rbp == stack, "the enclave did not restore rsp and rbp")?;
    Ok(Stop::Exited([rdi, rsi, rdx, r8, r9]))
}

fn check_addresses(registers: &Registers) -> Result<(), &'static str> {
    let are_canonical = [registers.rip, registers.fs, registers.gs].into_iter().all(is_canonical);
    are_canonical.then_some(()).ok_or("rip, or the base of FS or GS, is not canonical")
}

fn is_canonical(address: u64) -> bool {
    (address as i64) << 16 >> 16 == address as i64
}
