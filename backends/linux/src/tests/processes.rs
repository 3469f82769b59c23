//! A sandbox reaches no process but its own, and none of its own leaves it.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, mem, ptr};

use clathra_protocol::monitor::{KICK, Notice};
use libc::{CLONE_FILES, CLONE_PARENT_SETTID, O_RDONLY, SIGCHLD};
use libos_base::abi::Errno;
use libos_base::pal::{Outcome, Report};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::test_kernel::{TestKernel, host, launchers};
use super::{PROC, TIMEOUT, Tree, refusal_in_proc};
use crate::launch::Launcher;

/// The flags with which picoprocess 0 makes another.
const PICOPROCESS: i32 = CLONE_FILES | CLONE_PARENT_SETTID | SIGCHLD;

/// A line of `/proc/PID/status`.
pub fn status(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(":\t")?.into()))
}

/// Runs `attack` on a host process and on another sandbox. Each leaves a [`KICK`] pending, which
/// is how the end of this function can tell that none has come.
fn with_victims(launcher: Launcher, attack: impl Fn(Pid)) {
    let block_kicks = || {
        // SAFETY: all zeros is the empty set.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, KICK as i32);
            libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        }
        Ok(())
    };
    let mut command = Command::new("cat");
    // SAFETY: the closure only makes a system call.
    let mut bystander =
        unsafe { command.stdin(Stdio::piped()).pre_exec(block_kicks) }.spawn().unwrap();
    let mut neighbour = TestKernel::unfiltered(launcher, &[], None).unwrap();
    let kicks = (1_u64 << (KICK - 1)).to_ne_bytes();
    host!(neighbour, SYS_rt_sigprocmask(libc::SIG_BLOCK, &kicks[..], 0, 8)).unwrap();

    for victim in [Pid::from_child(&bystander), neighbour.pid] {
        let is_kicked = || status(victim, "SigPnd").unwrap().contains(|digit| digit != '0');
        attack(victim);
        assert!(!is_kicked());
        // SAFETY: the call takes no pointer, and the victim is this test's own child.
        unsafe { libc::syscall(libc::SYS_tgkill, victim.as_raw_pid(), victim.as_raw_pid(), KICK) };
        assert!(is_kicked());
    }
    bystander.wait().unwrap();
}

#[test]
fn no_signal_reaches_another_process() {
    for launcher in launchers() {
        with_victims(launcher, |victim| {
            let (pid, kick) = (victim.as_raw_pid(), KICK as i32);
            let mut kernel = TestKernel::unfiltered(launcher, &[], None).unwrap();
            let own = kernel.call(libc::SYS_getpid, &[]).unwrap();
            let mut kernel = kernel.filtered();

            assert_eq!(host!(kernel, SYS_tgkill(own, own, kick)).is_ok(), kernel.boot().may_signal);
            assert_eq!(host!(kernel, SYS_tgkill(own, own, 0)), Err(Errno::NOSYS));
            assert!(host!(kernel, SYS_tgkill(pid, pid, kick)).is_err());
            assert!(host!(kernel, SYS_tgkill(own, pid, kick)).is_err());
            assert_eq!(host!(kernel, SYS_kill(pid, kick)), Err(Errno::NOSYS));
            assert_eq!(host!(kernel, SYS_fcntl(0, libc::F_SETOWN, pid)), Err(Errno::NOSYS));
            kernel.notify(&Notice::Kick { pid, tid: pid });
            kernel.notify(&Notice::Kick { pid: kernel.pid.as_raw_pid(), tid: pid });
            kernel.notify(&Notice::Report(Report::Ended(Outcome::Exited(0))));
            kernel.finish();
        });
    }
}

#[test]
fn no_other_process_is_traced_or_read() {
    for launcher in launchers() {
        with_victims(launcher, |victim| {
            let (tree, pid) = (Tree::new(), victim.as_raw_pid());
            let mut kernel =
                TestKernel::unfiltered(launcher, &tree.mounts_and_proc(), None).unwrap();
            let seize = libc::PTRACE_SEIZE as i32;
            // The namespaces and Landlock refuse this even before the filter does.
            assert!(host!(kernel, SYS_ptrace(seize, pid, 0, 0)).is_err());
            let mut kernel = kernel.filtered();
            assert_eq!(host!(kernel, SYS_ptrace(seize, pid, 0, 0)), Err(Errno::NOSYS));
            assert_eq!(host!(kernel, SYS_process_vm_readv(pid)), Err(Errno::NOSYS));
            assert_eq!(host!(kernel, SYS_pidfd_open(pid, 0)), Err(Errno::NOSYS));

            for secret in ["mem", "environ", "maps", "root/.", "fdinfo/0"] {
                fs::File::open(format!("/proc/{victim}/{secret}")).unwrap();
                let opened = kernel.open(kernel.root(PROC), format!("{victim}/{secret}"), O_RDONLY);
                assert_eq!(opened, Err(refusal_in_proc(launcher, secret)), "{secret}");
            }
            let own = format!("{}/mem", kernel.pid);
            assert!(kernel.open(kernel.root(PROC), own, O_RDONLY).is_ok());
        });
    }
}

