//! Turns the addresses that a file's code and data hold into references between nodes.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use object::elf;

use super::layout::{self, Function, sorted};
use super::scan::{Mention, Scan, stub_slot};
use super::{
    Export, Import, Kind, MAX_REFERENCES, Node, NodeId, Object, Position, Reference, Text,
};
use crate::elf::{Content, Dynamic, Frames, Image, Pointee, Pointer, Symbol, holding};
use crate::file::{self, Result, at_most};

/// Functions are aligned to no more than this.
const MAX_PADDING: u64 = 64;

pub fn open(path: &Path) -> Result<Object> {
    build(path, &Image::parse(&file::read(path)?)?)
}

fn build(path: &Path, image: &Image) -> Result<Object> {
    let dynamic = Dynamic::parse(image)?;
    let pointers = dynamic.pointers()?;
    let symbols = dynamic.symbols(&pointers)?;
    let Frames { functions, personalities } = Frames::parse(image)?;
    let exported = symbols.iter().filter_map(|symbol| symbol.extent.clone());
    let named: Vec<_> = exported.chain(image.named_extents().take(MAX_REFERENCES)).collect();
    let functions = layout::functions(image, functions, &named)?;
    let mut scan = Scan::default();
    for (node, function) in (0..).zip(&functions) {
        scan.add(image, node, &function.addresses)?;
    }

    let taken = taken_addresses(&scan.mentions, &pointers);
    // The linker has left out of a program most of what it does not use, so little is gained by
    // guessing there. Code at a fixed address may reach an object from outside even its symbol.
    let guesses = if dynamic.is_program() { &[] } else { &taken[..] };
    let blocks = layout::blocks(image, if image.is_fixed { &[] } else { &named }, guesses);
    let mut builder = Builder::new(image, &pointers, &symbols, &taken, &functions, blocks);
    builder.add_strings(dynamic.is_loader());
    builder.add_mentions(&scan)?;
    builder.add_pointers();
    let roots = builder.roots(&dynamic, &personalities);
    Ok(builder.finish(path, dynamic.is_program(), roots, scan.gates))
}

fn taken_addresses(mentions: &[Mention], pointers: &[Pointer]) -> Vec<u64> {
    let in_code = mentions.iter().filter(|it| it.kind == Kind::Address && it.read == 0);
    let in_data = pointers.iter().filter_map(|pointer| match pointer.to {
        Pointee::Address(address) => Some(address),
        _ => None,
    });
    sorted(in_code.map(|mention| mention.address).chain(in_data))
}

/// The nodes are the functions, the blocks, one for each symbol, and then the strings.
struct Builder<'a> {
    image: &'a Image<'a>,
    pointers: &'a [Pointer],
    symbols: &'a [Symbol],
    taken: &'a [u64],
    functions: &'a [Function],
    blocks: Vec<Range<u64>>,
    strings: HashMap<u64, NodeId>,
    nodes: Vec<Node>,
    references: Vec<Reference>,
}

impl<'a> Builder<'a> {
    fn new(
        image: &'a Image<'a>,
        pointers: &'a [Pointer],
        symbols: &'a [Symbol],
        taken: &'a [u64],
        functions: &'a [Function],
        blocks: Vec<Range<u64>>,
    ) -> Self {
        let import = |it: &Symbol| Node::Import(Import { name: it.name, version: it.version });
        let nodes = (functions.iter().map(|function| Node::Function(function.addresses.clone())))
            .chain(blocks.iter().map(|_| Node::Data))
            .chain(symbols.iter().map(import))
            .collect();
        let (strings, references) = Default::default();
        Self { image, pointers, symbols, taken, functions, blocks, strings, nodes, references }
    }

    fn add_strings(&mut self, is_loader: bool) {
        let nexts = self.taken.iter().skip(1).chain([&u64::MAX]);
        for (&address, &next) in self.taken.iter().zip(nexts) {
            if address > 0
                && self.image.content_at(address).is_some()
                && let Some(text) = Text::at(self.image, address, next, is_loader)
            {
                self.strings.insert(address, self.nodes.len() as NodeId);
                self.nodes.push(Node::Text(text.into()));
            }
        }
    }

