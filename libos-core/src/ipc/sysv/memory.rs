//! System V shared memory, like Linux's `ipc/shm.c`.
//!
//! A segment is a tmpfs file with no name, and an attachment is a shared mapping of it. The
//! mappings are the only record of attachments, so `fork`, `exec` and `munmap` need not know.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::sync::{Arc, Weak};

use super::registry::State;
use super::{Kind, Object, Registry, now};
use crate::Kernel;
use crate::abi::fs::{Access, FileId, OpenFlags};
use crate::abi::ipc::{GetFlags, SegmentStatus};
use crate::abi::memory::{Protection, page_up};
use crate::abi::{Errno, Result};
use crate::fs::tmpfs::{self, Seals};
use crate::fs::{Dentry, File};
use crate::memory::{Contents, Mapping, Placement, VmFlags, Vma};
use crate::process::{Capability, Resource, Task};

/// `SHM_DEST`, in the mode: the segment ends with its last attachment.
const DESTROYED: u32 = 0o1000;
/// `SHM_LOCKED`, in the mode.
const LOCKED: u32 = 0o2000;

pub struct Segment {
    pub(super) file: Weak<Dentry>,
    pub(super) id: FileId,
    /// Keeps the file until `IPC_RMID`. After that only mappings do.
    pub(super) anchor: Option<Arc<Dentry>>,
    /// All but what the registry keeps, and the count of attachments.
    pub(super) status: SegmentStatus,
}

impl Kind for Segment {
    const MOST: u32 = 4096;

    fn remove(state: &mut State<Self>) -> bool {
        state.permissions.mode |= DESTROYED;
        state.body.anchor = None;
        state.body.has_lapsed()
    }

    fn has_lapsed(&self) -> bool {
        self.file.strong_count() == 0
    }
}

impl Segment {
    /// `SHMMAX` in bytes, and `SHMALL` in pages: no limit but that of memory.
    pub const SIZE: u64 = u64::MAX - (1 << 24);
}

impl Registry<Segment> {
    /// `shmget(2)`
    pub fn open_segment(&self, task: &Task, key: i32, size: u64, flags: GetFlags) -> Result<i32> {
        let make = || {
            if !(1..i64::MAX as u64).contains(&size) || flags.contains(GetFlags::HUGETLB) {
                return Err(Errno::INVAL);
            }
            let file = tmpfs::nameless(task, format!("SYSV{key:08x}").as_bytes(), 0, Seals::SEAL)?;
            file.inode.truncate(page_up(size).ok_or(Errno::INVAL)?)?;
            let status = SegmentStatus { size, creator: task.process.pid, ..Default::default() };
            Ok(Segment {
                file: Arc::downgrade(&file),
                id: file.inode.id(),
                anchor: Some(file),
                status,
            })
        };
        self.open(task, (key, flags), |segment| size <= segment.status.size, make)
    }

    /// `shmdt(2)`. `mprotect` and `munmap` may have cut the attachment into pieces.
    pub fn detach(&self, task: &Task, address: u64) -> Result {
        let memory = task.memory();
        let mut pieces = memory.vmas();
        pieces.retain(|(start, vma)| start.checked_sub(vma.offset) == Some(address));
        let file_of = |vma: &Vma| Some(vma.object.as_ref()?.id);
        let (file, segment) = (pieces.iter().filter_map(|(_, vma)| file_of(vma)))
            .find_map(|file| Some((file, self.with_file(file)?)))
            .ok_or(Errno::INVAL)?;
        for (start, vma) in pieces.iter().filter(|(_, vma)| file_of(vma) == Some(file)) {
            memory.unmap(*start, vma.end - start)?;
        }
        segment.record(task, |status| &mut status.detached);
        Ok(())
    }

    fn with_file(&self, id: FileId) -> Option<Arc<Object<Segment>>> {
        self.all().into_iter().find(|object| object.lock().is_ok_and(|state| state.body.id == id))
    }
}

impl Object<Segment> {
    pub fn status(&self, kernel: &Kernel) -> Result<SegmentStatus> {
        let state = self.lock()?;
        let (permissions, changed, id) = (state.permissions, state.changed, state.body.id);
        let status = SegmentStatus { permissions, changed, ..state.body.status };
        drop(state);
        Ok(SegmentStatus { attachments: count_mappings(kernel, id), ..status })
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.lock()?.body.status.size)
    }

    /// The bytes of memory that it occupies.
    pub fn resident(&self) -> Result<u64> {
        let file = self.lock()?.body.file.upgrade().ok_or(Errno::IDRM)?;
        Ok(file.inode.metadata()?.blocks * 512)
    }

    /// Maps the whole segment, and returns its address.
    pub fn attach(&self, task: &Task, place: Placement, protection: Protection) -> Result<u64> {
        let writes = protection.contains(Protection::WRITE);
        let mut access = Access::READ;
        access.set(Access::WRITE, writes);
        access.set(Access::EXECUTE, protection.contains(Protection::EXEC));
        let dentry = self.lock_for(task, access)?.body.file.upgrade().ok_or(Errno::IDRM)?;
        let flags = if writes { OpenFlags::RDWR } else { OpenFlags::RDONLY };
        let file = File::new(dentry.clone(), dentry.inode.clone().open(task, flags)?, flags);
        let (length, contents) = (self.size()?, Contents::File { file: &file, offset: 0 });
        let mapping = Mapping { place, length, protection, vm_flags: VmFlags::SHARED, contents };
        let address = task.memory().map(task, mapping)?;
        self.record(task, |status| &mut status.attached);
        Ok(address)
    }

    fn record(&self, task: &Task, time: fn(&mut SegmentStatus) -> &mut i64) {
        if let Ok(mut state) = self.lock() {
            *time(&mut state.body.status) = now();
            state.body.status.last_user = task.process.pid;
        }
    }

    /// `SHM_LOCK` and `SHM_UNLOCK`, which only mark the segment.
    pub fn set_locked(&self, task: &Task, locked: bool) -> Result {
        let (who, mut state) = (task.credentials(), self.lock()?);
        state.permit_owner(&who, Capability::IPC_LOCK)?;
        match task.process.limit(Resource::LockedMemory) {
            _ if !locked || who.has(Capability::IPC_LOCK) => {}
            0 => return Err(Errno::PERM),
            limit if limit < state.body.status.size => return Err(Errno::NOMEM),
            _ => {}
        }
        state.permissions.mode = state.permissions.mode & !LOCKED | if locked { LOCKED } else { 0 };
        Ok(())
    }
}

/// How many VMAs, in all the sandbox's address spaces, show the file `id`.
fn count_mappings(kernel: &Kernel, id: FileId) -> u64 {
    let mut seen = BTreeSet::new();
    (kernel.all_processes().iter())
        .filter_map(|process| Some(process.representative()?.resources()?.memory))
        .filter(|space| seen.insert(Arc::as_ptr(space)))
        .flat_map(|space| space.vmas())
        .filter(|(_, vma)| vma.object.as_ref().is_some_and(|object| object.id == id))
        .count() as u64
}
