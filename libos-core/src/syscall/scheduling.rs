//! `sched_setscheduler`, `sched_setaffinity`, `setpriority`, `ioprio_set` and their like.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::memory::PAGE_SIZE;
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::machine;
use crate::process::{Capability, Pid, SchedParams, SchedPolicy, Scheduling, Task, Thread};
use crate::time::TICK;

const RECORDED: &str = "Reads back and is inherited, but does not reach the host's scheduler.";

calls! {
    sched_yield: Full,
    sched_getaffinity: Full,
    sched_setaffinity: Partial(RECORDED),
    getcpu: Partial("Reports the first processor of the thread's affinity."),
    sched_getscheduler: Full,
    sched_setscheduler: Partial(RECORDED),
    sched_getparam: Full,
    sched_setparam: Partial(RECORDED),
    sched_getattr: Full,
    sched_setattr: Partial(RECORDED),
    sched_get_priority_min: Full,
    sched_get_priority_max: Full,
    sched_rr_get_interval: Full,
    getpriority: Full,
    setpriority: Partial(RECORDED),
    ioprio_get: Full,
    ioprio_set: Partial(RECORDED),
}

/// `struct sched_attr`
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    size: u32,
    class: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    reservation: [u64; 3],
    utilization: [u32; 2],
}

impl Attributes {
    /// `SCHED_ATTR_SIZE_VER0`
    const FIRST_SIZE: usize = 48;
}

/// The thread `tid`, where 0 is the caller.
fn target(task: &Task, tid: Pid) -> Result<Arc<Thread>> {
    if tid == 0 { Ok(task.thread.clone()) } else { task.kernel.thread(tid) }
}

/// As [`target`], for the calls to which a negative number is malformed.
fn valid_target(task: &Task, tid: Pid) -> Result<Arc<Thread>> {
    if tid < 0 { Err(Errno::INVAL) } else { target(task, tid) }
}

/// How `tid` is scheduled, which can be told even where it cannot be changed.
fn scheduling(task: &Task, tid: Pid) -> Result<Scheduling> {
    match tid {
        0 => Ok(task.thread.attributes.lock().scheduling.clone()),
        _ => Ok(task.kernel.attributes(tid)?.scheduling),
    }
}

fn sched_params(task: &Task, tid: Pid) -> Result<SchedParams> {
    if tid < 0 { Err(Errno::INVAL) } else { Ok(scheduling(task, tid)?.sched_params) }
}

/// The threads that a `PRIO_*` kind and a number pick. There is at least one.
fn targets(task: &Task, kind: u32, number: i32) -> Result<Vec<Arc<Thread>>> {
    let group = if number == 0 { task.process.group() } else { number };
    let user = if number == 0 { task.credentials().uid.real } else { number as u32 };
    let picks: &dyn Fn(&Arc<Thread>) -> bool = match kind {
        linux::PRIO_PROCESS => return Ok(vec![target(task, number)?]),
        linux::PRIO_PGRP => &|thread| thread.process.group() == group,
        linux::PRIO_USER => &|thread| thread.credentials().uid.real == user,
        _ => return Err(Errno::INVAL),
    };
    let mut threads: Vec<_> = task.kernel.processes.lock().threads.values().cloned().collect();
    threads.retain(picks);
    if threads.is_empty() { Err(Errno::SRCH) } else { Ok(threads) }
}

/// How the [`targets`] are scheduled.
fn schedulings(task: &Task, kind: u32, number: i32) -> Result<Vec<Scheduling>> {
    if kind == linux::PRIO_PROCESS {
        return Ok(vec![scheduling(task, number)?]);
    }
    let threads = targets(task, kind, number)?;
    Ok(threads.iter().map(|thread| thread.attributes.lock().scheduling.clone()).collect())
}

/// `sched_yield(2)`
fn sched_yield(_: &Task) -> Result {
    machine().yield_now();
    Ok(())
}

/// The size in bytes of a mask that has room for every processor.
fn mask_size(task: &Task) -> usize {
    task.kernel.machine.processors.last().map_or(0, |&last| last as usize / 64) * 8 + 8
}

fn affinity(task: &Task, tid: Pid) -> Result<Arc<[u32]>> {
    let chosen = scheduling(task, tid)?.affinity;
    Ok(chosen.unwrap_or_else(|| task.kernel.machine.processors[..].into()))
}

