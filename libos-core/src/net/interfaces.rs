//! The network interfaces that a guest sees, like Linux's `net_device`s. None of them is the
//! host's.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use linux_raw_sys::net::net_device_flags as flags;
use linux_raw_sys::{if_arp, ioctl as request};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::net::{Address, Family};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::Task;

pub struct Interface {
    pub index: u32,
    pub name: &'static str,
    /// `ARPHRD_*`
    pub hardware: u16,
    /// `IFF_*`
    pub flags: u32,
    pub mtu: u32,
    /// Each with the length of its prefix.
    pub ipv4: (Ipv4Addr, u8),
    pub ipv6: (Ipv6Addr, u8),
}

pub const QUEUE_LENGTH: u32 = 1000;
const WORKING: u32 = flags::IFF_UP as u32 | flags::IFF_RUNNING as u32 | flags::IFF_LOWER_UP as u32;

pub const LOOPBACK: Interface = Interface {
    index: 1,
    name: "lo",
    hardware: if_arp::ARPHRD_LOOPBACK as u16,
    flags: WORKING | flags::IFF_LOOPBACK as u32,
    mtu: 65536,
    ipv4: (Ipv4Addr::LOCALHOST, 8),
    ipv6: (Ipv6Addr::LOCALHOST, 128),
};

/// `AI_ADDRCONFIG` finds nothing on a machine that has only loopback. These addresses are the ones
/// that IANA has set aside as dummies.
const OUTSIDE: Interface = Interface {
    index: 2,
    name: "host0",
    hardware: if_arp::ARPHRD_NONE as u16,
    flags: WORKING | flags::IFF_NOARP as u32,
    mtu: 1500,
    ipv4: (Ipv4Addr::new(192, 0, 0, 8), 32),
    ipv6: (Ipv6Addr::new(0x100, 0, 0, 1, 0, 0, 0, 1), 128),
};

/// Loopback, and if any rule leads outside, one more.
pub fn all(task: &Task) -> &'static [Interface] {
    let rules = &task.kernel.config.policy.network;
    if rules.connect.is_empty() && rules.listen.is_empty() {
        &[LOOPBACK]
    } else {
        &[LOOPBACK, OUTSIDE]
    }
}

/// Whether a packet for `ip` stays in the sandbox.
pub fn is_own(ip: IpAddr) -> bool {
    ip.is_loopback() || ip == OUTSIDE.ipv4.0 || ip == OUTSIDE.ipv6.0
}

/// `struct ifreq`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct InterfaceRequest {
    name: [u8; 16],
    value: [u8; 24],
}

/// `struct ifconf`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct InterfaceList {
    length: i32,
    padding: u32,
    entries: u64,
}

impl Interface {
    fn answer(&self, value: &[u8]) -> InterfaceRequest {
        let mut answer = InterfaceRequest::default();
        answer.name[..self.name.len()].copy_from_slice(self.name.as_bytes());
        answer.value[..value.len()].copy_from_slice(value);
        answer
    }

    fn answer_with(&self, ip: Ipv4Addr) -> InterfaceRequest {
        self.answer(&Address::Inet((ip, 0).into()).encode(Family::IPV4))
    }
}

/// Answers the `SIOCGIF*` requests, which any socket takes.
pub fn ioctl(task: &Task, number: u32, argument: u64) -> Result {
    let answer: fn(&Interface) -> InterfaceRequest = match number {
        request::SIOCGIFCONF => return list(task, Ptr::new(argument)),
        request::SIOCGIFNAME | request::SIOCGIFINDEX => |it| it.answer(it.index.as_bytes()),
        request::SIOCGIFFLAGS => |it| it.answer((it.flags as u16).as_bytes()),
        request::SIOCGIFMTU => |it| it.answer(it.mtu.as_bytes()),
        request::SIOCGIFHWADDR => |it| it.answer(it.hardware.as_bytes()),
        request::SIOCGIFTXQLEN => |it| it.answer(QUEUE_LENGTH.as_bytes()),
        request::SIOCGIFMETRIC | request::SIOCGIFMAP => |it| it.answer(&[]),
        request::SIOCGIFADDR | request::SIOCGIFDSTADDR => |it| it.answer_with(it.ipv4.0),
        request::SIOCGIFBRDADDR => |it| it.answer_with(Ipv4Addr::UNSPECIFIED),
        request::SIOCGIFNETMASK => |it| it.answer_with((u32::MAX << (32 - it.ipv4.1)).into()),
        request::SIOCSIFADDR | request::SIOCSIFFLAGS | request::SIOCSIFMTU => {
            return Err(Errno::PERM);
        }
        _ => return Err(Errno::NOTTY),
    };
    let at = Ptr::<InterfaceRequest>::new(argument);
    let InterfaceRequest { name, value } = at.read()?;
    let is_meant = |interface: &&Interface| match number {
        request::SIOCGIFNAME => value.starts_with(interface.index.as_bytes()),
        _ => name.split(|&byte| byte == 0).next() == Some(interface.name.as_bytes()),
    };
    at.write(&answer(all(task).iter().find(is_meant).ok_or(Errno::NODEV)?))
}

/// With no buffer, it tells how long one would have to be.
fn list(task: &Task, at: Ptr<InterfaceList>) -> Result {
    let listing = at.read()?;
    let mut entries: Vec<_> = all(task).iter().map(|it| it.answer_with(it.ipv4.0)).collect();
    if listing.entries != 0 {
        entries.truncate(listing.length.max(0) as usize / size_of::<InterfaceRequest>());
        Ptr::new(listing.entries).write_array(&entries)?;
    }
    at.write(&InterfaceList { length: entries.as_bytes().len() as i32, ..listing })
}
