//! What the monitor does, and refuses to do, for a sandbox.

use std::io::{Read, Write, pipe};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, thread};

use clathra_protocol::monitor::{CALLS, Call, EVENTS, Notice, Request, Special, Statistics};
use libc::{AT_FDCWD, O_NOFOLLOW, O_PATH, O_RDONLY, O_WRONLY};
use libos_base::abi::fs::{Change, NewTime};
use libos_base::abi::signal::Signal;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Command, Outcome, Report};
use libos_base::policy::{Config, HostAccess};
use rustix::event::{PollFd, PollFlags, poll};

use super::test_kernel::{FuzzDriver, TestKernel, describe, host, launchers};
use super::{RO, RW, TIMEOUT, Tree};
use crate::launch::{LaunchMode, Streams};
use crate::monitor::Caller;
use crate::view::View;

fn change(kernel: &mut TestKernel, file: i32, change: Change) -> Result {
    kernel.ask(Request::Change(change), file).map(drop)
}

fn create(kernel: &mut TestKernel, directory: i32, name: &str, entry: Special) -> Result {
    kernel.ask(Request::Create { name: name.into(), entry }, directory).map(drop)
}

#[test]
fn metadata_changes_only_in_a_writable_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let candidates = [
            kernel.open(kernel.root(RO), "file", O_RDONLY),
            kernel.open(AT_FDCWD, tree.path("hidden/file"), O_PATH),
            kernel.open(kernel.root(RW), "..", O_PATH),
            Ok(1),
        ];
        for file in candidates.into_iter().flatten() {
            assert_eq!(change(&mut kernel, file, Change::Mode(0o700)), Err(Errno::PERM));
        }
        let file = kernel.open(kernel.root(RW), "file", O_PATH).unwrap();
        change(&mut kernel, file, Change::Mode(0o700)).unwrap();
        let modes = ["ro/file", "hidden/file", "rw/file"].map(|name| tree.mode(name));
        assert_eq!(modes, [0o644, 0o644, 0o700]);
    }
}

#[test]
fn only_what_is_in_the_view_is_watched() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let instance = kernel.ask(Request::InotifyInit, 0).unwrap().1.unwrap();
        let outside =
            ["hidden", "hidden/file"].map(|it| kernel.open(AT_FDCWD, tree.path(it), O_PATH));
        let inside = kernel.root(RO);
        let mut watch = |file| {
            let request = Request::InotifyAddWatch { mask: libc::IN_ALL_EVENTS };
            kernel.ask_about(request, &[instance, file]).map(drop)
        };
        for file in outside.into_iter().flatten() {
            assert_eq!(watch(file), Err(Errno::ACCES));
        }
        assert_eq!(watch(inside), Ok(()));
        fs::write(tree.path("ro/new"), "").unwrap();
        assert_eq!(kernel.read_stream(instance).unwrap()[16..20], *b"new\0");
    }
}

#[test]
fn a_file_mount_and_an_unlinked_file_can_be_changed() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mounts = ["hidden/file", "rw"].map(|name| tree.mount(name, HostAccess::ReadWrite));
        let mut kernel = TestKernel::start(launcher, &mounts);
        let (holder, root) = (kernel.root(0), kernel.root(1));
        let name = String::from_utf8(kernel.boot().roots[0].file.clone().unwrap()).unwrap();
        let alone = kernel.open(holder, name, O_PATH).unwrap();
        let unlinked = kernel.open(root, "file", O_WRONLY).unwrap();
        host!(kernel, SYS_unlinkat(root, "file", 0)).unwrap();

        assert_eq!(change(&mut kernel, alone, Change::Mode(0o600)), Ok(()));
        assert_eq!(change(&mut kernel, unlinked, Change::Mode(0o600)), Ok(()));
        assert_eq!(change(&mut kernel, holder, Change::Mode(0o700)), Err(Errno::PERM));
    }
}

