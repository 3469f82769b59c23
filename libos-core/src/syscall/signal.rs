//! `rt_sigaction`, `rt_sigprocmask`, `sigaltstack`, `kill` and their like.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;

use crate::abi::fs::Fd;
use crate::abi::signal::{
    ActionFlags, PaddedSigInfo, SigAction, SigInfo, SigSet, SigStack, Signal,
};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::fs::proc;
use crate::guest::Ptr;
use crate::process::{CALLER, Capability, INIT, Pid, PidFd, Process, Task, Thread};
use crate::wait::unless_handled;

calls! {
    rt_sigaction: Full,
    rt_sigprocmask: Full,
    rt_sigpending: Full,
    rt_sigsuspend: Full,
    rt_sigtimedwait: Full,
    rt_sigreturn: Full,
    sigaltstack: Full,
    pause: Full,
    kill: Full,
    tkill: Full,
    tgkill: Full,
    rt_sigqueueinfo: Full,
    rt_tgsigqueueinfo: Full,
    pidfd_send_signal: Partial("No flag is accepted."),
}

fn check_set_size(size: usize) -> Result {
    if size == size_of::<SigSet>() { Ok(()) } else { Err(Errno::INVAL) }
}

fn rt_sigaction(
    task: &Task,
    number: i32,
    new: Ptr<SigAction>,
    old: Ptr<SigAction>,
    size: usize,
) -> Result {
    check_set_size(size)?;
    let (new, signal) = (new.read_optional()?, Signal::new(number)?);
    old.write_optional(&match new {
        Some(_) if SigSet::UNBLOCKABLE.contains(signal) => return Err(Errno::INVAL),
        Some(new) => {
            let (flags, mask) =
                (new.flags & ActionFlags::all().bits(), new.mask - SigSet::UNBLOCKABLE);
            task.process.set_action(signal, SigAction { flags, mask, ..new })
        }
        None => task.process.action(signal),
    })
}

fn rt_sigprocmask(
    task: &Task,
    how: u32,
    new: Ptr<SigSet>,
    old: Ptr<SigSet>,
    size: usize,
) -> Result {
    check_set_size(size)?;
    let mask = task.signal_mask();
    if let Some(set) = new.read_optional()? {
        task.set_signal_mask(match how {
            linux::SIG_BLOCK => mask | set,
            linux::SIG_UNBLOCK => mask - set,
            linux::SIG_SETMASK => set,
            _ => return Err(Errno::INVAL),
        });
    }
    old.write_optional(&mask)
}

fn rt_sigpending(task: &Task, result: Ptr<u8>, size: usize) -> Result {
    let pending = task.pending_signals() & task.signal_mask();
    result.write_array(pending.0.to_le_bytes().get(..size).ok_or(Errno::INVAL)?)
}

fn rt_sigsuspend(task: &Task, mask: Ptr<SigSet>, size: usize) -> Result {
    check_set_size(size)?;
    task.mask_for_this_call(mask.read()?);
    pause(task)
}

fn pause(task: &Task) -> Result {
    loop {
        task.park(&mut [], None).map_err(unless_handled)?;
    }
}

fn rt_sigtimedwait(
    task: &Task,
    set: Ptr<SigSet>,
    info: Ptr<PaddedSigInfo>,
    timeout: Ptr<Timespec>,
    size: usize,
) -> Result<i32> {
    check_set_size(size)?;
    let set = set.read()?;
    let timeout = timeout.read_optional()?.map(Timespec::duration).transpose()?;
    let taken = task.await_signal(set, timeout.map(|timeout| task.deadline(timeout)));
    let taken =
        taken.map_err(|error| if error == Errno::TIMEDOUT { Errno::AGAIN } else { Errno::INTR })?;
    info.write_optional(&taken.into())?;
    Ok(taken.number)
}

fn rt_sigreturn(task: &Task) -> Result<u64> {
    if task.pop_frame().is_err() {
        task.force(SigInfo::from_kernel(Signal::SEGV));
    }
    Ok(task.context.borrow().registers.rax)
}

fn sigaltstack(task: &Task, new: Ptr<SigStack>, old: Ptr<SigStack>) -> Result {
    let current = task.describe_signal_stack();
    new.read_optional()?.map(|new| task.set_signal_stack(new)).transpose()?;
    old.write_optional(&current)
}

/// What a sender asks for. With no signal, it only asks whether it could send one.
type Message = Option<SigInfo>;

