//! The virtual file system (VFS): the view that a guest has, and what it has open.
//!
//! An [`Inode`] is a file as its file system knows it, and a [`Dentry`] is one name for it in the
//! view. Opening a dentry makes a [`File`], whose [`FileOps`] do the reading and writing, and which
//! descriptors in an [`FdTable`] share. Something with no name, such as a pipe, has a dentry with
//! no parent.

mod anon_inode;
mod attributes;
mod dentry;
pub mod dev;
mod directory;
mod encrypted;
mod fd_bitmap;
mod fd_cache;
mod fdtable;
mod file;
mod file_mount;
mod host;
mod inode;
mod libfs;
mod listing;
pub mod locks;
mod namei;
mod names;
mod notify;
mod open;
mod page_cache;
mod permission;
pub mod proc;
mod pseudo_paths;
pub mod saved;
pub mod sigio;
pub mod splice;
mod static_node;
mod synthetic;
mod sys;
pub mod tmpfs;
pub mod trusted;
pub mod view;
mod write_count;
mod xattr;

pub use anon_inode::AnonInode;
pub use dentry::{Coherence, Dentry, DentryCache, Mount};
pub use directory::OpenDirectory;
pub use encrypted::Vaults;
pub use fd_cache::FdCache;
pub use fdtable::{Descriptor, FdTable};
pub use file::{File, FileOps, Io, Mappable, Seeking, seek_without_holes};
pub use file_mount::FileMounts;
pub use host::{HandleCache, HostFile};
use host::{HostOpen, HostPath};
pub use inode::{Found, Inode, Link, NewNode, Opened, Owner};
pub use namei::{Directories, Last, Walk};
pub use notify::{Inotify, Watches};
pub use page_cache::Pager;
pub use pseudo_paths::has_pseudo_file;
pub use write_count::{Use, WriteCountGuard};
