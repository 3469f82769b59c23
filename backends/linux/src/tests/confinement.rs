//! What the launcher and the host kernel keep a sandbox from doing.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use clathra_protocol::monitor::BOOT;
use libc::{AT_FDCWD, O_CREAT, O_RDONLY, O_TRUNC, O_WRONLY};
use libos_base::abi::Errno;
use libos_base::policy::{HostAccess, Mount, Source};

use super::test_kernel::{TestKernel, host, launchers};
use super::{RO, RW, Tree, launchers_with_namespaces};
use crate::filter::METADATA_CALLS;
use crate::launch::Launcher;
use crate::{Error, HOST_CALLS};

#[test]
fn only_files_in_mounts_can_be_read() {
    for launcher in launchers() {
        let tree = Tree::new();
        symlink(tree.path("hidden/file"), tree.path("rw/link")).unwrap();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());

        let file = kernel.open(kernel.root(RO), "file", O_RDONLY).unwrap();
        assert_eq!(kernel.read(file).unwrap(), b"ro");
        assert!(kernel.open(AT_FDCWD, tree.path("hidden/file"), O_RDONLY).is_err());
        assert!(kernel.open(kernel.root(RO), "../hidden/file", O_RDONLY).is_err());
        assert!(kernel.open(kernel.root(RW), "link", O_RDONLY).is_err());
    }
}

#[test]
fn a_file_mount_shows_nothing_beside_the_file() {
    for launcher in launchers() {
        let tree = Tree::new();
        fs::write(tree.path("rw/neighbour"), "").unwrap();
        let mut kernel =
            TestKernel::start(launcher, &[tree.mount("rw/file", HostAccess::ReadWrite)]);
        let name = String::from_utf8(kernel.boot().roots[0].file.clone().unwrap()).unwrap();

        assert!(kernel.open(kernel.root(0), name, O_WRONLY | O_TRUNC).is_ok());
        assert!(kernel.open(kernel.root(0), "neighbour", O_RDONLY).is_err());
        assert!(kernel.open(kernel.root(0), "new", O_WRONLY | O_CREAT).is_err());
    }
}

