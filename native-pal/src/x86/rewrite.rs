//! System call rewriting: patches a `syscall` instruction into a jump to a trampoline, called a
//! *stub* here.
//!
//! A jump takes five bytes and `syscall` has two, so a neighbouring instruction moves to a stub:
//!
//! ```text
//! mov $n, %eax     jmp stub        stub: mov $n, %eax
//! syscall          syscall               (enter the kernel, to come back after `syscall`)
//!
//! syscall          jmp stub        stub: (enter the kernel, to come back just below)
//! cmp $n, %rax                           cmp $n, %rax
//!                                        jmp (after `cmp`)
//! ```
//!
//! In the first form every old instruction boundary is still one. In the second, the boundary
//! after `syscall` is now inside the jump, and a blocked thread, a signal frame or a branch may
//! still lead there. So the stub is placed where that byte of the jump is an invalid opcode, and
//! [`continuation`] tells the fault where to go on. The kernel always sees the original addresses.

use alloc::vec::Vec;

use libos_base::pal::{Rewrite, STUB_SIZE};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const JUMP: u8 = 0xe9;
const JUMP_LENGTH: i64 = 5;
const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];
const LEA_R11: [u8; 3] = [0x4c, 0x8d, 0x1d];
/// `jmp *%gs:0`
const ENTER: [u8; 8] = [0x65, 0xff, 0x24, 0x25, 0, 0, 0, 0];
/// The length of the two `lea`s and the jump, and so where a following instruction is in its stub.
const ENTRY_LENGTH: u64 = 22;

/// First bytes that no instruction has in 64-bit mode.
const INVALID_OPCODES: [u8; 19] = [
    0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x82, 0x9a, 0xce,
    0xd4, 0xd6, 0xea,
];

/// The end of a stub, which identifies the site that it belongs to.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    /// From the stub to the `syscall` instruction.
    site: i32,
    /// The length of the instruction that moved; negative if it came before `syscall`.
    moved: i32,
    magic: [u8; 8],
}

const MAGIC: [u8; 8] = *b"\xf4clathra";
const TRAILER_AT: usize = STUB_SIZE - size_of::<Trailer>();

/// Plans the rewriting of the `syscall` at `text[at]`, with its stub at one of `places`.
pub fn plan(text: &[u8], at: usize, mut places: &mut dyn Iterator<Item = i64>) -> Option<Rewrite> {
    let following = text.get(at..)?.strip_prefix(&SYSCALL)?;
    let before = instructions_before(text, at);
    // A site of the first form can still trap: a restarted call comes straight to its `syscall`.
    if before.iter().any(|&start| text[start] == JUMP && matches!(at - start, 5 | 7)) {
        return None;
    }
    let previous = before.last().map(|&start| &text[start..at]);
    if let Some(moved) =
        previous.filter(|code| matches!(code.len(), 5 | 7) && movable(code).is_some())
    {
        let mut stub = Stub { code: moved.into(), distance: places.next()? };
        stub.enter(2);
        return Some(stub.finish(-(moved.len() as i32)));
    }

    let length = movable(following).filter(|&length| length >= 3)?;
    let has_invalid_opcode = |distance: &i64| {
        INVALID_OPCODES.contains(&((distance - JUMP_LENGTH) >> 8).to_le_bytes()[0])
    };
    let mut stub = Stub { code: Vec::new(), distance: (&mut places).find(has_invalid_opcode)? };
    stub.enter(stub.distance + ENTRY_LENGTH as i64);
    stub.code.extend(&following[..length]);
    stub.relative(&[JUMP], 2 + length as i64);
    Some(stub.finish(length as i32))
}

