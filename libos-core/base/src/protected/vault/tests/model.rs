//! A file system in plain collections, and random operations to do to it and to a store alike.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{allocate, make};
use crate::abi::fs::{FileKind, Metadata, RenameFlags};
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::protected::vault::{ROOT, Store};
use crate::protected::{BLOCK, BLOCK_SIZE};

const ATTRIBUTE: &[u8] = b"user.note";

/// One of the directories, and a name.
type Name = (Index, Vec<u8>);

#[derive(Clone, Debug)]
pub enum Operation {
    Make(Name, FileKind),
    Link(Name, Index),
    /// With `true`, the file is still open afterwards.
    Remove(Name, bool),
    Rename(Name, Name, RenameFlags),
    Write(Index, Range<u64>, u8),
    Allocate(Index, Range<u64>),
    Punch(Index, Range<u64>),
    Resize(Index, u64),
    Annotate(Index, usize),
    Chmod(Index, u32),
    EmptyCache,
    Commit,
}

pub fn operations(count: Range<usize>) -> impl Strategy<Value = Vec<Operation>> {
    let names = vec![b"a".to_vec(), b"b".to_vec(), b"middling".to_vec(), vec![b'z'; 255]];
    let name = (any::<Index>(), select(names));
    // Near the edges of blocks, and of the trees of each height.
    let blocks = select(&[0, 0, 0, 1, 2, 62, 64, 4095, 1 << 30, 1 << 50][..]);
    let offset = (blocks, prop_oneof![Just(0), 0..2 * BLOCK]).prop_map(|(a, b)| a * BLOCK + b);
    let length = prop_oneof![1..100u64, 1..3 * BLOCK, (1..4u64).prop_map(|count| count * BLOCK)];
    let range = (offset.clone(), length).prop_map(|(start, length)| start..start + length);
    let wide = (offset.clone(), offset.clone()).prop_map(|(a, b)| a.min(b)..a.max(b));
    let kinds = select(&[FileKind::Regular, FileKind::Regular, FileKind::Directory][..]);
    let flags = select(vec![RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE]);
    let file = any::<Index>;
    let operation = prop_oneof![
        5 => (name.clone(), kinds).prop_map(|(name, kind)| Operation::Make(name, kind)),
        1 => (name.clone(), file()).prop_map(|(name, file)| Operation::Link(name, file)),
        3 => (name.clone(), any::<bool>()).prop_map(|(name, open)| Operation::Remove(name, open)),
        4 => (name.clone(), name, flags).prop_map(|(a, b, flags)| Operation::Rename(a, b, flags)),
        2 => (file(), range.clone()).prop_map(|(file, range)| Operation::Allocate(file, range)),
        1 => (file(), 0..0o7777u32).prop_map(|(file, mode)| Operation::Chmod(file, mode)),
        8 => (file(), range, 1..=u8::MAX).prop_map(|(a, b, byte)| Operation::Write(a, b, byte)),
        2 => (file(), wide).prop_map(|(file, range)| Operation::Punch(file, range)),
        2 => (file(), offset).prop_map(|(file, size)| Operation::Resize(file, size)),
        1 => (file(), 0..5000usize).prop_map(|(file, size)| Operation::Annotate(file, size)),
        2 => Just(Operation::EmptyCache),
        3 => Just(Operation::Commit),
    ];
    proptest::collection::vec(operation, count)
}

#[derive(Clone, Debug, Default, PartialEq)]
struct File {
    /// Only a directory has any.
    entries: Option<BTreeMap<Vec<u8>, u64>>,
    size: u64,
    /// The permissions that differ from a new file's.
    mode: u32,
    /// By offset; none is all zeros.
    blocks: BTreeMap<u64, Vec<u8>>,
    note: Option<Vec<u8>>,
}

impl File {
    fn fill(&mut self, range: Range<u64>, byte: u8) {
        for start in (range.start / BLOCK..range.end.div_ceil(BLOCK)).take(8).filter(|_| byte != 0)
        {
            self.blocks.entry(start * BLOCK).or_insert_with(|| vec![0; BLOCK_SIZE]);
        }
        self.blocks.retain(|&start, block| {
            let inside = |at: u64| at.saturating_sub(start).min(BLOCK) as usize;
            block[inside(range.start)..inside(range.end)].fill(byte);
            block[..] != [0; BLOCK_SIZE]
        });
    }
}

/// The files that have a name, by inode.
#[derive(Clone, Debug, PartialEq)]
pub struct Model(BTreeMap<u64, File>);

impl Model {
    pub fn new() -> Self {
        Self([(ROOT, File { entries: Some(BTreeMap::new()), ..File::default() })].into())
    }

