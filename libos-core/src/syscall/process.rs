//! `fork`, `clone`, `exit`, `getpid`, `setsid` and `pidfd_open`.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, IntoBytes};

use super::argument::only;
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::machine;
use crate::process::{CALLER, CloneArgs, CloneFlags, INIT, Pid, PidFd, Process, Status, Task};
use crate::sync::Mutex;

calls! {
    fork: Full,
    vfork: Full,
    clone: Partial("Namespaces are refused."),
    clone3: Partial("Namespaces, `set_tid` and cgroups are refused."),
    unshare: Partial("Namespaces are refused."),
    exit: Full,
    exit_group: Full,
    set_tid_address: Full,
    arch_prctl: Partial("Only the `fs` base can be set: `gs` is the kernel's."),
    getpid: Full,
    gettid: Full,
    getppid: Full,
    getpgrp: Full,
    getpgid: Full,
    setpgid: Full,
    getsid: Full,
    setsid: Full,
    pidfd_open: Partial("`PIDFD_THREAD` is refused."),
    pidfd_getfd: Full,
}

const NAMESPACES: u64 = (linux::CLONE_NEWNS
    | linux::CLONE_NEWCGROUP
    | linux::CLONE_NEWUTS
    | linux::CLONE_NEWIPC
    | linux::CLONE_NEWUSER
    | linux::CLONE_NEWPID
    | linux::CLONE_NEWNET
    | linux::CLONE_NEWTIME) as u64;

/// The first address that x86-64 does not give to programs.
const ADDRESS_LIMIT: u64 = (1 << 47) - 4096;

fn fork(task: &Task) -> Result<Pid> {
    task.spawn(CloneArgs { exit_signal: Some(Signal::CHLD), ..CloneArgs::default() })
}

fn vfork(task: &Task) -> Result<Pid> {
    let flags = CloneFlags::VM | CloneFlags::VFORK;
    task.spawn(CloneArgs { flags, exit_signal: Some(Signal::CHLD), ..CloneArgs::default() })
}

fn clone(
    task: &Task,
    flags: u32,
    stack: u64,
    parent_tid: Ptr<u32>,
    child_tid: Ptr<u32>,
    thread_pointer: u64,
) -> Result<Pid> {
    let exit_signal = Signal::new((flags & linux::CSIGNAL) as i32).ok();
    let flags = clone_flags((flags & !linux::CSIGNAL).into())?;
    if flags.contains(CloneFlags::PIDFD)
        && flags.intersects(CloneFlags::PARENT_SETTID | CloneFlags::DETACHED)
    {
        return Err(Errno::INVAL);
    }
    let pidfd = parent_tid.cast();
    spawn(
        task,
        CloneArgs { flags, exit_signal, stack, thread_pointer, parent_tid, child_tid, pidfd },
    )
}

/// `struct clone_args`
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    thread_pointer: u64,
    set_tid: [u64; 2],
    cgroup: u64,
}

fn clone3(task: &Task, arguments: Ptr<CloneArguments>, size: usize) -> Result<Pid> {
    let arguments = arguments.read_extensible(size, linux::CLONE_ARGS_SIZE_VER0 as usize)?;
    let flags = clone_flags(arguments.flags)?;
    let exit_signal =
        Signal::optional(arguments.exit_signal.try_into().map_err(|_| Errno::INVAL)?)?;
    if flags.contains(CloneFlags::DETACHED)
        || (exit_signal.is_some() && flags.intersects(CloneFlags::THREAD | CloneFlags::PARENT))
        || (arguments.stack == 0) != (arguments.stack_size == 0)
        || arguments.set_tid != [0, 0]
    {
        return Err(Errno::INVAL);
    }
    spawn(
        task,
        CloneArgs {
            flags,
            exit_signal,
            stack: arguments.stack.wrapping_add(arguments.stack_size),
            thread_pointer: arguments.thread_pointer,
            parent_tid: Ptr::new(arguments.parent_tid),
            child_tid: Ptr::new(arguments.child_tid),
            pidfd: Ptr::new(arguments.pidfd),
        },
    )
}

fn clone_flags(bits: u64) -> Result<CloneFlags> {
    let flags = CloneFlags::from_bits(bits & !NAMESPACES).ok_or(Errno::INVAL)?;
    match bits & NAMESPACES {
        0 => Ok(flags),
        _ if flags.intersects(CloneFlags::FS | CloneFlags::THREAD) => Err(Errno::INVAL),
        _ => Err(Errno::PERM),
    }
}

