//! `memfd_create`.

use linux_raw_sys::general as linux;

use super::argument::known;
use crate::abi::fs::{Fd, NAME_MAX, OpenFlags};
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::fs::tmpfs::{self, Seals};
use crate::guest::Str;
use crate::process::Task;

calls! {
    memfd_create: Partial("No huge pages."),
}

const PREFIX: &[u8] = b"memfd:";

bitflags::bitflags! {
    /// `MFD_*`
    #[derive(Clone, Copy)]
    struct MemoryFlags: u32 {
        const CLOEXEC = linux::MFD_CLOEXEC;
        const ALLOW_SEALING = linux::MFD_ALLOW_SEALING;
        const NOEXEC_SEAL = linux::MFD_NOEXEC_SEAL;
        const EXEC = linux::MFD_EXEC;
    }
}

flag_arguments!(MemoryFlags);

/// `memfd_create(2)`
fn memfd_create(task: &Task, name: Str, flags: MemoryFlags) -> Result<Fd> {
    if known(flags)?.contains(MemoryFlags::EXEC | MemoryFlags::NOEXEC_SEAL) {
        return Err(Errno::INVAL);
    }
    let name = [PREFIX, &name.read(NAME_MAX + 1 - PREFIX.len(), Errno::INVAL)?].concat();
    let (mode, seals) = match flags {
        _ if flags.contains(MemoryFlags::NOEXEC_SEAL) => (0o666, Seals::EXEC),
        _ if flags.contains(MemoryFlags::ALLOW_SEALING) => (0o777, Seals::empty()),
        _ => (0o777, Seals::SEAL),
    };
    let dentry = tmpfs::nameless(task, &name, mode, seals)?;
    let access = OpenFlags::RDWR | OpenFlags::LARGEFILE;
    let ops = dentry.inode.clone().open(task, access)?;
    task.install(File::new(dentry, ops, access), flags.contains(MemoryFlags::CLOEXEC))
}
