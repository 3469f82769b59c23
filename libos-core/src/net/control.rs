//! Control messages (`cmsghdr`): [`AncillaryData`] as `sendmsg` and `recvmsg` encode it, like
//! Linux's `net/core/scm.c`.

use alloc::vec::Vec;
use core::net::IpAddr;

use linux_raw_sys::net::SOL_SOCKET;
use zerocopy::{FromBytes, IntoBytes};

use super::protocol::Packet;
use super::unix::{MAX_FILES, ScmRights};
use super::{AncillaryData, Socket, interfaces};
use crate::abi::fs::Fd;
use crate::abi::net::option::*;
use crate::abi::net::{ControlHeader, Family, OptionName, Sender};
use crate::abi::{Errno, Result};
use crate::process::{Capability, Ids, Task};

/// `/proc/sys/net/core/optmem_max`
pub const MAX_LENGTH: usize = 128 << 10;

const HEADER: usize = size_of::<ControlHeader>();
const ALIGNMENT: usize = align_of::<ControlHeader>();

/// Reads the control messages that a guest sends through `socket`.
pub fn parse(task: &Task, socket: &Socket, mut bytes: &[u8]) -> Result<AncillaryData> {
    let mut ancillary = AncillaryData::default();
    let mut files = Vec::new();
    let is_unix = socket.family == Family::UNIX;
    while let Ok((ControlHeader { length, name }, _)) = ControlHeader::read_from_prefix(bytes) {
        let data = bytes.get(HEADER..length).ok_or(Errno::INVAL)?;
        match name {
            SCM_RIGHTS if is_unix => {
                let (numbers, _) = data.as_chunks();
                if files.len() + numbers.len() > MAX_FILES {
                    return Err(Errno::INVAL);
                }
                for number in numbers {
                    files.push(task.any_file(Fd(i32::from_ne_bytes(*number)))?);
                }
            }
            SCM_CREDENTIALS if is_unix => ancillary.sender = Some(claimed(task, exactly(data)?)?),
            SCM_RIGHTS | SCM_CREDENTIALS => {}
            OptionName { level: SOL_SOCKET, .. } => return Err(Errno::INVAL),
            IP_TTL | IPV6_HOPLIMIT if !is_unix => ancillary.packet.hops = byte(data)?,
            IP_TOS | IPV6_TCLASS if !is_unix => ancillary.packet.class = byte(data)?,
            _ => {}
        }
        bytes = bytes.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
    if !files.is_empty() {
        ancillary.scm_rights = Some(ScmRights::new(&socket.network.in_flight, files)?);
    }
    Ok(ancillary)
}

fn exactly<T: FromBytes>(data: &[u8]) -> Result<T> {
    T::read_from_bytes(data).map_err(|_| Errno::INVAL)
}

/// A field of an IP header, for which -1 means the socket's own setting.
fn byte(data: &[u8]) -> Result<Option<u8>> {
    match if let [byte] = data { (*byte).into() } else { exactly::<i32>(data)? } {
        -1 => Ok(None),
        value => value.try_into().map(Some).map_err(|_| Errno::INVAL),
    }
}

/// Checks that the caller may say that it is `sender`.
fn claimed(task: &Task, sender: Sender) -> Result<Sender> {
    let who = task.credentials();
    let among = |ids: Ids, id| [ids.real, ids.effective, ids.saved].contains(&id);
    if sender.uid == u32::MAX || sender.gid == u32::MAX {
        return Err(Errno::INVAL);
    }
    let is_allowed = (sender.pid == task.process.pid || who.has(Capability::SYS_ADMIN))
        && (among(who.uid, sender.uid) || who.has(Capability::SETUID))
        && (among(who.gid, sender.gid) || who.has(Capability::SETGID));
    if is_allowed { Ok(sender) } else { Err(Errno::PERM) }
}

/// The control messages for a guest that has `room` for them.
pub struct Received {
    pub bytes: Vec<u8>,
    /// `MSG_CTRUNC`
    pub is_cut: bool,
    room: usize,
}

impl Received {
    /// Spells out what `socket` has asked for. Files get descriptors, as many as can be told of.
    pub fn new(
        task: &Task,
        socket: &Socket,
        ancillary: &AncillaryData,
        room: usize,
        close_on_exec: bool,
    ) -> Self {
        let mut this = Self { bytes: Vec::new(), is_cut: false, room };
        if let Some(sender) = ancillary.sender.filter(|_| socket.is_set(SO_PASSCRED)) {
            this.put(SCM_CREDENTIALS, sender.as_bytes());
        }
        if let Some(scm_rights) = &ancillary.scm_rights {
            let files = scm_rights.open();
            let fitting = files.iter().take(this.left().saturating_sub(HEADER) / size_of::<Fd>());
            let numbers: Vec<_> =
                fitting.map_while(|file| task.install(file.clone(), close_on_exec).ok()).collect();
            this.is_cut |= numbers.len() < files.len();
            if !numbers.is_empty() {
                this.put(SCM_RIGHTS, numbers.as_bytes());
            }
        }
        this.put_packet(socket, ancillary.packet);
        this
    }

    fn put_packet(&mut self, socket: &Socket, Packet { to, hops, class }: Packet) {
        let Some(to) = to else { return };
        let index = &interfaces::LOOPBACK.index.to_ne_bytes()[..];
        let mut offer = |option, name, data: Option<&[u8]>| {
            if let Some(data) = data.filter(|_| socket.is_set(option)) {
                self.put(name, data);
            }
        };
        let widened = |byte: Option<u8>| byte.map(|byte| i32::from(byte).to_ne_bytes());
        let (wide_hops, wide_class) = (widened(hops), widened(class));
        let wide_hops = wide_hops.as_ref().map(|bytes| &bytes[..]);
        match to {
            IpAddr::V4(to) => {
                let mapped = [&to.to_ipv6_mapped().octets(), index].concat();
                offer(IPV6_RECVPKTINFO, IPV6_PKTINFO, Some(&mapped));
                offer(IP_PKTINFO, IP_PKTINFO, Some(&[index, &to.octets(), &to.octets()].concat()));
                offer(IP_RECVTTL, IP_TTL, wide_hops);
                offer(IP_RECVTOS, IP_TOS, class.as_ref().map(IntoBytes::as_bytes));
            }
            IpAddr::V6(to) => {
                offer(IPV6_RECVPKTINFO, IPV6_PKTINFO, Some(&[&to.octets(), index].concat()));
                offer(IPV6_RECVHOPLIMIT, IPV6_HOPLIMIT, wide_hops);
                offer(IPV6_RECVTCLASS, IPV6_TCLASS, wide_class.as_ref().map(|bytes| &bytes[..]));
            }
        }
    }

    fn left(&self) -> usize {
        self.room - self.bytes.len()
    }

    /// Adds as much of a message as fits.
    fn put(&mut self, name: OptionName, data: &[u8]) {
        let length = (HEADER + data.len()).min(self.left());
        self.is_cut |= length < HEADER + data.len();
        if length >= HEADER {
            self.bytes.extend(ControlHeader { length, name }.as_bytes());
            self.bytes.extend(&data[..length - HEADER]);
            self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT).min(self.room), 0);
        }
    }
}
