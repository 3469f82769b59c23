//! An enclave host's seccomp filter: a picoprocess's calls, and what libc and SGX add.

use libc::*;

use crate::filter::{HostCall, MAPPING, PROTECTION, host_calls};
use crate::seccomp::Condition::{self, All, Flags, Is, LongFlags, Masked};

/// What an enclave host may do beyond [`HOST_CALLS`](crate::HOST_CALLS).
pub const ENCLAVE_HOST_CALLS: &[HostCall] = host_calls! {
    SYS_read => "read a pipe",
    SYS_write => "write to one",
    SYS_pipe2 if [Flags(1, O_CLOEXEC)] => "make one",
    SYS_fcntl if FLAGS_AND_LOCKS => "read a descriptor's flags, copy it, and lock a channel",
    SYS_ioctl if ENCLAVE_REQUESTS => "build an enclave",

    SYS_getrandom if [Flags(2, (GRND_NONBLOCK | GRND_INSECURE) as c_int)] => "seed a hash table",

    SYS_mmap if STACKS_AND_ENCLAVES => "map a thread's stack, or find room for an enclave",
    SYS_brk => "grow libc's heap",
    SYS_madvise if ABOUT_COPIES => "keep memory out of a fork or a dump",

    SYS_clone if THREAD_OR_FORK => "start a thread, or fork, as libc does",
    SYS_set_robust_list => "set up libc's threads",
    SYS_rseq if [Flags(2, 0)] => "set up libc's threads",
    SYS_futex if WAITS_AND_WAKES => "park and wake them, but lend no priority",
    SYS_exit_group => "end a process",
    SYS_getpid => "learn its number",
    SYS_gettid => "learn a thread's",
    SYS_sched_getaffinity if [Is(0, 0)] => "count processors",
    SYS_sched_setaffinity if [Is(0, 0)] => "move a thread to another, within its cpuset",
    SYS_getcpu => "learn which one it is on",
    SYS_arch_prctl if SEGMENTS_AND_CPUID => "switch `fs` and `gs`, and make `cpuid` trap",
    SYS_prctl if NAME_AND_COUNTER => "name a thread, and make `rdtsc` trap",

    SYS_rt_sigaction => "handle signals",
    SYS_rt_sigprocmask => "block them",
    SYS_tgkill => "send any, where no signal can leave the sandbox",
    SYS_timer_create => "preempt an enclave's threads",
    SYS_timer_settime if [Flags(1, 0)] => "start such a timer",
    SYS_timer_delete => "remove it",
    SYS_clock_nanosleep if [Flags(1, TIMER_ABSTIME)] => "sleep",
    SYS_restart_syscall => "resume a timed wait after the host has stopped the process",
};

const STACKS_AND_ENCLAVES: [Condition; 1] =
    [All(&[LongFlags(2, PROTECTION), LongFlags(3, MAPPING | MAP_STACK | MAP_FIXED_NOREPLACE)])];

/// Not `F_SETFL`: `O_ASYNC` on a terminal signals its foreground job.
const FLAGS_AND_LOCKS: [Condition; 4] = [
    Is(1, F_GETFD as u64),
    Is(1, F_GETFL as u64),
    Is(1, F_DUPFD_CLOEXEC as u64),
    Is(1, F_SETLKW as u64),
];

/// `SGX_IOC_ENCLAVE_CREATE`, `SGX_IOC_ENCLAVE_ADD_PAGES` and `SGX_IOC_ENCLAVE_INIT`.
const ENCLAVE_REQUESTS: [Condition; 3] =
    [Is(1, 0x4008_a400), Is(1, 0xc030_a401), Is(1, 0x4008_a402)];

const ABOUT_COPIES: [Condition; 3] =
    [Is(2, MADV_DONTFORK as u64), Is(2, MADV_WIPEONFORK as u64), Is(2, MADV_DONTDUMP as u64)];

/// libc tries `clone3` first, whose flags no filter can see.
const THREAD_OR_FORK: [Condition; 2] = {
    let shared = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD;
    [
        Is(0, (shared | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID) as u64),
        Is(0, (CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID | SIGCHLD) as u64),
    ]
};

const WAITS_AND_WAKES: [Condition; 4] =
    [futex(FUTEX_WAIT), futex(FUTEX_WAKE), futex(FUTEX_WAIT_BITSET), futex(FUTEX_WAKE_BITSET)];

const fn futex(operation: c_int) -> Condition {
    Masked(1, FUTEX_CMD_MASK as u64, operation as u64)
}

/// `ARCH_SET_GS`, `ARCH_SET_FS`, `ARCH_GET_FS`, `ARCH_GET_GS` and `ARCH_SET_CPUID`.
const SEGMENTS_AND_CPUID: [Condition; 5] =
    [Is(0, 0x1001), Is(0, 0x1002), Is(0, 0x1003), Is(0, 0x1004), Is(0, 0x1012)];

const NAME_AND_COUNTER: [Condition; 3] =
    [Is(0, PR_SET_NAME as u64), Is(0, PR_GET_TSC as u64), Is(0, PR_SET_TSC as u64)];
