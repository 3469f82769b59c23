//! Writing a checkpoint image.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use super::image::Writer;
use super::snapshot::Machine;
use super::split::MigratedResources;
use super::{CheckpointResult, ErrorContext, Index, Snapshot};
use crate::abi::Errno;
use crate::fs::{self, File, tmpfs};
use crate::ipc::{mqueue, sysv};
use crate::kernel::Kernel;
use crate::pal::{Handle, Report, Space, host_io, machine};
use crate::process::{self, Freezer, Task};
use crate::tty;
use crate::wait::WaitQueue;

pub struct Saver<'a> {
    /// The task that does the work. Its own state is saved only if it is frozen too.
    pub task: &'a Task,
    pub output: Writer<'a>,
    pub snapshot: Snapshot,
    /// Present if one process is leaving, and not the whole sandbox.
    pub migrated: Option<&'a mut MigratedResources>,
    /// Every file that has been met. Those past the snapshot's have no record yet.
    files: Vec<Arc<File>>,
    pub copies: fs::saved::Copies,
    pub usages: fs::saved::Usages,
    /// By the address of each object that has been met.
    indexes: BTreeMap<usize, Index>,
    pub may_swap: bool,
}

impl<'a> Saver<'a> {
    pub(super) fn new(
        task: &'a Task,
        output: &'a Handle,
        migrated: Option<&'a mut MigratedResources>,
    ) -> Self {
        let (snapshot, files, copies, usages, indexes) = Default::default();
        let may_swap = machine().migration().is_none_or(|host| host.may_swap());
        Self {
            task,
            output: Writer::new(output),
            snapshot,
            migrated,
            files,
            copies,
            usages,
            indexes,
            may_swap,
        }
    }

    /// The index of `object` in `list`, to which its `record` is added if it is new.
    pub fn once<T: ?Sized, R>(
        &mut self,
        object: &Arc<T>,
        list: fn(&mut Snapshot) -> &mut Vec<R>,
        record: impl FnOnce(&mut Self) -> CheckpointResult<R>,
    ) -> CheckpointResult<Index> {
        if let Some(index) = self.index_of(object) {
            return Ok(index);
        }
        let record = record(self)?;
        let list = list(&mut self.snapshot);
        list.push(record);
        Ok(*self.indexes.entry(address(object)).or_insert(list.len() - 1))
    }

    pub fn index_of<T: ?Sized>(&self, object: &Arc<T>) -> Option<Index> {
        self.indexes.get(&address(object)).copied()
    }

    /// A number that stands for an object which has no list.
    pub fn tag<T>(&mut self, object: &Arc<T>) -> Index {
        let next = self.indexes.len();
        *self.indexes.entry(address(object)).or_insert(next)
    }

    /// The index that `file` will have. Files can hold each other, so its record comes later.
    pub fn file(&mut self, file: &Arc<File>) -> Index {
        *self.indexes.entry(address(file)).or_insert_with(|| {
            self.files.push(file.clone());
            self.files.len() - 1
        })
    }

    pub(super) fn write(mut self, freezer: &Freezer) -> CheckpointResult {
        if self.migrated.is_none() {
            tmpfs::saved::save_mounts(&mut self)?;
            sysv::saved::save(&mut self)?;
            mqueue::saved::save_named(&mut self)?;
        }
        process::saved::save(&mut self, freezer)?;
        while let Some(file) = self.files.get(self.snapshot.files.len()).cloned() {
            let record = fs::saved::File::save(&mut self, &file)?;
            self.snapshot.files.push(record);
        }
        if self.migrated.is_none() {
            self.snapshot.fingerprints = fs::saved::Fingerprints::save(&mut self)?;
        }
        tty::saved::save_sessions(&mut self);
        self.snapshot.machine = Machine::save(&self.task.kernel);
        self.output.finish(&self.snapshot).with_context(|| "cannot write the image".into())
    }
}

fn address<T: ?Sized>(object: &Arc<T>) -> usize {
    Arc::as_ptr(object).addr()
}

/// The time between a checkpoint, or a restore, and the supervisor's command to resume.
#[derive(Default)]
pub struct ResumeGate {
    is_over: AtomicBool,
    /// Whether that command has ever come.
    has_resumed: AtomicBool,
    changes: WaitQueue,
}

impl ResumeGate {
    pub fn end(&self) {
        self.is_over.store(true, SeqCst);
        self.has_resumed.store(true, SeqCst);
        self.changes.notify_all();
    }

    /// Waits for the first command to resume a restored sandbox.
    pub fn await_first(&self, task: &Task) {
        task.wait_unless_killed(&self.changes, || self.has_resumed.load(SeqCst));
    }
}

/// The supervisor's answer. It goes out when dropped, even by a thread that never started.
struct Answer(CheckpointResult);

impl Drop for Answer {
    fn drop(&mut self) {
        host_io().report(Report::Saved(self.0.clone()));
    }
}

impl Kernel {
    /// Writes an image to `output`, and sends [`Report::Saved`]. One is written at a time.
    pub fn save(self: &Arc<Self>, output: Handle) {
        let (kernel_task, answer) = (self.kernel_task(), Answer(Err(Errno::AGAIN.into())));
        let host = kernel_task.thread.host.clone();
        // If it cannot start, the answer says so.
        let _ = host.start(Space::Empty, Box::new(move || kernel_task.save_all(output, answer)));
    }
}

impl Task {
    fn save_all(&self, output: Handle, mut answer: Answer) {
        let Kernel { alarms, vaults, resume_gate, .. } = &*self.kernel;
        let write = || {
            let freezer = Freezer::of_sandbox(self)?;
            let pause = alarms.pause();
            vaults.sync(None).with_context(|| "cannot sync an encrypted mount".into())?;
            Saver::new(self, &output, None).write(&freezer)?;
            Ok((freezer, pause))
        };
        let held: CheckpointResult<_> = write();
        resume_gate.is_over.store(false, SeqCst);
        match held {
            Ok(_held) => {
                answer.0 = Ok(());
                drop((output, answer));
                self.wait_unless_killed(&resume_gate.changes, || resume_gate.is_over.load(SeqCst));
            }
            Err(failure) => answer.0 = Err(failure),
        }
    }
}
