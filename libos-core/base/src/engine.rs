//! How the wasm engine learns what to run.
//!
//! `execve` of a wasm file loads the engine in its place, as `#!` loads an interpreter. The engine
//! starts with [`ARGUMENT`] as its only argument and with no environment, so that nothing meant
//! for the guest steers its loader. It asks for the rest through system call [`SYSCALL`].

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::policy::activation::Inherited;
use crate::policy::domain::Domains;
use crate::policy::{Preopen, Service};

/// The directory that holds the engine and its libraries. No mount may be at or under it.
pub const TREE: &str = "/.clathra";

/// The argument that makes the `clathra` executable act as the engine.
pub const ARGUMENT: &str = "--as-engine";

/// The engine's system call. Its first argument is one of the requests below. The first three are
/// `ENOSYS` in a process that is not running a wasm file.
pub const SYSCALL: u32 = 0x1000;

/// `(buffer, length)`: returns the size of the [`Launch`] in postcard form, and copies it if it
/// fits.
pub const LAUNCH: u32 = 0;
/// Returns a new close-on-exec descriptor that reads the wasm file.
pub const MODULE: u32 = 1;
/// `(may_compile)`: returns a new close-on-exec descriptor that reads the file's compiled code, from
/// its bundle or the host's cache. After any error the engine compiles for itself.
pub const COMPILED: u32 = 2;
/// `(mailbox)`: starts the engine as a thread of the calling process, with every signal blocked and
/// [`MAILBOX`] as a further argument. It is `ENOENT` if the policy has no domain. `clathra.h` makes
/// this request, so neither its number nor [`SYSCALL`] can ever change.
pub const JOIN: u32 = 3;
/// As [`LAUNCH`], in any process, and with only what domains need.
pub const DOMAINS: u32 = 4;
/// `(descriptor)`: as [`COMPILED`], for the open module of a domain.
pub const COMPILED_FILE: u32 = 5;

/// The address that was given to [`JOIN`] follows this, in decimal.
pub const MAILBOX: &str = "--mailbox=";

/// The argument that makes the `clathra` executable compile its standard input to its standard
/// output. The [name of a role](Role::argument) follows it.
pub const COMPILER_ARGUMENT: &str = "--as-compiler";

/// What a module is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Program,
    /// A domain, unless the module is a command.
    Domain,
}

impl Role {
    pub fn argument(self) -> &'static str {
        match self {
            Self::Program => "program",
            Self::Domain => "domain",
        }
    }
}

/// A request for compiled code.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CodeQuery {
    pub role: Role,
    /// Without this, code that is not in the cache is `ENOENT`.
    pub may_compile: bool,
}

/// How much native stack a guest's frames may take, given `RLIMIT_STACK`. The least is Wasmtime's
/// default.
pub fn guest_stack(limit: u64) -> u64 {
    limit.clamp(512 << 10, 256 << 20)
}

/// What the engine needs of a thread's stack, beyond its guest's frames.
pub const OWN_STACK: u64 = 1 << 20;

/// What the guest was started with.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// The path given to `execve`, for messages.
    pub path: Vec<u8>,
    pub args: Vec<Vec<u8>>,
    pub env: Vec<Vec<u8>>,
    pub preopens: Vec<Preopen>,
    /// Where to listen on behalf of a guest that cannot make a socket. Only the first program has
    /// any.
    pub listeners: Vec<SocketAddr>,
    /// Only the first program can be served.
    pub service: Option<Service>,
    /// In an enclave, where no guard page faults: how many addresses the process has.
    pub unpaged: Option<u64>,
    /// The caller's sockets. The first program has them as descriptors, unless it is served.
    pub inherited: Vec<Inherited>,
    pub domains: Domains,
    /// Whether to say why each domain that faults has done so.
    pub explain: bool,
    /// The export to call in place of `_start`. Only the first program has one.
    pub invoke: Option<String>,
    /// `RLIMIT_STACK`, as far as the process has room for it.
    pub stack_limit: u64,
}

impl Launch {
    /// The size of the largest wasm file that is read.
    pub const MAX_FILE_SIZE: u64 = 1 << 30;
}
