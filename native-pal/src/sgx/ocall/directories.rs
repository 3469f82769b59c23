//! The `Directories` trait, as OCALLs with checked replies.

use alloc::vec::Vec;

use clathra_protocol::enclave::{Call, Entry, Listed, MAX_LISTING, MAX_PAYLOAD, Name, Question};
use libos_base::abi::fs::{
    Access, DirEntry, FileKind, Metadata, OpenFlags, PATH_MAX, RenameFlags, Stat,
};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Directories, Handle, MountedFile, NewEntry};
use libos_base::protected::is_name;
use zerocopy::FromBytes;

use super::{Request, call, check};
use crate::sgx::handles::{self, Kind, name_of};
use crate::sgx::{Sgx, heap};

pub(super) fn describe(handle: &Handle, name: &[u8], question: Question) -> Result<Call> {
    Ok(Call::Describe { handle: name_of(handle)?, name: name.into(), question })
}

fn is_sound(file: &Metadata) -> bool {
    let times = [file.accessed, file.modified, file.changed];
    file.size <= i64::MAX as u64
        && file.blocks <= i64::MAX as u64 / 512
        && times.iter().all(|time| (0..1_000_000_000).contains(&time.nanos))
}

pub fn metadata(handle: Name, name: &[u8]) -> Result<Metadata> {
    let call = Call::Describe { handle, name: name.into(), question: Question::Metadata };
    let ((), bytes) = Request::new(call).with_room(size_of::<Stat>()).send()?;
    let file = Stat::read_from_bytes(&bytes).map_err(|_| Errno::IO)?.into();
    // Only an open handle, such as an `eventfd` for a standard stream, can be of no kind.
    check(file, is_sound(&file) && (name.is_empty() || file.kind != FileKind::Unknown))
}

impl Directories for Sgx {
    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle> {
        let (directory, name) = (name_of(directory)?, name.into());
        let at_once =
            OpenFlags::NONBLOCK | OpenFlags::PATH | OpenFlags::DIRECTORY | OpenFlags::EXCL;
        let open = |new| {
            let call = Call::Open { directory, name, flags: flags.bits(), mode, new };
            Request::new(call).interruptible(!flags.intersects(at_once)).send::<()>()
        };
        Ok(handles::open(open)?.0)
    }

    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle> {
        let (index, flags) = (file.index, flags.bits());
        Ok(handles::open(|new| call::<()>(Call::OpenMounted { index, flags, new }))?.0)
    }

    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata> {
        match &handles::get(handle.raw())?.kind {
            Kind::Memory(memory) => Ok(memory.metadata()),
            Kind::Host(handle) => metadata(*handle, name),
        }
    }

    fn access(&self, directory: &Handle, name: &[u8], access: Access) -> Result {
        call(describe(directory, name, Question::Access(access.bits()))?)
    }

    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>> {
        let (directory, mut entries) = (name_of(directory)?, Vec::new());
        // The kernel makes its own copies of a listing.
        let mut room = heap::room() as usize / 8;
        loop {
            let skip = entries.len();
            let request = Request::new(Call::List { directory, skip: skip as u64 });
            let (more, bytes): (bool, _) = request.with_room(MAX_PAYLOAD).send()?;
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let (name, inode, kind);
                (Listed { name, inode, kind }, rest) =
                    postcard::take_from_bytes(rest).map_err(|_| Errno::IO)?;
                check((), is_name(name) && entries.len() < MAX_LISTING)?;
                room =
                    room.checked_sub(2 * size_of::<DirEntry>() + name.len()).ok_or(Errno::NOMEM)?;
                let kind = FileKind::of_mode(u32::from(kind) << 12);
                entries.push(DirEntry { name: name.into(), inode, kind });
            }
            if !more {
                return Ok(entries);
            }
            check((), entries.len() > skip)?;
        }
    }

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>> {
        let request = Request::new(describe(directory, name, Question::Target)?);
        let ((), target) = request.with_room(PATH_MAX - 1).send()?;
        let is_path = !target.is_empty() && !target.contains(&0);
        check(target, is_path)
    }

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result {
        let entry = match entry {
            NewEntry::Directory { mode } => Entry::Directory { mode },
            NewEntry::Fifo { mode } => Entry::Fifo { mode },
            NewEntry::Socket { mode } => Entry::Socket { mode },
            NewEntry::Symlink { target } => Entry::Symlink { target: target.into() },
            NewEntry::Link { directory, name } => {
                Entry::Link { directory: name_of(directory)?, name: name.into() }
            }
        };
        call(Call::Create { directory: name_of(directory)?, name: name.into(), entry })
    }

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result {
        call(Call::Remove { directory: name_of(directory)?, name: name.into(), is_directory })
    }

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result {
        let (from, to) = ((name_of(from.0)?, from.1.into()), (name_of(to.0)?, to.1.into()));
        call(Call::Rename { from, to, flags: flags.bits() })
    }
}
