//! The RPC protocol between a picoprocess and its monitor, the broker that makes privileged calls
//! for it.
//!
//! The launcher confines a new process and executes the image in it, with no arguments or
//! environment, and with the descriptors below. Each channel is a `SOCK_SEQPACKET` socket, and
//! each message one value in postcard form. The monitor trusts none of them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ops::Range;

use libos_base::abi::Errno;
use libos_base::abi::fs::{Change, OpenFlags};
use libos_base::abi::xattr::Xattr;
use libos_base::engine::CodeQuery;
use libos_base::pal::{
    Handle, HostRoot, RawHandle, Report, Resolved, Resources, Setup, SocketPlan, Stdio,
};
use libos_base::policy::container::{Container, Job};
use libos_base::policy::{Config, Subset, User};
use serde::{Deserialize, Serialize};

/// [`Notice`]s go out here, and [`Command`](libos_base::pal::Command)s come in.
pub const EVENTS: u32 = 3;
/// [`Call`]s that are answered at once.
pub const CALLS: u32 = 4;
/// [`Call`]s that may take long, which the caller may abandon.
pub const SLOW_CALLS: u32 = 5;
/// With [`Boot::has_file_channels`], a caller takes the first of these that is free, for
/// [`Change`](Request::Change), [`Xattr`](Request::Xattr), [`Create`](Request::Create) and
/// [`Truncate`](Request::Truncate). The monitor serves each on a thread of its own. Otherwise they are
/// copies of [`CALLS`].
pub const FILE_CALLS: Range<u32> = 6..10;
/// A file in memory that holds the [`Boot`]. The image closes it.
pub const BOOT: u32 = 10;
/// The file that holds the image. The loader closes it.
pub const IMAGE: u32 = 11;

/// With [`Boot::changes_metadata`], only sockets and writable mounts come as `SCM_RIGHTS`. Any other
/// descriptor arrives at this number or above, where the filter allows no change of metadata.
pub const FOREIGN: u32 = 3072;

/// `fcntl(number, COLLECT, ticket)`, which the filter hands to the monitor, puts such a descriptor
/// in the place of `number`. A number below [`FOREIGN`] discards it. The tickets of a message's
/// descriptors follow it, as a range.
pub const COLLECT: u32 = 0x636c_6174;

/// No message is longer, but for a [`Call`].
pub const MAX_MESSAGE: usize = 16 * 1024;
/// A call may hold the longest datagram.
pub const MAX_CALL: usize = 65 * 1024;

/// The host signal that interrupts a thread. By default it is ignored.
pub const KICK: u32 = linux_raw_sys::general::SIGURG;

/// All that the image is told at its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Boot {
    pub config: Config,
    pub container: Option<Container>,
    pub arrival: Option<Arrival>,
    /// One for each host mount of the policy, in order.
    pub roots: Vec<Root>,
    /// The `F_GETFL` flags of descriptors 0 to 2, or `None` for one that the guest must find
    /// closed.
    pub stdio: [Option<u32>; 3],
    /// The caller's IDs, as the picoprocess sees them on files.
    pub caller: User,
    /// In a user namespace, the IDs that files of all other users show.
    pub overflow: Option<User>,
    /// Whether `tgkill` is allowed. If not, threads are interrupted by [`Notice::Kick`].
    pub may_signal: bool,
    /// Whether every mount is `nosymfollow`, as it is in a mount namespace.
    pub follows_no_links: bool,
    /// Whether the filter allows `chmod`, `chown` and `utimensat`. If so it is installed with a
    /// listener, which goes to the monitor as [`Request::Listener`].
    pub changes_metadata: bool,
    pub has_file_channels: bool,
    pub resources: Resources,
    pub processors: Vec<u32>,
    /// The seccomp program, as `struct sock_filter`s, which the image installs before any guest
    /// code.
    pub filter: Vec<u8>,
}

impl Boot {
    /// Takes ownership of the standard streams and the roots.
    ///
    /// # Safety
    ///
    /// It is called once, by the process that the launcher has started with them.
    pub unsafe fn setup(&self) -> Setup {
        // SAFETY: the launcher has left each of them open, and nothing else owns them.
        let own = |number| unsafe { Handle::from_raw(RawHandle(number)) };
        let stdio = |number: u32| {
            let flags = OpenFlags::from_bits_truncate(self.stdio[number as usize]?);
            Some(Stdio { handle: own(number), flags })
        };
        let root =
            |root: &Root| HostRoot { directory: own(root.directory), file: root.file.clone() };
        Setup {
            roots: self.roots.iter().map(root).collect(),
            stdio: [0, 1, 2].map(stdio),
            caller: self.caller,
            overflow: self.overflow,
        }
    }
}

/// A checkpoint to restore, in place of the program. It comes first among the commands, with
/// [`Take`](libos_base::pal::Command::Take), and each handle that is passed follows in the same
/// way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Arrival {
    pub body: Range<u64>,
    /// For a process that has left another sandbox, how many handles it was passed.
    pub passed: Option<usize>,
}

