//! Checkpoint and restore of a sandbox, as CRIU does for Linux processes.
//!
//! Every thread is frozen at the guest's boundary, where all its state is plain data. A [`Saver`]
//! then describes the kernel's objects in a [`Snapshot`], and a [`Loader`] makes them again through
//! the checks that a guest's own calls would meet. Each subsystem has its records, and both
//! directions, in a module called `saved`.
//!
//! Those records are a stored format: a change to one needs a new version, and a way to read the
//! old. An image is untrusted, so nothing in it is an address of the kernel's, or believed
//! unchecked.

mod image;
mod load;
mod save;
mod snapshot;
pub mod split;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::image::{CHUNK, Reader, StoredRange};
pub use self::load::Loader;
pub use self::save::{ResumeGate, Saver};
pub use self::snapshot::Snapshot;
use crate::abi::{Errno, Result};
use crate::pal::CheckpointError;

pub type CheckpointResult<T = ()> = Result<T, CheckpointError>;

/// A record's place in its list.
pub type Index = usize;

/// The error for a record that no kernel would write.
pub const MALFORMED: Errno = Errno::BADMSG;

pub fn at<T>(list: &[T], index: Index) -> Result<&T> {
    list.get(index).ok_or(MALFORMED)
}

pub fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(MALFORMED) }
}

/// Adds to an error what was being done.
pub trait ErrorContext<T> {
    /// Says what could not be done.
    fn with_context(self, what: impl FnOnce() -> String) -> CheckpointResult<T>;
}

impl<T> ErrorContext<T> for Result<T> {
    fn with_context(self, what: impl FnOnce() -> String) -> CheckpointResult<T> {
        self.map_err(|error| CheckpointError { what: Some(what()), error: Some(error) })
    }
}

/// A path in a message, which must stay short.
pub fn quoted(path: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&path[..path.len().min(1024)]))
}

/// A structure of Linux's, stored as its bytes.
#[derive(Clone, Copy)]
pub struct Raw<T>(pub T);

impl<T: IntoBytes + Immutable> Serialize for Raw<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

impl<'de, T: FromBytes> Deserialize<'de> for Raw<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        T::read_from_bytes(&bytes).map(Self).map_err(|_| de::Error::custom("wrong size"))
    }
}
