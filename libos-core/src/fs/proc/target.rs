//! The process or thread that a file in `/proc` is about, and who may look into it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use crate::Kernel;
use crate::abi::fs::{Fd, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::fs::synthetic::Subject;
use crate::process::{Capability, Ids, Pid, Resources, Task, Thread};

#[derive(Clone, Copy, Default)]
pub struct Target {
    /// 0 for a file about no process.
    id: Pid,
    /// The file is under `task/`.
    pub is_thread: bool,
    pub fd: Option<Fd>,
}

impl Target {
    pub fn processes(task: &Task, _: Self) -> Result<Vec<u32>> {
        Ok(task.kernel.all_processes().iter().map(|process| process.pid as u32).collect())
    }

    /// As on Linux, any thread's number can be looked up, although only processes are listed.
    pub fn choose_process(task: &Task, _: Self, id: u32) -> Option<Self> {
        task.kernel.thread(id as Pid).ok()?;
        Some(Self { id: id as Pid, ..Self::default() })
    }

    pub fn threads(task: &Task, target: Self) -> Result<Vec<u32>> {
        let process = &target.thread(&task.kernel).or(Err(Errno::NOENT))?.process;
        let others = process.all_threads().into_iter().map(|thread| thread.tid());
        let all = [process.pid].into_iter().chain(others.filter(|&tid| tid != process.pid));
        Ok(all.map(|tid| tid as u32).collect())
    }

    pub fn choose_thread(task: &Task, target: Self, id: u32) -> Option<Self> {
        let chosen = Self { id: id as Pid, is_thread: true, fd: None };
        let process = |target: Self| Some(target.thread(&task.kernel).ok()?.process.pid);
        (process(chosen)? == process(target)?).then_some(chosen)
    }

    /// The thread, or the one that speaks for the process. `ESRCH` once it is gone.
    pub fn thread(self, kernel: &Kernel) -> Result<Arc<Thread>> {
        match kernel.process(self.id) {
            Ok(process) if !self.is_thread => process.representative().ok_or(Errno::SRCH),
            _ => kernel.thread(self.id),
        }
    }

    /// The thread's memory and files, if `task` may see them. `None` once the thread has ended.
    pub fn inspect(self, task: &Task) -> Result<Option<Resources>> {
        let thread = self.thread(&task.kernel)?;
        if may_inspect(task, &thread) { Ok(thread.resources()) } else { Err(Errno::ACCES) }
    }

    /// As [`inspect`](Self::inspect), for a name that is there only while the thread lives.
    pub fn inspect_living(self, task: &Task) -> Result<Resources> {
        match self.inspect(task) {
            Ok(None) | Err(Errno::SRCH) => Err(Errno::NOENT),
            outcome => outcome?.ok_or(Errno::NOENT),
        }
    }
}

/// Linux's rule for `PTRACE_MODE_READ_FSCREDS`.
pub fn may_inspect(task: &Task, thread: &Thread) -> bool {
    let (who, whom) = (task.credentials(), thread.credentials());
    let matches = |own: Ids, ids: Ids| [ids.real, ids.effective, ids.saved] == [own.fs; 3];
    let same_user = matches(who.uid, whom.uid) && matches(who.gid, whom.gid);
    Arc::ptr_eq(&task.process, &thread.process)
        || who.has(Capability::SYS_PTRACE)
        || same_user && thread.process.dumpable.load(Relaxed)
}

impl Subject for Target {
    fn describe(self, kernel: &Kernel, file: &mut Metadata) {
        let Ok(thread) = self.thread(kernel) else { return };
        // `ps` takes a process's user from its directory, even if its files have become root's.
        let is_public = file.kind == FileKind::Directory && file.mode == 0o555;
        if is_public || thread.process.dumpable.load(Relaxed) {
            let who = thread.credentials();
            (file.uid, file.gid) = (who.uid.effective, who.gid.effective);
        }
        if let (FileKind::Symlink, Some(fd)) = (file.kind, self.fd)
            && let Some(open) = thread.resources().and_then(|it| it.files.get_any(fd).ok())
        {
            let bits = |allowed: bool, bits| if allowed { bits } else { 0 };
            file.mode = bits(open.flags().readable(), 0o500) | bits(open.flags().writable(), 0o300);
        }
    }
}
