//! UDP. Each datagram is routed on its own: to a socket of the sandbox, to the host, or to the
//! kernel's [`resolver`].

use alloc::sync::Arc;
use alloc::vec;
use core::net::SocketAddr;

use super::{Binding, Bound, resolver, rules, source};
use crate::abi::net::option::{IP_TOS, IP_TTL, IPV6_TCLASS, IPV6_UNICAST_HOPS, SO_RCVBUF};
use crate::abi::net::{Address, Family, Measure, MessageFlags, Shutdown};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::net::datagram_queue::DatagramQueue;
use crate::net::protocol::Packet;
use crate::net::{AncillaryData, Incoming, Outgoing, Protocol, Socket};
use crate::pal::{Handle, Input, Output, Purpose, host_io};
use crate::policy::{Refusal, Usage};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{SOURCES_CHANGED, WaitQueue};

const MAX_OVER_IPV4: usize = 65_507;
const MAX_OVER_IPV6: usize = 65_527;

pub type UdpQueue = DatagramQueue<ProtocolState>;

#[derive(Default)]
pub struct ProtocolState {
    /// A socket that has one takes datagrams from no other.
    peer: Option<SocketAddr>,
    /// `SO_RCVBUF`
    capacity: usize,
}

pub struct Udp {
    pub(super) datagram_queue: Arc<UdpQueue>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) binding: Option<Binding<UdpQueue>>,
    /// `bind` was never called, so the binding ends with the connection.
    pub(super) is_implicit: bool,
    /// The address that a connection has settled on.
    local: Option<SocketAddr>,
    host: Option<(Arc<Handle>, Role)>,
}

/// What a host socket is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// It listens under a rule. Anyone may write to it, and be answered.
    Server,
    /// It sends where the rules allow, and receives only from there.
    Client,
    /// The host has connected it to this peer.
    Connected(SocketAddr),
}

/// Where a datagram goes.
enum Route {
    Private(Arc<UdpQueue>),
    Host,
    Resolver,
    /// To a port of the sandbox's own, at which nobody takes it.
    Nowhere,
    /// No rule allows it.
    Refused,
}

impl UdpQueue {
    fn accepts(&self, sender: SocketAddr) -> bool {
        self.lock().protocol_state.peer.is_none_or(|peer| peer == sender)
    }

    /// Leaves a datagram, or loses it if there is no room.
    fn deliver(&self, datagram: &mut Source<'_>, sender: SocketAddr, packet: Packet) -> Result {
        let mut contents = self.lock();
        if contents.receive_queue.cost() < contents.protocol_state.capacity {
            let ancillary = AncillaryData {
                from: Some(Address::Inet(sender)),
                packet,
                ..AncillaryData::default()
            };
            contents.receive_queue.push_message(datagram, ancillary)?;
            drop(contents);
            self.queue.notify(Events::READABLE);
        }
        Ok(())
    }
}

impl Udp {
    pub fn new(queue: &WaitQueue) -> Self {
        Self { datagram_queue: Arc::new(DatagramQueue::new(queue)), state: Mutex::default() }
    }

    pub(super) fn peer(&self) -> Option<SocketAddr> {
        self.datagram_queue.lock().protocol_state.peer
    }

    pub(super) fn adopt(
        &self,
        socket: &Socket,
        state: &mut State,
        binding: Binding<UdpQueue>,
    ) -> Result {
        self.options_changed(socket);
        binding.receive_with(Some(self.datagram_queue.clone()))?;
        state.binding = Some(binding);
        Ok(())
    }

    /// The address from which the socket reaches `peer` in the sandbox. It is bound if it was not.
    fn source_for(&self, socket: &Socket, peer: SocketAddr) -> Result<SocketAddr> {
        let mut state = self.state.lock();
        if let Some(binding) = &state.binding {
            return Ok(source(binding.address(), peer));
        }
        let binding = socket.bind_privately(&socket.network.udp, socket.family.wildcard());
        let binding = binding.map_err(|_| Errno::AGAIN)?;
        let address = binding.address();
        state.is_implicit = true;
        self.adopt(socket, &mut state, binding).map(|()| source(address, peer))
    }

    fn route(task: &Task, socket: &Socket, from: SocketAddr, to: SocketAddr) -> Result<Route> {
        let ports = &socket.network.udp;
        Ok(match ports.find(to, from.port(), |datagram_queue| datagram_queue.accepts(from)) {
            Some(datagram_queue) => Route::Private(datagram_queue),
            None if rules::may_connect(task, to)? => Route::Host,
            None if resolver::stands_in_for(task, to) => Route::Resolver,
            None if ports.has_used(to) => Route::Nowhere,
            None => Route::Refused,
        })
    }

    fn host_socket(&self) -> Option<(Arc<Handle>, Role)> {
        self.state.lock().host.clone()
    }

