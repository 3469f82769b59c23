//! Requests about files: changes of metadata, which Landlock cannot judge, and rare calls that
//! are kept off the seccomp list.
//!
//! Each is carried out with no capabilities but a container's, so the host gives the errors of an
//! ordinary user.

use std::os::fd::{AsFd, OwnedFd};

use clathra_protocol::monitor::{Answer, Request, Special};
use host_os::metadata::make_node;
use host_os::{inotify, metadata, xattr};
use libos_base::abi::fs::{Change, OpenFlags};
use rustix::fs::{FileType, OFlags, fcntl_getfl};
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;

use super::in_view::{Access, InView};
use super::mounted_files::MountedFiles;
use crate::channel::Responder;
use crate::launch::{IdMap, Isolation};
use crate::privilege::{keep_only, with_only};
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
        pidfd: OwnedFd,
        mounted_files: MountedFiles,
        isolation: Isolation<'_>,
        capabilities: CapabilitySet,
    ) -> Self {
        let in_view = InView::new(view, pidfd, isolation.has_namespaces());
        Self { in_view, mounted_files, id_map: isolation.id_map(), capabilities }
    }

    /// Runs `act` with no more capabilities than the sandbox is to have.
    pub fn as_sandbox<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        with_only(self.capabilities, act)
    }

    /// Leaves the calling thread with no more than those for good.
    pub fn drop_privileges(&self) -> Result<()> {
        keep_only(self.capabilities)
    }

    /// Answers [`Request::OpenMounted`].
    ///
    /// `SECCOMP_IOCTL_NOTIF_ADDFD` takes no `O_PATH` descriptor. So a sandbox that `changes_metadata`
    /// gets one only where it may do that anyway, and otherwise gets the file open for reading.
    pub fn open_mounted(&self, index: u32, flags: u32, changes_metadata: bool, to: &Responder) {
        let open = |flags| self.as_sandbox(|| self.mounted_files.open(index, flags));
        let flags = OpenFlags::from_bits_truncate(flags);
        if !changes_metadata || !flags.contains(OpenFlags::PATH) {
            to.answer_opened(open(flags));
        } else if self.mounted_files.is_writable(index) {
            to.answer_changeable(open(flags));
        } else {
            to.answer_opened(open(OpenFlags::RDONLY));
        }
    }

    pub fn add_watch(&self, instance: &OwnedFd, file: &OwnedFd, mask: u32) -> Result<Answer> {
        // Such as a standard stream. A watch on a directory would tell of other files too.
        let is_open = !fcntl_getfl(file)?.contains(OFlags::PATH) && !is_directory(file)?;
        if !is_open && !self.allows(file, Access::Read) {
            return Err(Errno::ACCESS);
        }
        self.as_sandbox(|| inotify::add_watch(instance.as_fd(), file.as_fd(), mask))
            .map(Answer::Watch)
    }

    /// Carries out a request of the kinds that [`FILE_CALLS`](clathra_protocol::monitor::FILE_CALLS)
    /// take. The caller has given up its capabilities.
    pub fn serve(&self, request: Request, subject: Option<&OwnedFd>) -> Result<Answer> {
        let subject = subject.ok_or(Errno::BADF)?;
        let only_reads = matches!(&request, Request::Xattr(request) if !request.is_change());
        if !only_reads && !self.allows(subject, Access::Write) {
            return Err(Errno::PERM);
        }
        let file = subject.as_fd();
        match request {
            Request::Xattr(request) => return xattr::serve(file, &request).map(Answer::Bytes),
            Request::Change(change) => metadata::change(file, self.translate(change)),
            Request::Truncate(length) => metadata::truncate(file, length),
            Request::Create { name, entry } if !name.contains(&b'/') => match entry {
                Special::Fifo { mode } => make_node(file, &name, FileType::Fifo, mode),
                Special::Socket { mode } => make_node(file, &name, FileType::Socket, mode),
            },
            _ => Err(Errno::INVAL),
        }
        .map(|()| Answer::Done)
    }

    fn allows(&self, file: &OwnedFd, wanted: Access) -> bool {
        self.in_view.allows(file, wanted) || self.mounted_files.allows(file, wanted)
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
