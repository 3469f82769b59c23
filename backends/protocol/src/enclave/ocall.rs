//! The OCALL interface, which is all that an enclave asks of its host: 28 switchless [`Call`]s, and
//! 5 [`Exit`]s by `EEXIT`. With Intel's SDK, an EDL file would declare it.
//!
//! Each call says what its reply holds, and how the enclave checks it. For all of them: the reply
//! is copied in before it is looked at, one that cannot be decoded or fails its check is `EIO`, and
//! so is an error that Linux could not have given. The enclave names every handle itself, and no
//! reply holds an address.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use libos_base::abi::fs::Change;
use libos_base::abi::lock::LockMode;
use libos_base::abi::net::{Measure, OptionName};
use libos_base::pal::{Report, SocketPlan};
use serde::{Deserialize, Serialize};

/// Why a worker leaves its enclave by `EEXIT`. Nothing comes back in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Sleep at the enclave's doorbell, at most until this monotonic time. The worker then checks
    /// for work itself.
    Sleep { until: u64 },
    /// Wake a sleeper at the doorbell of this slot, or with `None` an OCALL worker.
    Wake { enclave_slot: Option<u32> },
    /// Cause an asynchronous exit (AEX) of this worker.
    Interrupt { worker: u32 },
    /// Set the clocks in the untrusted memory. The enclave keeps the latest time that it has seen
    /// of each.
    Clock,
    /// The enclave cannot go on, and has left its reason in the untrusted memory. It cannot be
    /// entered again.
    Abort,
    /// Not a request: the AEX handler is done, and the host is to `ERESUME`.
    Handled,
}

impl Exit {
    pub const fn to_registers(self) -> [u64; 2] {
        match self {
            Self::Sleep { until } => [0, until],
            Self::Wake { enclave_slot: Some(enclave_slot) } => [1, enclave_slot as u64],
            Self::Wake { enclave_slot: None } => [1, u64::MAX],
            Self::Interrupt { worker } => [2, worker as u64],
            Self::Clock => [3, 0],
            Self::Abort => [4, 0],
            Self::Handled => [5, 0],
        }
    }

    pub fn from_registers([kind, detail]: [u64; 2]) -> Option<Self> {
        Some(match kind {
            0 => Self::Sleep { until: detail },
            1 => Self::Wake { enclave_slot: detail.try_into().ok() },
            2 => Self::Interrupt { worker: detail.try_into().ok()? },
            3 => Self::Clock,
            4 => Self::Abort,
            5 => Self::Handled,
            _ => return None,
        })
    }
}

/// The enclave's name for a host handle. No name is used twice.
pub type Name = u64;

