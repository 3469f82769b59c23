//! The seccomp filter: every call that a sandbox can make to the host.
//!
//! Any other call, x32's included, fails with `ENOSYS`, as does a listed one with other arguments.
//! The 32-bit entry kills the process. No rule tests the instruction pointer, which would cost the
//! kernel its cache of verdicts.

use libc::c_long;
use libos_core::pal::{READABLE_OPTIONS, SETTABLE_OPTIONS};
use native_pal::protocol::{CALLS, EVENTS, KICK, SLOW_CALLS};

use crate::bpf::Condition::{self, Above, Below, Is, Masked, Null, Options};
use crate::bpf::Program;
use crate::features::PR_SET_SYSCALL_USER_DISPATCH;

/// A host system call that the sandbox may make.
#[derive(Debug)]
pub struct HostCall {
    pub number: c_long,
    pub(crate) constant: &'static str,
    /// What the kernel needs it for.
    pub reason: &'static str,
    /// The call is allowed if any of these holds, or if there are none.
    pub(crate) conditions: &'static [Condition],
}

macro_rules! host_calls {
    ($($constant:ident $(if $conditions:expr)? => $reason:literal,)*) => {
        &[$(HostCall {
            number: libc::$constant,
            constant: stringify!($constant),
            reason: $reason,
            conditions: host_calls!(@conditions $($conditions)?),
        }),*]
    };
    (@conditions) => { &[] };
    (@conditions $conditions:expr) => { &$conditions };
}
pub(crate) use host_calls;

/// The whole list, for a picoprocess.
pub const HOST_CALLS: &[HostCall] = host_calls! {
    SYS_pread64 => "read a file into one buffer",
    SYS_preadv2 => "read a file, a stream or a channel",
    SYS_pwritev2 => "write to one",
    SYS_lseek => "move the position that a standard stream shares with the caller",
    SYS_close if NOT_A_CHANNEL => "release a handle, but never a channel to the monitor",
    SYS_ftruncate => "set a file's length",
    SYS_fallocate => "reserve or free storage",
    SYS_fsync => "make a file durable",
    SYS_ioctl if TERMINAL_REQUESTS => "a terminal's settings and size, and what a stream has queued",
    SYS_fcntl if LOCKS_AND_DUPLICATION => "lock a file, and grow the descriptor table",
    SYS_memfd_create if [Is(1, 0)] => "make memory that can be mapped",

    SYS_openat if NO_SET_ID_BITS => "open or make a file, never a set-ID one",
    SYS_newfstatat => "describe a file",
    SYS_faccessat2 => "ask what the host would allow",
    SYS_getdents64 => "list a directory",
    SYS_readlinkat => "read a symbolic link",
    SYS_mkdirat => "make a directory",
    SYS_linkat => "give a file another name",
    SYS_unlinkat => "remove a name",
    SYS_renameat2 => "move a name",

    SYS_ppoll => "wait for a few handles",
    SYS_epoll_create1 => "make a set of handles",
    SYS_epoll_ctl => "change a set",
    SYS_epoll_pwait2 => "wait for a set",
    SYS_futex if WAIT_OR_WAKE => "park and wake threads",
    SYS_sched_yield => "give way to another thread",

    SYS_mmap if NO_HUGETLB => "map memory",
    SYS_munmap => "unmap it",
    SYS_mprotect => "protect it",
    SYS_mremap => "move or grow it",
    SYS_madvise if PLAIN_ADVICE => "give it back",
    SYS_msync => "write it to its file",
    SYS_mincore => "learn which of its pages are resident",

    SYS_clone if THREAD_OR_PICOPROCESS => "start a thread or a picoprocess",
    SYS_exit => "end a thread",
    SYS_wait4 => "learn how a picoprocess ended",
    SYS_tgkill if ONLY_KICK => "interrupt a thread, where no signal can leave the sandbox",
    SYS_rt_sigreturn => "return from a trap, a fault or an interrupt",
    SYS_sigaltstack => "give a new thread its stack for those",
    SYS_prctl if ONLY_DISPATCH => "make a new thread's system calls trap",

    SYS_clock_gettime => "read the clocks that the vDSO lacks",
    SYS_getrusage => "count processor time",
    SYS_getrandom => "get randomness",

    SYS_sendmsg if ONLY_TO_THE_MONITOR => "send the monitor a request, with a descriptor",
    SYS_recvmsg => "receive its reply, or bytes from a socket",

    SYS_accept4 => "take a connection from a listener that the monitor has made",
    SYS_sendto if [Null(4)] => "send to a socket's peer, and to no other address",
    SYS_shutdown => "end one direction of a connection",
    SYS_getsockopt if [Options(READABLE_OPTIONS)] => "learn a socket's state and errors",
    SYS_setsockopt if [Options(SETTABLE_OPTIONS)] => "tune a socket, but not where its packets go",
};

