//! `sendto`, `sendmsg`, `recvfrom`, `recvmsg` and their batched forms.

use core::mem::offset_of;

use super::socket::{addressing, read_address, socket_of, write_address};
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::net::{BatchEntry, MAX_ADDRESS, MessageFlags, MessageHeader};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::{Ptr, Sink, Source};
use crate::net::{Incoming, Outgoing, Socket, control};
use crate::process::Task;
use crate::time::Instant;

calls! {
    sendto: Partial("No `MSG_FASTOPEN`, and `MSG_MORE` does not join datagrams."),
    sendmsg: Partial("As `sendto`. IP's control messages act on the private loopback alone."),
    sendmmsg: Partial("As `sendmsg`."),
    recvfrom: Partial("The error queue is always empty."),
    recvmsg: Partial("As `recvfrom`. IP's control messages come from the private loopback alone."),
    recvmmsg: Partial("As `recvmsg`."),
}

flag_arguments!(MessageFlags);

/// `UIO_MAXIOV`: the most buffers in a message, and the most messages in a batch.
const MAX_COUNT: usize = 1024;

/// The flags of a transfer through `file`.
fn through(file: &File, flags: MessageFlags) -> MessageFlags {
    if file.flags().contains(OpenFlags::NONBLOCK) { flags | MessageFlags::DONTWAIT } else { flags }
}

fn field<S, T>(structure: Ptr<S>, offset: usize) -> Ptr<T> {
    structure.cast::<u8>().at(offset).cast()
}

fn read_header(header: Ptr<MessageHeader>) -> Result<MessageHeader> {
    match header.read()? {
        MessageHeader { name: 1.., name_length: ..0, .. } => Err(Errno::INVAL),
        header if header.span_count > MAX_COUNT => Err(Errno::MSGSIZE),
        header => Ok(header),
    }
}

fn sendto(
    task: &Task,
    fd: Fd,
    buffer: Ptr<u8>,
    count: usize,
    flags: MessageFlags,
    address: Ptr<u8>,
    length: i32,
) -> Result<usize> {
    addressing(task, fd, |file, socket| {
        let to = (!address.is_null()).then(|| read_address(address, length)).transpose()?;
        let to = to.as_deref().filter(|to| !to.is_empty());
        let message = Outgoing { to, flags: through(file, flags), ..Outgoing::default() };
        socket.send(task, &mut Source::guest(buffer, count), message)
    })
}

fn sendmsg(task: &Task, fd: Fd, header: Ptr<MessageHeader>, flags: MessageFlags) -> Result<usize> {
    addressing(task, fd, |file, socket| Ok(send(task, socket, header, through(file, flags))?.0))
}

fn sendmmsg(
    task: &Task,
    fd: Fd,
    entries: Ptr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
) -> Result<usize> {
    addressing(task, fd, |file, socket| {
        batch(entries, count, |header| send(task, socket, header, through(file, flags)))
    })
}

/// Returns how many bytes were sent, and whether that was all of them.
fn send(
    task: &Task,
    socket: &Socket,
    header: Ptr<MessageHeader>,
    flags: MessageFlags,
) -> Result<(usize, bool)> {
    let header = read_header(header)?;
    let name_length = header.name_length.min(MAX_ADDRESS as i32);
    let is_addressed = header.name != 0 && name_length > 0;
    let to = is_addressed.then(|| read_address(Ptr::new(header.name), name_length)).transpose()?;
    let mut from = Source::vector(Ptr::new(header.spans), header.span_count)?;
    if header.control_length > control::MAX_LENGTH {
        return Err(Errno::NOBUFS);
    }
    let control = Ptr::<u8>::new(header.control).read_array(header.control_length)?;
    let ancillary = control::parse(task, socket, &control)?;
    let count = socket.send(task, &mut from, Outgoing { to: to.as_deref(), flags, ancillary })?;
    Ok((count, from.remaining() == 0))
}

