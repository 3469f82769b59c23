//! Socket activation. The test stands in for the service manager, and keeps its sockets as one does.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::hosted::imports;
use crate::scene::{ELF_BACKENDS, Ran, Scene};
use crate::wali::{self, expand_constants};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/service");

/// `clathra` with one or two sockets, descriptor 9 besides, and no `HOME`. All that it says goes to
/// standard output.
fn activated(scene: &Scene, sockets: &[&dyn AsFd], arguments: &str) -> Command {
    let script = r#"LISTEN_PID=$$ exec "$@" 3<&0 4<&2 9</etc/passwd 0</dev/null 2>&1"#;
    // As systemd does, since the last service may have left it otherwise.
    sockets.iter().for_each(|socket| rustix::io::ioctl_fionbio(socket, false).unwrap());
    let copy = |socket: &&dyn AsFd| socket.as_fd().try_clone_to_owned().unwrap();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh", env!("CARGO_BIN_EXE_clathra")]).args(arguments.split(' '));
    command.current_dir(scene.path("")).env_clear().env("LISTEN_FDS", sockets.len().to_string());
    command.stdin(copy(&sockets[0])).stdout(Stdio::piped());
    command.stderr(sockets.get(1).map_or(Stdio::null(), |socket| copy(socket).into()));
    command
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn hear(address: SocketAddr) -> String {
    let (mut client, mut text) = (TcpStream::connect(address).unwrap(), String::new());
    // The listener stays open if the guest fails.
    client.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    client.read_to_string(&mut text).unwrap();
    text
}

#[track_caller]
fn output(guest: Child) -> String {
    let output = guest.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

fn scene_with_guest() -> Scene {
    let scene = Scene::new();
    scene.compile("guest", include_str!("activated.c"));
    scene
}

#[test]
fn an_elf_guest_gets_the_sockets_and_no_other_descriptor() {
    let (scene, (tcp, address)) = (scene_with_guest(), listener());
    let [udp, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    for backend in ELF_BACKENDS {
        let arguments = format!("run --backend {backend} ./guest aware {}", address.port());
        let mut command = activated(&scene, &[&tcp, &udp], &arguments);
        let guest = command.env("LISTEN_FDNAMES", "web:echo").spawn().unwrap();
        assert_eq!(hear(address), "hello");
        client.send_to(b"echo", udp.local_addr().unwrap()).unwrap();
        assert_eq!(client.recv(&mut [0; 8]).unwrap(), 4);
        let said = output(guest);
        assert!(said.ends_with("2 web:echo 1 1\nopen 3\nopen 4\nPermission denied\n"), "{said}");
    }
}

#[test]
fn a_guest_that_binds_the_address_gets_the_listener_and_cannot_close_it() {
    let (scene, (tcp, address)) = (scene_with_guest(), listener());
    let arguments = format!("run ./guest unaware {}", address.port());
    let guest = activated(&scene, &[&tcp], &arguments).spawn().unwrap();
    assert_eq!([hear(address), hear(address)], ["hello"; 2]);
    assert_eq!(output(guest), "");
    TcpStream::connect(address).unwrap();
}

#[test]
fn a_listener_grants_nothing_else_at_its_address() {
    let (scene, (tcp, address)) = (scene_with_guest(), listener());
    let Ok(taken) = UdpSocket::bind(address) else {
        return a_listener_grants_nothing_else_at_its_address();
    };
    // The rule leaves it to the monitor to refuse a call from the listener's address.
    let (port, peer) = (address.port(), address.port() ^ 1);
    let arguments = format!("run --connect 127.0.0.2:{peer} ./guest greedy {port}");
    let guest = activated(&scene, &[&tcp], &arguments).spawn().unwrap();
    assert_eq!(hear(address), "hello");
    assert_eq!(output(guest), "Permission denied\n");
    drop(taken);
}

#[test]
fn a_wali_guest_accepts_from_descriptor_3() {
    let (scene, (tcp, address)) = (Scene::new(), listener());
    let start = "(drop (call $write (call $accept #3 #0 #0) #16 #5))";
    scene.file("guest", wali::module("accept/3 write/3", r#"(data #16 "hello")"#, start));
    let guest = activated(&scene, &[&tcp], "run ./guest").spawn().unwrap();
    assert_eq!((hear(address), output(guest)), ("hello".into(), "".into()));
}

#[test]
fn a_preview_1_guest_has_the_listener_after_its_preopens() {
    let (scene, (tcp, address)) = (Scene::new(), listener());
    let imports = imports("accept/sock_accept/iii write/fd_write/iiii count/environ_sizes_get/ii");
    let module = format!(
        r#"(module {imports} (memory (export "memory") 1)
          (data #0 "\10\00\00\00\05\00\00\00") (data #16 "hello")
          (func (export "_start")
            (drop (call $accept #4 #0 #32))
            (drop (call $write (i32.load #32) #0 #1 #8))
            (drop (call $count #40 #44))
            (call $exit (i32.load #40))))"#
    );
    scene.file("guest", expand_constants(&module));
    for backend in ["linux", "hosted"] {
        let arguments = format!("run --backend {backend} --clear-env --dir . ./guest");
        let guest = activated(&scene, &[&tcp], &arguments).spawn().unwrap();
        assert_eq!((hear(address), output(guest)), ("hello".into(), "".into()));
    }
}

#[test]
fn the_example_service_serves_on_each_listener() {
    let (scene, listeners) = (Scene::new(), [listener(), listener()]);
    scene.clathra(&["pack", &format!("{EXAMPLE}/clathra.toml"), "-o", "hello.pack"]).prints("");
    let unit = fs::read_to_string(format!("{EXAMPLE}/hello.service")).unwrap();
    let start =
        unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/clathra "));
    let arguments = start.unwrap().replace("/usr/local/lib/clathra/", "");
    let mut server =
        activated(&scene, &[&listeners[0].0, &listeners[1].0], &arguments).spawn().unwrap();
    let mut log = BufReader::new(server.stdout.take().unwrap()).lines();
    for (_, address) in &listeners {
        assert_eq!(log.next().unwrap().unwrap(), format!("clathra: serving http://{address}"));
        let (mut client, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
        client.write_all(b"GET /you HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").unwrap();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("/you"), "{answer}");
    }
    kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    assert!(server.wait().unwrap().success() && log.next().is_none());
}

#[test]
fn any_other_descriptor_is_refused() {
    let (scene, (tcp, address)) = (Scene::new(), listener());
    let unix = UnixListener::bind(scene.path("socket")).unwrap();
    let (connected, file) = (TcpStream::connect(address).unwrap(), tempfile::tempfile().unwrap());
    let refusal = |socket: &dyn AsFd, count| {
        let mut command = activated(&scene, &[&tcp, socket], "run true");
        Ran::from(command.env("LISTEN_FDS", count)).exits(125).stdout
    };
    for socket in [&unix as &dyn AsFd, &connected, &file] {
        assert!(refusal(socket, "2").contains("descriptor 4 is neither"));
    }
    assert!(refusal(&tcp, "3").contains("descriptor 5, which is not open"));
    assert!(refusal(&tcp, "-1").contains("not a number"));
}

#[test]
fn sockets_that_are_meant_for_another_process_are_ignored() {
    let scene = Scene::new();
    let mut command = scene.command(&["run", "sh", "-c", "echo ${LISTEN_FDS-none}"]);
    Ran::from(command.envs([("LISTEN_PID", "1"), ("LISTEN_FDS", "1")])).prints("none\n");
}
