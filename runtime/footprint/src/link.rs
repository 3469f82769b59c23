//! Binds a program's objects to each other, and marks all that can be reached.

use std::collections::{HashMap, HashSet};
use std::iter;

use crate::Program;
use crate::elf::Name;
use crate::graph::{Import, Node, NodeId, Object, Position, Reference, Text};

/// A byte of one of a program's objects.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub object: usize,
    pub at: Position,
}

pub struct Reach<'a> {
    pub objects: &'a [&'a Object],
    /// By object and node.
    reached: Vec<Vec<bool>>,
    pending: Vec<(usize, NodeId)>,
    /// For a definition, the imports in other objects that are bound to it.
    importers: HashMap<Site, Vec<Site>>,
    /// The definitions that are found by name while the program runs, and so have unknown callers.
    looked_up: HashSet<Site>,
    pub texts: Vec<&'a Text>,
}

impl<'a> Reach<'a> {
    /// `objects` are those of the files of `program`, in the same order.
    pub fn of(program: &Program, objects: &'a [&'a Object]) -> Self {
        let reached = objects.iter().map(|object| vec![false; object.nodes.len()]).collect();
        let (pending, importers, looked_up, texts) = Default::default();
        let mut reach = Self { objects, reached, pending, importers, looked_up, texts };
        for (index, object) in objects.iter().enumerate() {
            let is_started = index == 0 || program.loader.as_deref() == Some(object.path());
            for &node in object.roots.iter().chain(object.entry.iter().filter(|_| is_started)) {
                reach.mark(index, node);
            }
            if index == 0 && !object.is_program
                || program.modules.iter().any(|it| it == object.path())
            {
                object
                    .exports
                    .iter()
                    .for_each(|it| reach.expose(Site { object: index, at: it.to }));
            }
        }
        reach.spread();
        reach
    }

    pub fn has(&self, object: usize, node: NodeId) -> bool {
        self.reached[object][node as usize]
    }

    /// Every definition of `name`, in any object.
    pub fn definitions(&self, name: Name) -> impl Iterator<Item = Site> + use<'a> {
        self.objects.iter().enumerate().flat_map(move |(object, it)| {
            it.definitions(Import { name, version: None }).map(move |at| Site { object, at })
        })
    }

    /// Adds what `dlsym` could give for `name`, and says whether any of that is news.
    pub fn look_up(&mut self, name: Name) -> bool {
        let known = self.looked_up.len();
        self.definitions(name).for_each(|site| self.expose(site));
        self.spread();
        self.looked_up.len() > known
    }

    pub fn is_looked_up(&self, site: Site) -> bool {
        self.looked_up.contains(&site)
    }

    /// The references to `site`, reached or not, each with the object that has it.
    pub fn references_to(&self, site: Site) -> impl Iterator<Item = (usize, &'a Reference)> {
        let imports = self.importers.get(&site).into_iter().flatten().copied();
        iter::once(site).chain(imports).flat_map(|Site { object, at }| {
            self.objects[object].references_to(at).iter().map(move |reference| (object, reference))
        })
    }

    pub fn is_used(&self, site: Site) -> bool {
        self.is_looked_up(site)
            || self.references_to(site).any(|(object, it)| self.has(object, it.from.node))
    }

    fn mark(&mut self, object: usize, node: NodeId) {
        if !std::mem::replace(&mut self.reached[object][node as usize], true) {
            self.pending.push((object, node));
        }
    }

    fn expose(&mut self, site: Site) {
        self.looked_up.insert(site);
        self.mark(site.object, site.at.node);
    }

    fn spread(&mut self) {
        while let Some((index, node)) = self.pending.pop() {
            let object = self.objects[index];
            object.targets_of(node).iter().for_each(|&target| self.mark(index, target));
            match &object.nodes[node as usize] {
                Node::Import(import) => {
                    self.bind(Site { object: index, at: Position { node, offset: 0 } }, *import);
                }
                Node::Text(text) => match **text {
                    Text::Symbol(name) => {
                        self.definitions(name).for_each(|it| self.mark(it.object, it.at.node))
                    }
                    _ => self.texts.push(text),
                },
                Node::Function(_) | Node::Data => {}
            }
        }
    }

    /// The first object that defines a symbol provides it. An object's own definition is in its
    /// graph already, and a program's copy of a library's variable is not among its exports.
    fn bind(&mut self, importer: Site, import: Import) {
        let defines = |object: &&Object| object.definitions(import).next().is_some();
        let provider = self.objects.iter().position(defines);
        let Some(object) = provider.filter(|&object| object != importer.object) else { return };
        for at in self.objects[object].definitions(import) {
            self.importers.entry(Site { object, at }).or_default().push(importer);
            self.mark(object, at.node);
        }
    }
}
