//! Descriptor tables, and root and working directories, in a checkpoint.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::abi::Errno;
use crate::abi::fs::Fd;
use crate::abi::inotify::Notices;
use crate::checkpoint::{CheckpointResult, Index, Loader, Saver, require};
use crate::fs::locks::saved::Locks;
use crate::fs::{self, FdTable};
use crate::process::saved::RestoredThreads;
use crate::process::{Limits, Task};
use crate::sync::Mutex;

#[derive(Serialize, Deserialize)]
pub struct Table(Vec<Descriptor>);

#[derive(Serialize, Deserialize)]
struct Descriptor {
    fd: i32,
    file: Index,
    close_on_exec: bool,
    /// The table's own locks on the file.
    locks: Locks,
    /// What it has asked for with `F_NOTIFY`.
    dnotify_mask: u32,
}

impl Table {
    pub fn save(saver: &mut Saver<'_>, table: &FdTable) -> Self {
        let is_whole = saver.migrated.is_none();
        let descriptor = |(fd, file): (Fd, Arc<fs::File>)| Descriptor {
            fd: fd.0,
            file: saver.file(&file),
            close_on_exec: table.close_on_exec(fd) == Ok(true),
            locks: if is_whole { Locks::of_table(table, &file) } else { Locks::default() },
            dnotify_mask: file.dnotify_mask(table).bits(),
        };
        Self(table.list().into_iter().map(descriptor).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Directories {
    root: Index,
    cwd: Index,
    umask: u32,
}

impl Directories {
    pub fn save(
        saver: &mut Saver<'_>,
        directories: &Mutex<fs::Directories>,
    ) -> CheckpointResult<Self> {
        let fs::Directories { root, cwd, umask, .. } = directories.lock().clone();
        Ok(Self { root: saver.dentry(&root)?, cwd: saver.dentry(&cwd)?, umask })
    }

    fn restore(&self, loader: &Loader<'_>) -> CheckpointResult<fs::Directories> {
        let directory = |dentry_index| {
            let dentry = loader.dentry(dentry_index)?;
            if dentry.is_directory() {
                Ok(dentry)
            } else {
                CheckpointResult::Err(Errno::NOTDIR.into())
            }
        };
        let root = directory(self.root)?;
        let cwd = match directory(self.cwd) {
            Err(_) if loader.is_split => root.clone(),
            cwd => cwd?,
        };
        Ok(fs::Directories::new(root, cwd, self.umask & 0o777))
    }
}

/// Gives the processes their directories and descriptors, and then links the files to each other.
pub fn link(loader: &Loader<'_>, restored: &RestoredThreads) -> CheckpointResult {
    let snapshot = loader.snapshot;
    for (saved, directories) in snapshot.directories.iter().zip(&restored.directories) {
        *directories.lock() = saved.restore(loader)?;
    }
    let mut owners: Vec<&Task> = alloc::vec![loader.task; snapshot.files.len()];
    let mut held = Vec::new();
    for (Table(descriptors), holder) in snapshot.tables.iter().zip(restored.holders()).rev() {
        let Some(task) = holder else { continue };
        for descriptor in descriptors {
            require((0..Limits::MOST_FILES as i32).contains(&descriptor.fd))?;
            let Some(file) = loader.file(descriptor.file) else { continue };
            task.files().replace(Fd(descriptor.fd), file.clone(), descriptor.close_on_exec)?;
            owners[descriptor.file] = task;
            held.push((task, descriptor, file));
        }
    }
    for (task, Descriptor { fd, locks, dnotify_mask, .. }, file) in held {
        locks.restore(task, &file, Some(&task.files().locks))?;
        if *dnotify_mask != 0 {
            file.add_dnotify(task, Fd(*fd), Notices::from_bits_truncate(*dnotify_mask))?;
        }
    }
    let files = || {
        let records = snapshot.files.iter().zip(&owners).enumerate();
        records.filter_map(|(index, (record, task))| Some((record, *task, loader.file(index)?)))
    };
    files().try_for_each(|(record, task, file)| record.link(loader, task, &file))?;
    Ok(files().try_for_each(|(record, task, file)| record.watch(task, &file))?)
}
