//! TCP: a connection inside the sandbox, or one of the host's.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddr;

use zerocopy::IntoBytes;

use super::{Binding, Bound, HostSocket, rules, source};
use crate::abi::net::option::{SO_ERROR, TCP_INFO};
use crate::abi::net::{Address, Family, Measure, MessageFlags, OptionName, Shutdown, tcp_state};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::net::backlog::Backlog;
use crate::net::connection::{ConnectionKind, End, Progress};
use crate::net::{Incoming, Outgoing, Protocol, Socket};
use crate::pal::{Handle, Purpose, SEND_FLAGS, host_io};
use crate::policy::{Refusal, Usage};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue};

/// The size of `struct tcp_info` in Linux 6.1.
const INFO_SIZE: usize = 232;

pub type Listener = Backlog<PendingConnection>;

/// The addresses of a connection that waits to be accepted.
pub struct PendingConnection {
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

#[derive(Default)]
pub struct Tcp {
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) binding: Option<Binding<Listener>>,
    /// The address that the rules let this socket have on the host.
    exposed: Option<SocketAddr>,
    /// A host socket that only keeps that address from being taken.
    reservation: Option<Arc<Handle>>,
    /// The caller's listener at that address, which is never shut down.
    inherited: Option<HostSocket>,
    /// `bind` was never called, so the binding lasts only as long as the connection.
    pub(super) is_implicit: bool,
    /// For a connection. The host may yet have to be asked for it.
    pub(super) local: Option<SocketAddr>,
    pub(super) peer: Option<SocketAddr>,
    /// `connect` has not yet told how the connection turned out.
    pub(super) is_connecting: bool,
}

#[derive(Clone, Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    Listening(Arc<Listener>, Option<Arc<Handle>>),
    Private(End),
    Host(Arc<Handle>),
}

impl Stage {
    fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    fn progress(&self) -> Result<Progress> {
        let mut state = 0;
        match self {
            Self::Private(end) => return Ok(end.progress()),
            Self::Host(host) => host_io().socket_option(host, TCP_INFO, state.as_mut_bytes())?,
            _ => return Ok(Progress::Broken),
        };
        Ok(match state {
            tcp_state::SYN_SENT => Progress::Waiting,
            tcp_state::CLOSE => Progress::Broken,
            _ => Progress::Established,
        })
    }

    /// Why a connection broke, unless the guest has been told already.
    fn take_error(&self) -> Option<Errno> {
        let mut error = 0u32;
        match self {
            Self::Private(end) => return end.take_error(),
            Self::Host(host) => {
                host_io().socket_option(host, SO_ERROR, error.as_mut_bytes()).ok()?
            }
            _ => return None,
        };
        (error != 0).then(|| Errno::from_raw(error as u16))
    }
}

impl State {
    /// The socket's address in the sandbox, which it is given now if it has none.
    fn bound(&mut self, socket: &Socket) -> Result<&Binding<Listener>> {
        let binding = match self.binding.take() {
            Some(binding) => binding,
            None => {
                self.is_implicit = true;
                socket.bind_privately(&socket.network.tcp, socket.family.wildcard())?
            }
        };
        Ok(self.binding.insert(binding))
    }

    /// Makes the host socket, in place of any that has kept its address.
    fn open_host(&mut self, socket: &Socket, purpose: Purpose) -> Result<HostSocket> {
        drop(self.reservation.take());
        match (&self.inherited, purpose) {
            (Some(listener), Purpose::Listen { .. }) => Ok(listener.clone()),
            _ => socket.open_host(self.exposed, purpose),
        }
    }

