//! Polls host handles that no thread is waiting for, so that `O_ASYNC` can send `SIGIO`.
//!
//! The handles are in one host set, which the sandbox's event loop waits for.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::time::Duration;

use crate::abi::Result;
use crate::abi::poll::Events;
use crate::pal::{Handle, HostThread, Interest, RawHandle, Ready, SetUpdate, host_io};
use crate::sync::Mutex;
use crate::wait::Watcher;

pub struct SigioPoller {
    event_loop: Arc<dyn HostThread>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Made for the first handle, and then kept.
    set: Option<Arc<Handle>>,
    watchers: BTreeMap<RawHandle, Arc<dyn Watcher>>,
}

/// A handle's place in the set, given up when dropped.
pub struct Watch {
    sigio_poller: Arc<SigioPoller>,
    set: Arc<Handle>,
    pub handle: Arc<Handle>,
}

impl SigioPoller {
    pub fn new(event_loop: Arc<dyn HostThread>) -> Arc<Self> {
        Arc::new(Self { event_loop, state: Mutex::default() })
    }

    /// Tells `watcher` each time that input arrives at `handle`, which has no other watcher.
    pub fn watch(
        self: &Arc<Self>,
        handle: Arc<Handle>,
        watcher: Arc<dyn Watcher>,
    ) -> Result<Watch> {
        let mut state = self.state.lock();
        let set = match &state.set {
            Some(set) => set.clone(),
            None => state.set.insert(Arc::new(host_io().create_set()?)).clone(),
        };
        let interest = Interest { events: Events::IN, edge: true, token: handle.raw().0.into() };
        host_io().update_set(&set, handle.raw(), SetUpdate::Add(interest))?;
        state.watchers.insert(handle.raw(), watcher);
        self.event_loop.wake();
        Ok(Watch { sigio_poller: self.clone(), set, handle })
    }

    pub fn set(&self) -> Option<Arc<Handle>> {
        self.state.lock().set.clone()
    }

    /// Passes on what the set has to report. For the event loop.
    pub fn report(&self) {
        let Some(set) = self.set() else { return };
        let mut reports = [Ready::default(); 64];
        let count = self.event_loop.park_on_set(&set, &mut reports, Some(Duration::ZERO));
        for Ready { token, events } in reports.into_iter().take(count) {
            let watcher = self.state.lock().watchers.get(&RawHandle(token as u32)).cloned();
            watcher.inspect(|watcher| watcher.notify(events));
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = self.sigio_poller.state.lock();
        state.watchers.remove(&self.handle.raw());
        // The handle is open and in the set, which leaves the host no reason to refuse.
        let _ = host_io().update_set(&self.set, self.handle.raw(), SetUpdate::Remove);
    }
}
