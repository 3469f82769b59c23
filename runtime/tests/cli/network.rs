//! `--listen` and `--connect`. The guest is `talk.c`, and its peers are the test's own sockets.

use std::io::{BufRead, BufReader, ErrorKind, Lines, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, ChildStdout, Stdio};

use crate::scene::{Ran, Scene};

const DENIED: &str = "Permission denied";

struct Guest {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    _scene: Scene,
}

impl Guest {
    /// Runs `talk`. Both the options and its steps are words with spaces between.
    fn start(options: &str, steps: &str) -> Self {
        let scene = Scene::new();
        scene.compile("talk", include_str!("talk.c"));
        scene.file("empty", "").file("resolv.conf", "nameserver 127.0.0.77\n");
        let words = format!("run {options} ./talk {steps}");
        let mut command = scene.command(&words.split_whitespace().collect::<Vec<_>>());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines, _scene: scene }
    }

    fn line(&mut self) -> String {
        self.lines.next().unwrap().unwrap()
    }

    fn address(&mut self) -> SocketAddr {
        self.line().parse().unwrap()
    }

    /// Checks the rest of its output, and returns what Clathra said.
    #[track_caller]
    fn ends_with(self, expected: &[&str]) -> String {
        assert_eq!(self.lines.map(Result::unwrap).collect::<Vec<_>>(), expected);
        let output = self.process.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    }
}

fn listener(host: &str) -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn mailbox() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut bytes = vec![0; 1 << 16];
    let (length, sender) = socket.recv_from(&mut bytes).unwrap();
    (bytes[..length].into(), sender)
}

#[test]
fn a_rule_lets_a_guest_connect() {
    for (host, rule) in [("127.0.0.1", "127.0.0.0/8"), ("::1", "[::1]")] {
        let (listener, address) = listener(host);
        let port = address.port();
        let steps = format!("tcp connect={host}:{port} name write=ping end read");
        let mut guest = Guest::start(&format!("--connect {rule}:{port}"), &steps);
        let (mut stream, caller) = listener.accept().unwrap();
        assert_eq!(guest.address(), caller);
        assert_eq!(std::io::read_to_string(&stream).unwrap(), "ping");
        stream.write_all(b"pong").unwrap();
        guest.ends_with(&["pong", "done"]);
    }
}

#[test]
fn an_address_that_no_rule_covers_is_refused_and_explained() {
    let ((_listener, tcp), (_socket, udp)) = (listener("127.0.0.1"), mailbox());
    for (address, steps) in [(tcp, format!("tcp connect={tcp}")), (udp, format!("udp to={udp}"))] {
        let rules = format!("--connect 127.0.0.2:* --connect 127.0.0.1:1 --listen {address}");
        let said = Guest::start(&format!("--explain {rules}"), &steps).ends_with(&[DENIED]);
        assert!(said.contains(&format!("allow it with --connect {address}\n")), "{said}");
    }
}

#[test]
fn the_hosts_refusal_and_a_reset_come_through() {
    let (listener, address) = listener("127.0.0.1");
    let (rule, connect) = (format!("--connect {address}"), format!("tcp connect={address}"));
    Guest::start(&rule, &format!("{connect} reset")).ends_with(&["done"]);
    let (mut stream, _) = listener.accept().unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);

    // A client's port is held, and nobody listens at it.
    let client = TcpStream::connect(address).unwrap();
    let idle = client.local_addr().unwrap();
    Guest::start(&format!("--connect {idle}"), &format!("tcp connect={idle}"))
        .ends_with(&["Connection refused"]);
}

#[test]
fn a_zero_linger_holds_when_the_sandbox_is_killed() {
    let (listener, address) = listener("127.0.0.1");
    for (steps, end) in [("reset", Err(ErrorKind::ConnectionReset)), ("reset finish", Ok(0))] {
        let steps = format!("tcp connect={address} {steps} name read");
        let mut guest = Guest::start(&format!("--connect {address}"), &steps);
        let (mut stream, _) = listener.accept().unwrap();
        guest.line();
        guest.process.kill().unwrap();
        guest.process.wait().unwrap();
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), end);
    }
}

