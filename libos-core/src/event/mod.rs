//! `poll`, `select` and `epoll`; and `eventfd`, `signalfd`, `timerfd` and AIO.

pub mod aio;
pub mod epoll;
pub mod eventfd;
pub mod poll;
pub mod saved;
pub mod sigio_poller;
pub mod signalfd;
pub mod timerfd;

use core::time::Duration;

use crate::process::Task;
use crate::time::Instant;

/// The deadline of a call that only looks.
const AT_ONCE: Option<Instant> = Some(Instant(Duration::ZERO));

/// Lets a call that has slept to its deadline skip a last poll of the host.
fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline.remaining().is_zero())
}

/// When a call with this timeout, if it has one, must end.
pub fn deadline(task: &Task, timeout: Option<Duration>) -> Option<Instant> {
    match timeout? {
        Duration::ZERO => AT_ONCE,
        timeout => Some(task.deadline(timeout)),
    }
}
