//! Builds the guest's view, its mount tree, from the policy. Afterwards nothing is unmounted, and
//! only a vault that waits for its key is mounted.

use alloc::sync::Arc;
use alloc::vec::{self, Vec};

use super::encrypted::{SealedKeys, Waiting};
use super::file_mount::FileMount;
use super::host::Host;
use super::static_node::StaticNode;
use super::{Coherence, Dentry, File, Inode, Mount, NewNode, Owner, Walk};
use crate::abi::fs::{Fd, FileKind, ResolveFlags};
use crate::abi::{Errno, Result};
use crate::pal::{HostRoot, Setup, StartError, Stdio};
use crate::policy::{self, HostAccess, KeySource, ReadOnlyNames, Source, User};
use crate::process::{Capability, Task};
use crate::tty::console;
use crate::{Kernel, exec};

/// An empty read-only directory, to be the root and the working directory of the first task.
pub fn empty_root(kernel: &Kernel) -> Arc<Dentry> {
    let mount = Mount::new("rootfs", true, Coherence::Private, &kernel.watches);
    Dentry::nameless(mount, Vec::new(), StaticNode::directory(kernel))
}

/// Attaches the policy's mounts over the [`empty_root`] of `task`, and leaves it at the new root.
/// Returns the standard streams.
pub fn build(
    task: &Task,
    setup: Setup,
    host_capabilities: Option<Capability>,
) -> Result<[Option<Arc<File>>; 3], StartError> {
    let policy = &task.kernel.config.policy;
    let mut builder = Builder {
        task,
        host: Host::new(&task.kernel, policy.user, setup.caller, setup.overflow, host_capabilities),
        root_count: setup.roots.len(),
        roots: setup.roots.into_iter(),
        bare: task.root().mount.clone(),
    };
    task.kernel.mounts.lock().push(task.root());
    for (index, mount) in policy.mounts.iter().enumerate() {
        builder.attach(mount).map_err(|error| StartError::Mount { index, error })?;
    }
    for ReadOnlyNames { directory, names } in &policy.read_only_names {
        // A sandbox that has split off lacks those that led only to mounts which it has left
        // behind.
        if let Ok(directory) = task.find_again(directory) {
            directory.make_read_only(names.clone());
        }
    }
    let stdio = setup.stdio.map(|stdio| builder.host.standard_stream(task, stdio?).ok());
    let streams = console::attach(task, stdio);
    *task.kernel.streams.lock() = super::saved::Streams::new(&streams);
    Ok(streams)
}

/// The standard streams of a job, which belong to its `user`.
pub fn streams_of_job(
    task: &Task,
    user: User,
    stdio: [Option<Stdio>; 3],
) -> [Option<Arc<File>>; 3] {
    let host = Host::new(&task.kernel, user, user, None, None);
    console::attach(task, stdio.map(|stdio| host.standard_stream(task, stdio?).ok()))
}

struct Builder<'t> {
    task: &'t Task,
    host: Arc<Host>,
    roots: vec::IntoIter<HostRoot>,
    root_count: usize,
    /// The mount of the empty root, and of any other [`StaticNode`].
    bare: Arc<Mount>,
}

