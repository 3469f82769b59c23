//! `clock_gettime`, `nanosleep` and the other calls on clocks. The clocks are the host's, so nobody
//! in a sandbox may set one.

use core::time::Duration;

use linux_raw_sys::general as linux;

use crate::abi::time::{Timespec, Timeval, Timex};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::pal::{HostClock, machine};
use crate::process::Task;
use crate::time::{Clock, Instant, TICK};
use crate::wait::unless_handled;

calls! {
    clock_gettime: Full,
    clock_getres: Full,
    gettimeofday: Full,
    time: Full,
    nanosleep: Full,
    clock_nanosleep: Partial("The alarm clocks are refused."),
    clock_settime: Partial("Always refused: the clock is the host's."),
    settimeofday: Partial("Always refused: the clock is the host's."),
    adjtimex: Partial("Only reads, and reports a clock that nothing in the sandbox disciplines."),
    clock_adjtime: Partial("As `adjtimex`."),
}

/// `clock_gettime(2)`
fn clock_gettime(task: &Task, id: i32, time: Ptr<Timespec>) -> Result {
    time.write(&Clock::named(task, id)?.read(task)?.into())
}

/// `clock_getres(2)`
fn clock_getres(task: &Task, id: i32, resolution: Ptr<Timespec>) -> Result {
    Clock::named(task, id)?;
    let coarse = matches!(id as u32, linux::CLOCK_REALTIME_COARSE | linux::CLOCK_MONOTONIC_COARSE);
    resolution.write_optional(&if coarse { TICK } else { Duration::from_nanos(1) }.into())
}

/// `gettimeofday(2)`
fn gettimeofday(_: &Task, time: Ptr<Timeval>, zone: Ptr<[i32; 2]>) -> Result {
    time.write_optional(&machine().now(HostClock::Real).into())?;
    zone.write_optional(&[0; 2])
}

/// `time(2)`
fn time(_: &Task, copy: Ptr<u64>) -> Result<u64> {
    let seconds = machine().now(HostClock::RealCoarse).as_secs();
    copy.write_optional(&seconds)?;
    Ok(seconds)
}

/// `nanosleep(2)`
fn nanosleep(task: &Task, time: Ptr<Timespec>, left: Ptr<Timespec>) -> Result {
    clock_nanosleep(task, linux::CLOCK_MONOTONIC as i32, 0, time, left)
}

/// `clock_nanosleep(2)`
fn clock_nanosleep(
    task: &Task,
    id: i32,
    flags: u32,
    time: Ptr<Timespec>,
    left: Ptr<Timespec>,
) -> Result {
    let clock = match Clock::for_waiting(task, id)? {
        _ if id as u32 == linux::CLOCK_THREAD_CPUTIME_ID => return Err(Errno::OPNOTSUPP),
        Clock::Thread(thread) if core::ptr::eq(thread.as_ptr(), &*task.thread) => {
            return Err(Errno::INVAL);
        }
        clock => clock,
    };
    let time = time.read()?.duration()?;
    if flags & linux::TIMER_ABSTIME != 0 {
        return task.sleep_until(&clock, time).map_err(unless_handled);
    }

    // As `Task::deadline`, on any clock.
    let clock = clock.steady();
    let end = match task.restart_deadline.get() {
        Some(Instant(end)) => end,
        None => clock.read(task)?.saturating_add(time),
    };
    task.restart_deadline.set(Some(Instant(end)));
    let outcome = task.sleep_until(&clock, end);
    if outcome == Err(Errno::RESTART) {
        left.write_optional(&end.saturating_sub(clock.read(task)?).into())?;
    }
    outcome.map_err(unless_handled)
}

/// `clock_settime(2)`
fn clock_settime(task: &Task, id: i32, time: Ptr<Timespec>) -> Result {
    if id > linux::CLOCK_REALTIME as i32 {
        return Err(Errno::INVAL);
    }
    Clock::named(task, id)?;
    time.read()?.duration()?;
    Err(Errno::PERM)
}

/// `settimeofday(2)`
fn settimeofday(_: &Task, time: Ptr<Timeval>, zone: Ptr<[i32; 2]>) -> Result {
    time.read_optional()?.map(Timeval::duration).transpose()?;
    zone.read_optional()?;
    Err(Errno::PERM)
}

/// `adjtimex(2)`
fn adjtimex(task: &Task, state: Ptr<Timex>) -> Result<u32> {
    clock_adjtime(task, linux::CLOCK_REALTIME as i32, state)
}

/// `clock_adjtime(2)`
fn clock_adjtime(task: &Task, id: i32, state: Ptr<Timex>) -> Result<u32> {
    const ADJ_ADJTIME: u32 = 0x8000;
    const ADJ_OFFSET_SS_READ: u32 = 0xa001;
    const STA_UNSYNC: i64 = 0x40;
    const TIME_ERROR: u32 = 5;
    /// In microseconds, what Linux reports when it has no time source.
    const UNKNOWN_ERROR: i64 = 16_000_000;

    let modes = state.read()?.modes;
    Clock::named(task, id)?;
    match modes {
        _ if id != linux::CLOCK_REALTIME as i32 => return Err(Errno::OPNOTSUPP),
        0 | ADJ_OFFSET_SS_READ => {}
        ADJ_ADJTIME => return Err(Errno::INVAL),
        _ => return Err(Errno::PERM),
    }
    state.write(&Timex {
        modes,
        maximum_error: UNKNOWN_ERROR,
        estimated_error: UNKNOWN_ERROR,
        status: STA_UNSYNC,
        constant: 2,
        precision: 1,
        tolerance: 500 << 16,
        time: machine().now(HostClock::Real).into(),
        tick: 10_000,
        ..Timex::default()
    })?;
    Ok(TIME_ERROR)
}
