//! A function's instructions, and the ways from one to another.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Instruction, OpKind};

use crate::graph::{Node, NodeId, Object, equal_range};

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
        let bytes = object.read((range.end - range.start <= MAX_SIZE).then(|| range.clone())?)?;
        let instructions =
            Vec::from_iter(Decoder::with_ip(64, &bytes, range.start, DecoderOptions::NONE));
        let (mut jumps, mut computed) = (Vec::new(), Vec::new());
        for (index, instruction) in instructions.iter().enumerate() {
            match instruction.flow_control() {
                FlowControl::IndirectBranch | FlowControl::IndirectCall => computed.push(index),
                FlowControl::Call => {}
                _ if instruction.op0_kind() == OpKind::NearBranch64 => {
                    jumps.push((instruction.near_branch64(), index));
                }
                _ => {}
            }
        }
        jumps.sort_unstable();
        let returns = instructions.iter().any(|it| it.flow_control() == FlowControl::Return);
        let is_switch = |&index: &usize| {
            let instruction = &instructions[index];
            instruction.flow_control() == FlowControl::IndirectBranch
                && !instruction.is_ip_rel_memory_operand()
        };
        let switches = computed.iter().copied().filter(is_switch).collect();
        Some(Self { start: range.start, instructions, jumps, computed, switches, returns })
    }

    pub fn offset(&self, index: usize) -> u32 {
        (self.instructions[index].ip() - self.start) as u32
    }

    pub fn index(&self, offset: u32) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&(self.start + u64::from(offset)), Instruction::ip)
            .ok()
    }

    /// The instructions that run on or jump directly to the one at `index`.
    pub fn predecessors(&self, index: usize) -> impl Iterator<Item = usize> {
        let runs_on = |&earlier: &usize| {
            let instruction = &self.instructions[earlier];
            use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
            !matches!(
                instruction.flow_control(),
                UnconditionalBranch | IndirectBranch | Return | Exception
            ) && !matches!(instruction.code(), Code::Hlt | Code::Int3)
        };
        let jumps = equal_range(&self.jumps, self.instructions[index].ip(), |jump| jump.0);
        index.checked_sub(1).filter(runs_on).into_iter().chain(jumps.iter().map(|jump| jump.1))
    }
}
