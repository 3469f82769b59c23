//! The seccomp filter: every call that a sandbox can make to the host.
//!
//! Any other call, x32's included, fails with `ENOSYS`, as does a listed one with other arguments.
//! The 32-bit entry kills the process. No rule tests the instruction pointer, which would turn off
//! seccomp's cache of always-allowed calls.

use clathra_protocol::monitor::{COLLECT, EVENTS, FILE_CALLS, FOREIGN, KICK};
use libc::*;
use libos_base::pal::{READABLE_OPTIONS, SETTABLE_OPTIONS};

use crate::seccomp;
use crate::seccomp::Condition::{
    self, Above, All, Any, Below, Flags, Is, LongFlags, Masked, Null, Options,
};

pub(crate) const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;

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

/// The whole list, for a picoprocess. The busiest come first.
///
/// Flags are an allow-list too, since a later host may give any bit a meaning.
pub const HOST_CALLS: &[HostCall] = host_calls! {
    SYS_pread64 => "read a file into one buffer",
    SYS_pwrite64 => "write one to a file",
    SYS_newfstatat if [Flags(3, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)] => "describe a file",
    SYS_futex if WAIT_OR_WAKE => "park and wake threads",
    SYS_preadv2 if [Flags(5, 0)] => "read a file, a stream or a channel",
    SYS_pwritev2 if [Flags(5, RWF_APPEND)] => "write to one",
    SYS_recvmsg if [Flags(2, RECEIVING)] => "receive bytes from a socket, or the monitor's reply",
    SYS_sendto if TO_THE_PEER => "send to a socket's peer, and to no other address",
    SYS_openat if PLAIN_OPEN => "open or make a file, never a set-ID one",
    SYS_close if NOT_A_CHANNEL => "release a handle, but never a channel to the monitor",

    SYS_mmap if PLAIN_MAPPING => "map memory",
    SYS_munmap => "unmap it",
    SYS_mprotect if [LongFlags(2, PROTECTION)] => "protect it",
    SYS_mremap if [LongFlags(3, MREMAP_MAYMOVE | MREMAP_FIXED)] => "move or grow it",
    SYS_madvise if PLAIN_ADVICE => "give it back",
    SYS_msync if [Flags(2, MS_SYNC)] => "write it to its file",
    SYS_mlock2 if [Flags(2, MLOCK_ONFAULT as c_int)] => "keep it out of swap",
    SYS_munlock => "let it be swapped again",
    SYS_mincore => "learn which of its pages are resident",
    SYS_memfd_create if [Flags(1, 0)] => "make memory that can be mapped",

    SYS_lseek => "move the position that a standard stream shares with the caller",
    SYS_ftruncate => "set a file's length",
    SYS_fallocate if [Flags(1, ALLOCATING)] => "reserve or free storage",
    SYS_fsync => "make a file durable",
    SYS_fdatasync => "make its contents durable",
    SYS_syncfs => "make a file system durable",
    SYS_sync => "make them all durable",
    SYS_fstatfs => "describe a file system",
    SYS_flock if [Flags(1, LOCK_SH | LOCK_EX | LOCK_UN | LOCK_NB)] => "lock a whole file",
    SYS_flistxattr if [Null(1)] => "learn whether a file has extended attributes, but not their names",
    SYS_ioctl if TERMINAL_REQUESTS => "a terminal's settings and size, and what a stream has queued",
    SYS_fcntl if LOCKS_AND_DUPLICATION => "lock a file, and reserve a number for a descriptor from the monitor",

    SYS_faccessat2 if [Flags(3, AT_SYMLINK_NOFOLLOW | AT_EACCESS)] => "ask what the host would allow",
    SYS_getdents64 => "list a directory",
    SYS_readlinkat => "read a symbolic link",
    SYS_mkdirat => "make a directory",
    SYS_symlinkat => "make a symbolic link",
    SYS_linkat if [Flags(4, 0)] => "give a file another name",
    SYS_unlinkat if [Flags(2, AT_REMOVEDIR)] => "remove a name",
    SYS_renameat2 if [Flags(4, (RENAME_NOREPLACE | RENAME_EXCHANGE) as c_int)] => "move a name",

    SYS_ppoll => "wait for a few handles",
    SYS_epoll_create1 if [Flags(0, 0)] => "make a set of handles",
    SYS_epoll_ctl => "change a set",
    SYS_epoll_pwait2 => "wait for a set",
    SYS_sched_yield => "give way to another thread",

    SYS_clone if THREAD_OR_PICOPROCESS => "start a thread or a picoprocess",
    SYS_exit => "end a thread",
    SYS_wait4 if [Flags(2, WNOHANG)] => "learn how a picoprocess ended",
    SYS_tgkill if ONLY_KICK => "interrupt a thread, where no signal can leave the sandbox",
    SYS_rt_sigreturn => "return from a trap, a fault or an interrupt",
    SYS_sigaltstack => "give a new thread its stack for those",
    SYS_prctl if ONLY_DISPATCH => "make a new thread's system calls trap",

    SYS_clock_gettime => "read the clocks that the vDSO lacks",
    SYS_getrusage => "count processor time",
    SYS_getrandom if [Flags(2, 0)] => "get randomness",

    SYS_sendmsg if ONLY_TO_THE_MONITOR => "send the monitor a request, with descriptors",
    SYS_accept4 if [Flags(3, SOCK_NONBLOCK)] => "take a connection from a listener that the monitor has made",
    SYS_shutdown => "end one direction of a connection",
    SYS_getsockopt if [Options(READABLE_OPTIONS)] => "learn a socket's state and errors",
    SYS_setsockopt if [Options(SETTABLE_OPTIONS)] => "tune a socket, but not where its packets go",
};