#[test]
fn a_read_only_mount_inside_a_writable_one_holds_or_is_refused() {
    for launcher in launchers() {
        let tree = Tree::new();
        let whole =
            super::test_kernel::mount(tree.path("ro").parent().unwrap(), HostAccess::ReadWrite);
        match TestKernel::unfiltered(
            launcher,
            &[whole, tree.mount("ro", HostAccess::ReadOnly)],
            None,
        ) {
            Ok(mut kernel) => {
                assert!(kernel.open(kernel.root(0), "rw/file", O_WRONLY).is_ok());
                assert!(kernel.open(kernel.root(0), "ro/file", O_WRONLY).is_err());
                assert!(kernel.open(kernel.root(1), "file", O_RDONLY).is_ok());
            }
            Err(Error::ReadOnlyInWritable { .. }) => assert!(!launcher.namespaces),
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn namespaces_hide_what_another_mount_lies_over() {
    for launcher in launchers_with_namespaces() {
        let tree = Tree::new();
        let over =
            |name, source| Mount { path: tree.path(name).as_os_str().as_bytes().into(), source };
        let mounts = [
            super::test_kernel::mount("/".as_ref(), HostAccess::ReadOnly),
            over("hidden", Source::Tmpfs { mode: 0o755 }),
            over("rw/file", Source::Text(Vec::new())),
            over("absent", Source::Proc),
        ];
        let mut kernel = TestKernel::start(launcher, &mounts);
        let mut contents = |name| {
            let file =
                kernel.open(kernel.root(0), tree.path(name).strip_prefix("/").unwrap(), 0)?;
            kernel.read(file)
        };
        assert_eq!(contents("ro/file").unwrap(), b"ro");
        assert_eq!(contents("hidden/file"), Err(Errno::NOENT));
        assert_eq!(contents("rw/file").unwrap(), b"");
    }
}

#[test]
fn a_missing_mount_is_named() {
    let tree = Tree::new();
    let mounts = [tree.mount("absent", HostAccess::ReadOnly)];
    let error = TestKernel::unfiltered(launchers()[0], &mounts, None).err().unwrap();
    assert!(matches!(error, Error::Mount { path, .. } if path == tree.path("absent")));
}

#[test]
fn nothing_runs_unconfined() {
    let launcher = Launcher { namespaces: false, landlock_abi: 2, ..launchers()[0] };
    assert!(matches!(TestKernel::unfiltered(launcher, &[], None), Err(Error::NoConfinement)));
}

#[test]
fn the_image_starts_with_nothing_of_the_callers() {
    for launcher in launchers() {
        let tree = Tree::new();
        let _inheritable = rustix::io::dup(fs::File::open(tree.path("hidden/file")).unwrap());
        let mut kernel = TestKernel::unfiltered(launcher, &tree.mounts(), None).unwrap();

        let open: Vec<_> =
            (0..512).filter(|&fd| host!(kernel, SYS_fcntl(fd, libc::F_GETFD)).is_ok()).collect();
        assert_eq!(open, Vec::from_iter(0..=kernel.root(RW)));
        assert_eq!(kernel.boot().stdio.map(|flags| flags.is_some()), [true, true, false]);
        assert_eq!(host!(kernel, SYS_umask(0)), Ok(0));
        assert_eq!(host!(kernel, SYS_prctl(libc::PR_GET_NO_NEW_PRIVS)), Ok(1));
        assert_eq!(host!(kernel, SYS_getsid(0)), kernel.call(libc::SYS_getpid, &[]));
        assert_eq!(kernel.call(libc::SYS_getpid, &[]) == Ok(1), launcher.namespaces);

        let ones = &[0xff_u8; 32][..];
        host!(kernel, SYS_rt_sigaction(libc::SIGPIPE, 0, ones, 8)).unwrap();
        assert_eq!(kernel.data[..8], [0; 8]);
        host!(kernel, SYS_rt_sigprocmask(libc::SIG_BLOCK, 0, ones, 8)).unwrap();
        assert_eq!(kernel.data[..8], [0; 8]);
        let version_3 = 0x2008_0522_u64.to_ne_bytes();
        host!(kernel, SYS_capget(&version_3[..], ones)).unwrap();
        assert_eq!(kernel.data[9..][..24], [0; 24]);
    }
}

#[test]
fn the_list_of_host_calls_is_short_and_is_the_one_in_the_manual() {
    assert!(HOST_CALLS.len() + METADATA_CALLS.len() <= 64);
    for list in [HOST_CALLS, METADATA_CALLS] {
        let rows = list.iter().map(|call| format!("| `{}` | {} |\n", call.name(), call.reason));
        let table = format!("| Call | To |\n|---|---|\n{}\n", rows.collect::<String>());
        let manual = include_str!("../../../../docs/security.md");
        assert!(manual.contains(&table), "docs/security.md should have:\n{table}");
    }
}

#[test]
fn the_filter_refuses_every_call_that_is_not_listed() {
    // The host lets these two past any filter, and kills whoever is not a probe.
    let (uretprobe, uprobe) = (335, 336);
    let mut kernel = TestKernel::start(launchers()[0], &[]);
    for number in (0..512).filter(|number| ![uretprobe, uprobe].contains(number)) {
        if !HOST_CALLS.iter().any(|call| call.number == number) {
            assert_eq!(kernel.call(number, &[]), Err(Errno::NOSYS), "call {number}");
        }
    }
}

#[test]
fn the_filter_checks_arguments() {
    let tree = Tree::new();
    let mut kernel = TestKernel::start(launchers()[0], &tree.mounts());
    let root = kernel.root(RW);
    let refused = [
        host!(kernel, SYS_close(3)),
        host!(kernel, SYS_close(5)),
        host!(kernel, SYS_sendmsg(1, 0, 0)),
        host!(kernel, SYS_ioctl(0, libc::TIOCSTI as i32, "x")),
        host!(kernel, SYS_fcntl(0, libc::F_SETOWN, 0)),
        host!(kernel, SYS_fcntl(0, libc::F_DUPFD, 0)),
        host!(kernel, SYS_prctl(libc::PR_SET_PDEATHSIG, 0)),
        host!(kernel, SYS_clone(libc::SIGCHLD)),
        host!(kernel, SYS_futex("word", libc::FUTEX_TRYLOCK_PI)),
        host!(kernel, SYS_madvise(0, 0, libc::MADV_MERGEABLE)),
        host!(kernel, SYS_mmap(0, 0, 0, libc::MAP_HUGETLB)),
        host!(kernel, SYS_memfd_create("", libc::MFD_HUGETLB as i32)),
        host!(kernel, SYS_openat(root, "new", O_CREAT, 0o4755)),
        host!(kernel, SYS_openat(root, "new", O_CREAT, 0o2755)),
    ];
    assert_eq!(refused, [Err(Errno::NOSYS); _]);
    let allowed = [
        host!(kernel, SYS_close(BOOT as i32)),
        host!(kernel, SYS_madvise(0, 0, libc::MADV_DONTNEED)),
        host!(kernel, SYS_memfd_create("", 0)),
        host!(kernel, SYS_ioctl(0, libc::FIONREAD as i32, "room")),
        host!(kernel, SYS_fcntl(0, libc::F_OFD_GETLK, &[0; 32][..])),
        host!(kernel, SYS_prctl(crate::filter::PR_SET_SYSCALL_USER_DISPATCH)),
        host!(kernel, SYS_openat(root, "new", O_CREAT, 0o1755)),
    ];
    assert_eq!(allowed.map(|result| result.err()), [None; _]);
}
