//! `poll` and `select`.

use core::time::Duration;

use smallvec::smallvec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::fs::Fd;
use crate::abi::poll::{Events, PollFd};
use crate::abi::signal::SigSet;
use crate::abi::time::{Timespec, Timeval};
use crate::abi::{Errno, Result};
use crate::event::deadline;
use crate::event::poll::{Query, SmallList, wait};
use crate::guest::Ptr;
use crate::pal::Span;
use crate::process::{Resource, Task};
use crate::time::Instant;

calls! {
    poll: Full,
    ppoll: Full,
    select: Full,
    pselect6: Full,
}

/// A timeout in milliseconds, of which a negative number means none.
pub(super) fn milliseconds(timeout: i32) -> Option<Duration> {
    timeout.try_into().ok().map(Duration::from_millis)
}

/// Uses the guest's signal mask, if it gave one, for the rest of the call.
pub(super) fn use_mask(task: &Task, mask: Ptr<SigSet>, size: usize) -> Result {
    if mask.is_null() {
        return Ok(());
    }
    if size != size_of::<SigSet>() {
        return Err(Errno::INVAL);
    }
    task.mask_for_this_call(mask.read()?);
    Ok(())
}

/// Runs `call` until the timeout at `place`, and leaves there the time that was not used.
fn counting_down<T: FromBytes + IntoBytes + Immutable + From<Duration>>(
    task: &Task,
    place: Ptr<T>,
    duration: fn(T) -> Result<Duration>,
    call: impl FnOnce(Option<Instant>) -> Result<usize>,
) -> Result<usize> {
    let deadline = deadline(task, place.read_optional()?.map(duration).transpose()?);
    let outcome = call(deadline);
    if let Some(deadline) = deadline.filter(|deadline| !deadline.0.is_zero()) {
        // As on Linux, the timeout may be in read-only memory.
        let _ = place.write(&deadline.remaining().into());
    }
    outcome
}

fn poll(task: &Task, list: Ptr<PollFd>, count: u32, timeout: i32) -> Result<usize> {
    poll_until(task, list, count, deadline(task, milliseconds(timeout)))
}

fn ppoll(
    task: &Task,
    list: Ptr<PollFd>,
    count: u32,
    timeout: Ptr<Timespec>,
    mask: Ptr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    counting_down(task, timeout, Timespec::duration, |deadline| {
        use_mask(task, mask, mask_size)?;
        poll_until(task, list, count, deadline)
    })
}

fn poll_until(
    task: &Task,
    list: Ptr<PollFd>,
    count: u32,
    deadline: Option<Instant>,
) -> Result<usize> {
    if u64::from(count) > task.process.limit(Resource::OpenFiles) {
        return Err(Errno::INVAL);
    }
    let mut items: SmallList<_> =
        smallvec![PollFd { fd: Fd(-1), wanted: 0, ready: 0 }; count as usize];
    list.read_into(&mut items)?;
    let wanted = |item: &PollFd| Events::from_bits_truncate(item.wanted) | Events::ALWAYS;
    let mut queries: SmallList<_> =
        items.iter().map(|item| Query::new(item.fd, wanted(item))).collect();
    let outcome = wait(task, &mut queries, deadline);
    // Only the answers are written: another thread may be changing the questions.
    for (index, (item, query)) in items.iter().zip(&queries).enumerate() {
        if item.ready != query.ready.bits() {
            list.at(index).cast::<u16>().at(3).write(&query.ready.bits())?;
        }
    }
    outcome.map(|()| queries.iter().filter(|query| !query.ready.is_empty()).count())
}

/// The events that count for each of the three sets of `select`.
const CONDITIONS: [Events; 3] = [
    Events::READABLE.union(Events::RDBAND).union(Events::ALWAYS),
    Events::WRITABLE.union(Events::WRBAND).union(Events::ERR),
    Events::PRI,
];

fn select(
    task: &Task,
    count: i32,
    read: Ptr<u64>,
    write: Ptr<u64>,
    except: Ptr<u64>,
    timeout: Ptr<Timeval>,
) -> Result<usize> {
    // This call alone takes more than a second's worth of microseconds.
    let duration = |Timeval { seconds, micros }| {
        let seconds = seconds.saturating_add(micros / 1_000_000);
        Timeval { seconds, micros: micros % 1_000_000 }.duration()
    };
    counting_down(task, timeout, duration, |deadline| {
        select_until(task, count, [read, write, except], deadline)
    })
}

fn pselect6(
    task: &Task,
    count: i32,
    read: Ptr<u64>,
    write: Ptr<u64>,
    except: Ptr<u64>,
    timeout: Ptr<Timespec>,
    mask: Ptr<Span>,
) -> Result<usize> {
    let mask = mask.read_optional()?.unwrap_or_default();
    counting_down(task, timeout, Timespec::duration, |deadline| {
        use_mask(task, Ptr::new(mask.address), mask.length as usize)?;
        select_until(task, count, [read, write, except], deadline)
    })
}

fn select_until(
    task: &Task,
    count: i32,
    places: [Ptr<u64>; 3],
    deadline: Option<Instant>,
) -> Result<usize> {
    // Programs pass their limit on descriptors, with sets that are far smaller.
    let count = usize::try_from(count).map_err(|_| Errno::INVAL)?.min(task.files().capacity());
    let mut sets: [SmallList<u64>; 3] = core::array::from_fn(|_| smallvec![0; count.div_ceil(64)]);
    for (set, place) in sets.iter_mut().zip(places).filter(|(_, place)| !place.is_null()) {
        place.read_into(set)?;
    }

    let has = |set: &[u64], fd: usize| set[fd / 64] >> (fd % 64) & 1 != 0;
    let query = |fd| {
        let asked = sets.iter().zip(CONDITIONS).map(|(set, events)| events.when(has(set, fd)));
        Query::new(Fd(fd as i32), asked.collect())
    };
    let mut queries: SmallList<_> =
        (0..count).map(query).filter(|query| !query.wanted.is_empty()).collect();
    wait(task, &mut queries, deadline)?;
    if queries.iter().any(|query| query.ready == Events::NVAL) {
        return Err(Errno::BADF);
    }

    let mut total = 0;
    for ((set, events), place) in sets.iter().zip(CONDITIONS).zip(places) {
        let mut answer: SmallList<u64> = smallvec![0; set.len()];
        let ready = queries.iter().filter(|query| query.ready.intersects(events));
        for fd in ready.map(|query| query.fd.0 as usize).filter(|&fd| has(set, fd)) {
            answer[fd / 64] |= 1 << (fd % 64);
            total += 1;
        }
        if !place.is_null() {
            place.write_array(&answer)?;
        }
    }
    Ok(total)
}
