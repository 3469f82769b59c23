//! What an OCALL worker does for each call. The enclave is no more trusted here than the host is
//! there.

use std::collections::HashMap;
use std::io::{PipeWriter, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use clathra_linux::Statistics;
use clathra_linux::enclave_host::{self, Io};
use clathra_protocol::enclave::{
    Awaited, Call, Destination, Entry, InotifyRequest, Listed, Lock, MAX_PAYLOAD, Name, Origin,
    Question, Resize, SocketRequest, TerminalRequest, Waiting, Watch, Watched,
};
use libos_base::abi::fs::{Access, OpenFlags, RenameFlags, Stat};
use libos_base::abi::lock::LockRecord;
use libos_base::abi::net::{MessageFlags, Shutdown};
use libos_base::abi::poll::Events;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Handle, Input, Interest, Locking, NewEntry, Output, Polled, Position, Ready, Report, SetUpdate,
    Terminal, host_io,
};
use serde::Serialize;
use zerocopy::{FromBytes, IntoBytes};

use super::shared::Shared;

pub struct Service {
    shared: &'static Shared,
    handles: RwLock<HashMap<Name, Arc<Handle>>>,
    fork_server: PipeWriter,
    calls: AtomicU64,
}

pub struct Reply {
    /// A `Result`, in postcard form.
    pub message: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Reply {
    fn new(answer: Result<impl Serialize>, payload: impl Into<Vec<u8>>) -> Self {
        let message = postcard::to_allocvec(&answer).expect("plain data can be serialized");
        Self { message, payload: payload.into() }
    }

    fn of(answer: impl Serialize) -> Self {
        Self::new(Ok(answer), [])
    }

    fn bytes(payload: impl Into<Vec<u8>>) -> Self {
        Self::new(Ok(()), payload)
    }

    pub fn error(error: Errno) -> Self {
        Self::new(Err::<(), _>(error), [])
    }
}

/// Whether a call may take long enough to hold others up.
pub fn is_slow(call: &Call) -> bool {
    match call {
        Call::Read { from, .. } => matches!(from, Origin::Current),
        Call::Write { to, .. } => matches!(to, Destination::Current),
        Call::Wait { timeout, .. } => *timeout != Some(Duration::ZERO),
        Call::Open { flags, .. } => *flags & (OpenFlags::NONBLOCK | OpenFlags::PATH).bits() == 0,
        Call::Resize { .. } | Call::Sync { .. } | Call::Terminal { .. } | Call::Resolve(_) => true,
        Call::Report { .. } | Call::NextCommand | Call::Quote | Call::SyncFileSystem(_) => true,
        _ => false,
    }
}

impl Service {
    pub fn new(
        shared: &'static Shared,
        handles: HashMap<Name, Arc<Handle>>,
        fork_server: PipeWriter,
    ) -> Self {
        Self { shared, handles: handles.into(), fork_server, calls: 0.into() }
    }

    fn get(&self, name: Name) -> Result<Arc<Handle>> {
        self.handles.read().expect("nothing panics under it").get(&name).cloned().ok_or(Errno::BADF)
    }

    /// Gives `name` to a handle, or takes it from one.
    fn set(&self, name: Name, handle: Option<Handle>) {
        let mut handles = self.handles.write().expect("nothing panics under it");
        let former = match handle {
            Some(handle) => handles.insert(name, Arc::new(handle)),
            None => handles.remove(&name),
        };
        drop((handles, former));
    }

