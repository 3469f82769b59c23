//! The multiplexed calls, such as `ioctl`, `fcntl` and `prctl`, in which one argument gives the
//! type of another.
//!
//! Only a request that is listed reaches the kernel, since another might take a pointer.

use libos_base::abi::{Errno, Result};
use linux_raw_sys::general::*;
use linux_raw_sys::{ioctl as request, net};

use super::Words;
use super::arguments::Kind::{self, Int, Long, Size, Struct};

pub fn fcntl(&[_, command, ..]: &Words) -> Result<Kind> {
    Ok(match command as u32 {
        F_DUPFD | F_DUPFD_CLOEXEC | F_GETFD | F_SETFD | F_GETFL | F_SETFL | F_GETOWN | F_SETOWN
        | F_GETSIG | F_SETSIG | F_GETLEASE | F_SETLEASE | F_NOTIFY | F_GETPIPE_SZ
        | F_SETPIPE_SZ | F_GET_SEALS | F_ADD_SEALS => Int,
        F_GETLK | F_SETLK | F_SETLKW | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => Struct(32),
        F_GETOWN_EX | F_SETOWN_EX => Struct(8),
        _ => return Err(Errno::INVAL),
    })
}

pub fn ioctl(&[_, command, ..]: &Words) -> Result<Kind> {
    use request::*;
    Ok(match command as u32 {
        FIOCLEX | FIONCLEX | TCSBRK | TCXONC | TCFLSH | TIOCSCTTY | TIOCNOTTY | TIOCEXCL
        | TIOCNXCL | TIOCGPTPEER => Int,
        FIONREAD | FIONBIO | FIOASYNC | TIOCOUTQ | TIOCGPGRP | TIOCSPGRP | TIOCGSID | TIOCGPTN
        | TIOCSPTLCK | TIOCPKT | SIOCATMARK => Struct(4),
        TIOCGWINSZ | TIOCSWINSZ => Struct(8),
        TCGETS | TCSETS | TCSETSW | TCSETSF => Struct(36),
        _ => return Err(Errno::NOTTY),
    })
}

pub fn prctl(&[option, ..]: &Words) -> Result<Kind> {
    use libc::*;
    Ok(match option as i32 {
        PR_SET_PDEATHSIG
        | PR_GET_DUMPABLE
        | PR_SET_DUMPABLE
        | PR_GET_NO_NEW_PRIVS
        | PR_SET_NO_NEW_PRIVS
        | PR_SET_CHILD_SUBREAPER => Long,
        PR_GET_PDEATHSIG | PR_GET_CHILD_SUBREAPER => Struct(4),
        PR_GET_NAME | PR_SET_NAME => Struct(16),
        _ => return Err(Errno::INVAL),
    })
}

/// Refuses the options whose values hold pointers: filters, netfilter's tables and TCP's mappings.
pub fn socket_option(&[_, level, option, ..]: &Words) -> Result<Kind> {
    const FIRST_NETFILTER: u32 = 64;
    let option = option as u32;
    let is_flat = match level as i32 {
        libc::SOL_SOCKET => {
            ![net::SO_ATTACH_FILTER, net::SO_ATTACH_REUSEPORT_CBPF].contains(&option)
        }
        libc::IPPROTO_IP => option < FIRST_NETFILTER,
        libc::IPPROTO_IPV6 => {
            option < FIRST_NETFILTER || [net::IPV6_RECVTCLASS, net::IPV6_TCLASS].contains(&option)
        }
        libc::IPPROTO_TCP => option != net::TCP_ZEROCOPY_RECEIVE,
        libc::IPPROTO_UDP => true,
        _ => false,
    };
    if is_flat { Ok(Int) } else { Err(Errno::NOPROTOOPT) }
}

pub fn cpu_set(&[_, size, ..]: &Words) -> Result<Kind> {
    Ok(Struct(size as u32))
}

/// The fourth argument of `futex`: a time, a count or nothing.
pub fn futex_time(words: &Words) -> Result<Kind> {
    Ok(match futex_operation(words) {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI => Struct(16),
        FUTEX_WAKE | FUTEX_WAKE_BITSET | FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP
        | FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI => Size,
        _ => return Err(Errno::NOSYS),
    })
}

/// The fifth: a second futex, or nothing.
pub fn futex_other(words: &Words) -> Result<Kind> {
    Ok(match futex_operation(words) {
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP => Struct(4),
        _ => Size,
    })
}

fn futex_operation(&[_, operation, ..]: &Words) -> u32 {
    operation as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
}