    /// A server needs no rule to answer, and a name server is known by what it answers.
    fn note_peer(&self, task: &Task, peer: SocketAddr) {
        task.kernel.note(|| {
            let is_server = matches!(self.host_socket(), Some((_, Role::Server)));
            (!is_server && peer.port() != resolver::PORT).then_some(Usage::Connect(peer))
        });
    }

    fn send_outside(&self, socket: &Socket, from: &mut Source<'_>, to: SocketAddr) -> Result {
        let datagram = from.read_to_vec(MAX_OVER_IPV6)?;
        let mut state = self.state.lock();
        let (host, role) = match &state.host {
            Some(host) => host.clone(),
            None => {
                let (host, _) = socket.open_host(None, Purpose::Bind)?;
                let host = state.host.insert((host, Role::Client)).clone();
                socket.queue.notify(SOURCES_CHANGED);
                host
            }
        };
        drop(state);
        if role == Role::Connected(to) {
            return host_io()
                .send(&host, Input::Kernel(&datagram), MessageFlags::empty())
                .map(drop);
        }
        host_io().send_to(&host, datagram, to)
    }

    fn send_to(
        &self,
        task: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        to: SocketAddr,
        packet: Packet,
    ) -> Result {
        let role = self.host_socket().map(|host| host.1);
        if role == Some(Role::Connected(to)) {
            return self.send_outside(socket, from, to);
        }
        let sender = self.source_for(socket, to)?;
        let route = Self::route(task, socket, sender, to)?;
        // Only the host knows who has written to a server.
        if role == Some(Role::Server) && !matches!(route, Route::Private(_) | Route::Host) {
            match self.send_outside(socket, &mut from.clone(), to) {
                Err(Errno::ACCES) => {}
                outcome => return outcome,
            }
        }
        match route {
            Route::Private(datagram_queue) => {
                datagram_queue.deliver(from, sender, header(socket, to, packet))
            }
            Route::Host => {
                self.note_peer(task, to);
                self.send_outside(socket, from, to)
            }
            Route::Resolver => match resolver::answer(task, &from.read_to_vec(MAX_OVER_IPV6)?)? {
                Some(answer) => {
                    self.datagram_queue.deliver(&mut answer[..].into(), to, Packet::default())
                }
                None => Ok(()),
            },
            Route::Nowhere => {
                if self.peer() == Some(to) {
                    self.datagram_queue.lock().error = Some(Errno::CONNREFUSED);
                    socket.queue.notify(Events::ERR);
                }
                Ok(())
            }
            Route::Refused => Err(rules::refuse(task, Refusal::Connect(to))),
        }
    }

