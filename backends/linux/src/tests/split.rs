//! A worker that has split from a server reaches neither the other users' files nor that server,
//! and a server cannot give a worker more than it has.

use std::fs;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use clathra_protocol::monitor::{KICK, NetworkRequest, Notice, Request, SplitStep};
use libc::{AT_FDCWD, O_RDONLY};
use libos_base::abi::Errno;
use libos_base::abi::net::{Family, Transport};
use libos_base::pal::{Outcome, Purpose, Report, SocketPlan};
use libos_base::policy::network::Network;
use libos_base::policy::{Grant, HostAccess, Mount, Policy, Source, Subset};

use super::files::try_changes;
use super::processes::status;
use super::test_kernel::{TestKernel, host, launchers, mount};
use super::{PROC, RW, Tree, launchers_with_namespaces, refusal_in_proc};

/// The users `ann` and `bob` are in `rw`.
fn tree() -> Tree {
    let tree = Tree::new();
    for user in ["ann", "bob"] {
        fs::create_dir(tree.path("rw").join(user)).unwrap();
        fs::write(tree.path("rw").join(user).join("file"), user).unwrap();
    }
    fs::write(tree.path("rw/ann/spare"), "").unwrap();
    tree
}

fn grant(tree: &Tree, name: &str, writable: bool) -> Grant {
    Grant { path: tree.path(name).as_os_str().as_bytes().into(), writable }
}

fn ann(tree: &Tree) -> Subset {
    let grants = vec![grant(tree, "ro", false), grant(tree, "rw/ann", true)];
    Subset { grants, ..Subset::default() }
}

fn policy(mounts: &[Mount]) -> Policy {
    Policy { mounts: mounts.into(), ..Policy::default() }
}

#[test]
fn a_worker_reaches_no_other_user() {
    for launcher in launchers() {
        let tree = tree();
        symlink("../bob", tree.path("rw/ann/to-bob")).unwrap();
        symlink(tree.path("rw/bob"), tree.path("rw/ann/absolute-bob")).unwrap();
        let (mut server, control) = TestKernel::movable(launcher, policy(&tree.mounts()));
        let mut worker = server.split(ann(&tree), &control).unwrap();
        let own = worker.root(RW);
        let relative = ["../bob", "to-bob", "absolute-bob", ".."].map(|path| (own, path.into()));
        for (at, path) in relative.into_iter().chain([(AT_FDCWD, tree.path("rw/bob"))]) {
            assert!(worker.open(at, path.join("file"), O_RDONLY).is_err(), "{path:?}");
            assert_eq!(try_changes(&mut worker, at, path.clone()), [false; _], "{path:?}");
        }
        assert_eq!(try_changes(&mut worker, own, ".".into()), [true; _]);
        assert!(server.open(server.root(RW), "bob/file", O_RDONLY).is_ok());
    }
}

#[test]
fn a_worker_neither_signals_nor_reads_its_server() {
    for launcher in launchers() {
        let tree = tree();
        // Of the grants, which sort by their guest paths, this comes last.
        let proc = Mount { path: b"/~".into(), ..mount("/proc".as_ref(), HostAccess::ReadOnly) };
        let [read_only, writable] = tree.mounts();
        let (mut server, control) =
            TestKernel::movable(launcher, policy(&[read_only, writable, proc]));
        let mut subset = ann(&tree);
        subset.grants.push(Grant { path: b"/~".into(), writable: false });
        let mut worker = server.split(subset, &control).unwrap();
        let (pid, kick) = (server.pid.as_raw_pid(), KICK as i32);
        assert!(host!(worker, SYS_tgkill(pid, pid, kick)).is_err());
        assert_eq!(host!(worker, SYS_kill(pid, kick)), Err(Errno::NOSYS));
        assert_eq!(
            host!(worker, SYS_ptrace(libc::PTRACE_SEIZE as i32, pid, 0, 0)),
            Err(Errno::NOSYS)
        );
        assert_eq!(host!(worker, SYS_process_vm_readv(pid)), Err(Errno::NOSYS));
        worker.notify(&Notice::Signal { pid, tid: pid, signal: libc::SIGKILL });
        for secret in ["mem", "maps", "root/.", "fdinfo/0"] {
            fs::File::open(format!("/proc/{pid}/{secret}")).unwrap();
            let opened = worker.open(worker.root(PROC), format!("{pid}/{secret}"), O_RDONLY);
            assert_eq!(opened, Err(refusal_in_proc(launcher, secret)), "{secret}");
        }
        let proc = worker.root(PROC);
        let length = host!(worker, SYS_readlinkat(proc, "self", &[0; 16][..], 16)).unwrap();
        let own = String::from_utf8_lossy(&worker.data["self\0".len()..][..length as usize]);
        assert!(worker.open(proc, format!("{own}/mem"), O_RDONLY).is_ok());
        worker.ask(Request::SwapSpace, worker.root(RW)).unwrap();
        assert!(status(server.pid, "State").is_some_and(|state| !state.starts_with('Z')));
    }
}

