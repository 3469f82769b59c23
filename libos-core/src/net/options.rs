//! Socket options, like Linux's `sock_setsockopt`.
//!
//! The kernel remembers each, since a socket may gain a host socket later, and passes on those
//! that the host takes.

use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use linux_raw_sys::net as linux;
use smallvec::SmallVec;
use zerocopy::{FromBytes, IntoBytes};

use super::Socket;
use crate::abi::net::option::*;
use crate::abi::net::{Family, OptionName, SocketKind};
use crate::abi::poll::Events;
use crate::abi::time::Timeval;
use crate::abi::{Errno, Result};
use crate::pal::{READABLE_OPTIONS, SETTABLE_OPTIONS, host_io};
use crate::process::{Capability, Task};

/// `/proc/sys/net/core/wmem_default`, and `rmem_default`.
pub const DEFAULT_BUFFER: i32 = 212_992;
/// `wmem_max` and `rmem_max`.
pub const MAX_BUFFER: u32 = 4 << 20;
/// The most that any option's value takes up.
const MAX_VALUE: usize = 512;
/// The `struct linger` with which closing a socket resets its connection.
const RESETTING: [i32; 2] = [1, 0];

#[derive(Clone, Default)]
pub struct Options {
    /// The integers that have been set.
    pub(super) values: SmallVec<[(OptionName, i32); 4]>,
    pub(super) receive_timeout: Option<Duration>,
    pub(super) send_timeout: Option<Duration>,
    /// `struct linger`
    pub(super) linger: [i32; 2],
}

/// What an integer option can hold.
enum Domain {
    Flag,
    Range(RangeInclusive<i32>),
    /// One byte, or -1 for the default.
    Byte,
    /// A size, which Linux doubles for its bookkeeping, and raises to this least one.
    Buffer(u32),
}

/// The domain and the default of each integer option.
fn describe(name: OptionName) -> Option<(Domain, i32)> {
    use Domain::{Buffer, Byte, Flag, Range};
    Some(match name {
        SO_BROADCAST | SO_DEBUG | SO_DONTROUTE | SO_KEEPALIVE | SO_NO_CHECK | SO_OOBINLINE
        | SO_PASSCRED | SO_REUSEADDR | SO_REUSEPORT => (Flag, 0),
        IP_BIND_ADDRESS_NO_PORT | IP_PKTINFO | IP_RECVERR | IP_RECVTOS | IP_RECVTTL => (Flag, 0),
        IPV6_DONTFRAG | IPV6_RECVERR | IPV6_RECVHOPLIMIT | IPV6_RECVPKTINFO | IPV6_RECVTCLASS
        | IPV6_V6ONLY => (Flag, 0),
        TCP_CORK | TCP_NODELAY => (Flag, 0),
        IP_MULTICAST_LOOP | IPV6_MULTICAST_LOOP | TCP_QUICKACK => (Flag, 1),
        SO_RCVBUF => (Buffer(2304), DEFAULT_BUFFER),
        SO_SNDBUF => (Buffer(4608), DEFAULT_BUFFER),
        SO_RCVLOWAT => (Range(0..=i32::MAX), 1),
        SO_MARK | SO_PRIORITY | IP_TOS | TCP_DEFER_ACCEPT | TCP_NOTSENT_LOWAT => {
            (Range(i32::MIN..=i32::MAX), 0)
        }
        IP_TTL | IPV6_UNICAST_HOPS => (Byte, 64),
        IP_MULTICAST_TTL | IPV6_MULTICAST_HOPS => (Byte, 1),
        IPV6_TCLASS => (Byte, 0),
        IP_MTU_DISCOVER | IPV6_MTU_DISCOVER => (Range(0..=5), 1),
        TCP_KEEPCNT => (Range(1..=127), 9),
        TCP_KEEPIDLE => (Range(1..=32767), 7200),
        TCP_KEEPINTVL => (Range(1..=32767), 75),
        TCP_MAXSEG => (Range(0..=32767), 536),
        TCP_SYNCNT => (Range(1..=127), 6),
        TCP_FASTOPEN | TCP_USER_TIMEOUT | TCP_WINDOW_CLAMP => (Range(0..=i32::MAX), 0),
        _ => return None,
    })
}

