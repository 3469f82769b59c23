//! Files that are mounted alone, and that the host may replace.
//!
//! A bind mount and a Landlock rule both stay with the first file. So the monitor opens whichever
//! regular file has the name now, in the directory that held the first, with the mount's access.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use host_os::metadata::proc_path;
use libos_base::abi::fs::OpenFlags;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, fstat, open, openat, statat};
use rustix::io::{Errno, Result};

use super::in_view::Access;
use crate::view::{HostMount, View};

/// In the order of the view's mounts.
#[derive(Default)]
pub struct MountedFiles(Vec<Option<MountedFile>>);

struct MountedFile {
    directory: Arc<OwnedFd>,
    name: OsString,
    access: Access,
}

impl MountedFiles {
    pub fn new(view: &View) -> Self {
        let file = |mount: &HostMount| {
            let (directory, name) = (mount.holder.clone()?, mount.path.file_name()?.into());
            Some(MountedFile { directory, name, access: Access::of(mount.writable) })
        };
        Self(view.mounts.iter().map(file).collect())
    }

    fn get(&self, index: u32) -> Result<&MountedFile> {
        self.0.get(index as usize).and_then(Option::as_ref).ok_or(Errno::OPNOTSUPP)
    }

    pub fn is_writable(&self, index: u32) -> bool {
        self.get(index).is_ok_and(|file| file.access == Access::Write)
    }

    pub fn open(&self, index: u32, flags: OpenFlags) -> Result<OwnedFd> {
        let file = self.get(index)?;
        let only_path = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let found = openat(&file.directory, &file.name, only_path, Mode::empty())?;
        if !FileType::from_raw_mode(fstat(&found)?.st_mode).is_file() {
            return Err(Errno::NOENT);
        }
        if flags.contains(OpenFlags::PATH) {
            return Ok(found);
        }
        let access = match (flags.readable(), flags.writable()) {
            (_, true) if file.access < Access::Write => return Err(Errno::ROFS),
            (true, true) => OFlags::RDWR,
            (false, true) => OFlags::WRONLY,
            (_, false) => OFlags::RDONLY,
        };
        let syncing =
            OFlags::from_bits_retain((flags & (OpenFlags::SYNC | OpenFlags::DSYNC)).bits());
        open(
            proc_path(&found),
            access | syncing | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }

    /// Whether `file` has the name of one whose mount allows `wanted`.
    pub fn allows(&self, file: &OwnedFd, wanted: Access) -> bool {
        let Ok(status) = fstat(file) else { return false };
        let has_name = |mounted: &MountedFile| {
            statat(&mounted.directory, &mounted.name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|named| (named.st_dev, named.st_ino) == (status.st_dev, status.st_ino))
        };
        FileType::from_raw_mode(status.st_mode).is_file()
            && self.0.iter().flatten().any(|mounted| mounted.access >= wanted && has_name(mounted))
    }
}
