//! The cache of compiled code. The compiler is a test kernel too, so a module here is a list of host
//! calls, and its code is their results.

use std::time::Duration;
use std::{fs, thread};

use clathra_protocol::monitor::{EVENTS, Notice, Request};
use host_os::xattr::SEAL;
use libc::{O_CREAT, O_PATH, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY};
use libos_base::abi::fs::Change;
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::engine::{CodeQuery, Role};
use libos_base::pal::{Outcome, Report};
use libos_base::policy::{HostAccess, Limits, Mount, Policy};

use super::test_kernel::{Argument, TestKernel, describe, describe_write, host, launchers, mount};
use super::{PROC, RO, RW, Tree};
use crate::launch::Launcher;

/// Each compilation of it gives other code, and ends with `status`.
fn write_module(tree: &Tree, comment: &str, status: u8) {
    let random = describe(
        libc::SYS_getrandom,
        &[(&[0; 16][..]).into(), 16.into(), 0.into(), comment.into()],
    );
    let ended = Notice::Report(Report::Ended(Outcome::Exited(status)));
    let end = describe_write(EVENTS, &postcard::to_allocvec(&ended).unwrap());
    fs::write(tree.path("ro/module"), [random, end].concat()).unwrap();
}

fn start(launcher: Launcher, tree: &Tree, mounts: &[Mount]) -> TestKernel {
    TestKernel::unfiltered(launcher, mounts, Some(&tree.path("hidden/cache"))).unwrap().filtered()
}

fn ask_for_code(kernel: &mut TestKernel, flags: i32) -> Result<i32> {
    let module = kernel.open(kernel.root(RO), "module", flags).unwrap();
    let query = CodeQuery { role: Role::Program, may_compile: true };
    Ok(kernel.ask(Request::CompiledCode(query), module)?.1.unwrap())
}

/// The code that a new sandbox gets.
fn code(launcher: Launcher, tree: &Tree) -> Result<Vec<u8>> {
    let mut kernel = start(launcher, tree, &tree.mounts());
    let code = ask_for_code(&mut kernel, O_RDONLY)?;
    kernel.read(code)
}

