//! Kills, power cuts and failures between commits.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use alloc::{format, vec};

use proptest::prelude::*;

use super::disk::{Disk, Event, KEY, seeded};
use super::model::{Model, Operation};
use super::{contents, make, script};
use crate::abi::Errno;
use crate::abi::fs::FileKind;
use crate::protected::vault::{CACHE_LIMIT, ROOT, Store, blank};
use crate::protected::{BLOCK, BLOCK_SIZE};

/// A disk whose store has never been committed since these operations, and each state on the way.
fn pending(seed: u8) -> (Disk, Vec<Model>) {
    let (disk, mut model) = (Disk::blank(), Model::new());
    disk.platter().random = seeded(seed);
    let (mut store, mut states) = (disk.open().unwrap(), vec![model.clone()]);
    for operation in script(seed, 60).iter().filter(|it| !matches!(it, Operation::Commit)) {
        model.perform(&mut store, operation).unwrap();
        states.push(model.clone());
    }
    (disk, states)
}

fn version(disk: &Disk) -> [u8; 2] {
    let bytes = &disk.platter().bytes;
    [bytes[8], bytes[BLOCK_SIZE + 8]]
}

/// A kill keeps every write but the last, which it may tear. A power cut keeps any of the sectors
/// that have been written since the last sync.
#[test]
fn a_kill_loses_nothing_that_returned_and_a_power_cut_nothing_synced() {
    let (disk, mut model) = (Disk::blank(), Model::new());
    let mut store = disk.open().unwrap();
    // Each state, with how many events had happened when it was reached, and whether it was synced.
    let mut states = vec![(0, model.clone(), true)];
    for operation in script(1, 150) {
        model.perform(&mut store, &operation).unwrap();
        let is_synced = matches!(operation, Operation::Commit);
        states.push((disk.platter().events.len(), model.clone(), is_synced));
    }
    let events = disk.platter().events.clone();
    assert!(states.iter().filter(|state| state.2).count() > 8 && events.len() > 200);

    let (mut durable, mut unsynced, mut chance) = (blank(), Vec::new(), seeded(2));
    for (index, event) in events.iter().enumerate() {
        unsynced.push(event.clone());
        let mut torn = unsynced.clone();
        if let Some(Event::Write(_, bytes)) = torn.last_mut() {
            bytes.truncate(chance.random_range(0..bytes.len().clamp(1, 400)));
        }
        let mut scattered =
            |odds| unsynced.iter().flat_map(sectors).filter(|_| chance.random_bool(odds)).collect();
        let returned = states.partition_point(|state| state.0 <= index) - 1;
        let synced = states[..=returned].iter().rposition(|state| state.2).unwrap();
        let cases = [
            (returned, unsynced.clone()),
            (returned, torn),
            (synced, scattered(0.5)),
            (synced, scattered(0.97)),
            (synced, vec![event.clone()]),
        ];
        for (oldest, kept) in cases {
            let mut bytes = durable.clone();
            kept.iter().for_each(|event| event.apply(&mut bytes));
            let found = contents(bytes).unwrap_or_else(|error| panic!("event {index}: {error:?}"));
            let allowed = &states[oldest..=returned + 1];
            assert!(allowed.iter().any(|state| state.1 == found), "event {index}");
        }
        if matches!(event, Event::Sync) {
            unsynced.drain(..).for_each(|event| event.apply(&mut durable));
        }
    }
}

fn sectors(event: &Event) -> Vec<Event> {
    let Event::Write(offset, bytes) = event else { return vec![event.clone()] };
    let (head, rest) = bytes.split_at(bytes.len().min(512 - *offset as usize % 512));
    let mut next = *offset;
    let write = |part: &[u8]| {
        next += part.len() as u64;
        Event::Write(next - part.len() as u64, part.into())
    };
    [head].into_iter().chain(rest.chunks(512)).map(write).collect()
}

#[test]
fn a_kill_during_a_replay_loses_nothing() {
    let (disk, states) = pending(6);
    let again = disk.copy();
    let mut bytes = disk.platter().bytes.clone();
    again.open().unwrap();
    let events = again.platter().events.clone();
    assert!(events.len() > 10);
    for event in events {
        event.apply(&mut bytes);
        assert_eq!(contents(bytes.clone()).ok().as_ref(), states.last());
    }
}

#[test]
fn a_replay_of_more_than_memory_holds_can_be_killed_and_needs_no_more_room() {
    let (disk, count) = (Disk::blank(), 3 * CACHE_LIMIT);
    let mut store = disk.open().unwrap();
    let contents = |number: usize| [number as u8].repeat(BLOCK_SIZE + 1);
    for number in 0..count {
        let name = format!("{number}");
        let file = make(&mut store, (ROOT, name.as_bytes()), FileKind::Regular).unwrap();
        store.write_all(file, 0, &contents(number)[number % 2..]).unwrap();
    }
    disk.fill();
    let (whole, killed) = (disk.copy(), disk.copy());
    assert!(whole.open().unwrap().inodes.len() <= CACHE_LIMIT);
    let events = &whole.platter().events;
    events[..events.len() / 2].iter().for_each(|event| event.apply(&mut killed.platter().bytes));

    let mut store = killed.open().unwrap();
    assert!(!store.has_changed());
    for number in 0..count {
        let file = store.lookup((ROOT, format!("{number}").as_bytes())).unwrap();
        let mut found = [0; 2 * BLOCK_SIZE];
        let length = store.read(file, 0, &mut found).unwrap();
        assert!(found[..length] == contents(number)[number % 2..]);
    }
}

