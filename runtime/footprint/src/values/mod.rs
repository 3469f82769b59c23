//! Finds the constants that can be in a register at an instruction.
//!
//! The walk goes backwards along every path, through registers and stack slots, and from a
//! function's start into each of its reachable callers. So a wrapper needs no recognising, however
//! deep it is. A path on which the value comes from other memory, or from two registers, ends as
//! unknown.

mod body;
mod step;
mod term;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use self::body::Body;
use self::term::Term;
pub use self::term::Value;
use crate::graph::{Kind, NodeId, Position, Reference};
use crate::link::{Reach, Site};
use crate::x86::{Flow, Instruction, Opcode, Operand, RAX, RDX};

/// The work that one walk may do, and all of a program's together. What is left then is unknown.
const WALK_FUEL: usize = 1 << 20;
const PROGRAM_FUEL: usize = 1 << 24;

/// Values that are followed together, so that they come from the same caller.
type Values = [Term; 2];

pub struct Tracer {
    bodies: HashMap<(usize, NodeId), Option<Rc<Body>>>,
    fuel: usize,
}

impl Tracer {
    pub fn new() -> Self {
        Self { bodies: HashMap::new(), fuel: PROGRAM_FUEL }
    }

    /// What `value` can be just before `site`, each with the place where that was settled.
    pub fn trace(&mut self, reach: &Reach, site: Site, value: Value) -> Vec<(Value, Site)> {
        self.trace_if(reach, site, value, (Value::Known(0), 0))
    }

    /// As [`trace`](Self::trace), on the paths where `condition`'s value is its number.
    pub fn trace_if(
        &mut self,
        reach: &Reach,
        site: Site,
        value: Value,
        condition: (Value, u32),
    ) -> Vec<(Value, Site)> {
        let floor = self.fuel.saturating_sub(WALK_FUEL);
        let (seen, pending, ends) = Default::default();
        let mut walk = Walk { tracer: self, reach, wanted: condition.1, seen, pending, ends };
        walk.visit(site, [value, condition.0].map(Term::new));
        while let Some((site, values)) = walk.pending.pop() {
            if walk.tracer.fuel <= floor || walk.go_back(site, values).is_none() {
                walk.ends.push((Value::Unknown, site));
            }
        }
        walk.ends
    }

    /// Whether the instruction at `site` is `syscall`, and not a gate of the 32-bit ABI.
    pub fn is_syscall(&mut self, reach: &Reach, site: Site) -> bool {
        let found = self.locate(reach, site);
        found.is_some_and(|(body, index)| body.instructions[index].opcode() == Opcode::SYSCALL)
    }

    /// The function that holds `site`, and the index of the instruction there.
    fn locate(&mut self, reach: &Reach, site: Site) -> Option<(Rc<Body>, usize)> {
        let body = self.bodies.entry((site.object, site.at.node)).or_insert_with(|| {
            let object = reach.objects[site.object];
            let body = (self.fuel > 0).then(|| Body::read(object, site.at.node))??;
            self.fuel = self.fuel.saturating_sub(body.instructions.len());
            Some(Rc::new(body))
        });
        let body = body.clone()?;
        body.index(site.at.offset).map(|index| (body, index))
    }

    fn spend(&mut self) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1)?;
        Some(())
    }
}

/// Each method that gives `None` has lost track of a path.
struct Walk<'a> {
    tracer: &'a mut Tracer,
    reach: &'a Reach<'a>,
    /// What the second value must be.
    wanted: u32,
    seen: HashSet<(Site, Values)>,
    pending: Vec<(Site, Values)>,
    ends: Vec<(Value, Site)>,
}