    /// Reads all that `store` has.
    pub fn of(store: &mut Store) -> Result<Self> {
        let (mut model, mut due, mut links) = (Self(BTreeMap::new()), vec![ROOT], Vec::new());
        while let Some(inode) = due.pop() {
            let (metadata, mut file) = (store.metadata(inode)?, File::default());
            if metadata.kind == FileKind::Directory {
                let entries = file.entries.insert(BTreeMap::new());
                for entry in store.list(inode)? {
                    due.push(store.lookup((inode, &entry.name))?);
                    entries.insert(entry.name, entry.inode);
                }
            } else {
                (file.size, file.mode) = (metadata.size, metadata.mode ^ 0o644);
                file.blocks = read_blocks(store, inode, metadata.size, metadata.blocks)?;
            }
            file.note = match store.xattr(inode, Xattr::Get { name: ATTRIBUTE.into() }) {
                Err(Errno::NODATA) => None,
                note => Some(note?),
            };
            links.push((inode, metadata.links));
            model.0.insert(inode, file);
        }
        links.into_iter().for_each(|(inode, links)| assert_eq!(links, model.links(inode)));
        Ok(model)
    }

    /// Does `operation` to `store`, and to the model unless the host has failed.
    pub fn perform(&mut self, store: &mut Store, operation: &Operation) -> Result {
        match operation {
            Operation::Make(name, kind) => {
                let (directory, name) = self.place(name);
                let made = make(store, (directory, name), *kind);
                if let Some(inode) = agree(made, self.vacancy(directory, name))? {
                    let entries = (*kind == FileKind::Directory).then(BTreeMap::new);
                    assert!(self.0.insert(inode, File { entries, ..File::default() }).is_none());
                    self.entries(directory).insert(name.into(), inode);
                }
            }
            Operation::Link(name, file) => {
                let ((directory, name), Some(inode)) = (self.place(name), self.pick(file, false))
                else {
                    return Ok(());
                };
                let linked = store.link((directory, name), inode);
                if agree(linked, self.vacancy(directory, name))?.is_some() {
                    self.entries(directory).insert(name.into(), inode);
                }
            }
            Operation::Remove(name, is_open) => {
                let (directory, name) = self.place(name);
                let victim = self.entries(directory).get(name).copied().ok_or(Errno::NOENT);
                let expected = victim.and_then(|victim| self.emptiness(victim));
                if agree(store.remove((directory, name)), expected)?.is_some() {
                    self.entries(directory).remove(name);
                    self.release(store, victim?, *is_open)?;
                }
            }
            Operation::Rename(from, to, flags) => {
                self.rename(store, self.place(from), self.place(to), *flags)?;
            }
            // One step of a write is the most that is done at once.
            Operation::Write(file, range, byte) => self.edit(file, |inode, file| {
                let bytes = vec![*byte; (range.end - range.start) as usize];
                let end = range.start + store.write(inode, range.start, &bytes)? as u64;
                file.fill(range.start..end, *byte);
                file.size = file.size.max(end);
                Ok(())
            })?,
            Operation::Allocate(file, range) => {
                self.edit(file, |inode, _| allocate(store, inode, range.clone()))?
            }
            Operation::Chmod(file, mode) => self.edit(file, |inode, file| {
                let like = Metadata { mode: *mode, ..store.metadata(inode)? };
                store.set_attributes(inode, &like).map(|()| file.mode = mode ^ 0o644)
            })?,
            Operation::Punch(file, range) => self.edit(file, |inode, file| {
                store.punch(inode, range.clone()).map(|()| file.fill(range.clone(), 0))
            })?,
            Operation::Resize(file, size) => self.edit(file, |inode, file| {
                store.resize(inode, *size)?;
                file.fill(*size..u64::MAX, 0);
                file.size = *size;
                Ok(())
            })?,
            Operation::Annotate(file, size) => self.edit(file, |inode, file| {
                let (name, value) = (ATTRIBUTE.into(), vec![*size as u8; *size]);
                let set = Xattr::Set {
                    name,
                    value: value.clone(),
                    must_be_new: false,
                    must_exist: false,
                };
                store.xattr(inode, set).map(|_| file.note = Some(value))
            })?,
            Operation::EmptyCache if store.frozen => store.empty_cache(),
            Operation::EmptyCache => store.write_inodes().map(|()| store.empty_cache())?,
            Operation::Commit => store.commit()?,
        }
        Ok(())
    }

