//! A connection between two sockets of the sandbox.
//!
//! Unix sockets and private TCP differ only in how one end learns that the other has stopped.

use alloc::sync::Arc;
use core::mem;

use super::receive_queue::{ReadMode, ReceiveQueue};
use super::unix::ScmRights;
use super::{AncillaryData, Incoming, Socket};
use crate::abi::net::option::{SO_OOBINLINE, SO_PASSCRED, SO_RCVBUF, SO_SNDBUF};
use crate::abi::net::{Measure, MessageFlags, Shutdown, SocketKind};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// What a TCP sender's buffer grows to, unless it sets a size.
const TCP_SEND_BUFFER: usize = 2 << 20;
/// The same for the receiver's.
const TCP_WINDOW: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionKind {
    Unix,
    Tcp,
}

/// How far a connection has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Progress {
    /// The listener has had no room for it yet.
    Waiting,
    #[default]
    Established,
    /// Refused or reset.
    Broken,
}

pub(super) struct Connection {
    pub(super) connection_kind: ConnectionKind,
    sides: Mutex<[Side; 2]>,
    queues: [WaitQueue; 2],
}

#[derive(Default)]
pub(super) struct Side {
    pub(super) receive_queue: ReceiveQueue,
    pub(super) progress: Progress,
    pub(super) shut: Shutdown,
    pub(super) closed: bool,
    pub(super) error: Option<Errno>,
    /// This side wants a wake-up when the other's receive queue has shrunk to this cost.
    pub(super) wake_at: Option<usize>,
    /// `SO_RCVBUF`, if a TCP socket has set it.
    pub(super) window: Option<usize>,
}

impl Side {
    fn window(&self) -> usize {
        self.window.unwrap_or(TCP_WINDOW)
    }

    fn reset(&mut self, error: Errno) {
        (self.progress, self.shut, self.error) = (Progress::Broken, Shutdown::all(), Some(error));
    }
}

/// One socket's view of a connection. It must be [closed](Self::close).
#[derive(Clone)]
pub struct End {
    pub(super) connection: Arc<Connection>,
    pub(super) index: usize,
}

impl End {
    /// The ends of a new connection, which notify these queues.
    pub fn pair(connection_kind: ConnectionKind, queues: [WaitQueue; 2]) -> [Self; 2] {
        let connection = Arc::new(Connection { connection_kind, sides: Mutex::default(), queues });
        [Self { connection: connection.clone(), index: 0 }, Self { connection, index: 1 }]
    }

    pub fn queue(&self) -> &WaitQueue {
        &self.connection.queues[self.index]
    }

    fn peer_queue(&self) -> &WaitQueue {
        &self.connection.queues[1 - self.index]
    }

    fn is_tcp(&self) -> bool {
        self.connection.connection_kind == ConnectionKind::Tcp
    }

