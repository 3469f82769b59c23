//! Files: kinds, flags and metadata.

use alloc::vec::Vec;

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::time::Timespec;
use super::{Errno, Result};

/// The longest path, with its terminator.
pub const PATH_MAX: usize = 4096;
/// The longest name in a directory.
pub const NAME_MAX: usize = 255;

/// A guest's file descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    /// `AT_FDCWD`
    pub const CWD: Self = Self(linux::AT_FDCWD);
}

/// What a file is. The values are those of `d_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FileKind {
    /// An `eventfd` or its like, or a directory entry whose file system does not say.
    Unknown = 0,
    Fifo = 1,
    CharDevice = 2,
    Directory = 4,
    BlockDevice = 6,
    Regular = 8,
    Symlink = 10,
    Socket = 12,
}

impl FileKind {
    /// The kind in the `S_IFMT` bits of `mode`.
    pub const fn of_mode(mode: u32) -> Self {
        match mode & linux::S_IFMT {
            linux::S_IFIFO => Self::Fifo,
            linux::S_IFCHR => Self::CharDevice,
            linux::S_IFDIR => Self::Directory,
            linux::S_IFBLK => Self::BlockDevice,
            linux::S_IFREG => Self::Regular,
            linux::S_IFLNK => Self::Symlink,
            linux::S_IFSOCK => Self::Socket,
            _ => Self::Unknown,
        }
    }

    /// The `S_IFMT` bits.
    pub const fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }
}

/// Tells a file from every other, as `st_dev` and `st_ino` do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// What `stat` reports.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub id: FileId,
    pub kind: FileKind,
    /// The twelve permission bits.
    pub mode: u32,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    /// For a device, its number.
    pub rdev: u64,
    pub size: u64,
    /// Storage in use, in units of 512 bytes.
    pub blocks: u64,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
}

impl Metadata {
    /// An empty file of root's with one link, from the start of time.
    pub fn new(id: FileId, kind: FileKind, mode: u32) -> Self {
        Self {
            id,
            kind,
            mode,
            links: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            size: 0,
            blocks: 0,
            accessed: Timespec::default(),
            modified: Timespec::default(),
            changed: Timespec::default(),
        }
    }
}

/// A change to a file's metadata.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    Mode(u32),
    Owner { uid: Option<u32>, gid: Option<u32> },
    Times { accessed: NewTime, modified: NewTime },
}

/// What becomes of one timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NewTime {
    Keep,
    Now,
    At(Timespec),
}

/// `struct stat`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stat {
    device: u64,
    inode: u64,
    links: u64,
    mode: u32,
    uid: u32,
    gid: u32,
    _padding: u32,
    rdev: u64,
    size: u64,
    block_size: u64,
    blocks: u64,
    accessed: Timespec,
    modified: Timespec,
    changed: Timespec,
    _unused: [u64; 3],
}

impl From<Metadata> for Stat {
    fn from(file: Metadata) -> Self {
        Self {
            device: file.id.device,
            inode: file.id.inode,
            links: file.links.into(),
            mode: file.kind.mode_bits() | file.mode,
            uid: file.uid,
            gid: file.gid,
            rdev: file.rdev,
            size: file.size,
            block_size: 4096,
            blocks: file.blocks,
            accessed: file.accessed,
            modified: file.modified,
            changed: file.changed,
            ..Self::default()
        }
    }
}

impl From<Stat> for Metadata {
    fn from(stat: Stat) -> Self {
        Self {
            id: FileId { device: stat.device, inode: stat.inode },
            kind: FileKind::of_mode(stat.mode),
            mode: stat.mode & 0o7777,
            links: stat.links as u32,
            uid: stat.uid,
            gid: stat.gid,
            rdev: stat.rdev,
            size: stat.size,
            blocks: stat.blocks,
            accessed: stat.accessed,
            modified: stat.modified,
            changed: stat.changed,
        }
    }
}

/// `struct statfs`
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[derive(Serialize, Deserialize)]
#[repr(C)]
pub struct StatFs {
    pub magic: u64,
    pub block_size: u64,
    pub blocks: u64,
    pub free_blocks: u64,
    pub available_blocks: u64,
    pub files: u64,
    pub free_files: u64,
    pub id: u64,
    pub name_max: u64,
    pub fragment_size: u64,
    pub flags: u64,
    pub spare: [u64; 4],
}

