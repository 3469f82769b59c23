//! Garbage collection of files in flight, like Linux's `net/unix/garbage.c`. Those have been sent
//! by `SCM_RIGHTS`, and not yet received.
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
pub struct InFlight {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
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
    in_flight: Arc<InFlight>,
    files: Vec<Descriptor>,
}

fn key(file: &Arc<File>) -> usize {
    Arc::as_ptr(file).addr()
}

fn unix_socket(file: &File) -> Option<&Socket> {
    file.downcast::<Socket>().filter(|socket| socket.family == Family::UNIX)
}

impl ScmRights {
    pub fn new(in_flight: &Arc<InFlight>, files: Vec<Arc<File>>) -> Result<Arc<Self>> {
        let is_full = |state: &State| state.total + files.len() > MAX_IN_FLIGHT;
        if is_full(&in_flight.state.lock()) {
            in_flight.collect();
        }
        let mut state = in_flight.state.lock();
        if is_full(&state) {
            return Err(Errno::TOOMANYREFS);
        }
        state.total += files.len();
        for file in files.iter().filter(|file| unix_socket(file).is_some()) {
            state.sockets.entry(key(file)).or_insert_with(|| (Arc::downgrade(file), 0)).1 += 1;
        }
        let files = files.into_iter().map(|file| Descriptor::new(file, false)).collect();
        Ok(Arc::new(Self { in_flight: in_flight.clone(), files }))
    }

    /// For a checkpoint, while no guest runs.
    pub fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.files.iter().map(|entry| &entry.file)
    }

    /// The files. None comes within a guest's reach during a collection.
    pub fn open(&self) -> Vec<Arc<File>> {
        let _state = self.in_flight.state.lock();
        self.files.iter().map(|entry| entry.file.clone()).collect()
    }
}

impl Drop for ScmRights {
    fn drop(&mut self) {
        let mut state = self.in_flight.state.lock();
        state.total -= self.files.len();
        for entry in &self.files {
            let key = key(&entry.file);
            match state.sockets.get_mut(&key) {
                Some((_, 1)) => drop(state.sockets.remove(&key)),
                Some((_, count)) => *count -= 1,
                None => {}
            }
        }
        state.dead.append(&mut self.files);
        if !mem::replace(&mut state.is_dropping, true) {
            while let Some(file) = state.dead.pop() {
                MutexGuard::unlocked(&mut state, || drop(file));
            }
            state.dead.shrink_to_fit();
            state.is_dropping = false;
        }
    }
}

/// A socket that only `SCM_RIGHTS` messages refer to.
struct Candidate {
    /// How many of those `SCM_RIGHTS` messages are not in another candidate.
    outside: usize,
    /// The sockets in the `SCM_RIGHTS` messages that wait in this one.
    holds: Vec<usize>,
}

impl InFlight {
    /// Closes the sockets that are in flight only to each other.
    pub fn collect(&self) {
        let state = self.state.lock();
        if state.sockets.is_empty() || state.is_dropping {
            return;
        }
        let unheld = state.sockets.values().filter(|(file, count)| file.strong_count() == *count);
        let files: Vec<_> =
            unheld.filter_map(|(file, count)| Some((file.upgrade()?, *count))).collect();
        let mut candidates = BTreeMap::new();
        for (file, outside) in &files {
            let mut holds = Vec::new();
            if let Some(socket) = unix_socket(file) {
                socket.protocol.visit_scm_rights(&mut |scm_rights| {
                    holds.extend(scm_rights.files.iter().map(|entry| key(&entry.file)));
                });
            }
            candidates.insert(key(file), Candidate { outside: *outside, holds });
        }
        drop(state);

        remove_reachable(&mut candidates);
        let garbage = files.iter().filter(|(file, _)| candidates.contains_key(&key(file)));
        for socket in garbage.filter_map(|(file, _)| unix_socket(file)) {
            socket.protocol.release(socket);
        }
    }
}

/// Removes each candidate that could still be received, at once or by way of others.
fn remove_reachable(candidates: &mut BTreeMap<usize, Candidate>) {
    let held: Vec<_> =
        candidates.values().flat_map(|candidate| &candidate.holds).copied().collect();
    for key in held {
        candidates
            .entry(key)
            .and_modify(|candidate| candidate.outside = candidate.outside.saturating_sub(1));
    }
    let mut reachable: Vec<_> = candidates
        .iter()
        .filter(|(_, candidate)| candidate.outside > 0)
        .map(|(&key, _)| key)
        .collect();
    while let Some(key) = reachable.pop() {
        reachable.extend(candidates.remove(&key).into_iter().flat_map(|candidate| candidate.holds));
    }
}
