//! A real sandbox, whose image makes whatever host calls a test asks for.

mod fuzz_driver;

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::thread::{self, JoinHandle};
use std::{fs, iter};

use clathra_protocol::monitor::{
    Answer, BOOT, Boot, CALLS, COLLECT, Call, EVENTS, FOREIGN, Notice, Reply, Request, SplitStep,
};
use libos_base::abi::{Errno, Result};
use libos_base::pal::Report;
use libos_base::policy::{Config, HostAccess, Mount, Policy, Source, Subset};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::Pid;

pub use self::fuzz_driver::FuzzDriver;
use crate::cache::Cache;
use crate::engine::Engine;
use crate::launch::{self, Launcher, Streams};
use crate::monitor::{self, Monitor};
use crate::{Error, Finished};

/// The layout of `struct call` in `test_kernel.c`, and its address.
pub const HEADER: usize = 7 * 8;
const SIZE: usize = HEADER + 8192;
const DATA: i64 = 0x1000_0000 + HEADER as i64;

static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    let (source, image) =
        (directory.path().join("test_kernel.c"), directory.path().join("test_kernel"));
    fs::write(&source, include_str!("test_kernel.c")).unwrap();
    let options = ["-O1", "-static", "-nostdlib", "-fno-stack-protector", "-o"];
    assert!(Command::new("cc").args(options).args([&image, &source]).status().unwrap().success());
    fs::read(image).unwrap()
});

/// Each way of confining a sandbox that this host can show, those of older hosts among them.
pub fn launchers() -> Vec<Launcher> {
    let (has_namespaces, abi) = (launch::try_namespaces().is_ok(), launch::landlock_abi());
    let launchers: Vec<_> = [(true, abi), (true, 0), (false, abi.max(3)), (false, 3)]
        .into_iter()
        .filter(|&(namespaces, wanted)| (has_namespaces || !namespaces) && wanted <= abi)
        .map(|(namespaces, landlock_abi)| Launcher { image: &IMAGE, namespaces, landlock_abi })
        .collect();
    assert!(!launchers.is_empty(), "this host cannot confine a sandbox");
    launchers
}

/// A mount whose guest path is its host path.
pub fn mount(path: &Path, access: HostAccess) -> Mount {
    let path = path.as_os_str().as_bytes().to_vec();
    Mount { path: path.clone(), source: Source::Host { path, access } }
}

pub enum Argument<'a> {
    Number(i64),
    /// A pointer to these bytes, followed by a zero.
    Bytes(&'a [u8]),
}

/// Makes a host call in a test kernel. An argument is a number, a path or a string.
macro_rules! host {
    ($test_kernel:expr, $call:ident($($argument:expr),*)) => {
        $test_kernel.call(libc::$call, &[$($argument.into()),*])
    };
}
#[cfg(test)]
pub(crate) use host;

impl From<i32> for Argument<'_> {
    fn from(number: i32) -> Self {
        Self::Number(number.into())
    }
}

impl<'a> From<&'a str> for Argument<'a> {
    fn from(text: &'a str) -> Self {
        Self::Bytes(text.as_bytes())
    }
}

impl<'a> From<&'a [u8]> for Argument<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

impl<'a> From<&'a PathBuf> for Argument<'a> {
    fn from(path: &'a PathBuf) -> Self {
        Self::Bytes(path.as_os_str().as_bytes())
    }
}

