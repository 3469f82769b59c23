//! A sandbox with all that the guest's acts need, and what comes of running it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clathra_protocol::enclave::{Additions, Call, Layout, MeasuredConfig, SIZES};
use libos_base::pal::Outcome;
use libos_base::policy::network::Network;
use libos_base::policy::{Config, HostAccess, KeySource, Limits, Mount, Policy, Program, Source};
use libos_base::protected::index::{Leaves, Writer};
use libos_base::protected::vault;
use libos_base::protected::vault::Key;
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use sgx_isa::Sigstruct;
use tempfile::TempDir;

use crate::host::hooks::HostHooks;
use crate::host::{Launch, run_as};
use crate::machine::Machine;
use crate::{Blueprint, IMAGE, image, signature};

/// The smallest, since a simulated enclave costs in proportion to its size.
pub const SIZE: u64 = *SIZES.start();

/// How long a test waits for what must happen.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Fixture {
    directory: TempDir,
    pub measured_config: MeasuredConfig,
    blueprint: Blueprint,
    sigstruct: Sigstruct,
    /// The master and the slave of the guest's standard input.
    terminal: [OwnedFd; 2],
    /// The guest's peers, which never answer.
    _peers: (TcpListener, UdpSocket),
}

/// A sandbox that has started.
pub struct Running {
    pub monitor: Pid,
    pub output: BufReader<PipeReader>,
    outcome: PipeReader,
}

#[derive(Debug)]
pub struct Finished {
    /// What the guest, and its host, have printed.
    pub lines: Vec<String>,
    pub outcome: Outcome,
}

/// The guest marks the part of an act that is to be lied to: with `true` its start, and then its
/// end.
pub fn mark(call: &Call) -> Option<bool> {
    match call {
        Call::Seek { handle: 2, offset, .. } => Some(*offset == 1),
        _ => None,
    }
}

/// Prints among the guest's lines, from one of its host processes.
pub fn say(text: &str) {
    rustix::io::write(rustix::stdio::stdout(), text.as_bytes()).unwrap();
}

/// The enclave that runs `measured_config`.
pub fn enclave(measured_config: &MeasuredConfig) -> (Blueprint, Sigstruct) {
    let blueprint = image::blueprint(IMAGE, Layout::new(SIZE).unwrap(), measured_config).unwrap();
    let sigstruct = signature::unsigned(blueprint.measure());
    (blueprint, sigstruct)
}

