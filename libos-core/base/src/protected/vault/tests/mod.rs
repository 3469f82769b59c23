//! The store against a model, and against hosts that crash, fail, fill up and tamper.

mod disk;
mod full;
mod journal;
mod model;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::disk::{Disk, seeded};
use self::model::{Model, Operation, operations};
use super::{Edition, EntryName, Key, Keyring, ROOT, Store, WRONG_KEY, blank};
use crate::abi::fs::{FileId, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, UNKNOWN_VERSION, sha256};

fn make(store: &mut Store, place: EntryName<'_>, kind: FileKind) -> Result<u64> {
    let inode = store.create(&Metadata::new(FileId::default(), kind, 0o644), b"")?;
    store.link(place, inode).map(|()| inode).inspect_err(|_| _ = store.forget(inode))
}

fn allocate(store: &mut Store, inode: u64, mut range: Range<u64>) -> Result {
    while !range.is_empty() {
        range.start = store.allocate(inode, range.clone())?;
    }
    Ok(())
}

fn remove_all(store: &mut Store, directory: u64) -> Result {
    for entry in store.list(directory)? {
        if entry.kind == FileKind::Directory {
            remove_all(store, entry.inode)?;
        }
        store.remove((directory, &entry.name))?;
        store.forget(entry.inode)?;
    }
    Ok(())
}

/// A run of operations that depends on the seed alone, and that ends with a commit.
fn script(seed: u8, length: usize) -> Vec<Operation> {
    let mut runner = TestRunner::new_with_rng(Config::default(), seeded(seed));
    let mut script = operations(length..length + 1).new_tree(&mut runner).unwrap().current();
    script.push(Operation::Commit);
    script
}

/// The bytes of a store that has been through a script, and what it then holds.
fn used_store(seed: u8) -> (Vec<u8>, Model) {
    let (disk, mut model) = (Disk::blank(), Model::new());
    let mut store = disk.open().unwrap();
    // Every block that is in use is to be one that gets read.
    let mut script = script(seed, 40);
    script.retain(|step| !matches!(step, Operation::Allocate(..)));
    script.iter().for_each(|step| model.perform(&mut store, step).unwrap());
    (disk.platter().bytes.clone(), model)
}

fn contents(bytes: Vec<u8>) -> Result<Model> {
    Model::of(&mut Disk::with(bytes).open()?)
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_store_agrees_with_the_model(sessions in prop::collection::vec(operations(0..60), 1..4)) {
        let (disk, mut model) = (Disk::blank(), Model::new());
        for session in sessions {
            let mut store = disk.open().unwrap();
            prop_assert_eq!(&Model::of(&mut store).unwrap(), &model);
            session.iter().for_each(|operation| model.perform(&mut store, operation).unwrap());
            prop_assert_eq!(&Model::of(&mut store).unwrap(), &model);
        }

        // No block has leaked, although each session ended as if by a kill.
        let mut store = disk.open().unwrap();
        remove_all(&mut store, ROOT).and_then(|()| store.commit()).unwrap();
        store.table.resize(&mut store.blocks, 0).unwrap();
        prop_assert_eq!(store.blocks.space.live_blocks(), 2);
    }
}

#[test]
fn a_changed_moved_or_stale_block_is_an_error_unless_it_is_unused() {
    let ((bytes, model), (stale, _)) = (used_store(4), used_store(5));
    let (count, mut noticed) = (bytes.len() / BLOCK_SIZE, 0);
    let in_use = Disk::with(bytes.clone()).open().unwrap().blocks.space.live_blocks();
    for address in 2..count {
        let (this, next) = (address * BLOCK_SIZE, (2 + (address - 1) % (count - 2)) * BLOCK_SIZE);
        let (mut flipped, mut moved, mut foreign) = (bytes.clone(), bytes.clone(), bytes.clone());
        flipped[this + address * 97 % BLOCK_SIZE] ^= 1;
        moved.copy_within(next..next + BLOCK_SIZE, this);
        let other =
            stale.get(this..this + BLOCK_SIZE).filter(|it| **it != bytes[this..][..BLOCK_SIZE]);
        foreign[this..][..BLOCK_SIZE].copy_from_slice(other.unwrap_or(&[0; BLOCK_SIZE]));
        let verdicts = [flipped, moved, foreign].map(|bytes| contents(bytes).map(|it| it == model));
        assert!(verdicts == [Ok(true); 3] || verdicts == [Err(Errno::IO); 3], "block {address}");
        noticed += u32::from(verdicts[0].is_err());
    }
    // All but the heads, and the blocks of files that were open with no name.
    assert!(noticed > 10 && noticed + 2 >= in_use);
}

