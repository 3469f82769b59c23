//! `pidfd`: a descriptor that refers to a process.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::{Process, Task};
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::event::saved;
use crate::fs::saved::FileState;
use crate::fs::{AnonInode, File, FileOps};
use crate::wait::Sources;

pub struct PidFd(pub Arc<Process>);

impl PidFd {
    pub fn install(task: &Task, process: Arc<Process>, flags: OpenFlags) -> Result<Fd> {
        let dentry = AnonInode::dentry(task, "[pidfd]");
        task.install(File::new(dentry, Box::new(Self(process)), flags | OpenFlags::RDWR), true)
    }

    /// The process that `file` stands for.
    pub fn process(file: &File) -> Result<Arc<Process>> {
        Ok(file.downcast::<Self>().ok_or(Errno::BADF)?.0.clone())
    }
}

impl FileOps for PidFd {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        let (pid, found) = (self.0.pid, saver.task.kernel.process(self.0.pid));
        let is_reaped = !found.is_ok_and(|it| Arc::ptr_eq(&it, &self.0));
        Ok(FileState::Event(saved::File::Process { pid, is_reaped }))
    }

    fn ready(&self, _: &Task) -> Events {
        Events::READABLE.when(self.0.status().is_some())
    }

    fn sources(&self, _: &Task) -> Option<Sources> {
        Some((&self.0.changes).into())
    }
}
