//! What the monitor does, and refuses to do, for a sandbox.

use std::io::{Read, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, thread};

use libc::{AT_FDCWD, O_NOFOLLOW, O_PATH, O_RDONLY, O_WRONLY};
use libos_core::abi::fs::{Change, NewTime};
use libos_core::abi::signal::Signal;
use libos_core::abi::time::Timespec;
use libos_core::abi::{Errno, Result};
use libos_core::pal::{Order, Outcome, Report};
use libos_core::policy::{Config, HostAccess};
use native_pal::protocol::{Answer, CALLS, Call, EVENTS, Notice, Request, Special, Statistics};
use rustix::event::{PollFd, PollFlags, poll};

use super::puppet::{Barrage, Puppet, describe, host, launchers};
use super::{PATIENCE, RO, RW, Tree};
use crate::launch::{Occupant, Streams};
use crate::monitor::Caller;
use crate::view::View;

fn change(puppet: &mut Puppet, file: i32, change: Change) -> Result {
    puppet.ask(Request::Change(change), file).map(drop)
}

fn create(puppet: &mut Puppet, directory: i32, name: &str, entry: Special) -> Result {
    puppet.ask(Request::Create { name: name.into(), entry }, directory).map(drop)
}

#[test]
fn metadata_changes_only_in_a_writable_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut puppet = Puppet::start(launcher, &tree.mounts());
        let candidates = [
            puppet.open(puppet.root(RO), "file", O_RDONLY),
            puppet.open(AT_FDCWD, tree.path("hidden/file"), O_PATH),
            puppet.open(puppet.root(RW), "..", O_PATH),
            Ok(1),
        ];
        for file in candidates.into_iter().flatten() {
            assert_eq!(change(&mut puppet, file, Change::Mode(0o700)), Err(Errno::PERM));
        }
        let file = puppet.open(puppet.root(RW), "file", O_PATH).unwrap();
        change(&mut puppet, file, Change::Mode(0o700)).unwrap();
        let modes = ["ro/file", "hidden/file", "rw/file"].map(|name| tree.mode(name));
        assert_eq!(modes, [0o644, 0o644, 0o700]);
    }
}

#[test]
fn only_what_is_in_the_view_is_watched() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut puppet = Puppet::start(launcher, &tree.mounts());
        let instance = puppet.ask(Request::InotifyInit, 0).unwrap().1.unwrap();
        let outside =
            ["hidden", "hidden/file"].map(|it| puppet.open(AT_FDCWD, tree.path(it), O_PATH));
        let inside = puppet.root(RO);
        let mut watch = |file| {
            let request = Request::InotifyAddWatch { mask: libc::IN_ALL_EVENTS };
            puppet.ask_about(request, &[instance, file]).map(drop)
        };
        for file in outside.into_iter().flatten() {
            assert_eq!(watch(file), Err(Errno::ACCES));
        }
        assert_eq!(watch(inside), Ok(()));
        fs::write(tree.path("ro/new"), "").unwrap();
        assert_eq!(puppet.read_stream(instance).unwrap()[16..20], *b"new\0");
    }
}

#[test]
fn a_file_mount_and_an_unlinked_file_can_be_changed() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mounts = ["hidden/file", "rw"].map(|name| tree.mount(name, HostAccess::ReadWrite));
        let mut puppet = Puppet::start(launcher, &mounts);
        let (holder, root) = (puppet.root(0), puppet.root(1));
        let name = String::from_utf8(puppet.boot().roots[0].file.clone().unwrap()).unwrap();
        let alone = puppet.open(holder, name, O_PATH).unwrap();
        let unlinked = puppet.open(root, "file", O_WRONLY).unwrap();
        host!(puppet, SYS_unlinkat(root, "file", 0)).unwrap();

        assert_eq!(change(&mut puppet, alone, Change::Mode(0o600)), Ok(()));
        assert_eq!(change(&mut puppet, unlinked, Change::Mode(0o600)), Ok(()));
        assert_eq!(change(&mut puppet, holder, Change::Mode(0o700)), Err(Errno::PERM));
    }
}

