//! The extensible structures of `statx` and `openat2`.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::fs::Metadata;
use super::time::Timespec;

/// `struct open_how`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct OpenHow {
    pub flags: u64,
    pub mode: u64,
    pub resolve: u64,
}

/// `struct statx`. On a little-endian machine its timestamps are laid out as a [`Timespec`].
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statx {
    mask: u32,
    block_size: u32,
    attributes: u64,
    links: u32,
    uid: u32,
    gid: u32,
    mode: u32,
    inode: u64,
    size: u64,
    blocks: u64,
    known_attributes: u64,
    accessed: Timespec,
    born: Timespec,
    changed: Timespec,
    modified: Timespec,
    rdev: [u32; 2],
    device: [u32; 2],
    _unreported: [u64; 14],
}

impl Statx {
    pub fn new(file: Metadata, is_mount_root: bool) -> Self {
        let mount_root = u64::from(linux::STATX_ATTR_MOUNT_ROOT);
        Self {
            mask: linux::STATX_BASIC_STATS,
            block_size: 4096,
            attributes: if is_mount_root { mount_root } else { 0 },
            links: file.links,
            uid: file.uid,
            gid: file.gid,
            mode: file.kind.mode_bits() | file.mode,
            inode: file.id.inode,
            size: file.size,
            blocks: file.blocks,
            known_attributes: mount_root,
            accessed: file.accessed,
            changed: file.changed,
            modified: file.modified,
            rdev: major_and_minor(file.rdev),
            device: major_and_minor(file.id.device),
            ..Self::default()
        }
    }
}

fn major_and_minor(device: u64) -> [u32; 2] {
    let device = device as u32;
    [device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xf_ff00]
}
