//! The machine's rules, on tiny enclaves. With `CLATHRA_TEST_SGX=hardware` the same tests run on
//! the processor, which would prove the simulator right or wrong.

/// Assembles an enclave's code. It starts with a stack, and ends with EEXIT. `r15` is the base.
macro_rules! code {
    ($($line:literal),* $(,)?) => {
        assemble!(
            "lea r15, [rip + 8b - {CODE}]",
            "mov [r15 + {CALLER}], rcx",
            "mov [r15 + {CALLER} + 8], rsp",
            "mov [r15 + {CALLER} + 16], rbp",
            "lea rsp, [r15 + {CALLER}]",
            $($line,)*
            "mov rbx, [rip + 8b - {CODE} + {CALLER}]",
            "mov rsp, [rip + 8b - {CODE} + {CALLER} + 8]",
            "mov rbp, [rip + 8b - {CODE} + {CALLER} + 16]",
            "mov eax, 4",
            "enclu",
        )
    };
}

macro_rules! assemble {
    ($($line:literal),* $(,)?) => {{
        let (start, end): (*const u8, *const u8);
        // SAFETY: the lines become constant data, and only their bounds are computed here.
        unsafe {
            std::arch::asm!(
                ".pushsection .rodata", "8:", $($line,)* "9:", ".popsection",
                "lea {start}, [rip + 8b] /* {CODE} {CALLER} */",
                "lea {end}, [rip + 9b]",
                start = out(reg) start,
                end = out(reg) end,
                CODE = const $crate::machine::tests::CODE,
                CALLER = const $crate::machine::tests::CALLER,
            );
            std::slice::from_raw_parts(start, end.offset_from_unsigned(start))
        }
    }};
}

mod building;
mod entering;
mod exceptions;
mod header;
mod keys;
mod signals;

use std::process::{Command, Output};
use std::{env, thread};

use sgx_isa::{PageType, SecinfoFlags, Sigstruct, Tcs};
use sgxs::crypto::SgxRsaOps;
use sha2::{Digest, Sha256};

use super::memory::PAGE;
use super::{Base, Enclave, Error, Machine, Stop};
use crate::{Blueprint, Run, signature};

const CODE: u64 = 0x1_0000;
/// The code of a second TCS, through which tests read and write the enclave's memory.
const COPIER: u64 = 0x1_1000;
const READ_ONLY: u64 = 0x1_2000;
const NOT_ADDED: u64 = 0x1_3000;
/// Two pages, which are also the bases of FS and GS.
const DATA: u64 = 0x1_4000;
/// Where the code keeps its caller's registers, above its stack.
const CALLER: u64 = DATA + 2 * PAGE - 32;
const TCS: u64 = 0x1_6000;
/// Two frames.
const SSA: u64 = TCS + PAGE;
const COPIER_TCS: u64 = 0x1_9000;
const UNMEASURED: u64 = 0x2_0000;
const SIZE: u64 = 4 << 20;

/// The words of GPRSGX, in the first frame.
mod saved {
    pub const RAX: u64 = super::SSA + super::PAGE - 184;
    pub const RDI: u64 = RAX + 56;
    pub const RFLAGS: u64 = RAX + 128;
    pub const RIP: u64 = RAX + 136;
    pub const URSP: u64 = RAX + 144;
    pub const EXITINFO: u64 = RAX + 160;
    pub const FS: u64 = RAX + 168;
    pub const GS: u64 = RAX + 176;
    /// The two of EXINFO.
    pub const MADDR: u64 = RAX - 16;
    pub const ERRCD: u64 = RAX - 8;
}

/// Values of EXITINFO.
const UD: u64 = 0x8000_0306;
const GP: u64 = 0x8000_030d;
const PF: u64 = 0x8000_030e;

fn machine() -> Machine {
    match env::var("CLATHRA_TEST_SGX").as_deref() {
        Ok("hardware") => Machine::Hardware,
        Ok(other) => panic!("CLATHRA_TEST_SGX is {other:?}; only \"hardware\" is known"),
        Err(_) => Machine::Simulated,
    }
}

fn blueprint(code: &[u8]) -> Blueprint {
    let copier = assemble!("mov rbx, rcx", "mov rcx, rdx", "rep movsb", "mov eax, 4", "enclu");
    let (r, w, x) = (SecinfoFlags::R, SecinfoFlags::W, SecinfoFlags::X);
    let pages = |offset, count, rights, contents: &[u8]| Run {
        offset,
        length: count * PAGE,
        flags: SecinfoFlags::from(PageType::Reg) | rights,
        measured: Some(contents.to_vec()),
    };
    let tcs = |offset, oentry| {
        let (ossa, ofsbasgx, ogsbasgx) = (offset + PAGE, DATA, DATA + PAGE);
        let tcs = Tcs { ossa, nssa: 2, oentry, ofsbasgx, ogsbasgx, ..Tcs::default() };
        Run { flags: PageType::Tcs.into(), ..pages(offset, 1, r, tcs.as_ref()) }
    };
    let runs = vec![
        pages(CODE, 1, r | x, code),
        pages(COPIER, 1, r | x, copier),
        pages(READ_ONLY, 1, r, b"constant"),
        pages(DATA, 2, r | w, &[]),
        tcs(TCS, CODE),
        pages(SSA, 2, r | w, &[]),
        tcs(COPIER_TCS, COPIER),
        pages(COPIER_TCS + PAGE, 2, r | w, &[]),
        Run { measured: None, ..pages(UNMEASURED, 300, r | w | x, &[]) },
    ];
    Blueprint { size: SIZE, ssa_frame_pages: 1, runs }
}

