//! Path resolution, like Linux's `fs/namei.c`.
//!
//! Every `..`, link and mount point is resolved here, which is what keeps a guest inside its view. A
//! file system is asked for one name in one directory. Only the host may be given more: a
//! [`HostPath`], or a path to a directory that has been found in that way.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::convert::Infallible;
use core::ops::ControlFlow::{self, Break, Continue};

use super::{Coherence, Dentry, HostPath, Link};
use crate::abi::fs::{Access, AtFlags, Fd, FileKind, Metadata, ResolveFlags};
use crate::abi::{Errno, Result};
use crate::pal::Handle;
use crate::policy::{Act, Config, Refusal};
use crate::process::{Credentials, Task};

/// `MAXSYMLINKS`
const MAX_LINKS: u32 = 40;

/// The root and the working directory: Linux's `fs_struct`. Threads share it, by `CLONE_FS`.
#[derive(Clone)]
pub struct Directories {
    pub root: Arc<Dentry>,
    pub cwd: Arc<Dentry>,
    pub umask: u32,
    /// What [holds](super::Inode::hold) each of the two.
    held: [Option<Arc<Handle>>; 2],
}

impl Directories {
    pub fn new(root: Arc<Dentry>, cwd: Arc<Dentry>, umask: u32) -> Self {
        // One that cannot be held is still found by its name.
        let held = [&root, &cwd].map(|directory| directory.inode.hold().ok().flatten());
        Self { root, cwd, umask, held }
    }

    pub fn set_root(&mut self, root: Arc<Dentry>) -> Result {
        (self.held[0], self.root) = (root.inode.hold()?, root);
        Ok(())
    }

    pub fn set_cwd(&mut self, cwd: Arc<Dentry>) -> Result {
        (self.held[1], self.cwd) = (cwd.inode.hold()?, cwd);
        Ok(())
    }
}

/// The last component of a path, which has not been looked up.
pub struct Last<'p> {
    pub directory: Arc<Dentry>,
    /// May be `.` or `..`, and is empty if the path is `/`.
    pub name: &'p [u8],
    pub trailing_slash: bool,
}

impl Last<'_> {
    /// Whether the name is one that a directory can hold.
    pub fn is_entry(&self) -> bool {
        is_entry(self.name)
    }
}

fn is_entry(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
}

/// The state of one look-up: Linux's `nameidata`. If it ends outside the view, that is reported for
/// `--explain`.
pub struct Walk<'t> {
    task: &'t Task,
    who: Arc<Credentials>,
    /// Fetched when first needed, since all of a sandbox's threads count their references to it.
    root: OnceCell<Arc<Dentry>>,
    flags: ResolveFlags,
    links: u32,
    tried_cached: bool,
    /// The metadata of the dentry last returned, if its look-up fetched that.
    pub metadata: Option<Metadata>,
    /// After `ENOENT`: the directory that lacked a name, and the path from that name on.
    pub missing: Option<(Arc<Dentry>, Vec<u8>)>,
    /// Whether the caller means to change what it finds.
    pub writing: bool,
}

impl<'t> Walk<'t> {
    /// Prepares to resolve `path` from `at`, and returns the directory to start in.
    pub fn new(
        task: &'t Task,
        at: Fd,
        path: &[u8],
        flags: ResolveFlags,
    ) -> Result<(Self, Arc<Dentry>)> {
        if path.is_empty() {
            return Err(Errno::NOENT);
        }
        Self::begin(task, at, path, flags)
    }

    /// As [`new`](Self::new), for a call that takes `AT_*` flags.
    pub fn with(
        task: &'t Task,
        at: Fd,
        path: &[u8],
        flags: AtFlags,
    ) -> Result<(Self, Arc<Dentry>)> {
        if path.is_empty() && !flags.contains(AtFlags::EMPTY_PATH) {
            return Err(Errno::NOENT);
        }
        Self::begin(task, at, path, ResolveFlags::empty())
    }

    fn begin(
        task: &'t Task,
        at: Fd,
        path: &[u8],
        flags: ResolveFlags,
    ) -> Result<(Self, Arc<Dentry>)> {
        let scoped = flags.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        let is_absolute = path.starts_with(b"/") && !flags.contains(ResolveFlags::IN_ROOT);
        let start = match at {
            _ if is_absolute => task.root(),
            Fd::CWD => task.cwd(),
            _ => task.any_file(at)?.dentry.clone(),
        };
        let root = if scoped { OnceCell::from(start.clone()) } else { OnceCell::new() };
        let who = task.credentials();
        Ok((
            Self {
                task,
                who,
                root,
                flags,
                links: 0,
                tried_cached: false,
                metadata: None,
                missing: None,
                writing: false,
            },
            start,
        ))
    }