    fn add_mentions(&mut self, scan: &Scan) -> Result<()> {
        for &Mention { from, address, kind, read } in &scan.mentions {
            if read > 0 {
                for pointer in self.pointers_in(address..address.saturating_add(read.into())) {
                    self.refer(from, pointer.to, kind);
                }
            } else if kind == Kind::Fall {
                let next = self.functions.get(from.node as usize + 1).map(|it| it.addresses.start);
                if let Some(next) = next.filter(|next| next - address < MAX_PADDING) {
                    self.refer(from, Pointee::Address(next), kind);
                }
            } else {
                self.refer(from, Pointee::Address(address), kind);
                if kind == Kind::Address && scan.switches.binary_search(&from.node).is_ok() {
                    self.add_cases(from, address);
                }
            }
            at_most(MAX_REFERENCES, "references", self.references.len())?;
        }
        Ok(())
    }

    /// Reads `table` as position-independent code's jump table: each entry is a distance from its start.
    /// A case may lie outside its function, in a part that the compiler has set aside as cold.
    fn add_cases(&mut self, from: Position, table: u64) {
        let next = self.taken.get(self.taken.partition_point(|&address| address <= table));
        let (entries, _) = self.image.bytes(&(table..*next.unwrap_or(&u64::MAX))).as_chunks();
        for &entry in entries.iter().take(MAX_REFERENCES) {
            let case = table.wrapping_add_signed(i32::from_le_bytes(entry).into());
            let Some(to) = self.in_code(case) else { break };
            self.references.push(Reference { to, from, kind: Kind::Case });
        }
    }

    fn add_pointers(&mut self) {
        for pointer in self.pointers {
            if let Some(from) = self.position(pointer.place) {
                self.refer(from, pointer.to, Kind::Address);
            }
        }
    }

    fn refer(&mut self, from: Position, pointee: Pointee, kind: Kind) {
        let targets = self.targets(pointee).into_iter().flatten();
        self.references.extend(targets.map(|to| Reference { to, from, kind }));
    }

    fn targets(&self, pointee: Pointee) -> [Option<Position>; 2] {
        let start = |node| Position { node, offset: 0 };
        match self.through_stub(pointee) {
            Pointee::Address(address) | Pointee::Picked(address) => {
                [self.position(address), self.strings.get(&address).copied().map(start)]
            }
            // Another file's definition may come before this one's own, but need not.
            Pointee::Symbol(index) | Pointee::Copy(index) => {
                let Symbol { extent, is_global, .. } = &self.symbols[index as usize];
                let import = (self.functions.len() + self.blocks.len()) as NodeId + index;
                let own = extent.as_ref().and_then(|extent| self.position(extent.start));
                [own, is_global.then_some(start(import))]
            }
        }
    }

    /// The unwinder takes all stubs for one function, so a stub stands for what it jumps to.
    fn through_stub(&self, pointee: Pointee) -> Pointee {
        let Pointee::Address(address) = pointee else { return pointee };
        let slot = stub_slot(self.image, address).filter(|_| self.in_code(address).is_some());
        let pointers = slot.map(|slot| self.pointers_in(slot..slot.saturating_add(1)));
        match pointers {
            Some([pointer]) => pointer.to,
            _ => pointee,
        }
    }

