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
        FIOCLEX | FIONCLEX | TCSBRK | TCSBRKP | TCXONC | TCFLSH | TIOCSCTTY | TIOCNOTTY
        | TIOCEXCL | TIOCNXCL | TIOCGPTPEER | TIOCSBRK | TIOCCBRK | TIOCSIG | FICLONE => Int,
        FIONREAD | FIONBIO | FIOASYNC | FIOGETOWN | FIOSETOWN | TIOCOUTQ | TIOCGPGRP
        | TIOCSPGRP | TIOCGSID | TIOCGPTN | TIOCSPTLCK | TIOCGPTLCK | TIOCPKT | TIOCGPKT
        | TIOCGEXCL | TIOCGETD | TIOCSETD | TIOCGDEV | SIOCATMARK | SIOCGPGRP | SIOCSPGRP => {
            Struct(4)
        }
        TIOCGWINSZ | TIOCSWINSZ => Struct(8),
        TCGETA | TCSETA | TCSETAW | TCSETAF => Struct(18),
        TCGETS | TCSETS | TCSETSW | TCSETSF => Struct(36),
        TCGETS2 | TCSETS2 | TCSETSW2 | TCSETSF2 => Struct(44),
        // `struct ifreq`, of which these use no pointer.
        SIOCGIFNAME | SIOCGIFINDEX | SIOCGIFFLAGS | SIOCGIFMTU | SIOCGIFADDR | SIOCGIFNETMASK
        | SIOCGIFBRDADDR | SIOCGIFDSTADDR | SIOCGIFHWADDR => Struct(40),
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
        | PR_SET_CHILD_SUBREAPER
        | PR_GET_KEEPCAPS
        | PR_SET_KEEPCAPS
        | PR_GET_SECUREBITS
        | PR_SET_SECUREBITS
        | PR_GET_TIMERSLACK
        | PR_SET_TIMERSLACK
        | PR_CAPBSET_READ
        | PR_CAPBSET_DROP
        | PR_CAP_AMBIENT => Long,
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

/// `mincore`'s, with a byte for each page.
pub fn page_vector(&[_, len, ..]: &Words) -> Result<Kind> {
    Ok(Struct((len as u32).div_ceil(4096)))
}

/// The last argument of `mq_open`, which a C library need not set without `O_CREAT`.
pub fn queue_attributes(&[_, flags, ..]: &Words) -> Result<Kind> {
    Ok(if flags as u32 & O_CREAT == 0 { Kind::Null } else { Struct(64) })
}

/// A System V message: its type, and then its text.
pub fn message(&[_, _, len, ..]: &Words) -> Result<Kind> {
    (len as u32).checked_add(8).map(Struct).ok_or(Errno::INVAL)
}

pub fn msgctl(&[_, command, ..]: &Words) -> Result<Kind> {
    use libc::*;
    Ok(match command as i32 {
        IPC_RMID => Kind::Null,
        IPC_STAT | IPC_SET | MSG_STAT => Struct(size_of::<msqid_ds>() as u32),
        IPC_INFO | MSG_INFO => Struct(size_of::<msginfo>() as u32),
        _ => return Err(Errno::INVAL),
    })
}

pub fn shmctl(&[_, command, ..]: &Words) -> Result<Kind> {
    use libc::*;
    const SHM_STAT: i32 = 13;
    const SHM_INFO: i32 = 14;
    Ok(match command as i32 {
        IPC_RMID | SHM_LOCK | SHM_UNLOCK => Kind::Null,
        IPC_STAT | IPC_SET | SHM_STAT => Struct(size_of::<shmid_ds>() as u32),
        IPC_INFO => Struct(72),
        SHM_INFO => Struct(48),
        _ => return Err(Errno::INVAL),
    })
}

/// The fourth argument of `futex`: a time, a count or nothing.
pub fn futex_time(words: &Words) -> Result<Kind> {
    Ok(match futex_operation(words) {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_WAIT_REQUEUE_PI => Struct(16),
        FUTEX_WAKE | FUTEX_WAKE_BITSET | FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP
        | FUTEX_CMP_REQUEUE_PI | FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI => Size,
        _ => return Err(Errno::NOSYS),
    })
}

/// The fifth: a second futex, or nothing.
pub fn futex_other(words: &Words) -> Result<Kind> {
    Ok(match futex_operation(words) {
        FUTEX_REQUEUE
        | FUTEX_CMP_REQUEUE
        | FUTEX_WAKE_OP
        | FUTEX_WAIT_REQUEUE_PI
        | FUTEX_CMP_REQUEUE_PI => Struct(4),
        _ => Size,
    })
}

fn futex_operation(&[_, operation, ..]: &Words) -> u32 {
    operation as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)
}
