//! Requests about files: changes of metadata, which Landlock cannot judge, and rare calls that
//! are kept off the seccomp list.
//!
//! Each is carried out with no capabilities but a container's, so the host gives the errors of an
//! ordinary user.

use std::os::fd::{AsFd, OwnedFd};

use clathra_protocol::monitor::{Answer, Special};
use host_os::metadata::make_node;
use host_os::{inotify, metadata, xattr};
use libos_base::abi::fs::{Change, OpenFlags};
use libos_base::abi::xattr::Xattr;
use rustix::fs::{FileType, OFlags, fcntl_getfl};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;

use super::in_view::{Access, InView};
use super::mounted_files::MountedFiles;
use crate::launch::{IdMap, Isolation, Process};
use crate::privilege::with_only;
use crate::view::{View, is_directory};

pub struct Files {
    in_view: InView,
    mounted_files: MountedFiles,
    id_map: Option<IdMap>,
    capabilities: CapabilitySet,
}

impl Files {
    pub fn new(
        view: View,
        mounted_files: MountedFiles,
        isolation: Isolation<'_>,
        capabilities: CapabilitySet,
    ) -> Self {
        let in_view = InView::new(view, isolation.has_namespaces());
        Self { in_view, mounted_files, id_map: isolation.id_map(), capabilities }
    }

    pub fn open_mounted(&self, index: u32, flags: u32) -> Result<OwnedFd> {
        let flags = OpenFlags::from_bits_truncate(flags);
        with_only(self.capabilities, || self.mounted_files.open(index as usize, flags))
    }

    pub fn add_watch(
        &self,
        sandbox: &Process,
        instance: &OwnedFd,
        file: &OwnedFd,
        mask: u32,
    ) -> Result<Answer> {
        // Such as a standard stream. A watch on a directory would tell of other files too.
        let is_open = !fcntl_getfl(file)?.contains(OFlags::PATH) && !is_directory(file)?;
        if !is_open && !self.allows(sandbox, file, Access::Read) {
            return Err(Errno::ACCESS);
        }
        with_only(self.capabilities, || inotify::add_watch(instance.as_fd(), file.as_fd(), mask))
            .map(Answer::Watch)
    }

    pub fn truncate(&self, sandbox: &Process, file: &OwnedFd, length: u64) -> Result<Answer> {
        self.modify(sandbox, file, || metadata::truncate(file.as_fd(), length))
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
            Special::Fifo { mode } => make_node(directory.as_fd(), name, FileType::Fifo, mode),
            Special::Socket { mode } => make_node(directory.as_fd(), name, FileType::Socket, mode),
        })
    }

    pub fn xattr(&self, sandbox: &Process, file: &OwnedFd, request: &Xattr) -> Result<Answer> {
        if request.is_change() && !self.allows(sandbox, file, Access::Write) {
            return Err(Errno::PERM);
        }
        with_only(self.capabilities, || xattr::serve(file, request)).map(Answer::Bytes)
    }

    fn allows(&self, sandbox: &Process, file: &OwnedFd, wanted: Access) -> bool {
        self.in_view.allows(sandbox, file, wanted) || self.mounted_files.allows(file, wanted)
    }

    fn modify(
        &self,
        sandbox: &Process,
        file: &OwnedFd,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<Answer> {
        if !self.allows(sandbox, file, Access::Write) {
            return Err(Errno::PERM);
        }
        with_only(self.capabilities, act).map(|()| Answer::Done)
    }

    /// `change`, with the host's numbers for the IDs that the sandbox has named.
    fn translate(&self, change: Change) -> Change {
        match (change, self.id_map) {
            (Change::Owner { uid, gid }, Some(IdMap { inside, outside, .. })) => Change::Owner {
                uid: uid.map(|uid| if uid == inside.uid { outside.uid } else { uid }),
                gid: gid.map(|gid| if gid == inside.gid { outside.gid } else { gid }),
            },
            _ => change,
        }
    }
}
