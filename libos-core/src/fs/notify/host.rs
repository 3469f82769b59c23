//! The host's side of an `inotify` instance.
//!
//! An instance that watches a host file has one of the host's behind it. All changes to that file
//! come from there, whoever has made them, so none is reported twice. Opens and reads are reported
//! by the kernel, since the host does not see them as a guest makes them.
//!
//! [`EventQueue::host`] is locked before `Watches::by_file`.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use zerocopy::FromBytes;

use super::Watches;
use super::inotify::{EventQueue, Inotify};
use super::table::FsEvent;
use crate::abi::fs::{FileId, NAME_MAX};
use crate::abi::inotify::{InotifyMask, RecordHeader};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, host_io};
use crate::wait::SOURCES_CHANGED;

/// What the kernel itself reports to every watcher.
pub const USES: InotifyMask =
    InotifyMask::OPEN.union(InotifyMask::ACCESS).union(InotifyMask::CLOSE_NOWRITE);

/// Sets the host's cookies apart from the kernel's.
const HOST_COOKIE: u32 = 1 << 31;

/// Holds several events, and the longest.
const BUFFER: usize = 4096;

#[derive(Default)]
pub struct HostInstance {
    /// By the host's watch descriptors.
    files: BTreeMap<i32, FileId>,
}

/// A watch of the host's, which ends when this is dropped.
pub struct HostWatch {
    instance: Weak<Handle>,
    pub descriptor: i32,
}

impl Drop for HostWatch {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.upgrade() {
            // The host may have ended it already.
            let _ = host_io().inotify_rm_watch(&instance, self.descriptor);
        }
    }
}

impl HostInstance {
    /// Starts or changes the host's watch on `file`, which has this `id`. Returns it if it is new.
    pub fn watch(
        &mut self,
        event_queue: &EventQueue,
        (id, file): (FileId, &Handle),
        mask: InotifyMask,
    ) -> Result<Option<HostWatch>> {
        let instance = match event_queue.host_handle() {
            Some(instance) => instance,
            None => {
                let instance = Arc::new(host_io().inotify_init()?);
                event_queue.state.lock().host_handle = Some(instance.clone());
                event_queue.readers.notify(SOURCES_CHANGED);
                instance
            }
        };
        let for_kernel =
            USES | InotifyMask::ONESHOT | InotifyMask::ONLYDIR | InotifyMask::DONT_FOLLOW;
        // The host takes no mask that is empty.
        let mask = (mask - for_kernel) | InotifyMask::DELETE_SELF;
        let descriptor = host_io().inotify_add_watch(&instance, file, mask.bits())?;
        let is_new = self.files.insert(descriptor, id).is_none();
        Ok(is_new.then(|| HostWatch { instance: Arc::downgrade(&instance), descriptor }))
    }

    /// Takes the events that the host has for `event_queue`.
    pub fn relay(&mut self, event_queue: &Arc<EventQueue>, watches: &Watches) -> Result {
        let Some(instance) = event_queue.host_handle() else { return Ok(()) };
        let mut buffer = [0; BUFFER];
        // A host that never stops has overflowed the event queue by then.
        for _ in 0..Inotify::RECORDS * size_of::<RecordHeader>() / BUFFER {
            let length = match host_io().inotify_read(&instance, &mut buffer) {
                Err(Errno::AGAIN) => break,
                length => length?,
            };
            let mut events = &buffer[..length];
            while !events.is_empty() {
                let (descriptor, event) = next_event(&mut events).ok_or(Errno::IO)?;
                match self.files.get(&descriptor) {
                    _ if event.what == InotifyMask::Q_OVERFLOW => event_queue.post(-1, event),
                    Some(&id) => watches.deliver_from_host(id, event_queue, descriptor, event),
                    None => {}
                }
                if event.what == InotifyMask::IGNORED {
                    self.files.remove(&descriptor);
                }
            }
        }
        Ok(())
    }
}

/// Splits the first `struct inotify_event` off `events`, if it is well formed.
fn next_event<'a>(events: &mut &'a [u8]) -> Option<(i32, FsEvent<'a>)> {
    let (header, rest) = RecordHeader::read_from_prefix(events).ok()?;
    let (padded, rest) = rest.split_at_checked(header.name_size as usize)?;
    *events = rest;
    let name = padded.split(|&byte| byte == 0).next()?;
    if name.len() > NAME_MAX || name.contains(&b'/') || matches!(name, b"." | b"..") {
        return None;
    }
    let cookie = if header.cookie == 0 { 0 } else { header.cookie | HOST_COOKIE };
    let event = FsEvent::of(InotifyMask::from_bits(header.mask)?);
    Some((header.watch, FsEvent { name, cookie, is_outside: true, ..event }))
}

impl EventQueue {
    /// As [`HostInstance::relay`]. An error comes again when the guest reads.
    pub(super) fn relay(self: &Arc<Self>, watches: &Watches) {
        let _ = self.host.lock().relay(self, watches);
    }
}
