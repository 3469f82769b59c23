//! The `Directories` trait, by `openat(2)` and the other `*at` calls, one path component at a time.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use host_os::metadata::{make_node, proc_path};
use libos_base::abi::Result;
use libos_base::abi::fs::{Access, DirEntry, FileId, FileKind, Metadata, OpenFlags, RenameFlags};
use libos_base::abi::time::Timespec;
use libos_base::pal::{Directories, Handle, MountedFile, NewEntry};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::{self, Errno};

use super::host::Host;
use super::syscall::{fd, host, length, own};
use super::threads;

/// The kernel's flags, which are those of x86-64, and this host's.
pub const FLAGS: [(OpenFlags, OFlags); 12] = [
    (OpenFlags::WRONLY, OFlags::WRONLY),
    (OpenFlags::RDWR, OFlags::RDWR),
    (OpenFlags::CREAT, OFlags::CREATE),
    (OpenFlags::EXCL, OFlags::EXCL),
    (OpenFlags::TRUNC, OFlags::TRUNC),
    (OpenFlags::APPEND, OFlags::APPEND),
    (OpenFlags::NONBLOCK, OFlags::NONBLOCK),
    (OpenFlags::DSYNC, OFlags::from_bits_retain(libc::O_DSYNC as u32)),
    (OpenFlags::SYNC, OFlags::SYNC),
    (OpenFlags::DIRECTORY, OFlags::DIRECTORY),
    (OpenFlags::PATH, OFlags::PATH),
    (OpenFlags::TMPFILE, OFlags::TMPFILE),
];

const ALWAYS: OFlags = OFlags::NOFOLLOW.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// How often a writer looks for a FIFO's reader.
const FIFO_PAUSE: Duration = Duration::from_millis(10);

/// Nothing outside the kernel confines a look-up, so this checks that a name is one component, and
/// not `..`.
fn component(name: &[u8]) -> io::Result<&[u8]> {
    if name == b".." || name.contains(&b'/') { Err(Errno::INVAL) } else { Ok(name) }
}

/// Opens what may be a FIFO. A reader gets it at once, and waits for a writer when it first reads.
fn open_stream(directory: BorrowedFd<'_>, name: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    let is_fifo = || {
        fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_fifo())
    };
    match fs::openat(directory, name, flags | OFlags::NONBLOCK, Mode::empty()) {
        Err(Errno::NXIO) if is_fifo() => {
            threads::park(&mut [], Some(FIFO_PAUSE));
            Err(Errno::INTR)
        }
        opened => opened.and_then(|file| fs::fcntl_setfl(&file, flags).map(|()| file)),
    }
}

/// Gives a new file the permissions that this process's umask has taken from it.
fn undo_umask(file: impl AsFd, wanted: u32) {
    if let Ok(fs::Stat { st_mode, .. }) = fs::fstat(&file)
        && wanted & !st_mode & 0o777 != 0
    {
        // Some file systems have no modes to set, and the file is there all the same.
        let _ = fs::chmod(proc_path(&file), Mode::from_raw_mode(st_mode | wanted & 0o777));
    }
}

fn make_directory(directory: BorrowedFd<'_>, name: &[u8], mode: u32) -> io::Result<()> {
    fs::mkdirat(directory, name, Mode::from_raw_mode(mode))?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | ALWAYS;
    if let Ok(made) = fs::openat(directory, name, flags, Mode::empty()) {
        undo_umask(made, mode);
    }
    Ok(())
}