#[test]
fn a_change_gives_no_privilege() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let (root, caller) = (kernel.root(RW), kernel.boot().caller);
        let file = kernel.open(root, "file", O_PATH).unwrap();

        change(&mut kernel, file, Change::Mode(0o6755)).unwrap();
        change(&mut kernel, root, Change::Mode(0o2755)).unwrap();
        assert_eq!([tree.mode("rw/file"), tree.mode("rw")], [0o755, 0o2755]);

        let owner = |uid, gid| Change::Owner { uid: Some(uid), gid: Some(gid) };
        assert_eq!(change(&mut kernel, file, owner(caller.uid, caller.gid)), Ok(()));
        assert_eq!(change(&mut kernel, file, owner(u32::MAX, u32::MAX)), Ok(()));
        assert!(change(&mut kernel, file, owner(54321, caller.gid)).is_err());
    }
}

#[test]
fn a_change_does_not_follow_a_link() {
    for launcher in launchers() {
        let tree = Tree::new();
        std::os::unix::fs::symlink(tree.path("hidden/file"), tree.path("rw/link")).unwrap();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let link = kernel.open(kernel.root(RW), "link", O_PATH | O_NOFOLLOW).unwrap();
        let times = |nanos| Change::Times {
            accessed: NewTime::Keep,
            modified: NewTime::At(Timespec { seconds: 1000, nanos }),
        };

        assert_eq!(change(&mut kernel, link, Change::Mode(0)), Err(Errno::OPNOTSUPP));
        assert_eq!(change(&mut kernel, link, times(libc::UTIME_NOW)), Err(Errno::INVAL));
        change(&mut kernel, link, times(0)).unwrap();
        assert_eq!(fs::symlink_metadata(tree.path("rw/link")).unwrap().mtime(), 1000);
        assert_ne!(fs::metadata(tree.path("hidden/file")).unwrap().mtime(), 1000);
    }
}

#[test]
fn special_entries_are_made_only_in_a_writable_mount() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let (read_only, root) = (kernel.root(RO), kernel.root(RW));
        let fifo = || Special::Fifo { mode: 0o666 };

        create(&mut kernel, root, "fifo", fifo()).unwrap();
        create(&mut kernel, root, "socket", Special::Socket { mode: 0o600 }).unwrap();
        assert!(fs::metadata(tree.path("rw/fifo")).unwrap().file_type().is_fifo());
        assert!(fs::metadata(tree.path("rw/socket")).unwrap().file_type().is_socket());
        assert_eq!(tree.mode("rw/fifo"), 0o666);
        for name in ["fifo", "socket"] {
            host!(kernel, SYS_renameat2(root, name, root, "moved", 0)).unwrap();
        }

        assert_eq!(create(&mut kernel, read_only, "fifo", fifo()), Err(Errno::PERM));
        assert_eq!(create(&mut kernel, root, "../hidden/fifo", fifo()), Err(Errno::INVAL));
        assert_eq!(create(&mut kernel, root, "nul\0", fifo()), Err(Errno::INVAL));
        assert_eq!(create(&mut kernel, root, "..", fifo()), Err(Errno::EXIST));
    }
}

#[test]
fn reports_arrive_in_order() {
    let mut kernel = TestKernel::start(launchers()[0], &[]);
    kernel.notify(&Notice::Report(Report::Trace("line".into())));
    kernel.notify(&Notice::Statistics(Statistics { syscalls: 3, ..Statistics::default() }));
    kernel.notify(&Notice::Report(Report::Ended(Outcome::Exited(7))));

    let (finished, reports) = kernel.finish();
    assert_eq!((finished.outcome, finished.statistics.syscalls), (Outcome::Exited(7), 3));
    assert!(matches!(&reports[..], [Report::Trace(line)] if line == "line"));
}

#[test]
fn a_silent_exit_is_a_failure() {
    let mut kernel = TestKernel::start(launchers()[0], &[]);
    assert_eq!(host!(kernel, SYS_exit(9)), Err(Errno::PIPE));
    assert!(matches!(kernel.finish().0.outcome, Outcome::Failed(why) if why.contains("status 9")));
}