    fn root(&self) -> &Arc<Dentry> {
        self.root.get_or_init(|| self.task.root())
    }

    /// Judges permissions for `who`, not for the caller.
    pub fn act_as(&mut self, who: Arc<Credentials>) {
        self.who = who;
    }

    /// Resolves what [`with`](Self::with) prepared.
    pub fn finish(
        &mut self,
        start: Arc<Dentry>,
        path: &[u8],
        flags: AtFlags,
    ) -> Result<Arc<Dentry>> {
        if path.is_empty() {
            self.mend_parent(&start);
            return Ok(start);
        }
        self.resolve(start, path, !flags.contains(AtFlags::SYMLINK_NOFOLLOW))
    }

    /// Resolves all of `path`. A link at its end is followed only if `follow` is set.
    pub fn resolve(
        &mut self,
        start: Arc<Dentry>,
        path: &[u8],
        follow: bool,
    ) -> Result<Arc<Dentry>> {
        let last = self.all_but_last(start, path)?;
        self.last_step(last, follow)
    }

    /// As [`finish`](Self::finish), unless the path is a [`HostPath`] and `ask` has an answer.
    pub fn ask_host_or_finish<T>(
        &mut self,
        start: Arc<Dentry>,
        path: &[u8],
        flags: AtFlags,
        ask: impl FnOnce(HostPath<'_>) -> Option<Result<T>>,
    ) -> Result<ControlFlow<T, Arc<Dentry>>> {
        if path.is_empty() {
            return self.finish(start, path, flags).map(Continue);
        }
        match self.ask_host(start, path, ask)? {
            Break(answer) => Ok(Break(answer)),
            Continue(last) => {
                self.last_step(last, !flags.contains(AtFlags::SYMLINK_NOFOLLOW)).map(Continue)
            }
        }
    }

    /// As [`all_but_last`](Self::all_but_last), unless the path is a [`HostPath`] and `ask` has an
    /// answer.
    pub fn ask_host<'p, T>(
        &mut self,
        start: Arc<Dentry>,
        path: &'p [u8],
        ask: impl FnOnce(HostPath<'_>) -> Option<Result<T>>,
    ) -> Result<ControlFlow<T, Last<'p>>> {
        let mut ask = Some(ask).filter(|_| !self.task.kernel.config.learn && self.flags.is_empty());
        let shortcut = |walk: &Self, directory: &Arc<Dentry>, rest: &[u8]| {
            let path = ask.as_ref().and_then(|_| HostPath::new(directory, rest, &walk.who))?;
            ask.take()?(path)
        };
        match self.descend(start, path, shortcut)? {
            Break(answer) => answer.map(Break),
            Continue(last) => Ok(Continue(last)),
        }
    }

    /// Resolves what [`ask_host`](Self::ask_host) has left.
    pub fn last_step(&mut self, last: Last<'_>, follow: bool) -> Result<Arc<Dentry>> {
        let dentry = self.step(&last.directory, last.name, follow || last.trailing_slash)?;
        if last.trailing_slash && !dentry.is_directory() {
            return Err(Errno::NOTDIR);
        }
        self.task.kernel.note_file(Act::Found, &dentry, b"");
        Ok(dentry)
    }

