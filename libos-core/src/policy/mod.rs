//! What a sandbox may see and do.
//!
//! A [`Policy`] is plain data, with every default already filled in. It is applied twice: by the
//! kernel, for right errors and explanations, and by the host, for security.

pub mod activation;
pub mod container;
pub mod domain;
mod limits;
pub mod network;
mod subset;
mod usage;

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use self::activation::Inherited;
use self::container::ResourceLimit;
use self::domain::Domains;
pub use self::limits::{Limit, Limits};
use self::network::Network;
pub use self::subset::{Grant, Subset};
pub use self::usage::{Act, Usage};
use crate::abi::engine::{Preopen, Service};
use crate::abi::time::Timespec;
use crate::protected::Digest;
use crate::protected::index::{Entry, Numbered};
use crate::protected::vault::Key;

/// What a sandbox is called, until a guest renames it.
pub const HOST_NAME: &str = "clathra";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The guest's whole view, over an empty read-only root. A mount comes after any that it is in.
    pub mounts: Vec<Mount>,
    pub read_only_names: Vec<ReadOnlyNames>,
    /// The directories that a WASI guest starts with, in order. One that cannot be opened is left out.
    pub preopens: Vec<Preopen>,
    /// The IDs that the first process has.
    pub user: User,
    pub network: Network,
    pub limits: Limits,
    pub domains: Domains,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// One thing in the guest's view. Directories that lead to it are supplied where they are missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Absolute, with no `.`, `..` or empty component.
    pub path: Vec<u8>,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// A host directory or file, by its absolute path with no link in it.
    Host {
        path: Vec<u8>,
        access: HostAccess,
    },
    /// A host directory or file that must be as `pin` and the host file `index` say.
    Trusted {
        path: Vec<u8>,
        index: Vec<u8>,
        pin: Digest,
    },
    /// The files in a vault, whose `store` is this host file.
    Encrypted {
        store: Vec<u8>,
        key: KeySource,
    },
    /// A private directory in memory, which belongs to the guest's user.
    Tmpfs {
        mode: u32,
    },
    Symlink {
        target: Vec<u8>,
    },
    /// A read-only file with these contents.
    Text(Vec<u8>),
    /// The kernel's `/proc`.
    Proc,
    /// The kernel's `/sys`.
    Sys,
    /// The kernel's `/dev`.
    Dev,
    Outline(Outline),
    /// The tree `top` in the host file `bundle`. `code` is its directory of compiled wasm.
    Packed {
        bundle: Vec<u8>,
        top: Numbered,
        code: Option<Entry>,
    },
}

/// Names that cannot be made in a directory of a tmpfs, because the user would take them for the
/// host's, and lose what was written there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReadOnlyNames {
    pub directory: Vec<u8>,
    pub names: NamePattern,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NamePattern {
    /// Every name, and the directory itself.
    All,
    /// Those that do not start with a dot.
    Undotted,
    /// Those of the journals and backups of this file, such as `app.db-wal` for `app.db`.
    DerivedFrom(Vec<u8>),
}

impl NamePattern {
    /// An empty `name` stands for the directory.
    pub fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Undotted => name.first().is_some_and(|&first| first != b'.'),
            Self::DerivedFrom(file) => {
                matches!(name.strip_prefix(&file[..]), Some([b'-' | b'.' | b'_' | b'~', ..]))
            }
        }
    }
}

/// What `stat` said of a host file when the sandbox started. Nothing leads to the file itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// With the bits that tell its kind.
    pub mode: u32,
    /// Whether it is the guest's user's, and not root's.
    pub is_users: bool,
    pub size: u64,
    pub modified: Timespec,
    /// The names that a directory lists, with their modes. None of them can be looked up.
    pub names: Vec<(Vec<u8>, u32)>,
}

/// Where the key of a vault comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeySource {
    Given(Key),
    /// It is left out of a policy that is published, and must be given before the kernel starts.
    Withheld,
    Sealed(Seal),
    /// A guest writes it to `/dev/attestation/keys`, under this name.
    Provisioned(String),
}

