//! The sandbox's host sockets. Whatever involves an address is done here, under the policy's rules.
//!
//! A socket has its addresses before the sandbox gets it, and the sandbox has no call that could
//! change them.

mod names;
mod source_filter;

use std::collections::HashSet;
use std::mem;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use clathra_protocol::monitor::{Answer, NetworkRequest, SocketRequest};
use host_os::network;
use host_os::network::local_address;
use libos_base::abi::net::{Transport, canonical};
use libos_base::pal::{Purpose, SocketPlan};
use libos_base::policy::activation::Inherited;
use libos_base::policy::network::Network;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, ipproto, sockopt};

use self::names::Names;
use crate::channel::Responder;

/// At least this many of the latest senders can be answered, and at most twice as many.
const REMEMBERED_SENDERS: usize = 1 << 15;

pub struct Sockets {
    rules: Network,
    inherited: Vec<Inherited>,
    names: Names,
    /// Each address that listens for UDP, with each that has written to it. The newer set is first.
    senders: [HashSet<(SocketAddr, SocketAddr)>; 2],
}

impl Sockets {
    pub fn new(rules: &Network, inherited: &[Inherited]) -> Self {
        let (names, senders) = (Names::new(rules.names()), Default::default());
        Self { rules: rules.clone(), inherited: inherited.into(), names, senders }
    }

    /// Whether a rule has a host name, which may have to be looked up.
    pub fn resolves_names(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn serve(
        &mut self,
        request: NetworkRequest,
        socket: Option<OwnedFd>,
        responder: Responder,
    ) {
        match (request, socket) {
            (NetworkRequest::Open(plan), _) => match self.open(&plan) {
                Ok((socket, local)) => responder.pass(Answer::Address(local), socket.as_fd()),
                Err(error) => responder.answer(Err(error)),
            },
            (NetworkRequest::Resolve(name), _) => self.names.resolve(&name, responder),
            (NetworkRequest::Use(request), Some(socket)) => {
                responder.answer(self.act_on(&socket, request));
            }
            (NetworkRequest::Use(_), None) => responder.answer(Err(Errno::BADF)),
        }
    }

    fn may_listen(&self, local: SocketAddr) -> bool {
        self.rules.allows_listen(local, |name, ip| self.names.resolves_to(name, ip))
    }

    fn may_connect(&self, peer: SocketAddr) -> bool {
        self.rules.allows_connect(peer, |name, ip| self.names.resolves_to(name, ip))
    }

    fn open(&self, plan: &SocketPlan) -> Result<(OwnedFd, SocketAddr)> {
        let may_bind = plan.local.map(|local| self.may_listen(local));
        let is_allowed = match plan.purpose {
            Purpose::Connect(peer) => self.may_connect(peer) && may_bind.unwrap_or(true),
            Purpose::Listen { .. } => may_bind.unwrap_or(false),
            Purpose::Bind => may_bind.unwrap_or(plan.transport == Transport::Udp),
            Purpose::Inherit { index } => (index as usize) < self.inherited.len(),
        };
        if !is_allowed {
            return Err(Errno::ACCESS);
        }
        network::open(plan, &|client| source_filter::limit(client, &self.rules, &self.names))
    }

    fn act_on(&mut self, socket: &OwnedFd, request: SocketRequest) -> Result<Answer> {
        let local = local_address(socket)?;
        match request {
            SocketRequest::LocalAddress => return Ok(Answer::Address(local)),
            SocketRequest::ResetOnClose(resets) => {
                sockopt::set_socket_linger(socket, resets.then_some(Duration::ZERO))
            }
            // Given an address, any other kind of socket might connect to it, or ignore it.
            _ if sockopt::socket_protocol(socket)? != Some(ipproto::UDP) => Err(Errno::PROTOTYPE),
            SocketRequest::NoteSender => self.note_sender(socket, local),
            SocketRequest::SendTo { datagram, peer } => self.send(socket, local, &datagram, peer),
        }
        .map(|()| Answer::Done)
    }

    fn note_sender(&mut self, socket: &OwnedFd, local: SocketAddr) -> Result<()> {
        let is_it = |it: &Inherited| (it.transport, it.address) == (Transport::Udp, local);
        if !self.may_listen(local) && !self.inherited.iter().any(is_it) {
            return Err(Errno::ACCESS);
        }
        let (_, _, sender) =
            net::recvfrom(socket, &mut [0; 0], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
        let sender = SocketAddr::try_from(sender.ok_or(Errno::AGAIN)?)?;
        let [newer, older] = &mut self.senders;
        if newer.len() == REMEMBERED_SENDERS {
            *older = mem::take(newer);
        }
        newer.insert((local, canonical(sender)));
        Ok(())
    }

    fn send(
        &self,
        socket: &OwnedFd,
        local: SocketAddr,
        bytes: &[u8],
        peer: SocketAddr,
    ) -> Result<()> {
        let is_answer = self.senders.iter().any(|set| set.contains(&(local, peer)));
        if !is_answer && !self.may_connect(peer) {
            return Err(Errno::ACCESS);
        }
        source_filter::refresh(socket.as_fd(), &self.rules, &self.names)?;
        network::send_to(socket.as_fd(), bytes, peer)
    }
}
