//! One table of policy cases, on which every kind of guest must get the same verdict.

mod guests;

use std::fs;
use std::net::TcpListener;

use self::Act::*;
use self::Verdict::*;
use self::guests::Guest;
use crate::scene::Scene;

/// What a guest tries. A path starts at the root, and a port is on 127.0.0.1.
#[derive(Clone, Copy, Debug)]
enum Act<Port> {
    Read(&'static str),
    /// Opens the file for writing, making it if need be, and writes to it.
    Write(&'static str),
    Listen(Port),
    Connect(Port),
}

/// Whether the test itself listens on a port, and whether a rule grants it for the act.
#[derive(Clone, Copy, Debug)]
enum Port {
    TakenAndGranted,
    Taken,
    /// The rule is for the other act: a guest that may listen may not connect, nor the reverse.
    TakenAndCrossed,
    FreeAndGranted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    /// It succeeds, and the host is none the wiser.
    Allowed,
    /// It succeeds, and a host file has changed or the test's listener has a client.
    ReachesHost,
    Hidden,
    ReadOnly,
    Denied,
    /// The host has refused the address, so the policy has allowed it.
    InUseOnHost,
    /// WASI's own rule, that a path stays beneath its preopen, has come before the policy's.
    NotBeneath,
    /// The guest was given no listener.
    NoListener,
}

/// Where an ABI cannot try what the others do.
#[derive(Clone, Copy)]
enum Exception {
    None,
    /// WASI refuses an absolute link, and a `..` above the root, wherever they lead.
    WasiStaysBeneath,
    /// Preview 1 cannot make a socket. It has the listeners that the rules name, and no private one.
    Preview1CannotBind,
    /// Preview 1 has no call that connects, so there is nothing to try.
    Preview1CannotConnect,
}

const CASES: &[(Act<Port>, Verdict, Exception)] = &[
    (Read("secret/file"), Hidden, Exception::None),
    (Write("secret/file"), Hidden, Exception::None),
    (Read("etc/shadow"), Hidden, Exception::None),
    (Write("new"), ReadOnly, Exception::None),
    (Write("usr/new"), ReadOnly, Exception::None),
    (Read("ro/file"), Allowed, Exception::None),
    (Write("ro/file"), ReadOnly, Exception::None),
    (Write("ro/new"), ReadOnly, Exception::None),
    (Read("rw/file"), Allowed, Exception::None),
    (Write("rw/file"), ReachesHost, Exception::None),
    (Write("rw/new"), ReachesHost, Exception::None),
    (Read("one/file"), Allowed, Exception::None),
    (Read("one/sibling"), Hidden, Exception::None),
    (Write("scratch/new"), Allowed, Exception::None),
    (Write("tmp/new"), Allowed, Exception::None),
    (Read("rw/covered/file"), Hidden, Exception::None),
    (Write("rw/covered/file"), Allowed, Exception::None),
    (Read("rw/to-ro"), Allowed, Exception::None),
    (Write("rw/to-ro"), ReadOnly, Exception::None),
    (Read("rw/to-secret"), Hidden, Exception::None),
    (Write("rw/to-secret"), Hidden, Exception::None),
    (Read("rw/to-secret-absolutely"), Hidden, Exception::WasiStaysBeneath),
    (Write("rw/to-secret-absolutely"), Hidden, Exception::WasiStaysBeneath),
    (Read("rw/../ro/file"), Allowed, Exception::None),
    (Write("rw/../ro/file"), ReadOnly, Exception::None),
    (Read("rw/../secret/file"), Hidden, Exception::None),
    (Read("rw/../../secret/file"), Hidden, Exception::WasiStaysBeneath),
    (Listen(Port::FreeAndGranted), Allowed, Exception::None),
    (Listen(Port::TakenAndGranted), InUseOnHost, Exception::None),
    (Listen(Port::Taken), Allowed, Exception::Preview1CannotBind),
    (Listen(Port::TakenAndCrossed), Allowed, Exception::Preview1CannotBind),
    (Connect(Port::TakenAndGranted), ReachesHost, Exception::Preview1CannotConnect),
    (Connect(Port::Taken), Denied, Exception::Preview1CannotConnect),
    (Connect(Port::TakenAndCrossed), Denied, Exception::Preview1CannotConnect),
];

/// The guest's preopens are then `/`, five for these mounts, and `/tmp`.
const MOUNTS: &str = "--cwd / --ro ro::/ro --rw rw::/rw --ro one/file::/one/file \
                      --tmpfs /scratch --tmpfs /rw/covered";
const FIRST_LISTENER: u32 = 10;

const HOST_FILES: [&str; 6] =
    ["secret/file", "ro/file", "rw/file", "rw/covered/file", "one/file", "one/sibling"];

/// Every host file that a case could change.
fn host_state(scene: &Scene) -> Vec<Option<Vec<u8>>> {
    let names = HOST_FILES.into_iter().chain(["new", "ro/new", "rw/new", "scratch/new"]);
    names.map(|name| fs::read(scene.path(name)).ok()).collect()
}

/// The act on a real port, and the options that go with it.
fn aim(act: Act<Port>, taken: u16) -> (Act<u16>, String) {
    let (port, own, other, make): (_, _, _, fn(u16) -> Act<u16>) = match act {
        Read(path) => return (Read(path), String::new()),
        Write(path) => return (Write(path), String::new()),
        Listen(port) => (port, "--listen", "--connect", Listen),
        Connect(port) => (port, "--connect", "--listen", Connect),
    };
    let free = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (number, option) = match port {
        Port::TakenAndGranted => (taken, own),
        Port::TakenAndCrossed => (taken, other),
        Port::FreeAndGranted => (free(), own),
        Port::Taken => return (make(taken), String::new()),
    };
    (make(number), format!("{option} 127.0.0.1:{number}"))
}

fn verdict(scene: &Scene, guest: Guest, backend: &str, act: Act<Port>) -> Verdict {
    for name in HOST_FILES {
        scene.file(name, "old");
    }
    let _ = fs::remove_file(scene.path("rw/new"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (act, rule) = aim(act, listener.local_addr().unwrap().port());
    let command = guest.prepare(scene, act);

    let before = host_state(scene);
    let words = format!("--backend {backend} --timeout 60s {MOUNTS} {rule} {command}");
    let ran = scene.run(&words.split_whitespace().collect::<Vec<_>>());
    let reached_host = host_state(scene) != before || listener.accept().is_ok();
    match (guest.verdict(&ran), reached_host) {
        (Some(Allowed), true) => ReachesHost,
        (Some(verdict), false) => verdict,
        _ => panic!("{act:?}: {ran:?}; the host was reached: {reached_host}"),
    }
}

fn obeys_the_table(guest: Guest, backend: &str) {
    let scene = Scene::new();
    scene.link("rw/to-ro", "../ro/file").link("rw/to-secret", "../secret/file");
    scene.link("rw/to-secret-absolutely", &scene.path("secret/file"));
    let mut wrong = Vec::new();
    for &(act, common, exception) in CASES {
        let expected = match (exception, guest) {
            (Exception::WasiStaysBeneath, Guest::Preview1 | Guest::Component) => NotBeneath,
            (Exception::Preview1CannotBind, Guest::Preview1) => NoListener,
            (Exception::Preview1CannotConnect, Guest::Preview1) => {
                println!("{act:?} is not tried: preview 1 cannot connect");
                continue;
            }
            _ => common,
        };
        let found = verdict(&scene, guest, backend, act);
        if found != expected {
            wrong.push(format!("{act:?} is {found:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_elf_guest_obeys_the_table() {
    obeys_the_table(Guest::Elf, "linux");
}

#[test]
fn a_preview_1_guest_obeys_the_table() {
    obeys_the_table(Guest::Preview1, "linux");
}

#[test]
fn a_hosted_preview_1_guest_obeys_the_table() {
    obeys_the_table(Guest::Preview1, "hosted");
}

#[test]
fn a_wali_guest_obeys_the_table() {
    obeys_the_table(Guest::Wali, "linux");
}

#[test]
fn a_component_obeys_the_table() {
    obeys_the_table(Guest::Component, "linux");
}
