//! `process_vm_readv`, `process_vm_writev`, `kcmp` and `membarrier`.

use alloc::sync::Arc;
use alloc::vec;
use core::cmp::Ordering;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use linux_raw_sys::general::membarrier_cmd as barrier;

use crate::abi::fs::Fd;
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::Span;
use crate::process::{Pid, Task, Thread};

calls! {
    process_vm_readv: Full,
    process_vm_writev: Full,
    kcmp: Partial("Compares open files, memory, descriptor tables, directories and handlers."),
    membarrier: Partial("The global barrier covers the sandbox. No core-serializing or `rseq` barriers."),
}

/// How much is carried between two address spaces at a time.
const CHUNK: usize = 64 << 10;

fn inspectable(task: &Task, pid: Pid) -> Result<Arc<Thread>> {
    let thread = task.kernel.thread(pid)?;
    task.may_inspect(&thread).map(|()| thread)
}

/// Calls `carry` until it moves nothing. An error after some bytes makes a short transfer.
fn in_chunks(flags: u64, mut carry: impl FnMut() -> Result<usize>) -> Result<usize> {
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    let mut done = 0;
    loop {
        match carry() {
            Err(error) if done == 0 => return Err(error),
            Ok(0) | Err(_) => return Ok(done),
            Ok(count) => done += count,
        }
    }
}

fn process_vm_readv(
    task: &Task,
    pid: Pid,
    local: Ptr<Span>,
    local_count: usize,
    remote: Ptr<Span>,
    remote_count: usize,
    flags: u64,
) -> Result<usize> {
    let mut into = Sink::vector(local, local_count)?;
    let mut from = Source::vector(remote, remote_count)?;
    in_chunks(flags, || {
        let (mut rest, mut chunk) = (from.clone(), vec![0; into.remaining().min(CHUNK)]);
        if chunk.is_empty() {
            return Ok(0);
        }
        let read = move || rest.read(&mut chunk).map(|count| (chunk, count));
        let (chunk, count) = task.run_task_work(&*inspectable(task, pid)?, read)??;
        into.write(&chunk[..count]).inspect(|&count| from.skip(count))
    })
}

fn process_vm_writev(
    task: &Task,
    pid: Pid,
    local: Ptr<Span>,
    local_count: usize,
    remote: Ptr<Span>,
    remote_count: usize,
    flags: u64,
) -> Result<usize> {
    let mut from = Source::vector(local, local_count)?;
    let mut into = Some(Sink::vector(remote, remote_count)?);
    in_chunks(flags, || {
        let Some(mut rest) = into.take().filter(|_| from.remaining() > 0) else { return Ok(0) };
        let mut chunk = vec![0; from.remaining().min(CHUNK)];
        let count = from.read(&mut chunk)?;
        let write = move || (rest.write(&chunk[..count]), rest);
        let (written, rest) = task.run_task_work(&*inspectable(task, pid)?, write)?;
        into = Some(rest).filter(|_| written == Ok(count));
        written
    })
}

fn kcmp(
    task: &Task,
    first: Pid,
    second: Pid,
    kind: u32,
    first_fd: Fd,
    second_fd: Fd,
) -> Result<u32> {
    const FILE: u32 = 0;
    const MEMORY: u32 = 1;
    const FILES: u32 = 2;
    const DIRECTORIES: u32 = 3;
    const HANDLERS: u32 = 4;

    let (first, second) = (inspectable(task, first)?, inspectable(task, second)?);
    let identity = |thread: &Thread, fd| {
        let resources = thread.resources().ok_or(Errno::SRCH)?;
        match kind {
            FILE => Ok(Arc::as_ptr(&resources.files.get_any(fd)?).addr()),
            MEMORY => Ok(Arc::as_ptr(&resources.memory).addr()),
            FILES => Ok(Arc::as_ptr(&resources.files).addr()),
            DIRECTORIES => Ok(Arc::as_ptr(&resources.directories).addr()),
            HANDLERS => Ok(Arc::as_ptr(&thread.process.threads.lock().actions).addr()),
            _ => Err(Errno::INVAL),
        }
    };
    Ok(match identity(&first, first_fd)?.cmp(&identity(&second, second_fd)?) {
        Ordering::Equal => 0,
        Ordering::Less => 1,
        Ordering::Greater => 2,
    })
}

fn membarrier(task: &Task, command: u32, flags: u32) -> Result<u32> {
    const QUERY: u32 = barrier::MEMBARRIER_CMD_QUERY as u32;
    const GLOBAL: u32 = barrier::MEMBARRIER_CMD_GLOBAL as u32;
    const PRIVATE: u32 = barrier::MEMBARRIER_CMD_PRIVATE_EXPEDITED as u32;
    const REGISTER: u32 = barrier::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED as u32;

    let memory = task.memory();
    let processes = match (command, flags) {
        (QUERY, 0) => return Ok(GLOBAL | PRIVATE | REGISTER),
        (REGISTER, 0) => {
            memory.program.lock().uses_barriers = true;
            return Ok(0);
        }
        (PRIVATE, 0) if !memory.program.lock().uses_barriers => return Err(Errno::PERM),
        (PRIVATE, 0) => vec![task.process.clone()],
        (GLOBAL, 0) => task.kernel.all_processes(),
        _ => return Err(Errno::INVAL),
    };
    fence(SeqCst);
    // A thread that sleeps, or has ended, passes a barrier before it touches memory again.
    for thread in processes.iter().flat_map(|process| process.all_threads()) {
        if !thread.sleeping.load(SeqCst) {
            let _ = task.run_task_work(&thread, || fence(SeqCst));
        }
    }
    Ok(0)
}