fn spawn(task: &Task, clone_args: CloneArgs) -> Result<Pid> {
    let has = |flags| clone_args.flags.contains(flags);
    if (has(CloneFlags::THREAD) && (!has(CloneFlags::SIGHAND) || has(CloneFlags::PIDFD)))
        || (has(CloneFlags::SIGHAND) && (!has(CloneFlags::VM) || has(CloneFlags::CLEAR_SIGHAND)))
    {
        return Err(Errno::INVAL);
    }
    if has(CloneFlags::SETTLS) && clone_args.thread_pointer >= ADDRESS_LIMIT {
        return Err(Errno::PERM);
    }
    task.spawn(clone_args)
}

fn unshare(task: &Task, flags: u64) -> Result {
    let implied = CloneFlags::VM | CloneFlags::SIGHAND | CloneFlags::THREAD;
    let flags = only(
        clone_flags(flags)?,
        implied | CloneFlags::FILES | CloneFlags::FS | CloneFlags::SYSVSEM,
    )?;
    if flags.intersects(implied) && task.process.threads.lock().members.len() > 1 {
        return Err(Errno::INVAL);
    }
    if flags.contains(CloneFlags::FILES) {
        task.unshare_files();
    }
    if flags.contains(CloneFlags::FS) {
        let copy = task.directories().lock().clone();
        task.change_resources(|resources| resources.directories = Mutex::new(copy).into());
    }
    Ok(())
}

fn exit(task: &Task, code: i32) -> Result {
    task.exit_thread(code as u8);
    Ok(())
}

fn exit_group(task: &Task, code: i32) -> Result {
    task.process.threads.lock().end(Status::Exited(code as u8));
    Ok(())
}

fn set_tid_address(task: &Task, word: Ptr<u32>) -> Result<Pid> {
    task.clear_on_exit.set(word);
    Ok(task.tid())
}

fn arch_prctl(_: &Task, code: u32, address: u64) -> Result {
    const ARCH_GET_FS: u32 = 0x1003;
    match code {
        linux::ARCH_SET_FS if address >= ADDRESS_LIMIT => return Err(Errno::PERM),
        linux::ARCH_SET_FS => machine().set_thread_pointer(address),
        ARCH_GET_FS => Ptr::new(address).write(&machine().thread_pointer())?,
        _ => return Err(Errno::INVAL),
    }
    Ok(())
}

fn getpid(task: &Task) -> Result<Pid> {
    Ok(task.process.pid)
}

fn gettid(task: &Task) -> Result<Pid> {
    Ok(task.tid())
}

fn getppid(task: &Task) -> Result<Pid> {
    Ok(task.process.parent())
}

fn getpgrp(task: &Task) -> Result<Pid> {
    Ok(task.process.group())
}

/// The group or the session of `pid`. Those outside the sandbox lead their own.
fn membership(task: &Task, pid: Pid, of: fn(&Process) -> Pid) -> Result<Pid> {
    match pid {
        0 => Ok(of(&task.process)),
        INIT | CALLER => Ok(pid),
        _ => Ok(of(&task.kernel.thread(pid)?.process)),
    }
}

fn getpgid(task: &Task, pid: Pid) -> Result<Pid> {
    membership(task, pid, Process::group)
}

fn getsid(task: &Task, pid: Pid) -> Result<Pid> {
    membership(task, pid, Process::session)
}

fn setpgid(task: &Task, pid: Pid, group: Pid) -> Result {
    let pid = if pid == 0 { task.process.pid } else { pid };
    let group = if group == 0 { pid } else { group };
    if group < 0 {
        return Err(Errno::INVAL);
    }
    task.kernel.processes.lock().set_group(&task.process, pid, group)
}

fn setsid(task: &Task) -> Result<Pid> {
    task.kernel.processes.lock().start_session(&task.process)?;
    Ok(task.process.pid)
}

fn pidfd_open(task: &Task, pid: Pid, flags: OpenFlags) -> Result<Fd> {
    let flags = only(flags, OpenFlags::NONBLOCK)?;
    if pid <= 0 {
        return Err(Errno::INVAL);
    }
    PidFd::install(task, task.kernel.process(pid)?, flags)
}

fn pidfd_getfd(task: &Task, pidfd: Fd, fd: Fd, flags: u32) -> Result<Fd> {
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    let owner = PidFd::process(&*task.file(pidfd)?)?.representative().ok_or(Errno::SRCH)?;
    task.may_inspect(&owner)?;
    task.install(owner.resources().ok_or(Errno::SRCH)?.files.get_any(fd)?, true)
}