#[test]
fn a_cut_store_is_an_error() {
    let (bytes, _) = used_store(4);
    let end = bytes.len();
    for length in (0..end).step_by(BLOCK_SIZE).chain([1, end - 1]) {
        assert_eq!(contents(bytes[..length].into()), Err(Errno::IO), "length {length}");
    }
}

#[test]
fn damage_to_one_head_does_not_roll_back_and_to_both_is_an_error() {
    let (bytes, model) = used_store(4);
    for at in [0, 8, 12, 50, 100, 2000, BLOCK_SIZE - 1] {
        for (copies, expected) in [(0..1, Ok(true)), (1..2, Ok(true)), (0..2, Err(Errno::IO))] {
            let mut bytes = bytes.clone();
            copies.for_each(|copy| bytes[copy * BLOCK_SIZE + at] ^= 2);
            assert_eq!(contents(bytes).map(|found| found == model), expected);
        }
    }
}

#[test]
fn another_key_is_the_wrong_key_even_for_an_empty_store() {
    let disk = Disk::blank();
    disk.open().unwrap();
    assert_eq!(Store::open(Box::new(disk), &Key([8; 32])).err(), Some(WRONG_KEY));
}

#[test]
fn a_store_moves_on_to_the_latest_key_before_its_next_change() {
    struct UpTo(u8);
    impl Keyring for UpTo {
        fn edition(&self) -> Edition {
            [self.0; 32]
        }

        fn key(&self, edition: &Edition) -> Result<Key> {
            (edition[0] <= self.0).then_some(Key(*edition)).ok_or(WRONG_KEY)
        }
    }

    let disk = Disk::blank();
    let open = |latest| Store::open(Box::new(disk.clone()), &UpTo(latest));
    open(1).unwrap();
    let mut store = open(2).unwrap();
    make(&mut store, (ROOT, b"new"), FileKind::Regular).unwrap();
    assert_eq!((open(1).err(), open(3).err()), (Some(WRONG_KEY), None));
}

#[test]
fn a_later_version_is_refused_even_beside_a_head_that_could_be_read() {
    let (mut bytes, _) = used_store(4);
    bytes[8] = 3;
    let checksum = sha256(&[&bytes[..BLOCK_SIZE - 32]]);
    bytes[BLOCK_SIZE - 32..BLOCK_SIZE].copy_from_slice(&checksum);
    assert_eq!(contents(bytes), Err(UNKNOWN_VERSION));
}

#[test]
fn equal_blocks_are_never_stored_alike_even_after_a_rollback() {
    let (disk, mut seen) = (Disk::blank(), BTreeSet::new());
    for _ in 0..3 {
        disk.platter().bytes = blank();
        let mut store = disk.open().unwrap();
        let file = make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap();
        store.write_all(file, 0, &[0; 4 * BLOCK_SIZE]).and_then(|()| store.commit()).unwrap();
        let bytes = disk.platter().bytes.clone();
        let mut written = bytes.chunks(BLOCK_SIZE).skip(1).filter(|it| **it != [0; BLOCK_SIZE]);
        assert!(written.all(|block| seen.insert(block[44..76].to_vec())));
    }
}

#[test]
fn a_damaged_file_can_be_removed_and_spares_the_others() {
    let disk = Disk::blank();
    let mut store = disk.open().unwrap();
    let [bad, good] = [&b"bad"[..], b"good"].map(|name| {
        let file = make(&mut store, (ROOT, name), FileKind::Regular).unwrap();
        store.write_all(file, 0, &[1; 3 * BLOCK_SIZE]).map(|()| file).unwrap()
    });
    store.commit().unwrap();
    let root = store.inode(bad).unwrap().0.contents.addresses()[0];
    disk.platter().bytes[(root * BLOCK) as usize] ^= 1;

    let mut store = disk.open().unwrap();
    assert_eq!(store.read(bad, 0, &mut [0; 9]), Err(Errno::IO));
    assert_eq!(store.read(good, 0, &mut [0; 9]), Ok(9));
    remove_all(&mut store, ROOT).and_then(|()| store.commit()).unwrap();
    assert_eq!(Model::of(&mut disk.open().unwrap()), Ok(Model::new()));
}

#[test]
fn more_files_than_the_cache_holds_are_all_kept() {
    let (disk, count) = (Disk::blank(), 8 * super::CACHE_LIMIT);
    let mut store = disk.open().unwrap();
    for number in 0..count {
        make(&mut store, (ROOT, alloc::format!("{number}").as_bytes()), FileKind::Fifo).unwrap();
        assert!(store.inodes.len() <= 5 * super::CACHE_LIMIT);
    }
    let mut store = disk.open().unwrap();
    let names = store.list(ROOT).unwrap();
    assert_eq!(names.len(), count);
    assert!(names.iter().all(|entry| store.lookup((ROOT, &entry.name)) == Ok(entry.inode)));
}
