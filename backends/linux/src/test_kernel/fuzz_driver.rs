//! Sends a monitor whatever messages a fuzzer makes up, and checks that it is none the worse.

use std::fs;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use clathra_protocol::monitor::{
    CALLS, Call, EVENTS, NetworkRequest, Notice, Request, SLOW_CALLS, SocketRequest,
};
use libc::{AT_FDCWD, O_NOFOLLOW, O_PATH, O_RDONLY, O_RDWR};
use libos_base::pal::{Purpose, Report};
use libos_base::policy::HostAccess;
use tempfile::TempDir;

use super::{TestKernel, launchers, mount};

/// A sandbox is replaced after this many messages, which bounds what piles up in its mount.
const LIFETIME: u32 = 2000;
/// What fits in a test kernel's call.
const LONGEST: usize = 8000;

/// What no message may change.
const GUARDED: [&str; 4] = ["ro", "ro/file", "hidden", "hidden/file"];

/// A test kernel under each kind of confinement, started when it is first needed.
#[derive(Default)]
pub struct FuzzDriver {
    targets: [Option<Target>; 4],
}

struct Target {
    kernel: TestKernel,
    tree: TempDir,
    /// No rule allows it.
    server: TcpListener,
    /// The test kernel's descriptors: of all that it can get hold of, inside its view and outside.
    subjects: Vec<i32>,
    guarded: [(i64, i64); GUARDED.len()],
    messages: u32,
}

impl FuzzDriver {
    /// The first byte of `input` chooses the sandbox and the channel, and the second the descriptor
    /// that goes along. The rest is the message.
    pub fn fire(&mut self, input: &[u8]) {
        let [route, subject, message @ ..] = input else { return };
        let channel = [EVENTS, CALLS, SLOW_CALLS, CALLS][usize::from(route & 3)];
        let message = &message[..message.len().min(LONGEST)];
        let is_last = is_last(channel, message);
        // A new sandbox costs as much as a hundred messages, so few of those that end one are sent.
        if is_last && route >> 4 != 0xf {
            return;
        }
        let kind = usize::from(route >> 2 & 3);
        let mut target = self.targets[kind].take().unwrap_or_else(|| Target::new(kind));
        let subject = target.subjects.get(usize::from(subject & 15)).copied();
        let aimed =
            aim_at(target.server.local_addr().unwrap(), message).filter(|_| channel != EVENTS);
        // The monitor may end the sandbox before that has told us of the write.
        let _ = target.kernel.send(channel, aimed.as_deref().unwrap_or(message), subject);
        if is_last {
            target.kernel.finish();
            return assert_eq!(change_times(target.tree.path()), target.guarded);
        }
        target.check();
        self.targets[kind] = Some(target).filter(|target| target.messages < LIFETIME);
    }
}

/// A network request, with `server` in place of each address that the fuzzer has made up. A faulty
/// monitor can thus reach nothing else.
fn aim_at(server: SocketAddr, message: &[u8]) -> Option<Vec<u8>> {
    let mut call: Call = postcard::from_bytes(message).ok()?;
    match &mut call.request {
        Request::Network(NetworkRequest::Open(plan)) => {
            plan.local = plan.local.and(Some(server));
            if let Purpose::Connect(peer) = &mut plan.purpose {
                *peer = server;
            }
        }
        Request::Network(NetworkRequest::Use(SocketRequest::SendTo { peer, .. })) => *peer = server,
        Request::Network(NetworkRequest::Resolve(name)) => *name = server.ip().to_string(),
        _ => return None,
    }
    postcard::to_allocvec(&call).ok()
}

/// Whether the monitor is right to end a sandbox that sends this.
fn is_last(channel: u32, message: &[u8]) -> bool {
    match channel {
        _ if message.is_empty() => false,
        EVENTS => {
            matches!(postcard::from_bytes(message), Err(_) | Ok(Notice::Report(Report::Ended(_))))
        }
        _ => postcard::from_bytes::<Call>(message).is_err(),
    }
}

impl Target {
    fn new(kind: usize) -> Self {
        let tree = tempfile::tempdir().unwrap();
        let path = |name: &str| -> PathBuf { tree.path().canonicalize().unwrap().join(name) };
        for directory in ["ro", "rw", "hidden"] {
            fs::create_dir(path(directory)).unwrap();
            fs::write(path(directory).join("file"), directory).unwrap();
        }
        symlink("../hidden/file", path("rw/link")).unwrap();
        let mounts =
            [mount(&path("ro"), HostAccess::ReadOnly), mount(&path("rw"), HostAccess::ReadWrite)];
        let launchers = launchers();
        let mut kernel = TestKernel::start(launchers[kind % launchers.len()], &mounts);

        let (read_only, writable) = (kernel.root(0), kernel.root(1));
        let opened = [
            kernel.open(read_only, "file", O_RDONLY),
            kernel.open(writable, "file", O_RDWR),
            kernel.open(writable, "link", O_PATH | O_NOFOLLOW),
            kernel.open(writable, "link", O_PATH),
            kernel.open(AT_FDCWD, path("hidden"), O_PATH),
        ];
        let given = [read_only, writable, 2, EVENTS as i32, CALLS as i32];
        let subjects = given.into_iter().chain(opened.into_iter().flatten()).collect();
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        server.set_nonblocking(true).unwrap();
        Self { kernel, guarded: change_times(tree.path()), tree, server, subjects, messages: 0 }
    }

    fn check(&mut self) {
        self.messages += 1;
        self.kernel.ask(Request::SwapSpace, self.subjects[0]).expect("the monitor still serves");
        assert_eq!(change_times(self.tree.path()), self.guarded);
        assert_eq!(self.server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

/// Any change to a file or its metadata shows in its ctime.
fn change_times(tree: &Path) -> [(i64, i64); GUARDED.len()] {
    GUARDED
        .map(|name| fs::metadata(tree.join(name)).unwrap())
        .map(|it| (it.ctime(), it.ctime_nsec()))
}
