//! Compiles a list of allowed calls to a `seccomp(2)` filter.
//!
//! The host compiles a filter at every start, in a time that grows with its length. So this one is
//! short: one instruction for a call, and about one for a condition. It has only the instructions
//! that seccomp's cache of always-allowed calls can follow.

use std::mem::offset_of;

use host_os::checked;
use libc::{c_int, c_long, c_ulong, seccomp_data};
use libos_base::abi::net::OptionName;
use rustix::io::{Errno, Result};

use crate::bpf::{Assembler, Label, NEXT, Program, Size, Test};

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

/// A filter that allows a call if it is listed with no conditions, or with one that holds. Those
/// with conditions are tested in the order given.
///
/// Any other call fails with `ENOSYS`, and the 32-bit entry kills the process.
pub fn allowing<'a>(calls: impl IntoIterator<Item = (c_long, &'a [Condition])>) -> Program {
    compile(calls, None)
}

/// As [`allowing`]. If one of the calls with conditions meets none of them but that of `notified`,
/// it goes to the filter's listener.
pub fn compile<'a>(
    calls: impl IntoIterator<Item = (c_long, &'a [Condition])>,
    notified: Option<(c_long, &Condition)>,
) -> Program {
    let (free, guarded): (Vec<_>, Vec<_>) = calls.into_iter().partition(|it| it.1.is_empty());
    let mut conditions: Vec<(c_long, Vec<_>)> = Vec::new();
    for (number, list) in guarded {
        match conditions.iter_mut().find(|(other, _)| *other == number) {
            Some((_, earlier)) => earlier.extend(list),
            None => conditions.push((number, list.iter().collect())),
        }
    }
    conditions.retain(|(number, _)| free.iter().all(|(other, _)| other != number));

    let mut code = Assembler::default();
    let native = code.label();
    code.load(Size::Word, offset_of!(seccomp_data, arch) as u32);
    code.jump_if(Test::Equal, NATIVE, native, NEXT);
    code.ret(libc::SECCOMP_RET_KILL_PROCESS);
    code.bind(native);
    code.load(Size::Word, offset_of!(seccomp_data, nr) as u32);
    // These come first, since the host runs the filter only for them.
    for (number, conditions) in conditions {
        let (allow, other_call) = (code.label(), code.label());
        code.jump_if(Test::Equal, number as u32, NEXT, other_call);
        jump_if_any(&mut code, &conditions, allow);
        if let Some((_, condition)) = notified.filter(|it| it.0 == number) {
            let (notify, refuse) = (code.label(), code.label());
            jump_if_any(&mut code, &[condition], notify);
            code.jump(refuse);
            code.bind(notify);
            code.ret(libc::SECCOMP_RET_USER_NOTIF);
            code.bind(refuse);
        }
        refuse_or_allow(&mut code, allow);
        code.bind(other_call);
    }
    let allow = code.label();
    for (number, _) in free {
        code.jump_if(Test::Equal, number as u32, allow, NEXT);
    }
    refuse_or_allow(&mut code, allow);
    code.finish()
}

/// Puts the calling thread, and those that it starts, under `filter` for good. It does not allocate.
pub fn install(filter: &Program, flags: c_ulong) -> Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let program = filter.as_sock_fprog().ok_or(Errno::INVAL)?;
    // SAFETY: the host only reads the instructions, which outlive the call.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
}

/// Adds code that jumps to `target` if one of `conditions` holds, and otherwise falls through.
fn jump_if_any(code: &mut Assembler, conditions: &[&Condition], target: Label) {
    let mut loaded = None;
    for condition in conditions {
        let was_loaded = loaded.take();
        match **condition {
            Condition::Is(index, value) => {
                if was_loaded != Some(index) {
                    load_argument(code, index, 0);
                }
                code.jump_if(Test::Equal, value as u32, target, NEXT);
                loaded = Some(index);
            }
            Condition::Below(index, value) => {
                load_argument(code, index, 0);
                code.jump_if(Test::AtLeast, value as u32, NEXT, target);
            }
            Condition::Above(index, value) => {
                load_argument(code, index, 0);
                code.jump_if(Test::Greater, value as u32, target, NEXT);
            }
            Condition::Masked(index, mask, value) => {
                load_argument(code, index, 0);
                code.and(mask as u32);
                code.jump_if(Test::Equal, value as u32, target, NEXT);
            }
            Condition::Flags(index, allowed) => {
                load_argument(code, index, 0);
                code.jump_if(Test::AnyBit, !allowed as u32, NEXT, target);
            }
            Condition::LongFlags(index, allowed) => {
                let failed = code.label();
                load_argument(code, index, 4);
                code.jump_if(Test::Equal, 0, NEXT, failed);
                jump_if_any(code, &[&Condition::Flags(index, allowed)], target);
                code.bind(failed);
            }
            Condition::Null(index) => jump_if_any(code, &[&Condition::LongFlags(index, 0)], target),
            Condition::All(parts) => jump_if_all(code, parts, target),
            Condition::Any(parts) => jump_if_any(code, &Vec::from_iter(parts), target),
            Condition::Options(names) => {
                for names in names.chunk_by(|one, next| one.level == next.level) {
                    let other_level = code.label();
                    load_argument(code, 1, 0);
                    code.jump_if(Test::Equal, names[0].level, NEXT, other_level);
                    load_argument(code, 2, 0);
                    for name in names {
                        code.jump_if(Test::Equal, name.number, target, NEXT);
                    }
                    code.bind(other_level);
                }
            }
        }
    }
}

/// As [`jump_if_any`], but all of `conditions` must hold, and there must be one.
fn jump_if_all(code: &mut Assembler, conditions: &[Condition], target: Label) {
    let Some((last, earlier)) = conditions.split_last() else { return };
    let failed = code.label();
    for condition in earlier {
        let holds = code.label();
        jump_if_any(code, &[condition], holds);
        // seccomp's cache gives up at the first argument, so any instruction will do here.
        code.jump(failed);
        code.bind(holds);
    }
    jump_if_any(code, &[last], target);
    code.bind(failed);
}

/// Refuses a call that falls through to here, and allows one that jumps to `allow`.
fn refuse_or_allow(code: &mut Assembler, allow: Label) {
    code.ret(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    code.bind(allow);
    code.ret(libc::SECCOMP_RET_ALLOW);
}

/// Loads the 32 bits that start `offset` bytes into an argument.
fn load_argument(code: &mut Assembler, index: u8, offset: u32) {
    code.load(Size::Word, offset_of!(seccomp_data, args) as u32 + 8 * u32::from(index) + offset);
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
        let program = allowing(calls.chain(others.map(|number| (number, &[][..]))));
        // SAFETY: the call takes nothing.
        let passes =
            |[a, b, c]: [u64; 3]| unsafe { libc::syscall(libc::SYS_getppid, a, b, c) >= 0 };
        thread::spawn(move || install(&program, 0).map(|()| tries.map(passes)))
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
