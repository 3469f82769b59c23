//! Locks and leases in a checkpoint. They are taken again, so one that is held outside is refused.

use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Claim, Class, Holder};
use crate::abi::fs::Fd;
use crate::abi::lock::{Extent, LockMode};
use crate::checkpoint::{CheckpointResult, ErrorContext, quoted, require};
use crate::fs::{FdTable, File};
use crate::process::Task;

/// What one holder has on one file.
#[derive(Default, Serialize, Deserialize)]
pub struct Locks {
    whole: Option<LockMode>,
    /// With their first and last bytes.
    records: Vec<(LockMode, u64, u64)>,
    lease: Option<LockMode>,
}

impl Locks {
    pub fn of_file(task: &Task, file: &File) -> Self {
        Self { lease: file.lease(task), ..Self::of(&file.locks, file) }
    }

    /// Those that `file` could take. The table has another descriptor for any other.
    pub fn of_table(table: &FdTable, file: &File) -> Self {
        let mut locks = Self::of(&table.locks, file);
        locks.records.retain(|(mode, ..)| mode.suits(file.flags()));
        locks
    }

    pub fn is_empty(&self) -> bool {
        self.whole.is_none() && self.records.is_empty()
    }

    fn of(holder: &Holder, file: &File) -> Self {
        let Some(locks) = holder.0.lock().clone() else { return Self::default() };
        let (id, table) = (file.dentry.inode.id(), locks.table.lock());
        let held = |class| {
            table.files.get(&(id, class)).into_iter().flat_map(|it| it.0.of(holder.owner()))
        };
        Self {
            whole: held(Class::Whole).next().map(|lock| lock.mode),
            records: held(Class::Records)
                .map(|it| (it.mode, it.extent.first, it.extent.last))
                .collect(),
            lease: None,
        }
    }

    /// They are those of `process`, or with none the file's own.
    pub fn restore(&self, task: &Task, file: &File, process: Option<&Holder>) -> CheckpointResult {
        let take = |class, mode, extent: Extent| {
            require(extent.first <= extent.last && extent.last <= Extent::WHOLE.last)?;
            Claim { file, class, extent, process }.take(task, mode, false)
        };
        let take_all = || {
            self.whole.map_or(Ok(()), |mode| take(Class::Whole, mode, Extent::WHOLE))?;
            for &(mode, first, last) in &self.records {
                take(Class::Records, mode, Extent { first, last })?;
            }
            self.lease.map_or(Ok(()), |mode| file.set_lease(task, Fd(-1), Some(mode)))
        };
        take_all().with_context(|| format!("cannot lock {}", quoted(&file.dentry.path_to(b""))))
    }
}
