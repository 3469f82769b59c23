//! A socket filter (`SO_ATTACH_FILTER`) on the source of an unconnected UDP client's datagrams.
//!
//! Once it has sent, such a socket has a port on the host to which anyone could write. The filter,
//! which the sandbox cannot remove, drops datagrams from any address that it may not send to.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use host_os::checked;
use host_os::network::set_option;
use libc::{SKF_NET_OFF, SO_ATTACH_FILTER, SO_GET_FILTER, SOL_SOCKET};
use libos_base::abi::net::OptionName;
use libos_base::policy::network::{Hosts, Network, Ports};
use rustix::io::{Errno, Result};

use super::names::Names;
use crate::bpf::{Assembler, NEXT, Size, Test};

/// Where a filter finds the sender's port, and the IP header.
const SOURCE_PORT: i32 = 0;
const IP_HEADER: i32 = SKF_NET_OFF;

/// A field of a packet, the bits of it that matter, and what they must come to.
struct Field {
    size: Size,
    offset: i32,
    mask: u32,
    range: RangeInclusive<u32>,
}

/// Lets `socket` receive only from the addresses in the rules for connecting.
pub fn limit(socket: BorrowedFd<'_>, rules: &Network, names: &Names) -> Result<()> {
    let mut code = Assembler::default();
    for rule in &rules.connect {
        let alternatives = match &rule.hosts {
            Hosts::Any => vec![Vec::new()],
            &Hosts::Prefix { address, bits } => vec![comes_from(address, bits)],
            Hosts::Name(name) => {
                names.known(name).all().map(|ip| comes_from(ip, u8::MAX)).collect()
            }
        };
        for mut fields in alternatives {
            fields.push(has_port(rule.ports));
            accept_if(&fields, &mut code);
        }
    }
    code.ret(0);
    let program = code.finish();
    let option = program.as_sock_fprog().ok_or(Errno::NOBUFS)?;
    let name = OptionName { level: SOL_SOCKET as u32, number: SO_ATTACH_FILTER as u32 };
    // SAFETY: the option is a `sock_fprog`, whose instructions outlive the call.
    unsafe { set_option(socket, name, &option) }
}

/// Brings the filter of a limited socket up to date with what the names stand for.
pub fn refresh(socket: BorrowedFd<'_>, rules: &Network, names: &Names) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let (raw, mut length) = (socket.as_raw_fd(), 0);
    // SAFETY: given no room, the host only stores the length of the filter.
    checked(unsafe {
        libc::getsockopt(raw, SOL_SOCKET, SO_GET_FILTER, ptr::null_mut(), &raw mut length)
    })?;
    if length == 0 { Ok(()) } else { limit(socket, rules, names) }
}

fn has_port(Ports { first, last }: Ports) -> Field {
    Field {
        size: Size::Half,
        offset: SOURCE_PORT,
        mask: u32::MAX,
        range: first.into()..=last.into(),
    }
}

/// The fields that show that a sender shares the first `bits` bits of `address`.
fn comes_from(address: IpAddr, bits: u8) -> Vec<Field> {
    let (version, source, octets) = match address {
        IpAddr::V4(address) => (0x40, IP_HEADER + 12, address.octets().to_vec()),
        IpAddr::V6(address) => (0x60, IP_HEADER + 8, address.octets().to_vec()),
    };
    let equals = |size, offset, mask, value: u32| Field {
        size,
        offset,
        mask,
        range: value & mask..=value & mask,
    };
    let words = (0..).zip(octets.as_chunks().0).map(|(index, word)| {
        let ignored = u32::MAX.unbounded_shr(u32::from(bits).saturating_sub(32 * index));
        equals(Size::Word, source + 4 * index as i32, !ignored, u32::from_be_bytes(*word))
    });
    [equals(Size::Byte, IP_HEADER, 0xf0, version)].into_iter().chain(words).collect()
}

/// Adds code that accepts a packet if all `fields` match, and otherwise falls through.
fn accept_if(fields: &[Field], code: &mut Assembler) {
    let mismatch = code.label();
    for Field { size, offset, mask, range } in fields {
        code.load(*size, *offset as u32);
        code.and(*mask);
        code.jump_if(Test::AtLeast, *range.start(), NEXT, mismatch);
        code.jump_if(Test::Greater, *range.end(), mismatch, NEXT);
    }
    code.ret(u32::MAX);
    code.bind(mismatch);
}
