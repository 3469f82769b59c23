//! Readiness events of `poll` and `epoll`.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::fs::Fd;

bitflags::bitflags! {
    /// What a file is ready for. `poll` and `epoll` share these bits.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Events: u16 {
        const IN = linux::POLLIN as u16;
        const PRI = linux::POLLPRI as u16;
        const OUT = linux::POLLOUT as u16;
        const ERR = linux::POLLERR as u16;
        const HUP = linux::POLLHUP as u16;
        const NVAL = linux::POLLNVAL as u16;
        const RDNORM = linux::POLLRDNORM as u16;
        const RDBAND = linux::POLLRDBAND as u16;
        const WRNORM = linux::POLLWRNORM as u16;
        const WRBAND = linux::POLLWRBAND as u16;
        const RDHUP = linux::POLLRDHUP as u16;
    }
}

impl Events {
    pub const READABLE: Self = Self::IN.union(Self::RDNORM);
    pub const WRITABLE: Self = Self::OUT.union(Self::WRNORM);
    /// Reported whether or not they were asked for.
    pub const ALWAYS: Self = Self::ERR.union(Self::HUP);

    /// These events if `condition` holds, else none.
    pub const fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}

/// `struct pollfd`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PollFd {
    pub fd: Fd,
    pub wanted: u16,
    pub ready: u16,
}

/// `struct epoll_event`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct EpollEvent {
    /// [`Events`] in the lower half, and [`EpollMode`] in the upper.
    pub events: u32,
    pub data: u64,
}

bitflags::bitflags! {
    /// How an `epoll` entry reports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct EpollMode: u32 {
        const EXCLUSIVE = linux::EPOLLEXCLUSIVE;
        const ONESHOT = linux::EPOLLONESHOT;
        const EDGE = linux::EPOLLET;
    }
}
