//! What guests have used, as a policy would have to grant it.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    /// The guest path has no link in it, but perhaps at its end.
    File { act: Act, path: Vec<u8> },
    /// A file was moved or linked from one directory to another, which takes one mount for both.
    Crossing { from: Vec<u8>, to: Vec<u8> },
    /// A socket took this address on the host.
    Listen(SocketAddr),
    /// A socket connected or sent to this address, outside the sandbox.
    Connect(SocketAddr),
    /// A name server gave this address for a host name.
    Answer { server: SocketAddr, name: String, address: IpAddr },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Act {
    /// A look-up ended at it, or could not have gone on without it, as with a link.
    Found,
    Listed,
    /// It was opened to be read, or was executed.
    Read,
    /// It was opened to be written, or its metadata was changed.
    Written,
    /// The name was given to a file. A file with no name is made at `#`.
    Made,
    /// The name was taken from a file.
    Removed,
}
