//! The wait behind `poll` and `select`, like Linux's `fs/select.c`.

use alloc::sync::Arc;
use core::time::Duration;

use smallvec::SmallVec;

use super::{AT_ONCE, has_passed};
use crate::abi::fs::Fd;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::pal::{Handle, Polled};
use crate::process::Task;
use crate::time::Instant;
use crate::wait::{Sources, Subscription, WaitQueue, unless_handled};

/// A list that is on the stack unless it is long.
pub type SmallList<T> = SmallVec<[T; 8]>;

/// A question about one descriptor, and its answer.
pub struct Query {
    pub fd: Fd,
    /// Nothing else is reported, not even a hang-up; but a closed descriptor is `NVAL`.
    pub wanted: Events,
    pub ready: Events,
    /// Its host handle has hung up, which nobody asked about, and would end every sleep.
    muted: bool,
}

impl Query {
    pub fn new(fd: Fd, wanted: Events) -> Self {
        Self { fd, wanted, ready: Events::empty(), muted: false }
    }
}

/// Waits until some query has an answer, or the deadline. Negative descriptors are passed over.
pub fn wait(task: &Task, queries: &mut [Query], deadline: Option<Instant>) -> Result {
    let answered = |queries: &[Query]| queries.iter().any(|query| !query.ready.is_empty());
    loop {
        let mut round = Round::default();
        round.ask_kernel(task, queries, deadline != AT_ONCE);
        let slept = if answered(queries) {
            Err(Errno::TIMEDOUT)
        } else {
            task.park(&mut round.polled, deadline)
        };
        if slept.is_err() && !round.polled.is_empty() {
            task.thread.host.park(&mut round.polled, Some(Duration::ZERO));
        }
        round.add_host_answers(queries);
        match slept {
            _ if answered(queries) => return Ok(()),
            Ok(()) if round.polled.is_empty() || !has_passed(deadline) => {}
            Ok(()) | Err(Errno::TIMEDOUT) => return Ok(()),
            Err(error) => return Err(unless_handled(error)),
        }
    }
}

/// One look at every descriptor, and the sleep that may follow.
#[derive(Default)]
struct Round {
    subscriptions: SmallList<Subscription>,
    polled: SmallList<Polled>,
    /// For each of `polled`, the index of its query, and what keeps the handle open.
    owners: SmallList<(usize, Arc<Handle>)>,
}

impl Round {
    fn ask_kernel(&mut self, task: &Task, queries: &mut [Query], mut may_sleep: bool) {
        for (index, query) in queries.iter_mut().enumerate().filter(|(_, query)| query.fd.0 >= 0) {
            let Ok(file) = task.file(query.fd) else {
                query.ready = Events::NVAL;
                continue;
            };
            let Sources { queues, host } = file.ops.sources(task).unwrap_or_default();
            if may_sleep {
                let subscribe =
                    |queue: &WaitQueue| queue.subscribe(task.thread.clone(), query.wanted);
                self.subscriptions.extend(queues.iter().map(subscribe));
            }
            query.ready = file.ops.ready(task) & query.wanted;
            may_sleep &= query.ready.is_empty();
            if let Some(host) = host.filter(|_| !query.muted) {
                let (handle, wanted) = (host.raw(), query.wanted);
                self.polled.push(Polled { handle, wanted, ready: Events::empty() });
                self.owners.push((index, host));
            }
        }
    }

    fn add_host_answers(&self, queries: &mut [Query]) {
        for (polled, &(index, _)) in self.polled.iter().zip(&self.owners) {
            let query = &mut queries[index];
            query.ready |= polled.ready & query.wanted;
            query.muted = !polled.ready.is_empty();
        }
    }
}
