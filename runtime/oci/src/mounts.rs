//! A container's view: its root file system, the kernel's own trees, and its mounts.
//!
//! The image is hostile. A destination is resolved in the view as it is so far, so a link leads only
//! to another place in it. No host path that comes of that has a link, and none is opened through one.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::as_path;
use clathra_manifest::view::{Entry, Resolved, View, host_source};
use host_os::mountinfo::{HostMount, host_mounts};
use libos_base::policy::{HostAccess, Outline, Source};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, makedev, mkdirat, openat2};

use crate::config::{Mount, Spec, is_own_device};
use crate::errors::{cannot, refusal};
use crate::log::Log;

/// Those that hold of every mount, or that have no meaning in a sandbox.
pub const IGNORED_OPTIONS: [&str; 41] = [
    "async",
    "atime",
    "defaults",
    "dev",
    "diratime",
    "dirsync",
    "exec",
    "noatime",
    "nodev",
    "nodiratime",
    "noexec",
    "norelatime",
    "nostrictatime",
    "nosuid",
    "notmpcopyup",
    "private",
    "ratime",
    "rdev",
    "rdiratime",
    "relatime",
    "rexec",
    "rnoatime",
    "rnodev",
    "rnodiratime",
    "rnoexec",
    "rnorelatime",
    "rnostrictatime",
    "rnosuid",
    "rprivate",
    "rrelatime",
    "rshared",
    "rslave",
    "rstrictatime",
    "rsuid",
    "runbindable",
    "shared",
    "silent",
    "slave",
    "strictatime",
    "suid",
    "unbindable",
];
pub const OPTIONS: [&str; 6] = ["bind", "rbind", "ro", "rro", "rrw", "rw"];
const MAX_ENTRIES_SEARCHED: u32 = 10_000;

/// `root` is the root file system, with no link in its path.
pub fn view(spec: &Spec, bundle: &Path, root: &Path, log: &Log) -> Result<View> {
    let mut view = View::default();
    view.insert("/".into(), host_source(root, access(spec.root.readonly)));
    view.insert("/proc".into(), Source::Proc);
    view.insert("/sys".into(), Source::Sys);
    view.insert("/dev".into(), Source::Dev);
    view.insert("/dev/shm".into(), Source::Tmpfs { mode: 0o1777 });

    for mount in &spec.mounts {
        let Resolved { path, entry, .. } = destination(&view, &mount.destination)?;
        let options = Options::of(mount)?;
        if options.copies_up
            && let Entry::Host(host, _) = entry
            && fs::read_dir(&host).is_ok_and(|mut names| names.next().is_some())
        {
            if holds_data(host) {
                return Err(refuse(&path, "would lack the image's files: there is no tmpcopyup")
                    .help("give it the option notmpcopyup to start empty, or use a volume"));
            }
            log.warn(&format!("the tmpfs at {path:?} starts empty: tmpcopyup is not implemented"));
        }
        if let Some(source) = source(mount, &options, &path, bundle)? {
            replace(&mut view, &path, source)?;
        }
    }
    for path in &spec.linux.readonly_paths {
        let Resolved { path, entry, .. } = view.resolve(&Path::new("/").join(path));
        match entry {
            Entry::Host(host, _) => view.insert(path, host_source(&host, HostAccess::ReadOnly)),
            _ if is_tmpfs(&view, &path) => view.insert(path, empty_directory()),
            _ => {}
        }
    }
    for path in &spec.linux.masked_paths {
        let Resolved { path, entry, .. } = view.resolve(&Path::new("/").join(path));
        if entry.is_host_directory() || is_tmpfs(&view, &path) {
            replace(&mut view, &path, empty_directory())?;
        } else if let Entry::Host(..) = entry {
            replace(&mut view, &path, Source::Text(Vec::new()))?;
        }
    }

    let cwd = view.resolve(spec.process.cwd.as_ref()).path;
    for directory in view.iter().filter_map(|(path, _)| path.parent()).chain([&*cwd]) {
        // Where that fails the kernel supplies the way to a mount, or finds no working directory.
        let _ = make_directory(&view, directory);
    }
    Ok(view)
}

/// Whether a tree has a regular file that is not empty, or is too large to tell. No link is followed.
fn holds_data(top: PathBuf) -> bool {
    let (mut directories, mut budget) = (vec![top], 0..MAX_ENTRIES_SEARCHED);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            match entry.metadata() {
                _ if budget.next().is_none() => return true,
                Ok(found) if found.is_dir() => directories.push(entry.path()),
                Ok(found) if found.is_file() && found.len() > 0 => return true,
                _ => {}
            }
        }
    }
    false
}

fn empty_directory() -> Source {
    let mode = FileType::Directory.as_raw_mode() | 0o755;
    let (size, modified, names) = Default::default();
    Source::Outline(Outline { mode, is_users: false, size, modified, names })
}

fn access(read_only: bool) -> HostAccess {
    if read_only { HostAccess::ReadOnly } else { HostAccess::ReadWrite }
}

fn is_tmpfs(view: &View, path: &Path) -> bool {
    matches!(view.mount_of(path), Some((place, Source::Tmpfs { .. })) if place == path)
}

