//! Restoring a sandbox from a checkpoint image. No guest code runs unless all of it has been made.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{CheckpointResult, Reader, Snapshot};
use crate::abi::Errno;
use crate::fs::{self, tmpfs};
use crate::ipc::{mqueue, pipe, sysv};
use crate::kernel::Kernel;
use crate::pal::{Arrival, Outcome, Report, Setup, Space, host_io, machine};
use crate::process::{self, Task};
use crate::{memory, net, tty};

/// What is left to do once every file exists.
type DeferredStep<'a> = Box<dyn FnOnce(&Loader<'a>) -> CheckpointResult + 'a>;

/// Each subsystem's part holds the objects that have been made so far, by their indexes.
pub struct Loader<'a> {
    /// The task that does the work. It has the new view, and is no process.
    pub task: &'a Task,
    pub image: &'a Reader,
    pub snapshot: &'a Snapshot,
    /// Whether one process has left another sandbox. It then does without what is refused here.
    pub is_split: bool,
    pub fs: fs::saved::Restored,
    pub nodes: tmpfs::saved::Restored,
    pub pipes: pipe::saved::Restored,
    pub ptys: tty::saved::Restored,
    pub queues: mqueue::saved::Restored,
    pub net: net::saved::Restored,
    deferred: Vec<DeferredStep<'a>>,
}

impl<'a> Loader<'a> {
    /// Puts off a step that needs other files.
    pub fn later(&mut self, step: impl FnOnce(&Self) -> CheckpointResult + 'a) {
        self.deferred.push(Box::new(step));
    }

    /// Makes all but the host's threads and mappings.
    fn load(mut self) -> CheckpointResult<Vec<process::saved::SpaceThreads>> {
        let restored = process::saved::restore(&mut self)?;
        tmpfs::saved::restore(&mut self)?;
        tty::saved::restore(&mut self)?;
        fs::saved::restore_dentries(&mut self)?;
        sysv::saved::restore(&self)?;
        mqueue::saved::restore(&mut self)?;
        fs::saved::restore_files(&mut self)?;
        core::mem::take(&mut self.deferred).into_iter().try_for_each(|step| step(&self))?;
        let layouts = memory::saved::restore(&self, &restored.spaces)?;
        tmpfs::saved::settle(&self)?;
        fs::saved::link(&self, &restored)?;
        Ok(restored.group_by_space(layouts))
    }
}

impl Kernel {
    /// Restores a sandbox from an image, in place of [`start`](Self::start). The supervisor gets
    /// [`Report::Ready`], or hears why not. A whole sandbox then waits for
    /// [`Command::Resume`](crate::pal::Command::Resume), so that the restore is on record before a
    /// guest runs.
    pub fn restore(self: &Arc<Self>, setup: Setup, arrival: Arrival) -> Result<(), Errno> {
        let kernel_task = self.kernel_task();
        let host = kernel_task.thread.host.clone();
        let body = move || {
            if let Err(outcome) = kernel_task.restore_all(setup, arrival) {
                host_io().report(Report::Ended(outcome));
            }
        };
        host.start(Space::Empty, Box::new(body))
    }
}

impl Task {
    fn restore_all(&self, setup: Setup, arrival: Arrival) -> Result<(), Outcome> {
        let Arrival { image, body, passed } = arrival;
        let (kernel, image) = (&self.kernel, Arc::new(Reader::new(image, body)));
        let snapshot = &image.snapshot().map_err(|error| Outcome::NotRestored(error.into()))?;
        machine().migration().inspect(|host| host.continue_clocks(snapshot.machine.clocks));
        snapshot.machine.restore(kernel);
        kernel.tmpfs.skip_inodes(snapshot.tmpfs.last_inode);
        let _silence = kernel.alarms.pause();

        let is_split = passed.is_some();
        let fs = fs::saved::Restored::with_view(self, setup, passed.unwrap_or_default());
        let fs = fs.map_err(Outcome::NotStarted)?;
        let (nodes, pipes, ptys, queues, net, deferred) = Default::default();
        let (task, reader) = (self, &*image);
        let loader = Loader {
            task,
            image: reader,
            snapshot,
            is_split,
            fs,
            nodes,
            pipes,
            ptys,
            queues,
            net,
            deferred,
        };
        let groups = loader.load().map_err(Outcome::NotRestored)?;
        process::saved::launch(self, groups, image, is_split).map_err(Outcome::NotRestored)
    }
}