#[test]
fn a_write_or_a_sync_that_fails_loses_nothing_that_returned() {
    let script = script(3, 40);
    for count in 0.. {
        let (disk, mut model) = (Disk::blank(), Model::new());
        let mut store = disk.open().unwrap();
        disk.platter().fails_after = Some(count);
        // The record of an operation that has failed may be stored all the same, until the next.
        let mut is_settled = true;
        for operation in &script {
            let before = model.clone();
            is_settled = model.perform(&mut store, operation).is_ok()
                && (is_settled || model != before)
                || is_settled && store.frozen;
            if is_settled {
                assert_eq!(Model::of(&mut disk.copy().open().unwrap()).as_ref(), Ok(&model));
            }
        }
        assert_eq!(Model::of(&mut store).unwrap(), model, "failure {count}");
        if disk.platter().fails_after.is_some() {
            return assert!(count > 20);
        }
    }
}

#[test]
fn a_reader_sees_the_journal_and_writes_nothing() {
    let (disk, states) = pending(6);
    let disk = disk.copy();
    let (mut store, recovered) = Store::open_to_read(Box::new(disk.clone()), &KEY).unwrap();
    assert_eq!((Model::of(&mut store).ok().as_ref(), recovered), (states.last(), Ok(())));
    assert_eq!(make(&mut store, (ROOT, b"new"), FileKind::Regular), Err(Errno::IO));
    assert!(disk.platter().events.is_empty());
}

#[test]
fn a_host_that_alters_the_journal_can_only_cut_it() {
    let ((disk, states), (other, _)) = (pending(6), pending(7));
    let (bytes, other) = (disk.platter().bytes.clone(), other.platter().bytes.clone());
    let mut reached = BTreeSet::new();
    for at in (2 * BLOCK_SIZE..bytes.len()).step_by(128).filter(|&at| bytes[at..][..8] != [0; 8]) {
        let (mut flipped, mut swapped, mut foreign) = (bytes.clone(), bytes.clone(), bytes.clone());
        flipped[at + at / 128 % 128] ^= 1;
        swapped[at - 128..at + 128].rotate_left(128);
        foreign[at..][..128].copy_from_slice(other.get(at..at + 128).unwrap_or(&[0; 128]));
        // Damage to a committed block is an error.
        for found in [flipped, swapped, foreign].into_iter().filter_map(|it| contents(it).ok()) {
            reached.insert(states.iter().position(|state| *state == found).unwrap());
        }
    }
    assert!(reached.len() > 15);
}

#[test]
fn a_journal_that_cannot_be_read_is_an_error_and_is_kept() {
    let (disk, states) = pending(6);
    let (count, mut refused) = (disk.platter().bytes.len() as u64 / BLOCK, 0);
    for address in 2..count {
        let disk = disk.copy();
        disk.platter().unreadable.insert(address);
        if disk.open().is_err() {
            refused += 1;
            let read = Store::open_to_read(Box::new(disk.clone()), &KEY);
            let found =
                read.and_then(|(mut store, recovered)| recovered.and(Model::of(&mut store)));
            assert!(found == Err(Errno::IO) || found.ok().as_ref() == states.last());
        }
        disk.platter().unreadable.clear();
        assert_eq!(Model::of(&mut disk.open().unwrap()).ok().as_ref(), states.last());
    }
    assert!(refused > 3);
}

#[test]
fn equal_records_are_never_stored_alike_even_after_a_rollback() {
    let (disk, mut seen) = (Disk::blank(), BTreeSet::new());
    let mut store = disk.open().unwrap();
    let (file, start) =
        (make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap(), store.journal);
    for _ in 0..3 {
        // As if the machine's memory had been put back too.
        store.journal = start;
        store.write_all(file, 0, b"same").unwrap();
        let Some(Event::Write(_, record)) = disk.platter().events.pop() else { panic!() };
        assert!(seen.insert(record[36..].to_vec()));
    }
}

#[test]
fn overwriting_without_a_sync_takes_bounded_room() {
    let disk = Disk::blank();
    let mut store = disk.open().unwrap();
    let file = make(&mut store, (ROOT, b"file"), FileKind::Regular).unwrap();
    // Unwritten blocks stand for written ones, and cost the test no cipher.
    for _ in 0..2200 {
        store.allocate(file, 0..64 * BLOCK).and_then(|_| store.resize(file, 0)).unwrap();
        disk.platter().events.clear();
        assert!(store.blocks.length() * BLOCK < 300 << 20);
    }
}

#[test]
fn a_store_takes_version_2_only_for_its_first_journaled_change() {
    let disk = Disk::blank();
    for name in 0..2 {
        let mut store = Store::open_for_batch(Box::new(disk.clone()), &KEY).unwrap();
        make(&mut store, (ROOT, format!("{name}").as_bytes()), FileKind::Regular).unwrap();
        store.commit().unwrap();
    }
    let mut store = disk.open().unwrap();
    assert_eq!(
        (store.list(ROOT).unwrap().len(), store.sync(), version(&disk)),
        (2, Ok(()), [1, 1])
    );
    store.remove((ROOT, b"0")).unwrap();
    assert_eq!(version(&disk), [2, 2]);

    // A batch takes in the journal, and leaves nothing of its own unless it commits.
    let mut store = Store::open_for_batch(Box::new(disk.clone()), &KEY).unwrap();
    store.remove((ROOT, b"1")).unwrap();
    store.abandon();
    let names = disk.open().unwrap().list(ROOT).unwrap();
    assert_eq!((names.len(), &names[0].name[..], version(&disk)), (1, &b"1"[..], [2, 2]));
}
