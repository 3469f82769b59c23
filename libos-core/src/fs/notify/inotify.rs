//! An `inotify` instance and its event queue, like Linux's `fsnotify_group`.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::ioctl::FIONREAD;
use zerocopy::IntoBytes;

use super::host::HostInstance;
use super::table::FsEvent;
use super::{Watches, saved};
use crate::Kernel;
use crate::abi::fs::{FileId, Whence};
use crate::abi::inotify::{InotifyMask, RecordHeader};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{Dentry, File, FileOps, Io};
use crate::guest::{Ptr, Sink};
use crate::pal::Handle;
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue};

pub struct Inotify {
    pub(super) watches: Arc<Watches>,
    pub(super) event_queue: Arc<EventQueue>,
}

#[derive(Default)]
pub struct EventQueue {
    pub(super) host: Mutex<HostInstance>,
    pub(super) state: Mutex<State>,
    pub(super) readers: WaitQueue,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) records: VecDeque<Record>,
    /// Whether one of the records tells of a loss.
    pub(super) overflowed: bool,
    pub(super) files: BTreeMap<i32, FileId>,
    pub(super) last_number: i32,
    /// The host's instance, from the first watch on a host file.
    pub(super) host_handle: Option<Arc<Handle>>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Record {
    pub(super) watch: i32,
    pub(super) what: InotifyMask,
    pub(super) cookie: u32,
    pub(super) name: Box<[u8]>,
}

impl Record {
    fn new(watch: i32, FsEvent { what, cookie, name, .. }: FsEvent<'_>) -> Self {
        Self { watch, what, cookie, name: name.into() }
    }

    fn size(&self) -> usize {
        let terminator = usize::from(!self.name.is_empty());
        let header = size_of::<RecordHeader>();
        header + (self.name.len() + terminator).next_multiple_of(header)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Self { watch, what, cookie, ref name } = *self;
        let name_size = (self.size() - size_of::<RecordHeader>()) as u32;
        let header = RecordHeader { watch, mask: what.bits(), cookie, name_size };
        let mut bytes = [header.as_bytes(), name].concat();
        bytes.resize(self.size(), 0);
        bytes
    }
}

impl EventQueue {
    pub(super) fn host_handle(&self) -> Option<Arc<Handle>> {
        self.state.lock().host_handle.clone()
    }

    /// Gives a new watch its number.
    pub fn allocate_watch(&self, file: FileId) -> Result<i32> {
        let mut state = self.state.lock();
        let number = state.last_number.checked_add(1).ok_or(Errno::NOSPC)?;
        state.last_number = number;
        state.files.insert(number, file);
        Ok(number)
    }

    /// Tells the reader that a watch has ended.
    pub fn withdraw(&self, number: i32) {
        self.state.lock().files.remove(&number);
        self.post(number, FsEvent::of(InotifyMask::IGNORED));
    }

    pub fn post(&self, number: i32, event: FsEvent<'_>) {
        let mut record = Record::new(number, event);
        let mut state = self.state.lock();
        if state.records.len() >= Inotify::RECORDS {
            if core::mem::replace(&mut state.overflowed, true) {
                return;
            }
            record = Record::new(-1, FsEvent::of(InotifyMask::Q_OVERFLOW));
        } else if state.records.back() == Some(&record) {
            return;
        }
        state.overflowed |= record.what == InotifyMask::Q_OVERFLOW;
        state.records.push_back(record);
        drop(state);
        self.readers.notify(Events::READABLE);
    }
}

impl Inotify {
    /// For the whole sandbox.
    pub const MOST: usize = 128;
    /// How many records can wait. Past that, events are lost, and one more record says so.
    pub const RECORDS: usize = 16384;

    pub fn new(watches: &Arc<Watches>) -> Result<Self> {
        let one_more = |count| (count < Self::MOST).then_some(count + 1);
        watches.instances.try_update(Relaxed, Relaxed, one_more).map_err(|_| Errno::MFILE)?;
        Ok(Self { watches: watches.clone(), event_queue: Arc::default() })
    }

    pub fn watch(&self, kernel: &Kernel, dentry: &Arc<Dentry>, mask: InotifyMask) -> Result<i32> {
        let on_host = dentry.inode.hold()?;
        let mut host = self.event_queue.host.lock();
        // The file may have the number of a deleted one whose event has not been read from the host
        // yet.
        host.relay(&self.event_queue, &self.watches)?;
        let watch = |file| host.watch(&self.event_queue, (dentry.inode.id(), file), mask);
        let host_watch = on_host.as_deref().map(watch).transpose()?.flatten();
        let number = self.watches.add(&self.event_queue, dentry, mask, host_watch)?;
        drop(host);
        if on_host.is_some() {
            kernel.handles.expire_soon(kernel);
        }
        kernel.file_mounts.watched(kernel, dentry);
        Ok(number)
    }

    pub fn unwatch(&self, number: i32) -> Result {
        let mut host = self.event_queue.host.lock();
        host.relay(&self.event_queue, &self.watches)?;
        let file = *self.event_queue.state.lock().files.get(&number).ok_or(Errno::INVAL)?;
        self.watches.remove(&self.event_queue, file);
        host.relay(&self.event_queue, &self.watches)
    }
}

impl FileOps for Inotify {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::Inotify(saved::Inotify::save(saver, self)))
    }

    fn read(&self, _: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        self.event_queue.host.lock().relay(&self.event_queue, &self.watches)?;
        let mut state = self.event_queue.state.lock();
        if state.records.front().ok_or(Errno::AGAIN)?.size() > into.remaining() {
            return Err(Errno::INVAL);
        }
        let mut count = 0;
        while let Some(record) = state.records.pop_front_if(|next| next.size() <= into.remaining())
        {
            state.overflowed &= record.what != InotifyMask::Q_OVERFLOW;
            into.write_all(&record.to_bytes())?;
            count += record.size();
        }
        Ok(count)
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ready(&self, _: &Task) -> Events {
        Events::READABLE.when(!self.event_queue.state.lock().records.is_empty())
    }

    fn sources(&self, _: &Task) -> Option<Sources> {
        Some(Sources { host: self.event_queue.host_handle(), ..(&self.event_queue.readers).into() })
    }

    fn ioctl(&self, _: &Task, request: u32, argument: u64) -> Result<u64> {
        if request != FIONREAD {
            return Err(Errno::NOTTY);
        }
        self.event_queue.relay(&self.watches);
        let unread: usize = self.event_queue.state.lock().records.iter().map(Record::size).sum();
        Ptr::new(argument).write(&(unread as i32)).map(|()| 0)
    }

    fn release(&self) {
        // Closing the host's instance ends all its watches at once.
        let host = self.event_queue.state.lock().host_handle.take();
        drop(host);
        let files = core::mem::take(&mut self.event_queue.state.lock().files);
        for file in files.into_values() {
            self.watches.remove(&self.event_queue, file);
        }
        self.watches.instances.fetch_sub(1, Relaxed);
    }
}