/// A `struct call`. The first `Bytes` argument lies at [`DATA`].
pub fn describe(number: i64, arguments: &[Argument<'_>]) -> Vec<u8> {
    let (mut header, mut data) = (vec![number], Vec::new());
    for argument in arguments {
        header.push(match argument {
            Argument::Number(number) => *number,
            Argument::Bytes(bytes) => {
                let address = DATA + data.len() as i64;
                data.extend(bytes.iter().chain(&[0]));
                address
            }
        });
    }
    header.resize(HEADER / 8, 0);
    words(&header).into_iter().chain(data).chain(iter::repeat(0)).take(SIZE).collect()
}

/// The call that writes `bytes` to `descriptor`.
pub fn describe_write(descriptor: u32, bytes: &[u8]) -> Vec<u8> {
    let vector = [&words(&[DATA + 16, bytes.len() as i64]), bytes].concat();
    let arguments = [(descriptor as i32).into(), vector[..].into(), 1.into(), (-1).into()];
    describe(libc::SYS_pwritev2, &arguments)
}

/// A `msghdr`, an `iovec` at 56, and a `cmsghdr` with up to two descriptors at 72. The bytes follow
/// at 96.
fn message_header(length: usize, descriptors: &[i32]) -> Vec<u8> {
    const RIGHTS: i64 = (libc::SCM_RIGHTS as i64) << 32 | libc::SOL_SOCKET as i64;
    let control = if descriptors.is_empty() { 0 } else { 24 };
    let header = [0, 0, DATA + 56, 1, DATA + 72, control, 0, DATA + 96, length as i64];
    let rights = words(&[16 + size_of_val(descriptors) as i64, RIGHTS]);
    let numbers = descriptors.iter().chain(&[-1; 2]).take(2).flat_map(|it| it.to_ne_bytes());
    words(&header).into_iter().chain(rights).chain(numbers).collect()
}

/// A number that a fuzzer's own calls will not have.
fn random_number() -> u64 {
    RandomState::new().hash_one(()) >> 1
}

fn socket_pair() -> (OwnedFd, OwnedFd) {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap()
}

fn words(words: &[i64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// How the monitor has passed a descriptor.
pub enum Passed {
    Descriptor(i32),
    Ticket(u64),
}

pub struct TestKernel {
    /// The host's number for picoprocess 0.
    pub pid: Pid,
    control: OwnedFd,
    monitor: JoinHandle<Option<(Finished, Vec<Report>)>>,
    /// What the last call left at [`DATA`].
    pub data: Vec<u8>,
    pub boot: Option<Boot>,
    /// Where calls to the monitor go.
    pub channel: u32,
    /// The number of the last call to the monitor.
    calls: u64,
}

impl TestKernel {
    /// Starts a sandbox, and has it install its filter.
    pub fn start(launcher: Launcher, mounts: &[Mount]) -> Self {
        Self::unfiltered(launcher, mounts, None).unwrap().filtered()
    }

    pub fn unfiltered(
        launcher: Launcher,
        mounts: &[Mount],
        cache: Option<&Path>,
    ) -> Result<Self, Error> {
        Self::under(launcher, Policy { mounts: mounts.to_vec(), ..Policy::default() }, cache)
    }

    /// Starts a sandbox that has yet to install its filter.
    pub fn under(launcher: Launcher, policy: Policy, cache: Option<&Path>) -> Result<Self, Error> {
        Self::with_standard_error(launcher, policy, cache, None)
    }

    /// As [`under`](Self::under), with `stream` as descriptor 2.
    pub fn with_standard_error(
        launcher: Launcher,
        policy: Policy,
        cache: Option<&Path>,
        stream: Option<BorrowedFd<'_>>,
    ) -> Result<Self, Error> {
        let open_cache = |path| {
            Cache::at(path, monitor::compiler(Engine::find().unwrap(), launcher), policy.limits)
        };
        let cache = cache.map(open_cache).transpose().unwrap();
        Self::launch(policy, stream, move |config, streams| {
            monitor::start_test_kernel(launcher, config, streams, cache)
        })
    }

    /// Starts a sandbox that may split once. Also returns the socket that will control its child
    /// sandbox.
    pub fn movable(launcher: Launcher, policy: Policy) -> (Self, OwnedFd) {
        let (control, theirs) = socket_pair();
        let start = move |config: &Config, streams| {
            monitor::start_movable(launcher, None, config, streams, None, None)
        };
        (Self::launch(policy, Some(theirs.as_fd()), start).unwrap().filtered(), control)
    }

    /// Asks for a split. The new sandbox is a test kernel too, which has no number or monitor of
    /// its own.
    pub fn split(&mut self, subset: Subset, control: &OwnedFd) -> Result<Self> {
        let image = host!(self, SYS_memfd_create("image", 0))?;
        let subset = Subset { streams: [false, false, true], ..subset };
        self.ask(Request::Split(SplitStep::Launch(subset)), image)?;
        Ok(Self::attach(self.pid, control.try_clone().unwrap(), thread::spawn(|| None)).filtered())
    }

    fn launch(
        policy: Policy,
        stream: Option<BorrowedFd<'_>>,
        launch: impl FnOnce(&Config, Streams) -> Result<Monitor, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (control, theirs) = socket_pair();
        let streams = Streams::new([Some(theirs.as_fd()), Some(theirs.as_fd()), stream]).unwrap();
        let config = Config { policy, ..Config::default() };

        let (started, start) = mpsc::channel();
        let monitor = thread::spawn(move || {
            let monitor = match launch(&config, streams) {
                Ok(monitor) => monitor,
                Err(error) => return started.send(Err(error)).map(|()| None).unwrap(),
            };
            started.send(Ok(monitor.sandbox())).unwrap();
            let mut reports = Vec::new();
            Some((monitor.serve(None, &mut |report| reports.push(report)).unwrap(), reports))
        });
        Ok(Self::attach(start.recv().unwrap()?, control, monitor))
    }

    fn attach(
        pid: Pid,
        control: OwnedFd,
        monitor: JoinHandle<Option<(Finished, Vec<Report>)>>,
    ) -> Self {
        let mut test_kernel = Self {
            pid,
            control,
            monitor,
            data: Vec::new(),
            boot: None,
            channel: CALLS,
            calls: random_number(),
        };
        test_kernel.boot =
            Some(postcard::from_bytes(&test_kernel.read(BOOT as i32).unwrap()).unwrap());
        test_kernel
    }

    pub fn filtered(mut self) -> Self {
        let filter = &self.boot().filter;
        let program = [&words(&[filter.len() as i64 / 8, DATA + 16])[..], filter].concat();
        let (mode, has_listener) = (libc::SECCOMP_SET_MODE_FILTER, self.boot().changes_metadata);
        let flags = if has_listener { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
        let listener = host!(self, SYS_seccomp(mode as i32, flags as i32, &program[..])).unwrap();
        if has_listener {
            let call = postcard::to_allocvec(&Call { id: 0, request: Request::Listener }).unwrap();
            self.send_about(CALLS, &call, &[listener]).unwrap();
            host!(self, SYS_close(listener)).unwrap();
        }
        self
    }

    pub fn boot(&self) -> &Boot {
        self.boot.as_ref().unwrap()
    }

    /// The descriptor of the host mount with this index.
    pub fn root(&self, index: usize) -> i32 {
        self.boot().roots[index].directory as i32
    }

    pub fn call(&mut self, number: i64, arguments: &[Argument<'_>]) -> Result<i32> {
        self.perform(describe(number, arguments))
    }

    /// `EPIPE` if the sandbox dies instead.
    fn perform(&mut self, mut call: Vec<u8>) -> Result<i32> {
        // A fuzzer's alarm clock interrupts these.
        retry_on_intr(|| rustix::io::write(&self.control, &call)).map_err(|_| Errno::PIPE)?;
        if retry_on_intr(|| rustix::io::read(&self.control, &mut call[..])) != Ok(SIZE) {
            return Err(Errno::PIPE);
        }
        self.data = call.split_off(HEADER);
        Errno::check(i64::from_ne_bytes(call[..8].try_into().unwrap())).map(|value| value as i32)
    }

    pub fn open(&mut self, directory: i32, path: impl AsRef<Path>, flags: i32) -> Result<i32> {
        let path = path.as_ref().to_owned();
        host!(self, SYS_openat(directory, &path, flags, 0o644))
    }

    /// Opens a descriptor's file anew, through a host's `/proc` that is the last mount.
    pub fn reopen(&mut self, descriptor: i32, flags: i32) -> Result<i32> {
        let proc = self.root(self.boot().roots.len() - 1);
        self.open(proc, format!("self/fd/{descriptor}"), flags)
    }

    /// The start of a file.
    pub fn read(&mut self, descriptor: i32) -> Result<Vec<u8>> {
        self.read_at(descriptor, 0)
    }

    pub fn read_stream(&mut self, descriptor: i32) -> Result<Vec<u8>> {
        self.read_at(descriptor, -1)
    }

    fn read_at(&mut self, descriptor: i32, offset: i32) -> Result<Vec<u8>> {
        let vector = words(&[DATA + 16, 8000]);
        let length = host!(self, SYS_preadv2(descriptor, &vector[..], 1, offset))?;
        Ok(self.data[16..][..length as usize].to_vec())
    }

    pub fn write(&mut self, descriptor: u32, bytes: &[u8]) -> Result<i32> {
        self.perform(describe_write(descriptor, bytes))
    }

    pub fn notify(&mut self, notice: &Notice) {
        // The monitor may kill the sandbox before it has told us of the write.
        let _ = self.write(EVENTS, &postcard::to_allocvec(notice).unwrap());
    }

    /// Sends the monitor any bytes, with any descriptor.
    pub fn send(&mut self, channel: u32, bytes: &[u8], subject: Option<i32>) -> Result<i32> {
        if channel == EVENTS {
            return self.write(channel, bytes);
        }
        self.send_about(channel, bytes, subject.as_slice())
    }

    fn send_about(&mut self, channel: u32, bytes: &[u8], subjects: &[i32]) -> Result<i32> {
        let sent = [&message_header(bytes.len(), subjects), bytes].concat();
        host!(self, SYS_sendmsg(channel as i32, &sent[..], 0))
    }

    /// Returns the answer, and the descriptor that came with it.
    pub fn ask(&mut self, request: Request, subject: i32) -> Result<(Answer, Option<i32>)> {
        self.ask_about(request, &[subject])
    }

    pub fn ask_about(
        &mut self,
        request: Request,
        subjects: &[i32],
    ) -> Result<(Answer, Option<i32>)> {
        match self.ask_without_collecting(request, subjects)? {
            (answer, Some(Passed::Ticket(ticket))) => {
                let place = host!(self, SYS_fcntl(EVENTS as i32, libc::F_DUPFD, FOREIGN as i32))?;
                self.collect(place, ticket).map(|_| (answer, Some(place)))
            }
            (answer, Some(Passed::Descriptor(number))) => Ok((answer, Some(number))),
            (answer, None) => Ok((answer, None)),
        }
    }

    pub fn collect(&mut self, place: i32, ticket: u64) -> Result<i32> {
        host!(self, SYS_fcntl(place, COLLECT as i32, Argument::Number(ticket as i64)))
    }

    pub fn ask_without_collecting(
        &mut self,
        request: Request,
        subjects: &[i32],
    ) -> Result<(Answer, Option<Passed>)> {
        self.calls += 1;
        let id = self.calls;
        self.send_about(
            self.channel,
            &postcard::to_allocvec(&Call { id, request }).unwrap(),
            subjects,
        )?;
        loop {
            let room = message_header(8000, &[-1]);
            let length = host!(self, SYS_recvmsg(self.channel as i32, &room[..], 0))?;
            let descriptor = i32::from_ne_bytes(self.data[88..92].try_into().unwrap());
            // Any other reply is to a call that was only sent.
            if let Ok((reply, rest)) =
                postcard::take_from_bytes::<Reply>(&self.data[96..][..length as usize])
                && reply.id == id
            {
                let ticket = postcard::from_bytes(rest).ok().map(Passed::Ticket);
                let passed = ticket.or((descriptor >= 0).then_some(Passed::Descriptor(descriptor)));
                return Ok((reply.result?, passed));
            }
        }
    }

    /// Waits for the monitor to end the sandbox.
    pub fn finish(self) -> (Finished, Vec<Report>) {
        self.monitor.join().unwrap().unwrap()
    }
}
