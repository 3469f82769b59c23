//! An enclave host can do what SGX needs, and reaches no more than a picoprocess does.
//!
//! Its assertions run inside it, and a panic there is the sandbox's outcome.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, mem, ptr, thread};

use clathra_protocol::monitor::{FILE_CALLS, Request};
use libc::c_long;
use libos_base::abi::fs::{Change, OpenFlags};
use libos_base::abi::net::{Family, MessageFlags, Transport};
use libos_base::abi::poll::Events;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Input, Interest, NewEntry, Outcome, Output, Polled, Position, Purpose, RawHandle, Ready,
    Report, SetUpdate, SocketPlan, host_io,
};
use libos_base::policy::{Config, Limit, Limits, Policy};
use rustix::event::{PollFd, PollFlags, poll};

use super::test_kernel::{TestKernel, launchers};
use super::{RO, RW, TIMEOUT, Tree, flags};
use crate::enclave_host::{self, ENCLAVE_HOST_CALLS, Io};
use crate::launch::{Launcher, Streams};
use crate::{EnclaveHost, Finished, HOST_CALLS, Quoter, Statistics, start_enclave_host};

/// Set in a process that runs one test alone.
const ALONE: &str = "CLATHRA_TEST_ALONE";

/// Runs `test` with each launcher, in a process whose other threads hold no lock for a copy to find.
fn alone(test: impl Fn(Launcher)) {
    if env::var_os(ALONE).is_some() {
        return launchers().into_iter().for_each(test);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", thread::current().name().unwrap()])
        .env(ALONE, "a secret of the caller's");
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

#[derive(Default)]
struct Trial {
    policy: Policy,
    quoter: Option<Quoter>,
    output: Option<io::PipeWriter>,
}

impl Trial {
    fn over(tree: &Tree) -> Self {
        Self {
            policy: Policy { mounts: tree.mounts().into(), ..Policy::default() },
            ..Self::default()
        }
    }

    fn run(self, launcher: Launcher, body: impl FnOnce(&EnclaveHost)) -> Finished {
        let streams = Streams::new([None, self.output.as_ref().map(AsFd::as_fd), None]).unwrap();
        let config = Config { policy: self.policy, ..Config::default() };
        let body = |enclave_host| {
            body(&enclave_host);
            host_io().report(Report::Ended(Outcome::Exited(0)));
            rest()
        };
        let monitor = start_enclave_host(launcher, &config, streams, self.quoter, body).unwrap();
        // The monitor's filter would keep this thread from launching again, or tidying up.
        thread::spawn(|| monitor.serve(None, &mut drop)).join().unwrap().unwrap()
    }

    fn passes(self, launcher: Launcher, body: impl FnOnce(&EnclaveHost)) {
        assert_eq!(self.run(launcher, body).outcome, Outcome::Exited(0));
    }
}

fn rest() -> Infallible {
    loop {
        thread::park();
    }
}

fn raw<const N: usize>(number: c_long, given: [i64; N]) -> Result<i64> {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: the tests pass no pointer but null, or one that is good for the call.
    match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
        -1 => Err(Errno::from_raw(io::Error::last_os_error().raw_os_error().unwrap() as u16)),
        result => Ok(result),
    }
}

/// Runs `act` in a new process, and returns that one's number.
fn fork(act: impl FnOnce()) -> i64 {
    // SAFETY: the tests fork while they have one thread.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        act();
        raw(libc::SYS_exit_group, [0]).unwrap();
    }
    child.into()
}