impl Walk<'_> {
    /// Notes that the values are so just before `site`.
    fn visit(&mut self, site: Site, values: Values) {
        let [value, condition] = values.map(|term| term.value);
        let is_possible = match condition {
            Value::Known(number) => number as u32 == self.wanted,
            _ => condition != Value::Unknown,
        };
        if !is_possible || !self.seen.insert((site, values)) {
            return;
        }
        if value.is_settled() && condition.is_settled() {
            self.ends.push((value, site));
        } else {
            self.pending.push((site, values));
        }
    }

    /// As [`visit`](Self::visit), for just after an instruction of the function at `within`.
    fn visit_after(
        &mut self,
        within: Site,
        body: &Body,
        index: usize,
        values: Values,
    ) -> Option<()> {
        self.tracer.spend()?;
        let instruction = &body.instructions[index];
        if self.is_dead_end(within.object, instruction, values) {
            return Some(());
        }
        let [firsts, seconds] = values.map(|value| step::back(instruction, value));
        let site = at(within, body, index);
        self.visit(site, [firsts[0], seconds[0]]);
        if firsts[0] != firsts[1] || seconds[0] != seconds[1] {
            self.visit(site, [firsts[1], seconds[1]]);
        }
        Some(())
    }

    /// Whether this is a call that cannot have returned, since it would have lost one of the
    /// values. A compiler may know better of a function in the same file that has a `ret`.
    fn is_dead_end(&mut self, object: usize, call: &Instruction, values: Values) -> bool {
        // A result comes in `rax` and `rdx`.
        let is_lost = |term: &Term| matches!(term.value, Value::In(it) if !it.is_callee_saved() && !matches!(it, RAX | RDX));
        if call.flow() != Flow::Call || !values.iter().any(is_lost) {
            return false;
        }
        let Operand::Target(callee) = call.operand(0) else { return false };
        let callee = self.reach.objects[object].function_at(callee);
        let start = callee.map(|node| Site { object, at: Position { node, offset: 0 } });
        start
            .and_then(|start| self.tracer.locate(self.reach, start))
            .is_some_and(|(body, _)| !body.returns)
    }

    fn go_back(&mut self, site: Site, values: Values) -> Option<()> {
        let (body, index) = self.tracer.locate(self.reach, site)?;
        let mut is_explained = body.instructions[index].is_padding();
        for earlier in body.predecessors(index) {
            is_explained = true;
            self.visit_after(site, &body, earlier, values)?;
        }
        let reach = self.reach;
        for (object, reference) in reach.references_to(site) {
            is_explained = true;
            self.tracer.spend()?;
            let from = Site { object, at: reference.from };
            if reach.has(object, from.at.node) && self.come_from(from, reference, values).is_none()
            {
                self.ends.push((Value::Unknown, from));
            }
        }
        (is_explained && !reach.is_looked_up(site)).then_some(())
    }

    fn come_from(&mut self, from: Site, reference: &Reference, values: Values) -> Option<()> {
        match reference.kind {
            Kind::Call => self.visit(from, values.map(Term::before_call)),
            Kind::Jump => self.visit(from, values),
            Kind::Fall => {
                let (body, index) = self.tracer.locate(self.reach, from)?;
                self.visit_after(from, &body, index, values)?;
            }
            Kind::Case => self.come_from_switches(from, values)?,
            // A pointer into the middle of a function is in a jump table of its own.
            Kind::Address if reference.to.offset > 0 => {
                let start = Position { offset: 0, ..reference.to };
                self.come_from_switches(Site { at: start, ..from }, values)?;
            }
            Kind::Address => self.come_from_register(from, values)?,
        }
        Some(())
    }

    fn come_from_switches(&mut self, within: Site, values: Values) -> Option<()> {
        let (body, _) = self.tracer.locate(self.reach, within)?;
        body.switches.first()?;
        body.switches.iter().try_for_each(|&index| self.visit_after(within, &body, index, values))
    }

    /// Follows the calls through a register that the instruction at `load` has filled.
    fn come_from_register(&mut self, load: Site, values: Values) -> Option<()> {
        let (body, loaded) = self.tracer.locate(self.reach, load)?;
        let Operand::Register(register) = body.instructions[loaded].operand(0) else { return None };
        let mut found = None;
        for &call in &body.computed {
            self.tracer.spend()?;
            let instruction = &body.instructions[call];
            if instruction.operand(0) != Operand::Register(register) {
                continue;
            }
            let (mut pending, mut seen) = (Vec::from_iter(body.predecessors(call)), HashSet::new());
            while let Some(index) = pending.pop().filter(|_| !seen.contains(&loaded)) {
                self.tracer.spend()?;
                let earlier = &body.instructions[index];
                if seen.insert(index) && !step::writes(earlier, register) {
                    pending.extend(body.predecessors(index));
                }
            }
            if seen.contains(&loaded) {
                let is_call = instruction.flow() == Flow::IndirectCall;
                self.visit(
                    at(load, &body, call),
                    if is_call { values.map(Term::before_call) } else { values },
                );
                found = Some(());
            }
        }
        found
    }
}

/// The instruction at `index` of the function that holds `within`.
fn at(within: Site, body: &Body, index: usize) -> Site {
    Site { at: Position { offset: body.offset(index), ..within.at }, ..within }
}