bitflags::bitflags! {
    /// `O_*`. Neither `WRONLY` nor `RDWR` means read-only.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        const WRONLY = 0o1;
        const RDWR = 0o2;
        const CREAT = 0o100;
        const EXCL = 0o200;
        const NOCTTY = 0o400;
        const TRUNC = 0o1000;
        const APPEND = 0o2000;
        const NONBLOCK = 0o4000;
        const DSYNC = 0o10000;
        const ASYNC = 0o20000;
        const DIRECT = 0o40000;
        const LARGEFILE = 0o100000;
        const DIRECTORY = 0o200000;
        const NOFOLLOW = 0o400000;
        const NOATIME = 0o1000000;
        const CLOEXEC = 0o2000000;
        /// `O_SYNC` is this and `DSYNC`.
        const SYNC = 0o4000000;
        const PATH = 0o10000000;
        /// `O_TMPFILE` is this and `DIRECTORY`.
        const TMPFILE = 0o20000000;
    }

    /// `AT_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AtFlags: u32 {
        const SYMLINK_NOFOLLOW = linux::AT_SYMLINK_NOFOLLOW;
        const REMOVEDIR = linux::AT_REMOVEDIR;
        const EACCESS = linux::AT_EACCESS;
        const SYMLINK_FOLLOW = linux::AT_SYMLINK_FOLLOW;
        const NO_AUTOMOUNT = linux::AT_NO_AUTOMOUNT;
        const EMPTY_PATH = linux::AT_EMPTY_PATH;
    }

    /// What a caller wants to do to a file, as `access` spells it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u32 {
        const READ = linux::R_OK;
        const WRITE = linux::W_OK;
        const EXECUTE = linux::X_OK;
    }

    /// `RENAME_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RenameFlags: u32 {
        const NOREPLACE = linux::RENAME_NOREPLACE;
        const EXCHANGE = linux::RENAME_EXCHANGE;
    }

    /// `RESOLVE_*`, for `openat2`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ResolveFlags: u32 {
        const NO_XDEV = linux::RESOLVE_NO_XDEV;
        const NO_MAGICLINKS = linux::RESOLVE_NO_MAGICLINKS;
        const NO_SYMLINKS = linux::RESOLVE_NO_SYMLINKS;
        const BENEATH = linux::RESOLVE_BENEATH;
        const IN_ROOT = linux::RESOLVE_IN_ROOT;
        const CACHED = linux::RESOLVE_CACHED;
    }
}

impl AtFlags {
    /// Those that most calls take, which steer the look-up.
    pub const LOOKUP: Self = Self::SYMLINK_NOFOLLOW.union(Self::EMPTY_PATH);
}

impl OpenFlags {
    pub const RDONLY: Self = Self::empty();
    pub const ACCESS_MODE: Self = Self::WRONLY.union(Self::RDWR);
    /// The flags that mean anything beside `O_PATH`.
    pub const FOR_PATH: Self =
        Self::PATH.union(Self::DIRECTORY).union(Self::NOFOLLOW).union(Self::CLOEXEC);

    /// The flags without those that are ignored, and with those that are implied.
    pub fn normalized(self) -> Result<Self> {
        if self.contains(Self::PATH) {
            return Ok(self & Self::FOR_PATH);
        }
        let may_be_nameless = self.contains(Self::DIRECTORY) && self.intersects(Self::ACCESS_MODE);
        if self.contains(Self::CREAT | Self::DIRECTORY)
            || self.contains(Self::TMPFILE) && !may_be_nameless
        {
            return Err(Errno::INVAL);
        }
        let implied = if self.contains(Self::SYNC) { Self::DSYNC } else { Self::empty() };
        Ok(self & Self::all() | implied | Self::LARGEFILE)
    }

    pub fn access(self) -> Access {
        let mut access = Access::empty();
        access.set(Access::READ, self & Self::ACCESS_MODE != Self::WRONLY);
        access.set(Access::WRITE, self.intersects(Self::ACCESS_MODE | Self::TRUNC));
        access
    }

    /// Whether a file that was opened so can be read.
    pub const fn readable(self) -> bool {
        !self.intersects(Self::WRONLY.union(Self::PATH))
    }

    /// Whether a file that was opened so can be written.
    pub const fn writable(self) -> bool {
        self.contains(Self::WRONLY) != self.contains(Self::RDWR) && !self.contains(Self::PATH)
    }
}

/// Where `lseek` counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Whence {
    Start = linux::SEEK_SET,
    Current = linux::SEEK_CUR,
    End = linux::SEEK_END,
    Data = linux::SEEK_DATA,
    Hole = linux::SEEK_HOLE,
}

impl TryFrom<u32> for Whence {
    type Error = Errno;

    fn try_from(number: u32) -> Result<Self> {
        let all = [Self::Start, Self::Current, Self::End, Self::Data, Self::Hole];
        all.into_iter().find(|&whence| whence as u32 == number).ok_or(Errno::INVAL)
    }
}

/// One entry of a directory, as in `struct linux_dirent64`.
#[derive(Clone, Debug)]
pub struct DirEntry {
    pub name: Vec<u8>,
    pub inode: u64,
    pub kind: FileKind,
}

impl Metadata {
    /// Makes a change that has been allowed, to metadata that the kernel itself keeps.
    pub fn apply(&mut self, change: Change, now: Timespec) {
        let choose = |new, old| match new {
            NewTime::Keep => old,
            NewTime::Now => now,
            NewTime::At(time) => time,
        };
        match change {
            Change::Mode(mode) => self.mode = mode & 0o7777,
            Change::Owner { uid, gid } => {
                self.uid = uid.unwrap_or(self.uid);
                self.gid = gid.unwrap_or(self.gid);
            }
            Change::Times { accessed, modified } => {
                self.accessed = choose(accessed, self.accessed);
                self.modified = choose(modified, self.modified);
            }
        }
        self.changed = now;
    }
}

impl StatFs {
    /// The description of a file system that stores nothing.
    pub fn empty(magic: u32) -> Self {
        Self {
            magic: magic.into(),
            block_size: 4096,
            fragment_size: 4096,
            name_max: NAME_MAX as u64,
            ..Self::default()
        }
    }
}
