//! Whatever a vault's store holds, using it ends with a result or an error.
//!
//! An input is a list of changes to a real store. A host can make them to the ciphertext, and then the
//! store must give what it held or fail. That alone would test only the cipher, so they are also made
//! to the plaintext, which is then sealed again as if by someone who has the key. Or an input is
//! the records of a journal, which are sealed in the same way.
#![no_main]

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use aes_gcm::{AeadInPlace, Aes256Gcm, KeyInit};
use libos_base::abi::fs::{FileId, FileKind, Metadata, RenameFlags};
use libos_base::abi::time::Timespec;
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::protected::vault::{Host, Key, ROOT, Store, blank};
use libos_base::protected::{BLOCK_SIZE, ReadAt};
use sha2::{Digest, Sha256};

const KEY: Key = Key([1; 32]);
/// The only "random" byte here, so that every block has the same key.
const CHANCE: u8 = 0xa5;
const MAX_FILES: usize = 64;

/// Places in a head, and in a pointer.
const HEAD_TAG: Range<usize> = 44..60;
const HEAD_SEALED: Range<usize> = 60..388;
const HEAD_JOURNAL: usize = 340;
const POINTER_KEY: Range<usize> = 8..40;
const POINTER_TAG: Range<usize> = 40..56;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&mode, changes)) = input.split_first() else { return };
    let bytes = match mode % 8 {
        0 => tamper(changes),
        1 | 2 => forge_journal(changes),
        _ => forge(changes),
    };
    let Ok(mut store) = Store::open(Box::new(Disk::with(bytes)), &KEY) else { return };
    let seen = survey(&mut store);
    if mode % 8 == 0 {
        assert!(seen.iter().all(|fact| SAMPLE.facts.contains(fact)));
    }
    disturb(&mut store);
    let _ = store.commit();
    survey(&mut store);
});

/// An offset and a byte.
fn changes(input: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let changes = input.as_chunks().0.iter();
    changes.map(|&[a, b, c, byte]| (u32::from_le_bytes([a, b, c, 0]) as usize, byte))
}

fn tamper(input: &[u8]) -> Vec<u8> {
    let mut bytes = SAMPLE.stored.clone();
    for (offset, byte) in changes(input) {
        let (offset, other) = (offset % bytes.len(), usize::from(byte) * BLOCK_SIZE % bytes.len());
        match byte {
            0 => bytes.truncate(offset + 1),
            1..128 => bytes[offset] ^= byte,
            _ => (offset / BLOCK_SIZE * BLOCK_SIZE..bytes.len())
                .zip(other..bytes.len())
                .take(BLOCK_SIZE)
                .for_each(|(a, b)| bytes.swap(a, b)),
        }
    }
    bytes
}

fn forge(input: &[u8]) -> Vec<u8> {
    let (mut plain, mut bytes) = (SAMPLE.plain.clone(), SAMPLE.stored.clone());
    let (mut tags, mut changed) = (SAMPLE.tags.clone(), vec![false; SAMPLE.tags.len()]);
    for (choice, byte) in changes(input) {
        let offset = SAMPLE.targets[choice % SAMPLE.targets.len()];
        (plain[offset], changed[offset / BLOCK_SIZE]) = (byte, true);
    }
    // Each round brings the tags one level nearer to the head.
    for _ in 0..8 {
        for address in (2..tags.len()).filter(|&at| std::mem::take(&mut changed[at])) {
            let block = &mut bytes[address * BLOCK_SIZE..][..BLOCK_SIZE];
            block.copy_from_slice(&plain[address * BLOCK_SIZE..][..BLOCK_SIZE]);
            tags[address] = seal([CHANCE; 32], block);
        }
        for &at in &SAMPLE.pointers {
            let address = usize::from_le_bytes(*plain[at..].first_chunk().unwrap());
            let held = &mut plain[at..][POINTER_TAG];
            if let Some(tag) = tags.get(address).filter(|tag| *tag != held) {
                held.copy_from_slice(tag);
                changed[at / BLOCK_SIZE] = true;
            }
        }
    }
    bytes[HEAD_SEALED].copy_from_slice(&plain[HEAD_SEALED]);
    let tag = seal(head_key(), &mut bytes[HEAD_SEALED]);
    bytes[HEAD_TAG].copy_from_slice(&tag);
    let checksum = Sha256::digest(&bytes[..BLOCK_SIZE - 32]);
    bytes[BLOCK_SIZE - 32..BLOCK_SIZE].copy_from_slice(&checksum);
    bytes.copy_within(..BLOCK_SIZE, BLOCK_SIZE);
    bytes
}