    pub fn serve(&self, call: &Call, payload: &[u8]) -> Result<Reply> {
        self.calls.fetch_add(1, Relaxed);
        let done = match *call {
            Call::Read { handle, length, from } => return self.read(handle, length as usize, from),
            Call::Write { handle, to } => return write(&*self.get(handle)?, payload, to),
            Call::Seek { handle, offset, whence } => {
                return host_io()
                    .seek(&*self.get(handle)?, offset, whence.try_into()?)
                    .map(Reply::of);
            }
            Call::Lock { handle, request } => return lock(&*self.get(handle)?, request, payload),
            Call::Describe { handle, ref name, question } => {
                return describe(&*self.get(handle)?, name, question);
            }
            Call::Terminal { handle, request } => {
                return terminal(&*self.get(handle)?, request, payload);
            }
            Call::Socket { handle, request } => return socket(&*self.get(handle)?, request),
            Call::Wait { on, timeout } => return self.wait(on, timeout, payload),
            Call::List { directory, skip } => return list(&*self.get(directory)?, skip as usize),
            Call::OpenSocket { ref plan, new } => {
                let (socket, local) = host_io().open_socket(plan.clone())?;
                self.set(new, Some(socket));
                return Ok(Reply::of(local));
            }
            Call::Accept { listener, new } => {
                let (connection, peer) = host_io().accept(&*self.get(listener)?)?;
                self.set(new, Some(connection));
                return Ok(Reply::of(peer));
            }
            Call::Resolve(ref name) => return host_io().resolve(name).map(Reply::of),
            Call::NextCommand => return enclave_host::next_command().map(Reply::of),
            Call::Quote => return enclave_host::quote(payload).map(Reply::bytes),
            Call::Inotify { instance, request } => return self.inotify(instance, request),

            Call::Close(name) => self.get(name).map(|_| self.set(name, None)),
            Call::Resize { handle, how: Resize::Length(length) } => {
                host_io().set_length(&*self.get(handle)?, length)
            }
            Call::Resize { handle, how: Resize::Allocate { mode, offset, length } } => {
                host_io().allocate(&*self.get(handle)?, mode, offset, length)
            }
            Call::Sync { handle, data_only } => host_io().sync(&*self.get(handle)?, data_only),
            Call::SyncFileSystem(handle) => {
                host_io().sync_file_system(handle.map(|it| self.get(it)).transpose()?.as_deref())
            }
            Call::OpenMounted { index, flags, new } => {
                let file = Io::open_mount(index, OpenFlags::from_bits_truncate(flags));
                file.map(|file| self.set(new, Some(file)))
            }
            Call::Change { handle, change } => host_io().change(&*self.get(handle)?, change),
            Call::Watch { set, update } => self.watch(set, update),
            Call::Open { directory, ref name, flags, mode, new } => {
                let flags = OpenFlags::from_bits_truncate(flags);
                let file = host_io().open(&*self.get(directory)?, name, flags, mode);
                file.map(|file| self.set(new, Some(file)))
            }
            Call::Create { directory, ref name, ref entry } => self.create(directory, name, entry),
            Call::Remove { directory, ref name, is_directory } => {
                host_io().remove(&*self.get(directory)?, name, is_directory)
            }
            Call::Rename { ref from, ref to, flags } => {
                let (old, new) = (self.get(from.0)?, self.get(to.0)?);
                host_io().rename(
                    (&old, &from.1),
                    (&new, &to.1),
                    RenameFlags::from_bits_truncate(flags),
                )
            }
            Call::Report { ref report, counts } => {
                self.report(report.clone(), counts);
                Ok(())
            }
            Call::Launch { enclave_slot } => {
                (&self.fork_server).write_all(&enclave_slot.to_ne_bytes()).map_err(|_| Errno::AGAIN)
            }
        };
        done.map(Reply::of)
    }

    fn read(&self, handle: Name, length: usize, from: Origin) -> Result<Reply> {
        let mut bytes = vec![0; length.min(MAX_PAYLOAD)];
        let room = Output::Kernel(&mut bytes);
        let (length, sender) = match from {
            Origin::At(offset) => (host_io().read(&*self.get(handle)?, room, Some(offset))?, None),
            Origin::Current => (host_io().read(&*self.get(handle)?, room, None)?, None),
            Origin::Socket(flags) => host_io().receive(
                &*self.get(handle)?,
                room,
                MessageFlags::from_bits_truncate(flags),
            )?,
            Origin::Keyboard => {
                bytes = host_io().read_terminal(length)?;
                (bytes.len(), None)
            }
        };
        bytes.truncate(length);
        Ok(Reply::new(Ok((length as u64, sender)), bytes))
    }

