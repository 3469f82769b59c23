//! `futex`, `futex_waitv` and `set_robust_list`.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::futex::{ANY, Futex};
use crate::guest::Ptr;
use crate::process::{Pid, Task};
use crate::time::Instant;
use crate::wait::unless_handled;

calls! {
    futex: Partial("PI locks pass on no priority."),
    futex_wait: Full,
    futex_waitv: Full,
    futex_wake: Full,
    futex_requeue: Full,
    set_robust_list: Full,
    get_robust_list: Full,
}

/// The size of `struct robust_list_head`.
const ROBUST_HEAD: u64 = 24;

fn futex(
    task: &Task,
    word: Ptr<u32>,
    operation: u32,
    value: u32,
    timeout: Ptr<Timespec>,
    other: Ptr<u32>,
    extra: u32,
) -> Result<usize> {
    let command = operation & linux::FUTEX_CMD_MASK as u32;
    let real_time = operation & linux::FUTEX_CLOCK_REALTIME != 0;
    if real_time
        && !matches!(
            command,
            linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAIT_REQUEUE_PI | linux::FUTEX_LOCK_PI2
        )
    {
        return Err(Errno::NOSYS);
    }
    let at = |word| Futex::new(task, word, operation & linux::FUTEX_PRIVATE_FLAG != 0);
    let deadline = || -> Result<Option<Instant>> {
        let time = timeout.read_optional()?.map(Timespec::duration).transpose()?;
        Ok(time.map(|time| match command {
            linux::FUTEX_WAIT => task.deadline(time),
            _ if real_time || command == linux::FUTEX_LOCK_PI => Instant::at_real_time(time),
            _ => Instant(time),
        }))
    };
    let wait = |bits| {
        let deadline = deadline()?;
        let outcome = at(word)?.wait(value, bits, deadline);
        if deadline.is_some() { outcome.map_err(unless_handled) } else { outcome }
    };
    // Operations that do not wait take a second count in place of the timeout.
    let counts = [value as i32, timeout.address() as i32];
    let [wake, wake_other] = counts.map(|count| count.max(1) as usize);

    match command {
        linux::FUTEX_WAIT_BITSET | linux::FUTEX_WAKE_BITSET if extra == 0 => Err(Errno::INVAL),
        linux::FUTEX_WAIT => wait(ANY).map(|()| 0),
        linux::FUTEX_WAIT_BITSET => wait(extra).map(|()| 0),
        linux::FUTEX_WAKE => Ok(at(word)?.wake(wake, ANY)),
        linux::FUTEX_WAKE_BITSET => Ok(at(word)?.wake(wake, extra)),
        linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE => {
            let [wake, carry] =
                counts.map(|count| usize::try_from(count).map_err(|_| Errno::INVAL));
            let expected = (command == linux::FUTEX_CMP_REQUEUE).then_some(extra);
            at(word)?.requeue(at(other)?, expected, wake?, carry?)
        }
        linux::FUTEX_WAKE_OP => {
            let (change, test) = decode_wake_operation(extra)?;
            at(word)?.wake_and_change(at(other)?, [wake, wake_other], change, test)
        }
        linux::FUTEX_LOCK_PI | linux::FUTEX_LOCK_PI2 => {
            at(word)?.lock(true, deadline()?).map(|()| 0)
        }
        linux::FUTEX_WAIT_REQUEUE_PI => {
            at(word)?.wait_for_lock(value, at(other)?, deadline()?).map(|()| 0)
        }
        linux::FUTEX_CMP_REQUEUE_PI if value != 1 => Err(Errno::INVAL),
        linux::FUTEX_CMP_REQUEUE_PI => {
            at(word)?.requeue_to_lock(at(other)?, extra, narrow(counts[1])?)
        }
        linux::FUTEX_TRYLOCK_PI => at(word)?.lock(false, None).map(|()| 0),
        linux::FUTEX_UNLOCK_PI => at(word)?.unlock().map(|()| 0),
        _ => Err(Errno::NOSYS),
    }
}

/// The change and the comparison that `FUTEX_OP` packs into a word.
fn decode_wake_operation(packed: u32) -> Result<(impl Fn(u32) -> u32, impl Fn(u32) -> bool)> {
    let (mut operand, reference) =
        (((packed << 8) as i32 >> 20) as u32, (packed << 20) as i32 >> 20);
    if packed >> 28 & linux::FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let change: fn(u32, u32) -> u32 = match packed >> 28 & 7 {
        linux::FUTEX_OP_SET => |_, operand| operand,
        linux::FUTEX_OP_ADD => u32::wrapping_add,
        linux::FUTEX_OP_OR => |old, operand| old | operand,
        linux::FUTEX_OP_ANDN => |old, operand| old & !operand,
        linux::FUTEX_OP_XOR => |old, operand| old ^ operand,
        _ => return Err(Errno::NOSYS),
    };
    let test: fn(&i32, &i32) -> bool = match packed >> 24 & 15 {
        linux::FUTEX_OP_CMP_EQ => i32::eq,
        linux::FUTEX_OP_CMP_NE => i32::ne,
        linux::FUTEX_OP_CMP_LT => i32::lt,
        linux::FUTEX_OP_CMP_LE => i32::le,
        linux::FUTEX_OP_CMP_GT => i32::gt,
        linux::FUTEX_OP_CMP_GE => i32::ge,
        _ => return Err(Errno::NOSYS),
    };
    Ok((move |old| change(old, operand), move |old| test(&(old as i32), &reference)))
}