#[test]
fn a_wildcard_listener_is_reached_only_where_a_rule_says() {
    for wildcard in ["0.0.0.0", "::"] {
        let steps = format!("tcp bind={wildcard}:0 listen name accept name echo");
        let mut guest = Guest::start("--listen 127.0.0.1:*", &steps);
        let port = guest.address().port();
        TcpListener::bind(("127.0.0.2", port)).expect("the guest has taken only 127.0.0.1");
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        assert_eq!(guest.address().ip().to_canonical(), stream.peer_addr().unwrap().ip());
        stream.write_all(b"x").unwrap();
        assert_eq!(std::io::read_to_string(stream).unwrap(), "x");
        guest.ends_with(&["done"]);
    }
}

#[test]
fn a_listener_with_no_rule_is_private() {
    let (_listener, taken) = listener("127.0.0.1");
    let steps = format!("tcp bind={taken} listen");
    Guest::start("", &steps).ends_with(&["done"]);
    Guest::start(&format!("--listen {taken}"), &steps).ends_with(&["Address already in use"]);
}

#[test]
fn listening_at_a_foreign_address_is_refused_and_explained() {
    let said = Guest::start("--explain", "tcp bind=192.0.2.1:80").ends_with(&[DENIED]);
    assert!(said.contains("allow it with --listen 192.0.2.1:80\n"), "{said}");
}

#[test]
fn a_udp_server_answers_whoever_writes_to_it_and_nobody_else() {
    let ((client, _), (_stranger, elsewhere)) = (mailbox(), mailbox());
    let steps = format!("udp bind=127.0.0.1:0 name echo to={elsewhere}");
    let mut guest = Guest::start("--listen 127.0.0.1:*", &steps);
    let (server, longest) = (guest.address(), vec![7; 65507]);
    client.send_to(&longest, server).unwrap();
    assert_eq!(receive(&client), (longest, server));
    guest.ends_with(&[DENIED]);
}

#[test]
fn a_udp_client_hears_only_from_where_it_may_send() {
    let ((server, address), (stranger, _)) = (mailbox(), mailbox());
    for sending in [format!("to={address}"), format!("connect={address} write=hello")] {
        let guest = Guest::start(&format!("--connect {address}"), &format!("udp {sending} read"));
        let (greeting, client) = receive(&server);
        assert_eq!(greeting, b"hello");
        stranger.send_to(b"stranger", client).unwrap();
        server.send_to(b"server", client).unwrap();
        guest.ends_with(&["server", "done"]);
    }
}

#[test]
fn only_the_host_names_in_the_rules_can_be_looked_up() {
    let (server, address) = mailbox();
    let port = address.port();
    // With no `hosts` file the guest asks a name server, for which the kernel stands in.
    let view = "--ro empty::/etc/hosts --ro resolv.conf::/etc/resolv.conf";
    let options = format!("--explain {view} --connect localhost:{port}");
    let guest = Guest::start(&options, &format!("udp to=localhost:{port} read to=other.test:1"));
    server.send_to(b"found", receive(&server).1).unwrap();
    let said = guest.ends_with(&["found", "no such host"]);
    assert!(said.contains("allow it with --connect 'other.test:*'\n"), "{said}");
}

#[test]
fn o_async_works_on_a_host_socket() {
    let mut guest = Guest::start("--listen 127.0.0.1:*", "udp bind=127.0.0.1:0 name sigio read");
    let server = guest.address();
    assert_eq!(guest.line(), "waiting");
    mailbox().0.send_to(b"news", server).unwrap();
    guest.ends_with(&["news", "done"]);
}

#[test]
fn a_standard_stream_that_is_a_socket_takes_socket_calls() {
    let scene = Scene::new();
    scene.compile("talk", include_str!("talk.c"));
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"ping").unwrap();
    let mut command =
        scene.command(&["run", "./talk", "tcp", "stdin", "echo", "write=pong", "end"]);
    Ran::from(command.stdin(OwnedFd::from(theirs))).prints("done\n");
    assert_eq!(std::io::read_to_string(ours).unwrap(), "pingpong");
}
