//! Replies to calls that are not being made.

use std::sync::OnceLock;

use clathra_protocol::enclave::{Call, CallId, Queue, ROOT, SLOTS, Slot};

use super::fixture::mark;
use super::{alone, rest};
use crate::host::Launch;
use crate::host::hooks::{Honest, HostHooks};
use crate::host::shared::{Shared, wake};
use crate::machine::{Enclave, Error};

/// Given the call ID of the call in progress and the last that was answered, the call IDs to queue.
type Forgery = fn(CallId, CallId) -> Vec<CallId>;

struct Forger {
    forge: Forgery,
    /// How far from the end of the queue of replies it puts them.
    leap: i64,
    shared: OnceLock<&'static Shared>,
}

/// How many call IDs have been put in a queue, and the last of them.
fn end(queue: &Queue) -> (u64, CallId) {
    let end = (0..).find(|&place| !queue.has_more(place)).unwrap();
    (end, queue.get(end - 1).unwrap())
}

impl HostHooks for Forger {
    fn build(
        &'static self,
        launch: &Launch,
        shared: &'static Shared,
        enclave_slot: u32,
    ) -> Result<Enclave, Error> {
        self.shared.get_or_init(|| shared);
        Honest.build(launch, shared, enclave_slot)
    }

    fn serve(&self, call: &Call, _: &'static Slot, carry_out: &dyn Fn(&Call)) {
        carry_out(call);
        if mark(call) == Some(true) {
            let untrusted_memory = &self.shared.wait().untrusted_memory;
            let ((_, current), (place, answered)) =
                (end(&untrusted_memory.requests), end(&untrusted_memory.replies));
            let mut place = place.wrapping_add_signed(self.leap);
            for call_id in (self.forge)(current, answered) {
                untrusted_memory.replies.push(&mut place, call_id);
            }
            if untrusted_memory.enclave_slots[ROOT as usize]
                .doorbell
                .ring(&untrusted_memory.cpu_load)
            {
                wake(&untrusted_memory.enclave_slots[ROOT as usize].doorbell);
            }
            rest();
        }
    }
}

#[test]
fn a_call_id_that_is_replayed_or_invented_ends_the_enclave() {
    let forgeries: [(Forgery, i64); _] = [
        (|_, answered| vec![answered], 0),
        (|current, _| vec![current, current], 0),
        (|current, _| vec![current.cancellation()], 0),
        (|current, _| vec![CallId(current.0 - SLOTS as u64)], 0),
        (|_, _| vec![CallId::new(1, SLOTS - 1)], 0),
        (|_, _| vec![CallId(u64::MAX)], 0),
        (|current, _| vec![current], 1 << 40),
        (|current, _| vec![current], -2),
    ];
    alone(|fixture| {
        for (forge, leap) in forgeries {
            let forger = Forger { forge, leap, shared: OnceLock::new() };
            fixture.run(&["pause"], forger).aborted("a call that was not being made");
        }
    });
}
