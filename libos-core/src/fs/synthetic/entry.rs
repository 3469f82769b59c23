//! The table entries that declare a synthetic tree, like Linux's `pid_entry`.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Text;
use crate::abi::Result;
use crate::fs::{Inode, Link, pseudo_paths};
use crate::process::Task;

/// Produces a file's contents for a reader.
type Show<S> = fn(&Task, S, &mut Text) -> Result;
/// Acts on what was written to a file.
type Store<S> = fn(&Task, S, &[u8]) -> Result;
/// Gives the numbers that a directory lists.
type List<S> = fn(&Task, S) -> Result<Vec<u32>>;
/// Gives the subject that a number stands for, if there is one.
type Choose<S> = fn(&Task, S, u32) -> Option<S>;

/// One name in a directory, or one series of names.
pub struct Entry<S: 'static> {
    pub(super) name: Name<S>,
    pub(super) mode: u32,
    pub(super) node: Node<S>,
}

pub(super) enum Name<S> {
    Fixed(&'static str),
    Numbered { prefix: &'static str, list: List<S>, choose: Choose<S> },
    Listed { names: fn(&Task) -> Vec<Vec<u8>>, subject: fn(u32) -> S },
}

pub(super) enum Node<S: 'static> {
    Directory(&'static [Entry<S>]),
    Included(&'static [Entry<S>]),
    Line(&'static str),
    Number(u64),
    Text(Show<S>),
    Setting(Show<S>, Store<S>),
    Symlink(&'static str),
    Link(fn(&Task, S) -> Result<Link>),
    Foreign(fn(&Task, S) -> Option<Arc<dyn Inode>>),
}

impl<S> Entry<S> {
    const fn new(name: &'static str, mode: u32, node: Node<S>) -> Self {
        Self { name: Name::Fixed(name), mode, node }
    }

    pub const fn directory(name: &'static str, entries: &'static [Self]) -> Self {
        Self::new(name, 0o555, Node::Directory(entries))
    }

    /// Entries that several directories have.
    pub const fn include(entries: &'static [Self]) -> Self {
        Self::new("", 0, Node::Included(entries))
    }

    /// A file of one line that never changes.
    pub const fn line(name: &'static str, line: &'static str) -> Self {
        Self::new(name, 0o444, Node::Line(line))
    }

    /// A file of one number that never changes.
    pub const fn number(name: &'static str, number: u64) -> Self {
        Self::new(name, 0o444, Node::Number(number))
    }

    pub const fn text(name: &'static str, show: Show<S>) -> Self {
        Self::new(name, 0o444, Node::Text(show))
    }

    /// A file that its owner can write.
    pub const fn setting(name: &'static str, show: Show<S>, store: Store<S>) -> Self {
        Self::new(name, 0o644, Node::Setting(show, store))
    }

    pub const fn symlink(name: &'static str, target: &'static str) -> Self {
        Self::new(name, 0o777, Node::Symlink(target))
    }

    /// A symbolic link whose target depends on the moment, or on who asks.
    pub const fn link(name: &'static str, follow: fn(&Task, S) -> Result<Link>) -> Self {
        Self::new(name, 0o777, Node::Link(follow))
    }

    /// An inode of some other make, which is there whenever `find` gives one.
    pub const fn foreign(name: &'static str, find: fn(&Task, S) -> Option<Arc<dyn Inode>>) -> Self {
        Self::new(name, 0, Node::Foreign(find))
    }

    pub const fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    /// Makes a series of this entry, with a number after its name.
    pub const fn numbered(self, list: List<S>, choose: Choose<S>) -> Self {
        let Name::Fixed(prefix) = self.name else { panic!("it is a series already") };
        Self { name: Name::Numbered { prefix, list, choose }, ..self }
    }

    pub(super) fn expand(&'static self) -> &'static [Self] {
        match self.node {
            Node::Included(entries) => entries,
            _ => core::slice::from_ref(self),
        }
    }

    /// Whether `names` can lead somewhere from this entry, whose own path is `place`.
    pub fn has(&self, names: &[&str], place: &[&str]) -> bool {
        match (&self.node, names) {
            (_, []) => true,
            // What lies beyond such a link is unknown. A pattern is not taken to mean one.
            (Node::Link(_), _) => !place.last().is_some_and(|name| name.ends_with('*')),
            (Node::Symlink(target), _) => {
                let start = if target.starts_with('/') { &[] } else { &place[..place.len() - 1] };
                let target: Vec<_> = target.split('/').filter(|name| !name.is_empty()).collect();
                pseudo_paths::has(&[start, &target, names].concat())
            }
            (Node::Directory(entries), [name, rest @ ..]) => {
                let mut named = entries.iter().flat_map(Self::expand).filter(|it| it.can_be(name));
                named.any(|entry| entry.has(rest, &[place, &[name]].concat()))
            }
            _ => false,
        }
    }

    fn can_be(&self, name: &str) -> bool {
        match (&self.name, name.strip_suffix('*')) {
            (Name::Fixed(own) | Name::Numbered { prefix: own, .. }, Some(start)) => {
                own.starts_with(start)
            }
            (Name::Fixed(own), None) => *own == name,
            (Name::Numbered { prefix, .. }, None) => {
                name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
            }
            (Name::Listed { .. }, _) => true,
        }
    }
}

impl Entry<u32> {
    /// Makes a series of this entry, in which the subject is a name's place among `names`.
    pub const fn named(self, names: fn(&Task) -> Vec<Vec<u8>>) -> Self {
        Self { name: Name::Listed { names, subject: |place| place }, ..self }
    }
}
