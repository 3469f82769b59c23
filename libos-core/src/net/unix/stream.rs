//! Unix sockets with connections: `SOCK_STREAM` and `SOCK_SEQPACKET`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use super::names::{Claim, Target};
use super::{Identity, ScmRights, check_length, stamp};
use crate::abi::net::option::SO_PASSCRED;
use crate::abi::net::{Address, Measure, MessageFlags, OptionName, Shutdown, SocketKind, UnixName};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::net::backlog::Backlog;
use crate::net::connection::{ConnectionKind, End, after_shutdown};
use crate::net::{Incoming, Outgoing, Protocol, Socket};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{SOURCES_CHANGED, Sources, WaitQueue};

#[derive(Default)]
pub struct Stream {
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) name: UnixName,
    /// For a socket that was itself bound, and not accepted.
    pub(super) bound: Option<(Claim, Arc<Listener>)>,
    pub(super) connected: Option<(End, PeerInfo)>,
    /// What was shut down while there was no connection.
    pub(super) shut: Shutdown,
}

/// What one end of a connection knows of the other.
#[derive(Clone)]
pub(super) struct PeerInfo {
    pub(super) name: UnixName,
    pub(super) identity: Identity,
}

/// What the name of a socket leads to, whether or not it listens yet.
pub struct Listener {
    pub(super) backlog: Backlog<PeerInfo>,
    /// Set while the socket listens.
    pub(super) owner: Mutex<Option<PeerInfo>>,
}

impl State {
    fn listener(&self) -> Option<&Arc<Listener>> {
        self.bound.as_ref().map(|bound| &bound.1).filter(|listener| listener.backlog.is_open())
    }
}

impl Stream {
    pub fn pair(task: &Task, queues: &[WaitQueue; 2]) -> [Self; 2] {
        let peer_info = PeerInfo { name: UnixName::Unnamed, identity: Identity::of(task) };
        End::pair(ConnectionKind::Unix, queues.clone())
            .map(|end| Self::connected(UnixName::Unnamed, end, peer_info.clone()))
    }

    fn connected(name: UnixName, end: End, peer: PeerInfo) -> Self {
        Self { state: Mutex::new(State { name, connected: Some((end, peer)), ..State::default() }) }
    }

    fn end(&self) -> Option<End> {
        self.state.lock().connected.as_ref().map(|connected| connected.0.clone())
    }

    fn take_name(&self, task: &Task, socket: &Socket, name: UnixName) -> Result {
        let mut state = self.state.lock();
        if state.name != UnixName::Unnamed {
            return if name == UnixName::Unnamed { Ok(()) } else { Err(Errno::INVAL) };
        }
        let backlog = Backlog::new(&socket.queue);
        let listener = Arc::new(Listener { backlog, owner: Mutex::default() });
        let target = Target::Listener(listener.clone());
        let claim = socket.network.names.claim(task, name, socket.kind, target)?;
        state.name = claim.name.clone();
        state.bound = Some((claim, listener));
        Ok(())
    }

