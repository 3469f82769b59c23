//! `linux.seccomp`, as a filter for the kernel to put on the guest's system calls.
//!
//! A guest that has taken the kernel over is past that filter, and is held by the sandbox's own. So
//! a profile is refused if it forbids a call which that one allows.

use std::collections::BTreeMap;

use clathra_linux::HOST_CALLS;
use clathra_linux::container::MONITOR_CALLS;
use clathra_manifest::error::{Error, Result};
use libos_base::abi::{Errno, nr};
use libos_base::engine;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::errors::refusal;
use crate::fields::{Refused, refuse};

/// With the value `emulated`, a profile may be stricter than the host's filter.
pub const ANNOTATION: &str = "clathra.seccomp";

/// `BPF_MAXINSNS`
const MAX_INSTRUCTIONS: usize = 4096;

const ALLOW: u32 = 0x7fff_0000;
const ERRNO: u32 = 0x0005_0000;

/// `SECCOMP_RET_*`, by name. Nothing logs, and nothing traces.
pub const ACTIONS: [(&str, u32); 8] = [
    ("SCMP_ACT_ALLOW", ALLOW),
    ("SCMP_ACT_ERRNO", ERRNO),
    ("SCMP_ACT_KILL", 0),
    ("SCMP_ACT_KILL_PROCESS", 0x8000_0000),
    ("SCMP_ACT_KILL_THREAD", 0),
    ("SCMP_ACT_LOG", ALLOW),
    ("SCMP_ACT_TRACE", 0x7ff0_0000),
    ("SCMP_ACT_TRAP", 0x0003_0000),
];

