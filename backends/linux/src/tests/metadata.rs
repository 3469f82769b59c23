//! A sandbox's own `chmod`, `chown` and `utimensat` reach only files in its writable mounts.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use clathra_protocol::monitor::{EVENTS, FILE_CALLS, FOREIGN, Request};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, F_DUPFD, O_PATH, O_RDONLY, O_RDWR};
use libos_base::abi::fs::Change;
use libos_base::abi::{Errno, Result};
use libos_base::pal::Outcome;
use libos_base::policy::{HostAccess, Policy};

use super::test_kernel::{Passed, TestKernel, host, launchers};
use super::{RO, RW, Tree, launchers_with_namespaces};

fn by_path(kernel: &mut TestKernel, at: i32, path: &Path, flags: i32) -> [Result<i32>; 3] {
    let path = &path.to_owned();
    [
        host!(kernel, SYS_fchmodat2(at, path, 0o777, flags)),
        host!(kernel, SYS_fchownat(at, path, -1, -1, flags)),
        host!(kernel, SYS_utimensat(at, path, 0, flags)),
    ]
}

/// Tries each change of the file that is open as `file`.
pub fn by_descriptor(kernel: &mut TestKernel, file: i32) -> [Result<i32>; 4] {
    let [mode, owner, times] = by_path(kernel, file, "".as_ref(), AT_EMPTY_PATH);
    [mode, owner, times, host!(kernel, SYS_utimensat(file, 0, 0, 0))]
}

/// Checks that neither `file` nor any copy of it takes a change.
pub fn check_is_foreign(kernel: &mut TestKernel, file: i32) {
    assert_eq!(by_descriptor(kernel, file), [Err(Errno::NOSYS); _]);
    assert_eq!(host!(kernel, SYS_fcntl(file, F_DUPFD, FOREIGN as i32 - 1)), Err(Errno::NOSYS));
    if let Ok(copy) = host!(kernel, SYS_fcntl(file, F_DUPFD, FOREIGN as i32)) {
        assert_eq!(by_descriptor(kernel, copy), [Err(Errno::NOSYS); _]);
    }
}

fn changed(path: PathBuf) -> (i64, i64) {
    fs::metadata(path).map(|it| (it.ctime(), it.ctime_nsec())).unwrap()
}