fn destination(view: &View, given: &Path) -> Result<Resolved> {
    let resolved = view.resolve(&Path::new("/").join(given));
    // After too many links a look-up stops, in the directory of the last.
    let is_cut_short = matches!(resolved.entry, Entry::Virtual)
        && view.resolve(&resolved.path).entry.is_host_directory();
    if is_cut_short || resolved.path.parent().is_none() {
        return Err(refuse(given, "leads to the root, or through too many links"));
    }
    Ok(resolved)
}

/// Puts a mount at `path`, over any that are at or under it.
fn replace(view: &mut View, path: &Path, source: Source) -> Result<()> {
    view.clear(path);
    view.add(path, source).map(drop)
}

fn refuse(destination: &Path, why: impl std::fmt::Display) -> Error {
    refusal(format!("the mount at {destination:?}"), why)
}

#[derive(Default)]
struct Options {
    binds: bool,
    is_recursive: bool,
    is_read_only: bool,
    copies_up: bool,
    mode: Option<u32>,
}

impl Options {
    fn of(mount: &Mount) -> Result<Self> {
        let mut options = Self { binds: mount.r#type == "bind", ..Self::default() };
        for option in &mount.options {
            match option.split_once('=').unwrap_or((option, "")) {
                ("bind", "") => options.binds = true,
                ("rbind", "") => (options.binds, options.is_recursive) = (true, true),
                ("ro" | "rro", "") => options.is_read_only = true,
                ("rw" | "rrw", "") => options.is_read_only = false,
                ("tmpcopyup", "") => options.copies_up = true,
                ("mode", mode) if let Ok(mode @ ..=0o7777) = u32::from_str_radix(mode, 8) => {
                    options.mode = Some(mode);
                }
                ("size" | "nr_inodes" | "uid" | "gid" | "context", _) => {}
                ("newinstance" | "ptmxmode", _) if mount.r#type == "devpts" => {}
                (name, "") if IGNORED_OPTIONS.contains(&name) => {}
                _ => return Err(refuse(&mount.destination, format!("has the option {option:?}"))),
            }
        }
        Ok(options)
    }
}

/// `None` for what the kernel has already, or does without.
fn source(mount: &Mount, options: &Options, path: &Path, bundle: &Path) -> Result<Option<Source>> {
    let is_dev = path == Path::new("/dev");
    Ok(Some(match &*mount.r#type {
        _ if is_own_device(path) => return Ok(None),
        _ if options.binds && is_dev => {
            return Err(refuse(path, "would hide the kernel's devices"));
        }
        _ if options.binds => bind(&bundle.join(&mount.source), options, path)?,
        "tmpfs" if is_dev => return Ok(None),
        "tmpfs" if options.is_read_only => empty_directory(),
        "tmpfs" => Source::Tmpfs { mode: options.mode.unwrap_or(0o1777) },
        "proc" => Source::Proc,
        "sysfs" => Source::Sys,
        "cgroup" | "cgroup2" | "devpts" | "mqueue" => return Ok(None),
        other => return Err(refuse(&mount.destination, format!("has the type {other:?}"))),
    }))
}

fn bind(source: &Path, options: &Options, path: &Path) -> Result<Source> {
    let missing = || cannot(format!("mount {source:?} at {path:?}"));
    let host = source.canonicalize().map_err(missing())?;
    let metadata = host.metadata().map_err(missing())?;
    let kind = metadata.file_type();
    if kind.is_char_device() && metadata.rdev() == makedev(1, 3) {
        return Ok(Source::Symlink { target: "/dev/null".into() });
    }
    if kind.is_char_device() || kind.is_block_device() {
        return Err(refuse(path, "is a device").help("host devices cannot be passed to a sandbox"));
    }
    let is_inside = |inner: &HostMount| inner.point != host && inner.point.starts_with(&host);
    if !options.is_recursive && kind.is_dir() && host_mounts().iter().any(is_inside) {
        return Err(refuse(path, format!("would leave out what is mounted inside {host:?}"))
            .help("use rbind"));
    }
    Ok(host_source(&host, access(options.is_read_only)))
}

/// Makes a directory of the view on the host, as runc does, if it is in the root or a writable mount.
fn make_directory(view: &View, directory: &Path) -> rustix::io::Result<()> {
    let Some((place, Source::Host { path, access })) = view.mount_of(directory) else {
        return Ok(());
    };
    if place.parent().is_some() && *access != HostAccess::ReadWrite {
        return Ok(());
    }
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    let mut at = openat2(CWD, as_path(path), flags, Mode::empty(), resolve)?;
    let mode = Mode::from_raw_mode(0o755);
    for name in directory.iter().skip(place.iter().count()) {
        let is_new = mkdirat(&at, name, mode).is_ok();
        at = openat2(&at, name, flags | OFlags::DIRECTORY, Mode::empty(), resolve)?;
        if is_new {
            // The caller's umask is not the container's business.
            rustix::fs::chmod(host_os::metadata::proc_path(&at), mode)?;
        }
    }
    Ok(())
}
