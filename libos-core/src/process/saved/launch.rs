//! Starting the threads of a restored sandbox. Each waits at a gate until all are ready.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{LiveThread, SavedThread};
use crate::abi::Result;
use crate::checkpoint::{CheckpointResult, ErrorContext, Index, Reader, at};
use crate::fs::{Directories, FdTable};
use crate::memory::AddressSpace;
use crate::memory::saved::Layout;
use crate::pal::{CheckpointError, Report, Space, host_io};
use crate::process::{Resources, Task};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// The restored threads, and what they share.
pub struct RestoredThreads {
    pub spaces: Vec<Arc<AddressSpace>>,
    pub tables: Vec<Arc<FdTable>>,
    pub directories: Vec<Arc<Mutex<Directories>>>,
    pub(super) pending_threads: Vec<PendingThread>,
}

/// A thread that has yet to start.
pub(super) struct PendingThread {
    task: Task,
    saved_thread: SavedThread,
    space: Index,
    table: Index,
}

/// The restored threads of one address space.
pub struct SpaceThreads {
    layout: Layout,
    pending_threads: Vec<PendingThread>,
}

impl RestoredThreads {
    pub(super) fn resources(&self, live: &LiveThread) -> Result<Resources> {
        Ok(Resources {
            memory: at(&self.spaces, live.space)?.clone(),
            files: at(&self.tables, live.table)?.clone(),
            directories: at(&self.directories, live.directories)?.clone(),
        })
    }

    pub(super) fn add(&mut self, task: Task, live: &LiveThread) {
        let &LiveThread { space, table, .. } = live;
        self.pending_threads.push(PendingThread {
            task,
            saved_thread: live.saved_thread.clone(),
            space,
            table,
        });
    }

    /// For each table of descriptors, a task that has it.
    pub fn holders(&self) -> Vec<Option<&Task>> {
        let mut holders = alloc::vec![None; self.tables.len()];
        self.pending_threads
            .iter()
            .rev()
            .for_each(|pending| holders[pending.table] = Some(&pending.task));
        holders
    }

    /// There is one of `layouts` for each space.
    pub fn group_by_space(self, layouts: Vec<Layout>) -> Vec<SpaceThreads> {
        let space_threads = |layout| SpaceThreads { layout, pending_threads: Vec::new() };
        let mut groups: Vec<_> = layouts.into_iter().map(space_threads).collect();
        self.pending_threads
            .into_iter()
            .for_each(|pending| groups[pending.space].pending_threads.push(pending));
        groups
    }
}

#[derive(Default)]
struct Gate {
    /// How many threads are not ready.
    awaited: AtomicUsize,
    failure: Mutex<Option<CheckpointError>>,
    arrivals: WaitQueue,
    is_open: AtomicBool,
    opening: WaitQueue,
}

impl Gate {
    fn fail(&self, failure: CheckpointError) {
        self.failure.lock().get_or_insert(failure);
        self.arrivals.notify_all();
    }
}

/// Starts every thread, from a `kernel_task` whose own address space is empty.
pub fn launch(
    kernel_task: &Task,
    groups: Vec<SpaceThreads>,
    image: Arc<Reader>,
    is_split: bool,
) -> CheckpointResult {
    let awaited = groups
        .iter()
        .map(|space_threads| space_threads.pending_threads.len())
        .sum::<usize>()
        .into();
    let gate = Arc::new(Gate { awaited, ..Gate::default() });
    for SpaceThreads { layout, mut pending_threads } in groups {
        let Some(pioneer) = pending_threads.pop() else { continue };
        pioneer.task.memory().users.store(pending_threads.len() + 1, SeqCst);
        let (image, shared) = (image.clone(), gate.clone());
        pioneer.start(Space::Copy, &gate, move || {
            layout.load(&image).with_context(|| "cannot map a process's memory".into())?;
            pending_threads.into_iter().try_for_each(|it| it.start(Space::Same, &shared, || Ok(())))
        })?;
    }
    drop(image);
    let is_settled = || gate.awaited.load(SeqCst) == 0 || gate.failure.lock().is_some();
    kernel_task.wait_unless_killed(&gate.arrivals, is_settled);
    gate.failure.lock().take().map_or(Ok(()), Err)?;
    host_io().report(Report::Ready);
    if !is_split {
        kernel_task.kernel.resume_gate.await_first(kernel_task);
    }
    gate.is_open.store(true, SeqCst);
    gate.opening.notify_all();
    Ok(())
}

impl PendingThread {
    fn start(
        self,
        space: Space,
        gate: &Arc<Gate>,
        prepare: impl FnOnce() -> CheckpointResult + Send + 'static,
    ) -> CheckpointResult {
        let Self { task, saved_thread, .. } = self;
        let (host, gate) = (task.thread.host.clone(), gate.clone());
        let body = move || match prepare().and_then(|()| Ok(saved_thread.restore(&task)?)) {
            Err(failure) => gate.fail(failure),
            Ok(call) => {
                if gate.awaited.fetch_sub(1, SeqCst) == 1 {
                    gate.arrivals.notify_all();
                }
                task.wait_unless_killed(&gate.opening, || gate.is_open.load(SeqCst));
                drop((saved_thread, gate));
                task.run_from(call);
            }
        };
        host.start(space, Box::new(body)).with_context(|| "cannot start a thread".into())
    }
}
