//! Extended attributes.

use alloc::vec::Vec;

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};

/// The longest name, without its terminator.
pub const NAME_MAX: usize = linux::XATTR_NAME_MAX as usize;
/// The longest value, and the longest list of names.
pub const SIZE_MAX: usize = linux::XATTR_SIZE_MAX as usize;

/// Something to do with a file's extended attributes. Only the first two yield any bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Xattr {
    /// Every name, each with a terminator.
    List,
    Get {
        name: Vec<u8>,
    },
    /// With `must_be_new` an attribute that exists is `EEXIST`; with `must_exist` a new one is
    /// `ENODATA`.
    Set {
        name: Vec<u8>,
        value: Vec<u8>,
        must_be_new: bool,
        must_exist: bool,
    },
    Remove {
        name: Vec<u8>,
    },
}

impl Xattr {
    pub fn name(&self) -> Option<&[u8]> {
        match self {
            Self::List => None,
            Self::Get { name } | Self::Set { name, .. } | Self::Remove { name } => Some(name),
        }
    }

    pub fn is_change(&self) -> bool {
        matches!(self, Self::Set { .. } | Self::Remove { .. })
    }
}

/// The part of a name before its first dot, which says who may use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namespace {
    User,
    Trusted,
    Security,
}

impl Namespace {
    /// The namespace of `name`, and the rest of the name.
    pub fn split(name: &[u8]) -> Option<(Self, &[u8])> {
        [(Self::User, "user."), (Self::Trusted, "trusted."), (Self::Security, "security.")]
            .into_iter()
            .find_map(|(space, prefix)| Some((space, name.strip_prefix(prefix.as_bytes())?)))
    }

    pub fn holds(self, name: &[u8]) -> bool {
        Self::split(name).is_some_and(|(space, _)| space == self)
    }
}

/// The names in a list that are `kept`, as a list.
pub fn filter_list(list: &[u8], kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    list.split_inclusive(|&byte| byte == 0).filter(|name| kept(name)).flatten().copied().collect()
}
