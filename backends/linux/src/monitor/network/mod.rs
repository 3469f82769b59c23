//! The sandbox's host sockets. Whatever involves an address is done here, under the policy's rules.
//!
//! A socket has its addresses before the sandbox gets it, and the sandbox has no call that could
//! change them.

mod hearing;
mod names;

use std::collections::HashSet;
use std::mem;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use clathra_hosted::network::{self, local_address};
use libos_core::abi::net::canonical;
use libos_core::pal::{Purpose, SocketPlan, Transport};
use libos_core::policy::network::Network;
use native_pal::protocol::{Answer, NetworkRequest, SocketRequest};
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, ipproto, sockopt};

use self::names::Names;
use super::Responder;

/// At least this many of the latest senders can be answered, and at most twice as many.
const REMEMBERED_SENDERS: usize = 1 << 15;

pub struct Sockets {
    rules: Network,
    names: Names,
    /// Each address that listens for UDP, with each that has written to it. The newer set is first.
    senders: [HashSet<(SocketAddr, SocketAddr)>; 2],
}

impl Sockets {
    pub fn new(rules: &Network) -> Self {
        Self { names: Names::new(rules.names()), rules: rules.clone(), senders: Default::default() }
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
        self.rules.allows_listen(local, |name, ip| self.names.stands_for(name, ip))
    }

    fn may_connect(&self, peer: SocketAddr) -> bool {
        self.rules.allows_connect(peer, |name, ip| self.names.stands_for(name, ip))
    }

    fn open(&self, plan: &SocketPlan) -> Result<(OwnedFd, SocketAddr)> {
        let is_allowed = match plan.purpose {
            Purpose::Connect(peer) => self.may_connect(peer),
            Purpose::Listen { .. } => plan.local.is_some(),
            Purpose::Bind => plan.local.is_some() || plan.transport == Transport::Udp,
        };
        if !is_allowed || plan.local.is_some_and(|local| !self.may_listen(local)) {
            return Err(Errno::ACCESS);
        }
        network::open(plan, &|client| hearing::limit(client, &self.rules, &self.names))
    }

    fn act_on(&mut self, socket: &OwnedFd, request: SocketRequest) -> Result<Answer> {
        let local = local_address(socket)?;
        match request {
            SocketRequest::LocalAddress => return Ok(Answer::Address(local)),
            SocketRequest::ResetOnClose => sockopt::set_socket_linger(socket, Some(Duration::ZERO)),
            // Given an address, any other kind of socket might connect to it, or ignore it.
            _ if sockopt::socket_protocol(socket)? != Some(ipproto::UDP) => Err(Errno::PROTOTYPE),
            SocketRequest::NoteSender => self.note_sender(socket, local),
            SocketRequest::SendTo { datagram, peer } => self.send(socket, local, &datagram, peer),
        }
        .map(|()| Answer::Done)
    }

    fn note_sender(&mut self, socket: &OwnedFd, local: SocketAddr) -> Result<()> {
        if !self.may_listen(local) {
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
        hearing::refresh(socket.as_fd(), &self.rules, &self.names)?;
        network::send_to(socket.as_fd(), bytes, peer)
    }
}
