//! Files in flight: sent by `SCM_RIGHTS`, and not yet received.
//!
//! A socket may be in flight to itself, or around a longer cycle, and would then never be closed.
//! So whenever a Unix socket closes, those that nobody could ever receive are found and closed too.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;

use crate::abi::net::Family;
use crate::abi::{Errno, Result};
use crate::fs::{Descriptor, File};
use crate::net::Socket;
use crate::sync::{Mutex, MutexGuard};

/// `SCM_MAX_FD`: the most files in one message.
pub const MAX_FILES: usize = 253;
/// The most in flight in one sandbox.
const MAX_IN_FLIGHT: usize = 1 << 14;

#[derive(Default)]
pub struct Flight(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    total: usize,
    /// Each Unix socket in flight, by its address, and how many times it is.
    sockets: BTreeMap<usize, (Weak<File>, usize)>,
    /// Closing a socket drops the `SCM_RIGHTS` messages in it. They are dropped in turn, as a chain
    /// of any length would otherwise overflow the stack.
    dead: Vec<Descriptor>,
    is_dropping: bool,
}

/// The files of one message.
pub struct ScmRights {
    flight: Arc<Flight>,
    files: Vec<Descriptor>,
}

fn key(file: &Arc<File>) -> usize {
    Arc::as_ptr(file).addr()
}

fn unix_socket(file: &File) -> Option<&Socket> {
    file.downcast::<Socket>().filter(|socket| socket.family == Family::UNIX)
}

impl ScmRights {
    pub fn new(flight: &Arc<Flight>, files: Vec<Arc<File>>) -> Result<Arc<Self>> {
        let is_full = |ledger: &Ledger| ledger.total + files.len() > MAX_IN_FLIGHT;
        if is_full(&flight.0.lock()) {
            flight.collect();
        }
        let mut ledger = flight.0.lock();
        if is_full(&ledger) {
            return Err(Errno::TOOMANYREFS);
        }
        ledger.total += files.len();
        for file in files.iter().filter(|file| unix_socket(file).is_some()) {
            ledger.sockets.entry(key(file)).or_insert_with(|| (Arc::downgrade(file), 0)).1 += 1;
        }
        let files = files.into_iter().map(|file| Descriptor::new(file, false)).collect();
        Ok(Arc::new(Self { flight: flight.clone(), files }))
    }

    /// For one who looks while no guest runs.
    pub fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.files.iter().map(|entry| &entry.file)
    }

    /// The files. None comes within a guest's reach during a collection.
    pub fn open(&self) -> Vec<Arc<File>> {
        let _ledger = self.flight.0.lock();
        self.files.iter().map(|entry| entry.file.clone()).collect()
    }
}

impl Drop for ScmRights {
    fn drop(&mut self) {
        let mut ledger = self.flight.0.lock();
        ledger.total -= self.files.len();
        for entry in &self.files {
            let key = key(&entry.file);
            match ledger.sockets.get_mut(&key) {
                Some((_, 1)) => drop(ledger.sockets.remove(&key)),
                Some((_, count)) => *count -= 1,
                None => {}
            }
        }
        ledger.dead.append(&mut self.files);
        if !mem::replace(&mut ledger.is_dropping, true) {
            while let Some(file) = ledger.dead.pop() {
                MutexGuard::unlocked(&mut ledger, || drop(file));
            }
            ledger.dead.shrink_to_fit();
            ledger.is_dropping = false;
        }
    }
}

/// A socket that only `SCM_RIGHTS` messages refer to.
struct Suspect {
    /// How many of those `SCM_RIGHTS` messages are not in another suspect.
    outside: usize,
    /// The sockets in the `SCM_RIGHTS` messages that wait in this one.
    holds: Vec<usize>,
}

impl Flight {
    /// Closes the sockets that are in flight only to each other.
    pub fn collect(&self) {
        let ledger = self.0.lock();
        if ledger.sockets.is_empty() || ledger.is_dropping {
            return;
        }
        let unheld = ledger.sockets.values().filter(|(file, count)| file.strong_count() == *count);
        let files: Vec<_> =
            unheld.filter_map(|(file, count)| Some((file.upgrade()?, *count))).collect();
        let mut suspects = BTreeMap::new();
        for (file, outside) in &files {
            let mut holds = Vec::new();
            if let Some(socket) = unix_socket(file) {
                socket.protocol.visit_scm_rights(&mut |scm_rights| {
                    holds.extend(scm_rights.files.iter().map(|entry| key(&entry.file)));
                });
            }
            suspects.insert(key(file), Suspect { outside: *outside, holds });
        }
        drop(ledger);

        acquit(&mut suspects);
        let garbage = files.iter().filter(|(file, _)| suspects.contains_key(&key(file)));
        for socket in garbage.filter_map(|(file, _)| unix_socket(file)) {
            socket.protocol.release(socket);
        }
    }
}

/// Removes each suspect that could still be received, at once or by way of others.
fn acquit(suspects: &mut BTreeMap<usize, Suspect>) {
    let held: Vec<_> = suspects.values().flat_map(|suspect| &suspect.holds).copied().collect();
    for key in held {
        suspects
            .entry(key)
            .and_modify(|suspect| suspect.outside = suspect.outside.saturating_sub(1));
    }
    let mut reachable: Vec<_> =
        suspects.iter().filter(|(_, suspect)| suspect.outside > 0).map(|(&key, _)| key).collect();
    while let Some(key) = reachable.pop() {
        reachable.extend(suspects.remove(&key).into_iter().flat_map(|suspect| suspect.holds));
    }
}
