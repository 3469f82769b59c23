//! Splitting: a process moves to a sandbox of its own, with a part of this one's policy.
//!
//! It is saved alone, and the supervisor restores it in a new sandbox. A [proxy process](proxy)
//! keeps its place here, for its parent to wait for. Nothing here is trusted to keep the policy
//! from widening.

mod migrated;
mod proxy;
mod request;

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use self::migrated::MigratedResources;
use self::proxy::{Loan, ProxyProcess};
use self::request::Request;
use super::{CheckpointResult, Saver, quoted};
use crate::abi::fs::Fd;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result, nr};
use crate::exec::{Command, Executable};
use crate::fs::locks::saved::Locks;
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Seeking};
use crate::guest::{Sink, Source};
use crate::pal::{CheckpointError, Outcome, Report, host_io, machine};
use crate::policy::Subset;
use crate::process::saved::SavedThread;
use crate::process::{Children, Freezer, Process, Status, Task, WaitFlags};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// The calls whose result is that of one write.
const WRITES: [u32; 5] = [nr::write, nr::writev, nr::pwrite64, nr::pwritev, nr::pwritev2];

/// `/dev/clathra/move`: the process that writes a request goes on in the new sandbox.
pub struct Move;

impl FileOps for Move {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Own
    }

    fn does_its_own_waiting(&self) -> bool {
        true
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let (task, length) = (io.task, from.remaining());
        let request = Request::read(task, from)?;
        let call = task.context.borrow().registers.rax as u32;
        if !request.command.is_empty() || !WRITES.contains(&call) {
            return Err(Errno::INVAL);
        }
        leave(task, request, SavedThread::of(task, None).after_call(length as u64))?.serve(task);
        Ok(length)
    }
}

/// `/dev/clathra/spawn`: a request starts a child in the new sandbox. A read waits for that child,
/// and gives its status as a shell would.
#[derive(Default)]
pub struct Spawn {
    child: Mutex<Option<Arc<Process>>>,
    unread: Mutex<Vec<u8>>,
}

impl FileOps for Spawn {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Own
    }

    fn does_its_own_waiting(&self) -> bool {
        true
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let (task, length) = (io.task, from.remaining());
        let request = Request::read(task, from)?;
        let path = request.command.first().ok_or(Errno::INVAL)?.clone();
        let environment = task.memory().program.lock().environment.clone();
        let variables = environment.split(|&byte| byte == 0).filter(|entry| !entry.is_empty());
        let command = Command {
            file: task.lookup(Fd::CWD, &path, true)?,
            path,
            arguments: request.command.iter().collect(),
            environment: variables.collect(),
            is_first: false,
        };
        let executable = Executable::find(task, command).map_err(|exec_error| exec_error.error)?;
        *self.child.lock() = Some(spawn(task, executable, request)?);
        Ok(length)
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let child = self.child.lock().clone();
        if let Some(child) = child {
            let status = match io.task.wait_until(&child.changes, None, || child.status())? {
                Status::Exited(code) => code.into(),
                Status::Killed(signal) => 128 + signal.number(),
            };
            (*self.child.lock(), *self.unread.lock()) = (None, format!("{status}\n").into());
            reap(io.task, &child);
        }
        let mut unread = self.unread.lock();
        into.write(&unread).inspect(|&count| drop(unread.drain(..count)))
    }
}

/// A shell writes a request with its standard output put aside. The child gets that back, if it is
/// still the caller's stream.
fn take_back_output(child: &Task) {
    let (files, streams) = (child.files(), child.kernel.streams.lock());
    let is_portal = |file: &Arc<File>| file.downcast::<Spawn>().is_some();
    let output = files.list().into_iter().find(|(_, file)| streams.number_of(file) == Some(1));
    if let Some((_, output)) =
        output.filter(|_| files.get_any(Fd(1)).is_ok_and(|it| is_portal(&it)))
    {
        // A descriptor that is open is not reserved, so this cannot fail.
        let _ = files.replace(Fd(1), output, false);
    }
    files.close_where(|_, it| is_portal(&it.file));
}

