//! User, mount and PID `namespaces(7)`.
//!
//! The new root is a read-only tmpfs with one slot for each host mount, named by its index. The
//! guest's paths are the kernel's business, and play no part here. There is no network namespace,
//! since only the monitor makes sockets.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use host_os::checked;
use libos_base::policy::User;
use rustix::fs::{CWD, FileType, Mode, OFlags, mkdir, mknodat, open};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsmount, fsopen, mount_change, move_mount,
    open_tree, unmount,
};
use rustix::process::{fchdir, pivot_root};

use super::failure::{Failure, Result};
use super::isolation::IdMap;
use super::process::Process;
use crate::view::{HostMount, is_directory, locate};

/// What is put over a covered directory, and over a covered file.
const EMPTY_DIRECTORY: &CStr = c"empty-directory";
const EMPTY_FILE: &CStr = c"empty-file";

/// All that the new process needs to set up its namespaces, prepared so that it need not allocate.
pub struct Layout {
    /// For users and for groups, if there is a user namespace.
    id_maps: Option<[String; 2]>,
    slots: Vec<Slot>,
}

struct Slot {
    name: CString,
    source: CString,
    is_directory: bool,
    writable: bool,
    /// From the new root.
    covered: Vec<CString>,
    /// A second place for the mount, and the directories there that lead to a cover, deepest first.
    pinned: Option<(CString, Vec<CString>)>,
    /// The copy of `source`, in the new process's descriptor table.
    tree: RawFd,
}

/// The name, in the new root, of the host mount with this index.
pub fn slot(index: usize) -> String {
    index.to_string()
}

impl Layout {
    /// With an `id_map` there is a user namespace.
    pub fn new(id_map: Option<IdMap>, mounts: &[HostMount]) -> Self {
        let line =
            |map: IdMap, of: fn(User) -> u32| format!("{} {} 1", of(map.inside), of(map.outside));
        Self {
            id_maps: id_map.map(|map| [line(map, |ids| ids.uid), line(map, |ids| ids.gid)]),
            slots: mounts
                .iter()
                .enumerate()
                .map(|(index, mount)| Slot::new(index, mount))
                .collect(),
        }
    }

    pub(super) fn clone_flags(&self) -> i32 {
        let users = if self.id_maps.is_some() { libc::CLONE_NEWUSER } else { 0 };
        users | libc::CLONE_NEWNS | libc::CLONE_NEWPID
    }

    /// Called by the new process. Appends each mount's root directory to `roots`, which has room.
    pub(super) fn enter(&mut self, roots: &mut Vec<RawFd>) -> Result<(), Failure> {
        self.id_maps.as_ref().map_or_else(make_private, map_ids).map_err(Failure::Namespaces)?;
        let root = new_root().map_err(Failure::Namespaces)?;
        // Copy first: once the new root lies on the old one, a copy of `/` would include it.
        self.for_each_slot(Slot::copy)?;
        enter_new_root(&root).map_err(Failure::Namespaces)?;
        self.for_each_slot(|slot| slot.attach().map(|root| roots.push(root.into_raw_fd())))?;
        leave_old_root(&root).map_err(Failure::Namespaces)
    }

    fn for_each_slot(
        &mut self,
        mut act: impl FnMut(&mut Slot) -> Result<()>,
    ) -> Result<(), Failure> {
        let mut slots = self.slots.iter_mut().enumerate();
        slots.try_for_each(|(index, slot)| act(slot).map_err(|error| Failure::Mount(index, error)))
    }
}

impl Slot {
    fn new(index: usize, mount: &HostMount) -> Self {
        let name = slot(index).into_bytes();
        let from_root = |rest: &[u8]| match rest {
            [] => name.clone(),
            _ => [&name[..], b"/", rest].concat(),
        };
        let covered = mount.covered.iter().map(|rest| from_root(rest.as_os_str().as_bytes()));
        let shadow = PathBuf::from(format!("{index}-pinned"));
        let leading =
            mount.covered.iter().filter(|_| mount.writable).flat_map(|it| it.ancestors().skip(1));
        let leading: BTreeSet<_> = leading.filter(|it| !it.as_os_str().is_empty()).collect();
        let string = |path: &Path| CString::new(path.as_os_str().as_bytes()).ok();
        let pins: Vec<_> = leading.iter().rev().filter_map(|it| string(&shadow.join(it))).collect();
        Self {
            pinned: string(&shadow).filter(|_| !pins.is_empty()).map(|shadow| (shadow, pins)),
            // A name with a null byte names nothing that would need covering.
            covered: covered.filter_map(|path| CString::new(path).ok()).collect(),
            name: CString::new(name).expect("a number has no null byte"),
            source: CString::new(mount.path.as_os_str().as_bytes()).expect("it has been opened"),
            is_directory: mount.is_directory,
            writable: mount.writable,
            tree: -1,
        }
    }

    fn copy(&mut self) -> Result<()> {
        self.tree = copy_tree(&self.source, self.writable)?.into_raw_fd();
        Ok(())
    }

