//! A call that has flags gets past the filter with only the bits that a PAL uses.

use std::fs::{self, File};
use std::os::fd::AsFd;

use clathra_protocol::monitor::CALLS;
use libc::*;
use libos_base::abi::{Errno, Result};
use libos_base::policy::Policy;

use super::test_kernel::{Argument, TestKernel, host, launchers};
use super::{RO, Tree};

/// A call, which of its arguments holds flags, and the bits that are allowed there.
pub type Flags = (c_long, usize, c_int);

const OPEN: c_int = O_ACCMODE
    | O_CREAT
    | O_EXCL
    | O_NOCTTY
    | O_TRUNC
    | O_NONBLOCK
    | O_SYNC
    | O_DIRECTORY
    | O_NOFOLLOW
    | O_PATH
    | O_TMPFILE;
const MAP: c_int = MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE;
const PROT: c_int = PROT_READ | PROT_WRITE | PROT_EXEC;

const OF_A_PICOPROCESS: &[Flags] = &[
    (SYS_accept4, 3, SOCK_NONBLOCK),
    (SYS_epoll_create1, 0, 0),
    (SYS_faccessat2, 3, AT_SYMLINK_NOFOLLOW | AT_EACCESS),
    (SYS_fallocate, 1, 0x7b),
    (SYS_flock, 1, LOCK_SH | LOCK_EX | LOCK_UN | LOCK_NB),
    (SYS_getrandom, 2, 0),
    (SYS_linkat, 4, 0),
    (SYS_memfd_create, 1, 0),
    (SYS_mlock2, 2, MLOCK_ONFAULT as c_int),
    (SYS_mmap, 2, PROT),
    (SYS_mmap, 3, MAP),
    (SYS_mprotect, 2, PROT),
    (SYS_mremap, 3, MREMAP_MAYMOVE | MREMAP_FIXED),
    (SYS_msync, 2, MS_SYNC),
    (SYS_newfstatat, 3, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH),
    (SYS_openat, 2, OPEN),
    (SYS_preadv2, 5, 0),
    (SYS_pwritev2, 5, RWF_APPEND),
    (SYS_recvmsg, 2, MSG_DONTWAIT | MSG_OOB | MSG_PEEK | MSG_TRUNC),
    (SYS_renameat2, 4, (RENAME_NOREPLACE | RENAME_EXCHANGE) as c_int),
    (SYS_sendmsg, 2, 0),
    (SYS_sendto, 3, MSG_DONTWAIT | MSG_OOB | MSG_MORE),
    (SYS_unlinkat, 2, AT_REMOVEDIR),
    (SYS_wait4, 2, WNOHANG),
];

/// What an enclave host has as well.
pub const OF_AN_ENCLAVE_HOST: &[Flags] = &[
    (SYS_clock_nanosleep, 1, TIMER_ABSTIME),
    (SYS_getrandom, 2, (GRND_NONBLOCK | GRND_INSECURE) as c_int),
    (SYS_mmap, 3, MAP_STACK | MAP_FIXED_NOREPLACE),
    (SYS_pipe2, 1, O_CLOEXEC),
    (SYS_rseq, 2, 0),
    (SYS_timer_settime, 1, 0),
];

/// Tries each bit of each argument. The other arguments are such that no call does anything.
pub fn check_each_bit(more: &[Flags], mut call: impl FnMut(c_long, [i64; 6]) -> Result) {
    let all = || OF_A_PICOPROCESS.iter().chain(more);
    for &(number, index, _) in all() {
        let same = all().filter(|it| (it.0, it.1) == (number, index));
        let allowed = same.fold(0, |bits, it| bits | u64::from(it.2 as u32));
        let is_long = [SYS_mmap, SYS_mprotect, SYS_mremap].contains(&number);
        let mut passes = |flags: u64| {
            let mut arguments = [0; 6];
            arguments[0] = if number == SYS_sendmsg { CALLS.into() } else { -1 };
            arguments[index] = flags as i64;
            call(number, arguments) != Err(Errno::NOSYS)
        };
        assert!(passes(0), "call {number}");
        let bits = (0..if is_long { 64 } else { 32 }).map(|bit| 1 << bit);
        let passed = bits.filter(|&bit| passes(bit)).sum::<u64>();
        assert_eq!(passed, allowed, "call {number}, argument {index}");
    }
}

#[test]
fn only_the_bits_that_the_pal_uses_get_past() {
    let mut kernel = TestKernel::start(launchers()[0], &[]);
    check_each_bit(&[], |number, arguments| {
        kernel.call(number, &arguments.map(Argument::Number)).map(drop)
    });
}

#[test]
fn a_descriptor_is_not_opened_again_by_an_empty_path() {
    const O_EMPTYPATH: c_int = 1 << 26;
    for launcher in launchers() {
        let tree = Tree::new();
        let input = File::open(tree.path("hidden/file")).unwrap();
        let kernel =
            TestKernel::with_standard_error(launcher, Policy::default(), None, Some(input.as_fd()));
        let mut kernel = kernel.unwrap().filtered();
        assert_eq!(kernel.open(2, "", O_EMPTYPATH | O_RDWR), Err(Errno::NOSYS));
        assert_eq!(kernel.open(2, "", O_RDWR), Err(Errno::NOENT));
    }
}

#[test]
fn nothing_is_opened_with_access_mode_3() {
    for launcher in launchers() {
        let tree = Tree::new();
        let mut kernel = TestKernel::start(launcher, &tree.mounts());
        let outside = kernel.open(AT_FDCWD, tree.path("hidden/file"), O_ACCMODE);
        assert_eq!(outside, Err(Errno::NOSYS));
        assert_eq!(kernel.open(kernel.root(RO), "file", O_ACCMODE), Err(Errno::NOSYS));
        assert!(kernel.open(kernel.root(RO), "file", O_RDONLY).is_ok());
    }
}

#[test]
fn a_log_that_is_open_for_appending_is_not_written_over() {
    const NOAPPEND: c_int = 0x20;
    let tree = Tree::new();
    let log = File::options().append(true).open(tree.path("hidden/file")).unwrap();
    let kernel =
        TestKernel::with_standard_error(launchers()[0], Policy::default(), None, Some(log.as_fd()));
    let mut kernel = kernel.unwrap().filtered();
    assert_eq!(host!(kernel, SYS_pwritev2(2, 0, 0, 0, 0, NOAPPEND)), Err(Errno::NOSYS));
    assert_eq!(host!(kernel, SYS_pwrite64(2, "!", 1, 0)), Ok(1));
    assert_eq!(fs::read(tree.path("hidden/file")).unwrap(), b"hidden!");
}
