//! `/proc/PID/exe`, `cmdline`, `environ`, `cwd` and their like, as in Linux's `fs/proc/base.c`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::IntoBytes;

use super::Target;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::fs::Link;
use crate::fs::synthetic::Text;
use crate::guest::{Ptr, Str};
use crate::process::{Capability, Task};

/// `TASK_COMM_LEN`, less the terminator.
const MAX_NAME: usize = 15;

pub fn executable(task: &Task, target: Target) -> Result<Link> {
    let executable = target.inspect_living(task)?.memory.program.lock().executable.clone();
    executable.map(Link::Jump).ok_or(Errno::NOENT)
}

pub fn working_directory(task: &Task, target: Target) -> Result<Link> {
    Ok(Link::Jump(target.inspect_living(task)?.directories.lock().cwd.clone()))
}

pub fn root_directory(task: &Task, target: Target) -> Result<Link> {
    Ok(Link::Jump(target.inspect_living(task)?.directories.lock().root.clone()))
}

pub fn name(task: &Task, target: Target, text: &mut Text) -> Result {
    text.push(&target.thread(&task.kernel)?.attributes.lock().name);
    text.line("")
}

pub fn rename(task: &Task, target: Target, name: &[u8]) -> Result {
    let thread = target.thread(&task.kernel)?;
    if !Arc::ptr_eq(&thread.process, &task.process) {
        return Err(Errno::INVAL);
    }
    let name = name.iter().copied().take_while(|&byte| byte != 0).take(MAX_NAME);
    thread.attributes.lock().name = name.collect();
    Ok(())
}

pub fn oom_adjustment(task: &Task, target: Target, text: &mut Text) -> Result {
    text.line(target.thread(&task.kernel)?.process.oom_adjustment.load(Relaxed))
}

pub fn adjust_oom(task: &Task, target: Target, line: &[u8]) -> Result {
    let number = str::from_utf8(line).ok().and_then(|line| line.trim().parse().ok());
    let number = number.filter(|number| (-1000..=1000).contains(number)).ok_or(Errno::INVAL)?;
    let adjustment = &target.thread(&task.kernel)?.process.oom_adjustment;
    if number < adjustment.load(Relaxed).min(0) && !task.credentials().has(Capability::SYS_RESOURCE)
    {
        return Err(Errno::ACCES);
    }
    adjustment.store(number, Relaxed);
    Ok(())
}

pub fn command_line(task: &Task, target: Target, text: &mut Text) -> Result {
    let thread = target.thread(&task.kernel)?;
    let Some(resources) = thread.resources() else { return Ok(()) };
    let program = resources.memory.program.lock().clone();
    let range = program.argument_range;
    let current = task.run_task_work(&thread, move || match read(&range)? {
        // A title that `setproctitle` wrote has run on into the environment.
        bytes if bytes.last() != Some(&0) => {
            let title = Str(Ptr::new(range.start)).read_at_most(PAGE_SIZE as usize);
            Some([title.unwrap_or(bytes), [0].into()].concat())
        }
        bytes => Some(bytes),
    });
    text.push(current.ok().flatten().as_deref().unwrap_or(&program.arguments));
    Ok(())
}

pub fn environment(task: &Task, target: Target, text: &mut Text) -> Result {
    let Some(resources) = target.inspect(task)? else { return Ok(()) };
    let program = resources.memory.program.lock().clone();
    let range = program.environment_range;
    let current = task.run_task_work(&*target.thread(&task.kernel)?, move || read(&range));
    text.push(current.ok().flatten().as_deref().unwrap_or(&program.environment));
    Ok(())
}

pub fn auxiliary_vector(task: &Task, target: Target, text: &mut Text) -> Result {
    if let Some(resources) = target.inspect(task)? {
        text.push(resources.memory.program.lock().auxiliary.as_bytes());
    }
    Ok(())
}

/// What the calling thread's memory holds at `range` now.
fn read(range: &Range<u64>) -> Option<Vec<u8>> {
    let bytes = Ptr::new(range.start).read_array((range.end - range.start) as usize);
    bytes.ok().filter(|bytes| !bytes.is_empty())
}
