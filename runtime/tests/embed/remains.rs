//! What a guest leaves behind in its embedder: nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, io};

use clathra::{Policy, Wasi};

use crate::alone;
use crate::guest::{Guest, vault_manifest};

const ROUNDS: usize = 200;

/// Counts the allocations that are live.
struct Counter(AtomicUsize);

#[global_allocator]
static HEAP: Counter = Counter(AtomicUsize::new(0));

// SAFETY: each call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, place: *mut u8, layout: Layout) {
        self.0.fetch_sub(1, Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(place, layout) }
    }
}

/// Allocations, descriptors and threads.
fn holdings() -> [usize; 3] {
    let count = |directory| fs::read_dir(directory).unwrap().count();
    [HEAP.0.load(Relaxed), count("/proc/self/fd"), count("/proc/self/task")]
}

/// The test harness's other threads come and go too, but not once in each round.
#[track_caller]
pub fn leaves_nothing(mut round: impl FnMut()) {
    round();
    let before = holdings();
    (0..ROUNDS).for_each(|_| round());
    let after = holdings();
    assert!((0..3).all(|kind| after[kind] < before[kind] + ROUNDS), "{before:?}, then {after:?}");
}

#[test]
fn a_guest_that_is_dropped_in_mid_career_leaves_nothing() {
    let (_turn, scratch, keys) =
        (alone(), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    fs::create_dir_all(scratch.path().join("a/b")).unwrap();
    // The preopens are `.`, `/data`, `/host`, `/host/a/b/inner` and `/tmp`.
    let policy = Policy::from_file(vault_manifest(keys.path())).unwrap();
    let policy =
        policy.read_write(scratch.path(), "/host").tmpfs("/host/a/b/inner").listen(address);
    leaves_nothing(|| {
        let (input, _feed) = io::pipe().unwrap();
        let mut guest =
            Guest::new(Wasi::builder(&policy).stdin(input).trace(|_| ()).explain(|_| ()));
        for preopen in 3..=7 {
            let _ = guest.at("mkdir", preopen, "a");
            let file = guest.at("create", preopen, "a/file").unwrap();
            guest.write(file, "text").unwrap();
        }
        let _client = TcpStream::connect(address).unwrap();
        guest.call("accept", (8, 0)).unwrap();
    });
}

#[test]
fn the_kernels_own_files_leave_nothing() {
    let _turn = alone();
    let policy = Policy::from_toml("version = 1\nprogram = { path = 'x', cwd = '/' }").unwrap();
    leaves_nothing(|| {
        let mut guest = Guest::new(Wasi::builder(&policy));
        for path in
            ["proc/self/status", "proc/mounts", "dev/zero", "dev/ptmx", "etc/passwd", "usr/bin"]
        {
            guest.at("open", 3, path).unwrap();
        }
    });
}

#[test]
fn a_guest_that_cannot_start_leaves_nothing() {
    let (_turn, taken) = (alone(), TcpListener::bind("127.0.0.1:0").unwrap());
    let no_listener = Policy::new().listen(taken.local_addr().unwrap());
    let no_directory = Policy::from_toml("version = 1\nprogram = { path = 'x', cwd = '/tmp/x' }");
    for policy in [no_listener, no_directory.unwrap()] {
        leaves_nothing(|| _ = Wasi::builder(&policy).start().unwrap_err());
    }
}