#[test]
fn no_path_leads_a_change_out_of_the_writable_mounts() {
    for launcher in launchers() {
        let tree = Tree::new();
        symlink(tree.path("hidden/file"), tree.path("rw/absolute")).unwrap();
        symlink("../ro/file", tree.path("rw/relative")).unwrap();
        let guarded = || ["ro", "ro/file", "hidden/file"].map(|name| changed(tree.path(name)));
        let before = guarded();
        let mut kernel = TestKernel::start(launcher, &tree.mounts_and_proc());
        let (read_only, writable, proc) = (kernel.root(RO), kernel.root(RW), kernel.root(2));
        let held = kernel.open(read_only, "file", O_RDONLY).unwrap();

        let routes: [(i32, PathBuf); _] = [
            (read_only, ".".into()),
            (read_only, "file".into()),
            (writable, "..".into()),
            (writable, "absolute".into()),
            (writable, "relative".into()),
            (writable, format!("../{RO}/file").into()),
            (writable, "../hidden/file".into()),
            (writable, tree.path("hidden/file")),
            (AT_FDCWD, tree.path("hidden/file")),
            (proc, format!("{}/fd/0", kernel.pid).into()),
        ];
        for (at, path) in routes {
            assert!(by_path(&mut kernel, at, &path, 0).iter().all(Result::is_err), "{path:?}");
        }
        assert!(by_descriptor(&mut kernel, held).iter().all(Result::is_err));
        assert_eq!(guarded(), before);

        // Older hosts have no `fchmodat2`.
        let control = if kernel.boot().changes_metadata { Ok(0) } else { Err(Errno::NOSYS) };
        let own = kernel.open(writable, "file", O_RDWR).unwrap();
        assert_eq!(by_path(&mut kernel, writable, "file".as_ref(), 0)[1..], [control; 2]);
        assert_eq!(by_descriptor(&mut kernel, own)[1..], [control; 3]);
        assert!(launcher.namespaces || !kernel.boot().changes_metadata);
    }
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn only_permission_bits_and_two_flags_get_past() {
    let tree = Tree::new();
    let mut kernel = TestKernel::start(launchers_with_namespaces()[0], &tree.mounts());
    let root = kernel.root(RW);
    let bits = || (0..32).map(|bit| 1 << bit);
    let mut passed = [0; 3];
    for bit in bits() {
        let results = by_path(&mut kernel, root, "missing".as_ref(), bit);
        for (passed, result) in passed.iter_mut().zip(results) {
            *passed |= if result == Err(Errno::NOSYS) { 0 } else { bit };
        }
    }
    let modes = bits().filter(|&bit| host!(kernel, SYS_fchmodat2(root, "file", bit, 0)).is_ok());
    let flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
    let expected = if passed[0] == 0 { (0, [0, flags, flags]) } else { (0o777, [flags; 3]) };
    assert_eq!((modes.sum::<i32>(), passed), expected);
}

#[test]
fn a_standard_stream_takes_no_change() {
    for launcher in launchers() {
        let tree = Tree::new();
        let stream = fs::File::options().write(true).open(tree.path("hidden/file")).unwrap();
        let before = changed(tree.path("hidden/file"));
        let kernel = TestKernel::with_standard_error(
            launcher,
            Policy::default(),
            None,
            Some(stream.as_fd()),
        );
        let mut kernel = kernel.unwrap().filtered();
        (0..=2).for_each(|stream| check_is_foreign(&mut kernel, stream));
        assert_eq!(changed(tree.path("hidden/file")), before);
    }
}

const REOPEN: Request = Request::OpenMounted { index: 0, flags: 0 };

#[test]
fn a_file_that_the_monitor_has_opened_takes_no_change() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel =
            TestKernel::start(launcher, &[tree.mount("ro/file", HostAccess::ReadOnly)]);
        let file = kernel.ask(REOPEN, 0).unwrap().1.unwrap();
        assert_eq!(kernel.read(file).unwrap(), b"ro");
        check_is_foreign(&mut kernel, file);
        let only_path = Request::OpenMounted { index: 0, flags: O_PATH as u32 };
        let file = kernel.ask(only_path, 0).unwrap().1.unwrap();
        check_is_foreign(&mut kernel, file);
        assert_eq!(tree.mode("ro/file"), 0o644);
    }
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn such_a_file_is_collected_once_and_never_at_a_low_number() {
    let tree = Tree::new();
    let mounts = [tree.mount("ro/file", HostAccess::ReadOnly)];
    let mut kernel = TestKernel::start(launchers_with_namespaces()[0], &mounts);
    let ticket = |kernel: &mut TestKernel| match kernel.ask_without_collecting(REOPEN, &[0])? {
        (_, Some(Passed::Ticket(ticket))) => Ok(ticket),
        _ => panic!("it should not come as SCM_RIGHTS"),
    };
    let reserve = |kernel: &mut TestKernel| {
        host!(kernel, SYS_fcntl(EVENTS as i32, F_DUPFD, FOREIGN as i32)).unwrap()
    };

    let (low, first) = (kernel.open(kernel.root(0), ".", O_PATH).unwrap(), ticket(&mut kernel));
    assert_eq!(kernel.collect(low, first.unwrap()), Err(Errno::MFILE));
    assert_eq!(kernel.read(low), Err(Errno::BADF));

    let second = ticket(&mut kernel).unwrap();
    for contents in [Ok(b"ro".to_vec()), Err(Errno::SPIPE)] {
        let place = reserve(&mut kernel);
        assert_eq!(kernel.collect(place, second), Ok(0));
        assert_eq!(kernel.read(place), contents);
    }

    let kept = (0..1000).take_while(|_| ticket(&mut kernel).is_ok()).count();
    assert_eq!((kept, ticket(&mut kernel)), (256, Err(Errno::MFILE)));
}

#[test]
fn each_file_channel_judges_as_the_first_channel_does() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let [read_only, writable] =
            [RO, RW].map(|mount| kernel.open(kernel.root(mount), "file", O_PATH).unwrap());
        for channel in FILE_CALLS.rev() {
            kernel.channel = channel;
            let change = || Request::Change(Change::Mode(0o600 | channel));
            assert_eq!(kernel.ask(change(), read_only).err(), Some(Errno::PERM));
            assert!(kernel.ask(change(), writable).is_ok());
            assert_eq!([tree.mode("ro/file"), tree.mode("rw/file")], [0o644, 0o600 | channel]);
            assert_eq!(host!(kernel, SYS_close(channel as i32)), Err(Errno::NOSYS));
        }
        let _ = kernel.write(FILE_CALLS.start, &[0xff; 100]);
        assert!(matches!(kernel.finish().0.outcome, Outcome::Failed(_)));
    }
}
