//! Names in host directories.

use alloc::vec::Vec;
use core::mem::MaybeUninit;

use clathra_protocol::monitor::{Request, Special};
use libos_base::abi::fs::{
    Access, Change, DirEntry, FileId, Metadata, OpenFlags, PATH_MAX, RenameFlags, Stat,
};
use libos_base::abi::{Errno, Result, dirent};
use libos_base::pal::{Directories, Handle, MountedFile, NewEntry};
use linux_raw_sys::general as linux;

use crate::syscall::new_handle;
use crate::{Confined, Process};

/// The most bytes of entries that one call asks for. It is glibc's figure.
const MAX_RECORDS: usize = 32 << 10;

/// Room for a name or a path, with its terminator.
struct Name([MaybeUninit<u8>; PATH_MAX]);

impl Name {
    const ROOM: Self = Self([MaybeUninit::uninit(); _]);

    /// Returns a C string, which lasts for as long as the room does.
    #[inline]
    fn of(&mut self, name: &[u8]) -> Result<*const u8> {
        let room = self.0.get_mut(..=name.len()).ok_or(Errno::NAMETOOLONG)?;
        room[name.len()].write(0);
        room[..name.len()].write_copy_of_slice(name);
        Ok(room.as_ptr().cast())
    }
}

/// A C string that lasts to the end of the enclosing block.
macro_rules! c_string {
    ($variable:ident = $name:expr) => {
        let mut room = Name::ROOM;
        let $variable = room.of($name)?;
    };
}

impl<P: Process> Confined<P> {
    /// As [`Directories::open_mounted`], for which the monitor needs only the mount's index.
    pub fn open_mount(index: u32, flags: OpenFlags) -> Result<Handle> {
        Self::ask(Request::OpenMounted { index, flags: flags.bits() }, &[])?.handle()
    }
}

impl<P: Process> Directories for Confined<P> {
    fn resolves_paths(&self) -> bool {
        P::follows_no_links()
    }

    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle> {
        c_string!(name = name);
        let bits = (flags | OpenFlags::NOFOLLOW | OpenFlags::NOCTTY).bits();
        // No file of a guest's is set-ID on the host, and the filter refuses those bits.
        let mode = mode & !(linux::S_ISUID | linux::S_ISGID);
        let at_once =
            OpenFlags::NONBLOCK | OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::EXCL;
        // SAFETY: the name is a C string.
        unsafe {
            new_handle(match flags.intersects(at_once) {
                true => host!(openat, directory, name, bits, mode),
                false => host!(waiting: openat, directory, name, bits, mode),
            })
        }
    }

    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle> {
        Self::open_mount(file.index, flags)
    }

    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        c_string!(name = name);
        let mut stat = Stat::default();
        // SAFETY: the name is a C string, and `Stat` is `struct stat`.
        unsafe {
            host!(
                newfstatat,
                handle,
                name,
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
        c_string!(name = name);
        // SAFETY: the name is a C string.
        unsafe {
            host!(
                faccessat2,
                directory,
                name,
                access.bits(),
                linux::AT_SYMLINK_NOFOLLOW | linux::AT_EACCESS
            )
        }
        .map(drop)
    }

    fn access_unless_link(&self, directory: &Handle, name: &[u8], access: Access) -> Result {
        if !P::follows_no_links() {
            return Err(Errno::LOOP);
        }
        c_string!(name = name);
        // SAFETY: the name is a C string.
        unsafe { host!(faccessat2, directory, name, access.bits(), linux::AT_EACCESS) }.map(drop)
    }

    fn change_at(&self, directory: &Handle, path: &[u8], change: Change, follow: bool) -> Result {
        c_string!(path = path);
        let flags = if follow { 0 } else { linux::AT_SYMLINK_NOFOLLOW };
        // SAFETY: the path is a C string.
        unsafe { Self::change_directly(directory, Some(path), flags, change) }
    }

    fn lists_in_steps(&self) -> bool {
        true
    }

    fn read_entries(&self, directory: &Handle, room: usize, records: &mut Vec<u8>) -> Result {
        let mut buffer = [MaybeUninit::<u8>::uninit(); MAX_RECORDS];
        // SAFETY: the pointer is valid for the length, and the host fills as much as it says.
        records.extend_from_slice(unsafe {
            let length = host!(getdents64, directory, buffer.as_mut_ptr(), room.min(MAX_RECORDS))?;
            buffer[..length as usize].assume_init_ref()
        });
        Ok(())
    }

    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>> {
        let listing = self.open(directory, b".", OpenFlags::DIRECTORY, 0)?;
        let (mut entries, mut records) = (Vec::new(), Vec::new());
        loop {
            self.read_entries(&listing, MAX_RECORDS, &mut records)?;
            if records.is_empty() {
                return Ok(entries);
            }
            let found = dirent::records(&records).map(|record| record.entry());
            entries.extend(found.filter(|entry| !matches!(&entry.name[..], b"." | b"..")));
            records.clear();
        }
    }

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>> {
        c_string!(name = name);
        let mut target = [MaybeUninit::<u8>::uninit(); PATH_MAX];
        // SAFETY: the name is a C string, and the host fills as much of the room as it says.
        unsafe {
            let length = host!(readlinkat, directory, name, target.as_mut_ptr(), target.len())?;
            Ok(target[..length as usize].assume_init_ref().into())
        }
    }

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result {
        c_string!(new = name);
        let special = |entry| {
            Self::ask_about_file(Request::Create { name: name.into(), entry }, directory).map(drop)
        };
        match entry {
            NewEntry::Directory { mode } => {
                // SAFETY: the name is a C string.
                unsafe { host!(mkdirat, directory, new, mode) }.map(drop)
            }
            NewEntry::Link { directory: from, name } => {
                c_string!(old = name);
                // SAFETY: the names are C strings.
                unsafe { host!(linkat, from, old, directory, new) }.map(drop)
            }
            NewEntry::Fifo { mode } => special(Special::Fifo { mode }),
            NewEntry::Socket { mode } => special(Special::Socket { mode }),
            NewEntry::Symlink { target } => {
                c_string!(target = target);
                // SAFETY: both are C strings.
                unsafe { host!(symlinkat, target, directory, new) }.map(drop)
            }
        }
    }

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result {
        c_string!(name = name);
        let flags = if is_directory { linux::AT_REMOVEDIR } else { 0 };
        // SAFETY: the name is a C string.
        unsafe { host!(unlinkat, directory, name, flags) }.map(drop)
    }

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result {
        c_string!(old = from.1);
        c_string!(new = to.1);
        // SAFETY: the names are C strings.
        unsafe { host!(renameat2, from.0, old, to.0, new, flags.bits()) }.map(drop)
    }
}
