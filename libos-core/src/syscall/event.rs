//! `eventfd`, `signalfd` and `timerfd_create`.

use linux_raw_sys::general as linux;

use super::argument::only;
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::signal::SigSet;
use crate::abi::time::{TimerValue, Timespec};
use crate::abi::{Errno, Result};
use crate::event::eventfd::EventFd;
use crate::event::signalfd::SignalFd;
use crate::event::timerfd::TimerFd;
use crate::guest::Ptr;
use crate::pal::HostClock;
use crate::process::Task;
use crate::time::Setting;

calls! {
    eventfd: Full,
    eventfd2: Full,
    signalfd: Full,
    signalfd4: Full,
    timerfd_create: Partial("No clocks that wake a suspended machine."),
    timerfd_settime: Partial("A step of the host's clock cancels no timer."),
    timerfd_gettime: Full,
}

/// The flags that every such descriptor can be made with.
const FLAGS: OpenFlags = OpenFlags::CLOEXEC.union(OpenFlags::NONBLOCK);

fn eventfd(task: &Task, value: u32) -> Result<Fd> {
    eventfd2(task, value, 0)
}

fn eventfd2(task: &Task, value: u32, flags: u32) -> Result<Fd> {
    const SEMAPHORE: u32 = 1;
    let counter = EventFd::new(value.into(), flags & SEMAPHORE != 0);
    let flags = only(OpenFlags::from_bits_retain(flags & !SEMAPHORE), FLAGS)?;
    task.install_anonymous("[eventfd]", counter, flags)
}

fn signalfd(task: &Task, fd: Fd, mask: Ptr<SigSet>, size: usize) -> Result<Fd> {
    signalfd4(task, fd, mask, size, OpenFlags::empty())
}

fn signalfd4(task: &Task, fd: Fd, mask: Ptr<SigSet>, size: usize, flags: OpenFlags) -> Result<Fd> {
    if size != size_of::<SigSet>() {
        return Err(Errno::INVAL);
    }
    let (mask, flags) = (mask.read()?, only(flags, FLAGS)?);
    if fd == Fd(-1) {
        return task.install_anonymous("[signalfd]", SignalFd::new(mask), flags);
    }
    task.file(fd)?.downcast::<SignalFd>().ok_or(Errno::INVAL)?.set_mask(task, mask);
    Ok(fd)
}

fn timerfd_create(task: &Task, clock: u32, flags: OpenFlags) -> Result<Fd> {
    only(flags, FLAGS)?;
    let clock = match clock {
        linux::CLOCK_REALTIME => HostClock::Real,
        linux::CLOCK_MONOTONIC => HostClock::Monotonic,
        linux::CLOCK_BOOTTIME => HostClock::Boot,
        linux::CLOCK_REALTIME_ALARM | linux::CLOCK_BOOTTIME_ALARM => return Err(Errno::PERM),
        _ => return Err(Errno::INVAL),
    };
    task.install_anonymous("[timerfd]", TimerFd::new(task, clock), flags)
}

fn timerfd_settime(
    task: &Task,
    fd: Fd,
    flags: u32,
    new: Ptr<TimerValue<Timespec>>,
    old: Ptr<TimerValue<Timespec>>,
) -> Result {
    let TimerValue { value, interval } = new.read()?;
    let new = Setting { value: value.duration()?, interval: interval.duration()? };
    if flags & !(linux::TFD_TIMER_ABSTIME | linux::TFD_TIMER_CANCEL_ON_SET) != 0 {
        return Err(Errno::INVAL);
    }
    let file = task.file(fd)?;
    let timer = file.downcast::<TimerFd>().ok_or(Errno::INVAL)?;
    old.write_optional(&timer.set(task, new, flags & linux::TFD_TIMER_ABSTIME != 0).into())
}

fn timerfd_gettime(task: &Task, fd: Fd, setting: Ptr<TimerValue<Timespec>>) -> Result {
    setting.write(&task.file(fd)?.downcast::<TimerFd>().ok_or(Errno::INVAL)?.get().into())
}
