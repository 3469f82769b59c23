//! ENCLU's leaves and asynchronous exits, on an enclave that has been built.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use sgx_isa::{Enclu, Keyrequest, SecinfoFlags, Targetinfo};

use super::exception::Exception;
use super::frame::Frame;
#[cfg(test)]
use super::hostile;
use super::keys::{self, Identity};
use super::pages::Pages;
use super::registers::{Context, Registers, flags};
use super::signal_stack::with_thread;
use super::thread;
use super::trap::{ENCLU, Event};
use crate::machine::error::{Error, require};
use crate::machine::transition::{Entry, Stop};

/// What the processor knows of an enclave.
pub struct Enclave {
    pub(super) identity: Identity,
    pub(super) pages: Pages,
    /// In order of their addresses.
    pub(super) threads: Vec<TcsState>,
    pub(super) frame_size: u64,
    pub(super) xsave_size: usize,
}

/// A TCS, with addresses in place of offsets.
pub(super) struct TcsState {
    pub(super) address: u64,
    pub(super) entry: u64,
    pub(super) fs: u64,
    pub(super) gs: u64,
    pub(super) frames: u64,
    pub(super) nssa: u32,
    pub(super) cssa: AtomicU32,
}

impl Enclave {
    /// Runs the TCS at `index` until it stops, and counts the exits before that one in `exits`.
    ///
    /// # Safety
    ///
    /// As for [`crate::machine::Enclave::enter`]. No other thread uses this TCS.
    pub unsafe fn run(
        &self,
        index: usize,
        stack: u64,
        entry: Entry,
        exits: &AtomicU64,
    ) -> Result<Stop, Error> {
        let tcs = &self.threads[index];
        #[cfg(test)]
        let stack = hostile::JUNK.get().copied().unwrap_or(stack);
        with_thread(|thread, context| {
            context.bounds = self.pages.bounds();
            context.tcs = tcs.address;
            context.xfrm = self.identity.attributes.xfrm;
            context.xsave_size = self.xsave_size;
            let mut frame = match entry {
                Entry::Enter(arguments) => self.eenter(tcs, stack, arguments, context),
                Entry::Resume => self.eresume(tcs, context),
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
                        self.exit_asynchronously(tcs, &frame, context, None);
                        exits.fetch_add(1, Relaxed);
                        frame = (self.eresume(tcs, context))
                            .map_err(|reason| Entry::Resume.refused(reason))?;
                        None
                    }
                    Event::Signal => None,
                };
                if exception.is_some() || thread.take_interrupt() {
                    self.exit_asynchronously(tcs, &frame, context, exception);
                    return Ok(if exception.is_some() { Stop::Faulted } else { Stop::Interrupted });
                }
            }
        })
    }

    /// Gives the frame that the next asynchronous exit will fill, as ERESUME does.
    fn eenter(
        &self,
        tcs: &TcsState,
        stack: u64,
        [rdi, rsi, rdx, r8, r9, r10]: [u64; 6],
        context: &mut Context,
    ) -> Result<Frame, &'static str> {
        let cssa = tcs.cssa.load(Relaxed);
        if cssa >= tcs.nssa {
            return Err("the TCS has no free SSA frame");
        }
        let frame = self.frame(tcs, cssa)?;
        context.has_state = false;
        context.registers = Registers {
            rax: cssa.into(),
            rbx: tcs.address,
            rcx: thread::landing(),
            rsp: stack,
            rbp: stack,
            rflags: flags::ALWAYS,
            rip: tcs.entry,
            fs: tcs.fs,
            gs: tcs.gs,
            rdi,
            rsi,
            rdx,
            r8,
            r9,
            r10,
            ..Registers::default()
        };
        #[cfg(test)]
        hostile::poison(&mut context.registers);
        check_addresses(&context.registers)?;
        frame.note_outside_stack(stack);
        Ok(frame)
    }

    fn eresume(&self, tcs: &TcsState, context: &mut Context) -> Result<Frame, &'static str> {
        let cssa = tcs.cssa.load(Relaxed).checked_sub(1).ok_or("there is nothing to resume")?;
        let frame = self.frame(tcs, cssa)?;
        frame.restore(context)?;
        check_addresses(&context.registers)?;
        tcs.cssa.store(cssa, Relaxed);
        Ok(frame)
    }

    fn exit_asynchronously(
        &self,
        tcs: &TcsState,
        frame: &Frame,
        context: &Context,
        exception: Option<Exception>,
    ) {
        frame.save(context, exception, self.identity.miscselect);
        tcs.cssa.fetch_add(1, Relaxed);
    }

    fn frame(&self, tcs: &TcsState, index: u32) -> Result<Frame, &'static str> {
        let start = tcs.frames.wrapping_add(u64::from(index).wrapping_mul(self.frame_size));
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
