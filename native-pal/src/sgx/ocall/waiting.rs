//! The `Wait` OCALL, which does the work of `poll` and `epoll_wait`. A wait that fails reports no
//! events.

use alloc::vec::Vec;
use core::time::Duration;

use clathra_protocol::enclave::{Awaited, Call, MAX_PAYLOAD, Waiting};
use libos_base::abi::Result;
use libos_base::abi::poll::Events;
use libos_base::pal::{Handle, Polled, Ready};
use zerocopy::{FromBytes, IntoBytes};

use super::Request;
use crate::sgx::handles;

const MOST: usize = MAX_PAYLOAD / size_of::<Awaited>();

/// For how long a wait for more handles than one call can name looks at only the first of them.
const TURN: Duration = Duration::from_millis(10);

fn exchange(
    request: Request<'_>,
    most: usize,
    is_woken: &dyn Fn() -> bool,
) -> Result<Vec<Awaited>> {
    let ((), bytes) = request.with_room(most * size_of::<Awaited>()).until(is_woken).send()?;
    Ok(<[Awaited]>::ref_from_bytes(&bytes).unwrap_or_default().into())
}

pub fn wait(handles: &mut [Polled], mut timeout: Option<Duration>, is_woken: &dyn Fn() -> bool) {
    if handles.len() > MOST {
        timeout = Some(timeout.map_or(TURN, |timeout| timeout.min(TURN)));
    }
    for handles in handles.chunks_mut(MOST) {
        let awaited = |polled: &Polled| {
            let subject = handles::get(polled.handle).and_then(|object| object.name());
            Awaited { subject: subject.unwrap_or(u64::MAX), events: polled.wanted.bits() }
        };
        let asked: Vec<Awaited> = handles.iter().map(awaited).collect();
        let request = Request::new(Call::Wait { on: Waiting::Handles, timeout });
        let found = exchange(request.with(asked.as_bytes()), asked.len(), is_woken);
        let found = found.ok().filter(|found| found.len() == asked.len()).unwrap_or_default();
        for (index, polled) in handles.iter_mut().enumerate() {
            let events = found.get(index).map_or(0, |found| found.events);
            polled.ready = Events::from_bits_truncate(events) & (polled.wanted | Events::ALWAYS);
        }
        timeout = Some(Duration::ZERO);
    }
}

pub fn wait_on_set(
    set: &Handle,
    ready: &mut [Ready],
    timeout: Option<Duration>,
    is_woken: &dyn Fn() -> bool,
) -> usize {
    let Ok(set) = handles::name_of(set) else { return 0 };
    let room = ready.len().min(MOST);
    let request = Request::new(Call::Wait { on: Waiting::Set { set, room: room as u32 }, timeout });
    let found = exchange(request, room, is_woken).unwrap_or_default();
    for (ready, &Awaited { subject, events }) in ready.iter_mut().zip(&found) {
        *ready = Ready { token: subject, events: Events::from_bits_truncate(events) };
    }
    found.len()
}
