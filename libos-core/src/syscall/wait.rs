//! `wait4`, `waitid`, `getrusage` and `times`.

use linux_raw_sys::general as linux;
use zerocopy::{Immutable, IntoBytes};

use super::argument::{known, only};
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::signal::PaddedSigInfo;
use crate::abi::time::Timeval;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::{Usage, machine};
use crate::process::{Children, Event, Pid, PidFd, Status, Task, WaitFlags};
use crate::time::{Instant, ticks};

calls! {
    wait4: Partial("`__WNOTHREAD` has no effect."),
    waitid: Partial("`__WNOTHREAD` has no effect."),
    getrusage: Partial("Block operations are not counted."),
    times: Full,
}

flag_arguments!(WaitFlags);

/// `struct rusage`
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Rusage {
    user: Timeval,
    system: Timeval,
    peak_memory: u64,
    unmaintained_sizes: [u64; 3],
    minor_faults: u64,
    major_faults: u64,
    unmaintained_counts: [u64; 6],
    voluntary_switches: u64,
    forced_switches: u64,
}

impl From<Usage> for Rusage {
    fn from(usage: Usage) -> Self {
        Self {
            user: usage.user.into(),
            system: usage.system.into(),
            peak_memory: usage.peak_memory,
            minor_faults: usage.minor_faults,
            major_faults: usage.major_faults,
            voluntary_switches: usage.voluntary_switches,
            forced_switches: usage.forced_switches,
            ..Self::default()
        }
    }
}

fn wait4(
    task: &Task,
    pid: Pid,
    status: Ptr<i32>,
    flags: WaitFlags,
    usage: Ptr<Rusage>,
) -> Result<Pid> {
    let flags = only(flags, WaitFlags::all() - WaitFlags::EXITED - WaitFlags::NOWAIT)?;
    let which = match pid {
        -1 => Children::Any,
        0 => Children::Group(task.process.group()),
        ..0 => Children::Group(pid.checked_neg().ok_or(Errno::SRCH)?),
        _ => Children::Only(pid),
    };
    let Some(child) = task.wait_for_child(which, flags | WaitFlags::EXITED)? else { return Ok(0) };
    status.write_optional(&match child.event {
        Event::Ended(Status::Exited(code)) => i32::from(code) << 8,
        Event::Ended(Status::Killed(signal)) => signal.number(),
        Event::Stopped(signal) => signal.number() << 8 | 0x7f,
        Event::Continued => 0xffff,
    })?;
    usage.write_optional(&child.usage.into())?;
    Ok(child.pid)
}

fn waitid(
    task: &Task,
    kind: u32,
    id: i32,
    info: Ptr<PaddedSigInfo>,
    flags: WaitFlags,
    usage: Ptr<Rusage>,
) -> Result {
    if !known(flags)?.intersects(WaitFlags::EXITED | WaitFlags::STOPPED | WaitFlags::CONTINUED) {
        return Err(Errno::INVAL);
    }
    let mut effective = flags;
    let which = match (kind, id) {
        (linux::P_ALL, _) => Children::Any,
        (linux::P_PID, 1..) => Children::Only(id),
        (linux::P_PGID, 0) => Children::Group(task.process.group()),
        (linux::P_PGID, 1..) => Children::Group(id),
        (linux::P_PIDFD, 0..) => {
            let file = task.file(Fd(id))?;
            if file.flags().contains(OpenFlags::NONBLOCK) {
                effective |= WaitFlags::NOHANG;
            }
            Children::Only(PidFd::process(&file)?.pid)
        }
        _ => return Err(Errno::INVAL),
    };
    match task.wait_for_child(which, effective)? {
        Some(child) => {
            usage.write_optional(&child.usage.into())?;
            info.write_optional(&child.info.into())
        }
        None if effective != flags => Err(Errno::AGAIN),
        None => info.write_optional(&PaddedSigInfo::default()),
    }
}

fn getrusage(task: &Task, whose: i32, result: Ptr<Rusage>) -> Result {
    let usage = match whose {
        linux::RUSAGE_CHILDREN => task.process.family.lock().children_usage,
        _ if whose as u32 == linux::RUSAGE_SELF => machine().usage(true),
        _ if whose as u32 == linux::RUSAGE_THREAD => machine().usage(false),
        _ => return Err(Errno::INVAL),
    };
    result.write(&usage.into())
}

fn times(task: &Task, result: Ptr<[u64; 4]>) -> Result<u64> {
    let (own, children) = (machine().usage(true), task.process.family.lock().children_usage);
    result.write_optional(&[own.user, own.system, children.user, children.system].map(ticks))?;
    Ok(ticks(Instant::now().0))
}