/// `struct futex_waitv`
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct FutexWaitv {
    value: u64,
    address: u64,
    flags: u32,
    reserved: u32,
}

impl FutexWaitv {
    /// The futex, and the value that is expected of it.
    fn find<'t>(&self, task: &'t Task) -> Result<(Futex<'t>, u32)> {
        if self.reserved != 0 {
            return Err(Errno::INVAL);
        }
        Ok((sized(task, Ptr::new(self.address), self.flags)?, narrow(self.value)?))
    }
}

/// A futex that is named with `FUTEX2_*` flags. Linux too has only 32-bit ones.
fn sized(task: &Task, word: Ptr<u32>, flags: u32) -> Result<Futex<'_>> {
    if flags & !linux::FUTEX2_PRIVATE != linux::FUTEX2_SIZE_U32 {
        return Err(Errno::INVAL);
    }
    Futex::new(task, word, flags & linux::FUTEX2_PRIVATE != 0)
}

fn narrow<T: TryFrom<N>, N>(number: N) -> Result<T> {
    number.try_into().map_err(|_| Errno::INVAL)
}

fn bit_set(mask: u64) -> Result<u32> {
    if mask == 0 { Err(Errno::INVAL) } else { narrow(mask) }
}

fn deadline_on(clock: u32, time: Ptr<Timespec>) -> Result<Option<Instant>> {
    match (time.read_optional()?.map(Timespec::duration).transpose()?, clock) {
        (None, _) => Ok(None),
        (time, linux::CLOCK_MONOTONIC) => Ok(time.map(Instant)),
        (time, linux::CLOCK_REALTIME) => Ok(time.map(Instant::at_real_time)),
        _ => Err(Errno::INVAL),
    }
}

fn futex_wait(
    task: &Task,
    word: Ptr<u32>,
    value: u64,
    mask: u64,
    flags: u32,
    time: Ptr<Timespec>,
    clock: u32,
) -> Result {
    sized(task, word, flags)?.wait(narrow(value)?, bit_set(mask)?, deadline_on(clock, time)?)
}

fn futex_waitv(
    task: &Task,
    list: Ptr<FutexWaitv>,
    count: u32,
    flags: u32,
    time: Ptr<Timespec>,
    clock: u32,
) -> Result<usize> {
    if flags != 0 || list.is_null() || count > linux::FUTEX_WAITV_MAX {
        return Err(Errno::INVAL);
    }
    let deadline = deadline_on(clock, time)?;
    let list = list.read_array(count as usize)?;
    let futexes: Result<Vec<_>> = list.iter().map(|named| named.find(task)).collect();
    Futex::wait_for_any(&futexes?, deadline)
}

fn futex_wake(task: &Task, word: Ptr<u32>, mask: u64, count: i32, flags: u32) -> Result<usize> {
    Ok(sized(task, word, flags)?.wake(count.max(0) as usize, bit_set(mask)?))
}

fn futex_requeue(
    task: &Task,
    pair: Ptr<[FutexWaitv; 2]>,
    flags: u32,
    wake: i32,
    carry: i32,
) -> Result<usize> {
    if flags != 0 || pair.is_null() {
        return Err(Errno::INVAL);
    }
    let [from, to] = pair.read()?.map(|named| named.find(task));
    let ((from, expected), (to, _)) = (from?, to?);
    from.requeue(to, Some(expected), narrow(wake)?, narrow(carry)?)
}

fn set_robust_list(task: &Task, head: Ptr<()>, size: u64) -> Result {
    if size != ROBUST_HEAD {
        return Err(Errno::INVAL);
    }
    task.thread.robust_list.store(head.address(), Relaxed);
    Ok(())
}

fn get_robust_list(task: &Task, tid: Pid, head: Ptr<u64>, size: Ptr<u64>) -> Result {
    let thread = if tid == 0 { task.thread.clone() } else { task.kernel.thread(tid)? };
    task.may_inspect(&thread)?;
    size.write(&ROBUST_HEAD)?;
    head.write(&thread.robust_list.load(Relaxed))
}
