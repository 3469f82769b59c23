//! From a list of allowed calls to a seccomp program.
//!
//! The host compiles a filter at every start, in a time that grows with its length. So this one is
//! short: one instruction for a call, and about one for a condition. It has only the instructions
//! that the host's cache of verdicts can follow.

use std::io;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
    BPF_RET, BPF_W, c_int, c_long, seccomp_data,
};
use libos_base::abi::net::OptionName;

/// `AUDIT_ARCH_X86_64`
const NATIVE: u32 = 0xc000_003e;

/// A test of a call's arguments, by their index. All but `Null` and `LongFlags` see only the low 32
/// bits, which is all that the host reads of those that are tested.
#[derive(Debug)]
pub enum Condition {
    Is(u8, u64),
    Below(u8, u64),
    Above(u8, u64),
    /// The bits in the first number have the value of the second.
    Masked(u8, u64, u64),
    /// No bit is set but these.
    Flags(u8, c_int),
    /// As `Flags`, for an `unsigned long`.
    LongFlags(u8, c_int),
    Null(u8),
    All(&'static [Condition]),
    Any(&'static [Condition]),
    /// The call names one of these socket options.
    Options(&'static [OptionName]),
}

/// Any call that it does not allow fails with `ENOSYS`, and the 32-bit entry kills the process.
pub struct Program(Vec<Instruction>);

/// `struct sock_filter`
#[derive(Clone, Copy)]
#[repr(C)]
struct Instruction {
    code: u16,
    /// How many instructions to skip if the test holds, and if it does not.
    skips: [u8; 2],
    value: u32,
}

/// Stands for the distance to the verdict that allows a call, until that is known.
const TO_ALLOW: u8 = u8::MAX;

impl Program {
    /// A call is allowed if it is listed with no conditions, or with one that holds. Those with
    /// conditions are tested in the order given.
    pub fn allowing<'a>(calls: impl IntoIterator<Item = (c_long, &'a [Condition])>) -> Self {
        let (free, guarded): (Vec<_>, Vec<_>) = calls.into_iter().partition(|it| it.1.is_empty());
        let mut conditions: Vec<(c_long, Vec<_>)> = Vec::new();
        for (number, list) in guarded {
            match conditions.iter_mut().find(|(other, _)| *other == number) {
                Some((_, earlier)) => earlier.extend(list),
                None => conditions.push((number, list.iter().collect())),
            }
        }
        conditions.retain(|(number, _)| free.iter().all(|(other, _)| other != number));

        let mut program = vec![
            load(offset_of!(seccomp_data, arch)),
            jump(BPF_JEQ, NATIVE.into(), [1, 0]),
            plain(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
            load(offset_of!(seccomp_data, nr)),
        ];
        // These come first, since the host runs the filter only for them.
        for (number, conditions) in conditions {
            let block = with_verdicts(tests(&conditions));
            program.push(jump(BPF_JEQ, number as u64, [0, distance(block.len())]));
            program.extend(block);
        }
        let tests = free.iter().map(|&(number, _)| jump(BPF_JEQ, number as u64, [TO_ALLOW, 0]));
        program.extend(with_verdicts(tests.collect()));
        Self(program)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes = |it: &Instruction| {
            it.code.to_ne_bytes().into_iter().chain(it.skips).chain(it.value.to_ne_bytes())
        };
        self.0.iter().flat_map(bytes).collect()
    }

    /// Puts the calling thread, and those that it starts, under the filter for good.
    pub fn install(&self) -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        let filter = self.0.as_ptr().cast_mut().cast();
        let program = libc::sock_fprog { len: self.0.len() as u16, filter };
        // SAFETY: the host only reads the program, whose instructions have its layout.
        let result = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
        };
        Ok(crate::launch::checked(result)?)
    }
}

