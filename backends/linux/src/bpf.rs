//! An assembler for classic BPF, the language of seccomp filters and socket filters.
//!
//! Each call adds exactly one instruction or label, and nothing is rearranged. Jumps only go
//! forwards.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET,
    BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog,
};

/// How much a load reads.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Size {
    Byte = BPF_B,
    Half = BPF_H,
    Word = BPF_W,
}

/// How a jump compares the accumulator with a constant. Both are unsigned.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Test {
    Equal = BPF_JEQ,
    Greater = BPF_JGT,
    AtLeast = BPF_JGE,
    /// They have a set bit in common.
    AnyBit = BPF_JSET,
}

/// The target of a jump.
#[derive(Clone, Copy)]
pub struct Label(Option<usize>);

/// The instruction after the jump.
pub const NEXT: Label = Label(None);

const JUMP_ALWAYS: u32 = BPF_JMP | BPF_JA;

#[derive(Default)]
pub struct Assembler {
    /// Each instruction, with where it goes if its test holds and if it does not.
    code: Vec<(sock_filter, [Label; 2])>,
    /// The index of each label's instruction, once it is bound.
    labels: Vec<Option<usize>>,
}

impl Assembler {
    /// A new label, to jump to now and to [`bind`](Self::bind) later.
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(Some(self.labels.len() - 1))
    }

    /// Makes `label` stand for the next instruction to be added.
    pub fn bind(&mut self, label: Label) {
        let earlier =
            self.labels[label.0.expect("`NEXT` needs no binding")].replace(self.code.len());
        assert!(earlier.is_none(), "a label is bound once");
    }

    /// Loads the accumulator from the packet, or from `struct seccomp_data`.
    pub fn load(&mut self, size: Size, offset: u32) {
        self.add(BPF_LD | BPF_ABS | size as u32, offset, [NEXT; 2]);
    }

    pub fn and(&mut self, mask: u32) {
        self.add(BPF_ALU | BPF_AND, mask, [NEXT; 2]);
    }

    /// It can skip at most 255 instructions.
    pub fn jump_if(&mut self, test: Test, value: u32, then: Label, otherwise: Label) {
        self.add(BPF_JMP | test as u32, value, [then, otherwise]);
    }

    /// It can go any distance.
    pub fn jump(&mut self, target: Label) {
        self.add(JUMP_ALWAYS, 0, [target, NEXT]);
    }

    pub fn ret(&mut self, value: u32) {
        self.add(BPF_RET, value, [NEXT; 2]);
    }

    fn add(&mut self, code: u32, k: u32, targets: [Label; 2]) {
        self.code.push((sock_filter { code: code as u16, jt: 0, jf: 0, k }, targets));
    }

    /// Fills in the jumps' distances.
    ///
    /// # Panics
    /// If a jump goes backwards, too far, or to a label that was never bound.
    pub fn finish(self) -> Program {
        let resolve = |(index, &(instruction, targets)): (usize, &(sock_filter, [Label; 2]))| {
            let distances = targets.map(|Label(label)| {
                let Some(label) = label else { return 0 };
                let target = self.labels[label].expect("the label is bound");
                target.checked_sub(index + 1).expect("a jump goes forwards")
            });
            if u32::from(instruction.code) == JUMP_ALWAYS {
                return sock_filter { k: distances[0] as u32, ..instruction };
            }
            let [jt, jf] = distances.map(|it| it.try_into().expect("a test's target is in range"));
            sock_filter { jt, jf, ..instruction }
        };
        Program(self.code.iter().enumerate().map(resolve).collect())
    }
}

pub struct Program(Vec<sock_filter>);

impl Program {
    pub fn instruction_count(&self) -> usize {
        self.0.len()
    }

    /// The bytes of its `struct sock_filter`s.
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes = |it: &sock_filter| {
            it.code.to_ne_bytes().into_iter().chain([it.jt, it.jf]).chain(it.k.to_ne_bytes())
        };
        self.0.iter().flat_map(bytes).collect()
    }

    /// It points into `self`, and is only for reading. `None` if the length does not fit.
    pub(crate) fn as_sock_fprog(&self) -> Option<sock_fprog> {
        Some(sock_fprog { len: self.0.len().try_into().ok()?, filter: self.0.as_ptr().cast_mut() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first instruction of a program that `jump`s over `skipped` others.
    fn first(skipped: u32, jump: impl FnOnce(&mut Assembler, Label)) -> (u8, u8, u32) {
        let mut code = Assembler::default();
        let end = code.label();
        jump(&mut code, end);
        (0..skipped).for_each(|value| code.ret(value));
        code.bind(end);
        code.ret(0);
        let sock_filter { jt, jf, k, .. } = code.finish().0[0];
        (jt, jf, k)
    }

    #[test]
    fn a_distance_counts_the_instructions_that_are_skipped() {
        assert_eq!(first(255, |code, end| code.jump_if(Test::Equal, 7, end, NEXT)), (255, 0, 7));
        assert_eq!(first(2, |code, end| code.jump_if(Test::Equal, 7, NEXT, end)), (0, 2, 7));
        assert_eq!(first(1000, Assembler::jump), (0, 0, 1000));
    }

    #[test]
    #[should_panic = "in range"]
    fn a_distance_is_never_cut_short() {
        first(256, |code, end| code.jump_if(Test::Equal, 7, end, NEXT));
    }
}