/// The most descriptors that come with one message: those of an [`Assignment`].
pub const MAX_DESCRIPTORS: usize = 4;

/// What is in the file that comes with [`StartJob`](libos_base::pal::Command::StartJob), after the
/// job's three streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub job: Job,
    /// As [`Boot::stdio`].
    pub stdio: [Option<u32>; 3],
}

/// Where a host mount is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    /// An `O_PATH` descriptor: of the mount, or if that is a file, of the directory that holds it.
    pub directory: u32,
    /// For a file, its name in that directory.
    pub file: Option<Vec<u8>>,
}

/// A message that needs no answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    Report(Report),
    /// Sent just before the sandbox ends.
    Statistics(Statistics),
    /// Send [`KICK`] to this thread of the sandbox.
    Kick {
        pid: i32,
        tid: i32,
    },
    /// As `Kick`, with any signal. Only for a sandbox that hosts enclaves.
    Signal {
        pid: i32,
        tid: i32,
        signal: i32,
    },
}

/// Counts for the whole sandbox.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// System calls that guests made.
    pub syscalls: u64,
    /// Those of them that entered by a host signal.
    pub traps: u64,
    /// System calls that picoprocesses made to the host.
    pub host_calls: u64,
    /// How often a thread found one of the kernel's locks held, if that is counted.
    pub contended_locks: Option<u64>,
    /// How often a thread left an enclave, if the sandbox has any.
    pub enclave_exits: Option<u64>,
}

/// A message that is answered by a [`Reply`] with the same `id`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub request: Request,
}

/// Something that the sandbox may not do for itself. Its subjects travel as `SCM_RIGHTS`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Change the metadata of the file, which must be in a writable mount. IDs are as the
    /// picoprocess sees them. Only a directory can be given the set-ID bits.
    Change(Change),
    /// Use the file's extended attributes, and answer with [`Answer::Bytes`]. For a change it must
    /// be in a writable mount, and otherwise really be open.
    Xattr(Xattr),
    /// Put an entry in the directory, which must be in a writable mount.
    Create {
        name: Vec<u8>,
        entry: Special,
    },
    /// Reply with a read-only descriptor of the wasm file's compiled code.
    CompiledCode(CodeQuery),
    Network(NetworkRequest),
    /// Answer with [`Answer::Size`]: how many bytes a picoprocess has in memory.
    Resident {
        pid: i32,
    },
    /// Answer with [`Answer::Bytes`], as
    /// [`read_terminal`](libos_base::pal::Supervisor::read_terminal) does.
    ReadTerminal {
        length: usize,
    },
    /// Reply with `/dev/sgx_enclave`, newly opened. Only for a sandbox that hosts enclaves.
    EnclaveDevice,
    /// Answer with [`Answer::Bytes`], as [`Call::Quote`](crate::enclave::Call::Quote) does.
    /// Likewise.
    Quote(Vec<u8>),
    /// Answer with [`Answer::Size`]: how much the host could swap out.
    SwapSpace,
    Split(SplitStep),
    /// `truncate` the file, which must be in a writable mount.
    Truncate(u64),
    /// Reply with the file that now has the name of the host mount with this index, opened with
    /// these `O_*` flags. The mount must be one regular file.
    OpenMounted {
        index: u32,
        flags: u32,
    },
    /// Reply with a new `inotify` instance.
    InotifyInit,
    /// Have the instance watch the second descriptor's file, which must be in the view. Answer with
    /// [`Answer::Watch`].
    InotifyAddWatch {
        mask: u32,
    },
    InotifyRmWatch(i32),
    /// The subject is the listener of the sandbox's filter. This has no reply.
    Listener,
}

/// A step of [`split`](libos_base::pal::Migration::split). One is under way at a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SplitStep {
    /// Forget what has been passed so far.
    Begin,
    /// Pass the subject to the new sandbox.
    Pass,
    /// Pass it one of a new pair of sockets, and reply with the other.
    Relay,
    /// Start it from the subject, which is an image. Reply with the socket for its status reports.
    Launch(Subset),
}

/// A call of [`Sockets`](libos_base::pal::Sockets) that only the monitor can make.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NetworkRequest {
    /// Reply with a new socket, and its [`Answer::Address`].
    Open(SocketPlan),
    /// Answer with [`Answer::Resolved`], for a host name that is in the rules.
    Resolve(String),
    Use(SocketRequest),
}

/// Something to do with the subject, which is an Internet socket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SocketRequest {
    LocalAddress,
    SendTo { datagram: Vec<u8>, peer: SocketAddr },
    NoteSender,
    ResetOnClose(bool),
}

/// A directory entry too rare to deserve a host call of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Special {
    Fifo { mode: u32 },
    Socket { mode: u32 },
}

/// Comes back on the channel of its [`Call`]. It is lost if that channel is full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub id: u64,
    pub result: Result<Answer, Errno>,
}

/// What a [`Request`] yields, apart from any descriptor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Bytes(Vec<u8>),
    Address(SocketAddr),
    Resolved(Resolved),
    Size(u64),
    Watch(i32),
}
