//! From what the host's processor did with an instruction, to what SGX would have done.

use super::exception::{Exception, vector};
use super::pages::Pages;
use super::registers::{Registers, flags};

pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

/// `hlt; cpuid`. Not every processor can trap `cpuid`, so the simulator takes this pair for the #UD
/// that SGX raises, at the `cpuid`.
pub const PLANTED_CPUID: [u8; 3] = [0xf4, 0x0f, 0xa2];

/// What took the host's processor out of the enclave's code.
#[derive(Clone, Copy)]
pub enum Trap {
    Exception(Exception),
    /// `syscall` or `int $0x80`
    SystemCall,
    /// One that has nothing to do with the instruction.
    Signal,
}

/// What that is to SGX.
pub enum Event {
    Enclu,
    Exception(Exception),
    Signal,
    Nothing,
}

impl Trap {
    /// Leaves `rip` where SGX would report it.
    pub fn event(self, registers: &mut Registers, pages: &Pages) -> Event {
        let exception = match self {
            Self::Signal => return Event::Signal,
            // Code is fetched from the enclave alone.
            _ if !pages.bounds().contains(&registers.rip) => {
                return Event::Exception(Exception::GENERAL_PROTECTION);
            }
            Self::SystemCall => return invalid_before(registers),
            Self::Exception(exception) => exception,
        };
        match exception.vector {
            // Only a debugger can single-step an enclave.
            vector::DEBUG if registers.rflags & flags::TRAP != 0 => {
                registers.rflags &= !flags::TRAP;
                Event::Nothing
            }
            // In an enclave `int1` and `int3` are faults, not traps.
            vector::DEBUG | vector::BREAKPOINT
                if matches!(pages.instruction(registers.rip - 1), [0xf1 | 0xcc, ..]) =>
            {
                registers.rip -= 1;
                Event::Exception(exception)
            }
            // The host lets `int $3` and `int $4` through.
            vector::BREAKPOINT | vector::OVERFLOW => invalid_before(registers),
            // ENCLU raises the second where the processor has SGX.
            vector::INVALID_OPCODE | vector::GENERAL_PROTECTION => {
                let code = pages.instruction(registers.rip);
                if code.starts_with(&ENCLU) {
                    return Event::Enclu;
                }
                let is_planted = code.starts_with(&PLANTED_CPUID);
                registers.rip += u64::from(is_planted);
                let is_invalid = is_planted || is_forbidden(&code);
                Event::Exception(if is_invalid { Exception::INVALID_OPCODE } else { exception })
            }
            _ => Event::Exception(exception),
        }
    }
}

/// A #UD at the two-byte instruction that has just been executed.
fn invalid_before(registers: &mut Registers) -> Event {
    registers.rip -= 2;
    Event::Exception(Exception::INVALID_OPCODE)
}

/// Whether an instruction that the host refuses with #GP is a #UD in an enclave.
fn is_forbidden(mut code: &[u8]) -> bool {
    while let [0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3, rest @ ..] =
        code
    {
        code = rest;
    }
    match code {
        // `int`; `ins`, `outs`, `in` and `out`
        [0xcd | 0x6c..=0x6f | 0xe4..=0xe7 | 0xec..=0xef, ..] => true,
        // `rdtsc`, `rdpmc`, `cpuid`; `rdtscp`
        [0x0f, 0x31 | 0x33 | 0xa2, ..] | [0x0f, 0x01, 0xf9, ..] => true,
        _ => false,
    }
}
