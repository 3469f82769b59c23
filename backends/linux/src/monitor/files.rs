//! Requests about files: changes of metadata, which Landlock cannot judge, and rare calls that
//! are kept off the seccomp list.
//!
//! Each is carried out with no capabilities but a container's, so the host gives the errors of an
//! ordinary user.

use std::os::fd::{AsFd, OwnedFd};

use clathra_hosted::metadata::{self, make_node};
use clathra_hosted::xattr;
use libos_core::abi::fs::Change;
use libos_core::abi::xattr::Xattr;
use native_pal::protocol::{Answer, Special};
use rustix::fs::{FileType, symlinkat};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;

use super::writable::Writable;
use crate::launch::{Identity, Process};
use crate::privilege::with_only;
use crate::view::View;

pub struct Files {
    writable: Writable,
    identity: Option<Identity>,
    capabilities: CapabilitySet,
}

impl Files {
    pub fn new(view: View, identity: Option<Identity>, capabilities: CapabilitySet) -> Self {
        Self { writable: Writable::new(view, identity.is_some()), identity, capabilities }
    }

    pub fn change(&self, sandbox: &Process, file: &OwnedFd, change: Change) -> Result<Answer> {
        self.modify(sandbox, file, || metadata::change(file.as_fd(), self.translate(change)))
    }

    pub fn create(
        &self,
        sandbox: &Process,
        directory: &OwnedFd,
        name: &[u8],
        entry: &Special,
    ) -> Result<Answer> {
        if name.contains(&b'/') {
            return Err(Errno::INVAL);
        }
        self.modify(sandbox, directory, || match *entry {
            Special::Symlink { ref target } => symlinkat(&target[..], directory, name),
            Special::Fifo { mode } => make_node(directory.as_fd(), name, FileType::Fifo, mode),
            Special::Socket { mode } => make_node(directory.as_fd(), name, FileType::Socket, mode),
        })
    }

    pub fn xattr(&self, sandbox: &Process, file: &OwnedFd, request: &Xattr) -> Result<Answer> {
        if request.is_change() && !self.writable.includes(sandbox, file) {
            return Err(Errno::PERM);
        }
        with_only(self.capabilities, || xattr::serve(file, request)).map(Answer::Bytes)
    }

    fn modify(
        &self,
        sandbox: &Process,
        file: &OwnedFd,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<Answer> {
        if !self.writable.includes(sandbox, file) {
            return Err(Errno::PERM);
        }
        with_only(self.capabilities, act).map(|()| Answer::Done)
    }

    /// `change`, with the host's numbers for the IDs that the sandbox has named.
    fn translate(&self, change: Change) -> Change {
        match (change, self.identity) {
            (Change::Owner { uid, gid }, Some(Identity { inside, outside, .. })) => Change::Owner {
                uid: uid.map(|uid| if uid == inside.uid { outside.uid } else { uid }),
                gid: gid.map(|gid| if gid == inside.gid { outside.gid } else { gid }),
            },
            _ => change,
        }
    }
}