/// The value that the host must be given, to end up with `value`.
pub(super) fn for_host(name: OptionName, value: i32) -> i32 {
    if matches!(name, SO_RCVBUF | SO_SNDBUF) { value / 2 } else { value }
}

impl Options {
    /// The value of an integer option, if it has been set.
    pub fn chosen(&self, name: OptionName) -> Option<i32> {
        self.values.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    fn choose(&mut self, name: OptionName, value: i32) {
        self.values.retain(|entry| entry.0 != name);
        self.values.push((name, value));
    }

    /// How long a wait for `wanted` may last.
    pub fn timeout(&self, wanted: Events) -> Option<Duration> {
        if wanted == Events::IN { self.receive_timeout } else { self.send_timeout }
    }

    pub fn resets_on_close(&self) -> bool {
        self.linger == RESETTING
    }

    /// Those that a new host socket must be given.
    pub fn for_host(&self) -> Vec<(OptionName, i32)> {
        let passed_on = self.values.iter().filter(|entry| SETTABLE_OPTIONS.contains(&entry.0));
        passed_on.map(|&(name, value)| (name, for_host(name, value))).collect()
    }
}

impl Socket {
    /// The value of an integer option.
    pub(super) fn number(&self, name: OptionName) -> i32 {
        let chosen = self.options.lock().chosen(name);
        chosen.or_else(|| Some(describe(name)?.1)).unwrap_or(0)
    }

    pub(super) fn is_set(&self, name: OptionName) -> bool {
        self.number(name) != 0
    }

    fn is_inet(&self) -> bool {
        matches!(self.family, Family::IPV4 | Family::IPV6)
    }

    fn has_level(&self, level: u32) -> bool {
        match level {
            linux::SOL_SOCKET => true,
            linux::SOL_IP => self.is_inet(),
            linux::SOL_IPV6 => self.family == Family::IPV6,
            linux::SOL_TCP => self.is_inet() && self.kind == SocketKind::Stream,
            linux::SOL_UDP => self.is_inet() && self.kind == SocketKind::Datagram,
            _ => false,
        }
    }

    /// `getsockopt(2)`
    pub fn option(&self, name: OptionName) -> Result<Vec<u8>> {
        if !self.has_level(name.level) {
            let is_unknown = matches!(self.family, Family::IPV6 | Family::NETLINK);
            return Err(if is_unknown { Errno::NOPROTOOPT } else { Errno::OPNOTSUPP });
        }
        let integer = |value: i32| Ok(value.as_bytes().into());
        if let Some(error) = (name == SO_ERROR).then(|| self.protocol.take_error()).flatten() {
            return integer(error.raw().into());
        }
        if let Some(host) = self.protocol.host().filter(|_| READABLE_OPTIONS.contains(&name)) {
            let mut value = [0; MAX_VALUE];
            let length = host_io().socket_option(&host, name, &mut value)?;
            return Ok(value[..length.min(MAX_VALUE)].into());
        }
        if let Some(value) = self.protocol.option(name) {
            return Ok(value);
        }
        let time = |wanted| {
            let timeout = self.options.lock().timeout(wanted);
            Ok(Timeval::from(timeout.unwrap_or_default()).as_bytes().into())
        };
        match name {
            SO_ERROR => integer(0),
            SO_TYPE => integer(self.kind as i32),
            SO_DOMAIN => integer(self.family.0.into()),
            SO_PROTOCOL if self.has_level(linux::SOL_TCP) => integer(linux::SOL_TCP as i32),
            SO_PROTOCOL if self.has_level(linux::SOL_UDP) => integer(linux::SOL_UDP as i32),
            SO_PROTOCOL => integer(0),
            SO_ACCEPTCONN => integer(self.protocol.is_listening().into()),
            SO_SNDLOWAT => integer(1),
            // No process, and no user or group.
            SO_PEERCRED => Ok([0, -1, -1].as_bytes().into()),
            SO_PEERGROUPS => Err(Errno::NODATA),
            SO_LINGER => Ok(self.options.lock().linger.as_bytes().into()),
            SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW => time(Events::IN),
            SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW => time(Events::OUT),
            _ if describe(name).is_some() => integer(self.number(name)),
            _ => Err(Errno::NOPROTOOPT),
        }
    }

