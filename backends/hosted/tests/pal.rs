//! The hosted PAL, called as a kernel calls it.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;

use clathra_hosted::{Host, Scope, open_roots, stream};
use libos_base::abi::Errno;
use libos_base::abi::fs::OpenFlags;
use libos_base::abi::net::{Family, MessageFlags, Transport};
use libos_base::abi::poll::Events;
use libos_base::pal::*;
use libos_base::policy::{HostAccess, Mount, Policy, Source};

fn root(path: &Path) -> libos_base::pal::HostRoot {
    let path = path.canonicalize().unwrap().as_os_str().as_bytes().into();
    let source = Source::Host { path, access: HostAccess::ReadWrite };
    let mounts = vec![Mount { path: b"/data".into(), source }];
    open_roots(&Policy { mounts, ..Policy::default() }).unwrap().remove(0)
}

fn pipe() -> (Handle, Handle) {
    let (reader, writer) = io::pipe().unwrap();
    (stream(reader.into()).unwrap().handle, stream(writer.into()).unwrap().handle)
}

fn input(handle: &Handle) -> [Polled; 1] {
    [Polled { handle: handle.raw(), wanted: Events::IN, ready: Events::empty() }]
}

/// Runs `wait` while another thread interrupts it.
fn interrupted<T>(wait: impl FnOnce(&dyn HostThread) -> T) -> T {
    let thread = Host::new_thread();
    thread::scope(|threads| {
        threads.spawn(|| thread.interrupt());
        Scope::new(Some(&*thread), &drop).enter(|| wait(&*thread))
    })
}

#[test]
fn a_wake_up_ends_every_kind_of_park() {
    let (reader, _writer) = pipe();
    let set = Host.create_set().unwrap();
    for _ in 0..200 {
        interrupted(|thread| thread.park(&mut [], None));
        interrupted(|thread| thread.park(&mut input(&reader), None));
        assert_eq!(interrupted(|it| it.park_on_set(&set, &mut [Ready::default()], None)), 0);
    }
}

#[test]
fn a_set_reports_its_ready_handles() {
    let ((reader, writer), set) = (pipe(), Host.create_set().unwrap());
    let interest = Interest { events: Events::IN, edge: false, token: 7 };
    Host.update_set(&set, reader.raw(), SetUpdate::Add(interest)).unwrap();
    Host.write(&writer, Input::Kernel(b"x"), Position::Current).unwrap();
    let mut ready = [Ready::default(); 2];
    assert_eq!(Host::new_thread().park_on_set(&set, &mut ready, None), 1);
    assert_eq!((ready[0].token, ready[0].events), (7, Events::IN));
}

#[test]
fn an_interrupt_ends_a_read_of_an_empty_pipe_and_a_write_to_a_full_one() {
    let (reader, writer) = pipe();
    assert_eq!(
        interrupted(|_| Host.read(&reader, Output::Kernel(&mut [0]), None)),
        Err(Errno::INTR)
    );
    let write = || Host.write(&writer, Input::Kernel(&[0; 1 << 17]), Position::Current);
    assert_eq!(
        interrupted(|_| std::iter::repeat_with(write).find_map(Result::err)),
        Some(Errno::INTR)
    );
}

#[test]
fn a_closed_pipe_does_not_end_a_process_that_has_the_default_action() {
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (reader, writer) = pipe();
    drop(reader);
    assert_eq!(Host.write(&writer, Input::Kernel(b"x"), Position::Current), Err(Errno::PIPE));
}

#[test]
fn the_umask_plays_no_part_in_a_mode() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = root(scratch.path()).directory;
    Host.open(&directory, b"file", OpenFlags::CREAT | OpenFlags::EXCL, 0o6777).unwrap();
    Host.create(&directory, b"inner", NewEntry::Directory { mode: 0o777 }).unwrap();
    Host.create(&directory, b"fifo", NewEntry::Fifo { mode: 0o777 }).unwrap();
    let entries = Host.list(&directory).unwrap();
    let modes = entries.iter().map(|entry| Host.metadata(&directory, &entry.name).unwrap().mode);
    assert_eq!(modes.collect::<Vec<_>>(), [0o777; 3]);
}

#[test]
fn a_name_cannot_lead_out_of_its_directory() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = root(scratch.path()).directory;
    Host.create(&directory, b"link", NewEntry::Symlink { target: b".." }).unwrap();
    let open = |name| Host.open(&directory, name, OpenFlags::RDONLY, 0).unwrap_err();
    assert_eq!(
        [open(b".."), open(b"link/."), open(b"link")],
        [Errno::INVAL, Errno::INVAL, Errno::LOOP]
    );
}

#[test]
fn a_mounted_file_is_reached_through_its_directory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(root(file.path()).file.unwrap(), file.path().file_name().unwrap().as_bytes());
}

#[test]
fn a_plan_becomes_a_listener() {
    clathra_hosted::install();
    let plan = SocketPlan {
        family: Family::IPV4,
        transport: Transport::Tcp,
        options: Vec::new(),
        local: Some((Ipv4Addr::LOCALHOST, 0).into()),
        purpose: Purpose::Listen { backlog: 1 },
    };
    let (listener, address) = Host.open_socket(plan).unwrap();
    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(b"hi").unwrap();
    Host::new_thread().park(&mut input(&listener), None);
    let (connection, peer) = Host.accept(&listener).unwrap();
    assert_eq!(peer, client.local_addr().unwrap());

    Host::new_thread().park(&mut input(&connection), None);
    let mut bytes = [0; 2];
    Host.receive(&connection, Output::Kernel(&mut bytes), MessageFlags::empty()).unwrap();
    assert_eq!(&bytes, b"hi");
}

#[test]
fn localhost_stands_for_loopback() {
    let resolved = Host.resolve("localhost").unwrap();
    assert!(resolved.current.iter().any(|ip| ip.is_loopback()), "{resolved:?}");
}
