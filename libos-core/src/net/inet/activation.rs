//! Socket activation: the sockets that the sandbox's caller has bound already.
//!
//! The first program starts with them, as `sd_listen_fds(3)` expects. A guest that knows nothing of
//! that gets one by binding its address. They belong to the caller, and so are never shut down.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::ports::Request;
use super::{Bound, Ports};
use crate::abi::Result;
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::net::{Address, Family, SocketKind, Transport};
use crate::net::{self, MAX_BACKLOG, Socket};
use crate::pal::Purpose;
use crate::policy::activation::{FIRST_FD, Inherited, is_variable};
use crate::process::Task;

/// Gives `task` each socket as a descriptor, and adds the variables that say so to `environment`.
pub fn hand_over(task: &Task, environment: &mut Vec<Vec<u8>>) -> Result {
    let sockets = &task.kernel.config.inherited;
    for (index, Inherited { transport, address, nonblocking, .. }) in sockets.iter().enumerate() {
        let family = if address.is_ipv4() { Family::IPV4 } else { Family::IPV6 };
        let is_stream = *transport == Transport::Tcp;
        let kind = if is_stream { SocketKind::Stream } else { SocketKind::Datagram };
        let mut socket = net::create(task, family, kind, 0)?;
        socket.handed = Some(index);
        socket.protocol.bind(task, &socket, &Address::Inet(*address).encode(family))?;
        if is_stream {
            socket.protocol.listen(task, &socket, MAX_BACKLOG as usize)?;
        }
        let flags = if *nonblocking { OpenFlags::NONBLOCK } else { OpenFlags::empty() };
        task.files().replace(Fd(FIRST_FD + index as i32), socket.into_file(task, flags), false)?;
    }
    let names: Vec<_> = sockets.iter().map(|socket| &*socket.name).collect();
    environment.retain(|entry| !is_variable(entry));
    environment.extend([
        format!("LISTEN_PID={}", task.thread.process.pid).into(),
        format!("LISTEN_FDS={}", sockets.len()).into(),
        format!("LISTEN_FDNAMES={}", names.join(":")).into(),
    ]);
    Ok(())
}

impl Socket {
    /// Takes `address` with an inherited socket, if one has it; or for a wildcard, a part of it.
    pub(super) fn bind_inherited<T>(
        &self,
        task: &Task,
        ports: &Arc<Ports<T>>,
        address: SocketAddr,
    ) -> Result<Option<Bound<T>>> {
        let sockets = &task.kernel.config.inherited;
        let request = self.request(address);
        let fits = |&(_, it): &(usize, &Inherited)| {
            it.transport == self.transport()
                && it.address.port() == address.port()
                && request.distance(it.address.ip()).is_some()
        };
        let candidates = sockets.iter().enumerate().filter(fits);
        let closest = candidates.min_by_key(|(_, it)| request.distance(it.address.ip()));
        let Some(index) = self.handed.or(closest.map(|(index, _)| index)) else { return Ok(None) };

        let Inherited { address: local, takes_ipv4, .. } = sockets[index];
        let host = self.open_host(Some(local), Purpose::Inherit { index: index as u32 })?;
        let takes_ipv4 = request.takes_ipv4 && takes_ipv4;
        let binding = ports.bind(Request { takes_ipv4, ..request })?;
        Ok(Some(Bound { binding, host: Some(host), is_inherited: true }))
    }
}