    /// `setsockopt(2)`
    pub fn set_option(&self, task: &Task, name: OptionName, value: &[u8]) -> Result {
        if !self.has_level(name.level) {
            let is_unix = self.family == Family::UNIX;
            return Err(if is_unix { Errno::OPNOTSUPP } else { Errno::NOPROTOOPT });
        }
        let is_admin = || task.credentials().has(Capability::NET_ADMIN);
        match name {
            SO_LINGER => self.set_linger(read(value)?)?,
            SO_RCVTIMEO_OLD | SO_RCVTIMEO_NEW => {
                self.options.lock().receive_timeout = timeout(read(value)?)?;
            }
            SO_SNDTIMEO_OLD | SO_SNDTIMEO_NEW => {
                self.options.lock().send_timeout = timeout(read(value)?)?;
            }
            SO_MARK | SO_RCVBUFFORCE | SO_SNDBUFFORCE if !is_admin() => return Err(Errno::PERM),
            SO_RCVBUFFORCE => self.set_number(SO_RCVBUF, value)?,
            SO_SNDBUFFORCE => self.set_number(SO_SNDBUF, value)?,
            _ => self.set_number(name, value)?,
        }
        Ok(())
    }

    /// The host hears of it at once, since the sandbox may be killed before it closes the socket.
    fn set_linger(&self, [on, seconds]: [i32; 2]) -> Result {
        let linger = [(on != 0).into(), seconds];
        let (resets, did_reset) = (linger == RESETTING, self.options.lock().resets_on_close());
        if let Some(host) = self.protocol.host().filter(|_| resets != did_reset) {
            host_io().reset_on_close(&host, resets)?;
        }
        self.options.lock().linger = linger;
        Ok(())
    }

    pub(super) fn set_number(&self, name: OptionName, value: &[u8]) -> Result {
        let (domain, default) = describe(name).ok_or(Errno::NOPROTOOPT)?;
        let given = match value {
            [byte] if name.level == linux::SOL_IP => (*byte).into(),
            _ => read::<i32>(value)?,
        };
        let value = match (domain, given) {
            (Domain::Flag, _) => (given != 0).into(),
            (Domain::Range(range), _) if range.contains(&given) => given,
            (Domain::Byte, -1) => default,
            (Domain::Byte, 0..=255) => given,
            (Domain::Buffer(least), _) => ((given as u32).min(MAX_BUFFER) * 2).max(least) as i32,
            _ => return Err(Errno::INVAL),
        };
        if let Some(host) = self.protocol.host().filter(|_| SETTABLE_OPTIONS.contains(&name)) {
            host_io().set_socket_option(&host, name, for_host(name, value))?;
        }
        self.options.lock().choose(name, value);
        self.protocol.options_changed(self);
        Ok(())
    }
}

fn read<T: FromBytes>(value: &[u8]) -> Result<T> {
    T::read_from_prefix(value).map(|(value, _)| value).map_err(|_| Errno::INVAL)
}

/// Zero is no limit, and a negative time is no waiting.
fn timeout(time: Timeval) -> Result<Option<Duration>> {
    match (time.seconds, time.micros) {
        (_, ..0 | 1_000_000..) => Err(Errno::DOM),
        (0, 0) => Ok(None),
        (..0, _) => Ok(Some(Duration::ZERO)),
        _ => time.duration().map(Some),
    }
}
