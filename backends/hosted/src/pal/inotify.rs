//! The `HostInotify` trait, by the host's `inotify(7)`.

use host_os::inotify;
use libos_base::abi::Result;
use libos_base::pal::{Handle, HostInotify};

use super::host::Host;
use super::syscall::{fd, host, own};

impl HostInotify for Host {
    fn inotify_init(&self) -> Result<Handle> {
        host(inotify::init).map(own)
    }

    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        host(|| inotify::add_watch(fd(instance), fd(file), mask))
    }

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result {
        host(|| rustix::fs::inotify::remove_watch(fd(instance), watch))
    }

    fn inotify_read(&self, instance: &Handle, into: &mut [u8]) -> Result<usize> {
        host(|| rustix::io::read(fd(instance), into))
    }
}
