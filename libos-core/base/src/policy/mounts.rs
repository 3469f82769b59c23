//! The mounts that make up a guest's view of files.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::abi::time::Timespec;
use crate::protected::Digest;
use crate::protected::index::{Entry, Numbered};
use crate::protected::vault::Key;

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

/// What follows `directory` in `path`, if `path` is at or under it. Both are in normal form.
pub fn beneath<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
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
