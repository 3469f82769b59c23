//! Opening a file by its path, like Linux's `do_filp_open`.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::ops::ControlFlow::{Break, Continue};

use super::{
    Dentry, File, FileOps, HostOpen, Last, Link, OpenDirectory, Opened, Use, Walk, WriteCountGuard,
};
use crate::abi::fs::{Access, Fd, FileKind, OpenFlags, ResolveFlags};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::pal::Handle;
use crate::policy::Act;
use crate::process::Task;

/// How often a look-up is made again, if the file that it found is replaced before it is opened.
const ATTEMPTS: usize = 4;

/// A file that was opened with `O_PATH`.
struct PathOnly {
    _held: Option<Arc<Handle>>,
}

impl FileOps for PathOnly {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }
}

/// What `O_CREAT` came to.
enum Target {
    Existing(Arc<Dentry>),
    Created(Arc<File>),
}

/// Makes a file of what `open` gives, unless that would write to a running program.
fn opened(
    dentry: Arc<Dentry>,
    flags: OpenFlags,
    open: impl FnOnce(&Arc<Dentry>) -> Result<Box<dyn FileOps>>,
) -> Result<Arc<File>> {
    let writes = dentry.kind == FileKind::Regular && flags.access().contains(Access::WRITE);
    let writing = writes.then(|| WriteCountGuard::claim(&dentry, Use::Writing)).transpose()?;
    let ops = open(&dentry)?;
    dentry.notify(InotifyMask::OPEN);
    let file = File::new(dentry, ops, flags);
    if flags.writable() {
        *file.writing.lock() = writing;
    }
    Ok(file)
}

impl Task {
    /// `openat2(2)`, but for the descriptor.
    pub fn open(
        &self,
        at: Fd,
        path: &[u8],
        flags: OpenFlags,
        mode: u32,
        resolve: ResolveFlags,
    ) -> Result<Arc<File>> {
        let flags = flags.normalized()?;
        for _ in 0..ATTEMPTS {
            let (mut walk, start) = Walk::new(self, at, path, resolve)?;
            walk.writing = flags.contains(OpenFlags::CREAT) || flags.access() != Access::READ;
            match self.open_from(&mut walk, start, path, flags, mode) {
                Err(Errno::STALE) => {}
                outcome => return outcome,
            }
        }
        // It has no name left, and the handles that lead to it do not allow this access.
        Err(Errno::ACCES)
    }

    fn open_from(
        &self,
        walk: &mut Walk<'_>,
        start: Arc<Dentry>,
        path: &[u8],
        flags: OpenFlags,
        mode: u32,
    ) -> Result<Arc<File>> {
        let follow = !flags.contains(OpenFlags::NOFOLLOW);
        // Slashes at the end only say the same as these two flags.
        let path = match path.iter().rposition(|&byte| byte != b'/') {
            Some(end) if follow && flags.contains(OpenFlags::DIRECTORY) => &path[..=end],
            _ => path,
        };
        let last = match walk.ask_host(start, path, |path| path.open(self, flags, mode))? {
            Break(HostOpen { dentry, ops }) => {
                self.break_leases(&dentry, flags)?;
                return opened(dentry, flags, |_| Ok(ops));
            }
            Continue(last) => last,
        };
        let dentry = if flags.contains(OpenFlags::CREAT) {
            match self.find_or_make(walk, last, flags, mode)? {
                Target::Created(file) => return Ok(file),
                Target::Existing(_) if flags.contains(OpenFlags::EXCL) => return Err(Errno::EXIST),
                Target::Existing(dentry) if dentry.is_directory() => return Err(Errno::ISDIR),
                Target::Existing(dentry) => dentry,
            }
        } else {
            walk.last_step(last, follow)?
        };
        if flags.contains(OpenFlags::DIRECTORY) && !dentry.is_directory() {
            return Err(Errno::NOTDIR);
        }
        if flags.contains(OpenFlags::TMPFILE) {
            return self.open_nameless(&dentry, flags, mode);
        }
        if dentry.is_directory()
            && flags.access() == Access::READ
            && !flags.intersects(OpenFlags::PATH | OpenFlags::NOATIME)
            && let Some(directory) = OpenDirectory::of_host(self, &dentry)
        {
            return opened(dentry, flags, |_| Ok(Box::new(directory)));
        }
        if !flags.contains(OpenFlags::PATH) {
            self.may_open(walk, &dentry, flags)?;
            self.break_leases(&dentry, flags)?;
        }
        self.open_dentry(dentry, flags)
    }

