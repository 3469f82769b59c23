//! An enclave host's PAL: the hosted one, but for what the monitor must judge.
//!
//! An enclave host owns its signals, so a call that waits for a stream simply blocks. It has no guest
//! memory to lend: that is inside an enclave.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clathra_hosted::Host;
use clathra_protocol::client::Client;
use clathra_protocol::monitor::{Notice, SocketRequest, Special};
use libos_base::abi::context::{Context, FpuLayout, FpuState};
use libos_base::abi::fs::{
    Access, Change, DirEntry, Metadata, OpenFlags, RenameFlags, StatFs, Whence,
};
use libos_base::abi::memory::Protection;
use libos_base::abi::net::{Measure, MessageFlags, OptionName, Shutdown};
use libos_base::abi::xattr::Xattr;
use libos_base::abi::{Errno, Result};
use libos_base::pal;
use libos_base::pal::*;
use rustix::fs::{Mode, OFlags, openat};
use rustix::net::SendFlags;

use super::errno;
use super::link::{self, Link, fd, own};

struct Confined;

impl Pal for Confined {}

/// As the launcher found them. The filter hides the host's.
static RESOURCES: OnceLock<Resources> = OnceLock::new();

pub fn install(resources: Resources) {
    static CONFINED: &dyn Pal = &Confined;
    RESOURCES.get_or_init(|| resources);
    pal::install(&CONFINED);
}

/// Defines methods that are the hosted PAL's.
macro_rules! as_hosted {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        $(fn $name(&self, $($argument: $kind),*) $(-> $result)? {
            Host.$name($($argument),*)
        })*
    };
}

fn bytes(from: Input<'_>) -> Result<&[u8]> {
    match from {
        Input::Kernel(bytes) => Ok(bytes),
        Input::Guest(_) => Err(Errno::FAULT),
    }
}

impl Streams for Confined {
    as_hosted! {
        fn close(handle: RawHandle);
        fn seek(handle: &Handle, offset: i64, whence: Whence) -> Result<u64>;
        fn unread(handle: &Handle) -> Result<usize>;
        fn allocate(handle: &Handle, mode: u32, offset: u64, length: u64) -> Result;
        fn sync(handle: &Handle, data_only: bool) -> Result;
        fn sync_file_system(handle: Option<&Handle>) -> Result;
        fn terminal(handle: &Handle, request: Terminal<'_>) -> Result;
        fn create_memory() -> Result<Handle>;
        fn create_set() -> Result<Handle>;
        fn update_set(set: &Handle, handle: RawHandle, update: SetUpdate) -> Result;
    }

    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
        match (into, offset) {
            (Output::Guest(_), _) => Err(Errno::FAULT),
            (Output::Kernel(room), None) => rustix::io::read(fd(handle), room).map_err(errno),
            (into, offset) => Host.read(handle, into, offset),
        }
    }

    fn write(&self, handle: &Handle, from: Input<'_>, position: Position) -> Result<usize> {
        match (bytes(from)?, position) {
            (bytes, Position::Current) => rustix::io::write(fd(handle), bytes).map_err(errno),
            _ => Host.write(handle, from, position),
        }
    }

    fn set_length(&self, handle: &Handle, length: u64) -> Result {
        match rustix::fs::ftruncate(fd(handle), length).map_err(errno) {
            Err(Errno::BADF) => Link::truncate(handle, length),
            outcome => outcome,
        }
    }

    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result {
        match request {
            Locking::Whole(mode) => Link::lock(handle, mode),
            record => Host.lock(handle, record),
        }
    }

    fn change(&self, handle: &Handle, change: Change) -> Result {
        Link::change(handle, change)
    }

    fn xattr(&self, handle: &Handle, request: Xattr) -> Result<Vec<u8>> {
        Link::xattr(handle, request)
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs> {
        Link::file_system(handle)
    }
}

impl Directories for Confined {
    as_hosted! {
        fn metadata(handle: &Handle, name: &[u8]) -> Result<Metadata>;
        fn access(directory: &Handle, name: &[u8], access: Access) -> Result;
        fn list(directory: &Handle) -> Result<Vec<DirEntry>>;
        fn read_link(directory: &Handle, name: &[u8]) -> Result<Vec<u8>>;
        fn remove(directory: &Handle, name: &[u8], is_directory: bool) -> Result;
        fn rename(from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result;
    }

    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle> {
        let flags = OFlags::from_bits_retain(flags.bits()) | OFlags::NOFOLLOW | OFlags::NOCTTY;
        // No file of a guest's is set-ID on the host, and the filter refuses those bits.
        let mode = Mode::from_raw_mode(mode & 0o1777);
        match openat(fd(directory), name, flags, mode).map_err(errno) {
            // The host's table is the whole sandbox's, as Linux's file table is the whole system's.
            Err(Errno::MFILE) => Err(Errno::NFILE),
            opened => opened.map(own),
        }
    }

    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle> {
        Link::open_mounted(file.index, flags)
    }

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result {
        let special = match entry {
            NewEntry::Fifo { mode } => Special::Fifo { mode },
            NewEntry::Socket { mode } => Special::Socket { mode },
            NewEntry::Symlink { target } => Special::Symlink { target: target.into() },
            NewEntry::Directory { .. } | NewEntry::Link { .. } => {
                return Host.create(directory, name, entry);
            }
        };
        Link::create(directory, name, special)
    }
}

impl HostInotify for Confined {
    as_hosted! {
        fn inotify_read(instance: &Handle, into: &mut [u8]) -> Result<usize>;
    }

