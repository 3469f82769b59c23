//! Names in host directories.

use alloc::vec::Vec;
use core::ffi::CStr;

use clathra_protocol::monitor::{Request, Special};
use libos_base::abi::fs::{
    Access, DirEntry, FileId, FileKind, Metadata, NAME_MAX, OpenFlags, PATH_MAX, RenameFlags, Stat,
};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Directories, Handle, MountedFile, NewEntry};
use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::syscall::{Word, new_handle};
use crate::{Confined, Process};

/// A name with its terminator.
struct Name([u8; NAME_MAX + 1]);

impl Name {
    fn new(name: &[u8]) -> Result<Self> {
        let mut bytes = [0; _];
        bytes[..NAME_MAX].get_mut(..name.len()).ok_or(Errno::NAMETOOLONG)?.copy_from_slice(name);
        Ok(Self(bytes))
    }
}

impl Word for &Name {
    fn word(self) -> u64 {
        self.0.as_ptr().word()
    }
}

/// `struct linux_dirent64`, up to its name.
#[derive(FromBytes, KnownLayout, Immutable)]
#[repr(C, packed)]
struct Record {
    inode: u64,
    next: i64,
    length: u16,
    kind: u8,
}

/// Splits the first record off what `getdents64` has returned.
fn next_entry(records: &mut &[u8]) -> Option<DirEntry> {
    let (record, name) = Record::ref_from_prefix(records).ok()?;
    *records = records.get(record.length.into()..)?;
    let name = CStr::from_bytes_until_nul(name).ok()?.to_bytes().into();
    Some(DirEntry {
        name,
        inode: record.inode,
        kind: FileKind::of_mode(u32::from(record.kind) << 12),
    })
}

impl<P: Process> Confined<P> {
    /// As [`Directories::open_mounted`], for which the monitor needs only the mount's index.
    pub fn open_mount(index: u32, flags: OpenFlags) -> Result<Handle> {
        Self::ask(Request::OpenMounted { index, flags: flags.bits() }, &[])?.handle()
    }
}

impl<P: Process> Directories for Confined<P> {
    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle> {
        let name = Name::new(name)?;
        let bits = (flags | OpenFlags::NOFOLLOW | OpenFlags::NOCTTY).bits();
        // No file of a guest's is set-ID on the host, and the filter refuses those bits.
        let mode = mode & !(linux::S_ISUID | linux::S_ISGID);
        let at_once =
            OpenFlags::NONBLOCK | OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::EXCL;
        // SAFETY: the name is a C string.
        unsafe {
            new_handle(match flags.intersects(at_once) {
                true => host!(openat, directory, &name, bits, mode),
                false => host!(waiting: openat, directory, &name, bits, mode),
            })
        }
    }

    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle> {
        Self::open_mount(file.index, flags)
    }

    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        let (name, mut stat) = (Name::new(name)?, Stat::default());
        // SAFETY: the name is a C string, and `Stat` is `struct stat`.
        unsafe {
            host!(
                newfstatat,
                handle,
                &name,
                &raw mut stat,
                linux::AT_SYMLINK_NOFOLLOW | linux::AT_EMPTY_PATH
            )
        }?;
        Ok(stat.into())
    }

    fn find_id(&self, directory: &Handle, path: &[u8]) -> Result<FileId> {
        self.metadata(directory, path).map(|metadata| metadata.id)
    }

    fn access(&self, directory: &Handle, name: &[u8], access: Access) -> Result {
        let name = Name::new(name)?;
        // SAFETY: the name is a C string.
        unsafe {
            host!(
                faccessat2,
                directory,
                &name,
                access.bits(),
                linux::AT_SYMLINK_NOFOLLOW | linux::AT_EACCESS
            )
        }
        .map(drop)
    }

    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>> {
        let listing = self.open(directory, b".", OpenFlags::DIRECTORY, 0)?;
        let (mut entries, mut buffer) = (Vec::new(), [0u8; 16 << 10]);
        loop {
            // SAFETY: the pointer is valid for the length.
            let length = unsafe { host!(getdents64, &listing, buffer.as_mut_ptr(), buffer.len()) }?;
            if length == 0 {
                return Ok(entries);
            }
            let mut records = &buffer[..length as usize];
            let found = core::iter::from_fn(|| next_entry(&mut records));
            entries.extend(found.filter(|entry| !matches!(&entry.name[..], b"." | b"..")));
        }
    }

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>> {
        let (name, mut target) = (Name::new(name)?, [0u8; PATH_MAX]);
        // SAFETY: the name is a C string, and the pointer is valid for the length.
        let length =
            unsafe { host!(readlinkat, directory, &name, target.as_mut_ptr(), target.len()) }?;
        Ok(target[..length as usize].into())
    }

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result {
        let new = Name::new(name)?;
        let special =
            |entry| Self::ask(Request::Create { name: name.into(), entry }, &[directory]).map(drop);
        match entry {
            NewEntry::Directory { mode } => {
                // SAFETY: the name is a C string.
                unsafe { host!(mkdirat, directory, &new, mode) }.map(drop)
            }
            NewEntry::Link { directory: from, name } => {
                let old = Name::new(name)?;
                // SAFETY: the names are C strings.
                unsafe { host!(linkat, from, &old, directory, &new) }.map(drop)
            }
            NewEntry::Fifo { mode } => special(Special::Fifo { mode }),
            NewEntry::Socket { mode } => special(Special::Socket { mode }),
            NewEntry::Symlink { target } => special(Special::Symlink { target: target.into() }),
        }
    }

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result {
        let (name, flags) = (Name::new(name)?, if is_directory { linux::AT_REMOVEDIR } else { 0 });
        // SAFETY: the name is a C string.
        unsafe { host!(unlinkat, directory, &name, flags) }.map(drop)
    }

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result {
        let (old, new) = (Name::new(from.1)?, Name::new(to.1)?);
        // SAFETY: the names are C strings.
        unsafe { host!(renameat2, from.0, &old, to.0, &new, flags.bits()) }.map(drop)
    }
}