#[test]
fn a_change_gives_no_privilege() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut puppet = Puppet::start(launcher, &tree.mounts());
        let (root, caller) = (puppet.root(RW), puppet.boot().caller);
        let file = puppet.open(root, "file", O_PATH).unwrap();

        change(&mut puppet, file, Change::Mode(0o6755)).unwrap();
        change(&mut puppet, root, Change::Mode(0o2755)).unwrap();
        assert_eq!([tree.mode("rw/file"), tree.mode("rw")], [0o755, 0o2755]);

        let owner = |uid, gid| Change::Owner { uid: Some(uid), gid: Some(gid) };
        assert_eq!(change(&mut puppet, file, owner(caller.uid, caller.gid)), Ok(()));
        assert_eq!(change(&mut puppet, file, owner(u32::MAX, u32::MAX)), Ok(()));
        assert!(change(&mut puppet, file, owner(54321, caller.gid)).is_err());
    }
}

#[test]
fn a_change_does_not_follow_a_link() {
    for launcher in launchers() {
        let tree = Tree::new();
        std::os::unix::fs::symlink(tree.path("hidden/file"), tree.path("rw/link")).unwrap();
        let mut puppet = Puppet::start(launcher, &tree.mounts());
        let link = puppet.open(puppet.root(RW), "link", O_PATH | O_NOFOLLOW).unwrap();
        let times = |nanos| Change::Times {
            accessed: NewTime::Keep,
            modified: NewTime::At(Timespec { seconds: 1000, nanos }),
        };

        assert_eq!(change(&mut puppet, link, Change::Mode(0)), Err(Errno::OPNOTSUPP));
        assert_eq!(change(&mut puppet, link, times(libc::UTIME_NOW)), Err(Errno::INVAL));
        change(&mut puppet, link, times(0)).unwrap();
        assert_eq!(fs::symlink_metadata(tree.path("rw/link")).unwrap().mtime(), 1000);
        assert_ne!(fs::metadata(tree.path("hidden/file")).unwrap().mtime(), 1000);
    }
}

#[test]
fn special_entries_are_made_only_in_a_writable_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut puppet = Puppet::start(launcher, &tree.mounts());
        let (read_only, root) = (puppet.root(RO), puppet.root(RW));
        let fifo = || Special::Fifo { mode: 0o666 };

        create(&mut puppet, root, "fifo", fifo()).unwrap();
        create(&mut puppet, root, "socket", Special::Socket { mode: 0o600 }).unwrap();
        create(&mut puppet, root, "link", Special::Symlink { target: "file".into() }).unwrap();
        assert!(fs::metadata(tree.path("rw/fifo")).unwrap().file_type().is_fifo());
        assert!(fs::metadata(tree.path("rw/socket")).unwrap().file_type().is_socket());
        assert_eq!(tree.mode("rw/fifo"), 0o666);
        assert_eq!(fs::read(tree.path("rw/link")).unwrap(), b"rw");
        for name in ["fifo", "socket", "link"] {
            host!(puppet, SYS_renameat2(root, name, root, "moved", 0)).unwrap();
        }

        assert_eq!(create(&mut puppet, read_only, "fifo", fifo()), Err(Errno::PERM));
        assert_eq!(create(&mut puppet, root, "../hidden/fifo", fifo()), Err(Errno::INVAL));
        assert_eq!(create(&mut puppet, root, "nul\0", fifo()), Err(Errno::INVAL));
        assert_eq!(create(&mut puppet, root, "..", fifo()), Err(Errno::EXIST));
    }
}

#[test]
fn a_file_system_is_described() {
    let tree = Tree::new();
    let mut puppet = Puppet::start(launchers()[0], &tree.mounts());
    let native = rustix::fs::statfs(tree.path("ro")).unwrap();
    let (answer, _) = puppet.ask(Request::FileSystem, puppet.root(RO)).unwrap();
    let Answer::FileSystem(status) = answer else { panic!("{answer:?}") };
    assert_eq!((status.magic, status.blocks), (native.f_type as u64, native.f_blocks));
}

#[test]
fn reports_arrive_in_order() {
    let mut puppet = Puppet::start(launchers()[0], &[]);
    puppet.notify(&Notice::Report(Report::Trace("line".into())));
    puppet.notify(&Notice::Statistics(Statistics { syscalls: 3, ..Statistics::default() }));
    puppet.notify(&Notice::Report(Report::Ended(Outcome::Exited(7))));

    let (finished, reports) = puppet.finish();
    assert_eq!((finished.outcome, finished.statistics.syscalls), (Outcome::Exited(7), 3));
    assert!(matches!(&reports[..], [Report::Trace(line)] if line == "line"));
}

#[test]
fn a_silent_exit_is_a_failure() {
    let mut puppet = Puppet::start(launchers()[0], &[]);
    assert_eq!(host!(puppet, SYS_exit(9)), Err(Errno::PIPE));
    assert!(matches!(puppet.finish().0.outcome, Outcome::Failed(why) if why.contains("status 9")));
}

