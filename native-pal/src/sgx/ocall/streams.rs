//! The `Streams` trait: OCALLs for the host's objects, and direct calls for files in the enclave's
//! own memory.

use clathra_protocol::enclave::{
    Call, Destination, Lock, Question, Resize, TerminalRequest, Watch, Watched,
};
use libos_base::abi::fs::{Change, StatFs, Whence};
use libos_base::abi::lock::LockRecord;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Handle, Input, Interest, Locking, Output, Position, RawHandle, SetUpdate, Span, Streams,
    Terminal,
};
use zerocopy::{FromBytes, IntoBytes};

use super::directories::describe;
use super::{Request, call, check, count, transfer};
use crate::sgx::Sgx;
use crate::sgx::handles::{self, Kind, Object, name_of};
use crate::sgx::memory_file::MemoryFile;
use crate::sgx::space::{before_read, change_file};

/// Makes a call whose payload fills `into` exactly.
fn fill(request: Request<'_>, into: &mut [u8]) -> Result {
    let ((), bytes) = request.with_room(into.len()).send()?;
    check((), bytes.len() == into.len()).map(|()| into.copy_from_slice(&bytes))
}

fn seek(object: &Object, offset: i64, whence: Whence) -> Result<u64> {
    let handle = match &object.kind {
        Kind::Memory(memory) => return memory.seek(offset as u64, whence),
        Kind::Host(name) => *name,
    };
    let position: u64 = call(Call::Seek { handle, offset, whence: whence as u32 })?;
    let is_sound = match whence {
        Whence::Start => position as i64 == offset,
        Whence::Data | Whence::Hole => position as i64 >= offset,
        Whence::Current | Whence::End => true,
    };
    check(position, is_sound && position as i64 >= 0)
}

fn length_of(spans: &[Span]) -> u64 {
    spans.iter().fold(0, |sum, span| sum.saturating_add(span.length))
}

impl Streams for Sgx {
    unsafe fn close(&self, handle: RawHandle) {
        handles::close(handle);
    }

    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
        let object = handles::get(handle.raw())?;
        if let Some(start) = offset {
            let length = match &into {
                Output::Kernel(room) => room.len() as u64,
                Output::Guest(spans) => length_of(spans),
            };
            before_read(&object, start..start.saturating_add(length));
        }
        transfer::read(&object, into, offset)
    }

    fn write(&self, handle: &Handle, from: Input<'_>, position: Position) -> Result<usize> {
        let to = match position {
            Position::At(offset) => Destination::At(offset),
            Position::Current => Destination::Current,
            Position::End => Destination::End,
        };
        let object = handles::get(handle.raw())?;
        let extent = |size| {
            let start = if let Position::At(offset) = position { offset } else { size };
            start..start.saturating_add(match from {
                Input::Kernel(bytes) => bytes.len() as u64,
                Input::Guest(spans) => length_of(&spans),
            })
        };
        let write = || transfer::write(&object, from, to);
        if position == Position::Current { write() } else { change_file(&object, extent, write) }
    }

    fn seek(&self, handle: &Handle, offset: i64, whence: Whence) -> Result<u64> {
        let object = handles::get(handle.raw())?;
        let found = seek(&object, offset, whence);
        // What looks like a hole may have been stored to through a mapping.
        let hole = offset as u64..found.unwrap_or(u64::MAX);
        if whence == Whence::Data && before_read(&object, hole) {
            return seek(&object, offset, whence);
        }
        found
    }

    fn unread(&self, handle: &Handle) -> Result<usize> {
        count(describe(handle, b"", Question::Unread)?)
    }

    fn set_length(&self, handle: &Handle, length: u64) -> Result {
        let object = handles::get(handle.raw())?;
        let extent = |size: u64| size.min(length)..size.max(length);
        change_file(&object, extent, || object.resize(Resize::Length(length)))
    }

    fn allocate(&self, handle: &Handle, mode: u32, offset: u64, length: u64) -> Result {
        let object = handles::get(handle.raw())?;
        let extent = |_| offset..offset.saturating_add(length);
        change_file(&object, extent, || object.resize(Resize::Allocate { mode, offset, length }))
    }

    fn sync(&self, handle: &Handle, data_only: bool) -> Result {
        let object = handles::get(handle.raw())?;
        before_read(&object, 0..u64::MAX);
        object.sync(data_only)
    }

    fn sync_file_system(&self, handle: Option<&Handle>) -> Result {
        call(Call::SyncFileSystem(handle.map(name_of).transpose()?))
    }

    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result {
        let handle = name_of(handle)?;
        let lock = |request| Request::new(Call::Lock { handle, request });
        match request {
            Locking::Whole(mode) => fill(lock(Lock::Whole(mode)), &mut []),
            Locking::Set(record) => fill(lock(Lock::Set).with(record.as_bytes()), &mut []),
            Locking::Test(record) => {
                let mut bytes = [0; size_of::<LockRecord>()];
                fill(lock(Lock::Test).with(record.as_bytes()), &mut bytes)?;
                let found = LockRecord::read_from_bytes(&bytes).map_err(|_| Errno::IO)?;
                *record = check(found, found.mode().is_ok() && found.extent(0).is_ok())?;
                Ok(())
            }
        }
    }

    fn change(&self, handle: &Handle, change: Change) -> Result {
        call(Call::Change { handle: name_of(handle)?, change })
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs> {
        call(describe(handle, b"", Question::FileSystem)?)
    }

    fn terminal(&self, handle: &Handle, request: Terminal<'_>) -> Result {
        let handle = name_of(handle)?;
        let ask = |request| Request::new(Call::Terminal { handle, request });
        match request {
            Terminal::GetSettings(settings) => fill(ask(TerminalRequest::GetSettings), settings),
            Terminal::GetSize(size) => fill(ask(TerminalRequest::GetSize), size),
            Terminal::Flush(queues) => fill(ask(TerminalRequest::Flush(queues)), &mut []),
            Terminal::SetSettings { settings, drain, flush } => {
                fill(ask(TerminalRequest::SetSettings { drain, flush }).with(settings), &mut [])
            }
        }
    }

    fn create_memory(&self) -> Result<Handle> {
        Ok(handles::add(Kind::Memory(MemoryFile::default())))
    }

    fn create_set(&self) -> Result<Handle> {
        Ok(handles::open(|set| call::<()>(Call::Watch { set, update: Watch::Create }))?.0)
    }

    fn update_set(&self, set: &Handle, handle: RawHandle, update: SetUpdate) -> Result {
        let member = handles::get(handle)?.name()?;
        let watched =
            |Interest { events, edge, token }| Watched { events: events.bits(), edge, token };
        let update = match update {
            SetUpdate::Add(interest) => Watch::Add(member, watched(interest)),
            SetUpdate::Change(interest) => Watch::Change(member, watched(interest)),
            SetUpdate::Remove => Watch::Remove(member),
        };
        call(Call::Watch { set: name_of(set)?, update })
    }
}