fn recvfrom(
    task: &Task,
    fd: Fd,
    buffer: Ptr<u8>,
    count: usize,
    flags: MessageFlags,
    address: Ptr<u8>,
    length: Ptr<i32>,
) -> Result<usize> {
    let file = task.file(fd)?;
    let (socket, flags) = (socket_of(&file)?, through(&file, flags));
    let message = socket.receive(task, &mut Sink::guest(buffer, count), flags)?;
    if !address.is_null() {
        write_address(socket, message.ancillary.from.as_ref(), address, length)?;
    }
    Ok(reported_length(&message, flags))
}

fn recvmsg(task: &Task, fd: Fd, header: Ptr<MessageHeader>, flags: MessageFlags) -> Result<usize> {
    let file = task.file(fd)?;
    let (socket, flags) = (socket_of(&file)?, through(&file, flags));
    receive(task, socket, header, flags)
}

/// As on Linux, the timeout is looked at only after each message.
fn recvmmsg(
    task: &Task,
    fd: Fd,
    entries: Ptr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
    timeout: Ptr<Timespec>,
) -> Result<usize> {
    let limit = timeout.read_optional()?.map(Timespec::duration).transpose()?;
    let deadline = limit.map(|limit| Instant::now() + limit);
    let file = task.file(fd)?;
    let (socket, mut flags) = (socket_of(&file)?, through(&file, flags));
    let received = batch(entries, count, |header| {
        let length = receive(task, socket, header, flags)?;
        if flags.contains(MessageFlags::WAITFORONE) {
            flags |= MessageFlags::DONTWAIT;
        }
        Ok((length, deadline.is_none_or(|deadline| !deadline.remaining().is_zero())))
    })?;
    deadline.map_or(Ok(()), |deadline| timeout.write(&deadline.remaining().into()))?;
    Ok(received)
}

fn receive(
    task: &Task,
    socket: &Socket,
    at: Ptr<MessageHeader>,
    flags: MessageFlags,
) -> Result<usize> {
    let header = read_header(at)?;
    let mut into = Sink::vector(Ptr::new(header.spans), header.span_count)?;
    let message = socket.receive(task, &mut into, flags)?;
    if header.name != 0 {
        let length = field(at, offset_of!(MessageHeader, name_length));
        write_address(socket, message.ancillary.from.as_ref(), Ptr::new(header.name), length)?;
    }
    let room = if header.control == 0 { 0 } else { header.control_length };
    let close_on_exec = flags.contains(MessageFlags::CMSG_CLOEXEC);
    let control = control::Received::new(task, socket, &message.ancillary, room, close_on_exec);
    Ptr::new(header.control).write_array(&control.bytes)?;

    let mut found = flags & (MessageFlags::OOB | MessageFlags::CMSG_CLOEXEC);
    found.set(MessageFlags::TRUNC, message.lost > 0);
    found.set(MessageFlags::CTRUNC, control.is_cut);
    field(at, offset_of!(MessageHeader, control_length)).write(&control.bytes.len())?;
    field(at, offset_of!(MessageHeader, flags)).write(&found.bits())?;
    Ok(reported_length(&message, flags))
}

fn reported_length(message: &Incoming, flags: MessageFlags) -> usize {
    message.count + if flags.contains(MessageFlags::TRUNC) { message.lost } else { 0 }
}

/// Runs `transfer` on each entry, and returns on how many. It gives a length, and whether to go on.
fn batch(
    entries: Ptr<BatchEntry>,
    count: u32,
    mut transfer: impl FnMut(Ptr<MessageHeader>) -> Result<(usize, bool)>,
) -> Result<usize> {
    let count = MAX_COUNT.min(count as usize);
    for done in 0..count {
        let entry = entries.at(done);
        let outcome = transfer(entry.cast()).and_then(|(length, goes_on)| {
            field(entry, offset_of!(BatchEntry, length)).write(&(length as u32)).map(|()| goes_on)
        });
        match outcome {
            Ok(true) => {}
            Ok(false) => return Ok(done + 1),
            Err(error) if done == 0 => return Err(error),
            Err(_) => return Ok(done),
        }
    }
    Ok(count)
}
