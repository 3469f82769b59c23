//! A function's instructions, and the ways from one to another.

use crate::graph::{Node, NodeId, Object, equal_range};
use crate::x86::{self, Flow, Instruction, Opcode, Operand};

/// A larger function is not looked into.
const MAX_SIZE: u64 = 1 << 20;

pub struct Body {
    start: u64,
    pub instructions: Vec<Instruction>,
    /// The target of each direct jump, with the jump's index, in order.
    jumps: Vec<(u64, usize)>,
    /// The indices of the jumps and calls whose targets are computed.
    pub computed: Vec<usize>,
    /// Those of them that may be jumps through a table.
    pub switches: Vec<usize>,
    /// Whether it has a `ret`.
    pub returns: bool,
}

impl Body {
    pub fn read(object: &Object, node: NodeId) -> Option<Self> {
        let Node::Function(range) = &object.nodes[node as usize] else { return None };
        if range.end - range.start > MAX_SIZE {
            return None;
        }
        let bytes = object.read(range.clone())?;
        let instructions = Vec::from_iter(x86::decode(&bytes, range.start));
        let (mut jumps, mut computed) = (Vec::new(), Vec::new());
        for (index, instruction) in instructions.iter().enumerate() {
            match instruction.flow() {
                Flow::IndirectJump | Flow::IndirectCall => computed.push(index),
                Flow::Jump | Flow::Branch => {
                    if let Operand::Target(target) = instruction.operand(0) {
                        jumps.push((target, index));
                    }
                }
                _ => {}
            }
        }
        jumps.sort_unstable();
        let returns = instructions.iter().any(|it| it.flow() == Flow::Return);
        let is_switch = |&index: &usize| {
            let instruction = &instructions[index];
            instruction.flow() == Flow::IndirectJump
                && !matches!(instruction.operand(0), Operand::Relative(_))
        };
        let switches = computed.iter().copied().filter(is_switch).collect();
        Some(Self { start: range.start, instructions, jumps, computed, switches, returns })
    }

    pub fn offset(&self, index: usize) -> u32 {
        (self.instructions[index].address - self.start) as u32
    }

    pub fn index(&self, offset: u32) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&(self.start + u64::from(offset)), |it| it.address)
            .ok()
    }

    /// The instructions that run on or jump directly to the one at `index`.
    pub fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let runs_on = |&earlier: &usize| {
            let instruction = &self.instructions[earlier];
            !matches!(
                instruction.flow(),
                Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Fault
            ) && instruction.opcode() != Opcode::HLT
                && !instruction.is_interrupt(3)
        };
        let jumps = equal_range(&self.jumps, self.instructions[index].address, |jump| jump.0);
        index.checked_sub(1).filter(runs_on).into_iter().chain(jumps.iter().map(|jump| jump.1))
    }
}
