//! Unix sockets of type `SOCK_DGRAM`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use super::names::{Claim, Target};
use super::{Identity, ScmRights, check_length, stamp};
use crate::abi::net::option::{SO_PASSCRED, SO_SNDBUF};
use crate::abi::net::{
    Address, Family, Measure, MessageFlags, OptionName, Shutdown, SocketKind, UnixName,
};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::net::datagram_queue::{Contents, DatagramQueue};
use crate::net::{Incoming, Outgoing, Protocol, Socket};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue};

pub type UnixQueue = DatagramQueue<ProtocolState>;

#[derive(Default)]
pub struct ProtocolState {
    pub(super) name: UnixName,
    /// A socket that has one takes datagrams from no other.
    pub(super) peer: Option<Arc<UnixQueue>>,
    /// Some sender has found the queue full.
    is_awaited: bool,
}

pub struct Datagram {
    pub(super) datagram_queue: Arc<UnixQueue>,
    pub(super) claim: Mutex<Option<Claim>>,
    /// Who made it, if it is one of a pair.
    pub(super) maker: Mutex<Option<Identity>>,
}

impl Contents<ProtocolState> {
    fn accepts(&self, sender: &Arc<UnixQueue>) -> bool {
        self.protocol_state.peer.as_ref().is_none_or(|peer| Arc::ptr_eq(peer, sender))
    }

    /// Whether there is room for a datagram from a socket with this buffer. If not, the sender will
    /// be woken.
    fn has_room(&mut self, capacity: i32) -> bool {
        let has_room = self.receive_queue.cost() < capacity as usize;
        self.protocol_state.is_awaited |= !has_room;
        has_room
    }
}

impl Datagram {
    pub fn new(queue: &WaitQueue) -> Self {
        Self {
            datagram_queue: Arc::new(DatagramQueue::new(queue)),
            claim: Mutex::default(),
            maker: Mutex::default(),
        }
    }

    pub fn pair(task: &Task, queues: &[WaitQueue; 2]) -> [Self; 2] {
        let make = |queue| Self { maker: Mutex::new(Some(Identity::of(task))), ..Self::new(queue) };
        let [first, second] = queues.each_ref().map(make);
        first.set_peer(Some(second.datagram_queue.clone()));
        second.set_peer(Some(first.datagram_queue.clone()));
        [first, second]
    }

    fn peer(&self) -> Option<Arc<UnixQueue>> {
        self.datagram_queue.lock().protocol_state.peer.clone()
    }

    fn set_peer(&self, peer: Option<Arc<UnixQueue>>) {
        self.datagram_queue.lock().protocol_state.peer = peer;
    }

    fn take_name(&self, task: &Task, socket: &Socket, name: UnixName) -> Result {
        let mut claim = self.claim.lock();
        if claim.is_some() {
            return if name == UnixName::Unnamed { Ok(()) } else { Err(Errno::INVAL) };
        }
        let target = Target::Datagram(self.datagram_queue.clone());
        let claim = claim.insert(socket.network.names.claim(task, name, socket.kind, target)?);
        self.datagram_queue.lock().protocol_state.name = claim.name.clone();
        Ok(())
    }

    /// A socket that asks who sends to it gets a name that can be sent to.
    fn prepare(&self, task: &Task, socket: &Socket) -> Result {
        if socket.is_set(SO_PASSCRED) {
            self.take_name(task, socket, UnixName::Unnamed)
        } else {
            Ok(())
        }
    }
}

fn find(task: &Task, socket: &Socket, address: &[u8]) -> Result<Arc<UnixQueue>> {
    match socket.network.names.find(task, address, SocketKind::Datagram)? {
        Target::Datagram(datagram_queue) => Ok(datagram_queue),
        Target::Listener(_) => Err(Errno::PROTOTYPE),
    }
}