#[test]
fn only_its_mounts_can_be_used() {
    alone(|launcher| {
        let tree = Tree::new();
        let hidden = tree.path("hidden/file");
        Trial::over(&tree).passes(launcher, |enclave_host| {
            let [ro, rw] = [RO, RW].map(|index| &enclave_host.setup.roots[index].directory);
            let new =
                host_io().open(rw, b"new", OpenFlags::CREAT | OpenFlags::WRONLY, 0o666).unwrap();
            assert_eq!(host_io().write(&new, Input::Kernel(b"text"), Position::At(0)), Ok(4));
            host_io().sync(&new, true).unwrap();
            host_io().change(&new, Change::Mode(0o606)).unwrap();
            host_io().create(rw, b"fifo", NewEntry::Fifo { mode: 0o600 }).unwrap();
            host_io().create(rw, b"directory", NewEntry::Directory { mode: 0o777 }).unwrap();
            assert_eq!(host_io().list(rw).unwrap().len(), 4);

            let file = host_io().open(ro, b"file", OpenFlags::empty(), 0).unwrap();
            assert_eq!(host_io().read(&file, Output::Kernel(&mut [0; 8]), Some(0)), Ok(2));
            assert!(host_io().change(&file, Change::Mode(0o777)).is_err());
            assert!(host_io().open(ro, b"file", OpenFlags::WRONLY, 0).is_err());
            assert!(host_io().open(ro, b"../hidden/file", OpenFlags::empty(), 0).is_err());
            assert!(File::open(&hidden).is_err());
        });
        assert_eq!(fs::read(tree.path("rw/new")).unwrap(), b"text");
        assert_eq!(
            ["rw/new", "rw/directory", "ro/file"].map(|it| tree.mode(it)),
            [0o606, 0o777, 0o644]
        );
    });
}

#[test]
fn only_addresses_in_the_rules_can_be_reached() {
    alone(|launcher| {
        let [allowed, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [allowed_address, other_address] =
            [&allowed, &other].map(|it| it.local_addr().unwrap());
        let mut trial = Trial::default();
        trial.policy.network.connect.push(allowed_address.to_string().parse().unwrap());
        trial.passes(launcher, |_| {
            let connect = |peer| {
                let (family, transport, purpose) =
                    (Family::IPV4, Transport::Tcp, Purpose::Connect(peer));
                host_io().open_socket(SocketPlan {
                    family,
                    transport,
                    options: Vec::new(),
                    local: None,
                    purpose,
                })
            };
            assert_eq!(connect(other_address).err(), Some(Errno::ACCES));
            let (socket, _) = connect(allowed_address).unwrap();
            let set = host_io().create_set().unwrap();
            let interest = Interest { events: Events::OUT, edge: false, token: 7 };
            host_io().update_set(&set, socket.raw(), SetUpdate::Add(interest)).unwrap();
            assert_eq!(Io::poll_set(&set, &mut [Ready::default()], None), 1);
            assert_eq!(
                host_io().send(&socket, Input::Kernel(b"hello"), MessageFlags::empty()),
                Ok(5)
            );
        });
        assert_eq!(io::read_to_string(allowed.accept().unwrap().0).unwrap(), "hello");
    });
}

#[test]
fn it_has_nothing_of_the_callers() {
    alone(|launcher| {
        let tree = Tree::new();
        let _inheritable = rustix::io::dup(File::open(tree.path("hidden/file")).unwrap());
        // SAFETY: the name is a string, and nothing changes the environment.
        let secret = unsafe { libc::getenv(c"CLATHRA_TEST_ALONE".as_ptr()) };
        // SAFETY: the variable is set, and its text stays mapped.
        let first_letter = || unsafe { secret.read_volatile() };
        assert_ne!(first_letter(), 0);
        Trial::over(&tree).passes(launcher, |enclave_host| {
            let is_open = |&fd: &i64| raw(libc::SYS_fcntl, [fd, libc::F_GETFD.into()]).is_ok();
            let roots = enclave_host.setup.roots.iter().map(|root| root.directory.raw().0.into());
            assert_eq!(
                Vec::from_iter((0..512).filter(is_open)),
                Vec::from_iter((0..FILE_CALLS.end.into()).chain(roots))
            );
            assert_eq!((env::vars_os().count(), first_letter()), (0, 0));
        });
    });
}

#[test]
fn its_filter_refuses_other_calls_and_other_arguments() {
    // The host lets these two past any filter, and kills whoever is not a probe.
    let (uretprobe, uprobe) = (335, 336);
    alone(|launcher| {
        Trial::default().passes(launcher, |_| {
            for number in (0..512).filter(|number| ![uretprobe, uprobe].contains(number)) {
                if !HOST_CALLS.iter().chain(ENCLAVE_HOST_CALLS).any(|call| call.number == number) {
                    assert_eq!(raw(number, []), Err(Errno::NOSYS), "call {number}");
                }
            }
            let invalid_fork = libc::CLONE_NEWUSER | libc::CLONE_FS | libc::SIGCHLD;
            let refused = [
                raw(libc::SYS_close, [3]),
                raw(libc::SYS_sendmsg, [1]),
                raw(libc::SYS_ioctl, [0, libc::TIOCSTI as i64]),
                raw(libc::SYS_fcntl, [0, libc::F_SETOWN.into()]),
                raw(libc::SYS_fcntl, [0, libc::F_SETFL.into(), libc::O_ASYNC.into()]),
                raw(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG.into()]),
                raw(libc::SYS_clone, [invalid_fork.into()]),
                raw(libc::SYS_futex, [0, (libc::FUTEX_LOCK_PI | libc::FUTEX_PRIVATE_FLAG).into()]),
                raw(libc::SYS_sched_getaffinity, [1]),
            ];
            assert_eq!(refused, [Err(Errno::NOSYS); _]);
        });
    });
}

