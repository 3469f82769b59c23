//! What a process runs, with what arguments, and where.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::IntoBytes;

use super::Target;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::fs::Link;
use crate::fs::synthetic::Text;
use crate::guest::{Ptr, Str};
use crate::memory::AddressSpace;
use crate::process::Task;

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
    text.push(&target.thread(&task.kernel)?.traits.lock().name);
    text.line("")
}

pub fn rename(task: &Task, target: Target, name: &[u8]) -> Result {
    let thread = target.thread(&task.kernel)?;
    if !Arc::ptr_eq(&thread.process, &task.process) {
        return Err(Errno::INVAL);
    }
    let name = name.iter().copied().take_while(|&byte| byte != 0).take(MAX_NAME);
    thread.traits.lock().name = name.collect();
    Ok(())
}

pub fn command_line(task: &Task, target: Target, text: &mut Text) -> Result {
    let Some(resources) = target.thread(&task.kernel)?.resources() else { return Ok(()) };
    let program = resources.memory.program.lock().clone();
    match current(task, &resources.memory, &program.argument_range) {
        // A title that `setproctitle` wrote has run on into the environment.
        Some(bytes) if bytes.last() != Some(&0) => {
            let title = Str(Ptr::new(program.argument_range.start));
            text.push(&title.read_at_most(PAGE_SIZE as usize).unwrap_or(bytes));
            text.push(b"\0");
        }
        Some(bytes) => text.push(&bytes),
        None => text.push(&program.arguments),
    }
    Ok(())
}

pub fn environment(task: &Task, target: Target, text: &mut Text) -> Result {
    let Some(resources) = target.inspect(task)? else { return Ok(()) };
    let program = resources.memory.program.lock().clone();
    let bytes = current(task, &resources.memory, &program.environment_range);
    text.push(bytes.as_deref().unwrap_or(&program.environment));
    Ok(())
}

pub fn auxiliary_vector(task: &Task, target: Target, text: &mut Text) -> Result {
    if let Some(resources) = target.inspect(task)? {
        text.push(resources.memory.program.lock().auxiliary.as_bytes());
    }
    Ok(())
}

/// What `range` holds now. A thread can reach no memory but its own.
fn current(task: &Task, memory: &Arc<AddressSpace>, range: &Range<u64>) -> Option<Vec<u8>> {
    if range.is_empty() || !Arc::ptr_eq(memory, &task.memory()) {
        return None;
    }
    Ptr::new(range.start).read_array((range.end - range.start) as usize).ok()
}
