//! The compiled code of a wasm file, as a file that the engine can map.

use alloc::boxed::Box;
use alloc::sync::Arc;

use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags, StatFs, Whence};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::engine::CodeQuery;
use crate::fs::saved::FileState;
use crate::fs::{Dentry, File, FileOps, Inode, Io, Mappable, Seeking, trusted};
use crate::guest::Sink;
use crate::pal::{Handle, host_io, machine};
use crate::process::Task;

/// A module's code from its bundle; or from the host's cache, which holds only what is in plain
/// host files.
pub fn compiled_code(task: &Task, module: &File, query: CodeQuery) -> Result<Arc<File>> {
    if !module.flags().readable() {
        return Err(Errno::BADF);
    }
    // Code that relies on guard pages would be unsound where none traps.
    if let Some(packed) = module.downcast::<trusted::OpenFile>().filter(|_| machine().is_paged()) {
        let (code, mount) = (packed.compiled_code()?, module.dentry.mount.clone());
        let dentry = Dentry::nameless(mount, b"[compiled]".into(), code.clone());
        return Ok(File::new(dentry, code.open(task, OpenFlags::RDONLY)?, OpenFlags::RDONLY));
    }
    if module.dentry.mount.file_system == "tmpfs" {
        return Err(Errno::OPNOTSUPP);
    }
    let Mappable { handle: Some(module), pager: None, .. } = module.ops.mappable(task, false)?
    else {
        return Err(Errno::OPNOTSUPP);
    };
    let code = task.block_on_host(|| host_io().compiled_code(&module, query))?;
    let code = Arc::new(Compiled(Arc::new(code), task.kernel.new_file_id()));
    let dentry =
        Dentry::nameless(task.kernel.anon_mount.clone(), b"[compiled]".into(), code.clone());
    Ok(File::new(dentry, code.open(task, OpenFlags::RDONLY)?, OpenFlags::RDONLY))
}

/// An entry of the cache, which can be read and mapped.
#[derive(Clone)]
struct Compiled(Arc<Handle>, FileId);

impl Inode for Compiled {
    fn id(&self) -> FileId {
        self.1
    }

    fn kind(&self) -> FileKind {
        FileKind::Regular
    }

    fn metadata(&self) -> Result<Metadata> {
        Ok(Metadata { id: self.1, ..host_io().metadata(&self.0, b"")? })
    }

    fn file_system(&self) -> Result<StatFs> {
        host_io().file_system(&self.0)
    }

    fn open(self: Arc<Self>, _: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        if flags.writable() { Err(Errno::ACCES) } else { Ok(Box::new(Self::clone(&self))) }
    }
}

impl FileOps for Compiled {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        into.lend(|room| host_io().read(&self.0, room, io.offset))
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        host_io().seek(&self.0, offset, whence)
    }

    fn mappable(&self, _: &Task, _: bool) -> Result<Mappable> {
        Ok(Mappable { handle: Some(self.0.clone()), ..Mappable::default() })
    }
}
