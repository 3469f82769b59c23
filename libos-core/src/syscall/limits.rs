//! `getrlimit`, `setrlimit` and `prlimit64`.

use alloc::sync::Arc;

use zerocopy::TryFromBytes;

use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::{Capability, Limit, Pid, Process, Resource, Task};

calls! {
    getrlimit: Full,
    setrlimit: Full,
    prlimit64: Full,
}

/// `getrlimit(2)`
fn getrlimit(task: &Task, resource: u32, limit: Ptr<Limit>) -> Result {
    limit.write(&exchange(task, &task.process, resource, None)?)
}

/// `setrlimit(2)`
fn setrlimit(task: &Task, resource: u32, limit: Ptr<Limit>) -> Result {
    exchange(task, &task.process, resource, Some(limit.read()?)).map(drop)
}

/// `prlimit(2)`
fn prlimit64(task: &Task, pid: Pid, resource: u32, new: Ptr<Limit>, old: Ptr<Limit>) -> Result {
    let new = new.read_optional()?;
    let target = if pid == 0 { task.thread.clone() } else { task.kernel.thread(pid)? };
    if !Arc::ptr_eq(&target, &task.thread) {
        let (who, owner) = (task.credentials(), target.credentials());
        let alike = [(who.uid, owner.uid), (who.gid, owner.gid)]
            .iter()
            .all(|(mine, its)| [its.real, its.effective, its.saved] == [mine.real; 3]);
        if !alike {
            who.require(Capability::SYS_RESOURCE)?;
        }
    }
    old.write_optional(&exchange(task, &target.process, resource, new)?)
}

/// Returns a limit, after replacing it if there is a `new` one.
fn exchange(
    task: &Task,
    process: &Arc<Process>,
    resource: u32,
    new: Option<Limit>,
) -> Result<Limit> {
    let resource = Resource::try_read_from_bytes(&resource.to_ne_bytes()).or(Err(Errno::INVAL))?;
    let Some(new) = new else { return Ok(process.limits.get(resource)) };
    let old = process.limits.change(resource, new, &task.credentials())?;
    if resource == Resource::CpuTime {
        process.watch_processor_limit(&task.kernel);
    }
    Ok(old)
}