impl Directories for Host {
    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle> {
        let passed = FLAGS.iter().filter(|(flag, _)| flags.contains(*flag));
        let bits = passed.fold(ALWAYS, |bits, (_, bit)| bits | *bit);
        let at_once =
            OpenFlags::NONBLOCK | OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::CREAT;
        let open = || {
            if !flags.intersects(at_once) {
                return open_stream(fd(directory), component(name)?, bits);
            }
            // No file of a guest's is set-ID on the host.
            let permissions = Mode::from_raw_mode(mode & 0o1777);
            let file = fs::openat(fd(directory), component(name)?, bits, permissions)?;
            if flags.intersects(OpenFlags::EXCL | OpenFlags::TMPFILE) {
                undo_umask(&file, mode);
            }
            Ok(file)
        };
        host(open).map(own)
    }

    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle> {
        self.open(file.directory, file.name, flags, 0)
    }

    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let status = host(|| fs::statat(fd(handle), component(name)?, flags))?;
        let time = |seconds, nanos| Timespec { seconds, nanos: nanos as i64 };
        Ok(Metadata {
            id: FileId { device: status.st_dev, inode: status.st_ino },
            kind: FileKind::of_mode(status.st_mode),
            mode: status.st_mode & 0o7777,
            links: status.st_nlink as u32,
            uid: status.st_uid,
            gid: status.st_gid,
            rdev: status.st_rdev,
            size: status.st_size as u64,
            blocks: status.st_blocks as u64,
            accessed: time(status.st_atime, status.st_atime_nsec),
            modified: time(status.st_mtime, status.st_mtime_nsec),
            changed: time(status.st_ctime, status.st_ctime_nsec),
        })
    }

    fn access(&self, directory: &Handle, name: &[u8], access: Access) -> Result {
        let access = fs::Access::from_bits_retain(access.bits() as _);
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EACCESS;
        host(|| fs::accessat(fd(directory), component(name)?, access, flags))
    }

    fn lists_in_steps(&self) -> bool {
        true
    }

    fn read_entries(&self, directory: &Handle, room: usize, records: &mut Vec<u8>) -> Result {
        let mut buffer = [MaybeUninit::<u8>::uninit(); 32 << 10];
        let (directory, room) = (fd(directory).as_raw_fd(), room.min(buffer.len()));
        // SAFETY: the pointer is valid for the length, and the host fills as much as it says.
        records.extend_from_slice(unsafe {
            let start = buffer.as_mut_ptr();
            let read =
                || length(libc::syscall(libc::SYS_getdents64, directory, start, room) as isize);
            buffer[..host(read)?].assume_init_ref()
        });
        Ok(())
    }

    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>> {
        let describe = |entry: fs::DirEntry| DirEntry {
            name: entry.file_name().to_bytes().into(),
            inode: entry.ino(),
            kind: FileKind::of_mode(entry.file_type().as_raw_mode()),
        };
        let mut entries: Vec<_> = host(|| {
            let listing =
                fs::openat(fd(directory), c".", OFlags::DIRECTORY | ALWAYS, Mode::empty());
            Dir::new(listing?)?.map(|entry| entry.map(describe)).collect()
        })?;
        entries.retain(|entry| !matches!(&entry.name[..], b"." | b".."));
        Ok(entries)
    }

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>> {
        host(|| fs::readlinkat(fd(directory), component(name)?, Vec::new())).map(Into::into)
    }

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result {
        host(|| {
            let (directory, name) = (fd(directory), component(name)?);
            match entry {
                NewEntry::Directory { mode } => make_directory(directory, name, mode),
                NewEntry::Fifo { mode } => make_node(directory, name, FileType::Fifo, mode),
                NewEntry::Socket { mode } => make_node(directory, name, FileType::Socket, mode),
                NewEntry::Symlink { target } => fs::symlinkat(target, directory, name),
                NewEntry::Link { directory: from, name: old } => {
                    fs::linkat(fd(from), component(old)?, directory, name, AtFlags::empty())
                }
            }
        })
    }

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result {
        let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        host(|| fs::unlinkat(fd(directory), component(name)?, flags))
    }

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result {
        let flags = fs::RenameFlags::from_bits_retain(flags.bits());
        host(|| {
            fs::renameat_with(fd(from.0), component(from.1)?, fd(to.0), component(to.1)?, flags)
        })
    }
}