/// With the channels always open, no other socket can take their numbers and gain `sendmsg`.
const NOT_A_CHANNEL: [Condition; 2] = [Below(0, EVENTS as u64), Above(0, SLOW_CALLS as u64)];

const ONLY_TO_THE_MONITOR: [Condition; 2] = [Is(0, CALLS as u64), Is(0, SLOW_CALLS as u64)];

const SIOCATMARK: u64 = 0x8905;

const TERMINAL_REQUESTS: [Condition; 9] = [
    Is(1, libc::TCGETS),
    Is(1, libc::TCSETS),
    Is(1, libc::TCSETSW),
    Is(1, libc::TCSETSF),
    Is(1, libc::TIOCGWINSZ),
    Is(1, libc::TCFLSH),
    Is(1, libc::FIONREAD),
    Is(1, libc::TIOCOUTQ),
    Is(1, SIOCATMARK),
];

const LOCKS_AND_DUPLICATION: [Condition; 3] =
    [Is(1, libc::F_OFD_GETLK as u64), Is(1, libc::F_OFD_SETLK as u64), Is(1, libc::F_DUPFD as u64)];

const NO_SET_ID_BITS: [Condition; 1] = [Masked(3, (libc::S_ISUID | libc::S_ISGID) as u64, 0)];

const WAIT_OR_WAKE: [Condition; 2] =
    [Is(1, libc::FUTEX_WAIT as u64), Is(1, libc::FUTEX_WAKE as u64)];

/// The host's pool of such pages is outside every limit.
const NO_HUGETLB: [Condition; 1] = [Masked(3, libc::MAP_HUGETLB as u64, 0)];

const PLAIN_ADVICE: [Condition; 6] = [
    Is(2, libc::MADV_DONTNEED as u64),
    Is(2, libc::MADV_REMOVE as u64),
    Is(2, libc::MADV_POPULATE_READ as u64),
    Is(2, libc::MADV_POPULATE_WRITE as u64),
    Is(2, libc::MADV_HUGEPAGE as u64),
    Is(2, libc::MADV_NOHUGEPAGE as u64),
];

const THREAD_OR_PICOPROCESS: [Condition; 3] = {
    use libc::{CLONE_FILES, CLONE_FS, CLONE_PARENT, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM};
    let thread = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD;
    let always = CLONE_FILES | libc::CLONE_PARENT_SETTID;
    [
        Is(0, (always | thread | libc::CLONE_CHILD_CLEARTID) as u64),
        Is(0, (always | CLONE_PARENT | libc::SIGCHLD) as u64),
        Is(0, (always | libc::SIGCHLD) as u64),
    ]
};

const ONLY_KICK: [Condition; 1] = [Is(2, KICK as u64)];

const ONLY_DISPATCH: [Condition; 1] = [Is(0, PR_SET_SYSCALL_USER_DISPATCH as u64)];

impl HostCall {
    pub fn name(&self) -> &'static str {
        self.constant.trim_start_matches("SYS_")
    }
}

/// The filter that allows what any of `lists` does, as the bytes of its `struct sock_filter`s.
pub fn program(lists: &[&[HostCall]], may_signal: bool) -> Vec<u8> {
    let calls = lists.iter().copied().flatten();
    let calls = calls.filter(|call| may_signal || call.number != libc::SYS_tgkill);
    Program::allowing(calls.map(|call| (call.number, call.conditions))).to_bytes()
}