    fn create(&self, directory: Name, name: &[u8], entry: &Entry) -> Result {
        let create = |entry| host_io().create(&*self.get(directory)?, name, entry);
        match *entry {
            Entry::Directory { mode } => create(NewEntry::Directory { mode }),
            Entry::Fifo { mode } => create(NewEntry::Fifo { mode }),
            Entry::Socket { mode } => create(NewEntry::Socket { mode }),
            Entry::Symlink { ref target } => create(NewEntry::Symlink { target }),
            Entry::Link { directory: from, name: ref old } => {
                let entry = NewEntry::Link { directory: &*self.get(from)?, name: old };
                host_io().create(&*self.get(directory)?, name, entry)
            }
        }
    }

    fn inotify(&self, instance: Name, request: InotifyRequest) -> Result<Reply> {
        Ok(match request {
            InotifyRequest::Init => {
                self.set(instance, Some(host_io().inotify_init()?));
                Reply::of(())
            }
            InotifyRequest::AddWatch { file, mask } => Reply::of(host_io().inotify_add_watch(
                &*self.get(instance)?,
                &*self.get(file)?,
                mask,
            )?),
            InotifyRequest::RmWatch(watch) => {
                host_io().inotify_rm_watch(&*self.get(instance)?, watch).map(Reply::of)?
            }
            InotifyRequest::Read { room } => {
                let mut events = vec![0; MAX_PAYLOAD.min(room as usize)];
                let length = host_io().inotify_read(&*self.get(instance)?, &mut events)?;
                Reply::bytes(&events[..length])
            }
        })
    }

    fn watch(&self, set: Name, update: Watch) -> Result {
        let interest = |Watched { events, edge, token }| Interest {
            events: Events::from_bits_truncate(events),
            edge,
            token,
        };
        let (member, update) = match update {
            Watch::Create => return host_io().create_set().map(|new| self.set(set, Some(new))),
            Watch::Add(member, watched) => (member, SetUpdate::Add(interest(watched))),
            Watch::Change(member, watched) => (member, SetUpdate::Change(interest(watched))),
            Watch::Remove(member) => (member, SetUpdate::Remove),
        };
        host_io().update_set(&*self.get(set)?, self.get(member)?.raw(), update)
    }

    fn wait(&self, on: Waiting, timeout: Option<Duration>, payload: &[u8]) -> Result<Reply> {
        let found: Vec<Awaited> = match on {
            Waiting::Handles => {
                let asked = <[Awaited]>::ref_from_bytes(payload).map_err(|_| Errno::INVAL)?;
                let handles: Vec<_> =
                    asked.iter().map(|it| self.get(it.subject)).collect::<Result<_>>()?;
                let polled = asked.iter().zip(&handles).map(|(asked, handle)| Polled {
                    handle: handle.raw(),
                    wanted: Events::from_bits_truncate(asked.events),
                    ready: Events::empty(),
                });
                let mut polled: Vec<_> = polled.collect();
                Io::poll(&mut polled, timeout, None);
                let found = asked.iter().zip(polled);
                found.map(|(&asked, it)| Awaited { events: it.ready.bits(), ..asked }).collect()
            }
            Waiting::Set { set, room } => {
                let mut ready = vec![Ready::default(); room.min(1024) as usize];
                let count = Io::poll_set(&*self.get(set)?, &mut ready, timeout);
                let found = ready[..count].iter();
                found.map(|it| Awaited { subject: it.token, events: it.events.bits() }).collect()
            }
        };
        Ok(Reply::bytes(found.as_bytes()))
    }