/// Instructions that jump to allow the call if a condition holds, and otherwise run to their end.
fn tests(conditions: &[&Condition]) -> Vec<Instruction> {
    let allow_if = |test, value| jump(test, value, [TO_ALLOW, 0]);
    let mut code = Vec::new();
    let mut loaded = None;
    for condition in conditions {
        let was_loaded = loaded.take();
        match **condition {
            Condition::Is(index, value) => {
                code.extend((was_loaded != Some(index)).then(|| argument(index, 0)));
                code.push(allow_if(BPF_JEQ, value));
                loaded = Some(index);
            }
            Condition::Below(index, value) => {
                code.extend([argument(index, 0), jump(BPF_JGE, value, [0, TO_ALLOW])]);
            }
            Condition::Above(index, value) => {
                code.extend([argument(index, 0), allow_if(BPF_JGT, value)]);
            }
            Condition::Masked(index, mask, value) => {
                let mask = plain(BPF_ALU | BPF_AND, mask as u32);
                code.extend([argument(index, 0), mask, allow_if(BPF_JEQ, value)]);
            }
            Condition::Flags(index, allowed) => {
                let others = (!allowed as u32).into();
                code.extend([argument(index, 0), jump(BPF_JSET, others, [0, TO_ALLOW])]);
            }
            Condition::LongFlags(index, allowed) => {
                code.extend([argument(index, 4), jump(BPF_JEQ, 0, [0, 2])]);
                code.extend(tests(&[&Condition::Flags(index, allowed)]));
            }
            Condition::Null(index) => code.extend(tests(&[&Condition::LongFlags(index, 0)])),
            Condition::All(parts) => code.extend(parts.iter().rev().fold(Vec::new(), before)),
            Condition::Any(parts) => code.extend(tests(&Vec::from_iter(parts))),
            Condition::Options(names) => {
                for names in names.chunk_by(|one, next| one.level == next.level) {
                    let past = distance(names.len() + 1);
                    let level = jump(BPF_JEQ, names[0].level.into(), [0, past]);
                    code.extend([argument(1, 0), level, argument(2, 0)]);
                    code.extend(names.iter().map(|name| allow_if(BPF_JEQ, name.number.into())));
                }
            }
        }
    }
    code
}

/// Instructions that go on to `rest` if `condition` holds, and otherwise skip it.
fn before(rest: Vec<Instruction>, condition: &Condition) -> Vec<Instruction> {
    let mut code = tests(&[condition]);
    if !rest.is_empty() {
        aim_past_next(&mut code);
        // The host's cache of verdicts never gets this far, so any instruction will do.
        code.push(plain(BPF_JMP | BPF_JA, rest.len() as u32));
        code.extend(rest);
    }
    code
}

/// Makes the jumps of `tests` skip the instruction that will follow them.
fn aim_past_next(tests: &mut [Instruction]) {
    for (left, test) in (1..).zip(tests.iter_mut().rev()) {
        test.skips = test.skips.map(|skip| if skip == TO_ALLOW { distance(left) } else { skip });
    }
}

/// Ends `tests` with a refusal, and after that with the verdict to which they jump.
fn with_verdicts(mut tests: Vec<Instruction>) -> Vec<Instruction> {
    aim_past_next(&mut tests);
    tests.push(plain(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32));
    tests.push(plain(BPF_RET, libc::SECCOMP_RET_ALLOW));
    tests
}

fn distance(instructions: usize) -> u8 {
    let skip = u8::try_from(instructions).ok().filter(|&skip| skip != TO_ALLOW);
    skip.expect("no list of calls or of conditions is that long")
}

/// Loads the 32 bits that start `offset` bytes into an argument.
fn argument(index: u8, offset: usize) -> Instruction {
    load(offset_of!(seccomp_data, args) + 8 * usize::from(index) + offset)
}

