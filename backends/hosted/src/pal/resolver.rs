//! Host name resolution by `getaddrinfo(3)`, with one cache for all the kernels of the process.
//!
//! A name has at most one look-up under way, on a thread of its own, since a name server may take
//! long and the asker must stay interruptible.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use host_os::network::{learn, look_up};
use libos_base::abi::poll::Events;
use libos_base::pal::{NAME_LIFETIME, Polled, RawHandle, Resolved};
use rustix::io::{Errno, Result};
use rustix::pipe::{PipeFlags, pipe_with};

use super::threads;

/// Only names from policies are asked for, so a guest cannot make this grow.
static NAMES: Mutex<BTreeMap<String, Entry>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Entry {
    known: Resolved,
    looked_up: Option<Instant>,
    /// A pipe that ends when the look-up under way does.
    pending: Option<Arc<OwnedFd>>,
}

fn names() -> MutexGuard<'static, BTreeMap<String, Entry>> {
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn resolve(name: &str) -> Result<Resolved> {
    loop {
        let mut names = names();
        let entry = names.entry(name.into()).or_default();
        if entry.looked_up.is_some_and(|time| time.elapsed() < NAME_LIFETIME) {
            return Ok(entry.known.clone());
        }
        let pending = match &entry.pending {
            Some(pending) => pending.clone(),
            None => entry.pending.insert(Arc::new(begin(name.into())?)).clone(),
        };
        drop(names);
        let handle = RawHandle(pending.as_raw_fd() as u32);
        let mut polled = [Polled { handle, wanted: Events::IN, ready: Events::empty() }];
        threads::park(&mut polled, None);
        if polled[0].ready.is_empty() {
            return Err(Errno::INTR);
        }
    }
}

fn begin(name: String) -> Result<OwnedFd> {
    let (pending, working) = pipe_with(PipeFlags::CLOEXEC)?;
    let work = move || {
        let found = look_up(&name);
        let mut names = names();
        let entry = names.entry(name).or_default();
        learn(&mut entry.known, found);
        (entry.looked_up, entry.pending) = (Some(Instant::now()), None);
        drop(working);
    };
    thread::Builder::new().spawn(work).map(|_| pending).or(Err(Errno::AGAIN))
}
