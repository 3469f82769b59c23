//! `poll_oneoff`: waiting for clocks and descriptors, in one `ppoll`.
//!
//! A subscription that is wrong fails alone, as an event with an error.

use libos_base::abi::fs::Fd;
use libos_base::abi::poll::Events;
use libos_base::abi::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::types::{Clockid, Eventrwflags, Eventtype, Rights, Subclockflags};
use super::{Call, errno, time};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::{Fixed, PollFd, Syscalls};

const MOST_SUBSCRIPTIONS: u32 = 1 << 16;

#[derive(FromBytes)]
#[repr(C)]
pub struct Subscription {
    userdata: u64,
    kind: u8,
    _padding: [u8; 7],
    /// The clock or the descriptor. The later fields are for clocks only.
    subject: i32,
    timeout: u64,
    _precision: u64,
    flags: u16,
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Event {
    userdata: u64,
    error: u16,
    kind: u16,
    padding: u32,
    bytes: u64,
    flags: u64,
}

/// What a subscription waits for.
enum Wait {
    /// So many nanoseconds.
    Time(u64),
    /// This entry in the list for `ppoll`.
    Descriptor(usize),
}

pub fn poll_oneoff<K: Kernel>(
    call: &Call<K>,
    subscriptions: Address,
    events: Address,
    count: u32,
    result: Slot<u32>,
) -> Result {
    poll::<K, Subscription>(call, subscriptions, events, count, result)
}

/// `poll_oneoff`, for subscriptions that are laid out as `S`.
pub fn poll<K: Kernel, S: FromBytes + Into<Subscription>>(
    call: &Call<K>,
    subscriptions: Address,
    events: Address,
    count: u32,
    result: Slot<u32>,
) -> Result {
    if !(1..=MOST_SUBSCRIPTIONS).contains(&count) {
        return Err(Errno::INVAL);
    }
    let events = call.memory.slots::<Event>(events, count)?;
    let mut fds = Vec::new();
    let waits: Vec<_> = (call.memory.slots::<S>(subscriptions, count)?)
        .map(|slot| slot.get().into())
        .map(|subscription| (prepare(call, &subscription, &mut fds), subscription))
        .collect();

    let timeouts = waits.iter().filter_map(|(wait, _)| match wait {
        Ok(Wait::Time(timeout)) => Some(*timeout),
        Ok(Wait::Descriptor(_)) => None,
        Err(_) => Some(0),
    });
    let timeout = timeouts.min();
    let ready = call.kernel.ppoll(&mut fds, timeout.map(time::timespec).as_mut())?;
    let waited = timeout.filter(|_| ready == 0).unwrap_or(0);

    let happened = waits.into_iter().filter_map(|(wait, subscription)| {
        let outcome = match wait {
            Ok(Wait::Time(timeout)) if timeout > waited => return None,
            Ok(Wait::Descriptor(index)) if fds[index].ready.is_empty() => return None,
            Ok(Wait::Time(_)) => Ok(Event::default()),
            Ok(Wait::Descriptor(index)) => readiness(call, &fds[index]),
            Err(errno) => Err(errno),
        };
        let failure = |errno| Event { error: errno::translate(errno), ..Event::default() };
        let Subscription { userdata, kind, .. } = subscription;
        Some(Event { userdata, kind: kind.into(), ..outcome.unwrap_or_else(failure) })
    });
    let mut reported = 0;
    for (event, slot) in happened.zip(events) {
        slot.set(event);
        reported += 1;
    }
    result.set(reported);
    Ok(())
}

fn prepare<K: Kernel>(
    call: &Call<K>,
    subscription: &Subscription,
    fds: &mut Vec<PollFd>,
) -> Result<Wait> {
    let (wanted, right) = match subscription.kind.try_into().map_err(|_| Errno::INVAL)? {
        Eventtype::Clock => return time_left(call, subscription).map(Wait::Time),
        Eventtype::FdRead => (Events::IN | Events::RDHUP, Rights::FD_READ),
        Eventtype::FdWrite => (Events::OUT, Rights::FD_WRITE),
    };
    let fd = Fd(subscription.subject);
    if fd.0 < 0 {
        return Err(Errno::BADF);
    }
    call.require(fd, right | Rights::POLL_FD_READWRITE)?;
    fds.push(PollFd::new(fd, wanted));
    Ok(Wait::Descriptor(fds.len() - 1))
}

fn time_left<K: Kernel>(call: &Call<K>, subscription: &Subscription) -> Result<u64> {
    let clock = match subscription.subject.try_into() {
        Ok(clock @ (Clockid::Realtime | Clockid::Monotonic)) => clock,
        Ok(_) => return Err(Errno::OPNOTSUPP),
        Err(_) => return Err(Errno::INVAL),
    };
    let flags = Subclockflags::from_bits(subscription.flags).ok_or(Errno::INVAL)?;
    let is_absolute = flags.contains(Subclockflags::SUBSCRIPTION_CLOCK_ABSTIME);
    let origin = if is_absolute { time::now(call, clock)? } else { 0 };
    Ok(subscription.timeout.saturating_sub(origin))
}

fn readiness<K: Kernel>(call: &Call<K>, polled: &PollFd) -> Result<Event> {
    if polled.ready.contains(Events::NVAL) {
        return Err(Errno::BADF);
    }
    // Where the descriptor is also ready, the next read or write gives the exact error.
    if polled.ready == Events::ERR {
        return Err(Errno::IO);
    }
    let mut unread = 0;
    if polled.ready.contains(Events::IN) {
        // Some devices cannot tell, and are readable all the same.
        let _ = call.kernel.get_unread(polled.fd, Fixed, &mut unread);
    }
    let mut flags = Eventrwflags::empty();
    let hung_up = polled.ready.intersects(Events::HUP | Events::RDHUP);
    flags.set(Eventrwflags::FD_READWRITE_HANGUP, hung_up);
    Ok(Event { bytes: unread.into(), flags: flags.bits().into(), ..Event::default() })
}