/// Whether each holds of an argument that is less than its value, equal to it, and greater.
pub const OPERATORS: [(&str, [bool; 3]); 7] = [
    ("SCMP_CMP_EQ", [false, true, false]),
    ("SCMP_CMP_GE", [false, true, true]),
    ("SCMP_CMP_GT", [false, false, true]),
    ("SCMP_CMP_LE", [true, true, false]),
    ("SCMP_CMP_LT", [true, false, false]),
    ("SCMP_CMP_MASKED_EQ", [false, true, false]),
    ("SCMP_CMP_NE", [true, false, true]),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Profile {
    default_action: String,
    default_errno_ret: Option<u16>,
    syscalls: Vec<Rule>,
    /// Only x86-64's calls can be made.
    architectures: IgnoredAny,
    flags: IgnoredAny,
    listener_metadata: IgnoredAny,
    listener_path: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    names: Vec<String>,
    action: String,
    errno_ret: Option<u16>,
    args: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Condition {
    index: u32,
    value: u64,
    value_two: u64,
    op: String,
}

/// `struct sock_filter`: the code, how far to jump if true and if false, and a constant.
#[derive(Clone, Copy, PartialEq)]
struct Instruction(u16, u8, u8, u32);

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const IF_EQUAL: u16 = 0x15;
const IF_GREATER: u16 = 0x25;
const IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;

/// Instructions that end by returning a verdict.
type Code = Vec<Instruction>;

fn returning(verdict: u32) -> Code {
    vec![Instruction(RETURN, 0, 0, verdict)]
}

/// Compiles the profile of a container that has these `annotations`.
pub fn filter(profile: &Profile, annotations: &BTreeMap<String, String>) -> Result<Vec<u8>> {
    refuse(&[("linux.seccomp.listenerPath", profile.listener_path)])?;
    let table = profile.table()?;
    if annotations.get(ANNOTATION).is_none_or(|value| value != "emulated") {
        check_against_the_host(&table)?;
    }

    let mut runs: Vec<_> = table.into_iter().collect();
    runs.dedup_by(|later, earlier| later.1 == earlier.1);
    let code = [vec![Instruction(LOAD, 0, 0, 0)], search(&runs)].concat();
    if code.len() > MAX_INSTRUCTIONS {
        return Err(too_long());
    }
    let bytes = |Instruction(code, yes, no, constant)| {
        [&code.to_ne_bytes()[..], &[yes, no], &constant.to_ne_bytes()].concat()
    };
    Ok(code.into_iter().flat_map(bytes).collect())
}

fn too_long() -> Error {
    refusal("linux.seccomp", format!("needs more than {MAX_INSTRUCTIONS} instructions"))
}

fn number_of(name: &str) -> Option<u32> {
    nr::ALL.iter().find(|call| call.1 == name).map(|call| call.0)
}

fn check_against_the_host(table: &BTreeMap<u32, Code>) -> Result<()> {
    let is_forbidden = |name: &&str| {
        let code = number_of(name).and_then(|number| table.range(..=number).next_back());
        code.is_some_and(|(_, code)| !code.contains(&returning(ALLOW)[0]))
    };
    match HOST_CALLS.iter().map(|call| call.name()).chain(MONITOR_CALLS).find(is_forbidden) {
        Some(name) => {
            let why = format!("forbids {name}, which a hostile guest could still have the host do");
            Err(refusal("linux.seccomp", why).help(format!(
                "with the annotation {ANNOTATION}=emulated, Clathra's kernel alone applies the profile"
            )))
        }
        None => Ok(()),
    }
}

impl Profile {
    /// What is done with each number, and with those between it and the next.
    fn table(&self) -> Result<BTreeMap<u32, Code>> {
        let default = verdict(&self.default_action, self.default_errno_ret)?;
        let mut tests = BTreeMap::<u32, Code>::new();
        let mut verdicts = BTreeMap::new();
        for rule in &self.syscalls {
            let verdict = verdict(&rule.action, rule.errno_ret)?;
            let code = rule.code(verdict)?;
            // The other names are those of other processors.
            for number in rule.names.iter().filter_map(|name| number_of(name)) {
                let tests = tests.entry(number).or_default();
                match &rule.args[..] {
                    _ if verdict == default => {}
                    [] => _ = verdicts.entry(number).or_insert(verdict),
                    _ if tests.len() + code.len() > MAX_INSTRUCTIONS => return Err(too_long()),
                    _ => tests.extend(&code),
                }
            }
        }

        let newer = tests.last_key_value().map_or(0, |(number, _)| number + 1);
        let code_for = |number| match (verdicts.get(&number), tests.get(&number)) {
            (Some(&verdict), _) => returning(verdict),
            (None, tests) => [tests.cloned().unwrap_or_default(), returning(default)].concat(),
        };
        let mut table: BTreeMap<_, _> = (0..newer).map(|it| (it, code_for(it))).collect();
        // As under runc, a call that is newer than the profile seems not to exist, so libc falls back.
        let missing = ERRNO | u32::from(Errno::NOSYS.raw());
        let beyond =
            returning(if default & !0xffff == ERRNO && newer > 0 { missing } else { default });
        table.extend([
            (newer, beyond.clone()),
            (engine::SYSCALL, returning(ALLOW)),
            (engine::SYSCALL + 1, beyond),
        ]);
        Ok(table)
    }
}

fn verdict(action: &str, errno: Option<u16>) -> Result<u32> {
    match ACTIONS.iter().find(|known| known.0 == action) {
        Some((_, ERRNO)) => Ok(ERRNO | u32::from(errno.unwrap_or(Errno::PERM.raw()))),
        Some(&(_, verdict)) => Ok(verdict),
        None => Err(refusal("linux.seccomp", format!("has the action {action:?}"))),
    }
}

impl Rule {
    /// Returns `verdict` if the conditions hold, and otherwise runs off its end. As under runc, they
    /// must all hold, unless two are about one argument.
    fn code(&self, verdict: u32) -> Result<Code> {
        let all_of = |conditions: &[Condition]| {
            conditions.iter().try_fold(returning(verdict), |rest, condition| condition.guard(rest))
        };
        let count = |index| self.args.iter().filter(|it| it.index == index).count();
        match (0..6).any(|index| count(index) > 1) {
            true => Ok(self.args.chunks(1).map(all_of).collect::<Result<Vec<_>>>()?.concat()),
            false => all_of(&self.args),
        }
    }
}

impl Condition {
    /// Runs `rest` if the condition holds, and otherwise skips it.
    fn guard(&self, rest: Code) -> Result<Code> {
        /// Where the arguments are in `struct seccomp_data`.
        const ARGUMENTS: u32 = 16;
        let &Self { index, value, value_two, ref op } = self;
        let known = OPERATORS.iter().find(|known| known.0 == op).filter(|_| index < 6);
        let (_, holds) = known.ok_or_else(|| {
            refusal("linux.seccomp", format!("tests argument {index} with {op:?}"))
        })?;
        let (mask, value) =
            if op == "SCMP_CMP_MASKED_EQ" { (value, value_two & value) } else { (!0, value) };
        let [less, equal, greater] = holds.map(|holds| if holds { 0 } else { rest.len() as u8 });
        let half = |shift: u32, later: u8, if_equal: u8| {
            let (mask, value) = ((mask >> shift) as u32, (value >> shift) as u32);
            [
                Instruction(LOAD, 0, 0, ARGUMENTS + 8 * index + shift / 8),
                Instruction(AND, 0, 0, mask),
                Instruction(IF_GREATER, later + 1 + greater, 0, value),
                Instruction(IF_EQUAL, if_equal, later + less, value),
            ]
        };
        Ok([&half(32, 4, 0)[..], &half(0, 0, equal), &rest].concat())
    }
}

/// Finds the run of numbers that a call is in, by halves, and goes on with that one's code.
fn search(runs: &[(u32, Code)]) -> Code {
    if let [(_, code)] = runs {
        return code.clone();
    }
    let (lower, upper) = runs.split_at(runs.len() / 2);
    let below = search(lower);
    let test = Instruction(IF_AT_LEAST, 0, 1, upper[0].0);
    [vec![test, Instruction(JUMP, 0, 0, below.len() as u32)], below, search(upper)].concat()
}