    fn inotify_init(&self) -> Result<Handle> {
        Link::inotify_init()
    }

    fn inotify_add_watch(&self, instance: &Handle, file: &Handle, mask: u32) -> Result<i32> {
        Link::inotify_add_watch(instance, file, mask)
    }

    fn inotify_rm_watch(&self, instance: &Handle, watch: i32) -> Result {
        Link::inotify_rm_watch(instance, watch)
    }
}

impl Sockets for Confined {
    as_hosted! {
        fn accept(listener: &Handle) -> Result<(Handle, SocketAddr)>;
        fn receive(socket: &Handle, into: Output<'_>, flags: MessageFlags) -> Result<(usize, Option<SocketAddr>)>;
        fn socket_option(socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize>;
        fn set_socket_option(socket: &Handle, name: OptionName, value: i32) -> Result;
        fn measure(socket: &Handle, what: Measure) -> Result<usize>;
        fn shut_down(socket: &Handle, how: Shutdown) -> Result;
    }

    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        Link::open_socket(plan)
    }

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr> {
        Link::local_address(socket)
    }

    fn send(&self, socket: &Handle, from: Input<'_>, flags: MessageFlags) -> Result<usize> {
        let flags = SendFlags::from_bits_retain(flags.bits());
        rustix::net::send(fd(socket), bytes(from)?, flags).map_err(errno)
    }

    fn send_to(&self, socket: &Handle, datagram: Vec<u8>, peer: SocketAddr) -> Result {
        Link::use_socket(socket, SocketRequest::SendTo { datagram, peer }).map(drop)
    }

    fn note_sender(&self, socket: &Handle) -> Result {
        Link::use_socket(socket, SocketRequest::NoteSender).map(drop)
    }

    fn reset_on_close(&self, socket: &Handle, resets: bool) -> Result {
        Link::use_socket(socket, SocketRequest::ResetOnClose(resets)).map(drop)
    }

    fn resolve(&self, name: &str) -> Result<Resolved> {
        Link::resolve(name)
    }
}

impl Supervisor for Confined {
    fn report(&self, report: Report) {
        link::notify(&Notice::Report(report));
    }

    fn read_terminal(&self, length: usize) -> Result<Vec<u8>> {
        Link::read_terminal(length)
    }

    fn compiled_code(&self, module: &Handle) -> Result<Handle> {
        Link::compiled_code(module)
    }
}

impl Threads for Confined {
    as_hosted! {
        fn new_thread() -> Arc<dyn HostThread>;
        fn lock_wait(word: &AtomicU32, expected: u32);
        fn lock_wake(word: &AtomicU32);
        fn yield_now();
        fn usage(whole_space: bool) -> Usage;
    }
}

impl Machine for Confined {
    as_hosted! {
        fn now(clock: HostClock) -> Duration;
        fn random(into: &mut [u8]);
        fn heap_in_use() -> u64;
        fn processors() -> Vec<u32>;
    }

    fn resources(&self) -> Resources {
        RESOURCES.get().copied().unwrap_or_default()
    }
}

impl Memory for Confined {
    as_hosted! {
        fn guest_range() -> Range<u64>;
        fn map(range: Range<u64>, protection: Protection, shared: bool, backing: Backing<'_>) -> Result;
        fn unmap(range: Range<u64>) -> Result;
        fn protect(range: Range<u64>, protection: Protection) -> Result;
        fn remap(from: Range<u64>, to: Range<u64>) -> Result;
        fn advise(range: Range<u64>, advice: Advice) -> Result;
        fn residency(start: u64, pages: &mut [u8]) -> Result;
        fn read_guest(address: u64, into: &mut [u8]) -> Result;
        fn write_guest(address: u64, from: &[u8]) -> Result;
        fn compare_exchange_guest(address: u64, expected: u32, new: u32) -> Result<u32>;
    }
}

impl Processor for Confined {
    as_hosted! {
        fn platform() -> Platform;
        fn resume(context: &mut Context) -> Exit;
        fn thread_pointer() -> u64;
        fn set_thread_pointer(address: u64);
        fn save_fpu(context: &Context, into: &mut FpuState) -> FpuLayout;
        fn load_fpu(context: &mut Context, from: Option<&mut FpuState>) -> Result;
        fn rewrite(text: &[u8], at: usize, places: &mut dyn Iterator<Item = i64>) -> Option<Rewrite>;
    }
}
