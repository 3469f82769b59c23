//! The monitor opens a file that has replaced one which is mounted alone, and nothing else.

use std::fs;
use std::os::unix::fs::symlink;

use clathra_protocol::monitor::Request;
use libc::{O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use libos_base::abi::fs::Change;
use libos_base::abi::{Errno, Result};
use libos_base::policy::HostAccess;

use super::Tree;
use super::test_kernel::{TestKernel, launchers};

fn open(kernel: &mut TestKernel, index: u32, flags: i32) -> Result<i32> {
    Ok(kernel.ask(Request::OpenMounted { index, flags: flags as u32 }, 0)?.1.unwrap())
}

fn replace(tree: &Tree, name: &str) {
    fs::write(tree.path("new"), "new").unwrap();
    fs::rename(tree.path("new"), tree.path(name)).unwrap();
}

#[test]
fn the_new_file_gets_the_access_of_its_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        let (read_only, writable) = (HostAccess::ReadOnly, HostAccess::ReadWrite);
        let mounts = [tree.mount("ro/file", read_only), tree.mount("rw/file", writable)];
        let mut kernel = TestKernel::start(launcher, &mounts);
        ["ro/file", "rw/file"].into_iter().for_each(|name| replace(&tree, name));

        let file = open(&mut kernel, 0, O_RDONLY | O_TRUNC).unwrap();
        assert_eq!(kernel.read(file).unwrap(), b"new");
        assert_eq!([O_WRONLY, O_RDWR].map(|it| open(&mut kernel, 0, it)), [Err(Errno::ROFS); 2]);
        let changes = || [Request::Change(Change::Mode(0o600)), Request::Truncate(1)];
        assert_eq!(changes().map(|it| kernel.ask(it, file).err()), [Some(Errno::PERM); 2]);

        let file = open(&mut kernel, 1, O_RDWR).unwrap();
        assert_eq!(kernel.write(file as u32, b"N"), Ok(1));
        assert_eq!(changes().map(|it| kernel.ask(it, file).err()), [None; 2]);
        assert_eq!(fs::read(tree.path("rw/file")).unwrap(), b"N");
    }
}

#[test]
fn no_link_or_directory_takes_its_place() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mounts = ["rw/file", "ro"].map(|name| tree.mount(name, HostAccess::ReadWrite));
        let mut kernel = TestKernel::start(launcher, &mounts);
        assert!(open(&mut kernel, 0, O_PATH).is_ok());
        assert_eq!([1, 2].map(|it| open(&mut kernel, it, O_PATH)), [Err(Errno::OPNOTSUPP); 2]);

        fs::remove_file(tree.path("rw/file")).unwrap();
        symlink("../hidden/file", tree.path("rw/file")).unwrap();
        assert_eq!([O_PATH, O_RDONLY].map(|it| open(&mut kernel, 0, it)), [Err(Errno::NOENT); 2]);
        fs::remove_file(tree.path("rw/file")).unwrap();
        fs::rename(tree.path("hidden"), tree.path("rw/file")).unwrap();
        assert_eq!(open(&mut kernel, 0, O_PATH), Err(Errno::NOENT));
    }
}