fn load(offset: usize) -> Instruction {
    plain(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn jump(test: u32, value: u64, skips: [u8; 2]) -> Instruction {
    Instruction { skips, ..plain(BPF_JMP | test, value as u32) }
}

fn plain(code: u32, value: u32) -> Instruction {
    Instruction { code: code as u16, skips: [0, 0], value }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::Condition::{Above, All, Below, Flags, Is, LongFlags, Masked, Null, Options};
    use super::*;

    /// Which of these arguments get `getppid`, which ignores them, past the `lists` of conditions.
    fn allowed<const N: usize>(lists: &[&[Condition]], tries: [[u64; 3]; N]) -> [bool; N] {
        let ending = [libc::SYS_sigaltstack, libc::SYS_futex, libc::SYS_exit];
        let others = (0..=libc::SYS_madvise).chain(ending);
        let calls = lists.iter().map(|&list| (libc::SYS_getppid, list));
        let program = Program::allowing(calls.chain(others.map(|number| (number, &[][..]))));
        // SAFETY: the call takes nothing.
        let passes =
            |[a, b, c]: [u64; 3]| unsafe { libc::syscall(libc::SYS_getppid, a, b, c) >= 0 };
        thread::spawn(move || program.install().map(|()| tries.map(passes)))
            .join()
            .unwrap()
            .unwrap()
    }

    #[test]
    fn a_call_is_allowed_if_any_condition_holds() {
        let tries = [[7, 0, 0], [8, 0, 0], [0, 9, 0], [9, 7, 8], [1 << 32 | 7, 0, 0], [0, 0, 7]];
        let verdicts = allowed(&[&[Is(0, 7), Is(0, 8)], &[Is(1, 9)]], tries);
        assert_eq!(verdicts, [true, true, true, false, true, false]);
        assert_eq!(allowed(&[], [[0; 3]]), [false]);
        assert_eq!(allowed(&[&[Is(0, 7)], &[]], [[0; 3]]), [true]);
    }

    #[test]
    fn bounds_leave_themselves_out() {
        let verdicts = allowed(&[&[Below(0, 3), Above(0, 5)]], [2, 3, 5, 6].map(|it| [it, 0, 0]));
        assert_eq!(verdicts, [true, false, false, true]);
    }

    #[test]
    fn a_mask_does_not_spoil_the_next_test() {
        let conditions = [Is(0, 1), Masked(0, 0xf0, 0x20), Is(0, 0x33)];
        let verdicts = allowed(&[&conditions], [0x12f, 0x33, 0x30].map(|it| [it, 0, 0]));
        assert_eq!(verdicts, [true, true, false]);
    }

    #[test]
    fn flags_are_an_allow_list() {
        let tries = [0, 1, 5, 2, 1 << 31, 1 << 32 | 4].map(|it| [it, 0, 0]);
        assert_eq!(allowed(&[&[Flags(0, 5)]], tries), [true, true, true, false, false, true]);
        assert_eq!(allowed(&[&[LongFlags(0, 5)]], tries), [true, true, true, false, false, false]);
    }

    #[test]
    fn all_of_several_conditions_must_hold() {
        let conditions = [All(&[Is(0, 1), Null(1), Flags(2, 4)]), Is(0, 9)];
        let tries = [[1, 0, 4], [2, 0, 4], [1, 1, 4], [1, 0, 5], [9, 1, 5]];
        assert_eq!(allowed(&[&conditions], tries), [true, false, false, false, true]);
    }

    #[test]
    fn a_null_pointer_has_64_zeros() {
        let verdicts = allowed(&[&[Null(2)]], [0, 1, 1 << 32].map(|it| [1, 1, it]));
        assert_eq!(verdicts, [true, false, false]);
    }

    #[test]
    fn an_option_counts_only_at_its_own_level() {
        const fn name(level: u32, number: u32) -> OptionName {
            OptionName { level, number }
        }
        const NAMES: &[OptionName] = &[name(1, 2), name(1, 6), name(6, 3)];
        let tries = [[0, 1, 2], [0, 1, 6], [0, 6, 3], [0, 1, 3], [0, 6, 2], [0, 0, 0]];
        assert_eq!(allowed(&[&[Options(NAMES)]], tries), [true, true, true, false, false, false]);
    }
}