/// A switchless OCALL, which an OCALL worker serves. The reply is a `Result` in postcard form, of
/// `()` unless another type is named. Bulk bytes travel beside either, as the *payload*.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// The reply is ignored.
    Close(Name),
    /// `(u64, Option<SocketAddr>)`, a length and a datagram's sender, and the bytes. These are no
    /// more than were asked for, and as many as the length says unless `MSG_TRUNC` was given. Only
    /// a datagram is longer than its room. Here and below, an IPv4 socket is given only IPv4
    /// addresses.
    Read {
        handle: Name,
        length: u32,
        from: Origin,
    },
    /// `u64`: how much of the payload was written, which is no more than there was.
    Write {
        handle: Name,
        to: Destination,
    },
    /// `u64`: the position, which fits an `off_t`, and for `SEEK_SET` is the one asked for.
    Seek {
        handle: Name,
        offset: i64,
        whence: u32,
    },
    Resize {
        handle: Name,
        how: Resize,
    },
    Sync {
        handle: Name,
        data_only: bool,
    },
    /// Either record is in the payload. One that comes back has a known kind and a sound extent.
    Lock {
        handle: Name,
        request: Lock,
    },
    Change {
        handle: Name,
        change: Change,
    },
    /// About `name` in the directory, or with an empty name about the handle itself.
    Describe {
        handle: Name,
        name: Vec<u8>,
        question: Question,
    },
    /// Settings and sizes are in the payload, which has exactly their length.
    Terminal {
        handle: Name,
        request: TerminalRequest,
    },
    Socket {
        handle: Name,
        request: SocketRequest,
    },
    /// Makes a set of handles, or changes one.
    Watch {
        set: Name,
        update: Watch,
    },
    /// The payloads are arrays of [`Awaited`]. The enclave keeps only events that it asked for, and
    /// looks at the clock and the handle for itself.
    Wait {
        on: Waiting,
        timeout: Option<Duration>,
    },
    Open {
        directory: Name,
        name: Vec<u8>,
        flags: u32,
        mode: u32,
        new: Name,
    },
    /// `bool`, whether more follow, and [`Listed`] entries in the payload, from the `skip`th on.
    /// Each has a name that a directory can hold, and a listing has at most [`MAX_LISTING`].
    /// One that would take more than an eighth of the free heap is `ENOMEM`.
    List {
        directory: Name,
        skip: u64,
    },
    Create {
        directory: Name,
        name: Vec<u8>,
        entry: Entry,
    },
    Remove {
        directory: Name,
        name: Vec<u8>,
        is_directory: bool,
    },
    Rename {
        from: (Name, Vec<u8>),
        to: (Name, Vec<u8>),
        flags: u32,
    },
    /// `SocketAddr`: the socket's own, which has the port that the plan asked for.
    OpenSocket {
        plan: SocketPlan,
        new: Name,
    },
    /// `SocketAddr`: the peer's, which is the host's to choose, as is all else about a network.
    Accept {
        listener: Name,
        new: Name,
    },
    /// `Resolved`, likewise.
    Resolve(String),
    /// With the counts of system calls and of traps, at the end. The reply is ignored.
    Report {
        report: Report,
        counts: [u64; 2],
    },
    /// `Command`: a signal, which is one of those that `clathra run` passes on, or `SIGKILL` for
    /// all.
    NextCommand,
    /// Builds a child enclave for this slot. It is trusted only after local attestation.
    Launch {
        enclave_slot: u32,
    },
    /// With an empty payload, the quoting enclave's target information; with a report, its quote.
    /// That is for a remote party to check, but it must hold the report's own body.
    Quote,
    /// `syncfs`, or with no handle `sync`.
    SyncFileSystem(Option<Name>),
    /// Opens the file that now has the name of the mount with this index.
    OpenMounted {
        index: u32,
        flags: u32,
        new: Name,
    },
    Inotify {
        instance: Name,
        request: InotifyRequest,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum InotifyRequest {
    /// Makes the instance.
    Init,
    /// `i32`: the watch descriptor, which only the kernel sees.
    AddWatch {
        file: Name,
        mask: u32,
    },
    RmWatch(i32),
    /// No more than `room` bytes of events in the payload, each of which the kernel checks.
    Read {
        room: u32,
    },
}

/// The most entries that a host directory may have.
pub const MAX_LISTING: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Origin {
    At(u64),
    Current,
    /// With these `MSG_*` flags.
    Socket(u32),
    /// The caller's terminal, whatever the handle.
    Keyboard,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Destination {
    At(u64),
    Current,
    End,
    /// The socket's peer, with these `MSG_*` flags.
    Socket(u32),
    Address(SocketAddr),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resize {
    Length(u64),
    Allocate { mode: u32, offset: u64, length: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Lock {
    Whole(Option<LockMode>),
    Set,
    Test,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Question {
    /// A `struct stat` in the payload, of a known kind, with sizes that fit and well-formed times.
    Metadata,
    /// Whether these `*_OK` bits would be granted.
    Access(u32),
    /// The link's target in the payload: a path, of at most `PATH_MAX`.
    Target,
    /// `StatFs`, which the kernel only passes on.
    FileSystem,
    /// `u32`, which fits an `int`.
    Unread,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TerminalRequest {
    GetSettings,
    SetSettings { drain: bool, flush: bool },
    GetSize,
    Flush(u32),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SocketRequest {
    /// `SocketAddr`
    LocalAddress,
    NoteSender,
    /// The value in the payload, which is no longer than `room`. An integer is whole, and
    /// `SO_ERROR` is one that Linux has.
    Option {
        name: OptionName,
        room: u32,
    },
    SetOption {
        name: OptionName,
        value: i32,
    },
    /// `u32`, which fits an `int`.
    Measure(Measure),
    ShutDown(u32),
    ResetOnClose,
    /// Undoes `ResetOnClose`.
    FinishOnClose,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Watch {
    Create,
    Add(Name, Watched),
    Change(Name, Watched),
    Remove(Name),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Watched {
    pub events: u16,
    pub edge: bool,
    pub token: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Waiting {
    /// For those in the payload, which comes back at the same length.
    Handles,
    /// For a set. No more than `room` reports come back, each with its token for a subject.
    Set { set: Name, room: u32 },
}

#[derive(Clone, Copy, Debug)]
#[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
#[repr(C, packed)]
pub struct Awaited {
    pub subject: u64,
    pub events: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed<'a> {
    pub name: &'a [u8],
    pub inode: u64,
    /// As `d_type`.
    pub kind: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    Directory { mode: u32 },
    Fifo { mode: u32 },
    Socket { mode: u32 },
    Symlink { target: Vec<u8> },
    Link { directory: Name, name: Vec<u8> },
}