impl Protocol for Datagram {
    fn bind(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result {
        self.take_name(task, socket, UnixName::parse(address)?)
    }

    fn connect(&self, task: &Task, socket: &Socket, address: &[u8], _: bool) -> Result {
        let mut peer = None;
        if Family::of(address)? != Family::NONE {
            self.prepare(task, socket)?;
            if !peer.insert(find(task, socket, address)?).lock().accepts(&self.datagram_queue) {
                return Err(Errno::PERM);
            }
        }
        self.set_peer(peer);
        socket.queue.notify(Events::WRITABLE);
        Ok(())
    }

    fn local_address(&self, _: &Socket) -> Result<Address> {
        Ok(Address::Unix(self.datagram_queue.lock().protocol_state.name.clone()))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Unix(self.peer().ok_or(Errno::NOTCONN)?.lock().protocol_state.name.clone()))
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
        self.prepare(task, socket)?;
        check_length(socket, from.remaining())?;
        let target = match message.to {
            Some(address) => find(task, socket, address)?,
            None => self.peer().ok_or(Errno::NOTCONN)?,
        };
        let own = self.datagram_queue.lock();
        let (name, shut) = (own.protocol_state.name.clone(), own.shut);
        drop(own);
        let (ancillary, capacity) =
            (stamp(task, &message.ancillary, name), socket.number(SO_SNDBUF));

        let mut contents = target.lock();
        if contents.closed {
            drop(contents);
            self.datagram_queue
                .lock()
                .protocol_state
                .peer
                .take_if(|peer| Arc::ptr_eq(peer, &target));
            return Err(Errno::CONNREFUSED);
        }
        if !contents.accepts(&self.datagram_queue) {
            return Err(Errno::PERM);
        }
        if shut.contains(Shutdown::WRITE) || contents.shut.contains(Shutdown::READ) {
            return Err(Errno::PIPE);
        }
        if !contents.has_room(capacity) {
            return Err(Errno::AGAIN);
        }
        let count = contents.receive_queue.push_message(from, ancillary)?;
        drop(contents);
        target.queue.notify(Events::READABLE);
        Ok(count)
    }

    fn receive(
        &self,
        _: &Task,
        socket: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        if flags.contains(MessageFlags::OOB) {
            return Err(Errno::OPNOTSUPP);
        }
        let message = self.datagram_queue.receive(into, flags)?;
        if mem::take(&mut self.datagram_queue.lock().protocol_state.is_awaited) {
            socket.network.room.notify(Events::WRITABLE);
        }
        Ok(message)
    }

    fn shut_down(&self, socket: &Socket, how: Shutdown) -> Result {
        self.datagram_queue.shut_down(how);
        socket.network.room.notify(Events::WRITABLE);
        Ok(())
    }

    fn ready(&self, socket: &Socket) -> Events {
        let capacity = socket.number(SO_SNDBUF);
        let has_room = self.peer().is_none_or(|peer| peer.lock().has_room(capacity));
        self.datagram_queue.ready() | Events::WRITABLE.when(has_room)
    }

    fn sources(&self, socket: &Socket) -> Sources {
        let queues = [socket.queue.clone(), socket.network.room.clone()].into();
        Sources { queues, host: None }
    }

    fn take_error(&self) -> Option<Errno> {
        None
    }

    fn option(&self, name: OptionName) -> Option<Vec<u8>> {
        self.maker.lock().as_ref()?.option(name)
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        match what {
            Measure::Unread => Ok(self.datagram_queue.lock().receive_queue.first_length()),
            Measure::Unsent => Ok(self.peer().map_or(0, |peer| peer.lock().receive_queue.len())),
            Measure::AtMark => Ok(0),
        }
    }

    fn visit_scm_rights(&self, visit: &mut dyn FnMut(&ScmRights)) {
        self.datagram_queue.lock().receive_queue.in_flight().for_each(visit);
    }

    fn release(&self, socket: &Socket) {
        *self.claim.lock() = None;
        let was_in_use = !self.datagram_queue.lock().receive_queue.is_empty();
        self.datagram_queue.close();
        if was_in_use {
            socket.network.room.notify(Events::WRITABLE);
        }
    }
}
