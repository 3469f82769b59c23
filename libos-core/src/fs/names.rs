//! `mknod`, `mkdir`, `link`, `unlink` and `rename`, like `vfs_mknod` and the rest in Linux's
//! `fs/namei.c`.
//!
//! Each change is made with its directory's names locked, first in the file system and then among
//! the dentries. Errors come in the order in which Linux finds them.

use alloc::sync::Arc;
use core::convert::Infallible;
use core::ops::ControlFlow::{self, Break, Continue};

use super::dentry::Names;
use super::{Dentry, HostPath, Last, NewNode, Walk};
use crate::abi::fs::{Access, AtFlags, Fd, FileKind, RenameFlags, ResolveFlags};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::pal::NewEntry;
use crate::policy::Act;
use crate::process::{Capability, Task};

impl Task {
    /// The directory that holds the last component of `path`, which is about to change.
    fn holder<'p>(&self, at: Fd, path: &'p [u8]) -> Result<Last<'p>> {
        let Continue(last) = self.ask_host_or_holder(at, path, |_| None::<Result<Infallible>>)?;
        Ok(last)
    }

    /// As [`holder`](Self::holder), unless the path is a [`HostPath`] and `ask` has an answer.
    fn ask_host_or_holder<'p, T>(
        &self,
        at: Fd,
        path: &'p [u8],
        ask: impl FnOnce(HostPath<'_>) -> Option<Result<T>>,
    ) -> Result<ControlFlow<T, Last<'p>>> {
        let (mut walk, start) = Walk::new(self, at, path, ResolveFlags::empty())?;
        walk.writing = true;
        walk.ask_host(start, path, ask)
    }

    /// What `ask` gives, if both paths are [`HostPath`]s.
    fn ask_host_about_both(
        &self,
        [from, to]: [(Fd, &[u8]); 2],
        ask: impl FnOnce(&HostPath<'_>, &HostPath<'_>) -> Option<Result>,
    ) -> Option<Result> {
        let answer = self.ask_host_or_holder(from.0, from.1, |from| {
            let answer = self.ask_host_or_holder(to.0, to.1, |to| ask(&from, &to).map(Ok));
            answer.ok()?.break_value().map(Ok)
        });
        answer.ok()?.break_value()
    }

    /// Locks the directory of `last`, and checks that the name is free to be given to a `kind`.
    fn claim<'d>(&self, last: &'d Last<'_>, kind: FileKind) -> Result<Names<'d>> {
        let names = last.directory.lock_names();
        if !last.is_entry() || names.get(self, last.name)?.is_some() {
            self.kernel.note_file(Act::Found, &last.directory, last.name);
            return Err(Errno::EXIST);
        }
        last.directory.check_alive()?;
        if last.trailing_slash && kind != FileKind::Directory {
            return Err(Errno::NOENT);
        }
        self.check_writable(&last.directory, last.name)?;
        Ok(names)
    }

    /// Makes `node` at `path`. The umask applies to `mode`.
    pub fn make_node(
        &self,
        at: Fd,
        path: &[u8],
        node: NewNode<'_>,
        mode: u32,
    ) -> Result<Arc<Dentry>> {
        self.make_last(&self.holder(at, path)?, node, mode)
    }

    /// As [`make_node`](Self::make_node), for a caller that has no use for the dentry.
    pub fn make_name(&self, at: Fd, path: &[u8], node: NewNode<'_>, mode: u32) -> Result {
        let make = |path: HostPath<'_>| match node {
            NewNode::Directory => {
                let mode = mode & !self.directories().lock().umask;
                path.create(NewEntry::Directory { mode })
            }
            NewNode::Symlink(target) => path.create(NewEntry::Symlink { target }),
            _ => None,
        };
        match self.ask_host_or_holder(at, path, make)? {
            Break(()) => Ok(()),
            Continue(last) => self.make_last(&last, node, mode).map(drop),
        }
    }

    fn make_last(&self, last: &Last<'_>, node: NewNode<'_>, mode: u32) -> Result<Arc<Dentry>> {
        let Last { directory, name, .. } = last;
        let _names = self.claim(last, node.kind())?;
        self.may_create(directory)?;
        if matches!(node, NewNode::Device(..)) && !self.credentials().has(Capability::MKNOD) {
            return Err(Errno::PERM);
        }
        let owner = self.new_owner(directory, node.kind(), mode)?;
        let inode = directory.inode.clone().create(name, node, owner)?;
        self.kernel.note_file(Act::Made, directory, name);
        directory.notify_entry(InotifyMask::CREATE, name, node.kind() == FileKind::Directory);
        Ok(directory.created(self, name, inode))
    }

    /// Gives the file at `from`, which is looked up with `flags`, the further name `to`.
    pub fn link(&self, from: (Fd, &[u8]), to: (Fd, &[u8]), flags: AtFlags) -> Result {
        if flags.contains(AtFlags::SYMLINK_NOFOLLOW)
            && let Some(linked) = self.ask_host_about_both([from, to], |from, to| from.link(to))
        {
            return linked;
        }
        let target = &self.find(from.0, from.1, flags)?;
        let last = self.holder(to.0, to.1)?;
        let Last { directory, name, .. } = &last;
        let _names = self.claim(&last, FileKind::Regular)?;
        if !Arc::ptr_eq(&target.mount, &directory.mount) {
            return Err(Errno::XDEV);
        }
        self.may_create(directory)?;
        if target.is_directory() {
            return Err(Errno::PERM);
        }
        directory.inode.link(name, &target.inode)?;
        self.kernel.note_naming(target, directory, name);
        target.notify_self(InotifyMask::ATTRIB);
        directory.notify_entry(InotifyMask::CREATE, name, false);
        Ok(())
    }

    pub fn unlink(&self, at: Fd, path: &[u8]) -> Result {
        match self.ask_host_or_holder(at, path, |path| path.remove(false))? {
            Break(()) => Ok(()),
            Continue(last) if last.is_entry() => self.remove(&last, false),
            Continue(_) => Err(Errno::ISDIR),
        }
    }

    pub fn remove_directory(&self, at: Fd, path: &[u8]) -> Result {
        let Continue(last) = self.ask_host_or_holder(at, path, |path| path.remove(true))? else {
            return Ok(());
        };
        match last.name {
            b"" => Err(Errno::BUSY),
            b"." => Err(Errno::INVAL),
            b".." => Err(Errno::NOTEMPTY),
            _ => self.remove(&last, true),
        }
    }

    fn remove(&self, last: &Last<'_>, as_directory: bool) -> Result {
        let Last { directory, name, trailing_slash } = last;
        self.check_writable(directory, name)?;
        let names = directory.lock_names();
        let victim = names.get(self, name)?.ok_or(Errno::NOENT)?;
        if *trailing_slash && !as_directory {
            return Err(if victim.is_directory() { Errno::ISDIR } else { Errno::NOTDIR });
        }
        self.may_remove(directory, &victim, as_directory)?;
        if !victim.mounted().is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        let is_final = is_final_name(&victim);
        directory.inode.remove(name, &victim.inode)?;
        directory.removed(name);
        self.kernel.note_file(Act::Removed, directory, name);
        if !as_directory {
            victim.notify_self(InotifyMask::ATTRIB);
        }
        if is_final {
            victim.mark_final();
        }
        // Unless it is in use, its watchers hear of its end before the directory's do.
        drop(victim);
        directory.notify_entry(InotifyMask::DELETE, name, as_directory);
        Ok(())
    }

    pub fn rename(&self, from: (Fd, &[u8]), to: (Fd, &[u8]), flags: RenameFlags) -> Result {
        let dentries = &self.kernel.dentries;
        let by_host = |from: &HostPath<'_>, to: &HostPath<'_>| from.rename(to, flags, dentries);
        if let Some(renamed) = self.ask_host_about_both([from, to], by_host) {
            return renamed;
        }
        let (from, to) = (self.holder(from.0, from.1)?, self.holder(to.0, to.1)?);
        if !Arc::ptr_eq(&from.directory.mount, &to.directory.mount) {
            return Err(Errno::XDEV);
        }
        if !from.is_entry() || !to.is_entry() {
            let is_taken = from.is_entry() && flags.contains(RenameFlags::NOREPLACE);
            return Err(if is_taken { Errno::EXIST } else { Errno::BUSY });
        }
        self.check_writable(&from.directory, from.name)?;
        self.check_writable(&to.directory, to.name)?;

        let names = dentries.lock_for_rename(&from.directory, &to.directory);
        let source = names.old.get(self, from.name)?.ok_or(Errno::NOENT)?;
        let target = names.new.as_ref().unwrap_or(&names.old).get(self, to.name)?;
        to.directory.check_alive()?;

        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let change = Move { from: &from, to: &to, source, target, exchange };
        if flags.contains(RenameFlags::NOREPLACE) && change.target.is_some() {
            return Err(Errno::EXIST);
        }
        change.check_kinds_and_cycles()?;
        if change.target.as_ref().is_some_and(|it| it.inode.id() == change.source.inode.id()) {
            return Ok(());
        }
        change.check_permission(self)?;
        let victim = change.target.as_ref().filter(|target| !exchange && is_final_name(target));
        from.directory.inode.rename(from.name, &to.directory.inode, to.name, flags)?;
        if let Some(victim) = victim {
            victim.mark_final();
        }
        self.kernel.note_file(Act::Removed, &from.directory, from.name);
        self.kernel.note_naming(&change.source, &to.directory, to.name);
        change.record();
        Ok(())
    }
}

