//! The graph's nodes and references, and questions about them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::strings::Text;
use crate::elf::{Name, Segments};

pub const MAX_REFERENCES: usize = 1 << 24;

/// An index into an object's nodes.
pub type NodeId = u32;

pub enum Node {
    Function(Range<u64>),
    Data,
    Import(Import),
    Text(Box<Text>),
}

#[derive(Clone, Copy)]
pub struct Import {
    pub name: Name,
    pub version: Option<Name>,
}

pub struct Export {
    pub name: Name,
    pub version: Option<Name>,
    pub to: Position,
}

/// A byte of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub node: NodeId,
    pub offset: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub to: Position,
    pub from: Position,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Call,
    Jump,
    /// The last instruction of a function runs on into the next.
    Fall,
    /// An entry of a jump table that the function uses.
    Case,
    /// An address, taken or stored.
    Address,
}

/// An analysed ELF file. It keeps none of the file's bytes, and reads the few that it needs again.
pub struct Object {
    pub(super) path: PathBuf,
    pub(super) segments: Segments,
    /// The functions come first, in order.
    pub nodes: Vec<Node>,
    /// In order of target.
    pub(super) references: Vec<Reference>,
    /// What each node refers to is in `targets`, between its entry here and the next.
    pub(super) first_targets: Vec<u32>,
    pub(super) targets: Vec<NodeId>,
    /// In order of name.
    pub exports: Vec<Export>,
    /// What runs, or may be used, just because the file is loaded.
    pub roots: Vec<NodeId>,
    pub entry: Option<NodeId>,
    /// Whether it is not a shared library.
    pub is_program: bool,
    /// Each instruction that enters the kernel.
    pub gates: Vec<Position>,
}

impl Object {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of_val(&*self.nodes)
            + size_of_val(&*self.references)
            + size_of_val(&*self.targets)
            + size_of_val(&*self.exports)
    }

    /// The function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<NodeId> {
        let index = self
            .nodes
            .partition_point(|it| matches!(it, Node::Function(range) if range.end <= address));
        matches!(self.nodes.get(index)?, Node::Function(range) if range.contains(&address))
            .then_some(index as NodeId)
    }

    pub fn targets_of(&self, node: NodeId) -> &[NodeId] {
        let [start, end] = [node, node + 1].map(|it| self.first_targets[it as usize] as usize);
        &self.targets[start..end]
    }

    pub fn references_to(&self, to: Position) -> &[Reference] {
        equal_range(&self.references, to, |reference| reference.to)
    }

    /// The definitions that a loader might bind `import` to.
    pub fn definitions(&self, import: Import) -> impl Iterator<Item = Position> {
        let fits = move |export: &&Export| {
            export.version.zip(import.version).is_none_or(|(defined, wanted)| defined == wanted)
        };
        let named = equal_range(&self.exports, import.name, |export| export.name);
        // No real name has this many versions.
        named.iter().take(16).filter(fits).map(|export| export.to)
    }

    /// As much of `range` as the file has.
    pub fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let in_file = self.segments.in_file(range.start)?;
        let mut bytes =
            vec![0; (range.end - range.start).min(in_file.end - in_file.start) as usize];
        File::open(&self.path).ok()?.read_exact_at(&mut bytes, in_file.start).ok()?;
        Some(bytes)
    }
}

/// The items that have `wanted` as the key by which they are sorted.
pub fn equal_range<T, K: Ord>(items: &[T], wanted: K, key: impl Fn(&T) -> K) -> &[T] {
    let rest = &items[items.partition_point(|item| key(item) < wanted)..];
    &rest[..rest.partition_point(|item| key(item) == wanted)]
}