/// `sched_getaffinity(2)`
fn sched_getaffinity(task: &Task, tid: Pid, size: u32, mask: Ptr<u8>) -> Result<usize> {
    let mut bytes = vec![0; mask_size(task)];
    if (size as usize) < bytes.len() || !size.is_multiple_of(8) {
        return Err(Errno::INVAL);
    }
    for &processor in affinity(task, tid)?.iter() {
        bytes[processor as usize / 8] |= 1 << (processor % 8);
    }
    mask.write_array(&bytes)?;
    Ok(bytes.len())
}

/// `sched_setaffinity(2)`
fn sched_setaffinity(task: &Task, tid: Pid, size: u32, mask: Ptr<u8>) -> Result {
    let bytes = mask.read_array(mask_size(task).min(size as usize))?;
    let thread = target(task, tid)?;
    task.may_schedule(&thread)?;
    let wanted = |&processor: &u32| {
        bytes.get(processor as usize / 8).is_some_and(|byte| byte >> (processor % 8) & 1 != 0)
    };
    let chosen: Arc<[u32]> =
        task.kernel.machine.processors.iter().copied().filter(wanted).collect();
    if chosen.is_empty() {
        return Err(Errno::INVAL);
    }
    thread.attributes.lock().scheduling.affinity = Some(chosen);
    Ok(())
}

/// `getcpu(2)`
fn getcpu(task: &Task, processor: Ptr<u32>, node: Ptr<u32>) -> Result {
    processor.write_optional(&affinity(task, 0)?[0])?;
    node.write_optional(&0)
}

/// `sched_getscheduler(2)`
fn sched_getscheduler(task: &Task, tid: Pid) -> Result<u32> {
    let sched_params = sched_params(task, tid)?;
    Ok(sched_params.class as u32
        | if sched_params.reset_on_fork { linux::SCHED_RESET_ON_FORK } else { 0 })
}

/// `sched_setscheduler(2)`
fn sched_setscheduler(task: &Task, tid: Pid, policy: u32, priority: Ptr<u32>) -> Result {
    let priority = priority.read_optional()?.ok_or(Errno::INVAL)?;
    let thread = valid_target(task, tid)?;
    let sched_params = SchedParams {
        class: SchedPolicy::new(policy & !linux::SCHED_RESET_ON_FORK)?,
        priority,
        nice: thread.sched_params().nice,
        reset_on_fork: policy & linux::SCHED_RESET_ON_FORK != 0,
        reservation: [0; 3],
    };
    task.set_sched_params(&thread, sched_params)
}

/// `sched_getparam(2)`
fn sched_getparam(task: &Task, tid: Pid, priority: Ptr<u32>) -> Result {
    if priority.is_null() {
        return Err(Errno::INVAL);
    }
    priority.write(&sched_params(task, tid)?.priority)
}

/// `sched_setparam(2)`
fn sched_setparam(task: &Task, tid: Pid, priority: Ptr<u32>) -> Result {
    let priority = priority.read_optional()?.ok_or(Errno::INVAL)?;
    let thread = valid_target(task, tid)?;
    task.set_sched_params(&thread, SchedParams { priority, ..thread.sched_params() })
}

/// `sched_getattr(2)`
fn sched_getattr(task: &Task, tid: Pid, into: Ptr<u8>, size: u32, flags: u32) -> Result {
    let sizes = Attributes::FIRST_SIZE..=PAGE_SIZE as usize;
    if into.is_null() || flags != 0 || !sizes.contains(&(size as usize)) {
        return Err(Errno::INVAL);
    }
    let sched_params = sched_params(task, tid)?;
    let attributes = Attributes {
        size: size.min(size_of::<Attributes>() as u32),
        class: sched_params.class as u32,
        flags: sched_params.reset_on_fork.into(),
        nice: if sched_params.class.is_real_time() { 0 } else { sched_params.nice },
        priority: sched_params.priority,
        reservation: sched_params.reservation,
        ..Attributes::default()
    };
    into.write_array(&attributes.as_bytes()[..attributes.size as usize])
}