/// What a picoprocess may do as well, if [every descriptor](crate::addfd) of a file that is not on
/// its own mounts has a number that these refuse.
pub const METADATA_CALLS: &[HostCall] = host_calls! {
    SYS_utimensat if [All(&[OWN_FILE, Flags(3, LOOKUP)])] => "set a file's times",
    SYS_fchownat if [All(&[OWN_FILE, Flags(4, LOOKUP)])] => "set its owners",
    SYS_fchmodat2 if [All(&[OWN_FILE, Flags(2, 0o777), Flags(3, LOOKUP)])] => "set its permissions, but no set-ID or sticky bit",
};

/// Neither a standard stream, nor what the monitor has passed.
const OWN_FILE: Condition = All(&[Above(0, STDERR_FILENO as u64), Below(0, FOREIGN as u64)]);
const LOOKUP: c_int = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

const RECEIVING: c_int = MSG_DONTWAIT | MSG_OOB | MSG_PEEK | MSG_TRUNC;

const TO_THE_PEER: [Condition; 1] = [All(&[Null(4), Flags(3, MSG_DONTWAIT | MSG_OOB | MSG_MORE)])];

const ALLOCATING: c_int = FALLOC_FL_KEEP_SIZE
    | FALLOC_FL_PUNCH_HOLE
    | FALLOC_FL_COLLAPSE_RANGE
    | FALLOC_FL_ZERO_RANGE
    | FALLOC_FL_INSERT_RANGE
    | FALLOC_FL_UNSHARE_RANGE;

/// With the channels always open, no other socket can take their numbers and gain `sendmsg`.
const NOT_A_CHANNEL: [Condition; 2] = [Below(0, EVENTS as u64), Above(0, LAST_CHANNEL)];

const ONLY_TO_THE_MONITOR: [Condition; 1] =
    [All(&[Above(0, EVENTS as u64), Below(0, LAST_CHANNEL + 1), Flags(2, 0)])];

const LAST_CHANNEL: u64 = FILE_CALLS.end as u64 - 1;

const SIOCATMARK: u64 = 0x8905;

const TERMINAL_REQUESTS: [Condition; 9] = [
    Is(1, TCGETS),
    Is(1, TCSETS),
    Is(1, TCSETSW),
    Is(1, TCSETSF),
    Is(1, TIOCGWINSZ),
    Is(1, TCFLSH),
    Is(1, FIONREAD),
    Is(1, TIOCOUTQ),
    Is(1, SIOCATMARK),
];

const LOCKS_AND_DUPLICATION: [Condition; 3] = [
    Is(1, F_OFD_GETLK as u64),
    Is(1, F_OFD_SETLK as u64),
    All(&[Is(1, F_DUPFD as u64), Above(2, FOREIGN as u64 - 1)]),
];

const OPENING: c_int = O_ACCMODE
    | O_CREAT
    | O_EXCL
    | O_TRUNC
    | O_TMPFILE
    | O_PATH
    | O_NOFOLLOW
    | O_NOCTTY
    | O_NONBLOCK
    | O_SYNC;

/// Landlock does not judge an open with access mode 3, which is good for `ioctl`.
const NOT_MODE_3: Condition = Any(&[Masked(2, O_WRONLY as u64, 0), Masked(2, O_RDWR as u64, 0)]);
const NO_SET_ID_BITS: Condition = Masked(3, (S_ISUID | S_ISGID) as u64, 0);

const PLAIN_OPEN: [Condition; 1] = [All(&[Flags(2, OPENING), NOT_MODE_3, NO_SET_ID_BITS])];

const WAIT_OR_WAKE: [Condition; 2] = [Is(1, FUTEX_WAIT as u64), Is(1, FUTEX_WAKE as u64)];

pub(crate) const PROTECTION: c_int = PROT_READ | PROT_WRITE | PROT_EXEC;
pub(crate) const MAPPING: c_int =
    MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE;

const PLAIN_MAPPING: [Condition; 1] = [All(&[LongFlags(2, PROTECTION), LongFlags(3, MAPPING)])];

const PLAIN_ADVICE: [Condition; 6] = [
    Is(2, MADV_DONTNEED as u64),
    Is(2, MADV_REMOVE as u64),
    Is(2, MADV_POPULATE_READ as u64),
    Is(2, MADV_POPULATE_WRITE as u64),
    Is(2, MADV_HUGEPAGE as u64),
    Is(2, MADV_NOHUGEPAGE as u64),
];

const THREAD_OR_PICOPROCESS: [Condition; 3] = {
    let thread = CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD;
    let always = CLONE_FILES | CLONE_PARENT_SETTID;
    [
        Is(0, (always | thread | CLONE_CHILD_CLEARTID) as u64),
        Is(0, (always | CLONE_PARENT | SIGCHLD) as u64),
        Is(0, (always | SIGCHLD) as u64),
    ]
};

const ONLY_KICK: [Condition; 1] = [Is(2, KICK as u64)];

const ONLY_DISPATCH: [Condition; 1] = [Is(0, PR_SET_SYSCALL_USER_DISPATCH as u64)];

impl HostCall {
    pub fn name(&self) -> &'static str {
        self.constant.trim_start_matches("SYS_")
    }
}

/// The filter that allows what any of `lists` does, as the bytes of its `struct sock_filter`s. With
/// [`METADATA_CALLS`] it needs a listener.
pub fn program(lists: &[&[HostCall]], may_signal: bool, has_listener: bool) -> Vec<u8> {
    let calls = lists.iter().copied().flatten();
    let calls = calls.filter(|call| may_signal || call.number != SYS_tgkill);
    let notified = has_listener.then_some((SYS_fcntl, &Is(1, COLLECT as u64)));
    seccomp::compile(calls.map(|call| (call.number, call.conditions)), notified).to_bytes()
}