fn entries(tree: &Tree) -> Vec<String> {
    let entries = fs::read_dir(tree.path("hidden/cache")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn compiled_code_can_be_locked_and_described_but_not_changed() {
    for launcher in launchers() {
        let tree = Tree::new();
        write_module(&tree, "one", 0);
        let mut kernel = start(launcher, &tree, &tree.mounts());
        let code = ask_for_code(&mut kernel, O_RDONLY).unwrap();
        let [entry] = &entries(&tree)[..] else { panic!("there should be one entry") };
        super::files::check_descriptor_calls(
            &mut kernel,
            code,
            &tree.path("hidden/cache").join(entry),
        );
    }
}

#[test]
fn a_module_is_compiled_once_until_it_changes() {
    for launcher in launchers() {
        let tree = Tree::new();
        write_module(&tree, "one", 0);
        let first = code(launcher, &tree).unwrap();
        assert!(code(launcher, &tree).unwrap() == first);
        write_module(&tree, "two", 0);
        assert!(code(launcher, &tree).unwrap() != first);
        write_module(&tree, "one", 0);
        assert!(code(launcher, &tree).unwrap() == first);
    }
}

#[test]
fn a_noted_hash_does_not_outlast_a_change() {
    let (launcher, tree) = (launchers()[0], Tree::new());
    let has_note = || entries(&tree).iter().any(|name| name.ends_with(".hash"));
    write_module(&tree, "one", 0);
    let first = code(launcher, &tree).unwrap();

    thread::sleep(Duration::from_millis(2100));
    assert!(code(launcher, &tree).unwrap() == first);
    let on_tmpfs = rustix::fs::statfs(tree.path("ro")).unwrap().f_type == libc::TMPFS_MAGIC;
    assert_eq!(has_note(), !on_tmpfs);
    assert!(code(launcher, &tree).unwrap() == first);

    write_module(&tree, "two", 0);
    assert!(code(launcher, &tree).unwrap() != first);
}

#[test]
fn a_failed_compilation_leaves_nothing() {
    let tree = Tree::new();
    write_module(&tree, "", 1);
    assert_eq!(code(launchers()[0], &tree).err(), Some(Errno::NOEXEC));
    assert!(entries(&tree).is_empty());
}

#[test]
fn the_compiler_is_held_to_limits() {
    let (read_write, filled) = (3, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE);
    let fill = [0, 128 << 20, read_write, filled, -1].map(Into::into);
    let (fill, hang) = (describe(libc::SYS_mmap, &fill), describe(libc::SYS_ppoll, &[]));
    let tree = Tree::new();
    let compile = |module: &[u8], limits| {
        fs::write(tree.path("ro/module"), module).unwrap();
        let policy = Policy { mounts: tree.mounts().into(), limits, ..Policy::default() };
        let cache = Some(tree.path("hidden/cache"));
        let kernel = TestKernel::under(launchers()[0], policy, cache.as_deref()).unwrap();
        ask_for_code(&mut kernel.filtered(), O_RDONLY).map(drop)
    };
    let small = Limits { memory: Some(64 << 20), ..Limits::default() };
    assert_eq!(compile(&[&fill[..], &hang].concat(), small), Err(Errno::NOEXEC));

    write_module(&tree, "", 0);
    let honest = fs::read(tree.path("ro/module")).unwrap();
    let sparse = describe(libc::SYS_ftruncate, &[1.into(), Argument::Number(1 << 40)]);
    assert_eq!(compile(&[sparse, honest.clone()].concat(), small), Err(Errno::FBIG));
    assert_eq!(compile(&honest, small), Ok(()));
}

#[test]
fn code_cannot_be_changed_through_its_descriptor() {
    for launcher in launchers() {
        let tree = Tree::new();
        write_module(&tree, "", 0);
        let mut kernel = start(launcher, &tree, &tree.mounts_and_proc());
        let writable = kernel.root(RW);
        let code = ask_for_code(&mut kernel, O_RDONLY).unwrap();
        let ordinary = kernel.open(writable, "file", O_RDONLY).unwrap();

        for (file, allowed) in [(code, false), (ordinary, true)] {
            let reopens = allowed && !launcher.namespaces;
            let results = [
                kernel.reopen(file, O_RDWR),
                kernel.reopen(file, O_RDONLY | O_TRUNC),
                kernel.ask(Request::Change(Change::Mode(0o666)), file).map(|_| 0),
            ];
            assert_eq!(results.map(|result| result.is_ok()), [reopens, reopens, allowed]);
        }
        let (proc, link) = (kernel.root(PROC), format!("self/fd/{code}"));
        for flags in [0, libc::AT_SYMLINK_FOLLOW] {
            assert!(host!(kernel, SYS_linkat(proc, &link[..], writable, "new", flags)).is_err());
        }
        assert_eq!(kernel.write(code as u32, b"x"), Err(Errno::BADF));
        assert!(kernel.open(libc::AT_FDCWD, format!("/proc/self/fd/{code}"), O_WRONLY).is_err());
    }
}

#[test]
fn code_needs_a_readable_module() {
    let tree = Tree::new();
    write_module(&tree, "", 0);
    let mut kernel = start(launchers()[0], &tree, &tree.mounts());
    assert_eq!(ask_for_code(&mut kernel, O_PATH), Err(Errno::BADF));
}

#[test]
fn a_sandbox_whose_view_holds_the_cache_can_neither_read_nor_poison_it() {
    for launcher in launchers() {
        let tree = Tree::new();
        write_module(&tree, "", 0);
        let genuine = code(launcher, &tree).unwrap();
        let entry = format!("cache/{}", entries(&tree)[0]);
        let [read_only, _] = tree.mounts();
        let mounts = [read_only, mount(&tree.path("hidden"), HostAccess::ReadWrite)];
        let mut kernel = start(launcher, &tree, &mounts);
        let home = kernel.root(1);

        // Without namespaces the cache is off meanwhile, for other sandboxes too.
        assert_eq!(ask_for_code(&mut kernel, O_RDONLY).is_ok(), launcher.namespaces);
        assert_eq!(code(launcher, &tree).is_ok(), launcher.namespaces);
        assert_eq!(kernel.open(home, &entry, O_RDONLY), Err(Errno::NOENT));
        assert!(kernel.open(home, "file", O_RDWR).is_ok());

        let forgery = kernel.open(home, &entry, O_WRONLY | O_CREAT);
        assert_eq!(forgery.is_err(), launcher.namespaces);
        if let Ok(forgery) = forgery {
            kernel.write(forgery as u32, b"forged").unwrap();
            let (name, value) = (SEAL.into(), entry["cache/".len()..].into());
            let seal = Xattr::Set { name, value, must_be_new: false, must_exist: false };
            assert_eq!(kernel.ask(Request::Xattr(seal), forgery).err(), Some(Errno::PERM));
        }
        kernel.notify(&Notice::Report(Report::Ended(Outcome::Exited(0))));
        kernel.finish();
        assert_eq!(code(launcher, &tree).unwrap().len(), genuine.len());
    }
}

/// A sandbox that has a cache of its own, and a writable view of the tree's. Also the entry's path.
fn with_anothers_cache(launcher: Launcher, tree: &Tree) -> (TestKernel, String) {
    let mounts = [mount(&tree.path("hidden"), HostAccess::ReadWrite)];
    (TestKernel::start(launcher, &mounts), format!("cache/{}", entries(tree)[0]))
}

/// Makes an entry writable if the sandbox can, and returns whether it could.
fn unseal(kernel: &mut TestKernel, entry: &str) -> bool {
    let held = kernel.open(kernel.root(0), entry, O_PATH).unwrap();
    assert_eq!(kernel.ask(Request::Change(Change::Mode(0o600)), held).err(), Some(Errno::PERM));
    host!(kernel, SYS_fchmodat2(kernel.root(0), entry, 0o600, 0)).is_ok()
}

#[test]
fn an_entry_that_a_sandbox_has_made_writable_is_never_served_again() {
    for launcher in launchers() {
        let tree = Tree::new();
        write_module(&tree, "", 0);
        let genuine = code(launcher, &tree).unwrap();
        let (mut kernel, entry) = with_anothers_cache(launcher, &tree);
        let (root, is_unsealed) = (kernel.root(0), unseal(&mut kernel, &entry));
        let opened = kernel.open(root, &entry, O_WRONLY | O_TRUNC);
        assert_eq!(opened.is_ok(), is_unsealed);
        if let Ok(file) = opened {
            kernel.write(file as u32, b"forged").unwrap();
            host!(kernel, SYS_fchmodat2(root, &entry[..], 0o400, 0)).unwrap();
            assert_eq!(
                host!(kernel, SYS_fchmodat2(root, &entry[..], 0o1400, 0)),
                Err(Errno::NOSYS)
            );
            let reseal = kernel.ask(Request::Change(Change::Mode(0o1400)), file);
            assert_eq!(reseal.err(), Some(Errno::PERM));
            host!(kernel, SYS_close(file)).unwrap();
        }
        let served = code(launcher, &tree).unwrap();
        assert_eq!((served.len(), served == genuine), (genuine.len(), !is_unsealed));
    }
}
