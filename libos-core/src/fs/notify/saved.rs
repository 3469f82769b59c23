//! An `inotify` instance in a checkpoint. A watch whose file cannot be found again ends.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::inotify::Record;
use super::table::Listener;
use crate::abi::Result;
use crate::abi::inotify::InotifyMask;
use crate::checkpoint::{MALFORMED, Saver, require};
use crate::fs::File;
use crate::process::Task;

#[derive(Serialize, Deserialize)]
pub struct Inotify {
    /// Each with its watch, its mask, its cookie and its name.
    records: Vec<(i32, u32, u32, Vec<u8>)>,
    watches: Vec<Watch>,
    last_number: i32,
}

#[derive(Serialize, Deserialize)]
struct Watch {
    number: i32,
    mask: u32,
    path: Option<Vec<u8>>,
}

impl Inotify {
    pub fn save(saver: &Saver<'_>, inotify: &super::Inotify) -> Self {
        inotify.event_queue.relay(&inotify.watches);
        let state = inotify.event_queue.state.lock();
        let record = |it: &Record| (it.watch, it.what.bits(), it.cookie, it.name.to_vec());
        let records = state.records.iter().map(record).collect();
        let (files, last_number) = (state.files.clone(), state.last_number);
        drop(state);
        let watch = |(number, id)| {
            let by_file = inotify.watches.by_file.lock();
            let (mask, (dentry, path)) =
                by_file.get(&id)?.iter().find_map(|it| match &it.listener {
                    Listener::Inotify { event_queue, mask, .. }
                        if Arc::ptr_eq(event_queue, &inotify.event_queue) =>
                    {
                        Some((mask.bits(), it.location.clone()))
                    }
                    _ => None,
                })?;
            drop(by_file);
            let dentry = dentry.upgrade().or_else(|| saver.task.find_again(&path).ok());
            let path = dentry.filter(|it| it.inode.id() == id).and_then(|it| saver.path_of(&it));
            Some(Watch { number, mask, path })
        };
        Self { records, watches: files.into_iter().filter_map(watch).collect(), last_number }
    }

    pub fn restore(&self, task: &Task) -> Result<super::Inotify> {
        let inotify = super::Inotify::new(&task.kernel.watches)?;
        let mut state = inotify.event_queue.state.lock();
        for &(watch, what, cookie, ref name) in &self.records {
            let what = InotifyMask::from_bits_retain(what);
            state.overflowed |= what == InotifyMask::Q_OVERFLOW;
            state.records.push_back(Record { watch, what, cookie, name: name[..].into() });
        }
        drop(state);
        Ok(inotify)
    }

    pub fn watch(&self, task: &Task, file: &File) -> Result {
        let inotify = file.downcast::<super::Inotify>().ok_or(MALFORMED)?;
        for &Watch { number, mask, ref path } in &self.watches {
            require(number > 0)?;
            inotify.event_queue.state.lock().last_number = number - 1;
            let mask = InotifyMask::from_bits_retain(mask) - InotifyMask::MASK_CREATE;
            match path.as_ref().and_then(|path| task.find_again(path).ok()) {
                Some(dentry) => inotify.watch(&task.kernel, &dentry, mask).map(drop)?,
                None => inotify.event_queue.withdraw(number),
            }
        }
        inotify.event_queue.state.lock().last_number = self.last_number;
        Ok(())
    }
}