/// `sched_setattr(2)`
fn sched_setattr(task: &Task, tid: Pid, from: Ptr<Attributes>, flags: u32) -> Result {
    if from.is_null() || tid < 0 || flags != 0 {
        return Err(Errno::INVAL);
    }
    let size = from.cast::<u32>();
    let given = Some(size.read()? as usize).filter(|&size| size != 0);
    let new = match from
        .read_extensible(given.unwrap_or(Attributes::FIRST_SIZE), Attributes::FIRST_SIZE)
    {
        Err(Errno::INVAL | Errno::TOOBIG) => {
            return size.write(&(size_of::<Attributes>() as u32)).and(Err(Errno::TOOBIG));
        }
        new => new?,
    };
    let has = |flags: u32| new.flags & u64::from(flags) != 0;
    let thread = target(task, tid)?;
    if new.flags & !u64::from(linux::SCHED_FLAG_ALL) != 0 {
        return Err(Errno::INVAL);
    }
    if has(linux::SCHED_FLAG_UTIL_CLAMP) {
        return Err(Errno::OPNOTSUPP);
    }

    let mut sched_params = thread.sched_params();
    if !has(linux::SCHED_FLAG_KEEP_POLICY) {
        sched_params.class = SchedPolicy::new(new.class)?;
        sched_params.reset_on_fork = has(linux::SCHED_FLAG_RESET_ON_FORK);
    }
    if !has(linux::SCHED_FLAG_KEEP_PARAMS) {
        let [runtime, deadline, period] = new.reservation;
        (sched_params.priority, sched_params.reservation) = (new.priority, [0; 3]);
        match sched_params.class {
            SchedPolicy::Normal | SchedPolicy::Batch => sched_params.nice = new.nice.clamp(-20, 19),
            SchedPolicy::Deadline if period == 0 => {
                sched_params.reservation = [runtime, deadline, deadline]
            }
            SchedPolicy::Deadline => sched_params.reservation = new.reservation,
            SchedPolicy::Fifo | SchedPolicy::RoundRobin | SchedPolicy::Idle => {}
        }
    }
    task.set_sched_params(&thread, sched_params)
}

/// `sched_get_priority_min(2)`
fn sched_get_priority_min(_: &Task, policy: u32) -> Result<u32> {
    Ok(SchedPolicy::new(policy)?.priorities().0)
}

/// `sched_get_priority_max(2)`
fn sched_get_priority_max(_: &Task, policy: u32) -> Result<u32> {
    Ok(SchedPolicy::new(policy)?.priorities().1)
}

/// `sched_rr_get_interval(2)`
fn sched_rr_get_interval(task: &Task, tid: Pid, interval: Ptr<Timespec>) -> Result {
    let slice = match sched_params(task, tid)?.class {
        SchedPolicy::Fifo | SchedPolicy::Deadline => Duration::ZERO,
        SchedPolicy::RoundRobin => Duration::from_millis(100),
        SchedPolicy::Normal | SchedPolicy::Batch | SchedPolicy::Idle => TICK,
    };
    interval.write(&slice.into())
}

/// `getpriority(2)`, which counts down from 20 so that no result looks like an error.
fn getpriority(task: &Task, kind: u32, number: i32) -> Result<i32> {
    let all = schedulings(task, kind, number)?;
    all.iter().map(|scheduling| 20 - scheduling.sched_params.nice).max().ok_or(Errno::SRCH)
}

/// `setpriority(2)`. A refusal for one thread does not stop it for the others.
fn setpriority(task: &Task, kind: u32, number: i32, nice: i32) -> Result {
    let mut outcome = Ok(());
    for thread in targets(task, kind, number)? {
        outcome = task.set_nice(&thread, nice.clamp(-20, 19)).and(outcome);
    }
    outcome
}

/// `ioprio_get(2)`, whose kinds of target are those of `getpriority` plus one.
fn ioprio_get(task: &Task, kind: u32, number: i32) -> Result<u32> {
    let all = schedulings(task, kind.wrapping_sub(1), number)?;
    let priorities = all.iter().map(|scheduling| scheduling.io_priority);
    // The lowest number is the best, but zero is no choice at all.
    Ok(priorities.filter(|&priority| priority != 0).min().unwrap_or(0).into())
}

/// `ioprio_set(2)`
fn ioprio_set(task: &Task, kind: u32, number: i32, priority: u32) -> Result {
    const NONE: u32 = 0;
    const REAL_TIME: u32 = 1;
    const BEST_EFFORT: u32 = 2;
    const IDLE: u32 = 3;

    let who = task.credentials();
    match (priority >> 13 & 7, priority & 7) {
        (REAL_TIME, _) => {
            who.require(Capability::SYS_ADMIN).or(who.require(Capability::SYS_NICE))?
        }
        (NONE, 0) | (BEST_EFFORT | IDLE, _) => {}
        _ => return Err(Errno::INVAL),
    }
    for thread in targets(task, kind.wrapping_sub(1), number)? {
        if ![who.uid.real, who.uid.effective].contains(&thread.credentials().uid.real) {
            who.require(Capability::SYS_NICE)?;
        }
        thread.attributes.lock().scheduling.io_priority = priority as u16;
    }
    Ok(())
}