    /// Takes one datagram from the host, unless its sender is not allowed.
    fn receive_outside(
        &self,
        task: &Task,
        (host, role): &(Arc<Handle>, Role),
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Option<Incoming>> {
        let mut bytes = vec![0; into.remaining().min(MAX_OVER_IPV6)];
        // With the lock held, the datagram that is noted is the one that is received.
        let state = self.state.lock();
        if *role == Role::Server {
            host_io().note_sender(host)?;
        }
        let (length, sender) =
            host_io().receive(host, Output::Kernel(&mut bytes), flags | MessageFlags::TRUNC)?;
        drop(state);

        let sender = sender.ok_or(Errno::AGAIN)?;
        if !self.datagram_queue.accepts(sender) {
            if flags.contains(MessageFlags::PEEK) {
                host_io().receive(host, Output::Kernel(&mut []), MessageFlags::empty())?;
            }
            return Ok(None);
        }
        bytes.truncate(length);
        resolver::observe_reply(task, sender, &bytes);
        into.write_all(&bytes)?;
        let ancillary =
            AncillaryData { from: Some(Address::Inet(sender)), ..AncillaryData::default() };
        Ok(Some(Incoming { count: bytes.len(), lost: length - bytes.len(), ancillary }))
    }

    /// Takes a new peer, or none, and with it the host socket that is connected to it.
    pub(super) fn set_peer(
        &self,
        socket: &Socket,
        peer: Option<SocketAddr>,
        is_outside: bool,
    ) -> Result {
        let local = peer.map(|peer| self.source_for(socket, peer)).transpose()?;
        let mut state = self.state.lock();
        state.local = local;
        state.host.take_if(|host| matches!(host.1, Role::Connected(_)));
        match peer {
            Some(peer) if is_outside && !matches!(state.host, Some((_, Role::Server))) => {
                let (host, local) = socket.open_host(None, Purpose::Connect(peer))?;
                (state.host, state.local) = (Some((host, Role::Connected(peer))), Some(local));
            }
            None if state.is_implicit => *state = State::default(),
            _ => {}
        }
        self.datagram_queue.lock().protocol_state.peer = peer;
        socket.queue.notify(SOURCES_CHANGED);
        Ok(())
    }
}

/// Fills in what the sender's control messages left to its options.
fn header(socket: &Socket, to: SocketAddr, given: Packet) -> Packet {
    let names = if to.is_ipv4() { [IP_TTL, IP_TOS] } else { [IPV6_UNICAST_HOPS, IPV6_TCLASS] };
    let [hops, class] = names.map(|name| Some(socket.number(name) as u8));
    Packet { to: Some(to.ip()), hops: given.hops.or(hops), class: given.class.or(class) }
}

impl Protocol for Udp {
    fn bind(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result {
        let address = socket.parse_local(address)?;
        if self.state.lock().binding.is_some() {
            return Err(Errno::INVAL);
        }
        let Bound { binding, host, .. } = socket.bind_inet(task, &socket.network.udp, address)?;
        let mut state = self.state.lock();
        if state.binding.is_some() {
            return Err(Errno::INVAL);
        }
        self.adopt(socket, &mut state, binding)?;
        state.host = host.map(|(host, _)| (host, Role::Server));
        socket.queue.notify(SOURCES_CHANGED);
        Ok(())
    }

    fn connect(&self, task: &Task, socket: &Socket, address: &[u8], _: bool) -> Result {
        if Family::of(address)? == Family::NONE {
            return self.set_peer(socket, None, false);
        }
        let peer = socket.parse_peer(address)?;
        let is_server = matches!(self.host_socket(), Some((_, Role::Server)));
        match Self::route(task, socket, self.source_for(socket, peer)?, peer)? {
            // A socket of the sandbox may yet come to be there. Until then, sending is refused.
            Route::Refused if !is_server && !peer.ip().is_loopback() => {
                Err(rules::refuse(task, Refusal::Connect(peer)))
            }
            Route::Host => {
                self.note_peer(task, peer);
                self.set_peer(socket, Some(peer), true)
            }
            _ => self.set_peer(socket, Some(peer), false),
        }
    }

    fn local_address(&self, socket: &Socket) -> Result<Address> {
        let state = self.state.lock();
        let bound = state.binding.as_ref().map(Binding::address);
        Ok(Address::Inet(state.local.or(bound).unwrap_or(socket.family.wildcard())))
    }

    fn peer_address(&self) -> Result<Address> {
        self.peer().map(Address::Inet).ok_or(Errno::NOTCONN)
    }

    fn send(
        &self,
        task: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize> {
        if message.flags.contains(MessageFlags::OOB) {
            return Err(Errno::OPNOTSUPP);
        }
        let to = match message.to.map(|address| socket.parse_peer(address)).transpose()? {
            Some(to) if to.port() == 0 => return Err(Errno::INVAL),
            to => to.or_else(|| self.peer()).ok_or(Errno::DESTADDRREQ)?,
        };
        let length = from.remaining();
        if length > if to.is_ipv4() { MAX_OVER_IPV4 } else { MAX_OVER_IPV6 } {
            return Err(Errno::MSGSIZE);
        }
        if let Some(error) = self.take_error() {
            return Err(error);
        }
        if self.datagram_queue.lock().shut.contains(Shutdown::WRITE) {
            return Err(Errno::PIPE);
        }
        self.send_to(task, socket, &mut from.clone(), to, message.ancillary.packet)?;
        from.skip(length);
        Ok(length)
    }

    fn receive(
        &self,
        task: &Task,
        _: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        let flags = flags - MessageFlags::OOB;
        match self.datagram_queue.receive(into, flags) {
            Err(Errno::AGAIN) => {}
            outcome => return outcome,
        }
        let host = self.host_socket().ok_or(Errno::AGAIN)?;
        loop {
            match self.receive_outside(task, &host, into, flags)? {
                Some(message) => return Ok(message),
                None if task.interrupted() => return Err(Errno::RESTART),
                None => {}
            }
        }
    }

    /// As on Linux, a socket with no peer is shut down although the call fails.
    fn shut_down(&self, _: &Socket, how: Shutdown) -> Result {
        self.datagram_queue.shut_down(how);
        self.peer_address().map(drop)
    }

    fn ready(&self, _: &Socket) -> Events {
        self.datagram_queue.ready() | Events::WRITABLE.when(self.host().is_none())
    }

    fn host(&self) -> Option<Arc<Handle>> {
        self.host_socket().map(|host| host.0)
    }

    fn take_error(&self) -> Option<Errno> {
        self.datagram_queue.lock().error.take()
    }

    fn options_changed(&self, socket: &Socket) {
        self.datagram_queue.lock().protocol_state.capacity = socket.number(SO_RCVBUF) as usize;
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        match (what, self.host()) {
            (Measure::Unread, Some(host))
                if self.datagram_queue.lock().receive_queue.is_empty() =>
            {
                host_io().measure(&host, what)
            }
            (Measure::Unread, _) => Ok(self.datagram_queue.lock().receive_queue.first_length()),
            (Measure::Unsent, _) => Ok(0),
            (Measure::AtMark, _) => Err(Errno::NOTTY),
        }
    }

    fn release(&self, _: &Socket) {
        *self.state.lock() = State::default();
        self.datagram_queue.close();
    }
}
