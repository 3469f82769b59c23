//! WASI rights: the operations that a descriptor allows.
//!
//! It starts with all that suit its kind and its access mode. Toolchains disagree on what to ask of
//! `path_open`, so the rights given there choose only that mode. Rights that a guest gives up with
//! `fd_fdstat_set_rights` are enforced.

use libos_base::abi::fs::{FileKind, OpenFlags};

use super::types::Rights;

#[derive(Clone, Copy)]
pub struct RightSets {
    /// What may be done with the descriptor.
    pub base: Rights,
    /// What may be done with those that are opened through it.
    pub inheriting: Rights,
}

impl RightSets {
    /// The rights of a descriptor that has given up none.
    pub fn natural(kind: FileKind, flags: OpenFlags, is_terminal: bool) -> Self {
        let position = Rights::FD_SEEK | Rights::FD_TELL;
        let storage = Rights::FD_ADVISE | Rights::FD_ALLOCATE | Rights::FD_FILESTAT_SET_SIZE;
        let transfer = Rights::FD_READ | Rights::FD_WRITE | Rights::POLL_FD_READWRITE;
        let socket = Rights::SOCK_ACCEPT | Rights::SOCK_SHUTDOWN;
        let stream = transfer
            | Rights::FD_DATASYNC
            | Rights::FD_SYNC
            | Rights::FD_FDSTAT_SET_FLAGS
            | Rights::FD_FILESTAT_GET
            | Rights::FD_FILESTAT_SET_TIMES;

        let (mut base, inheriting) = match kind {
            FileKind::Directory => (!(position | storage | transfer | socket), Rights::all()),
            FileKind::Regular | FileKind::BlockDevice => {
                (stream | position | storage, Rights::empty())
            }
            // To wasi-libc, a terminal is a character device that cannot seek.
            FileKind::CharDevice if !is_terminal => (stream | position, Rights::empty()),
            FileKind::Socket => (stream | socket, stream | socket),
            _ => (stream, Rights::empty()),
        };
        if !flags.readable() {
            base -= Rights::FD_READ;
        }
        if !flags.writable() {
            base -= Rights::FD_WRITE | Rights::FD_ALLOCATE | Rights::FD_FILESTAT_SET_SIZE;
        }
        Self { base, inheriting }
    }

    pub fn contains(self, other: Self) -> bool {
        self.base.contains(other.base) && self.inheriting.contains(other.inheriting)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { base: self.base & other.base, inheriting: self.inheriting & other.inheriting }
    }
}
