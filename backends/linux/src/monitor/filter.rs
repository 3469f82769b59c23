//! The monitor's own seccomp filter. Any call that it does not list fails with `ENOSYS`.
//!
//! A filter is inherited, so a monitor that may start other sandboxes must allow all that a launch
//! and a sandbox need. Even then it cannot trace or read a process, load code into the host
//! kernel, change its IDs, or type into the terminal.

use std::io;

use libc::*;

use crate::filter::{HOST_CALLS, METADATA_CALLS};
use crate::seccomp::{self, Condition};

/// What a monitor may have to do, beyond serving files and sockets.
#[derive(Clone, Copy)]
pub struct Duties {
    /// It starts further sandboxes: the compiler's, and those that split from its own.
    pub launches: bool,
    pub resolves_names: bool,
    pub takes_commands: bool,
}

/// What the standard library needs for memory, threads, time and files.
#[rustfmt::skip]
const RUNNING: &[c_long] = &[
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_getrandom,
    SYS_clone, SYS_set_robust_list, SYS_rseq, SYS_futex, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_getpid, SYS_gettid, SYS_exit, SYS_exit_group,
    SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_clock_nanosleep,
    SYS_open, SYS_openat, SYS_close, SYS_fcntl, SYS_lseek, SYS_getdents64, SYS_getcwd,
    SYS_read, SYS_pread64, SYS_write, SYS_writev, SYS_poll, SYS_ppoll,
    SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_readlink, SYS_readlinkat,
];

#[rustfmt::skip]
const SERVING: &[c_long] = &[
    // The sandbox, and the caller's job.
    SYS_sendmsg, SYS_recvmsg, SYS_waitid, SYS_kill, SYS_tgkill, SYS_getpgid, SYS_getpgrp,
    SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_timer_create, SYS_timer_settime, SYS_timer_delete,
    SYS_rmdir, SYS_sysinfo, SYS_shutdown,
    // Files.
    SYS_capget, SYS_capset, SYS_fchmodat, SYS_fchownat, SYS_utimensat, SYS_mknodat, SYS_symlinkat,
    SYS_fstatfs, SYS_flock, SYS_truncate, SYS_fchmod,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    SYS_fgetxattr, SYS_flistxattr, SYS_listxattr, SYS_setxattr, SYS_removexattr,
    // Sockets.
    SYS_socket, SYS_bind, SYS_listen, SYS_connect, SYS_getsockname, SYS_getsockopt, SYS_setsockopt,
    SYS_sendto, SYS_recvfrom,
];

/// What `getaddrinfo` needs, with the usual modules of `nsswitch.conf`.
#[rustfmt::skip]
const RESOLVING: &[c_long] = &[
    SYS_uname, SYS_access, SYS_sendmmsg, SYS_getpeername, SYS_select, SYS_pselect6,
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_prctl, SYS_prlimit64,
];

#[rustfmt::skip]
const LAUNCHING: &[c_long] = &[
    // The cache.
    SYS_memfd_create, SYS_pwrite64, SYS_sendfile, SYS_fdatasync, SYS_fsetxattr,
    SYS_linkat, SYS_unlink,
    // The launch.
    SYS_openat2, SYS_socketpair, SYS_pidfd_open, SYS_geteuid, SYS_getegid,
    SYS_access, SYS_getxattr, SYS_mkdir, SYS_setsid, SYS_prctl, SYS_prlimit64, SYS_umask,
    SYS_chdir, SYS_fchdir, SYS_dup2, SYS_close_range, SYS_execveat, SYS_seccomp,
    SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_open_tree, SYS_move_mount, SYS_mount_setattr,
    SYS_pivot_root, SYS_umount2,
    SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

/// The only requests of `ioctl`.
#[rustfmt::skip]
const REQUESTS: [c_ulong; 9] = [
    TCGETS, TCGETS2, TCSETS, TCSETS2, TIOCGPGRP, FIONREAD,
    SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_ADDFD, SECCOMP_IOCTL_NOTIF_SEND,
];

/// Puts the calling thread, and those that it starts, under the filter for good.
pub fn install(duties: Duties) -> io::Result<()> {
    let mut calls = [RUNNING, SERVING].concat();
    if duties.resolves_names {
        calls.extend(RESOLVING);
    }
    if duties.takes_commands {
        calls.push(SYS_accept4);
    }
    if duties.launches {
        calls.extend(LAUNCHING);
        calls.extend(HOST_CALLS.iter().chain(METADATA_CALLS).map(|call| call.number));
    }
    let requests = REQUESTS.map(|request| Condition::Is(1, request));
    let calls = calls.into_iter().filter(|&call| call != SYS_ioctl).map(|call| (call, &[][..]));
    Ok(seccomp::install(&seccomp::allowing(calls.chain([(SYS_ioctl, &requests[..])])), 0)?)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// Whether a call gets past the filter. With these arguments, none does anything.
    fn reaches_the_host(call: c_long, second: c_ulong) -> bool {
        // SAFETY: each call fails on its first argument, or on a null pointer.
        let result = unsafe { syscall(call, -1, second, 0, 0, 0, 0) };
        result != -1 || io::Error::last_os_error().raw_os_error() != Some(ENOSYS)
    }

    /// What a thread with these duties can reach, of: three calls that no monitor needs, typing
    /// into a terminal, a call for launching, and one for serving.
    fn reach(duties: Option<Duties>) -> [bool; 6] {
        let calls = [
            (SYS_ptrace, 0),
            (SYS_execve, 0),
            (SYS_setuid, 0),
            (SYS_ioctl, TIOCSTI),
            (SYS_execveat, 0),
            (SYS_flock, 0),
        ];
        let probe = move || {
            duties.map(install).transpose().unwrap();
            calls.map(|(call, second)| reaches_the_host(call, second))
        };
        thread::spawn(probe).join().unwrap()
    }

    #[test]
    fn a_monitor_can_do_only_what_its_duties_need() {
        let under =
            |launches| reach(Some(Duties { launches, resolves_names: true, takes_commands: true }));
        assert_eq!(reach(None), [true; 6]);
        assert_eq!(under(true), [false, false, false, false, true, true]);
        assert_eq!(under(false), [false, false, false, false, false, true]);
    }
}
