//! The host's sockets. All that comes from a network is the host's to forge, as it is any router's.

use alloc::vec::Vec;
use core::net::SocketAddr;

use libos_core::abi::Result;
use libos_core::abi::net::{Measure, MessageFlags, OptionName, Shutdown};
use libos_core::pal::{Handle, Input, Output, Resolved, SocketPlan, Sockets};

use super::{Request, call, check, count, transfer};
use crate::enclave::{Call, Destination, Origin, SocketRequest};
use crate::sgx::Sgx;
use crate::sgx::handles::{self, name_of};

fn about(socket: &Handle, request: SocketRequest) -> Result<Call> {
    Ok(Call::Socket { handle: name_of(socket)?, request })
}

impl Sockets for Sgx {
    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        let port = plan.local.map_or(0, |local| local.port());
        let (socket, local): (_, SocketAddr) =
            handles::open(|new| call(Call::OpenSocket { plan, new }))?;
        check((socket, local), port == 0 || local.port() == port)
    }

    fn accept(&self, listener: &Handle) -> Result<(Handle, SocketAddr)> {
        let listener = name_of(listener)?;
        handles::open(|new| call(Call::Accept { listener, new }))
    }

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr> {
        call(about(socket, SocketRequest::LocalAddress)?)
    }

    fn send(&self, socket: &Handle, from: Input<'_>, flags: MessageFlags) -> Result<usize> {
        transfer::write(&*handles::get(socket.raw())?, from, Destination::Socket(flags.bits()))
    }

    fn send_to(&self, socket: &Handle, datagram: Vec<u8>, peer: SocketAddr) -> Result {
        let socket = handles::get(socket.raw())?;
        let sent = transfer::write_once(&socket, &datagram, Destination::Address(peer))?;
        check((), sent == datagram.len())
    }

    fn note_sender(&self, socket: &Handle) -> Result {
        call(about(socket, SocketRequest::NoteSender)?)
    }

    fn receive(
        &self,
        socket: &Handle,
        mut into: Output<'_>,
        flags: MessageFlags,
    ) -> Result<(usize, Option<SocketAddr>)> {
        let (room, from) = (transfer::room_of(&into)?, Origin::Socket(flags.bits()));
        let (length, sender, bytes) = transfer::read_once(name_of(socket)?, room, from)?;
        transfer::scatter(&mut into, 0, &bytes).map(|()| (length, sender))
    }

    fn socket_option(&self, socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize> {
        let call = about(socket, SocketRequest::Option { name, room: into.len() as u32 })?;
        let ((), value) = Request::new(call).with_room(into.len()).send()?;
        into[..value.len()].copy_from_slice(&value);
        Ok(value.len())
    }

    fn set_socket_option(&self, socket: &Handle, name: OptionName, value: i32) -> Result {
        call(about(socket, SocketRequest::SetOption { name, value })?)
    }

    fn measure(&self, socket: &Handle, what: Measure) -> Result<usize> {
        count(about(socket, SocketRequest::Measure(what))?)
    }

    fn shut_down(&self, socket: &Handle, how: Shutdown) -> Result {
        call(about(socket, SocketRequest::ShutDown(how.bits()))?)
    }

    fn reset_on_close(&self, socket: &Handle) -> Result {
        call(about(socket, SocketRequest::ResetOnClose)?)
    }

    fn resolve(&self, name: &str) -> Result<Resolved> {
        Ok(Request::new(Call::Resolve(name.into())).interruptible(true).send()?.0)
    }
}