    /// Returns the directory through which the sandbox reaches the mount.
    fn attach(&self) -> Result<OwnedFd> {
        make_mount_point(&self.name, self.is_directory)?;
        // SAFETY: `copy` has opened it, and it stays open until `execve`.
        let tree = unsafe { BorrowedFd::borrow_raw(self.tree) };
        move_mount(tree, c"", CWD, &self.name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        self.pin()?;
        self.covered.iter().try_for_each(|path| cover(path))?;
        locate(if self.is_directory { &self.name } else { c"." })
    }

    /// Keeps the sandbox from moving a covered file to where the next sandbox would not cover it.
    ///
    /// The host renames no directory that is a mount point anywhere in the namespace. So each
    /// becomes one in a copy of the mount, which is then hidden, and the guest meets no new
    /// boundary.
    fn pin(&self) -> Result<()> {
        let Some((shadow, pins)) = &self.pinned else { return Ok(()) };
        make_mount_point(shadow, true)?;
        let copy = copy_tree(&self.name, false)?;
        move_mount(copy, c"", CWD, shadow, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        pins.iter().chain([shadow]).try_for_each(|path| cover(path))
    }
}

/// Sets up namespaces as a launch would, in a process that then exits.
pub fn try_namespaces() -> io::Result<()> {
    let mut layout = Layout::new(Some(IdMap::of_caller()?), &[]);
    match Process::spawn(layout.clone_flags(), &mut || layout.enter(&mut Vec::new())) {
        Ok(_) => Ok(()),
        Err(Failure::Namespaces(Errno::NOSPC)) => {
            Err(io::Error::other("a limit in /proc/sys/user has been reached"))
        }
        Err(Failure::Namespaces(error) | Failure::Mount(_, error) | Failure::Step(_, error)) => {
            Err(error.into())
        }
    }
}

fn map_ids([users, groups]: &[String; 2]) -> Result<()> {
    let write = |path: &CStr, text: &str| {
        let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        rustix::io::write(file, text.as_bytes()).map(drop)
    };
    write(c"/proc/self/setgroups", "deny")?;
    write(c"/proc/self/uid_map", users)?;
    write(c"/proc/self/gid_map", groups)
}

/// Keeps what is mounted from now on out of the host's namespace, as a new user namespace would.
fn make_private() -> Result<()> {
    mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
}

/// Leaves the calling process, which has one thread, with no files but a read-only `/proc` of its
/// own PID namespace.
///
/// Engines take a container's monitor for the container, and enter its mount namespace to copy
/// files in and out. They must not find the host's there.
pub fn leave_host_root() -> Result<()> {
    // SAFETY: the call takes no pointer, and leaves the table of descriptors as it is.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    make_private()?;
    let (root, proc) = (new_root()?, new_mount(c"proc", false)?);
    enter_new_root(&root)?;
    make_mount_point(c"proc", true)?;
    move_mount(proc, c"", CWD, c"proc", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    leave_old_root(&root)
}

fn new_root() -> Result<OwnedFd> {
    new_mount(c"tmpfs", true)
}

fn new_mount(file_system: &CStr, writable: bool) -> Result<OwnedFd> {
    let context = fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let root = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    // This also shows, before any of the user's mounts can be blamed, that the host has the call.
    restrict(root.as_fd(), writable, 0, 0)?;
    Ok(root)
}

/// Makes `root` the current directory. Absolute paths still lead into the old one.
fn enter_new_root(root: &OwnedFd) -> Result<()> {
    move_mount(root, c"", CWD, c"/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    fchdir(root)?;
    make_mount_point(EMPTY_DIRECTORY, true)?;
    make_mount_point(EMPTY_FILE, false)
}

fn leave_old_root(root: &OwnedFd) -> Result<()> {
    restrict(root.as_fd(), false, 0, 0)?;
    // This leaves the old root on top of the new, from where it can be unmounted.
    pivot_root(c".", c".")?;
    unmount(c".", UnmountFlags::DETACH)
}

fn make_mount_point(name: &CStr, is_directory: bool) -> Result<()> {
    let mode = Mode::from_raw_mode(0o555);
    if is_directory {
        mkdir(name, mode)
    } else {
        mknodat(CWD, name, FileType::RegularFile, mode, 0)
    }
}

/// Puts something empty and read-only over `path`, if the sandbox could reach anything there.
fn cover(path: &CStr) -> Result<()> {
    let target = match locate(path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => return Ok(()),
        result => result?,
    };
    let empty =
        copy_tree(if is_directory(&target)? { EMPTY_DIRECTORY } else { EMPTY_FILE }, false)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(empty, c"", target, c"", flags)
}

/// A detached copy of `path`, with all that is mounted under it.
fn copy_tree(path: &CStr, writable: bool) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(locate(path)?, c"", flags)?;
    // The kernel follows links itself. With `nosymfollow` it can give the host a whole path, and
    // learn by `ELOOP` that there is one in it.
    restrict(tree.as_fd(), writable, libc::MOUNT_ATTR_NOSYMFOLLOW, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Makes a mount `nosuid`, `nodev`, `more` and perhaps read-only. It becomes private too, or what the host
/// mounts under it later would appear there without these.
fn restrict(mount: BorrowedFd<'_>, writable: bool, more: u64, flags: i32) -> Result<()> {
    let read_only = if writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only | more,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (mount, flags) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    // SAFETY: the path is a string, and the attributes have the size that is given.
    checked(unsafe {
        let (size, attributes) = (size_of_val(&attributes), &raw const attributes);
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, attributes, size)
    })
}
