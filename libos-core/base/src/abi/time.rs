//! Times and clocks.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Errno, Result};

/// `struct timespec`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Serialize, Deserialize)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanos: i64,
}

impl Timespec {
    /// The length of time that this stands for. A negative or malformed one is `EINVAL`.
    pub fn duration(self) -> Result<Duration> {
        match (self.seconds, self.nanos) {
            (0.., 0..1_000_000_000) => Ok(Duration::new(self.seconds as u64, self.nanos as u32)),
            _ => Err(Errno::INVAL),
        }
    }
}

impl From<Duration> for Timespec {
    fn from(time: Duration) -> Self {
        Self {
            seconds: time.as_secs().try_into().unwrap_or(i64::MAX),
            nanos: time.subsec_nanos().into(),
        }
    }
}

/// `struct timeval`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub micros: i64,
}

impl Timeval {
    /// The length of time that this stands for. A negative or malformed one is `EINVAL`.
    pub fn duration(self) -> Result<Duration> {
        let nanos = self.micros.checked_mul(1000).ok_or(Errno::INVAL)?;
        Timespec { seconds: self.seconds, nanos }.duration()
    }
}

impl From<Duration> for Timeval {
    fn from(time: Duration) -> Self {
        let Timespec { seconds, nanos } = time.into();
        Self { seconds, micros: nanos / 1000 }
    }
}

/// `struct itimerspec`, or with [`Timeval`] `struct itimerval`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TimerValue<T> {
    pub interval: T,
    pub value: T,
}

/// `struct sigevent`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigEvent {
    pub value: u64,
    pub signal: i32,
    pub notify: u32,
    pub thread: i32,
    padding: [u32; 11],
}

/// `struct timex`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Timex {
    pub modes: u32,
    pub padding: u32,
    pub offset: i64,
    pub frequency: i64,
    pub maximum_error: i64,
    pub estimated_error: i64,
    pub status: i64,
    pub constant: i64,
    pub precision: i64,
    pub tolerance: i64,
    pub time: Timeval,
    pub tick: i64,
    pub pulse_per_second: [u64; 14],
}