/// Whether anyone is to be told that the file ends with this name.
fn is_final_name(dentry: &Dentry) -> bool {
    dentry.mount.watches.includes(dentry)
        && (dentry.is_directory() || dentry.inode.metadata().is_ok_and(|file| file.links == 1))
}

/// A rename whose names have been looked up.
struct Move<'a> {
    from: &'a Last<'a>,
    to: &'a Last<'a>,
    source: Arc<Dentry>,
    target: Option<Arc<Dentry>>,
    exchange: bool,
}

impl Move<'_> {
    /// Whether the files are of the kinds that the paths ask for, and the tree stays a tree.
    fn check_kinds_and_cycles(&self) -> Result {
        let Self { from, to, source, target, exchange } = self;
        let named_by_to = if *exchange { target.as_ref().ok_or(Errno::NOENT)? } else { source };
        if from.trailing_slash && !source.is_directory()
            || to.trailing_slash && !named_by_to.is_directory()
        {
            return Err(Errno::NOTDIR);
        }
        if to.directory.is_within(source) {
            return Err(Errno::INVAL);
        }
        if target.as_ref().is_some_and(|target| from.directory.is_within(target)) {
            return Err(if *exchange { Errno::INVAL } else { Errno::NOTEMPTY });
        }
        Ok(())
    }

    fn check_permission(&self, task: &Task) -> Result {
        let Self { from, to, source, target, exchange } = self;
        task.may_remove(&from.directory, source, source.is_directory())?;
        match target {
            None => task.may_create(&to.directory)?,
            Some(target) if *exchange => {
                task.may_remove(&to.directory, target, target.is_directory())?;
            }
            Some(target) => {
                task.may_remove(&to.directory, target, source.is_directory())?;
                if !target.mounted().is_empty() {
                    return Err(Errno::NOTEMPTY);
                }
            }
        }
        // A directory that gets another parent has its `..` rewritten.
        if !Arc::ptr_eq(&from.directory, &to.directory) {
            let moving = [Some(source), target.as_ref().filter(|_| *exchange)];
            for directory in moving.into_iter().flatten().filter(|it| it.is_directory()) {
                directory.inode.permit(&task.credentials(), Access::WRITE)?;
            }
        }
        Ok(())
    }

    fn record(&self) {
        let shift = |dentry: &Arc<Dentry>, from: &Last<'_>, to: &Last<'_>| {
            dentry.moved(&to.directory, to.name);
            dentry.notify_move((&from.directory, from.name), (&to.directory, to.name));
        };
        shift(&self.source, self.from, self.to);
        if let Some(replaced) = self.target.as_ref().filter(|_| !self.exchange) {
            replaced.mark_removed();
            replaced.notify_self(InotifyMask::ATTRIB);
        }
        self.source.notify_self(InotifyMask::MOVE_SELF);
        if let Some(other) = self.target.as_ref().filter(|_| self.exchange) {
            shift(other, self.to, self.from);
            other.notify_self(InotifyMask::MOVE_SELF);
        }
    }
}