    fn connect_privately(
        &mut self,
        socket: &Socket,
        peer: SocketAddr,
        listener: Option<Arc<Listener>>,
    ) -> Result {
        let local = source(self.bound(socket).map_err(|_| Errno::ADDRNOTAVAIL)?.address(), peer);
        // Of the sockets that share the address, the caller's port decides which one answers.
        let listener = socket.network.tcp.find(peer, local.port(), |_| true).or(listener);
        let [near, far] =
            End::pair(ConnectionKind::Tcp, [socket.queue.clone(), WaitQueue::default()]);
        near.offer_window(socket);
        let call = PendingConnection { from: local, to: peer };
        if listener.is_none_or(|listener| listener.push(far.clone(), call, true).is_err()) {
            far.hold_peer();
            far.close(true);
        }
        (self.stage, self.local) = (Stage::Private(near), Some(local));
        Ok(())
    }

    /// Ends the connection or the listening, and leaves the socket free to start again.
    fn disconnect(&mut self, socket: &Socket, abrupt: bool) {
        match mem::take(&mut self.stage) {
            Stage::Listening(listener, host) => {
                // Going idle cannot clash with anyone, and a listener can always be shut down.
                let _ = self.binding.as_ref().map(|binding| binding.receive_with(None));
                let own = host.filter(|_| self.inherited.is_none());
                let _ = own.map(|host| host_io().shut_down(&host, Shutdown::READ));
                listener.close();
            }
            Stage::Private(end) => end.close(abrupt),
            // If the host will not, the connection ends in the ordinary way.
            Stage::Host(host) if abrupt => host_io().reset_on_close(&host, true).unwrap_or(()),
            Stage::Idle | Stage::Host(_) => {}
        }
        if mem::take(&mut self.is_implicit) {
            self.binding = None;
        }
        (self.local, self.peer, self.is_connecting) = (None, None, false);
        socket.queue.notify_all();
    }
}

impl Tcp {
    fn stage(&self) -> Stage {
        self.state.lock().stage.clone()
    }

    fn accepted(stage: Stage, local: Option<SocketAddr>, peer: SocketAddr) -> Self {
        Self { state: Mutex::new(State { stage, local, peer: Some(peer), ..State::default() }) }
    }