#[test]
fn a_shut_channel_ends_the_sandbox() {
    let mut kernel = TestKernel::unfiltered(launchers()[0], &[], None).unwrap();
    let _ = host!(kernel, SYS_shutdown(CALLS as i32, libc::SHUT_WR));
    assert!(matches!(kernel.finish().0.outcome, Outcome::Failed(_)));
}

#[test]
fn signals_become_commands() {
    let caller = Caller::attach().unwrap();
    for signal in [libc::SIGTERM, libc::SIGWINCH] {
        // SAFETY: the signal goes to this thread, which has blocked it.
        unsafe { libc::raise(signal) };
    }
    let commands: Vec<_> = caller.commands().collect();
    assert!(matches!(
        commands[..],
        [Command::Signal(Signal::TERM), Command::Signal(Signal::WINCH)]
    ));
}

#[test]
fn a_malformed_message_ends_the_sandbox() {
    for channel in [EVENTS, CALLS] {
        let mut kernel = TestKernel::start(launchers()[0], &[]);
        let _ = kernel.write(channel, &[0xff; 100]);
        let outcome = kernel.finish().0.outcome;
        assert!(matches!(outcome, Outcome::Failed(why) if why.contains("malformed")));
    }
}

#[test]
fn unread_replies_and_wild_kicks_do_not_stall_the_monitor() {
    let mut kernel = TestKernel::start(launchers()[0], &[]);
    let call = postcard::to_allocvec(&Call { id: 0, request: Request::SwapSpace }).unwrap();
    for _ in 0..2000 {
        kernel.write(CALLS, &call).unwrap();
    }
    // 2 is a kernel thread, unless this is a container.
    for pid in [i32::MIN, -1, 0, 2, i32::MAX] {
        kernel.notify(&Notice::Kick { pid, tid: i32::MAX });
    }
    kernel.notify(&Notice::Report(Report::Ended(Outcome::Exited(0))));
    assert_eq!(kernel.finish().0.outcome, Outcome::Exited(0));
}

#[test]
fn random_messages_do_the_monitor_no_harm() {
    let (mut random, mut fuzz_driver) = (fastrand::Rng::with_seed(1), FuzzDriver::default());
    for _ in 0..5000 {
        let mut input = vec![random.u8(..0xf1), random.u8(..)];
        // Most tags and lengths are small.
        input
            .extend((0..random.u8(..40)).map(|_| random.u8(..) >> [0, 5, 6, 7][random.usize(..4)]));
        fuzz_driver.fire(&input);
    }
}

#[test]
fn the_monitor_kicks_for_a_sandbox_that_may_not_signal() {
    for launcher in launchers() {
        let mut kernel = TestKernel::unfiltered(launcher, &[], None).unwrap();
        // Only a sandbox without namespaces needs this, and there the host's PID is its own.
        let pid = kernel.pid.as_raw_pid();
        assert!(launcher.namespaces || kernel.call(libc::SYS_getpid, &[]) == Ok(pid));
        let kick = (1_u64 << (libc::SIGURG - 1)).to_ne_bytes();
        host!(kernel, SYS_rt_sigprocmask(libc::SIG_BLOCK, &kick[..], 0, 8)).unwrap();

        kernel.notify(&Notice::Kick { pid, tid: pid });
        let timeout = [TIMEOUT.tv_sec, 0].map(i64::to_ne_bytes).concat();
        let taken = host!(kernel, SYS_rt_sigtimedwait(&kick[..], 0, &timeout[..], 8));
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
                launcher.launch(LaunchMode::Image, &config, &view, streams, &mut |_| Ok(()));
            let mut fork = describe(libc::SYS_fork, &[]);
            commands.write_all(&fork).unwrap();
            results.read_exact(&mut fork).unwrap();
            running.unwrap()
        };
        let running = thread::scope(|scope| scope.spawn(launch_and_fork).join().unwrap());
        drop(running.death_signal);
        assert_eq!(poll(&mut [PollFd::new(&results, PollFlags::HUP)], Some(&TIMEOUT)), Ok(1));
    }
}