/// Has the test kernel make a picoprocess. From then on either of them may take its calls.
fn clone(kernel: &mut TestKernel) -> Pid {
    host!(kernel, SYS_clone(PICOPROCESS, 0, "room")).unwrap();
    let parent = kernel.pid.to_string();
    let numbers = fs::read_dir("/proc").unwrap().flatten();
    numbers
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .find(|&pid| status(pid, "PPid").is_some_and(|it| it == parent))
        .unwrap()
}

#[test]
fn every_new_process_is_under_the_filter() {
    for launcher in launchers() {
        let filters = |mut kernel| {
            let count = status(clone(&mut kernel), "Seccomp_filters").unwrap();
            count.parse::<u32>().unwrap()
        };
        let without = filters(TestKernel::unfiltered(launcher, &[], None).unwrap());
        assert_eq!(filters(TestKernel::start(launcher, &[])), without + 1);
    }
}

#[test]
fn no_program_is_executed_and_no_process_leaves_the_group() {
    let others = [libc::CLONE_NEWUSER, libc::CLONE_UNTRACED, libc::CLONE_VM];
    for launcher in launchers() {
        // Each fails in its own way if it gets as far as the host.
        let attempts = |kernel: &mut TestKernel| {
            let mut results = vec![
                host!(kernel, SYS_execve("", 0, 0)),
                host!(kernel, SYS_execveat(-1, "", 0, 0, 0)),
                host!(kernel, SYS_seccomp(-1)),
                host!(kernel, SYS_unshare(-1)),
                host!(kernel, SYS_setns(-1)),
                host!(kernel, SYS_setpgid(-1, -1)),
                kernel.call(libc::SYS_setsid, &[]),
                host!(kernel, SYS_prctl(libc::PR_SET_PDEATHSIG, -1)),
            ];
            let invalid = PICOPROCESS | libc::CLONE_THREAD;
            results.extend(others.map(|flag| host!(kernel, SYS_clone(invalid | flag))));
            results
        };
        let mut kernel = TestKernel::unfiltered(launcher, &[], None).unwrap();
        assert!(!attempts(&mut kernel).contains(&Err(Errno::NOSYS)));
        let mut kernel = kernel.filtered();
        assert!(attempts(&mut kernel).iter().all(|result| *result == Err(Errno::NOSYS)));
        for flag in others {
            assert_eq!(host!(kernel, SYS_clone(PICOPROCESS | flag)), Err(Errno::NOSYS));
        }
    }
}

#[test]
fn no_process_outlives_the_sandbox() {
    let ends_within = |process: &OwnedFd, limit| {
        poll(&mut [PollFd::new(process, PollFlags::IN)], Some(limit)) == Ok(1)
    };
    for launcher in launchers() {
        let mut kernel = TestKernel::start(launcher, &[]);
        let child = pidfd_open(clone(&mut kernel), PidfdFlags::empty()).unwrap();
        assert!(!ends_within(&child, &const { Timespec { tv_sec: 0, tv_nsec: 0 } }));
        kernel.notify(&Notice::Report(Report::Ended(Outcome::Exited(0))));
        // The control socket stays open, so the child has no reason of its own to end.
        assert!(ends_within(&child, &TIMEOUT));
    }
}

#[test]
fn the_other_entries_are_closed() {
    let (x32, getpid_32) = (0x4000_0000, 20);
    for launcher in launchers() {
        let mut kernel = TestKernel::start(launcher, &[]);
        assert_eq!(kernel.call(libc::SYS_getrandom, &[]), Ok(0));
        assert_eq!(kernel.call(x32 | libc::SYS_getrandom, &[]), Err(Errno::NOSYS));
        assert_eq!(kernel.call(-getpid_32, &[]), Err(Errno::PIPE));
        let Outcome::Failed(why) = kernel.finish().0.outcome else { panic!() };

        // On a host that has no 32-bit entry, the instruction faults.
        let mut unfiltered = TestKernel::unfiltered(launcher, &[], None).unwrap();
        let has_entry = unfiltered.call(-getpid_32, &[]).is_ok();
        assert!(why.ends_with(if has_entry { "SIGSYS" } else { "SIGSEGV" }), "{why}");
    }
}
