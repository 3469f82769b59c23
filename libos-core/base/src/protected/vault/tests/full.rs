//! A host that runs out of storage.

use alloc::format;
use alloc::vec::Vec;

use proptest::prelude::*;

use super::disk::{Disk, seeded};
use super::model::{Model, Operation};
use super::{allocate, make, remove_all, script};
use crate::abi::Errno;
use crate::abi::fs::{FileKind, RenameFlags};
use crate::protected::vault::{ROOT, Store};
use crate::protected::{BLOCK, BLOCK_SIZE};

/// Writes a new file until the host is full, and returns it.
fn fill(store: &mut Store) -> u64 {
    let file = make(store, (ROOT, b"filler"), FileKind::Regular).unwrap();
    let mut writes = (0..).map(|count| store.write(file, count * BLOCK, &[1; BLOCK_SIZE]));
    assert_eq!(writes.find_map(Result::err), Some(Errno::NOSPC));
    file
}

/// What a commit takes is never more than has been counted for it.
#[test]
fn a_commit_needs_no_storage_that_has_not_been_set_aside() {
    for seed in 0..24 {
        let (disk, mut model) = (Disk::blank(), Model::new());
        let mut store = disk.open().unwrap();
        for operation in script(seed, 200) {
            let is_commit = matches!(operation, Operation::Commit);
            if is_commit && store.has_changed() {
                let (counted, spare) = (store.commit_cost(), store.blocks.space.spare());
                store.write_tree().unwrap();
                assert!(counted <= spare && spare < store.blocks.space.spare() + counted);
            }
            model.perform(&mut store, &operation).unwrap();
        }
    }
}

#[test]
fn all_that_was_accepted_outlasts_a_kill_on_a_disk_that_stays_full() {
    let mut refusals = 0;
    for seed in 0..12 {
        let (mut disk, mut model, mut chance) = (Disk::blank(), Model::new(), seeded(seed));
        disk.platter().reserves = seed % 3 != 0;
        disk.platter().capacity = 170 + 5 * usize::from(seed);
        let mut store = disk.open().unwrap();
        for operation in script(seed, 400) {
            let outcome = model.perform(&mut store, &operation);
            if matches!(operation, Operation::Remove(..) | Operation::Punch(..) | Operation::Commit)
            {
                assert_eq!(outcome, Ok(()));
            }
            refusals += u32::from(outcome == Err(Errno::NOSPC));
            if chance.random_ratio(1, 25) {
                disk = disk.copy();
                disk.fill();
                store = disk.open().unwrap();
                assert_eq!((Model::of(&mut store).as_ref(), store.commit()), (Ok(&model), Ok(())));
            }
        }
        remove_all(&mut store, ROOT).and_then(|()| store.commit()).unwrap();
    }
    assert!(refusals > 100);
}

#[test]
fn a_store_that_has_filled_its_host_can_be_emptied_and_gives_the_room_back() {
    let disk = Disk::blank();
    for _ in 0..2 {
        disk.platter().capacity = 1200;
        let mut store = disk.open().unwrap();
        let file = fill(&mut store);
        assert!(store.metadata(file).unwrap().size > 1000 * BLOCK);
        disk.fill();
        let mut store = disk.open().unwrap();
        remove_all(&mut store, ROOT).and_then(|()| store.sync_and_shrink()).unwrap();
        assert!(disk.platter().backed.len() < 300);
    }
}

#[test]
fn many_files_can_be_renamed_and_removed_on_a_full_disk_past_its_holes() {
    let disk = Disk::blank();
    disk.platter().capacity = 3000;
    let mut store = disk.open().unwrap();
    let large = make(&mut store, (ROOT, b"large"), FileKind::Regular).unwrap();
    allocate(&mut store, large, 0..1000 * BLOCK).unwrap();
    let names: Vec<_> = (0..1500).map(|number| format!("{number}")).collect();
    for name in &names {
        let file = make(&mut store, (ROOT, name.as_bytes()), FileKind::Regular).unwrap();
        store.write_all(file, 0, b"small").unwrap();
    }
    store.commit().and_then(|()| store.resize(large, 0)).unwrap();
    store.sync_and_shrink().unwrap();
    disk.fill();

    let mut store = disk.open().unwrap();
    for pair in names.windows(2) {
        let [from, to] = [0, 1].map(|at| (ROOT, pair[at].as_bytes()));
        store.rename(from, to, RenameFlags::EXCHANGE).unwrap();
    }
    remove_all(&mut store, ROOT).unwrap();
    assert_eq!(Model::of(&mut disk.open().unwrap()), Ok(Model::new()));
}

#[test]
fn what_is_allocated_can_be_written_again_and_again_on_a_full_disk() {
    let disk = Disk::blank();
    disk.platter().capacity = 800;
    let mut store = disk.open().unwrap();
    let file = make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap();
    allocate(&mut store, file, 0..300 * BLOCK).unwrap();
    let allocated = store.metadata(file).unwrap();
    assert_eq!((allocated.size, allocated.blocks * 512), (0, 300 * BLOCK));
    fill(&mut store);
    assert_eq!(allocate(&mut store, file, 0..400 * BLOCK), Err(Errno::NOSPC));

    for (byte, length) in [(1, 1000), (2, 40 * BLOCK_SIZE), (3, BLOCK_SIZE)] {
        disk.fill();
        let (mut store, mut bytes) = (disk.open().unwrap(), [byte].repeat(300 * BLOCK_SIZE));
        for (part, offset) in bytes.chunks(length).zip((0..).step_by(length)) {
            store.write_all(file, offset, part).unwrap();
        }
        bytes.fill(0);
        assert_eq!(disk.open().unwrap().read(file, 0, &mut bytes), Ok(300 * BLOCK_SIZE));
        assert!(bytes.iter().all(|&found| found == byte));
    }
}

/// As a sparse copy does, or a file system that never writes in place.
#[test]
fn a_host_that_goes_back_on_its_storage_loses_nothing() {
    let disk = Disk::blank();
    let mut store = disk.open().unwrap();
    let file = make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap();
    store.write_all(file, 0, b"kept").unwrap();
    let bytes = disk.platter().bytes.clone();
    let is_written = |at: &u64| bytes[*at as usize * BLOCK_SIZE..][..64] != [0; 64];
    disk.platter().backed.retain(is_written);
    disk.fill();
    assert_eq!((store.commit(), store.sync()), (Err(Errno::NOSPC), Ok(())));

    let (mut store, mut found) = (disk.open().unwrap(), [0; 4]);
    assert_eq!((store.read(file, 0, &mut found), &found), (Ok(4), b"kept"));
    assert_eq!(store.write(file, 0, b"lost"), Err(Errno::NOSPC));
    disk.platter().capacity = usize::MAX;
    assert_eq!(store.write(file, 0, b"more"), Ok(4));
}