/// Each record is a byte with its length, and its bytes. They fill at most the journal's first block.
fn forge_journal(mut input: &[u8]) -> Vec<u8> {
    let (mut journal, mut tag, salt) = (Vec::new(), [0; 16], [CHANCE; 16]);
    while let Some(&length) = input.split_off_first() {
        let mut record = input.split_off(..input.len().min(length.into())).unwrap().to_vec();
        record.resize(record.len() + 64, 0);
        let parts = [&[0, 0, 0, 1], &[CHANCE; 32][..], b"clathra vault record", &tag, &salt];
        tag = seal(Sha256::digest(parts.concat()).into(), &mut record);
        journal.extend([&(record.len() as u32).to_le_bytes()[..], &salt, &tag, &record].concat());
    }
    journal.resize(BLOCK_SIZE, 0);
    let address = usize::from_le_bytes(*SAMPLE.plain[HEAD_JOURNAL..].first_chunk().unwrap());
    let mut bytes = SAMPLE.stored.clone();
    bytes[address * BLOCK_SIZE..][..BLOCK_SIZE].copy_from_slice(&journal);
    bytes
}

/// Done to a ciphertext, it gives the plaintext.
fn seal(key: [u8; 32], bytes: &mut [u8]) -> [u8; 16] {
    let cipher = Aes256Gcm::new(&key.into());
    cipher.encrypt_in_place_detached(&[0; 12].into(), b"", bytes).unwrap().into()
}

fn head_key() -> [u8; 32] {
    Sha256::digest([&[0, 0, 0, 1], &KEY.0[..], b"clathra vault head", &[CHANCE; 32]].concat())
        .into()
}

struct Sample {
    stored: Vec<u8>,
    plain: Vec<u8>,
    tags: Vec<[u8; 16]>,
    /// The offsets of the pointers, and of the bytes that are worth changing.
    pointers: Vec<usize>,
    targets: Vec<usize>,
    facts: Vec<String>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let disk = Disk::with(blank());
    let mut store = Store::open(Box::new(disk.clone()), &KEY).unwrap();
    furnish(&mut store).unwrap();
    let stored = disk.0.lock().unwrap().clone();

    let (mut plain, mut tags) = (stored.clone(), vec![[0; 16]; 2]);
    plain[..2 * BLOCK_SIZE].fill(0);
    plain[HEAD_SEALED].copy_from_slice(&stored[HEAD_SEALED]);
    seal(head_key(), &mut plain[HEAD_SEALED]);
    for block in plain.chunks_mut(BLOCK_SIZE).skip(2) {
        seal([CHANCE; 32], block);
        tags.push(seal([CHANCE; 32], &mut block.to_vec()));
    }
    let is_pointer = |&at: &usize| at != HEAD_JOURNAL && plain[at..][POINTER_KEY] == [CHANCE; 32];
    let pointers: Vec<_> = (0..plain.len() - 64).step_by(4).filter(is_pointer).collect();
    let is_secret = |at| pointers.iter().any(|it| (it + 9..it + POINTER_TAG.end).contains(&at));
    let is_near_data = |at: usize| plain[at.saturating_sub(24)..=at].iter().any(|&byte| byte != 0);
    let address = |&at: &usize| usize::from_le_bytes(*plain[at..].first_chunk().unwrap());
    let used: BTreeSet<_> = pointers.iter().map(address).chain([0]).collect();
    let offsets = used.iter().flat_map(|address| address * BLOCK_SIZE..(address + 1) * BLOCK_SIZE);
    let targets = offsets.filter(|&at| is_near_data(at) && !is_secret(at)).collect();
    Sample { facts: survey(&mut store), stored, plain, tags, pointers, targets }
});

fn make(store: &mut Store, directory: u64, name: &str, kind: FileKind) -> Result<u64> {
    let target: &[u8] = if kind == FileKind::Symlink { b"target" } else { b"" };
    let inode = store.create(&Metadata::new(FileId::default(), kind, 0o644), target)?;
    store.link((directory, name.as_bytes()), inode).map(|()| inode)
}

fn annotate(store: &mut Store, inode: u64) -> Result<Vec<u8>> {
    let (name, value) = (b"user.note".into(), b"value".into());
    store.xattr(inode, Xattr::Set { name, value, must_be_new: false, must_exist: false })
}

