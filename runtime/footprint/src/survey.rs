//! Collects a footprint from what a program can reach.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::Program;
use crate::api::{Api, Vector};
use crate::elf::Name;
use crate::graph::{Node, Object, Text};
use crate::link::{Reach, Site};
use crate::values::{Tracer, Value};
use crate::x86::{RAX, RDI, RSI, Register};

/// The functions that load a library, and those that find a symbol, with the register of its name.
const OPENERS: [(&str, Register); 2] = [("dlopen", RDI), ("dlmopen", RSI)];
const FINDERS: [(&str, Register); 2] = [("dlsym", RSI), ("dlvsym", RSI)];
const MAX_NAME_LENGTH: u64 = 1024;
/// A larger number means no call, or comes from a path that cannot be taken.
const MAX_SYSCALL: u32 = 1024;

/// All that a program may ask of Linux.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    pub apis: BTreeSet<Api>,
    /// The libraries that it names, and may load while it runs. What they use is not counted.
    pub may_load: BTreeSet<String>,
    /// Where the analysis has lost track, so that the rest may lack something.
    pub unresolved: BTreeSet<Unresolved>,
}

/// A place at which a value is not a constant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unresolved {
    pub question: Question,
    pub file: PathBuf,
    /// As in the file's own headers. There is none for a pointer in its data.
    pub address: Option<u64>,
}

/// What a value is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    Syscall,
    Code(Vector),
    Dlopen,
    Dlsym,
}

impl Footprint {
    pub(crate) fn of(program: &Program, objects: &[&Object]) -> Self {
        let mut survey = Survey {
            reach: Reach::of(program, objects),
            tracer: Tracer::new(),
            found: Self::default(),
        };
        survey.follow_lookups();
        survey.add_syscalls();
        survey.add_strings();
        survey.found
    }

    /// Makes it the footprint of both programs.
    pub fn add(&mut self, other: &Self) {
        self.apis.extend(other.apis.iter().cloned());
        self.may_load.extend(other.may_load.iter().cloned());
        self.unresolved.extend(other.unresolved.iter().cloned());
    }
}

struct Survey<'a> {
    reach: Reach<'a>,
    tracer: Tracer,
    found: Footprint,
}

impl Survey<'_> {
    /// A function that `dlsym` finds may call it again.
    fn follow_lookups(&mut self) {
        let mut has_grown = true;
        while has_grown {
            has_grown = false;
            for name in self.names_given_to(FINDERS, Question::Dlsym) {
                has_grown |= self.reach.look_up(Name::new(&name));
            }
        }
    }

    fn add_syscalls(&mut self) {
        for (object, it) in self.reach.objects.iter().enumerate() {
            for &at in &it.gates {
                if self.reach.has(object, at.node) {
                    self.add_gate(Site { object, at });
                }
            }
        }
    }

    fn add_gate(&mut self, site: Site) {
        if !self.tracer.is_syscall(&self.reach, site) {
            return self.give_up(Question::Syscall, site);
        }
        let ends = self.tracer.trace(&self.reach, site, Value::In(RAX));
        let mut numbers = BTreeSet::new();
        for (number, origin) in self.constants(ends, Question::Syscall) {
            match number as u32 {
                number @ ..MAX_SYSCALL => _ = numbers.insert(number),
                _ => self.give_up(Question::Syscall, origin),
            }
        }
        for vector in Vector::ALL.into_iter().filter(|it| numbers.contains(&it.syscall())) {
            let code = Value::In(if vector == Vector::Prctl { RDI } else { RSI });
            let ends =
                self.tracer.trace_if(&self.reach, site, code, (Value::In(RAX), vector.syscall()));
            let codes = self.constants(ends, Question::Code(vector));
            self.found.apis.extend(codes.iter().map(|&(code, _)| Api::Code(vector, code as u32)));
        }
        self.found.apis.extend(numbers.into_iter().map(Api::Syscall));
    }

    fn add_strings(&mut self) {
        let opened = self.names_given_to(OPENERS, Question::Dlopen);
        self.found.may_load.extend(opened.iter().map(|it| String::from_utf8_lossy(it).into()));
        for text in &self.reach.texts {
            match text {
                Text::PseudoFile(path) => self.found.apis.insert(Api::PseudoFile(path.clone())),
                Text::Library(name) => self.found.may_load.insert(name.clone()),
                Text::Symbol(_) => false,
            };
        }
        for name in self.reach.objects.iter().filter_map(|it| it.path().file_name()?.to_str()) {
            self.found.may_load.remove(name);
        }
    }

    /// The constant strings that reachable calls give to some `functions`.
    fn names_given_to(&mut self, functions: [(&str, Register); 2], why: Question) -> Vec<Vec<u8>> {
        let mut names = Vec::new();
        for (function, register) in functions {
            for site in self.reach.definitions(Name::new(function.as_bytes())) {
                if !self.reach.is_used(site) {
                    continue;
                }
                let ends = self.tracer.trace(&self.reach, site, Value::In(register));
                // A null name means the program itself.
                for (address, site) in self.constants(ends, why).into_iter().filter(|it| it.0 != 0)
                {
                    let range = address..address.saturating_add(MAX_NAME_LENGTH);
                    match self.reach.objects[site.object].read(range) {
                        Some(bytes) => {
                            names.push(bytes.into_iter().take_while(|&it| it != 0).collect())
                        }
                        None => self.give_up(why, site),
                    }
                }
            }
        }
        names
    }

    /// The known values among the `ends` of a walk. The others are put on record.
    fn constants(&mut self, ends: Vec<(Value, Site)>, question: Question) -> Vec<(u64, Site)> {
        let mut constants = Vec::new();
        for (value, site) in ends {
            match value {
                Value::Known(constant) => constants.push((constant, site)),
                _ => self.give_up(question, site),
            }
        }
        constants
    }

    fn give_up(&mut self, question: Question, Site { object, at }: Site) {
        let object = self.reach.objects[object];
        let address = match &object.nodes[at.node as usize] {
            Node::Function(range) => Some(range.start + u64::from(at.offset)),
            _ => None,
        };
        self.found.unresolved.insert(Unresolved { question, file: object.path().into(), address });
    }
}