#[test]
fn a_worker_has_only_the_addresses_that_it_was_left() {
    for launcher in launchers() {
        let peers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = peers.each_ref().map(|peer| peer.local_addr().unwrap());
        let rules = |count| Network {
            listen: Vec::new(),
            connect: addresses[..count].iter().map(|&it| it.into()).collect(),
        };
        let (mut server, control) =
            TestKernel::movable(launcher, Policy { network: rules(2), ..Policy::default() });
        let mut worker =
            server.split(Subset { network: rules(1), ..Subset::default() }, &control).unwrap();
        let reach = |kernel: &mut TestKernel| {
            addresses.map(|peer| {
                let (family, transport, purpose) =
                    (Family::IPV4, Transport::Tcp, Purpose::Connect(peer));
                let plan =
                    SocketPlan { family, transport, options: Vec::new(), local: None, purpose };
                kernel.ask(Request::Network(NetworkRequest::Open(plan)), 2).is_ok()
            })
        };
        assert_eq!([reach(&mut server), reach(&mut worker)], [[true, true], [true, false]]);
    }
}

#[test]
fn a_server_that_has_been_taken_over_cannot_widen_its_policy() {
    for launcher in launchers() {
        let tree = tree();
        symlink("../hidden", tree.path("rw/link")).unwrap();
        let (mut server, control) = TestKernel::movable(launcher, policy(&tree.mounts()));
        let mut ask = |grant| {
            server.split(Subset { grants: vec![grant], ..Subset::default() }, &control).err()
        };
        assert_eq!(ask(grant(&tree, "ro", true)), Some(Errno::ACCES));
        assert_eq!(ask(grant(&tree, "hidden", false)), Some(Errno::ACCES));
        assert_eq!(ask(grant(&tree, "rw/../hidden", false)), Some(Errno::INVAL));

        let network = Network { listen: Vec::new(), connect: vec!["127.0.0.1:*".parse().unwrap()] };
        assert_eq!(
            server.split(Subset { network, ..Subset::default() }, &control).err(),
            Some(Errno::ACCES)
        );
        // A link is found when the sandbox is made, so that failure is reported later.
        let subset = Subset { grants: vec![grant(&tree, "rw/link", false)], ..Subset::default() };
        let image = host!(server, SYS_memfd_create("image", 0)).unwrap();
        let (_, reports) = server.ask(Request::Split(SplitStep::Launch(subset)), image).unwrap();
        let report: Report =
            postcard::from_bytes(&server.read_stream(reports.unwrap()).unwrap()).unwrap();
        assert!(
            matches!(report, Report::Ended(Outcome::NotRestored(it)) if it.error == Some(Errno::LOOP))
        );
    }
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn a_covered_directory_cannot_be_moved_from_under_its_cover() {
    for launcher in launchers_with_namespaces() {
        let tree = tree();
        fs::create_dir_all(tree.path("rw/ann/deep/secret")).unwrap();
        let path = tree.path("rw/ann/deep/secret").as_os_str().as_bytes().into();
        let [read_only, writable] = tree.mounts();
        let mounts = [read_only, writable, Mount { path, source: Source::Tmpfs { mode: 0 } }];
        let mut kernel = TestKernel::start(launcher, &mounts);
        let top = kernel.root(RW);
        let mut rename = |from: &str, to: &str| host!(kernel, SYS_renameat2(top, from, top, to, 0));
        assert_eq!([rename("ann", "x"), rename("ann/deep", "x")], [Err(Errno::BUSY); 2]);
        assert_eq!([rename("bob", "x"), rename("ann/file", "y")], [Ok(0); 2]);
        let hidden = kernel.open(top, "../1-pinned/ann", O_RDONLY);
        assert!(hidden.is_err());
    }
}