    /// Begins a connection. Returns `false` if one is under way already.
    fn begin(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result<bool> {
        let is_free = |state: &State| match state.stage.is_idle() {
            false if !state.is_connecting => Err(Errno::ISCONN),
            is_idle => Ok(is_idle),
        };
        if !is_free(&self.state.lock())? {
            return Ok(false);
        }
        let peer = socket.parse_peer(address)?;
        let listener = socket.network.tcp.find(peer, 0, |_| true);
        let is_outside = listener.is_none() && rules::may_connect(task, peer)?;
        if listener.is_none() && !is_outside && !socket.network.tcp.has_used(peer) {
            return Err(rules::refuse(task, Refusal::Connect(peer)));
        }

        let mut state = self.state.lock();
        if !is_free(&state)? {
            return Ok(false);
        }
        if is_outside {
            task.kernel.note(|| Some(Usage::Connect(peer)));
            let (host, local) = state.open_host(socket, Purpose::Connect(peer))?;
            (state.stage, state.local) = (Stage::Host(host), Some(local));
        } else {
            state.connect_privately(socket, peer, listener)?;
        }
        (state.peer, state.is_connecting) = (Some(peer), true);
        drop(state);
        socket.queue.notify_all();
        Ok(true)
    }

    /// Tells how the connection that was begun has turned out.
    fn finish(&self, socket: &Socket) -> Result {
        let mut state = self.state.lock();
        match state.stage.progress()? {
            Progress::Waiting => Err(Errno::AGAIN),
            Progress::Established => {
                state.is_connecting = false;
                Ok(())
            }
            Progress::Broken => {
                let error = state.stage.take_error().unwrap_or(Errno::CONNABORTED);
                state.disconnect(socket, false);
                Err(error)
            }
        }
    }
}

impl Protocol for Tcp {
    fn bind(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result {
        let is_free = |state: &State| state.binding.is_none() && state.stage.is_idle();
        let address = socket.parse_local(address)?;
        if !is_free(&self.state.lock()) {
            return Err(Errno::INVAL);
        }
        let Bound { binding, host, is_inherited } =
            socket.bind_inet(task, &socket.network.tcp, address)?;
        let mut state = self.state.lock();
        if !is_free(&state) {
            return Err(Errno::INVAL);
        }
        state.binding = Some(binding);
        state.inherited = host.clone().filter(|_| is_inherited);
        (state.reservation, state.exposed) = host.unzip();
        Ok(())
    }

    fn connect(&self, task: &Task, socket: &Socket, address: &[u8], may_wait: bool) -> Result {
        if Family::of(address)? == Family::NONE {
            self.state.lock().disconnect(socket, true);
            return Ok(());
        }
        let is_new = self.begin(task, socket, address)?;
        if is_new && !may_wait {
            return Err(Errno::INPROGRESS);
        }
        match socket.wait(task, may_wait, Events::OUT, || self.finish(socket)) {
            Err(Errno::AGAIN) => Err(if is_new { Errno::INPROGRESS } else { Errno::ALREADY }),
            outcome => outcome,
        }
    }

    fn listen(&self, _: &Task, socket: &Socket, backlog: usize) -> Result {
        let mut state = self.state.lock();
        if let Stage::Listening(listener, _) = &state.stage {
            listener.open(backlog);
            return Ok(());
        }
        if !state.stage.is_idle() {
            return Err(Errno::INVAL);
        }
        let listener = Arc::new(Listener::new(&socket.queue));
        listener.open(backlog);
        state.bound(socket)?.receive_with(Some(listener.clone()))?;
        let purpose = Purpose::Listen { backlog: backlog as u32 };
        let host = state.exposed.is_some().then(|| state.open_host(socket, purpose)).transpose();
        state.stage = Stage::Listening(listener, host.clone().ok().flatten().map(|host| host.0));
        if host.is_err() {
            state.disconnect(socket, true);
        }
        socket.queue.notify_all();
        host.map(drop)
    }

    fn accept(&self, socket: &Socket) -> Result<(Socket, Address)> {
        let state = self.state.lock();
        let (Stage::Listening(listener, host), exposed) = (state.stage.clone(), state.exposed)
        else {
            return Err(Errno::INVAL);
        };
        drop(state);
        let (queue, stage, local, peer) = match listener.pop(&socket.queue) {
            Some((end, PendingConnection { from, to })) => {
                end.offer_window(socket);
                (end.queue().clone(), Stage::Private(end), Some(to), from)
            }
            None => {
                let (connection, peer) = host_io().accept(&*host.ok_or(Errno::AGAIN)?)?;
                let local = exposed.filter(|local| !local.ip().is_unspecified());
                (WaitQueue::default(), Stage::Host(Arc::new(connection)), local, peer)
            }
        };
        Ok((socket.new_accepted(queue, Self::accepted(stage, local, peer)), Address::Inet(peer)))
    }

    fn local_address(&self, socket: &Socket) -> Result<Address> {
        let mut state = self.state.lock();
        if let (Stage::Host(host), None) = (&state.stage, state.local) {
            state.local = Some(host_io().local_address(host)?);
        }
        let bound = state.binding.as_ref().map(Binding::address);
        Ok(Address::Inet(state.local.or(bound).unwrap_or(socket.family.wildcard())))
    }

    fn peer_address(&self) -> Result<Address> {
        let state = self.state.lock();
        let is_sure = matches!(state.stage, Stage::Host(_)) && !state.is_connecting;
        if !is_sure && state.stage.progress()? != Progress::Established {
            return Err(Errno::NOTCONN);
        }
        state.peer.map(Address::Inet).ok_or(Errno::NOTCONN)
    }

    fn send(
        &self,
        _: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize> {
        let flags = message.flags;
        match self.stage() {
            _ if flags.contains(MessageFlags::FASTOPEN) => Err(Errno::OPNOTSUPP),
            Stage::Private(end) => end.send(socket, from, &Default::default(), flags),
            Stage::Host(host) => {
                from.lend(|bytes| host_io().send(&host, bytes, flags & SEND_FLAGS))
            }
            _ => Err(Errno::PIPE),
        }
    }

    fn receive(
        &self,
        _: &Task,
        socket: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        match self.stage() {
            Stage::Private(end) => end.receive(socket, into, flags),
            Stage::Host(host) => {
                into.lend(|room| Ok(host_io().receive(&host, room, flags)?.0)).map(Incoming::of)
            }
            _ => Err(Errno::NOTCONN),
        }
    }

    fn shut_down(&self, socket: &Socket, how: Shutdown) -> Result {
        let mut state = self.state.lock();
        match &state.stage {
            Stage::Idle => return Err(Errno::NOTCONN),
            Stage::Listening(..) if !how.contains(Shutdown::READ) => {}
            Stage::Listening(..) => state.disconnect(socket, true),
            Stage::Host(host) => host_io().shut_down(host, how)?,
            Stage::Private(end) => match end.progress() {
                Progress::Waiting => state.disconnect(socket, false),
                Progress::Established => end.shut_down(how),
                Progress::Broken => return Err(Errno::NOTCONN),
            },
        }
        Ok(())
    }

    fn ready(&self, socket: &Socket) -> Events {
        match &self.state.lock().stage {
            Stage::Idle => Events::WRITABLE | Events::HUP,
            Stage::Listening(listener, _) => Events::READABLE.when(!listener.is_empty()),
            Stage::Private(end) => end.ready(socket),
            Stage::Host(_) => Events::empty(),
        }
    }

    fn sources(&self, socket: &Socket) -> Sources {
        let state = self.state.lock();
        match &state.stage {
            // With no queue to look at, a wait makes one host call fewer.
            Stage::Host(host) if !state.is_connecting => host.into(),
            Stage::Host(host) | Stage::Listening(_, Some(host)) => {
                Sources { host: Some(host.clone()), ..(&socket.queue).into() }
            }
            _ => (&socket.queue).into(),
        }
    }

    fn host(&self) -> Option<Arc<Handle>> {
        match self.stage() {
            Stage::Host(host) | Stage::Listening(_, Some(host)) => Some(host),
            _ => None,
        }
    }

    fn is_listening(&self) -> bool {
        matches!(self.state.lock().stage, Stage::Listening(..))
    }

    fn take_error(&self) -> Option<Errno> {
        if let Stage::Private(end) = self.stage() { end.take_error() } else { None }
    }

    /// A private connection has no timing and no losses to report, only its state.
    fn option(&self, name: OptionName) -> Option<Vec<u8>> {
        let mut info = (name == TCP_INFO).then(|| vec![0; INFO_SIZE])?;
        info[0] = match self.stage() {
            Stage::Listening(..) => tcp_state::LISTEN,
            Stage::Private(end) => match end.progress() {
                Progress::Waiting => tcp_state::SYN_SENT,
                Progress::Established if end.peer_has_shut_down() => tcp_state::CLOSE_WAIT,
                Progress::Established => tcp_state::ESTABLISHED,
                Progress::Broken => tcp_state::CLOSE,
            },
            _ => tcp_state::CLOSE,
        };
        Some(info)
    }

    fn options_changed(&self, socket: &Socket) {
        if let Stage::Private(end) = self.stage() {
            end.offer_window(socket);
        }
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        match self.stage() {
            Stage::Idle => Ok(0),
            Stage::Listening(..) => Err(Errno::INVAL),
            Stage::Private(end) => Ok(end.measure(what)),
            Stage::Host(host) => host_io().measure(&host, what),
        }
    }

    fn release(&self, socket: &Socket) {
        let abrupt = socket.options.lock().resets_on_close();
        mem::take(&mut *self.state.lock()).disconnect(socket, abrupt);
    }
}
