//! The table of bound ports for one transport, like Linux's `inet_bind_hashbucket`s. They are the
//! sandbox's own. `T` is what a client finds at one.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::abi::{Errno, Result};
use crate::net::interfaces::is_own;
use crate::sync::Mutex;
use crate::time::Instant;

/// `/proc/sys/net/ipv4/ip_local_port_range`
pub const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

pub struct Ports<T> {
    table: Mutex<Table<T>>,
}

impl<T> Default for Ports<T> {
    fn default() -> Self {
        let (holders, used) = Default::default();
        Self { table: Mutex::new(Table { holders, used, last_serial: 0, cursor: None }) }
    }
}

struct Table<T> {
    holders: BTreeMap<u16, SmallVec<[Holder<T>; 1]>>,
    /// A bit for each port, set once it has been held. Empty until the first is.
    used: Vec<u8>,
    last_serial: u64,
    /// Where the search for a free port goes on.
    cursor: Option<usize>,
}

struct Holder<T> {
    serial: u64,
    request: Request,
    /// With none, the socket is idle.
    receiver: Option<Arc<T>>,
}

/// What a socket asks for.
#[derive(Clone, Copy)]
pub struct Request {
    /// With port 0, any free port.
    pub address: SocketAddr,
    /// Whether the IPv6 wildcard stands for IPv4 addresses too.
    pub takes_ipv4: bool,
    /// It can share the address with another that says the same, unless both are receivers.
    pub shares_idle: bool,
    /// It can even if they are.
    pub shares_always: bool,
    /// It keeps nobody from the address, and gets a caller only if nobody else has taken it.
    pub yields: bool,
}

impl Request {
    /// How closely this covers `ip`, if it does. The least is the closest.
    pub fn distance(&self, ip: IpAddr) -> Option<u8> {
        match self.address.ip() {
            own if own == ip => Some(0),
            own if !own.is_unspecified() => None,
            own if own.is_ipv4() == ip.is_ipv4() => Some(1),
            own => (own.is_ipv6() && self.takes_ipv4).then_some(2),
        }
    }
}

impl<T> Holder<T> {
    fn excludes(&self, other: &Request) -> bool {
        let own = &self.request;
        let overlaps = own.distance(other.address.ip()).or(other.distance(own.address.ip()));
        let shares = own.shares_always && other.shares_always
            || own.shares_idle && other.shares_idle && self.receiver.is_none();
        overlaps.is_some() && !shares && !own.yields && !other.yields
    }
}

impl<T> Table<T> {
    fn free_port(&mut self) -> Option<u16> {
        // Two runs of a program should not have the same ports.
        let start = self.cursor.unwrap_or_else(|| Instant::now().0.subsec_micros() as usize);
        let port_at = |index: usize| EPHEMERAL.start() + (index % EPHEMERAL.len()) as u16;
        let free = (start..start + EPHEMERAL.len())
            .find(|&index| !self.holders.contains_key(&port_at(index)))?;
        self.cursor = Some(free + 1);
        Some(port_at(free))
    }

    fn at(&self, port: u16) -> &[Holder<T>] {
        self.holders.get(&port).map_or(&[], |holders| holders)
    }
}

impl<T> Ports<T> {
    pub fn bind(self: &Arc<Self>, mut request: Request) -> Result<Binding<T>> {
        let mut table = self.table.lock();
        if request.address.port() == 0 {
            request.address.set_port(table.free_port().ok_or(Errno::ADDRINUSE)?);
        }
        let port = request.address.port();
        if table.at(port).iter().any(|holder| holder.excludes(&request)) {
            return Err(Errno::ADDRINUSE);
        }
        table.last_serial += 1;
        let serial = table.last_serial;
        table.holders.entry(port).or_default().push(Holder { serial, request, receiver: None });
        table.used.resize((usize::from(u16::MAX) + 1) / 8, 0);
        table.used[usize::from(port / 8)] |= 1 << (port % 8);
        Ok(Binding { ports: self.clone(), serial, request })
    }

    /// The receiver that is closest to `to`, of those that `accept` the caller. Equals take their
    /// callers by the port that each calls from.
    pub fn find(&self, to: SocketAddr, from: u16, accept: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let table = self.table.lock();
        let mut found: SmallVec<[_; 4]> = (table.at(to.port()).iter())
            .filter_map(|holder| {
                let Holder { request, receiver, .. } = holder;
                Some(((request.yields, request.distance(to.ip())?), receiver.as_ref()?))
            })
            .filter(|&((_, distance), receiver)| {
                (distance == 0 || is_own(to.ip())) && accept(receiver)
            })
            .collect();
        let closest = found.iter().map(|entry| entry.0).min()?;
        found.retain(|entry| entry.0 == closest);
        Some(found[usize::from(from) % found.len()].1.clone())
    }

    pub fn is_held(&self, port: u16) -> bool {
        !self.table.lock().at(port).is_empty()
    }

    /// Whether `address` is one that the sandbox has, or has had.
    pub fn has_used(&self, address: SocketAddr) -> bool {
        let port = address.port();
        let bits = self.table.lock().used.get(usize::from(port / 8)).copied().unwrap_or(0);
        is_own(address.ip()) && bits >> (port % 8) & 1 != 0
    }
}

/// A socket's hold on an address, given up when dropped.
pub struct Binding<T> {
    ports: Arc<Ports<T>>,
    serial: u64,
    request: Request,
}

impl<T> Binding<T> {
    pub fn address(&self) -> SocketAddr {
        self.request.address
    }

    /// Lets callers find `receiver` here; or with none, makes the socket idle again.
    pub fn receive_with(&self, receiver: Option<Arc<T>>) -> Result {
        let mut table = self.ports.table.lock();
        let port = self.address().port();
        let mut others = table.at(port).iter().filter(|holder| holder.serial != self.serial);
        if receiver.is_some() && others.any(|holder| holder.excludes(&self.request)) {
            return Err(Errno::ADDRINUSE);
        }
        let mut holders = table.holders.get_mut(&port).into_iter().flatten();
        if let Some(holder) = holders.find(|holder| holder.serial == self.serial) {
            holder.receiver = receiver;
        }
        Ok(())
    }
}

impl<T> Drop for Binding<T> {
    fn drop(&mut self) {
        let mut table = self.ports.table.lock();
        let port = self.address().port();
        let holders = table.holders.entry(port).or_default();
        holders.retain(|holder| holder.serial != self.serial);
        if holders.is_empty() {
            table.holders.remove(&port);
        }
    }
}
