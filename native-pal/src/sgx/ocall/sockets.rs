//! The `Sockets` trait, as OCALLs. The host can forge all that comes from a network, as any router
//! can.

use alloc::vec::Vec;
use core::net::SocketAddr;

use clathra_protocol::enclave::{Call, Destination, Name, Origin, SocketRequest};
use libos_base::abi::net::option::{SO_ERROR, TCP_CONGESTION, TCP_INFO};
use libos_base::abi::net::{Family, Measure, MessageFlags, OptionName, Shutdown, Transport};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, Input, Output, Resolved, SocketPlan, Sockets};
use zerocopy::FromBytes;

use super::{Request, call, check, count, transfer};
use crate::sgx::Sgx;
use crate::sgx::handles::{self, name_of};

fn about(socket: &Handle, request: SocketRequest) -> Result<Call> {
    Ok(Call::Socket { handle: name_of(socket)?, request })
}

type SocketKind = Option<(Family, Transport)>;

fn socket_kind(socket: &Handle) -> Result<SocketKind> {
    Ok(*handles::get(socket.raw())?.socket_kind.lock())
}

/// Checks that an address suits the socket's family. A guest has room for no other.
fn check_family(socket_kind: SocketKind, address: SocketAddr) -> Result<SocketAddr> {
    check(address, address.is_ipv4() || !matches!(socket_kind, Some((Family::IPV4, _))))
}

/// Has the host make a socket, by a call whose reply is an address.
fn new_socket(
    socket_kind: SocketKind,
    ask: impl FnOnce(Name) -> Call,
) -> Result<(Handle, SocketAddr)> {
    let (socket, address) = handles::open(|new| call(ask(new)))?;
    *handles::get(socket.raw())?.socket_kind.lock() = socket_kind;
    Ok((socket, check_family(socket_kind, address)?))
}

/// Whether the option could have this value, or in so little `room` start with it.
fn is_possible(name: OptionName, value: &[u8], room: usize) -> bool {
    let is_error = |error: Errno| error.name().is_some() && !error.is_restart();
    match u32::read_from_bytes(value) {
        _ if [TCP_INFO, TCP_CONGESTION].contains(&name) => !value.is_empty() || room == 0,
        Ok(number @ 1..) if name == SO_ERROR => {
            number.try_into().map(Errno::from_raw).is_ok_and(is_error)
        }
        _ => value.len() == room.min(size_of::<u32>()),
    }
}

impl Sockets for Sgx {
    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        let port = plan.local.map_or(0, |local| local.port());
        let socket_kind = Some((plan.family, plan.transport));
        let (socket, local) = new_socket(socket_kind, |new| Call::OpenSocket { plan, new })?;
        check((socket, local), port == 0 || local.port() == port)
    }

    fn accept(&self, listener: &Handle) -> Result<(Handle, SocketAddr)> {
        let (socket_kind, listener) = (socket_kind(listener)?, name_of(listener)?);
        new_socket(socket_kind, |new| Call::Accept { listener, new })
    }

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr> {
        check_family(socket_kind(socket)?, call(about(socket, SocketRequest::LocalAddress)?)?)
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
        let socket_kind = socket_kind(socket)?;
        // Only a datagram can have been longer than the room for it.
        check((), length <= room || !matches!(socket_kind, Some((_, Transport::Tcp))))?;
        let sender = sender.map(|sender| check_family(socket_kind, sender)).transpose()?;
        transfer::scatter(&mut into, 0, &bytes).map(|()| (length, sender))
    }

    fn socket_option(&self, socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize> {
        let call = about(socket, SocketRequest::Option { name, room: into.len() as u32 })?;
        let ((), value) = Request::new(call).with_room(into.len()).send()?;
        check((), is_possible(name, &value, into.len()))?;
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

    fn reset_on_close(&self, socket: &Handle, resets: bool) -> Result {
        let request =
            if resets { SocketRequest::ResetOnClose } else { SocketRequest::FinishOnClose };
        call(about(socket, request)?)
    }

    fn resolve(&self, name: &str) -> Result<Resolved> {
        Ok(Request::new(Call::Resolve(name.into())).interruptible(true).send()?.0)
    }
}
