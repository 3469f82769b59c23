//! Policy refusals, as `--explain` reports them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// Something that the policy did not allow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    /// A look-up of this guest path left the view. The host may have no such file either.
    Hidden { path: Vec<u8>, write: bool },
    /// A write to this guest path met a read-only mount, or the bare root.
    ReadOnly { path: Vec<u8> },
    /// No rule lets a socket take this address.
    Listen(SocketAddr),
    /// No rule lets a socket connect or send to this address.
    Connect(SocketAddr),
    /// No rule has this host name.
    LookUp(String),
}

impl Refusal {
    /// Whether it is of a write or an address, which a program rarely does without.
    pub fn is_serious(&self) -> bool {
        !matches!(self, Self::Hidden { write: false, .. })
    }
}
