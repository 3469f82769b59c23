//! Why a call into a domain, or a use of a capability, has failed.

/// Why a call into a domain has given no result, or a request has been refused.
// Guests have these numbers, from `clathra.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The domain has trapped, exited, or thrown an exception that it did not catch.
    #[error("the domain has trapped")]
    Trap = 1,
    /// The call has taken longer than the domain's `deadline`.
    #[error("the domain has missed its deadline")]
    Deadline = 2,
    /// A grant or a right is lacking.
    #[error("that is not granted")]
    Denied = 3,
    /// Too many calls are nested.
    #[error("too many calls between domains are nested")]
    Depth = 4,
    /// No instance could be made, for want of memory or of a directory, or its initializer failed.
    #[error("the domain cannot start")]
    Start = 5,
    /// There is no such domain, function or capability, or the arguments do not suit it.
    #[error("there is no such domain, function or capability")]
    Invalid = 6,
    /// A range leaves its buffer or its memory.
    #[error("the range is out of bounds")]
    Range = 7,
    /// The caller has made as many capabilities as it may have at once.
    #[error("there are too many capabilities")]
    Full = 8,
}

pub type Result<T = (), E = Fault> = std::result::Result<T, E>;

impl Fault {
    /// An outcome as guests get it: a value that is not negative, or a fault's number, negated.
    pub(crate) fn encode(outcome: Result<u64>) -> i64 {
        outcome.map_or_else(|fault| -(fault as i64), |value| value as i64)
    }
}
