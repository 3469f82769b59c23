//! The interest list of an `epoll` instance. Each entry is like Linux's `epitem`.
//!
//! Being on the ready list proves nothing: an entry's file is asked afresh each time it is to be
//! reported.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::time::Duration;

use smallvec::SmallVec;

use super::host::HostSet;
use super::ready_list::{Flag, ReadyList};
use super::{EventSpec, Key};
use crate::abi::fs::Fd;
use crate::abi::poll::{EpollEvent, EpollMode, Events};
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::Ptr;
use crate::pal::{Handle, Polled, Ready};
use crate::process::Task;
use crate::wait::{SOURCES_CHANGED, Sources, Subscription, Watcher};

pub struct Table {
    pub host: HostSet,
    entries: BTreeMap<Key, Entry>,
    ready_list: Arc<ReadyList>,
    /// Counts calls that ask about readiness. What the host reported holds for one alone.
    round: u64,
}

/// Linux's `struct epitem`.
struct Entry {
    key: Key,
    instance: Weak<File>,
    file: Weak<File>,
    /// It has no events once it has had its one shot.
    spec: EventSpec,
    flag: Arc<Flag>,
    subscriptions: SmallVec<[Subscription; 1]>,
    handle: Option<Arc<Handle>>,
    /// What the host last said of `handle`, and in which round.
    report: (Events, u64),
}

impl Table {
    pub fn new(ready_list: Arc<ReadyList>) -> Self {
        Self { host: HostSet::default(), entries: BTreeMap::new(), ready_list, round: 0 }
    }

    pub fn files(&self) -> impl Iterator<Item = Arc<File>> {
        self.entries.values().filter_map(|entry| entry.file.upgrade())
    }

    pub fn specs(&self) -> impl Iterator<Item = (Fd, Arc<File>, EventSpec)> {
        self.entries.values().filter_map(|it| Some((it.key.fd, it.file.upgrade()?, it.spec)))
    }

    pub fn add(
        &mut self,
        task: &Task,
        instance: &Arc<File>,
        key: Key,
        file: &Arc<File>,
        spec: EventSpec,
        sources: Sources,
    ) -> Result {
        if self.entries.contains_key(&key) {
            return Err(Errno::EXIST);
        }
        let mut entry = Entry {
            key,
            instance: Arc::downgrade(instance),
            file: Arc::downgrade(file),
            spec,
            flag: Flag::new(key, self.ready_list.clone(), spec.mode.contains(EpollMode::EXCLUSIVE)),
            subscriptions: SmallVec::new(),
            handle: None,
            report: (Events::empty(), 0),
        };
        entry.connect(task, file, sources, &mut self.host, &self.ready_list)?;
        file.epolls.0.lock().push((entry.instance.clone(), key.fd));
        self.entries.insert(key, entry);
        Ok(())
    }

    pub fn change(
        &mut self,
        task: &Task,
        key: Key,
        file: &File,
        spec: EventSpec,
        sources: Sources,
    ) -> Result {
        let entry = self.entries.get_mut(&key).ok_or(Errno::NOENT)?;
        if entry.spec.mode.contains(EpollMode::EXCLUSIVE) {
            return Err(Errno::INVAL);
        }
        entry.spec = spec;
        entry.connect(task, file, sources, &mut self.host, &self.ready_list)
    }

    pub fn remove(&mut self, key: Key) -> Result {
        let entry = self.entries.remove(&key).ok_or(Errno::NOENT)?;
        if let Some(handle) = &entry.handle {
            self.host.unwatch(handle.raw(), key);
        }
        if entry.flag.is_raised() {
            self.ready_list.withdraw(key);
        }
        Ok(())
    }

    /// Whether a candidate is ready. What the host has yet to report does not count.
    pub fn any_ready(&mut self, task: &Task) -> bool {
        self.round += 1;
        for _ in 0..self.ready_list.len() {
            if let Some((entry, _)) = self.next_candidate(task) {
                entry.flag.restore();
                return true;
            }
        }
        false
    }