    /// Resolves `path` as far as the directory that holds its last component.
    pub fn all_but_last<'p>(&mut self, start: Arc<Dentry>, path: &'p [u8]) -> Result<Last<'p>> {
        let Continue(last) = self.descend(start, path, |_, _, _| None::<Infallible>)?;
        Ok(last)
    }

    /// As `all_but_last`, unless `shortcut` gives something for a directory and the rest of the
    /// path.
    fn descend<'p, T>(
        &mut self,
        start: Arc<Dentry>,
        path: &'p [u8],
        mut shortcut: impl FnMut(&Self, &Arc<Dentry>, &[u8]) -> Option<T>,
    ) -> Result<ControlFlow<T, Last<'p>>> {
        let mut directory = start;
        self.metadata = None;
        if path.starts_with(b"/") {
            if self.flags.contains(ResolveFlags::BENEATH) {
                return Err(Errno::XDEV);
            }
            // Without a link, the walk has started there.
            if self.links > 0 {
                directory = self.cross(&directory, self.root().clone())?;
            }
        }
        let mut rest = skip_slashes(path);
        loop {
            let end = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
            let (name, after) = rest.split_at(end);
            if !directory.is_directory() {
                return Err(Errno::NOTDIR);
            }
            if let Some(found) = shortcut(self, &directory, rest) {
                return Ok(Break(found));
            }
            if !name.is_empty() {
                self.permit(&directory, Access::EXECUTE)?;
            }
            let is_last = skip_slashes(after).is_empty();
            if name == b".." || name == b"." && is_last {
                self.permit_dots(&directory)?;
            }
            if is_last {
                return Ok(Continue(Last { directory, name, trailing_slash: !after.is_empty() }));
            }
            if let Some(further) = self.walk_cached(&directory, rest) {
                (directory, rest) = further;
                continue;
            }
            rest = skip_slashes(after);
            directory = self.step(&directory, name, true).inspect_err(|_| {
                if let Some((_, missing)) = &mut self.missing {
                    missing.extend_from_slice(after);
                }
            })?;
        }
    }

    /// Goes through several known directories of a volatile mount, with one question to the host
    /// about the last of them. Returns that one, and the rest of the path.
    ///
    /// The others may have been replaced, and that one moved. [`parent_of`](Self::parent_of) sees to
    /// it that a walk does not go up to them.
    fn walk_cached<'p>(
        &mut self,
        from: &Arc<Dentry>,
        path: &'p [u8],
    ) -> Option<(Arc<Dentry>, &'p [u8])> {
        if from.mount.coherence != Coherence::Volatile
            || self.tried_cached
            || self.flags.contains(ResolveFlags::NO_SYMLINKS)
            || !from.inode.judged_by_host(&self.who)
        {
            return None;
        }
        let (mut directory, mut rest, mut depth) = (None::<Arc<Dentry>>, path, 0);
        while let Some(slash) = rest.iter().position(|&byte| byte == b'/')
            && let after @ [_, ..] = skip_slashes(&rest[slash..])
            && let Some(child) = directory.as_ref().unwrap_or(from).known_child(&rest[..slash])
            && child.is_directory()
        {
            (directory, rest, depth) = (Some(child), after, depth + 1);
        }
        let directory = directory.filter(|_| depth > 1)?;
        self.tried_cached = true;
        let way = &path[..path.len() - rest.len()];
        let way = &way[..=way.iter().rposition(|&byte| byte != b'/')?];
        if !directory.inode.is_at(&from.inode, way) {
            return None;
        }
        self.metadata = None;
        Some((directory, rest))
    }

    /// Where `..` leads from `directory`, which is not the root.
    fn parent_of(&self, directory: &Arc<Dentry>) -> Arc<Dentry> {
        self.mend_parent(directory);
        directory.parent().unwrap_or_else(|| directory.clone())
    }

    /// If the host has `dentry` in another directory with the same path as its parent's, makes that
    /// one its parent.
    fn mend_parent(&self, dentry: &Arc<Dentry>) {
        let is_hosts =
            |dentry: &Arc<Dentry>| HostPath::is_in_mount(dentry) && !dentry.is_mount_point();
        let Some(mut top) = dentry.parent().filter(|_| is_hosts(dentry)) else { return };
        if dentry.is_removed() || dentry.inode.revalidate().is_some() {
            return;
        }
        let (former, mut names) = (top.clone(), Vec::new());
        while is_hosts(&top)
            && !Arc::ptr_eq(&top, self.root())
            && let Some(above) = top.parent()
        {
            names.push(top.name());
            top = above;
        }
        let again = names.iter().rev().try_fold(top, |above, name| {
            above.child(self.task, name).ok().map(|found| found.0).filter(|it| it.is_directory())
        });
        let Some(parent) = again.filter(|it| !Arc::ptr_eq(it, &former)) else { return };
        let names = self.task.kernel.dentries.lock_for_rename(&former, &parent);
        let (name, is_unmoved) =
            (dentry.name(), dentry.parent().is_some_and(|it| Arc::ptr_eq(&it, &former)));
        let found = names.new.as_ref().and_then(|names| names.get(self.task, &name).ok()?);
        if is_unmoved
            && found.is_some_and(|it| it.inode.id() == dentry.inode.id())
            && !parent.is_within(dentry)
        {
            dentry.moved(&parent, &name);
        }
    }

    /// Whether the permission bits allow `access` to the dentry last returned.
    pub fn permit(&self, dentry: &Dentry, access: Access) -> Result {
        match &self.metadata {
            Some(metadata) if !dentry.inode.judged_by_host(&self.who) => {
                self.who.permit(metadata, access)
            }
            _ => dentry.inode.permit(&self.who, access),
        }
    }

    /// The host looks up neither `.` nor `..`, so it would not judge that search of `directory`. It
    /// is asked only if the permission bits refuse, since an ACL may allow more.
    fn permit_dots(&self, directory: &Dentry) -> Result {
        let inode = &directory.inode;
        let is_refused = inode.judged_by_host(&self.who)
            && inode.metadata().is_ok_and(|it| self.who.permit(&it, Access::EXECUTE).is_err());
        if is_refused { inode.ask_host(Access::EXECUTE) } else { Ok(()) }
    }

    /// Resolves one component, in a directory that the caller may search.
    pub fn step(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        follow: bool,
    ) -> Result<Arc<Dentry>> {
        self.metadata = None;
        let next = match name {
            b"" | b"." => return Ok(directory.clone()),
            b".." if !Arc::ptr_eq(directory, self.root()) => {
                self.task.kernel.note_file(Act::Found, directory, b"");
                self.parent_of(directory)
            }
            b".." if self.flags.contains(ResolveFlags::BENEATH) => return Err(Errno::XDEV),
            b".." => directory.clone(),
            _ => {
                let (child, metadata) = directory.child(self.task, name).inspect_err(|&error| {
                    let Config { explain, explain_serious, .. } = self.task.kernel.config;
                    if error == Errno::NOENT && (explain || explain_serious && self.writing) {
                        self.missing = Some((directory.clone(), name.to_vec()));
                    }
                })?;
                self.metadata = metadata;
                child
            }
        };
        let next = self.cross(directory, next)?;
        if !follow || next.kind != FileKind::Symlink {
            return Ok(next);
        }
        match self.read_link(&next)? {
            Link::Path(target) => self.resolve(directory.clone(), &target, true),
            Link::Jump(target) => self.jump(directory, target),
        }
    }

    /// Reads a link that is about to be followed, if the rules of this walk allow that.
    pub fn read_link(&mut self, link: &Arc<Dentry>) -> Result<Link> {
        self.task.kernel.note_file(Act::Found, link, b"");
        self.metadata = None;
        self.links += 1;
        if self.links > MAX_LINKS || self.flags.contains(ResolveFlags::NO_SYMLINKS) {
            return Err(Errno::LOOP);
        }
        let scoped = self.flags.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        match link.inode.read_link(self.task)? {
            Link::Path(target) if target.is_empty() => Err(Errno::NOENT),
            Link::Jump(_) if self.flags.contains(ResolveFlags::NO_MAGICLINKS) => Err(Errno::LOOP),
            Link::Jump(_) if scoped => Err(Errno::XDEV),
            link => Ok(link),
        }
    }

    /// Follows a link in `directory` that leads straight to `target`.
    pub fn jump(&self, directory: &Dentry, target: Arc<Dentry>) -> Result<Arc<Dentry>> {
        self.mend_parent(&target);
        // The host may have given its name to another file. A look-up would mark it as removed.
        if target.mount.coherence.may_change()
            && let Some(parent) = target.parent()
        {
            let _ = parent.child(self.task, &target.name());
        }
        self.cross(directory, target)
    }

    fn cross(&self, from: &Dentry, to: Arc<Dentry>) -> Result<Arc<Dentry>> {
        if self.flags.contains(ResolveFlags::NO_XDEV) && !Arc::ptr_eq(&from.mount, &to.mount) {
            return Err(Errno::XDEV);
        }
        Ok(to)
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        // These two show all that there is, so the policy has hidden nothing in them.
        if let Some((directory, rest)) = &self.missing
            && !matches!(directory.mount.file_system, "hostfs" | "proc")
        {
            let hidden = || Refusal::Hidden { path: directory.path_to(rest), write: self.writing };
            self.task.kernel.explain(hidden);
        }
    }
}

