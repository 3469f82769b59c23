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
