//! `/proc/net`: the guest's interfaces and the sandbox's own sockets; and `/proc/sys/net`.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::net::SocketAddr;

use super::{Entry, Target};
use crate::abi::Result;
use crate::abi::net::option::TCP_INFO;
use crate::abi::net::{Address, Family, Measure, SocketKind, UnixName, tcp_state};
use crate::fs::File;
use crate::fs::synthetic::Text;
use crate::net::{DEFAULT_BUFFER, EPHEMERAL, MAX_BACKLOG, MAX_BUFFER, Socket, control, interfaces};
use crate::process::Task;

pub static TABLES: &[Entry] = &[
    Entry::text("dev", devices),
    Entry::text("if_inet6", ipv6_addresses),
    // The rules, and not routes, say where a guest can reach.
    Entry::text("ipv6_route", |_, _, _| Ok(())),
    Entry::line(
        "route",
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT",
    ),
    Entry::text("tcp", |task, _, text| inet(task, Family::IPV4, SocketKind::Stream, text)),
    Entry::text("tcp6", |task, _, text| inet(task, Family::IPV6, SocketKind::Stream, text)),
    Entry::text("udp", |task, _, text| inet(task, Family::IPV4, SocketKind::Datagram, text)),
    Entry::text("udp6", |task, _, text| inet(task, Family::IPV6, SocketKind::Datagram, text)),
    Entry::text("unix", unix),
];

/// For `/proc/sys/net`.
pub static SETTINGS: &[Entry] = &[
    Entry::directory(
        "core",
        &[
            Entry::number("optmem_max", control::MAX_LENGTH as u64),
            Entry::number("rmem_default", DEFAULT_BUFFER as u64),
            Entry::number("rmem_max", MAX_BUFFER as u64),
            Entry::number("somaxconn", MAX_BACKLOG as u64),
            Entry::number("wmem_default", DEFAULT_BUFFER as u64),
            Entry::number("wmem_max", MAX_BUFFER as u64),
        ],
    ),
    Entry::directory(
        "ipv4",
        &[Entry::text("ip_local_port_range", |_, _, text| {
            text.line(format_args!("{}\t{}", EPHEMERAL.start(), EPHEMERAL.end()))
        })],
    ),
    Entry::directory("ipv6", &[Entry::number("bindv6only", 0)]),
];

fn devices(task: &Task, _: Target, text: &mut Text) -> Result {
    text.line(concat!(
        "Inter-|   Receive                                                |  Transmit\n",
        " face |bytes    packets errs drop fifo frame compressed multicast",
        "|bytes    packets errs drop fifo colls carrier compressed",
    ))?;
    for interface in interfaces::all(task) {
        writeln!(text, "{:>6}:{}", interface.name, "       0".repeat(16));
    }
    Ok(())
}

fn ipv6_addresses(task: &Task, _: Target, text: &mut Text) -> Result {
    const HOST_SCOPE: u8 = 0x10;
    const PERMANENT: u8 = 0x80;
    for &interfaces::Interface { index, name, ipv6: (ip, prefix), .. } in interfaces::all(task) {
        let (bits, scope) = (ip.to_bits(), if ip.is_loopback() { HOST_SCOPE } else { 0 });
        writeln!(
            text,
            "{bits:032x} {index:02x} {prefix:02x} {scope:02x} {PERMANENT:02x} {name:>8}"
        );
    }
    Ok(())
}

/// Each socket of `family` that some process has open, by the number of its inode.
fn open_sockets(task: &Task, family: Family) -> BTreeMap<u64, Arc<File>> {
    let processes = task.kernel.all_processes();
    let tables = processes.iter().filter_map(|process| process.representative()?.resources());
    (tables.flat_map(|resources| resources.files.list()))
        .filter(|(_, file)| file.downcast::<Socket>().is_some_and(|socket| socket.family == family))
        .map(|(_, file)| (file.dentry.inode.id().inode, file))
        .collect()
}

fn inet(task: &Task, family: Family, kind: SocketKind, text: &mut Text) -> Result {
    text.line(concat!(
        "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt",
        "   uid  timeout inode",
    ))?;
    let mut slot = 0;
    for (inode, file) in open_sockets(task, family) {
        let Some(socket) = file.downcast::<Socket>().filter(|it| it.kind == kind) else { continue };
        let [local, peer] = [socket.protocol.local_address(socket), socket.protocol.peer_address()]
            .map(|address| match address {
                Ok(Address::Inet(address)) => family.spell(address),
                _ => family.wildcard(),
            });
        let state = match socket.option(TCP_INFO).as_deref() {
            Ok([tcp_state::CLOSE, ..]) => continue,
            Ok([state, ..]) => *state,
            _ if local.port() == 0 => continue,
            _ if peer.port() == 0 => tcp_state::CLOSE,
            _ => tcp_state::ESTABLISHED,
        };
        let [unsent, unread] =
            [Measure::Unsent, Measure::Unread].map(|it| socket.protocol.measure(it).unwrap_or(0));
        write!(text, "{slot:4}:");
        [local, peer].into_iter().for_each(|address| show_address(address, text));
        write!(text, " {state:02X} {unsent:08X}:{unread:08X} 00:00000000 00000000");
        writeln!(text, " {:5}        0 {inode} 1 0000000000000000", file.metadata()?.uid);
        slot += 1;
    }
    Ok(())
}

/// Linux prints each four bytes of an address as a number of its own.
fn show_address(address: SocketAddr, text: &mut Text) {
    let octets = match address {
        SocketAddr::V4(address) => &address.ip().octets()[..],
        SocketAddr::V6(address) => &address.ip().octets()[..],
    };
    text.push(b" ");
    for word in octets.as_chunks().0 {
        write!(text, "{:08X}", u32::from_ne_bytes(*word));
    }
    write!(text, ":{:04X}", address.port());
}

fn unix(task: &Task, _: Target, text: &mut Text) -> Result {
    const ACCEPTING: u32 = 1 << 16;
    const UNCONNECTED: u8 = 1;
    const CONNECTED: u8 = 3;
    text.line("Num       RefCount Protocol Flags    Type St Inode Path")?;
    for (inode, file) in open_sockets(task, Family::UNIX) {
        let Some(socket @ Socket { kind, protocol, .. }) = file.downcast() else { continue };
        let flags = if protocol.is_listening() { ACCEPTING } else { 0 };
        let state = if protocol.peer_address().is_ok() { CONNECTED } else { UNCONNECTED };
        write!(text, "0000000000000000: 00000002 00000000 {flags:08X}");
        write!(text, " {:04X} {state:02X} {inode:5}", *kind as u32);
        match protocol.local_address(socket)? {
            Address::Unix(UnixName::Path(path)) => text.push(&[b" ", &*path].concat()),
            Address::Unix(UnixName::Abstract(name)) => {
                text.push(b" @");
                name.iter().for_each(|&byte| text.push(&[if byte == 0 { b'@' } else { byte }]));
            }
            _ => {}
        }
        text.line("")?;
    }
    Ok(())
}