/// Makes the signature valid again after a change.
fn sign(sigstruct: &mut Sigstruct) {
    let (key, (header, body)) = (clathra_keys::debug_key(), sigstruct.signature_data());
    let hash = Sha256::digest([header, body].concat());
    let (s, q1, q2) = key.sign_sha256_pkcs1v1_5_with_q1_q2(hash).unwrap();
    put_signature(sigstruct, [key.n(), s, q1, q2]);
}

fn put_signature(sigstruct: &mut Sigstruct, numbers: [Vec<u8>; 4]) {
    let Sigstruct { modulus, signature, q1, q2, .. } = sigstruct;
    for (field, mut number) in [modulus, signature, q1, q2].into_iter().zip(numbers) {
        number.resize(field.len(), 0);
        field.copy_from_slice(&number);
    }
}

/// Runs the current test in a child process with `variable` set, unless this is that child.
fn again_with(variable: &str, value: &str) -> Option<Output> {
    env::var_os(variable).is_none().then(|| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap()]).env(variable, value);
        child.output().unwrap()
    })
}

/// Why something failed, as the simulator says it. Hardware says less.
#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, reason: &str) {
    let message = result.err().expect("it should have been refused").to_string();
    assert!(machine() == Machine::Hardware || message.contains(reason), "{message}");
}

/// An enclave with the layout above. Its methods take offsets.
struct Tiny(Enclave);

impl Tiny {
    fn new(code: &[u8]) -> Self {
        Self::signed(code, |_| {})
    }

    fn signed(code: &[u8], change: impl FnOnce(&mut Sigstruct)) -> Self {
        Self::build(&blueprint(code), change).unwrap()
    }

    fn build(blueprint: &Blueprint, change: impl FnOnce(&mut Sigstruct)) -> Result<Self, Error> {
        let mut sigstruct = signature::unsigned(blueprint.measure());
        change(&mut sigstruct);
        sign(&mut sigstruct);
        machine().build(blueprint, &sigstruct, Base::Anywhere).map(Self)
    }

    fn at(&self, offset: u64) -> u64 {
        self.0.base() + offset
    }

    fn try_enter(&self, given: &[u64]) -> Result<Stop, Error> {
        let arguments = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        // SAFETY: the tests' code touches only what they give it.
        unsafe { self.0.enter(self.at(TCS), arguments) }
    }

    fn enter(&self, arguments: &[u64]) -> Stop {
        self.try_enter(arguments).unwrap()
    }

    fn resume(&self) -> Result<Stop, Error> {
        // SAFETY: as above.
        unsafe { self.0.resume(self.at(TCS)) }
    }

    fn copy(&self, to: u64, from: u64, length: usize) {
        // SAFETY: the callers pass a buffer of this length.
        let stop = unsafe { self.0.enter(self.at(COPIER_TCS), [to, from, length as u64, 0, 0]) };
        exited(stop.unwrap());
    }

    fn read<const LENGTH: usize>(&self, offset: u64) -> [u8; LENGTH] {
        let mut bytes = [0; LENGTH];
        self.copy(bytes.as_mut_ptr() as u64, self.at(offset), LENGTH);
        bytes
    }

    fn write(&self, offset: u64, bytes: &[u8]) {
        self.copy(self.at(offset), bytes.as_ptr() as u64, bytes.len());
    }

    fn word(&self, offset: u64) -> u64 {
        u64::from_le_bytes(self.read(offset))
    }

    fn set(&self, offset: u64, word: u64) {
        self.write(offset, &word.to_le_bytes());
    }

    /// Enters, and gives the EXITINFO of the exception that must follow.
    #[track_caller]
    fn fault(&self, arguments: &[u64]) -> u64 {
        assert_eq!(self.enter(arguments), Stop::Faulted);
        self.word(saved::EXITINFO)
    }

    /// Resumes after the instruction of this length that has faulted.
    fn skip(&self, length: u64) -> Stop {
        self.set(saved::RIP, self.word(saved::RIP) + length);
        self.resume().unwrap()
    }
}

#[track_caller]
fn exited(stop: Stop) -> [u64; 5] {
    let Stop::Exited(registers) = stop else { panic!("the enclave stopped with {stop:?}") };
    registers
}
