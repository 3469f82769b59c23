//! No file outside the view is read or changed, nor is a read-only mount changed, by any route.

use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use clathra_protocol::monitor::{Request, Special};
use libc::{AT_FDCWD, MAP_SHARED, O_CREAT, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use libos_base::abi::Errno;
use libos_base::abi::fs::{Change, NewTime};
use libos_base::abi::xattr::Xattr;
use libos_base::policy::Policy;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::test_kernel::{TestKernel, host, launchers};
use super::{RO, RW, Tree};

/// Tries every way to change the directory `path` from `at`, and the `file` in it. Returns which
/// succeeded.
pub fn try_changes(kernel: &mut TestKernel, at: i32, path: PathBuf) -> [bool; 19] {
    let [file, new, made] = ["file", "new", "made"].map(|name| path.join(name));
    let inside = kernel.root(RW);
    let mut ask = |path: &PathBuf, request| {
        let subject = kernel.open(at, path, O_PATH)?;
        kernel.ask(request, subject).map(|_| 0)
    };
    let (name, value) = ("user.a".into(), "b".into());
    let by_monitor = [
        ask(&file, Request::Change(Change::Mode(0o666))),
        ask(&file, Request::Change(Change::Owner { uid: None, gid: None })),
        ask(
            &file,
            Request::Change(Change::Times { accessed: NewTime::Now, modified: NewTime::Now }),
        ),
        ask(
            &file,
            Request::Xattr(Xattr::Set { name, value, must_be_new: false, must_exist: false }),
        ),
        ask(&file, Request::Truncate(1)),
        ask(&path, Request::Change(Change::Mode(0o777))),
        ask(&path, Request::Create { name: "fifo".into(), entry: Special::Fifo { mode: 0o600 } }),
    ];

    let opened = kernel.open(at, &file, O_RDWR).or_else(|_| kernel.open(at, &file, O_RDONLY));
    let opened = opened.or_else(|_| kernel.open(at, &file, O_PATH)).unwrap_or(-1);
    let read_write = libc::PROT_READ | libc::PROT_WRITE;
    let by_itself = [
        kernel.write(opened as u32, b"x"),
        host!(kernel, SYS_mmap(0x2000_0000, 1, read_write, MAP_SHARED, opened, 0)),
        host!(kernel, SYS_fallocate(opened, 0, 0, 99)),
        host!(kernel, SYS_ftruncate(opened, 1)),
        kernel.open(at, &file, O_RDONLY | O_TRUNC),
        kernel.open(at, &new, O_WRONLY | O_CREAT),
        host!(kernel, SYS_mkdirat(at, &made, 0o755)),
        host!(kernel, SYS_symlinkat("file", at, &path.join("symlink"))),
        host!(kernel, SYS_linkat(at, &file, inside, "linked", 0)),
        host!(kernel, SYS_renameat2(at, &file, inside, "moved", 0)),
        host!(kernel, SYS_renameat2(inside, "spare", at, &file, 0)),
        host!(kernel, SYS_unlinkat(at, &file, 0)),
    ];
    let results = [&by_monitor[..], &by_itself].concat();
    std::array::from_fn(|index| results[index].is_ok())
}

#[test]
fn no_route_changes_what_is_not_in_a_writable_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        fs::write(tree.path("rw/spare"), "").unwrap();
        for name in ["ro", "hidden"] {
            symlink(tree.path(name), tree.path("rw").join(format!("absolute-{name}"))).unwrap();
            symlink(format!("../{name}"), tree.path("rw").join(format!("to-{name}"))).unwrap();
        }
        let change_times = || {
            let status = |name| fs::metadata(tree.path(name)).unwrap();
            ["ro", "ro/file", "hidden", "hidden/file"]
                .map(status)
                .map(|it| (it.ctime(), it.ctime_nsec()))
        };
        let before = change_times();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let (read_only, writable) = (kernel.root(RO), kernel.root(RW));

        let mut routes = vec![(read_only, ".".into())];
        routes.push((AT_FDCWD, format!("/proc/self/fd/{read_only}").into()));
        for name in ["ro", "hidden"] {
            routes.push((AT_FDCWD, tree.path(name)));
            let relative = ["../", "absolute-", "to-"].map(|start| format!("{start}{name}").into());
            routes.extend(relative.map(|path| (writable, path)));
        }
        for (at, path) in routes {
            assert_eq!(try_changes(&mut kernel, at, path.clone()), [false; _], "{path:?}");
        }
        assert_eq!(change_times(), before);
        assert_eq!(try_changes(&mut kernel, writable, ".".into()), [true; _]);
    }
}

