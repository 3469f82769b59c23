//! `socket`, `bind`, `listen`, `accept`, `connect` and `setsockopt`.

use alloc::vec::Vec;

use super::argument::only;
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::net::option::SO_PEERGROUPS;
use crate::abi::net::{Address, Family, MAX_ADDRESS, OptionName, Shutdown, SocketKind};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::Ptr;
use crate::net::{self, MAX_BACKLOG, Socket};
use crate::process::Task;

calls! {
    socket: Partial("Unix sockets, TCP, UDP, and netlink for listing interfaces."),
    socketpair: Full,
    bind: Full,
    listen: Full,
    accept: Full,
    accept4: Full,
    connect: Full,
    shutdown: Full,
    getsockname: Full,
    getpeername: Full,
    getsockopt: Partial("No multicast groups, filters, timestamps or choice of device."),
    setsockopt: Partial("No multicast groups, filters, timestamps or choice of device."),
}

/// No option that can be set is longer.
const MAX_OPTION: usize = 16;
/// `SOCK_CLOEXEC` and `SOCK_NONBLOCK`
const SOCKET_FLAGS: OpenFlags = OpenFlags::CLOEXEC.union(OpenFlags::NONBLOCK);

pub(super) fn socket_of(file: &File) -> Result<&Socket> {
    file.downcast().ok_or(Errno::NOTSOCK)
}

/// Makes a call that may give the socket at `fd` an address, and with it a host socket.
pub(super) fn addressing<T>(
    task: &Task,
    fd: Fd,
    call: impl FnOnce(&File, &Socket) -> Result<T>,
) -> Result<T> {
    let file = task.file(fd)?;
    let outcome = call(&file, socket_of(&file)?);
    file.renew_async(task);
    outcome
}

fn may_wait(file: &File) -> bool {
    !file.flags().contains(OpenFlags::NONBLOCK)
}

pub(super) fn read_address(address: Ptr<u8>, length: i32) -> Result<Vec<u8>> {
    match length as usize {
        length @ ..=MAX_ADDRESS => address.read_array(length),
        _ => Err(Errno::INVAL),
    }
}

/// Stores as much of `address` as there is room for, and its whole length.
pub(super) fn write_address(
    socket: &Socket,
    address: Option<&Address>,
    buffer: Ptr<u8>,
    length: Ptr<i32>,
) -> Result {
    let bytes = address.map(|address| address.encode(socket.family)).unwrap_or_default();
    let room = usize::try_from(length.read()?).map_err(|_| Errno::INVAL)?;
    buffer.write_array(&bytes[..room.min(bytes.len())])?;
    length.write(&(bytes.len() as i32))
}

/// Takes apart the first two arguments of `socket`.
fn describe(family: i32, kind: u32) -> Result<(Family, SocketKind, OpenFlags)> {
    const KIND_BITS: u32 = 0xf;
    let flags = only(OpenFlags::from_bits_retain(kind & !KIND_BITS), SOCKET_FLAGS)?;
    let family = Family(family.try_into().map_err(|_| Errno::AFNOSUPPORT)?);
    Ok((family, (kind & KIND_BITS).try_into()?, flags))
}

fn socket(task: &Task, family: i32, kind: u32, protocol: u32) -> Result<Fd> {
    let (family, kind, flags) = describe(family, kind)?;
    let file = net::create(task, family, kind, protocol)?.into_file(task, flags);
    task.install(file, flags.contains(OpenFlags::CLOEXEC))
}

fn socketpair(task: &Task, family: i32, kind: u32, protocol: u32, ends: Ptr<[Fd; 2]>) -> Result {
    let (family, kind, flags) = describe(family, kind)?;
    let files = net::pair(task, family, kind, protocol)?.map(|end| end.into_file(task, flags));
    task.install_pair(files, flags.contains(OpenFlags::CLOEXEC), ends)
}

fn bind(task: &Task, fd: Fd, address: Ptr<u8>, length: i32) -> Result {
    addressing(task, fd, |_, socket| {
        socket.protocol.bind(task, socket, &read_address(address, length)?)
    })
}

fn listen(task: &Task, fd: Fd, backlog: u32) -> Result {
    let backlog = backlog.min(MAX_BACKLOG) as usize;
    addressing(task, fd, |_, socket| socket.protocol.listen(task, socket, backlog))
}

fn accept(task: &Task, fd: Fd, address: Ptr<u8>, length: Ptr<i32>) -> Result<Fd> {
    accept4(task, fd, address, length, OpenFlags::empty())
}

fn accept4(
    task: &Task,
    fd: Fd,
    address: Ptr<u8>,
    length: Ptr<i32>,
    flags: OpenFlags,
) -> Result<Fd> {
    let file = task.file(fd)?;
    only(flags, SOCKET_FLAGS)?;
    let listener = socket_of(&file)?;
    // A server that is out of descriptors expects its callers to stay in the backlog.
    let fd = task.reserve_fd()?;
    let (socket, peer) =
        listener.wait(task, may_wait(&file), Events::IN, || listener.protocol.accept(listener))?;
    let accepted = socket.into_file(task, flags);
    if !address.is_null() {
        write_address(listener, Some(&peer), address, length)?;
    }
    Ok(fd.install(accepted, flags.contains(OpenFlags::CLOEXEC)))
}

fn connect(task: &Task, fd: Fd, address: Ptr<u8>, length: i32) -> Result {
    addressing(task, fd, |file, socket| {
        socket.protocol.connect(task, socket, &read_address(address, length)?, may_wait(file))
    })
}

fn shutdown(task: &Task, fd: Fd, how: u32) -> Result {
    let file = task.file(fd)?;
    let socket = socket_of(&file)?;
    let how = how.checked_add(1).and_then(Shutdown::from_bits).ok_or(Errno::INVAL)?;
    socket.protocol.shut_down(socket, how)
}

fn getsockname(task: &Task, fd: Fd, address: Ptr<u8>, length: Ptr<i32>) -> Result {
    let file = task.file(fd)?;
    let socket = socket_of(&file)?;
    write_address(socket, Some(&socket.protocol.local_address(socket)?), address, length)
}

fn getpeername(task: &Task, fd: Fd, address: Ptr<u8>, length: Ptr<i32>) -> Result {
    let file = task.file(fd)?;
    let socket = socket_of(&file)?;
    write_address(socket, Some(&socket.protocol.peer_address()?), address, length)
}

fn getsockopt(
    task: &Task,
    fd: Fd,
    level: u32,
    number: u32,
    buffer: Ptr<u8>,
    length: Ptr<i32>,
) -> Result {
    let file = task.file(fd)?;
    let socket = socket_of(&file)?;
    let room = usize::try_from(length.read()?).map_err(|_| Errno::INVAL)?;
    let name = OptionName { level, number };
    let mut value = socket.option(name)?;
    if name == SO_PEERGROUPS && room < value.len() {
        return length.write(&(value.len() as i32)).and(Err(Errno::RANGE));
    }
    value.truncate(room);
    buffer.write_array(&value)?;
    length.write(&(value.len() as i32))
}

fn setsockopt(task: &Task, fd: Fd, level: u32, number: u32, value: Ptr<u8>, length: i32) -> Result {
    let file = task.file(fd)?;
    let socket = socket_of(&file)?;
    let length = usize::try_from(length).map_err(|_| Errno::INVAL)?;
    let value = value.read_array(length.min(MAX_OPTION))?;
    socket.set_option(task, OptionName { level, number }, &value)
}