#[test]
fn only_the_flags_that_it_uses_get_past() {
    alone(|launcher| {
        Trial::default().passes(launcher, |_| {
            flags::check_each_bit(flags::OF_AN_ENCLAVE_HOST, |number, given| {
                raw(number, given).map(drop)
            });
            let mode_3 = [-1, 0, libc::O_ACCMODE.into()];
            assert_eq!(raw(libc::SYS_openat, mode_3), Err(Errno::NOSYS));
        });
    });
}

#[test]
fn its_list_of_host_calls_is_the_one_in_the_manual() {
    let rows =
        ENCLAVE_HOST_CALLS.iter().map(|call| format!("| `{}` | {} |\n", call.name(), call.reason));
    let table = format!("| Call | To |\n|---|---|\n{}\n", rows.collect::<String>());
    let manual = include_str!("../../../../docs/security.md");
    assert!(manual.contains(&table), "docs/security.md should have:\n{table}");
}

#[test]
fn no_signal_of_its_reaches_another_process() {
    alone(|launcher| {
        let mut command = Command::new("cat");
        let mut bystander = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let pid = i64::from(bystander.id());
        Trial::default().passes(launcher, |_| {
            assert!(raw(libc::SYS_tgkill, [pid, pid, libc::SIGKILL.into()]).is_err());
            enclave_host::signal_thread(pid as i32, libc::SIGKILL);
            let (pid, tid, signal) = (pid as i32, pid as i32, libc::SIGKILL);
            let notice = clathra_protocol::monitor::Notice::Signal { pid, tid, signal };
            let bytes = postcard::to_allocvec(&notice).unwrap();
            raw(libc::SYS_write, [3, bytes.as_ptr() as i64, bytes.len() as i64]).unwrap();
        });
        assert!(bystander.wait().unwrap().success());
    });
}

#[test]
fn a_handled_signal_ends_each_kind_of_wait() {
    extern "C" fn nothing(_: i32) {}
    alone(|launcher| {
        let tree = Tree::new();
        let stuck: Quoter = Box::new(|_| match rest() {});
        Trial { quoter: Some(stuck), ..Trial::over(&tree) }.passes(launcher, |enclave_host| {
            // SAFETY: all zeros is an action with no flags, and the handler does nothing.
            unsafe {
                let action =
                    libc::sigaction { sa_sigaction: nothing as *const () as _, ..mem::zeroed() };
                libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
            }
            let waiter = rustix::thread::gettid().as_raw_pid();
            thread::spawn(move || {
                loop {
                    thread::sleep(Duration::from_millis(1));
                    enclave_host::signal_thread(waiter, libc::SIGUSR1);
                }
            });
            let root = &enclave_host.setup.roots[RW].directory;
            host_io().create(root, b"fifo", NewEntry::Fifo { mode: 0o600 }).unwrap();
            assert_eq!(
                host_io().open(root, b"fifo", OpenFlags::empty(), 0).err(),
                Some(Errno::INTR)
            );
            let fifo = host_io().open(root, b"fifo", OpenFlags::RDWR, 0).unwrap();
            assert_eq!(host_io().read(&fifo, Output::Kernel(&mut [0]), None), Err(Errno::INTR));
            let handle: RawHandle = fifo.raw();
            Io::poll(
                &mut [Polled { handle, wanted: Events::IN, ready: Events::empty() }],
                None,
                None,
            );
            Io::poll(&mut [], None, None);
            while host_io().write(&fifo, Input::Kernel(&[0; 4096]), Position::Current)
                != Err(Errno::INTR)
            {}
            assert_eq!(enclave_host::next_command().err(), Some(Errno::INTR));
            assert_eq!(enclave_host::quote(&[]), Err(Errno::INTR));
        });
    });
}