    /// Stores at most `room` events, from the host's `reports` and the other candidates.
    pub fn deliver(
        &mut self,
        task: &Task,
        reports: &[Ready],
        events: Ptr<EpollEvent>,
        room: usize,
    ) -> Result<usize> {
        self.round += 1;
        for report in reports {
            for key in self.host.entries(report.token) {
                if let Some(entry) = self.entries.get_mut(&key) {
                    entry.report = (report.events, self.round);
                    entry.flag.raise();
                }
            }
        }
        let mut count = 0;
        // Those that are raised again go to the back, and wait for the next call.
        for _ in 0..self.ready_list.len() {
            if count == room {
                break;
            }
            let Some((entry, found)) = self.next_candidate(task) else { continue };
            let event = EpollEvent { events: found.events.bits().into(), data: entry.spec.data };
            if let Err(error) = events.at(count).write(&event) {
                entry.flag.restore();
                return if count > 0 { Ok(count) } else { Err(error) };
            }
            count += 1;
            if entry.spec.mode.contains(EpollMode::ONESHOT) {
                entry.spec.events = Events::empty();
            } else if !entry.spec.mode.contains(EpollMode::EDGE) && !found.host_repeats {
                entry.flag.raise();
            }
        }
        // The host told this thread alone.
        if !reports.is_empty() && self.ready_list.len() > 0 {
            self.ready_list.queue.notify(Events::READABLE);
        }
        Ok(count)
    }

    /// Takes the first candidate, and returns it if it is ready.
    fn next_candidate(&mut self, task: &Task) -> Option<(&mut Entry, Readiness)> {
        let entry = self.entries.get_mut(&self.ready_list.pop()?)?;
        let sources_changed = entry.flag.lower();
        let file = entry.file.upgrade().filter(|_| !entry.spec.events.is_empty())?;
        let mut own = Events::empty();
        if sources_changed {
            let sources = file.ops.sources(task).unwrap_or_default();
            let connected = entry.connect(task, &file, sources, &mut self.host, &self.ready_list);
            own = Events::ERR.when(connected.is_err());
        }
        own |= file.ops.ready(task) & entry.spec.events;
        let events = own | entry.host_events(task, self.round);
        let host_repeats = own.is_empty()
            && entry.handle.as_ref().is_some_and(|handle| self.host.repeats(handle.raw()));
        (!events.is_empty()).then_some((entry, Readiness { events, host_repeats }))
    }
}

/// What an entry is ready for.
struct Readiness {
    events: Events,
    /// The host will report it again by itself, for as long as it stays ready.
    host_repeats: bool,
}

impl Entry {
    /// Listens to `sources` for the requested events, in place of whatever was listened to before.
    fn connect(
        &mut self,
        task: &Task,
        file: &File,
        sources: Sources,
        host: &mut HostSet,
        ready_list: &ReadyList,
    ) -> Result {
        let raw = |handle: &Option<Arc<Handle>>| handle.as_deref().map(Handle::raw);
        let queues = sources.queues.iter();
        self.subscriptions =
            queues.map(|queue| queue.subscribe(self.flag.clone(), self.spec.events)).collect();
        if let Some(new) = raw(&sources.host) {
            host.watch(new, self.key, self.spec)?;
        }
        if raw(&self.handle) != raw(&sources.host) {
            raw(&self.handle).inspect(|&old| host.unwatch(old, self.key));
            self.handle = sources.host;
            self.report = (Events::empty(), 0);
            // Whoever sleeps without the host set must now sleep on it.
            if host.len() == 1 {
                ready_list.queue.notify(SOURCES_CHANGED);
            }
        }
        if file.ops.ready(task).intersects(self.spec.events) {
            self.flag.notify(Events::empty());
        }
        Ok(())
    }

    fn host_events(&self, task: &Task, round: u64) -> Events {
        let wanted = self.spec.events;
        match (&self.handle, self.report) {
            (None, _) => Events::empty(),
            (Some(_), (events, reported)) if reported == round => events & wanted,
            (Some(handle), _) => {
                let mut polled = [Polled { handle: handle.raw(), wanted, ready: Events::empty() }];
                task.thread.host.park(&mut polled, Some(Duration::ZERO));
                polled[0].ready & wanted
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(file) = self.file.upgrade() {
            file.epolls.leave(&self.instance, self.key.fd);
        }
    }
}
