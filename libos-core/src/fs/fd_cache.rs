//! A thread's cache of the descriptors that it has used, in the role of Linux's RCU look-up.
//!
//! Threads that share an [`FdTable`] find their files here without writing to the table's lock.

use alloc::sync::{Arc, Weak};
use core::cell::RefCell;

use super::{FdTable, File};
use crate::abi::Result;
use crate::abi::fs::Fd;

const SIZE: usize = 8;

/// It is for one table, and must be cleared if the thread gets another.
#[derive(Default)]
pub struct FdCache(RefCell<[Option<Entry>; SIZE]>);

struct Entry {
    fd: Fd,
    /// The table's [generation](FdTable::generation) before the look-up.
    generation: u64,
    /// A strong reference would keep a closed file open.
    file: Weak<File>,
}

impl FdCache {
    /// As [`FdTable::get_any`].
    pub fn get(&self, table: &FdTable, fd: Fd) -> Result<Arc<File>> {
        let generation = table.generation();
        let entry = &mut self.0.borrow_mut()[fd.0 as usize % SIZE];
        let current = entry.as_ref().filter(|it| (it.fd, it.generation) == (fd, generation));
        if let Some(file) = current.and_then(|entry| entry.file.upgrade()) {
            return Ok(file);
        }
        let file = table.get_any(fd)?;
        *entry = Some(Entry { fd, generation, file: Arc::downgrade(&file) });
        Ok(file)
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
