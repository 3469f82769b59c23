//! Starting the threads of a restored sandbox. Each waits at a gate until all are ready.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{Life, SavedThread};
use crate::abi::Result;
use crate::checkpoint::{Attempt, Blame, Index, Reader, at};
use crate::fs::{Directories, FdTable};
use crate::memory::AddressSpace;
use crate::memory::saved::Layout;
use crate::pal::{CheckpointError, Report, Space, host_io};
use crate::process::{Resources, Task};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// The restored threads, and what they share.
pub struct People {
    pub spaces: Vec<Arc<AddressSpace>>,
    pub tables: Vec<Arc<FdTable>>,
    pub directories: Vec<Arc<Mutex<Directories>>>,
    pub(super) sleepers: Vec<Sleeper>,
}

/// A thread that has yet to start.
pub(super) struct Sleeper {
    task: Task,
    saved_thread: SavedThread,
    space: Index,
    table: Index,
}

/// The threads of one address space.
pub struct Crew {
    layout: Layout,
    sleepers: Vec<Sleeper>,
}

impl People {
    pub(super) fn resources(&self, life: &Life) -> Result<Resources> {
        Ok(Resources {
            memory: at(&self.spaces, life.space)?.clone(),
            files: at(&self.tables, life.table)?.clone(),
            directories: at(&self.directories, life.directories)?.clone(),
        })
    }

    pub(super) fn add(&mut self, task: Task, life: &Life) {
        let &Life { space, table, .. } = life;
        self.sleepers.push(Sleeper { task, saved_thread: life.saved_thread.clone(), space, table });
    }

    /// For each table of descriptors, a task that has it.
    pub fn holders(&self) -> Vec<Option<&Task>> {
        let mut holders = alloc::vec![None; self.tables.len()];
        self.sleepers.iter().rev().for_each(|sleeper| holders[sleeper.table] = Some(&sleeper.task));
        holders
    }

    /// There is one of `layouts` for each space.
    pub fn into_crews(self, layouts: Vec<Layout>) -> Vec<Crew> {
        let crew = |layout| Crew { layout, sleepers: Vec::new() };
        let mut crews: Vec<_> = layouts.into_iter().map(crew).collect();
        self.sleepers.into_iter().for_each(|sleeper| crews[sleeper.space].sleepers.push(sleeper));
        crews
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

/// Starts every thread, from a `visitor` whose own address space is empty.
pub fn launch(visitor: &Task, crews: Vec<Crew>, image: Arc<Reader>, is_split: bool) -> Attempt {
    let awaited = crews.iter().map(|crew| crew.sleepers.len()).sum::<usize>().into();
    let gate = Arc::new(Gate { awaited, ..Gate::default() });
    for Crew { layout, mut sleepers } in crews {
        let Some(pioneer) = sleepers.pop() else { continue };
        pioneer.task.memory().users.store(sleepers.len() + 1, SeqCst);
        let (image, shared) = (image.clone(), gate.clone());
        pioneer.start(Space::Copy, &gate, move || {
            layout.load(&image).blame(|| "cannot map a process's memory".into())?;
            sleepers.into_iter().try_for_each(|it| it.start(Space::Same, &shared, || Ok(())))
        })?;
    }
    drop(image);
    let is_settled = || gate.awaited.load(SeqCst) == 0 || gate.failure.lock().is_some();
    visitor.wait_unless_killed(&gate.arrivals, is_settled);
    gate.failure.lock().take().map_or(Ok(()), Err)?;
    host_io().report(Report::Ready);
    if !is_split {
        visitor.kernel.resume_gate.await_first(visitor);
    }
    gate.is_open.store(true, SeqCst);
    gate.opening.notify_all();
    Ok(())
}

impl Sleeper {
    fn start(
        self,
        space: Space,
        gate: &Arc<Gate>,
        prepare: impl FnOnce() -> Attempt + Send + 'static,
    ) -> Attempt {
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
        host.start(space, Box::new(body)).blame(|| "cannot start a thread".into())
    }
}