    fn rename(
        &mut self,
        store: &mut Store,
        from: (u64, &[u8]),
        to: (u64, &[u8]),
        flags: RenameFlags,
    ) -> Result {
        let [moved, displaced] = [from, to].map(|(at, name)| self.entries(at).get(name).copied());
        let exchange = flags == RenameFlags::EXCHANGE;
        if moved.is_some_and(|it| self.holds(it, to.0))
            || displaced.is_some_and(|it| self.holds(it, from.0))
        {
            return Ok(());
        }
        let is_directory = |inode| self.0[&inode].entries.is_some();
        let expected = match (moved, displaced) {
            (None, _) => Err(Errno::NOENT),
            (_, None) if exchange => Err(Errno::NOENT),
            (_, Some(_)) if flags == RenameFlags::NOREPLACE => Err(Errno::EXIST),
            (Some(a), Some(b)) if a != b && !exchange => match (is_directory(a), is_directory(b)) {
                (true, false) => Err(Errno::NOTDIR),
                (false, true) => Err(Errno::ISDIR),
                _ => self.emptiness(b),
            },
            _ => Ok(()),
        };
        if agree(store.rename(from, to, flags), expected)?.is_none() || moved == displaced {
            return Ok(());
        }
        self.entries(from.0).remove(from.1);
        self.entries(to.0).extend(moved.map(|inode| (to.1.into(), inode)));
        match displaced {
            Some(other) if exchange => _ = self.entries(from.0).insert(from.1.into(), other),
            Some(other) => self.release(store, other, false)?,
            None => {}
        }
        Ok(())
    }

    fn edit(&mut self, file: &Index, act: impl FnOnce(u64, &mut File) -> Result) -> Result {
        self.pick(file, false).map_or(Ok(()), |inode| act(inode, self.0.get_mut(&inode).unwrap()))
    }

    /// Follows the loss of a name.
    fn release(&mut self, store: &mut Store, inode: u64, is_open: bool) -> Result {
        if self.names(inode) == 0 {
            self.0.remove(&inode);
        }
        if is_open { Ok(()) } else { store.forget(inode).map(drop) }
    }

    fn pick(&self, index: &Index, directory: bool) -> Option<u64> {
        let files = self.0.iter().filter(|(_, file)| file.entries.is_some() == directory);
        let inodes: Vec<_> = files.map(|(&inode, _)| inode).collect();
        (!inodes.is_empty()).then(|| *index.get(&inodes))
    }

    fn place<'a>(&self, (directory, name): &'a Name) -> (u64, &'a [u8]) {
        (self.pick(directory, true).unwrap(), name)
    }

    fn entries(&mut self, directory: u64) -> &mut BTreeMap<Vec<u8>, u64> {
        self.0.get_mut(&directory).unwrap().entries.as_mut().unwrap()
    }

    fn children(&self, inode: u64) -> impl Iterator<Item = u64> {
        self.0[&inode].entries.iter().flat_map(|entries| entries.values().copied())
    }

    fn holds(&self, outer: u64, inner: u64) -> bool {
        outer == inner || self.children(outer).any(|child| self.holds(child, inner))
    }

    fn names(&self, inode: u64) -> usize {
        self.0.keys().flat_map(|&any| self.children(any)).filter(|&child| child == inode).count()
    }

    fn links(&self, inode: u64) -> u32 {
        let is_directory = |inode: &u64| self.0[inode].entries.is_some();
        let subdirectories = self.children(inode).filter(is_directory).count();
        (if is_directory(&inode) { 2 + subdirectories } else { self.names(inode) }) as u32
    }

    fn vacancy(&mut self, directory: u64, name: &[u8]) -> Result {
        if self.entries(directory).contains_key(name) { Err(Errno::EXIST) } else { Ok(()) }
    }

    fn emptiness(&self, inode: u64) -> Result {
        if self.children(inode).next().is_some() { Err(Errno::NOTEMPTY) } else { Ok(()) }
    }
}

/// What the store gave, if it succeeded as the model did. A failure of the host's is passed on.
#[track_caller]
fn agree<T>(actual: Result<T>, expected: Result) -> Result<Option<T>> {
    if let Err(error @ (Errno::IO | Errno::NOSPC)) = actual {
        return Err(error);
    }
    assert_eq!(actual.as_ref().err(), expected.as_ref().err());
    Ok(actual.ok())
}

fn read_blocks(
    store: &mut Store,
    inode: u64,
    size: u64,
    sectors: u64,
) -> Result<BTreeMap<u64, Vec<u8>>> {
    let (mut blocks, mut offset, mut stored) = (BTreeMap::new(), 0, 0);
    while let Some(data) = store.next_data(inode, offset..size, 5 * BLOCK_SIZE)? {
        let mut bytes = vec![0; (data.end - data.start).next_multiple_of(BLOCK) as usize];
        assert_eq!(store.read(inode, data.start, &mut bytes)? as u64, data.end - data.start);
        let found = (data.start..).step_by(BLOCK_SIZE).zip(bytes.chunks(BLOCK_SIZE).map(Vec::from));
        blocks.extend(found.filter(|(_, block)| block[..] != [0; BLOCK_SIZE]));
        (offset, stored) = (data.end, stored + bytes.len() as u64);
    }
    assert!(sectors * 512 >= stored);
    Ok(blocks)
}