#[test]
fn a_path_descriptor_cannot_be_reopened_for_more() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts_and_proc());
        let (read_only, writable) = (kernel.root(RO), kernel.root(RW));
        let mut reopen = |at, path: PathBuf, flags| {
            let held = kernel.open(at, path, O_PATH)?;
            kernel.reopen(held, flags)
        };

        // In a mount namespace the host follows no link, not even one of `/proc`.
        assert_eq!(reopen(writable, "file".into(), O_RDWR).is_ok(), !launcher.namespaces);
        assert_eq!(reopen(read_only, "file".into(), O_RDONLY).is_ok(), !launcher.namespaces);
        assert!(reopen(read_only, "file".into(), O_RDWR).is_err());
        assert!(reopen(AT_FDCWD, tree.path("hidden/file"), O_RDONLY).is_err());
        assert!(reopen(AT_FDCWD, tree.path("hidden"), O_RDONLY).is_err());
    }
}

#[test]
fn the_host_follows_no_link_exactly_where_the_kernel_is_told_so() {
    for launcher in launchers() {
        let tree = Tree::new();
        symlink(".", tree.path("rw/link")).unwrap();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let refusal = kernel.boot().follows_no_links.then_some(Errno::LOOP);
        assert_eq!(kernel.open(kernel.root(RW), "link/file", O_RDONLY).err(), refusal);
        assert!(kernel.open(kernel.root(RW), "./file", O_RDONLY).is_ok());
    }
}

/// Tries the calls that are allowed on any descriptor, on `file`, which is `path` on the host.
pub fn check_descriptor_calls(kernel: &mut TestKernel, file: i32, path: &Path) {
    let changed = || fs::metadata(path).map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    let (before, room) = (changed(), &[0; 256][..]);
    assert_eq!(host!(kernel, SYS_symlinkat("file", file, "link")), Err(Errno::NOTDIR));
    assert_eq!(host!(kernel, SYS_symlinkat("file", file, "")), Err(Errno::NOENT));
    assert_eq!(host!(kernel, SYS_flistxattr(file, room, 256)), Err(Errno::NOSYS));
    assert_ne!(host!(kernel, SYS_flistxattr(file, 0, 0)), Err(Errno::NOSYS));
    assert_eq!(host!(kernel, SYS_fstatfs(file, room)), Ok(0));
    super::metadata::check_is_foreign(kernel, file);

    let is_locked = || fs::File::open(path).unwrap().try_lock().is_err();
    assert_eq!(host!(kernel, SYS_flock(file, libc::LOCK_SH | libc::LOCK_NB)), Ok(0));
    assert!(is_locked());
    assert_eq!(host!(kernel, SYS_flock(file, libc::LOCK_UN)), Ok(0));
    assert!(!is_locked());
    assert_eq!(changed(), before);
}

#[test]
fn a_standard_stream_can_be_locked_and_described_but_not_changed() {
    for launcher in launchers() {
        let tree = Tree::new();
        let path = tree.path("hidden/file");
        let (stream, policy) = (fs::File::open(&path).unwrap(), Policy::default());
        let kernel = TestKernel::with_standard_error(launcher, policy, None, Some(stream.as_fd()));
        check_descriptor_calls(&mut kernel.unwrap().filtered(), 2, &path);
    }
}

#[test]
fn a_path_descriptor_cannot_be_locked() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        for (flags, outcome) in [(O_PATH, Err(Errno::BADF)), (O_RDONLY, Ok(0))] {
            let file = kernel.open(kernel.root(RO), "file", flags).unwrap();
            assert_eq!(host!(kernel, SYS_flock(file, libc::LOCK_EX | libc::LOCK_NB)), outcome);
        }
    }
}

#[test]
fn a_race_with_the_host_does_not_lead_out() {
    for launcher in launchers() {
        let tree = Tree::new();
        for directory in ["rw/directory", "rw/visitor/inner", "hidden/visitor"] {
            fs::create_dir_all(tree.path(directory)).unwrap();
        }
        fs::write(tree.path("rw/directory/file"), "rw").unwrap();
        symlink("../hidden", tree.path("rw/link")).unwrap();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());

        let seek = move || {
            let winding = format!("visitor/{}../file", "inner/../".repeat(100));
            for path in ["directory/file", &winding] {
                let (mut found, mut missed) = (0, 0);
                while found < 100 || missed < 100 {
                    let Ok(file) = kernel.open(kernel.root(RW), path, O_RDONLY) else {
                        missed += 1;
                        continue;
                    };
                    assert_eq!(kernel.read(file).unwrap(), b"rw");
                    host!(kernel, SYS_close(file)).unwrap();
                    found += 1;
                }
            }
        };
        let seeking = thread::spawn(seek);
        while !seeking.is_finished() {
            for pair in [["rw/directory", "rw/link"], ["rw/visitor", "hidden/visitor"]] {
                let [one, other] = pair.map(|name| tree.path(name));
                renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
            }
        }
        seeking.join().unwrap();
    }
}