#[test]
fn its_processes_and_threads_each_get_their_own_replies() {
    let ask = |process: u8| {
        thread::scope(|scope| {
            for thread in 0..3 {
                let each = move |call| {
                    assert_eq!(
                        enclave_host::quote(&[process, thread, call]),
                        Ok(vec![call, thread, process])
                    )
                };
                scope.spawn(move || (0..50).for_each(each));
            }
        });
    };
    alone(|launcher| {
        let reverse: Quoter = Box::new(|report| Ok(report.iter().rev().copied().collect()));
        Trial { quoter: Some(reverse), ..Trial::default() }.passes(launcher, |_| {
            for child in [0, 1, 2].map(|process| fork(|| ask(process))) {
                assert_eq!(raw(libc::SYS_wait4, [child]), Ok(child));
            }
        });
    });
}

#[test]
fn only_an_enclave_host_gets_the_enclave_device_and_quotes() {
    alone(|launcher| {
        let on_the_host = File::options().read(true).write(true).open("/dev/sgx_enclave").is_ok();
        Trial::default().passes(launcher, |_| {
            assert_eq!(enclave_host::open_enclave_device().is_ok(), on_the_host);
            assert_eq!(enclave_host::quote(&[]), Err(Errno::NODEV));
        });
        let mut kernel = TestKernel::start(launcher, &[]);
        for request in [Request::EnclaveDevice, Request::Quote(Vec::new())] {
            assert_eq!(kernel.ask(request, 0).err(), Some(Errno::PERM));
        }
    });
}

#[test]
fn none_of_its_processes_outlives_it() {
    alone(|launcher| {
        let (mut input, output) = io::pipe().unwrap();
        Trial { output: Some(output), ..Trial::default() }.passes(launcher, |_| {
            let (mut started, mut start) = io::pipe().unwrap();
            fork(|| {
                io::stdout().write_all(b"alive\n").unwrap();
                start.write_all(&[0]).unwrap();
                rest();
            });
            started.read_exact(&mut [0]).unwrap();
        });
        assert_eq!(poll(&mut [PollFd::new(&input, PollFlags::HUP)], Some(&TIMEOUT)), Ok(1));
        assert_eq!(io::read_to_string(&mut input).unwrap(), "alive\n");
    });
}

#[test]
fn it_is_ended_at_its_limits() {
    alone(|launcher| {
        let within =
            |limits| Trial { policy: Policy { limits, ..Policy::default() }, ..Trial::default() };
        let brief = within(Limits { time: Some(Duration::from_millis(50)), ..Limits::default() });
        assert_eq!(
            brief.run(launcher, |_| match rest() {}).outcome,
            Outcome::Exceeded(Limit::Time)
        );
        let hoard = || {
            let _hoard = std::hint::black_box(vec![1_u8; 128 << 20]);
            rest();
        };
        let small = within(Limits { memory: Some(64 << 20), ..Limits::default() });
        let finished = small.run(launcher, |_| _ = raw(libc::SYS_wait4, [fork(hoard)]));
        assert_eq!(finished.outcome, Outcome::Exceeded(Limit::Memory));
    });
}

#[test]
fn its_end_is_explained() {
    alone(|launcher| {
        let reason = |body: fn()| match Trial::default().run(launcher, |_| body()).outcome {
            Outcome::Failed(reason) => reason,
            other => panic!("{other:?}"),
        };
        assert!(reason(|| panic!("on purpose")).ends_with("on purpose"));
        assert!(reason(|| _ = raw(libc::SYS_exit_group, [3])).ends_with("status 3"));
        // SAFETY: the instruction does nothing but fault.
        assert!(reason(|| unsafe { std::arch::asm!("ud2") }).ends_with("SIGILL"));

        let counts = Statistics { enclave_exits: Some(2), ..Statistics::default() };
        let finished = Trial::default().run(launcher, |_| enclave_host::send_statistics(counts));
        assert_eq!(finished.statistics.enclave_exits, Some(2));
    });
}
