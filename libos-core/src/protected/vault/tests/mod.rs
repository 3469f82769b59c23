//! The store against a model, and against hosts that crash, fail, fill up and tamper.

mod disk;
mod model;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::disk::{Disk, Event, seeded};
use self::model::{Model, Operation, operations};
use super::{Edition, Key, Keyring, Place, ROOT, Store, WRONG_KEY, blank};
use crate::abi::fs::{FileId, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, UNKNOWN_VERSION, sha256};

fn make(store: &mut Store, place: Place<'_>, kind: FileKind) -> Result<u64> {
    let inode = store.create(&Metadata::new(FileId::default(), kind, 0o644), b"")?;
    store.link(place, inode).map(|()| inode).inspect_err(|_| _ = store.forget(inode))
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
    script(seed, 40).iter().for_each(|step| model.perform(&mut store, step).unwrap());
    (disk.platter().bytes.clone(), model)
}

fn contents(bytes: Vec<u8>) -> Result<Model> {
    Model::of(&mut Disk::with(bytes).open()?)
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_store_agrees_with_the_model(sessions in prop::collection::vec(operations(0..60), 1..4)) {
        let (disk, mut committed) = (Disk::blank(), Model::new());
        for session in sessions {
            let (mut store, mut model) = (disk.open().unwrap(), committed.clone());
            prop_assert_eq!(&Model::of(&mut store).unwrap(), &model);
            for operation in &session {
                model.perform(&mut store, operation).unwrap();
                if matches!(operation, Operation::Commit) {
                    committed = model.clone();
                }
            }
            prop_assert_eq!(Model::of(&mut store).unwrap(), model);
        }

        // No block has leaked, although each session ended as if by a kill.
        let mut store = disk.open().unwrap();
        remove_all(&mut store, ROOT).and_then(|()| store.commit()).unwrap();
        store.table.resize(&mut store.blocks, 0).unwrap();
        prop_assert_eq!(store.blocks.space.live_blocks(), 2);
    }
}

/// A host may stop in the middle of any write, and of the writes since its last sync it may have kept
/// any. What is left is the last commit that had returned, or else the one that was under way.
#[test]
fn storage_cut_off_after_each_write_loses_nothing_synced() {
    let (disk, mut model) = (Disk::blank(), Model::new());
    let mut store = disk.open().unwrap();
    // Each state, with how many events had happened when its commit returned.
    let mut commits = vec![(0, model.clone())];
    for operation in script(1, 90) {
        model.perform(&mut store, &operation).unwrap();
        if matches!(operation, Operation::Commit) {
            commits.push((disk.platter().events.len(), model.clone()));
        }
    }
    let events = disk.platter().events.clone();
    assert!(commits.len() > 8 && events.len() > 100);

    let (mut durable, mut unsynced, mut chance) = (blank(), Vec::new(), seeded(2));
    for (index, event) in events.iter().enumerate() {
        unsynced.push(event.clone());
        let mut torn = unsynced.clone();
        if let Some(Event::Write(_, bytes)) = torn.last_mut() {
            bytes.truncate(chance.random_range(0..bytes.len().min(400)));
        }
        let scattered = unsynced.iter().filter(|_| chance.random()).cloned().collect();
        let synced = commits.partition_point(|(events, _)| *events <= index + 1) - 1;
        for kept in [unsynced.clone(), torn, scattered, vec![event.clone()]] {
            let mut bytes = durable.clone();
            kept.iter().for_each(|event| event.apply(&mut bytes));
            let found = contents(bytes).unwrap_or_else(|error| panic!("event {index}: {error:?}"));
            let mut allowed = commits[synced..].iter().take(2);
            assert!(allowed.any(|(_, model)| *model == found), "event {index}");
        }
        if matches!(event, Event::Sync) {
            unsynced.drain(..).for_each(|event| event.apply(&mut durable));
        }
    }
}

#[test]
fn a_write_or_a_sync_that_fails_corrupts_nothing() {
    let script = script(3, 30);
    for count in 0.. {
        let (disk, mut model) = (Disk::blank(), Model::new());
        let (mut store, mut possible) = (disk.open().unwrap(), vec![model.clone()]);
        disk.platter().fails_after = Some(count);
        for operation in &script {
            match (operation, model.perform(&mut store, operation)) {
                (Operation::Commit, Ok(())) => possible = vec![model.clone()],
                (Operation::Commit, Err(_)) => possible.push(model.clone()),
                _ => {}
            }
        }
        assert_eq!(Model::of(&mut store).unwrap(), model, "failure {count}");
        let bytes = disk.platter().bytes.clone();
        assert!(possible.contains(&contents(bytes).unwrap()), "failure {count}");
        if disk.platter().fails_after.is_some() {
            return assert!(count > 20);
        }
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
    let end = Disk::with(bytes.clone()).open().unwrap().blocks.space.end() as usize * BLOCK_SIZE;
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
fn a_store_moves_on_to_the_latest_key_at_its_next_commit() {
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
    store.commit().unwrap();
    assert_eq!((open(1).err(), open(3).err()), (Some(WRONG_KEY), None));
}

#[test]
fn a_later_version_is_refused_even_beside_a_head_that_could_be_read() {
    let (mut bytes, _) = used_store(4);
    bytes[8] = 2;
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
        assert!(bytes.chunks(BLOCK_SIZE).skip(1).all(|block| seen.insert(block[44..76].to_vec())));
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
fn a_store_that_has_filled_its_host_can_be_emptied_and_gives_the_room_back() {
    let disk = Disk::blank();
    disk.platter().capacity = 1200;
    let mut store = disk.open().unwrap();
    for _ in 0..2 {
        let file = make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap();
        let mut writes = (0..).map(|count| store.write(file, count * BLOCK, &[1; BLOCK_SIZE]));
        assert_eq!(writes.find_map(Result::err), Some(Errno::NOSPC));
        assert!(store.metadata(file).unwrap().size > 500 * BLOCK);
        // Something else takes what little is left.
        let backed = disk.platter().backed.len();
        disk.platter().capacity = backed;
        store.commit().unwrap();
        remove_all(&mut store, ROOT).and_then(|()| store.commit()).unwrap();
        assert!(disk.platter().backed.len() < backed - 400);
        disk.platter().capacity = 1200;
    }
}

#[test]
fn more_files_than_the_cache_holds_are_all_kept() {
    let (disk, count) = (Disk::blank(), 2 * super::CACHE_LIMIT);
    let mut store = disk.open().unwrap();
    for number in 0..count {
        make(&mut store, (ROOT, alloc::format!("{number}").as_bytes()), FileKind::Fifo).unwrap();
        assert!(store.inodes.len() <= super::CACHE_LIMIT);
    }
    store.commit().unwrap();
    let mut store = disk.open().unwrap();
    let names = store.list(ROOT).unwrap();
    assert_eq!(names.len(), count);
    assert!(names.iter().all(|entry| store.lookup((ROOT, &entry.name)) == Ok(entry.inode)));
}