#[test]
fn a_shut_channel_ends_the_sandbox() {
    let mut puppet = Puppet::unfiltered(launchers()[0], &[], None).unwrap();
    let _ = host!(puppet, SYS_shutdown(CALLS as i32, libc::SHUT_WR));
    assert!(matches!(puppet.finish().0.outcome, Outcome::Failed(_)));
}

#[test]
fn signals_become_orders() {
    let caller = Caller::attach().unwrap();
    for signal in [libc::SIGTERM, libc::SIGWINCH] {
        // SAFETY: the signal goes to this thread, which has blocked it.
        unsafe { libc::raise(signal) };
    }
    let orders: Vec<_> = caller.orders().collect();
    assert!(matches!(orders[..], [Order::Signal(Signal::TERM), Order::Signal(Signal::WINCH)]));
}

#[test]
fn a_malformed_message_ends_the_sandbox() {
    for channel in [EVENTS, CALLS] {
        let mut puppet = Puppet::start(launchers()[0], &[]);
        let _ = puppet.write(channel, &[0xff; 100]);
        let outcome = puppet.finish().0.outcome;
        assert!(matches!(outcome, Outcome::Failed(why) if why.contains("malformed")));
    }
}

#[test]
fn unread_replies_and_wild_kicks_do_not_stall_the_monitor() {
    let mut puppet = Puppet::start(launchers()[0], &[]);
    let call = postcard::to_allocvec(&Call { id: 0, request: Request::FileSystem }).unwrap();
    for _ in 0..2000 {
        puppet.write(CALLS, &call).unwrap();
    }
    // 2 is a kernel thread, unless this is a container.
    for pid in [i32::MIN, -1, 0, 2, i32::MAX] {
        puppet.notify(&Notice::Kick { pid, tid: i32::MAX });
    }
    puppet.notify(&Notice::Report(Report::Ended(Outcome::Exited(0))));
    assert_eq!(puppet.finish().0.outcome, Outcome::Exited(0));
}

#[test]
fn random_messages_do_the_monitor_no_harm() {
    let (mut random, mut barrage) = (fastrand::Rng::with_seed(1), Barrage::default());
    for _ in 0..5000 {
        let mut input = vec![random.u8(..0xf1), random.u8(..)];
        // Most tags and lengths are small.
        input
            .extend((0..random.u8(..40)).map(|_| random.u8(..) >> [0, 5, 6, 7][random.usize(..4)]));
        barrage.fire(&input);
    }
}

#[test]
fn the_monitor_kicks_for_a_sandbox_that_may_not_signal() {
    for launcher in launchers().into_iter().filter(|launcher| !launcher.namespaces) {
        let mut puppet = Puppet::unfiltered(launcher, &[], None).unwrap();
        let pid = puppet.call(libc::SYS_getpid, &[]).unwrap();
        let kick = (1_u64 << (libc::SIGURG - 1)).to_ne_bytes();
        host!(puppet, SYS_rt_sigprocmask(libc::SIG_BLOCK, &kick[..], 0, 8)).unwrap();

        puppet.notify(&Notice::Kick { pid, tid: pid });
        let patience = [PATIENCE.tv_sec, 0].map(i64::to_ne_bytes).concat();
        let taken = host!(puppet, SYS_rt_sigtimedwait(&kick[..], 0, &patience[..], 8));
        assert_eq!(taken, Ok(libc::SIGURG));
    }
}

/// All that a killed monitor does is to end its thread and close its descriptors.
#[test]
fn every_picoprocess_dies_with_the_monitor() {
    for launcher in launchers() {
        let ((input, mut commands), (mut results, output)) = (pipe().unwrap(), pipe().unwrap());
        let streams = Streams::new([Some(input.as_fd()), Some(output.as_fd()), None]).unwrap();
        drop(output);
        let launch_and_fork = || {
            let config = Config::default();
            let view = View::open(&config.policy).unwrap();
            let running =
                launcher.launch(Occupant::Image, &config, &view, streams, &mut |_| Ok(()));
            let mut fork = describe(libc::SYS_fork, &[]);
            commands.write_all(&fork).unwrap();
            results.read_exact(&mut fork).unwrap();
            running.unwrap()
        };
        let running = thread::scope(|scope| scope.spawn(launch_and_fork).join().unwrap());
        drop(running.lifeline);
        assert_eq!(poll(&mut [PollFd::new(&results, PollFlags::HUP)], Some(&PATIENCE)), Ok(1));
    }
}