    fn may_open(&self, walk: &Walk<'_>, dentry: &Arc<Dentry>, flags: OpenFlags) -> Result {
        let access = flags.access();
        match dentry.kind {
            FileKind::Symlink => return Err(Errno::LOOP),
            FileKind::Directory if access != Access::READ => return Err(Errno::ISDIR),
            // The host does not see a directory opened until it is listed.
            FileKind::Directory => self.permit(dentry, access)?,
            _ => {
                if access.contains(Access::WRITE) {
                    self.check_writable(dentry, b"")?;
                }
                walk.permit(dentry, access)?;
            }
        }
        if flags.contains(OpenFlags::NOATIME) && !self.credentials().owns(&dentry.inode.metadata()?)
        {
            return Err(Errno::PERM);
        }
        Ok(())
    }

    /// Opens `dentry`, whatever its permissions.
    pub fn open_dentry(&self, dentry: Arc<Dentry>, flags: OpenFlags) -> Result<Arc<File>> {
        if flags.contains(OpenFlags::PATH) {
            let ops = Box::new(PathOnly { _held: dentry.inode.hold()? });
            return Ok(File::new(dentry, ops, flags));
        }
        let file = opened(dentry, flags, |dentry| match dentry.kind {
            FileKind::Symlink => Err(Errno::LOOP),
            FileKind::Directory => Ok(Box::new(OpenDirectory::new(dentry.clone())?)),
            _ => dentry.inode.clone().open(self, flags),
        })?;
        if file.is_regular() && flags.contains(OpenFlags::TRUNC) {
            file.dentry.notify(InotifyMask::MODIFY);
        }
        for (access, act) in [(Access::READ, Act::Read), (Access::WRITE, Act::Written)] {
            if flags.access().contains(access) {
                self.kernel.note_file(act, &file.dentry, b"");
            }
        }
        Ok(file)
    }

    /// Follows any links at `last`, to a file or to the name at which to make one.
    fn find_or_make(
        &self,
        walk: &mut Walk<'_>,
        last: Last<'_>,
        flags: OpenFlags,
        mode: u32,
    ) -> Result<Target> {
        if last.trailing_slash && last.is_entry() {
            return Err(Errno::ISDIR);
        }
        let found = loop {
            match walk.step(&last.directory, last.name, false) {
                Err(Errno::NOENT) => walk.missing = None,
                found => break found?,
            }
            match self.make_and_open(&last, flags, mode) {
                Err(Errno::EXIST) if !flags.contains(OpenFlags::EXCL) => {}
                made => return made.map(Target::Created),
            }
        };
        let follow = !flags.intersects(OpenFlags::NOFOLLOW | OpenFlags::EXCL);
        if !follow || found.kind != FileKind::Symlink {
            return Ok(Target::Existing(found));
        }
        match walk.read_link(&found)? {
            Link::Path(target) => {
                let last = walk.all_but_last(last.directory, &target)?;
                self.find_or_make(walk, last, flags, mode)
            }
            Link::Jump(target) => walk.jump(&last.directory, target).map(Target::Existing),
        }
    }

    fn make_and_open(&self, last: &Last<'_>, flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
        let Last { directory, name, .. } = last;
        self.check_writable(directory, name)?;
        // The host has removed a file that is mounted alone.
        if directory.has_mount_at(name) {
            return Err(Errno::BUSY);
        }
        self.may_create(directory)?;
        let owner = self.new_owner(directory, FileKind::Regular, mode)?;
        let _names = directory.lock_names();
        let Opened { inode, ops } =
            directory.inode.clone().create_open(self, name, owner, flags - OpenFlags::TRUNC)?;
        self.kernel.note_file(Act::Made, directory, name);
        directory.notify_entry(InotifyMask::CREATE, name, false);
        opened(directory.created(self, name, inode), flags, |_| Ok(ops))
    }

    fn open_nameless(
        &self,
        directory: &Arc<Dentry>,
        flags: OpenFlags,
        mode: u32,
    ) -> Result<Arc<File>> {
        self.check_writable(directory, b"")?;
        self.may_create(directory)?;
        let owner = self.new_owner(directory, FileKind::Regular, mode)?;
        let Opened { inode, ops } = directory.inode.clone().create_nameless(self, owner, flags)?;
        self.kernel.note_file(Act::Made, directory, b"#");
        let name = format!("#{}", inode.id().inode);
        opened(directory.unlisted(name.as_bytes(), inode), flags, |_| Ok(ops))
    }
}