    fn report(&self, report: Report, [syscalls, traps]: [u64; 2]) {
        if matches!(report, Report::Ended(_)) {
            let exits = self.shared.exits.iter().map(|exits| exits.load(Relaxed));
            let enclave_exits = Some(exits.fold(0, u64::saturating_add));
            let host_calls = self.calls.load(Relaxed);
            enclave_host::send_statistics(Statistics {
                syscalls,
                traps,
                host_calls,
                contended_locks: None,
                enclave_exits,
            });
        }
        host_io().report(report);
    }
}

fn write(handle: &Handle, bytes: &[u8], to: Destination) -> Result<Reply> {
    let from = Input::Kernel(bytes);
    let count = match to {
        Destination::At(offset) => host_io().write(handle, from, Position::At(offset)),
        Destination::Current => host_io().write(handle, from, Position::Current),
        Destination::End => host_io().write(handle, from, Position::End),
        Destination::Socket(flags) => {
            host_io().send(handle, from, MessageFlags::from_bits_truncate(flags))
        }
        Destination::Address(peer) => {
            host_io().send_to(handle, bytes.into(), peer).map(|()| bytes.len())
        }
    };
    Ok(Reply::of(count? as u64))
}

fn lock(handle: &Handle, request: Lock, payload: &[u8]) -> Result<Reply> {
    let record = LockRecord::read_from_bytes(payload).map_err(|_| Errno::INVAL);
    match request {
        Lock::Whole(mode) => host_io().lock(handle, Locking::Whole(mode)).map(Reply::of),
        Lock::Set => host_io().lock(handle, Locking::Set(&record?)).map(Reply::of),
        Lock::Test => {
            let mut record = record?;
            host_io().lock(handle, Locking::Test(&mut record))?;
            Ok(Reply::bytes(record.as_bytes()))
        }
    }
}

fn describe(handle: &Handle, name: &[u8], question: Question) -> Result<Reply> {
    Ok(match question {
        Question::Metadata => {
            Reply::bytes(Stat::from(host_io().metadata(handle, name)?).as_bytes())
        }
        Question::Access(bits) => {
            host_io().access(handle, name, Access::from_bits_truncate(bits)).map(Reply::of)?
        }
        Question::Target => Reply::bytes(host_io().read_link(handle, name)?),
        Question::FileSystem => Reply::of(host_io().file_system(handle)?),
        Question::Unread => Reply::of(host_io().unread(handle)? as u32),
    })
}

fn terminal(handle: &Handle, request: TerminalRequest, payload: &[u8]) -> Result<Reply> {
    let (mut settings, mut size) = ([0; _], [0; _]);
    match request {
        TerminalRequest::GetSettings => {
            host_io().terminal(handle, Terminal::GetSettings(&mut settings))?;
            Ok(Reply::bytes(settings))
        }
        TerminalRequest::GetSize => {
            host_io().terminal(handle, Terminal::GetSize(&mut size))?;
            Ok(Reply::bytes(size))
        }
        TerminalRequest::SetSettings { drain, flush } => {
            let settings = payload.try_into().map_err(|_| Errno::INVAL)?;
            host_io()
                .terminal(handle, Terminal::SetSettings { settings, drain, flush })
                .map(Reply::of)
        }
        TerminalRequest::Flush(queues) => {
            host_io().terminal(handle, Terminal::Flush(queues)).map(Reply::of)
        }
    }
}

fn socket(socket: &Handle, request: SocketRequest) -> Result<Reply> {
    match request {
        SocketRequest::LocalAddress => host_io().local_address(socket).map(Reply::of),
        SocketRequest::NoteSender => host_io().note_sender(socket).map(Reply::of),
        SocketRequest::Option { name, room } => {
            let mut value = vec![0; MAX_PAYLOAD.min(room as usize)];
            let length = host_io().socket_option(socket, name, &mut value)?;
            value.truncate(length);
            Ok(Reply::bytes(value))
        }
        SocketRequest::SetOption { name, value } => {
            host_io().set_socket_option(socket, name, value).map(Reply::of)
        }
        SocketRequest::Measure(what) => Ok(Reply::of(host_io().measure(socket, what)? as u32)),
        SocketRequest::ShutDown(how) => {
            host_io().shut_down(socket, Shutdown::from_bits_truncate(how)).map(Reply::of)
        }
        SocketRequest::ResetOnClose => host_io().reset_on_close(socket, true).map(Reply::of),
        SocketRequest::FinishOnClose => host_io().reset_on_close(socket, false).map(Reply::of),
    }
}

fn list(directory: &Handle, skip: usize) -> Result<Reply> {
    /// More than any one entry takes.
    const MARGIN: usize = 512;
    let entries = host_io().list(directory)?;
    let (mut rest, mut payload) = (entries.iter().skip(skip), Vec::new());
    while payload.len() < MAX_PAYLOAD - MARGIN
        && let Some(entry) = rest.next()
    {
        let listed = Listed { name: &entry.name, inode: entry.inode, kind: entry.kind as u8 };
        payload = postcard::to_extend(&listed, payload).map_err(|_| Errno::NOMEM)?;
    }
    Ok(Reply::new(Ok(rest.next().is_some()), payload))
}
