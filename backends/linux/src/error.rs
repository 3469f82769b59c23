//! Why a sandbox could not be started or served.

use std::io;
use std::path::PathBuf;

use libos_base::abi::Errno;

use crate::NAMESPACES_VARIABLE;

/// A failure on the host's side. What goes wrong inside a sandbox is an `Outcome`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Host { action: &'static str, source: io::Error },
    #[error("cannot show {path:?} to the guest: {source}")]
    Mount { path: PathBuf, source: io::Error },
    #[error(
        "this host cannot confine a sandbox: it has neither user namespaces nor Landlock ABI 3"
    )]
    NoConfinement,
    #[error("cannot keep {inner:?} read-only inside the writable {outer:?} without namespaces")]
    ReadOnlyInWritable { inner: PathBuf, outer: PathBuf },
    #[error("{NAMESPACES_VARIABLE} is {0:?}, but must be \"auto\" or \"off\"")]
    NamespacesSetting(String),
}

impl Error {
    /// For `map_err`. `action` completes "cannot".
    pub(crate) fn host<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |source| Self::Host { action, source: source.into() }
    }

    /// What a guest is told, if it has asked for the sandbox.
    pub(crate) fn errno(&self) -> Errno {
        match self {
            Self::Host { source, .. } | Self::Mount { source, .. } => {
                source.raw_os_error().map_or(Errno::IO, |number| Errno::from_raw(number as u16))
            }
            _ => Errno::OPNOTSUPP,
        }
    }

    /// What the user can do about it.
    pub fn help(&self) -> Option<&'static str> {
        match self {
            Self::NoConfinement => {
                Some("allow unprivileged user namespaces, or use Linux 6.2 or later with Landlock")
            }
            Self::ReadOnlyInWritable { .. } => {
                Some("move one out of the other, or allow unprivileged user namespaces")
            }
            Self::Host { .. } | Self::Mount { .. } | Self::NamespacesSetting(_) => None,
        }
    }
}
