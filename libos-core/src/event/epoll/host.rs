//! The host `epoll` set that holds the host handles of one instance's entries.
//!
//! The host takes each handle once, so entries that share one, as after `dup`, share its place:
//! the host watches for all their events, and by edge if any of them does.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{EventSpec, Key};
use crate::abi::Result;
use crate::abi::poll::{EpollMode, Events};
use crate::pal::{Handle, Interest, RawHandle, SetUpdate, host_io};

#[derive(Default)]
pub struct HostSet {
    /// Made for the first handle.
    set: Option<Arc<Handle>>,
    places: BTreeMap<RawHandle, Registration>,
    last_serial: u32,
}

struct Registration {
    /// Its handle, and a serial number, since a report may be older than the handle's present use.
    token: u64,
    entries: SmallVec<[(Key, EventSpec); 1]>,
}

impl Registration {
    fn interest(&self) -> Interest {
        let specs = || self.entries.iter().map(|(_, spec)| spec);
        Interest {
            events: specs().fold(Events::empty(), |events, spec| events | spec.events),
            // By edge, an entry that has had its one shot needs no host call to keep it quiet.
            edge: specs().any(|spec| spec.mode.intersects(EpollMode::EDGE | EpollMode::ONESHOT)),
            token: self.token,
        }
    }
}

impl HostSet {
    pub fn set(&self) -> Option<Arc<Handle>> {
        self.set.clone()
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Watches `handle` for an entry, or changes how. The host then reports it if it is ready.
    pub fn watch(&mut self, handle: RawHandle, key: Key, spec: EventSpec) -> Result {
        let set = match &self.set {
            Some(set) => set,
            None => self.set.insert(Arc::new(host_io().create_set()?)),
        };
        if let Some(place) = self.places.get_mut(&handle) {
            place.entries.retain(|entry| entry.0 != key);
            place.entries.push((key, spec));
            return host_io().update_set(set, handle, SetUpdate::Change(place.interest()));
        }
        self.last_serial = self.last_serial.wrapping_add(1);
        let token = u64::from(self.last_serial) << 32 | u64::from(handle.0);
        let place = Registration { token, entries: smallvec![(key, spec)] };
        host_io().update_set(set, handle, SetUpdate::Add(place.interest()))?;
        self.places.insert(handle, place);
        Ok(())
    }

    pub fn unwatch(&mut self, handle: RawHandle, key: Key) {
        let (Some(set), Some(place)) = (&self.set, self.places.get_mut(&handle)) else { return };
        place.entries.retain(|entry| entry.0 != key);
        let update = if place.entries.is_empty() {
            self.places.remove(&handle);
            SetUpdate::Remove
        } else {
            SetUpdate::Change(place.interest())
        };
        // The handle is open and in the set, which leaves the host no reason to refuse.
        let _ = host_io().update_set(set, handle, update);
    }

    /// The entries that a report is about.
    pub fn entries(&self, token: u64) -> impl Iterator<Item = Key> {
        let place = self.places.get(&RawHandle(token as u32)).filter(|place| place.token == token);
        place.into_iter().flat_map(|place| &place.entries).map(|entry| entry.0)
    }

    /// Whether the host goes on reporting `handle` for as long as it is ready.
    pub fn repeats(&self, handle: RawHandle) -> bool {
        self.places.get(&handle).is_some_and(|place| !place.interest().edge)
    }
}
