//! Clocks and timers.

mod alarms;
mod clock;
pub mod saved;
mod timer;
mod timers;
mod ttl;

use core::ops::Add;
use core::time::Duration;

pub use alarms::{Alarm, AlarmKey, Alarms};
pub use clock::{Clock, TICK, ThreadTime};
pub use timer::{Expiry, Setting, Timer};
pub use timers::Timers;
pub use ttl::Ttl;

use crate::abi::time::Timespec;
use crate::pal::{HostClock, machine};

/// A reading of the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Duration);

impl Instant {
    pub fn now() -> Self {
        Self(machine().now(HostClock::Monotonic))
    }

    /// When the real-time clock will read `time`, if nobody sets it meanwhile.
    pub fn at_real_time(time: Duration) -> Self {
        let left = time.saturating_sub(machine().now(HostClock::Real));
        Self::now() + left
    }

    /// How long it is until then; zero once it has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

/// The time to stamp on a file.
pub fn timestamp() -> Timespec {
    machine().now(HostClock::RealCoarse).into()
}

/// A length of time in the clock ticks of `times` and `/proc`, which are hundredths of a second.
pub fn ticks(time: Duration) -> u64 {
    (time.as_millis() / 10) as u64
}