fn spawn(task: &Task, executable: Box<Executable>, request: Request) -> Result<Arc<Process>> {
    let answer = Arc::new((Mutex::new(None), WaitQueue::default()));
    let shared = answer.clone();
    let child = task.start_program(executable, move |child| {
        take_back_output(child);
        let is_kept = |file: &_| request.kept.iter().any(|kept| Arc::ptr_eq(kept, file));
        child.files().close_where(|_, it| it.close_on_exec && !is_kept(&it.file));
        let left = leave(child, request, SavedThread::of(child, None));
        *shared.0.lock() = Some(left.as_ref().map(drop).map_err(|error| *error));
        shared.1.notify_all();
        match left {
            Ok(proxy) => proxy.serve(child),
            Err(_) => child.exit_thread(u8::MAX),
        }
    })?;
    let _hears_of_its_end = child.changes.subscribe(task.thread.clone(), Events::all());
    task.wait_unless_killed(&answer.1, || answer.0.lock().is_some() || child.status().is_some());
    let outcome = answer.0.lock().unwrap_or(Err(Errno::IO));
    if outcome.is_err() {
        task.wait_unless_killed(&child.changes, || child.status().is_some());
        reap(task, &child);
    }
    // Only a checkpoint can have had the child first, and the request may then be made again.
    outcome.map(|()| child)
}

/// Collects a `child` that has ended, unless that has been done, or is another's to do.
fn reap(task: &Task, child: &Process) {
    let _ = task.wait_for_child(Children::Only(child.pid), WaitFlags::EXITED | WaitFlags::NOHANG);
}

/// Locks stay behind, and end with their holder here. A process that took the file along would go
/// on as if it still had them.
fn check_no_lock_is_lost(task: &Task, migrated: &MigratedResources) -> CheckpointResult {
    let others = task.kernel.all_processes().into_iter().filter(|it| it.pid != task.process.pid);
    let tables = others.filter_map(|process| Some(process.representative()?.resources()?.files));
    let is_open_elsewhere = |file: &Arc<File>| {
        tables.clone().any(|table| table.list().iter().any(|(_, it)| Arc::ptr_eq(it, file)))
    };
    for (_, file) in task.files().list() {
        let path = file.dentry.path_to(b"");
        let loses_one = !Locks::of_table(&task.files(), &file).is_empty()
            || !Locks::of_file(task, &file).is_empty() && !is_open_elsewhere(&file);
        if loses_one && (migrated.is_named(&file) || migrated.shows(&path)) {
            return Err(CheckpointError::busy(format!(
                "it would lose its lock on {}",
                quoted(&path)
            )));
        }
    }
    Ok(())
}

/// Starts the new sandbox, in which the process of `task` goes on from `saved_thread`.
fn leave(task: &Task, request: Request, saved_thread: SavedThread) -> Result<ProxyProcess> {
    let cause = |CheckpointError { what, error }| {
        if let (Some(what), Some(Errno::BUSY)) = (what, error) {
            let pid = task.process.pid;
            host_io()
                .report(Report::Warning(format!("process {pid} cannot leave its sandbox: {what}")));
        }
        error.unwrap_or(Errno::IO)
    };
    let host = machine().migration().ok_or(Errno::OPNOTSUPP)?;
    let Request { subset, kept, .. } = request;
    let mut migrated = MigratedResources::new(task.kernel.config.policy.narrowed(&subset)?, kept);
    let loan = Loan::take(task, subset.limits)?;
    let freezer = Freezer::of_process(task, saved_thread).map_err(cause)?;
    check_no_lock_is_lost(task, &migrated).map_err(cause)?;
    let image = host_io().create_memory()?;
    let pause = task.kernel.alarms.pause();
    Saver::new(task, &image, Some(&mut migrated)).write(&freezer).map_err(cause)?;
    drop(pause);

    let subset = Subset { streams: migrated.streams, ..subset };
    let child_sandbox = host.split(subset, &image, &migrated.passed)?;
    let proxy = ProxyProcess::new(child_sandbox, migrated.relayed, loan);
    drop(image);
    match proxy.first_report(task)? {
        Report::Ready => task.become_proxy(freezer),
        Report::Ended(Outcome::NotRestored(failure)) => return Err(cause(failure)),
        _ => return Err(Errno::IO),
    }
    Ok(proxy)
}