/// Where the last two instructions before `at` start, as far as that is certain.
///
/// x86 cannot be read backwards, but a decoder that starts in the middle of an instruction soon
/// falls into step. So several run up from earlier bytes, and all that reach `at` must agree.
fn instructions_before(text: &[u8], at: usize) -> Vec<usize> {
    let run = |mut position: usize| {
        let mut starts = [position; 2];
        while position < at {
            starts = [starts[1], position];
            position += length_of(&decode(&text[position..])?);
        }
        (position == at).then_some(starts)
    };
    let first = at.saturating_sub(48);
    let mut runs = (first..(first + 8).min(at.saturating_sub(16)).max(first + 1)).filter_map(run);
    let Some(starts) = runs.next() else { return Vec::new() };
    let agreed = runs.fold(2, |agreed, other| {
        agreed.min(starts.iter().zip(&other).rev().take_while(|(a, b)| a == b).count())
    });
    starts[2 - agreed..].into()
}

fn decode(code: &[u8]) -> Option<Instruction> {
    InstDecoder::default().decode_slice(code).ok()
}

fn length_of(instruction: &Instruction) -> usize {
    instruction.len().to_const() as usize
}

/// The length of the instruction that `code` starts with, if it does the same at any address.
fn movable(code: &[u8]) -> Option<usize> {
    let instruction = decode(code)?;
    let is_plain = |index| match instruction.operand(index) {
        Operand::MemDeref { base } | Operand::Disp { base, .. } => {
            base == RegSpec::rsp() || base == RegSpec::rbp()
        }
        operand => !operand.is_memory(),
    };
    let known = matches!(
        instruction.opcode(),
        Opcode::MOV | Opcode::MOVSXD | Opcode::CMP | Opcode::TEST | Opcode::NEG
    );
    (known && (0..instruction.operand_count()).all(is_plain)).then(|| length_of(&instruction))
}

/// A stub in the making. Targets count from the `syscall` instruction, as `distance` does.
struct Stub {
    code: Vec<u8>,
    distance: i64,
}

impl Stub {
    fn relative(&mut self, opcode: &[u8], target: i64) {
        self.code.extend(opcode);
        let next = self.distance + self.code.len() as i64 + 4;
        self.code.extend(((target - next) as i32).to_le_bytes());
    }

    /// Enters the kernel, with the two registers that `syscall` may change saying where from.
    fn enter(&mut self, resume: i64) {
        self.relative(&LEA_RCX, 2);
        self.relative(&LEA_R11, resume);
        self.code.extend(ENTER);
    }

    fn finish(self, moved: i32) -> Rewrite {
        let mut stub = [0xcc; STUB_SIZE];
        stub[..self.code.len()].copy_from_slice(&self.code);
        stub[TRAILER_AT..].copy_from_slice(
            Trailer { site: -self.distance as i32, moved, magic: MAGIC }.as_bytes(),
        );
        let offset = moved.min(0) as i8;
        let mut jump = [JUMP; 5];
        jump[1..].copy_from_slice(
            &((self.distance - i64::from(offset) - JUMP_LENGTH) as i32).to_le_bytes(),
        );
        Rewrite { offset, jump, distance: self.distance, stub }
    }
}

/// Reads guest memory, and says whether it could.
pub type Peek<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// The site of the stub at `stub`, and [`Trailer::moved`]; if there is a stub there.
fn identify(peek: Peek<'_>, stub: u64) -> Option<(u64, i64)> {
    let mut trailer = Trailer::new_zeroed();
    (peek(stub.wrapping_add(TRAILER_AT as u64), trailer.as_mut_bytes()) && trailer.magic == MAGIC)
        .then(|| (stub.wrapping_add_signed(trailer.site.into()), trailer.moved.into()))
}

/// The address in the guest's own code that is as good as `address`, which may be in a stub.
pub fn original_address(peek: Peek<'_>, address: u64) -> u64 {
    let within = address % STUB_SIZE as u64;
    let Some((site, moved)) = identify(peek, address - within) else { return address };
    site.wrapping_add_signed(match within {
        0 if moved < 0 => moved,
        _ if moved < 0 || within < ENTRY_LENGTH => 0,
        ENTRY_LENGTH => 2,
        _ => 2 + moved,
    })
}