fn skip_slashes(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|&&byte| byte == b'/').count()..]
}

impl Task {
    pub fn root(&self) -> Arc<Dentry> {
        self.resources.borrow().directories.lock().root.clone()
    }

    pub fn cwd(&self) -> Arc<Dentry> {
        self.resources.borrow().directories.lock().cwd.clone()
    }

    /// The file that a call with `AT_*` flags means.
    pub fn find(&self, at: Fd, path: &[u8], flags: AtFlags) -> Result<Arc<Dentry>> {
        let (mut walk, start) = Walk::with(self, at, path, flags)?;
        walk.finish(start, path, flags)
    }

    /// As [`find`](Self::find), for a call that changes the file.
    pub fn find_to_change(&self, at: Fd, path: &[u8], flags: AtFlags) -> Result<Arc<Dentry>> {
        let (mut walk, start) = Walk::with(self, at, path, flags)?;
        walk.writing = true;
        walk.finish(start, path, flags)
    }

    /// The file at `path`, which if it is relative starts at `at`.
    pub fn lookup(&self, at: Fd, path: &[u8], follow: bool) -> Result<Arc<Dentry>> {
        let (mut walk, start) = Walk::new(self, at, path, ResolveFlags::empty())?;
        walk.resolve(start, path, follow)
    }
}
