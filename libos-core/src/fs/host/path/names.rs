//! `mkdir`, `symlink`, `link`, `unlink` and `rename` of a [`HostPath`]. The host finds the errors.
//!
//! A new name needs no dentry until it is looked up. One that goes takes its dentry with it.

use alloc::sync::Arc;

use super::{HostPath, node_of, unless_link};
use crate::abi::Result;
use crate::abi::fs::RenameFlags;
use crate::fs::{Dentry, DentryCache};
use crate::pal::{NewEntry, host_io};

impl HostPath<'_> {
    /// Makes a directory or a link.
    pub fn create(&self, entry: NewEntry<'_>) -> Option<Result> {
        if !self.may_change() {
            return None;
        }
        unless_link(host_io().create(&self.handle, self.path, entry))
    }

    /// Gives the file the further name `to`.
    pub fn link(&self, to: &HostPath<'_>) -> Option<Result> {
        if !Arc::ptr_eq(&self.start.mount, &to.start.mount) {
            return None;
        }
        to.create(NewEntry::Link { directory: &self.handle, name: self.path })
    }

    pub fn remove(&self, as_directory: bool) -> Option<Result> {
        let (directory, name) = self.known_directory().filter(|_| self.may_change())?;
        let _names = directory.lock_names();
        if let Some(victim) = directory.known_child(name) {
            // Otherwise the host would count the file as still in use.
            node_of(&victim)?.close_idle_handles();
        }
        let removed = unless_link(host_io().remove(&self.handle, self.path, as_directory))?;
        Some(removed.inspect(|()| directory.removed(name)))
    }

    /// `None` if either name is in use. Its dentry must then follow it exactly, so the kernel has to
    /// look up both, and their directories.
    pub fn rename(
        &self,
        to: &HostPath<'_>,
        flags: RenameFlags,
        dentries: &DentryCache,
    ) -> Option<Result> {
        if !self.may_change()
            || !Arc::ptr_eq(&self.start.mount, &to.start.mount)
            || flags.contains(RenameFlags::EXCHANGE)
        {
            return None;
        }
        let ((old, old_name), (new, new_name)) = (self.known_directory()?, to.known_directory()?);
        let _names = dentries.lock_for_rename(&old, &new);
        if old.is_in_use(old_name) || new.is_in_use(new_name) {
            return None;
        }
        let renamed = host_io().rename((&self.handle, self.path), (&to.handle, to.path), flags);
        if renamed.is_ok() && !(Arc::ptr_eq(&old, &new) && old_name == new_name) {
            record_rename((&old, old_name), (&new, new_name));
        }
        unless_link(renamed)
    }
}

fn record_rename((old, old_name): (&Dentry, &[u8]), (new, new_name): (&Arc<Dentry>, &[u8])) {
    new.removed(new_name);
    match old.known_child(old_name) {
        Some(source) if !new.is_within(&source) => source.moved(new, new_name),
        _ => old.removed(old_name),
    }
}