/// Where to go on, if `address` is that of an instruction that has moved to a stub.
pub fn continuation(peek: Peek<'_>, address: u64) -> Option<u64> {
    let (site, mut jump) = (address.wrapping_sub(2), [0; 5]);
    let readable = peek(site, &mut jump);
    let [JUMP, displacement @ ..] = jump else { return None };
    let stub = site.wrapping_add_signed(JUMP_LENGTH + i64::from(i32::from_le_bytes(displacement)));
    (readable && identify(peek, stub)?.0 == site).then_some(stub + ENTRY_LENGTH)
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    const SITE: usize = 0x8100;
    const MOV_EAX: [u8; 5] = [0xb8, 39, 0, 0, 0];
    const CMP_RAX: [u8; 6] = [0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];

    /// Memory with room for stubs at its start, and `syscall` at `SITE`.
    fn memory(before: &[u8], after: &[u8]) -> Vec<u8> {
        let mut memory = vec![0x90; SITE + 64];
        let code = [before, &SYSCALL, after].concat();
        memory[SITE - before.len()..][..code.len()].copy_from_slice(&code);
        memory
    }

    fn rewrite(memory: &mut [u8]) -> Option<Rewrite> {
        let mut places = (0..0x8000).step_by(STUB_SIZE).map(|stub| stub - SITE as i64);
        let rewrite = plan(memory, SITE, &mut places)?;
        memory[(SITE as i64 + rewrite.distance) as usize..][..STUB_SIZE]
            .copy_from_slice(&rewrite.stub);
        memory[SITE.wrapping_add_signed(rewrite.offset.into())..][..5]
            .copy_from_slice(&rewrite.jump);
        Some(rewrite)
    }

    fn peek(memory: &[u8]) -> impl Fn(u64, &mut [u8]) -> bool {
        |address, into| {
            memory
                .get(address as usize..address as usize + into.len())
                .map(|bytes| into.copy_from_slice(bytes))
                .is_some()
        }
    }

    #[test]
    fn a_load_of_the_number_moves_and_the_site_is_not_rewritten_twice() {
        let mut memory = memory(&MOV_EAX, &CMP_RAX);
        assert_eq!(rewrite(&mut memory).unwrap().offset, -5);
        assert_eq!(memory[SITE..][..2], SYSCALL);
        assert_eq!(original_address(&peek(&memory), 0), SITE as u64 - 5);
        assert_eq!(original_address(&peek(&memory), 5), SITE as u64);
        assert!(rewrite(&mut memory).is_none());
    }

    #[test]
    fn the_old_address_of_a_moved_comparison_faults_and_leads_to_its_stub() {
        let mut memory = memory(&[0x31, 0xc0], &CMP_RAX);
        rewrite(&mut memory).unwrap();
        assert!(INVALID_OPCODES.contains(&memory[SITE + 2]));
        let moved = continuation(&peek(&memory), SITE as u64 + 2).unwrap();
        assert_eq!(memory[moved as usize..][..6], CMP_RAX);
        assert_eq!(original_address(&peek(&memory), moved), SITE as u64 + 2);
        assert_eq!(original_address(&peek(&memory), moved + 6), SITE as u64 + 8);
    }

    #[test]
    fn the_tail_of_a_longer_instruction_is_not_taken_for_a_load() {
        // `mov $39, %r8d` ends in the bytes of `mov $39, %eax`.
        let mut memory = memory(&[0x41, 0xb8, 39, 0, 0, 0], &[0xc3]);
        assert!(rewrite(&mut memory).is_none());
    }

    #[test]
    fn an_instruction_that_depends_on_its_address_stays() {
        let load_relative = [0x48, 0x8b, 0x05, 1, 0, 0, 0];
        assert!(rewrite(&mut memory(&load_relative, &load_relative)).is_none());
    }
}