    fn roots(&self, dynamic: &Dynamic, personalities: &[u64]) -> Vec<NodeId> {
        let arrays = [
            dynamic.range(elf::DT_PREINIT_ARRAY, elf::DT_PREINIT_ARRAYSZ),
            dynamic.range(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
            dynamic.range(elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
            self.image.segment(elf::PT_TLS).unwrap_or_default(),
        ];
        let slots = personalities.iter().map(|&address| address..address.saturating_add(1));
        let stored = arrays.into_iter().chain(slots).flat_map(|range| self.pointers_in(range));
        let at_load = |it: &&Pointer| matches!(it.to, Pointee::Picked(_) | Pointee::Copy(_));
        let hooks = [elf::DT_INIT, elf::DT_FINI].into_iter().filter_map(|tag| dynamic.get(tag));
        let direct = hooks.chain(personalities.iter().copied());
        let pointees = (stored.chain(self.pointers.iter().filter(at_load)).map(|it| it.to))
            .chain(direct.filter(|&address| self.in_code(address).is_some()).map(Pointee::Address));
        let mut roots: Vec<_> = pointees
            .flat_map(|pointee| self.targets(pointee))
            .flatten()
            .map(|it| it.node)
            .collect();

        // Code that the unwinder does not know is from a compiler with conventions of its own. Go's
        // finds methods by their offsets, and Haskell's mixes code with data.
        if dynamic.is_program() || self.image.section(".go.buildinfo").is_some() {
            let is_foreign = |Function { addresses, is_described }: &Function| {
                !is_described && self.image.content_at(addresses.start) == Some(Content::Code)
            };
            roots.extend((0..).zip(self.functions).filter(|it| is_foreign(it.1)).map(|it| it.0));
        }
        roots
    }

    fn finish(
        mut self,
        path: &Path,
        is_program: bool,
        roots: Vec<NodeId>,
        gates: Vec<Position>,
    ) -> Object {
        let copied = |pointer: &Pointer| match pointer.to {
            Pointee::Copy(index) => Some(self.symbols[index as usize].name),
            _ => None,
        };
        let copies: HashSet<_> = self.pointers.iter().filter_map(copied).collect();
        let export = |&Symbol { name, version, ref extent, is_global }: &Symbol| {
            let to = self.position(extent.as_ref().filter(|_| is_global)?.start)?;
            (!copies.contains(&name)).then_some(Export { name, version, to })
        };
        let mut exports: Vec<_> = self.symbols.iter().filter_map(export).collect();
        exports.sort_by_key(|export| export.name);
        let entry = self.in_code(self.image.entry).map(|entry| entry.node);

        let mut edges: Vec<_> =
            self.references.iter().map(|it| (it.from.node, it.to.node)).collect();
        edges.sort_unstable();
        edges.dedup();
        let first_target = |node| edges.partition_point(|edge| edge.0 < node) as u32;
        // Only the ways into code are ever traced back.
        let leads_to_code = |reference: &Reference| {
            matches!(self.nodes[reference.to.node as usize], Node::Function(_) | Node::Import(_))
        };
        self.references.retain(leads_to_code);
        self.references.sort_unstable();
        self.references.dedup();
        self.references.shrink_to_fit();
        Object {
            path: path.into(),
            segments: self.image.segments.clone(),
            first_targets: (0..=self.nodes.len() as NodeId).map(first_target).collect(),
            targets: edges.iter().map(|edge| edge.1).collect(),
            nodes: self.nodes,
            references: self.references,
            exports,
            roots,
            entry,
            is_program,
            gates,
        }
    }

    fn pointers_in(&self, range: Range<u64>) -> &'a [Pointer] {
        let rest = &self.pointers[self.pointers.partition_point(|it| it.place < range.start)..];
        &rest[..rest.iter().take_while(|pointer| pointer.place < range.end).count()]
    }

    fn in_code(&self, address: u64) -> Option<Position> {
        let (node, function) = holding(self.functions, address, |it| &it.addresses)?;
        Some(Position { node: node as NodeId, offset: (address - function.addresses.start) as u32 })
    }

    fn position(&self, address: u64) -> Option<Position> {
        self.in_code(address).or_else(|| {
            let (index, block) = holding(&self.blocks, address, |it| it)?;
            let node = (self.functions.len() + index) as NodeId;
            Some(Position { node, offset: (address - block.start) as u32 })
        })
    }
}
