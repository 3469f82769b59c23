//! Resolves the host names in the rules, with `getaddrinfo(3)`.
//!
//! No other name is ever looked up, so a guest cannot put words of its own in a query. A name has
//! at most one look-up under way, on a thread of its own, since a name server may take long.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use clathra_protocol::monitor::Answer;
use host_os::network::{learn, look_up};
use libos_base::pal::{NAME_LIFETIME, Resolved};
use rustix::io::Errno;

use crate::channel::Responder;

pub struct Names(HashMap<String, Arc<Entry>>);

#[derive(Default)]
struct Entry(Mutex<State>);

#[derive(Default)]
struct State {
    resolved: Resolved,
    looked_up: Option<Instant>,
    /// Who waits for the look-up that is under way. A later call means that it has given up.
    waiter: Option<Responder>,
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

    pub fn resolves_to(&self, name: &str, ip: IpAddr) -> bool {
        self.known(name).includes(ip)
    }

    pub fn resolve(&self, name: &str, responder: Responder) {
        let Some(entry) = self.0.get(name) else { return responder.answer(Err(Errno::ACCESS)) };
        let mut state = entry.lock();
        if state.looked_up.as_ref().map_or(Duration::MAX, Instant::elapsed) < NAME_LIFETIME {
            return responder.answer(Ok(Answer::Resolved(state.resolved.clone())));
        }
        if state.waiter.replace(responder.clone()).is_none() {
            let (entry, name) = (Arc::clone(entry), name.to_owned());
            if thread::Builder::new().spawn(move || entry.look_up(&name)).is_err() {
                state.waiter = None;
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
        let found = look_up(name);
        let mut state = self.lock();
        learn(&mut state.resolved, found);
        state.looked_up = Some(Instant::now());
        if let Some(waiter) = state.waiter.take() {
            waiter.answer(Ok(Answer::Resolved(state.resolved.clone())));
        }
    }
}
