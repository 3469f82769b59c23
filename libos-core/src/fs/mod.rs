//! Files: the view that a guest has, and what it has open.
//!
//! An [`Inode`] is a file as its file system knows it, and a [`Dentry`] is one name for it in the
//! view. Opening a dentry makes a [`File`], whose [`FileOps`] do the reading and writing, and which
//! descriptors in an [`FdTable`] share. Something with no name, such as a pipe, has a dentry with
//! no parent.

mod anonymous;
mod attributes;
mod busy;
mod catalogue;
mod dentry;
mod descriptors;
pub mod dev;
mod directory;
mod encrypted;
mod file;
mod file_mount;
mod host;
mod inode;
mod libfs;
pub mod locks;
mod mirror;
mod names;
mod numbers;
mod open;
mod permission;
pub mod proc;
pub mod saved;
pub mod sigio;
pub mod splice;
mod supplied;
mod synthetic;
mod sys;
pub mod tmpfs;
pub mod trusted;
pub mod view;
mod walk;
mod watch;
mod xattr;

pub use anonymous::Anonymous;
pub use busy::{Busy, Use};
pub use catalogue::has_pseudo_file;
pub use dentry::{Coherence, Dentry, DentryCache, Mount};
pub use descriptors::{Descriptor, FdTable};
pub use directory::{Layout, OpenDirectory};
pub use encrypted::Vaults;
pub use file::{File, FileOps, Io, Mappable, Seeking, seek_without_holes};
pub use file_mount::FileMounts;
pub use host::{HandleCache, HostFile};
pub use inode::{Found, Inode, Link, NewNode, Opened, Owner};
pub use mirror::Pager;
pub use walk::{Directories, Last, Walk};
pub use watch::{Inotify, Watches};
