//! A sandbox neither types into a terminal nor reads one for itself.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{AT_FDCWD, O_NOCTTY, O_RDONLY, TIOCSCTTY, TIOCSTI};
use libos_base::abi::Errno;
use libos_base::policy::Policy;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, write};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::test_kernel::{Argument, TestKernel, host, launchers};
use super::{TIMEOUT, Tree};
use crate::launch::Launcher;
use crate::terminal::without_input;

/// Where the test kernel has the terminal.
const TERMINAL: i32 = 2;

/// The master, and the slave.
fn pseudo_terminal() -> (OwnedFd, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
    (master, slave)
}

fn start(launcher: Launcher, tree: &Tree, terminal: BorrowedFd<'_>) -> TestKernel {
    let policy = Policy { mounts: tree.mounts_and_proc().into(), ..Policy::default() };
    TestKernel::with_standard_error(launcher, policy, None, Some(terminal)).unwrap()
}

#[test]
fn nothing_is_typed_into_the_terminal() {
    for launcher in launchers() {
        let (tree, (_master, slave)) = (Tree::new(), pseudo_terminal());
        let mut kernel = start(launcher, &tree, slave.as_fd());
        host!(kernel, SYS_ioctl(TERMINAL, TIOCSCTTY as i32, 0)).unwrap();
        // A host may have switched the request off for all.
        let control = host!(kernel, SYS_ioctl(TERMINAL, TIOCSTI as i32, "\n"));
        assert!(matches!(control, Ok(0) | Err(Errno::IO)));
        let typed = u64::from(control.is_ok());
        assert_eq!(ioctl_fionread(&slave), Ok(typed));

        let mut kernel = kernel.filtered();
        // The host ignores the upper half of a request.
        for request in [TIOCSTI, TIOCSTI | 1 << 32, libc::TIOCLINUX, libc::TIOCSETD] {
            let request = Argument::Number(request as i64);
            assert_eq!(host!(kernel, SYS_ioctl(TERMINAL, request, "\n")), Err(Errno::NOSYS));
        }
        assert_eq!(ioctl_fionread(&slave), Ok(typed));
    }
}

#[test]
fn a_terminal_without_its_input_cannot_be_read() {
    for launcher in launchers() {
        let (tree, (master, slave)) = (Tree::new(), pseudo_terminal());
        write(&master, b"secret\n").unwrap();
        assert_eq!(poll(&mut [PollFd::new(&slave, PollFlags::IN)], Some(&TIMEOUT)), Ok(1));

        let withheld = without_input(slave.as_fd()).unwrap();
        let mut kernel = start(launcher, &tree, withheld.as_fd()).filtered();
        assert_eq!(kernel.write(TERMINAL as u32, b"output"), Ok(6));
        assert_eq!(kernel.read_stream(TERMINAL), Err(Errno::BADF));
        assert!(kernel.open(AT_FDCWD, "/dev/tty", O_RDONLY).is_err());
        assert!(kernel.reopen(TERMINAL, O_RDONLY | O_NOCTTY).is_err());

        let mut control = start(launcher, &tree, slave.as_fd()).filtered();
        assert_eq!(control.read_stream(TERMINAL).unwrap(), b"secret\n");
    }
}