fn message(task: &Task, number: i32, code: i32) -> Result<Message> {
    Ok(Signal::optional(number)?.map(|signal| task.signal_info(signal, code)))
}

/// A message that the guest composed. Only to itself may it pose as `kill` or as the kernel.
fn composed(task: &Task, target: Pid, number: i32, info: Ptr<PaddedSigInfo>) -> Result<Message> {
    let mut info = info.read()?.0;
    if (info.code >= 0 || info.code == linux::SI_TKILL) && target != task.tid() {
        return Err(Errno::PERM);
    }
    info.number = number;
    Ok(Signal::optional(number)?.map(|_| info))
}

fn check_permission(task: &Task, target: &Thread, message: Message) -> Result {
    let continues = message.is_some_and(|info| info.signal() == Signal::CONT);
    let allowed = Arc::ptr_eq(&task.process, &target.process)
        || task.credentials().may_signal(&target.credentials())
        || (continues && task.process.session() == target.process.session());
    if allowed { Ok(()) } else { Err(Errno::PERM) }
}

fn to_process(task: &Task, process: &Arc<Process>, message: Message) -> Result {
    check_permission(task, &*process.representative().ok_or(Errno::SRCH)?, message)?;
    message.map_or(Ok(()), |info| task.kernel.signal_process(process, info))
}

fn to_pid(task: &Task, pid: Pid, message: Message) -> Result {
    match pid {
        _ if pid == task.process.pid => to_process(task, &task.process, message),
        // Like Linux's `init`, these belong to root and take no signal.
        INIT | CALLER if task.credentials().has(Capability::KILL) => Ok(()),
        INIT | CALLER => Err(Errno::PERM),
        _ => to_process(task, &task.kernel.thread(pid)?.process, message),
    }
}

fn to_thread(task: &Task, pid: Option<Pid>, tid: Pid, message: Message) -> Result {
    if tid <= 0 || pid.is_some_and(|pid| pid <= 0) {
        return Err(Errno::INVAL);
    }
    let thread = task.kernel.thread(tid)?;
    if pid.is_some_and(|pid| pid != thread.process.pid) {
        return Err(Errno::SRCH);
    }
    check_permission(task, &thread, message)?;
    message.map_or(Ok(()), |info| task.kernel.signal_thread(&thread, info))
}

fn kill(task: &Task, pid: Pid, number: i32) -> Result {
    let message = message(task, number, linux::SI_USER as i32)?;
    if pid > 0 {
        return to_pid(task, pid, message);
    }
    let group = if pid == 0 { task.process.group() } else { pid.wrapping_neg() };
    let mut targets = task.kernel.all_processes();
    targets.retain(|process| {
        if pid == -1 { process.pid != task.process.pid } else { process.group() == group }
    });
    let outcomes = targets.iter().map(|process| to_process(task, process, message));
    outcomes.fold(Err(Errno::SRCH), Result::or)
}

fn tkill(task: &Task, tid: Pid, number: i32) -> Result {
    to_thread(task, None, tid, message(task, number, linux::SI_TKILL)?)
}

fn tgkill(task: &Task, pid: Pid, tid: Pid, number: i32) -> Result {
    to_thread(task, Some(pid), tid, message(task, number, linux::SI_TKILL)?)
}

fn rt_sigqueueinfo(task: &Task, pid: Pid, number: i32, info: Ptr<PaddedSigInfo>) -> Result {
    to_pid(task, pid, composed(task, pid, number, info)?)
}

fn rt_tgsigqueueinfo(
    task: &Task,
    pid: Pid,
    tid: Pid,
    number: i32,
    info: Ptr<PaddedSigInfo>,
) -> Result {
    to_thread(task, Some(pid), tid, composed(task, tid, number, info)?)
}

fn pidfd_send_signal(
    task: &Task,
    pidfd: Fd,
    number: i32,
    info: Ptr<PaddedSigInfo>,
    flags: u32,
) -> Result {
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    let file = task.file(pidfd)?;
    let process = match proc::process_at(&file.dentry) {
        Some(pid) => task.kernel.process(pid)?,
        None => PidFd::process(&file)?,
    };
    let message = match info.read_optional()? {
        None => message(task, number, linux::SI_USER as i32)?,
        Some(given) if given.0.number != number => return Err(Errno::INVAL),
        Some(_) => composed(task, process.pid, number, info)?,
    };
    to_process(task, &process, message)
}