    /// Acts on this side and the other.
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Side, &mut Side) -> T) -> T {
        let [first, second] = &mut *self.connection.sides.lock();
        if self.index == 0 { act(first, second) } else { act(second, first) }
    }

    /// How much `socket` may have sent that `peer` has not read.
    fn capacity(&self, socket: &Socket, peer: &Side) -> usize {
        if !self.is_tcp() {
            return socket.number(SO_SNDBUF) as usize;
        }
        let chosen = socket.options.lock().chosen(SO_SNDBUF);
        chosen.map_or(TCP_SEND_BUFFER, |size| size as usize) + peer.window()
    }

    /// Makes the peer heed the size that `socket` has set for its receive buffer.
    pub fn offer_window(&self, socket: &Socket) {
        let window = socket.options.lock().chosen(SO_RCVBUF).map(|size| size as usize);
        if self.with(|this, _| mem::replace(&mut this.window, window)) != window {
            self.peer_queue().notify(Events::WRITABLE);
        }
    }

    pub fn progress(&self) -> Progress {
        self.with(|this, _| this.progress)
    }

    /// Keeps the peer waiting, until it is [admitted](Self::admit_peer).
    pub fn hold_peer(&self) {
        self.with(|_, peer| peer.progress = Progress::Waiting);
    }

    pub fn admit_peer(&self) {
        let was_waiting = self.with(|_, peer| {
            let was_waiting = peer.progress == Progress::Waiting;
            if was_waiting {
                peer.progress = Progress::Established;
            }
            was_waiting
        });
        if was_waiting {
            self.peer_queue().notify(Events::WRITABLE);
        }
    }

    /// Whether the peer gave up before it was admitted.
    pub fn is_abandoned(&self) -> bool {
        self.with(|_, peer| peer.closed && peer.progress == Progress::Waiting)
    }

    pub fn send(
        &self,
        socket: &Socket,
        from: &mut Source<'_>,
        ancillary: &AncillaryData,
        flags: MessageFlags,
    ) -> Result<usize> {
        let is_stream = socket.kind == SocketKind::Stream;
        let urgent = flags.contains(MessageFlags::OOB);
        let mut was_reset = false;
        let count = self.with(|this, peer| {
            if let Some(error) = this.error.take_if(|_| self.is_tcp() || !is_stream) {
                return Err(error);
            }
            let capacity = self.capacity(socket, peer);
            let room = capacity.saturating_sub(peer.receive_queue.cost());
            match () {
                () if this.shut.contains(Shutdown::WRITE) => Err(Errno::PIPE),
                () if this.progress == Progress::Waiting => Err(Errno::AGAIN),
                () if is_stream && from.remaining() == 0 => Ok(0),
                // TCP learns that its peer has gone from the answer to what it sends.
                () if peer.closed => {
                    this.reset(Errno::PIPE);
                    was_reset = true;
                    let count = from.remaining().min(capacity);
                    from.skip(count);
                    Ok(count)
                }
                () if room == 0 => {
                    this.wake_at = Some(capacity / 2);
                    Err(Errno::AGAIN)
                }
                () if is_stream => peer.receive_queue.push_stream(from, room, ancillary, urgent),
                () => peer.receive_queue.push_message(from, ancillary.clone()),
            }
            .inspect(|_| {
                if peer.receive_queue.cost() > capacity / 2 {
                    this.wake_at = Some(capacity / 2);
                }
            })
        })?;
        if was_reset {
            self.queue().notify_all();
        } else {
            self.peer_queue().notify(Events::READABLE | Events::PRI.when(urgent));
        }
        Ok(count)
    }

    pub fn receive(
        &self,
        socket: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        let reading = ReadMode {
            // Only TCP takes this flag to mean that the bytes are not wanted.
            flags: if self.is_tcp() { flags } else { flags - MessageFlags::TRUNC },
            urgent_inline: socket.is_set(SO_OOBINLINE),
            by_sender: socket.is_set(SO_PASSCRED),
        };
        let (message, made_room) = self.with(|this, peer| {
            let taken = match socket.kind {
                SocketKind::Stream if flags.contains(MessageFlags::OOB) => {
                    this.receive_queue.take_urgent(into, reading)
                }
                SocketKind::Stream => this.receive_queue.take_stream(into, reading),
                _ => this.receive_queue.take_message(into, flags),
            };
            // `EPIPE` means that the peer had already ended its stream in good order.
            let message = match taken {
                Err(Errno::AGAIN) => match this.error.take_if(|error| *error != Errno::PIPE) {
                    Some(error) => Err(error),
                    None if this.shut.contains(Shutdown::READ) => Ok(Incoming::default()),
                    None => Err(Errno::AGAIN),
                },
                outcome => outcome,
            };
            (message, peer.wake_at.take_if(|cost| this.receive_queue.cost() <= *cost).is_some())
        });
        if made_room {
            self.peer_queue().notify(Events::WRITABLE);
        }
        message
    }

    pub fn ready(&self, socket: &Socket) -> Events {
        let urgent_inline = socket.is_set(SO_OOBINLINE);
        self.with(|this, peer| {
            let half = self.capacity(socket, peer) / 2;
            let has_room = peer.receive_queue.cost() <= half;
            // Either buffer may have shrunk since the last send.
            if !has_room {
                this.wake_at = Some(half);
            }
            let would_fail = self.is_tcp() && this.shut.contains(Shutdown::WRITE);
            Events::READABLE.when(this.receive_queue.is_readable(urgent_inline))
                | Events::PRI.when(this.receive_queue.has_urgent())
                | Events::WRITABLE
                    .when(this.progress != Progress::Waiting && has_room || would_fail)
                | Events::ERR.when(this.error.is_some())
                | after_shutdown(this.shut)
        })
    }

    pub fn shut_down(&self, how: Shutdown) {
        self.with(|this, peer| {
            this.shut |= how;
            if how.contains(Shutdown::WRITE) {
                peer.shut |= Shutdown::READ;
            }
            if how.contains(Shutdown::READ) && !self.is_tcp() {
                peer.shut |= Shutdown::WRITE;
            }
        });
        self.queue().notify_all();
        self.peer_queue().notify_all();
    }

    /// Leaves the connection. The peer sees a reset if this is `abrupt`, or leaves anything unread.
    pub fn close(&self, abrupt: bool) {
        let unread = self.with(|this, peer| {
            if peer.progress == Progress::Waiting {
                peer.reset(Errno::CONNREFUSED);
            } else if peer.progress != Progress::Broken
                && (abrupt || !this.receive_queue.is_empty())
            {
                peer.reset(Errno::CONNRESET);
            }
            peer.shut |= if self.is_tcp() { Shutdown::READ } else { Shutdown::all() };
            (this.closed, this.shut) = (true, Shutdown::all());
            mem::take(&mut this.receive_queue)
        });
        self.peer_queue().notify_all();
        drop(unread);
    }

    pub fn take_error(&self) -> Option<Errno> {
        self.with(|this, _| this.error.take())
    }

    /// Whether the peer will send no more.
    pub fn peer_has_shut_down(&self) -> bool {
        self.with(|_, peer| peer.shut.contains(Shutdown::WRITE))
    }

    pub fn measure(&self, what: Measure) -> usize {
        self.with(|this, peer| match what {
            Measure::Unread => this.receive_queue.len(),
            Measure::Unsent if self.is_tcp() => {
                peer.receive_queue.len().saturating_sub(peer.window())
            }
            Measure::Unsent => peer.receive_queue.len(),
            Measure::AtMark => this.receive_queue.is_at_mark().into(),
        })
    }

    pub fn visit_scm_rights(&self, visit: &mut dyn FnMut(&ScmRights)) {
        self.with(|this, _| this.receive_queue.in_flight().for_each(visit));
    }
}

/// What a socket is ready for once these directions have ended.
pub fn after_shutdown(shut: Shutdown) -> Events {
    (Events::READABLE | Events::RDHUP).when(shut.contains(Shutdown::READ))
        | Events::HUP.when(shut.is_all())
}