fn furnish(store: &mut Store) -> Result {
    let inner = make(store, ROOT, "inner", FileKind::Directory)?;
    make(store, inner, "link", FileKind::Symlink)?;
    for (name, offset) in [("small", 0), ("sparse", 300_000), ("open", 5000), ("gone", 0)] {
        let file = make(store, ROOT, name, FileKind::Regular)?;
        store.write_all(file, offset, b"end").and_then(|()| store.write_all(file, 0, b"start"))?;
    }
    let small = store.lookup((ROOT, b"small"))?;
    store.allocate(small, 4096..20_000)?;
    store.link((inner, b"again"), small).and_then(|()| annotate(store, small))?;
    let gone = store.lookup((ROOT, b"gone"))?;
    store.remove((ROOT, b"gone")).and_then(|()| store.forget(gone))?;
    store.remove((ROOT, b"open")).and_then(|()| store.sync_and_shrink())
}

/// Each directory, name and inode that can be reached, outer first.
fn names(store: &mut Store) -> Vec<(u64, Vec<u8>, u64)> {
    let (mut names, mut next) = (vec![(ROOT, Vec::new(), ROOT)], 0);
    while let Some(&(_, _, inode)) = names.get(next).filter(|_| names.len() < MAX_FILES) {
        let entries = store.list(inode).unwrap_or_default().into_iter();
        names.extend(entries.map(|entry| (inode, entry.name, entry.inode)).take(MAX_FILES));
        next += 1;
    }
    names
}

/// All that can be read.
fn survey(store: &mut Store) -> Vec<String> {
    let mut facts = Vec::new();
    for (directory, name, inode) in names(store) {
        let mut note = |fact: Result<String>| facts.extend(fact.map(|it| format!("{name:?} {it}")));
        note(store.lookup((directory, &name)).map(|found| found.to_string()));
        note(store.metadata(inode).map(|file| format!("{file:?}")));
        note(store.read_link(inode).map(|target| format!("{target:?}")));
        note(store.xattr(inode, Xattr::List).map(|list| format!("{list:?}")));
        let (mut offset, mut bytes) = (0, [0; 2 * BLOCK_SIZE]);
        for _ in 0..4 {
            let Ok(Some(data)) = store.next_data(inode, offset..u64::MAX, bytes.len()) else {
                break;
            };
            let read = store.read(inode, data.start, &mut bytes);
            note(read.map(|count| format!("{data:?} {count} {:?}", &bytes[..count.min(8)])));
            offset = data.end;
        }
    }
    facts
}

/// Tries each kind of change, whatever becomes of the one before.
fn disturb(store: &mut Store) {
    for (directory, name, inode) in names(store).into_iter().rev() {
        if store.metadata(inode).is_ok_and(|file| file.kind == FileKind::Regular) {
            let _ = store.write_all(inode, 4000, &[1; BLOCK_SIZE + 200]);
            let _ = store.allocate(inode, 12_288..40_000);
            let _ = store.punch(inode, 100..280_000);
            let _ = store.resize(inode, 290_001);
            let _ = store.link((ROOT, b"more"), inode);
        }
        let _ = annotate(store, inode);
        let _ = make(store, directory, "new", FileKind::Regular);
        let _ = store.rename((directory, &name), (directory, b"new"), RenameFlags::empty());
        let _ = store.remove((directory, b"new")).and_then(|()| store.forget(inode));
    }
}

#[derive(Clone)]
struct Disk(Arc<Mutex<Vec<u8>>>);

impl Disk {
    fn with(bytes: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(bytes)))
    }
}

impl ReadAt for Disk {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        self.0.lock().unwrap().read_exact_at(into, offset)
    }
}

impl Host for Disk {
    fn length(&self) -> Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn write_all_at(&mut self, new: &[u8], offset: u64) -> Result {
        let (mut bytes, end) = (self.0.lock().unwrap(), offset as usize + new.len());
        let length = bytes.len().max(end);
        bytes.resize(length, 0);
        bytes[offset as usize..end].copy_from_slice(new);
        Ok(())
    }

    fn sync(&mut self) -> Result {
        Ok(())
    }

    fn reserve(&mut self, _: Range<u64>) -> Result {
        Err(Errno::OPNOTSUPP)
    }

    fn discard(&mut self, _: Range<u64>) -> Result {
        Err(Errno::OPNOTSUPP)
    }

    fn shorten(&mut self, length: u64) -> Result {
        self.0.lock().unwrap().truncate(length as usize);
        Ok(())
    }

    fn random(&mut self, into: &mut [u8]) {
        into.fill(CHANCE);
    }

    fn now(&self) -> Timespec {
        Timespec::default()
    }
}