impl Fixture {
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().canonicalize().unwrap().join(name);
        let bytes = |name| path(name).into_os_string().into_vec();
        ["host", "trusted"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-static", "-no-pie", "-pthread", "-o"]).arg(path("guest"));
        cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/src/host/tests/guest/main.c"));
        assert!(cc.status().unwrap().success());

        // As `pattern` in the guest.
        let contents: Vec<_> = (0..64 << 10).map(|index: u32| (index % 251 + 1) as u8).collect();
        let (mut index, mut leaves) = (Writer::new(1), Leaves::default());
        leaves.add(&contents);
        let file = index.file(0o644, leaves);
        let top = index.directory(0o755, &BTreeMap::from([(b"file".into(), file)]));
        let pin = index.root(top);
        fs::write(path("trusted/file"), contents).unwrap();
        fs::write(path("index"), index.finish()).unwrap();
        fs::write(path("mounted"), "").unwrap();
        fs::write(path("store"), vault::blank()).unwrap();

        let mounts = [
            ("/guest", Source::Host { path: bytes("guest"), access: HostAccess::ReadOnly }),
            ("/host", Source::Host { path: bytes("host"), access: HostAccess::ReadWrite }),
            ("/trusted", Source::Trusted { path: bytes("trusted"), index: bytes("index"), pin }),
            (
                "/vault",
                Source::Encrypted { store: bytes("store"), key: KeySource::Given(Key([7; 32])) },
            ),
            ("/mounted", Source::Host { path: bytes("mounted"), access: HostAccess::ReadWrite }),
            ("/tmp", Source::Tmpfs { mode: 0o777 }),
            ("/proc", Source::Proc),
            ("/dev", Source::Dev),
        ];
        let mounts = mounts.map(|(path, source)| Mount { path: path.into(), source }).into();

        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let unused = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let [tcp_port, udp_port, own_port] =
            [tcp.local_addr(), udp.local_addr(), unused].map(|it| it.unwrap().port());
        let rule = |host, port| format!("{host}:{port}").parse().unwrap();
        let network = Network {
            listen: vec![rule("127.0.0.1", own_port)],
            connect: vec![
                rule("127.0.0.1", tcp_port),
                rule("127.0.0.1", udp_port),
                rule("localhost", tcp_port),
            ],
        };
        let env = [format!("TCP={tcp_port}"), format!("UDP={udp_port}"), format!("OWN={own_port}")];
        let program = Program {
            path: b"/guest".into(),
            args: vec![b"guest".into()],
            env: env.map(String::into_bytes).into(),
            cwd: b"/host".into(),
        };
        let limits = Limits { time: Some(TIMEOUT), ..Limits::default() };
        let policy = Policy { mounts, network, limits, ..Policy::default() };
        let config = Config { policy, program, ..Config::default() };
        let measured_config =
            MeasuredConfig { config, host_args: true, ..MeasuredConfig::default() };
        let (blueprint, sigstruct) = enclave(&measured_config);

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        Self {
            directory,
            measured_config,
            blueprint,
            sigstruct,
            terminal: [master, slave],
            _peers: (tcp, udp),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs the guest to its end.
    pub fn run(&self, acts: &[&str], hooks: impl HostHooks + 'static) -> Finished {
        self.start(acts, hooks).finish()
    }

    /// Starts a monitor in a process of its own, since it stays under its filter.
    pub fn start(&self, acts: &[&str], hooks: impl HostHooks + 'static) -> Running {
        let launch = Launch {
            machine: Machine::Simulated,
            blueprint: self.blueprint.clone(),
            sigstruct: self.sigstruct.clone(),
            config: self.measured_config.config.clone(),
            additions: Additions {
                args: acts.iter().map(|act| act.as_bytes().into()).collect(),
                explain: true,
                ..Additions::default()
            },
        };
        let (output, outcome) = (io::pipe().unwrap(), io::pipe().unwrap());
        let marks = File::create(self.path("marks")).unwrap();
        // SAFETY: the test is alone in this process.
        let Some(monitor) = Pid::from_raw(unsafe { libc::fork() }) else {
            let streams =
                dup2_stdin(&self.terminal[1]).and(dup2_stdout(&output.1)).and(dup2_stderr(marks));
            streams.unwrap();
            let finished = run_as(Box::leak(Box::new(hooks)), launch, &mut drop);
            let ended =
                finished.map_or_else(|error| Outcome::Failed(error.to_string()), |it| it.outcome);
            let _ = (&outcome.1).write_all(&postcard::to_allocvec(&ended).unwrap());
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(0) }
        };
        Running { monitor, output: BufReader::new(output.0), outcome: outcome.0 }
    }
}

impl Running {
    pub fn finish(mut self) -> Finished {
        let lines = self.output.lines().map(Result::unwrap).collect();
        let mut outcome = Vec::new();
        self.outcome.read_to_end(&mut outcome).unwrap();
        waitpid(Some(self.monitor), WaitOptions::empty()).unwrap();
        Finished { lines, outcome: postcard::from_bytes(&outcome).unwrap() }
    }
}

impl Finished {
    /// Asserts that the guest has run to its end, and returns what was printed.
    #[track_caller]
    pub fn completed(self) -> Vec<String> {
        assert_eq!(self.outcome, Outcome::Exited(0), "after {:?}", self.lines);
        self.lines
    }

    /// Asserts that an enclave has ended itself for this `reason`, with nothing gone wrong before.
    #[track_caller]
    pub fn aborted(&self, reason: &str) {
        let says_so =
            |why: &str| why.starts_with("the enclave has stopped") && why.contains(reason);
        assert!(
            matches!(&self.outcome, Outcome::Failed(why) if says_so(why)),
            "not {reason:?}: {self:?}"
        );
        assert!(!self.lines.iter().any(|line| line.contains("wrong")), "{self:?}");
    }
}
