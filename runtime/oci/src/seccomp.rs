//! `linux.seccomp`, as a filter for the kernel to put on the guest's system calls.
//!
//! A guest that has taken the kernel over is past that filter, and is held by the sandbox's own. So
//! a profile is refused if it forbids a call which that one allows.

use std::collections::BTreeMap;

use clathra_linux::HOST_CALLS;
use clathra_linux::bpf::{Assembler, Label, NEXT, Size, Test};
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

/// Where the call's number and its arguments are in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARGUMENTS: u32 = 16;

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

/// What is done with a call: the verdict of the first case that matches, or else `otherwise`.
#[derive(Clone, PartialEq)]
struct Decision {
    cases: Vec<Case>,
    otherwise: u32,
}

/// It matches if all its comparisons hold.
#[derive(Clone, PartialEq)]
struct Case {
    comparisons: Vec<Comparison>,
    verdict: u32,
}

/// A [`Condition`] that has been checked.
#[derive(Clone, PartialEq)]
struct Comparison {
    index: u32,
    mask: u64,
    value: u64,
    /// As in [`OPERATORS`].
    holds: [bool; 3],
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
    let mut code = Assembler::default();
    code.load(Size::Word, NUMBER);
    search(&runs, &mut code);
    let program = code.finish();
    if program.instruction_count() > MAX_INSTRUCTIONS {
        return Err(too_long());
    }
    Ok(program.to_bytes())
}

fn too_long() -> Error {
    refusal("linux.seccomp", format!("needs more than {MAX_INSTRUCTIONS} instructions"))
}

fn number_of(name: &str) -> Option<u32> {
    nr::ALL.iter().find(|call| call.1 == name).map(|call| call.0)
}

fn check_against_the_host(table: &BTreeMap<u32, Decision>) -> Result<()> {
    let is_forbidden = |name: &&str| {
        let run = number_of(name).and_then(|number| table.range(..=number).next_back());
        run.is_some_and(|(_, decision)| !decision.can_allow())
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
    fn table(&self) -> Result<BTreeMap<u32, Decision>> {
        let default = verdict(&self.default_action, self.default_errno_ret)?;
        let mut cases = BTreeMap::<u32, Vec<Case>>::new();
        let mut verdicts = BTreeMap::new();
        for rule in &self.syscalls {
            let verdict = verdict(&rule.action, rule.errno_ret)?;
            let own = rule.cases(verdict)?;
            // The other names are those of other processors.
            for number in rule.names.iter().filter_map(|name| number_of(name)) {
                let cases = cases.entry(number).or_default();
                match &rule.args[..] {
                    _ if verdict == default => {}
                    [] => _ = verdicts.entry(number).or_insert(verdict),
                    _ if length(cases) + length(&own) > MAX_INSTRUCTIONS => return Err(too_long()),
                    _ => cases.extend_from_slice(&own),
                }
            }
        }

        let newer = cases.last_key_value().map_or(0, |(number, _)| number + 1);
        let decision_for = |number| match (verdicts.get(&number), cases.get(&number)) {
            (Some(&verdict), _) => Decision::always(verdict),
            (None, cases) => {
                Decision { cases: cases.cloned().unwrap_or_default(), otherwise: default }
            }
        };
        let mut table: BTreeMap<_, _> = (0..newer).map(|it| (it, decision_for(it))).collect();
        // As under runc, a call that is newer than the profile seems not to exist, so libc falls back.
        let missing = ERRNO | u32::from(Errno::NOSYS.raw());
        let beyond = Decision::always(if default & !0xffff == ERRNO && newer > 0 {
            missing
        } else {
            default
        });
        table.extend([
            (newer, beyond.clone()),
            (engine::SYSCALL, Decision::always(ALLOW)),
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
    /// As under runc, its conditions must all hold, unless two are about one argument.
    fn cases(&self, verdict: u32) -> Result<Vec<Case>> {
        let all_of = |conditions: &[Condition]| {
            let comparisons = conditions.iter().map(Condition::checked).collect::<Result<_>>()?;
            Ok(Case { comparisons, verdict })
        };
        let count = |index| self.args.iter().filter(|it| it.index == index).count();
        match (0..6).any(|index| count(index) > 1) {
            true => self.args.chunks(1).map(all_of).collect(),
            false => Ok(vec![all_of(&self.args)?]),
        }
    }
}

impl Condition {
    fn checked(&self) -> Result<Comparison> {
        let &Self { index, value, value_two, ref op } = self;
        let known = OPERATORS.iter().find(|known| known.0 == op).filter(|_| index < 6);
        let &(_, holds) = known.ok_or_else(|| {
            refusal("linux.seccomp", format!("tests argument {index} with {op:?}"))
        })?;
        let (mask, value) =
            if op == "SCMP_CMP_MASKED_EQ" { (value, value_two & value) } else { (!0, value) };
        Ok(Comparison { index, mask, value, holds })
    }
}

impl Comparison {
    /// How many instructions [`assemble`](Self::assemble) adds.
    const LENGTH: usize = 8;

    /// Adds code that falls through if it holds, and otherwise jumps to `failed`.
    fn assemble(&self, code: &mut Assembler, failed: Label) {
        let passed = code.label();
        let [less, equal, greater] = self.holds.map(|holds| if holds { passed } else { failed });
        for (shift, equal) in [(32, NEXT), (0, equal)] {
            let value = (self.value >> shift) as u32;
            code.load(Size::Word, ARGUMENTS + 8 * self.index + shift / 8);
            code.and((self.mask >> shift) as u32);
            code.jump_if(Test::Greater, value, greater, NEXT);
            code.jump_if(Test::Equal, value, equal, less);
        }
        code.bind(passed);
    }
}

/// How many instructions `cases` take.
fn length(cases: &[Case]) -> usize {
    cases.iter().map(|case| case.comparisons.len() * Comparison::LENGTH + 1).sum()
}

impl Decision {
    fn always(verdict: u32) -> Self {
        Self { cases: Vec::new(), otherwise: verdict }
    }

    fn can_allow(&self) -> bool {
        self.otherwise == ALLOW || self.cases.iter().any(|case| case.verdict == ALLOW)
    }

    fn assemble(&self, code: &mut Assembler) {
        for Case { comparisons, verdict } in &self.cases {
            // It has at most one comparison for each argument, so this is within a jump's range.
            let next_case = code.label();
            comparisons.iter().rev().for_each(|comparison| comparison.assemble(code, next_case));
            code.ret(*verdict);
            code.bind(next_case);
        }
        code.ret(self.otherwise);
    }
}

/// Adds a binary search for the run of numbers that a call is in, and each run's decision.
fn search(runs: &[(u32, Decision)], code: &mut Assembler) {
    if let [(_, decision)] = runs {
        return decision.assemble(code);
    }
    let (lower, upper) = runs.split_at(runs.len() / 2);
    let (in_lower, in_upper) = (code.label(), code.label());
    code.jump_if(Test::AtLeast, upper[0].0, NEXT, in_lower);
    code.jump(in_upper);
    code.bind(in_lower);
    search(lower, code);
    code.bind(in_upper);
    search(upper, code);
}