/// To whom the processor gives a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seal {
    /// To sandboxes with this very measurement.
    Code,
    /// To the same product of the same signer, at this security version or a later one.
    Signer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostAccess {
    /// Read-only, and seldom changed, so that what the host says of it is kept for a moment.
    System,
    ReadOnly,
    ReadWrite,
}

impl Source {
    /// What the kernel needs of the host for this mount.
    pub fn host_paths(&self) -> Vec<(&[u8], HostAccess)> {
        match self {
            Self::Host { path, access } => vec![(path, *access)],
            Self::Trusted { path, index, .. } => {
                vec![(path, HostAccess::ReadOnly), (index, HostAccess::ReadOnly)]
            }
            Self::Packed { bundle, .. } => vec![(bundle, HostAccess::ReadOnly)],
            Self::Encrypted { store, .. } => vec![(store, HostAccess::ReadWrite)],
            _ => Vec::new(),
        }
    }

    /// The host directory or file whose names the guest sees here.
    pub fn shown_path(&self) -> Option<&[u8]> {
        match self {
            Self::Host { path, .. } | Self::Trusted { path, .. } => Some(path),
            _ => None,
        }
    }
}

impl Policy {
    pub fn has_vault(&self) -> bool {
        self.mounts.iter().any(|mount| matches!(mount.source, Source::Encrypted { .. }))
    }

    /// The innermost mount that holds the guest path `path`, and the rest of the path inside it.
    pub fn mount_of<'a>(&self, path: &'a [u8]) -> Option<(&Mount, &'a [u8])> {
        self.mounts.iter().rev().find_map(|mount| Some((mount, beneath(path, &mount.path)?)))
    }
}

/// What follows `directory` in `path`, if `path` is at or under it. Both are in normal form.
pub fn beneath<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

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

/// The first process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// A guest path, which is not searched for. A wasm file here needs no execute bit.
    pub path: Vec<u8>,
    /// Starts with `argv[0]`.
    pub args: Vec<Vec<u8>>,
    /// As `NAME=VALUE`.
    pub env: Vec<Vec<u8>>,
    pub cwd: Vec<u8>,
}

/// All that the kernel is told at its start, but for handles.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    pub policy: Policy,
    pub program: Program,
    /// With this, the program must be a `wasi:http` component.
    pub service: Option<Service>,
    /// The command that starts the wasm engine, from mounts under [`crate::abi::engine::TREE`].
    /// Without one, wasm files cannot be run.
    pub engine: Vec<Vec<u8>>,
    pub umask: u32,
    /// Those of the first process that are not the kernel's defaults.
    pub resource_limits: Vec<ResourceLimit>,
    pub trace: bool,
    pub explain: bool,
    /// Without `explain`, still report the first [serious](Refusal::is_serious) refusals.
    pub explain_serious: bool,
    /// Report each [`Usage`].
    pub learn: bool,
    /// The sandbox has these sockets whatever its rules. They grant nothing else at their addresses.
    pub inherited: Vec<Inherited>,
}

impl Config {
    /// Where to listen on behalf of a guest that cannot make a socket.
    pub fn listeners(&self) -> Vec<SocketAddr> {
        let mut listeners = Vec::new();
        for address in Inherited::listeners(&self.inherited).chain(self.policy.network.listeners())
        {
            if !listeners.contains(&address) {
                listeners.push(address);
            }
        }
        listeners
    }
}

#[cfg(test)]
mod tests {
    use super::beneath;

    #[test]
    fn beneath_compares_whole_components() {
        assert_eq!(beneath(b"/usr/lib", b"/usr"), Some(&b"lib"[..]));
        assert_eq!(beneath(b"/usr", b"/usr"), Some(&b""[..]));
        assert_eq!(beneath(b"/usr", b"/"), Some(&b"usr"[..]));
        assert_eq!(beneath(b"/usrlocal", b"/usr"), None);
    }
}
