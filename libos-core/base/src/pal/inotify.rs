//! The host's `inotify`.

use super::Handle;
use crate::abi::Result;

/// Each call is the host's own of that name, and none waits.
pub trait HostInotify {
    /// The handle is readable while the instance has events.
    fn inotify_init(&self) -> Result<Handle>;

    /// `file` may have been opened with `OpenFlags::PATH`. Returns the watch descriptor.
    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32>;

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result;

    /// Reads `struct inotify_event`s, which the caller must check.
    fn inotify_read(&self, instance: &Handle, into: &mut [u8]) -> Result<usize>;
}
