//! What the host names in the rules stand for.
//!
//! No other name is ever looked up, so a guest cannot put words of its own in a query. A name has
//! at most one look-up under way, on a thread of its own, since a name server may take long.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use libos_core::pal::{NAME_LIFETIME, Resolved};
use native_pal::protocol::Answer;
use rustix::io::Errno;

use crate::monitor::Responder;

/// A name stands for at most this many addresses now, and as many from earlier.
const MAX_ADDRESSES: usize = 32;

pub struct Names(HashMap<String, Arc<Entry>>);

#[derive(Default)]
struct Entry(Mutex<State>);

#[derive(Default)]
struct State {
    resolved: Resolved,
    looked_up: Option<Instant>,
    /// Who waits for the look-up that is under way. A later call means that it has given up.
    asker: Option<Responder>,
}

impl Names {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self(names.map(|name| (name.into(), Arc::default())).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is known of `name`, without looking it up.
    pub fn known(&self, name: &str) -> Resolved {
        self.0.get(name).map(|entry| entry.lock().resolved.clone()).unwrap_or_default()
    }

    pub fn stands_for(&self, name: &str, ip: IpAddr) -> bool {
        self.known(name).includes(ip)
    }

    pub fn resolve(&self, name: &str, responder: Responder) {
        let Some(entry) = self.0.get(name) else { return responder.answer(Err(Errno::ACCESS)) };
        let mut state = entry.lock();
        if state.looked_up.as_ref().map_or(Duration::MAX, Instant::elapsed) < NAME_LIFETIME {
            return responder.answer(Ok(Answer::Resolved(state.resolved.clone())));
        }
        if state.asker.replace(responder.clone()).is_none() {
            let (entry, name) = (Arc::clone(entry), name.to_owned());
            if thread::Builder::new().spawn(move || entry.look_up(&name)).is_err() {
                state.asker = None;
                responder.answer(Err(Errno::AGAIN));
            }
        }
    }
}

impl Entry {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn look_up(&self, name: &str) {
        let found = (name, 0).to_socket_addrs().into_iter().flatten();
        let mut state = self.lock();
        state.learn(found.map(|address| address.ip().to_canonical()));
        state.looked_up = Some(Instant::now());
        if let Some(asker) = state.asker.take() {
            asker.answer(Ok(Answer::Resolved(state.resolved.clone())));
        }
    }
}

impl State {
    /// Blocklists answer with the unspecified address, which in a rule would mean far more.
    fn learn(&mut self, found: impl Iterator<Item = IpAddr>) {
        let Resolved { current, former } = &mut self.resolved;
        former.splice(..0, current.drain(..));
        for ip in found.filter(|ip| !ip.is_unspecified()).take(MAX_ADDRESSES) {
            if !current.contains(&ip) {
                current.push(ip);
            }
        }
        former.retain(|ip| !current.contains(ip));
        former.truncate(MAX_ADDRESSES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(last: u8) -> IpAddr {
        [192, 0, 2, last].into()
    }

    #[test]
    fn a_name_keeps_its_latest_former_addresses() {
        let mut state = State::default();
        (1..=40).for_each(|last| state.learn([ip(last), ip(last), [0; 4].into()].into_iter()));
        assert_eq!(state.resolved.current, [ip(40)]);
        assert_eq!(state.resolved.former, (8..40).rev().map(ip).collect::<Vec<_>>());
    }
}
