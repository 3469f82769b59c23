//! Filters the datagrams of an unconnected UDP client by their source.
//!
//! Once it has sent, such a socket has a port on the host to which anyone could write. A socket
//! filter, which the sandbox cannot remove, drops what comes from where it could not itself send.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use host_os::network::set_option;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W,
    SKF_NET_OFF, SO_ATTACH_FILTER, SO_GET_FILTER, SOL_SOCKET, sock_filter, sock_fprog,
};
use libos_base::abi::net::OptionName;
use libos_base::policy::network::{Hosts, Network, Ports};
use rustix::io::{Errno, Result};

use super::names::Names;
use crate::launch::checked;

/// Where a filter finds the sender's port, and the IP header.
const SOURCE_PORT: i32 = 0;
const IP_HEADER: i32 = SKF_NET_OFF;

/// A field of a packet, the bits of it that matter, and what they must come to.
struct Test {
    size: u32,
    offset: i32,
    mask: u32,
    range: RangeInclusive<u32>,
}

/// Lets `socket` hear only the addresses in the rules for connecting.
pub fn limit(socket: BorrowedFd<'_>, rules: &Network, names: &Names) -> Result<()> {
    let mut program = Vec::new();
    for rule in &rules.connect {
        let alternatives = match &rule.hosts {
            Hosts::Any => vec![Vec::new()],
            &Hosts::Prefix { address, bits } => vec![comes_from(address, bits)],
            Hosts::Name(name) => {
                names.known(name).all().map(|ip| comes_from(ip, u8::MAX)).collect()
            }
        };
        for mut tests in alternatives {
            tests.push(has_port(rule.ports));
            accept_if(&tests, &mut program);
        }
    }
    program.push(instruction(BPF_RET, 0, [0, 0]));
    let len = program.len().try_into().map_err(|_| Errno::NOBUFS)?;
    let name = OptionName { level: SOL_SOCKET as u32, number: SO_ATTACH_FILTER as u32 };
    // SAFETY: the option is a `sock_fprog`, whose instructions outlive the call.
    unsafe { set_option(socket, name, &sock_fprog { len, filter: program.as_mut_ptr() }) }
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

fn has_port(Ports { first, last }: Ports) -> Test {
    Test { size: BPF_H, offset: SOURCE_PORT, mask: u32::MAX, range: first.into()..=last.into() }
}

/// The tests that a sender shares the first `bits` bits of `address`.
fn comes_from(address: IpAddr, bits: u8) -> Vec<Test> {
    let (version, source, octets) = match address {
        IpAddr::V4(address) => (0x40, IP_HEADER + 12, address.octets().to_vec()),
        IpAddr::V6(address) => (0x60, IP_HEADER + 8, address.octets().to_vec()),
    };
    let equals = |size, offset, mask, value: u32| Test {
        size,
        offset,
        mask,
        range: value & mask..=value & mask,
    };
    let words = (0..).zip(octets.as_chunks().0).map(|(index, word)| {
        let ignored = u32::MAX.unbounded_shr(u32::from(bits).saturating_sub(32 * index));
        equals(BPF_W, source + 4 * index as i32, !ignored, u32::from_be_bytes(*word))
    });
    [equals(BPF_B, IP_HEADER, 0xf0, version)].into_iter().chain(words).collect()
}

/// Adds code that accepts a packet which passes every test, and otherwise goes on.
fn accept_if(tests: &[Test], program: &mut Vec<sock_filter>) {
    for (index, Test { size, offset, mask, range }) in tests.iter().enumerate() {
        // The later tests, and the acceptance.
        let rest = (tests.len() - 1 - index) as u8 * 4 + 1;
        program.extend([
            instruction(BPF_LD | BPF_ABS | size, *offset as u32, [0, 0]),
            instruction(BPF_ALU | BPF_AND, *mask, [0, 0]),
            instruction(BPF_JMP | BPF_JGE, *range.start(), [0, rest + 1]),
            instruction(BPF_JMP | BPF_JGT, *range.end(), [rest, 0]),
        ]);
    }
    program.push(instruction(BPF_RET, u32::MAX, [0, 0]));
}

/// `jt` and `jf` are how many instructions a jump skips when its test is true, and false.
fn instruction(code: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}