    fn call(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result {
        let Target::Listener(listener) = socket.network.names.find(task, address, socket.kind)?
        else {
            return Err(Errno::PROTOTYPE);
        };
        let owner = listener.owner.lock().clone().ok_or(Errno::CONNREFUSED)?;
        let mut state = self.state.lock();
        if state.connected.is_some() {
            return Err(Errno::ISCONN);
        }
        if state.listener().is_some() {
            return Err(Errno::INVAL);
        }
        let [near, far] =
            End::pair(ConnectionKind::Unix, [socket.queue.clone(), WaitQueue::default()]);
        let caller = PeerInfo { name: state.name.clone(), identity: Identity::of(task) };
        listener.backlog.push(far, caller, false)?;
        state.connected = Some((near, owner));
        drop(state);
        socket.queue.notify(SOURCES_CHANGED);
        Ok(())
    }
}

impl Protocol for Stream {
    fn bind(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result {
        self.take_name(task, socket, UnixName::parse(address)?)
    }

    fn connect(&self, task: &Task, socket: &Socket, address: &[u8], may_wait: bool) -> Result {
        if socket.is_set(SO_PASSCRED) {
            self.take_name(task, socket, UnixName::Unnamed)?;
        }
        socket.wait(task, may_wait, Events::OUT, || self.call(task, socket, address))
    }

    fn listen(&self, task: &Task, socket: &Socket, backlog: usize) -> Result {
        let state = self.state.lock();
        let (Some((_, listener)), None) = (&state.bound, &state.connected) else {
            return Err(Errno::INVAL);
        };
        listener.backlog.open(backlog);
        let owner = PeerInfo { name: state.name.clone(), identity: Identity::of(task) };
        *listener.owner.lock() = Some(owner);
        socket.network.room.notify(Events::WRITABLE);
        Ok(())
    }

    fn accept(&self, socket: &Socket) -> Result<(Socket, Address)> {
        let state = self.state.lock();
        let listener = state.listener().ok_or(Errno::INVAL)?;
        let none = if state.shut.contains(Shutdown::READ) { Errno::INVAL } else { Errno::AGAIN };
        let (end, caller) = listener.backlog.pop(&socket.network.room).ok_or(none)?;
        let (queue, address) = (end.queue().clone(), Address::Unix(caller.name.clone()));
        Ok((socket.new_accepted(queue, Self::connected(state.name.clone(), end, caller)), address))
    }

    fn local_address(&self, _: &Socket) -> Result<Address> {
        Ok(Address::Unix(self.state.lock().name.clone()))
    }

    fn peer_address(&self) -> Result<Address> {
        let state = self.state.lock();
        let (_, peer) = state.connected.as_ref().ok_or(Errno::NOTCONN)?;
        Ok(Address::Unix(peer.name.clone()))
    }

    fn send(
        &self,
        task: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize> {
        let (end, name) = (self.end(), self.state.lock().name.clone());
        let is_stream = socket.kind == SocketKind::Stream;
        if message.flags.contains(MessageFlags::OOB) && (!is_stream || from.remaining() == 0) {
            return Err(Errno::OPNOTSUPP);
        }
        if is_stream && message.to.is_some() {
            return Err(if end.is_some() { Errno::ISCONN } else { Errno::OPNOTSUPP });
        }
        let end = end.ok_or(Errno::NOTCONN)?;
        if !is_stream {
            check_length(socket, from.remaining())?;
        }
        end.send(socket, from, &stamp(task, &message.ancillary, name), message.flags)
    }

    fn receive(
        &self,
        _: &Task,
        socket: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        match (self.end(), socket.kind) {
            (None, SocketKind::Stream) => Err(Errno::INVAL),
            (None, _) => Err(Errno::NOTCONN),
            (_, SocketKind::Packets) if flags.contains(MessageFlags::OOB) => Err(Errno::OPNOTSUPP),
            (Some(end), _) => end.receive(socket, into, flags),
        }
    }

    fn shut_down(&self, socket: &Socket, how: Shutdown) -> Result {
        let mut state = self.state.lock();
        if let Some((end, _)) = &state.connected {
            end.shut_down(how);
            return Ok(());
        }
        state.shut |= how;
        if let Some(listener) = state.listener().filter(|_| how.contains(Shutdown::READ)) {
            *listener.owner.lock() = None;
        }
        socket.queue.notify_all();
        Ok(())
    }

    fn ready(&self, socket: &Socket) -> Events {
        let state = self.state.lock();
        after_shutdown(state.shut)
            | match (&state.connected, state.listener()) {
                (Some((end, _)), _) => end.ready(socket),
                (None, Some(listener)) => Events::READABLE.when(!listener.backlog.is_empty()),
                (None, None) => Events::WRITABLE | Events::HUP,
            }
    }

    fn sources(&self, socket: &Socket) -> Sources {
        let mut sources = Sources::from(&socket.queue);
        let state = self.state.lock();
        if state.connected.is_none() && state.listener().is_none() {
            sources.queues.push(socket.network.room.clone());
        }
        sources
    }

    fn is_listening(&self) -> bool {
        self.state.lock().listener().is_some()
    }

    fn take_error(&self) -> Option<Errno> {
        self.end()?.take_error()
    }

    fn option(&self, name: OptionName) -> Option<Vec<u8>> {
        let state = self.state.lock();
        match &state.connected {
            Some((_, peer)) => peer.identity.option(name),
            None => state.listener()?.owner.lock().as_ref()?.identity.option(name),
        }
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        if what == Measure::Unread && self.is_listening() {
            return Err(Errno::INVAL);
        }
        Ok(self.end().map_or(0, |end| end.measure(what)))
    }

    fn visit_scm_rights(&self, visit: &mut dyn FnMut(&ScmRights)) {
        let state = self.state.lock();
        match (&state.connected, &state.bound) {
            (Some((end, _)), _) => end.visit_scm_rights(visit),
            (None, Some((_, listener))) => listener.backlog.visit_scm_rights(visit),
            (None, None) => {}
        }
    }

    fn release(&self, socket: &Socket) {
        let State { bound, connected, .. } = mem::take(&mut *self.state.lock());
        if let Some((claim, listener)) = bound {
            drop(claim);
            listener.backlog.close();
            socket.network.room.notify(Events::WRITABLE);
        }
        if let Some((end, _)) = connected {
            end.close(false);
        }
    }
}