impl Builder<'_> {
    fn attach(&mut self, policy::Mount { path, source }: &policy::Mount) -> Result {
        let (mount, inode) = self.open(path, source)?;
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let dentry = match names.next_back() {
            Some(last) => {
                let directory =
                    names.try_fold(self.task.root(), |at, name| self.enter(&at, name))?;
                if let Source::Encrypted { key: KeySource::Provisioned(key), .. } = source {
                    self.await_key(key, directory.clone(), last)?;
                }
                let root = directory.attach(&self.task.kernel, last, mount, inode);
                self.task.kernel.file_mounts.add(&root);
                root
            }
            None => self.replace_root(Dentry::nameless(mount, Vec::new(), inode))?,
        };
        if !Arc::ptr_eq(&dentry.mount, &self.bare) || dentry.parent().is_none() {
            self.task.kernel.mounts.lock().push(dentry);
        }
        Ok(())
    }

    fn await_key(&mut self, key: &str, directory: Arc<Dentry>, name: &[u8]) -> Result {
        let (kernel, store) = (&self.task.kernel, self.roots.next().ok_or(Errno::BADF)?);
        let mount = Mount::new("vaultfs", false, Coherence::Private, &kernel.watches);
        kernel
            .vaults
            .provisions
            .expect(key, Waiting { store, mount, directory, name: name.into() });
        Ok(())
    }

    fn open(&mut self, path: &[u8], source: &Source) -> Result<(Arc<Mount>, Arc<dyn Inode>)> {
        let kernel = &self.task.kernel;
        let mount = |file_system, read_only, coherence| {
            Mount::new(file_system, read_only, coherence, &kernel.watches)
        };
        let index = (self.root_count - self.roots.len()) as u32;
        let mut next_root = || self.roots.next().ok_or(Errno::BADF);
        Ok(match source {
            &Source::Host { access, .. } => {
                let is_cached = access == HostAccess::System;
                let coherence = if is_cached { Coherence::Cached } else { Coherence::Volatile };
                let (root, source) = self.host.root(index, next_root()?, is_cached)?;
                let follows = root.kind() == FileKind::Regular && !exec::is_reserved(path);
                let mount = Mount {
                    file_system: "hostfs",
                    read_only: access != HostAccess::ReadWrite,
                    coherence,
                    watches: kernel.watches.clone(),
                    file: follows.then(|| FileMount::new(source)),
                };
                (Arc::new(mount), root)
            }
            Source::Trusted { pin, .. } => (
                mount("trustedfs", true, Coherence::Fixed),
                super::trusted::root(kernel, next_root()?, next_root()?, pin)?,
            ),
            &Source::Packed { top, code, .. } => (
                mount("bundlefs", true, Coherence::Fixed),
                super::trusted::packed(kernel, next_root()?, top, code)?,
            ),
            Source::Encrypted { key, .. } => {
                let top = match key {
                    KeySource::Given(key) => kernel.vaults.mount(self.task, &next_root()?, key)?,
                    &KeySource::Sealed(seal) => {
                        let keys = SealedKeys::new(seal, path)?;
                        kernel.vaults.mount(self.task, &next_root()?, &keys)?
                    }
                    // A directory that cannot be entered keeps the vault's place.
                    KeySource::Provisioned(_) if path != b"/" => {
                        let stand_in = super::tmpfs::root(kernel, self.owner(0));
                        return Ok((mount("tmpfs", true, Coherence::Private), stand_in));
                    }
                    KeySource::Provisioned(_) | KeySource::Withheld => return Err(Errno::NOKEY),
                };
                (mount("vaultfs", false, Coherence::Private), top)
            }
            &Source::Tmpfs { mode } => (
                mount("tmpfs", false, Coherence::Private),
                super::tmpfs::root(kernel, self.owner(mode)),
            ),
            Source::Symlink { target } => (self.bare.clone(), StaticNode::symlink(kernel, target)),
            Source::Text(text) => (self.bare.clone(), StaticNode::text(kernel, text)),
            Source::Outline(outline) => (self.bare.clone(), StaticNode::outline(kernel, outline)),
            Source::Proc => (mount("proc", false, Coherence::Volatile), super::proc::root(kernel)),
            Source::Sys => (mount("sysfs", true, Coherence::Volatile), super::sys::root(kernel)),
            Source::Dev => {
                (mount("devtmpfs", false, Coherence::Volatile), super::dev::root(kernel))
            }
        })
    }

    /// The directory `name` in `at`, which is made as a static node if it is missing.
    fn enter(&self, at: &Arc<Dentry>, name: &[u8]) -> Result<Arc<Dentry>> {
        let (mut walk, _) = Walk::new(self.task, Fd::CWD, name, ResolveFlags::empty())?;
        let found = walk.step(at, name, true);
        walk.missing = None;
        match found {
            Ok(found) if found.is_directory() => Ok(found),
            Ok(_) => Err(Errno::NOTDIR),
            Err(Errno::NOENT) if at.mount.file_system == "tmpfs" => {
                let inode = at.inode.clone().create(name, NewNode::Directory, self.owner(0o755))?;
                Ok(at.created(self.task, name, inode))
            }
            Err(Errno::NOENT) => Ok(at.attach(
                &self.task.kernel,
                name,
                self.bare.clone(),
                StaticNode::directory(&self.task.kernel),
            )),
            Err(error) => Err(error),
        }
    }

    fn replace_root(&self, root: Arc<Dentry>) -> Result<Arc<Dentry>> {
        if !root.is_directory() {
            return Err(Errno::NOTDIR);
        }
        self.task.kernel.mounts.lock().clear();
        let directories = self.task.directories();
        let mut directories = directories.lock();
        directories.set_root(root.clone())?;
        directories.set_cwd(root.clone())?;
        Ok(root)
    }

    fn owner(&self, mode: u32) -> Owner {
        let User { uid, gid } = self.task.kernel.config.policy.user;
        Owner { uid, gid, mode }
    }
}
