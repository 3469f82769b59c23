//! `clathra serve`, and a manifest's `[serve]`.

use std::net::{TcpListener, TcpStream};

use super::server::{Client, Server, free_address};
use super::{command, handler, origin};
use crate::scene::Scene;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/servers/component");
pub const OK: &str = "(call $put (call $respond) 'ok') (call $finish)";
const ECHO: &str = "(call $copy (call $upload) (call $respond)) (call $finish)";
pub const SPIN: &str = "(loop $spin (br $spin))";
/// Grows by a page at a time, and fills each.
pub const HOG: &str =
    "(loop $more (memory.fill (i32.shl (memory.grow #1) #16) #1 #65536) (br $more))";

/// Answers "ok" for `/`. For any other path it runs `fault` first.
fn faulty(options: &str, fault: &str) -> Server {
    Server::of(options, &format!("(if (i32.eqz (call $is-root)) (then {fault})) {OK}"))
}

#[track_caller]
pub fn fails_alone(options: &str, fault: &str, status: u16, reason: &str) {
    let mut server = faulty(options, fault);
    assert_eq!(server.ask("/bad?secret").status(), status);
    let line = server.logged();
    assert!(line.starts_with(r#"error: GET "/bad": "#) && line.contains(reason), "{line}");
    server.answers("/", "ok");
}

/// A request to [`ECHO`] that runs until it is sent two bytes.
fn running(server: &Server) -> Client {
    let mut client = server.send("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: 2\r\n\r\n");
    assert_eq!(client.status(), 200);
    client
}

#[test]
fn the_example_is_served_at_the_address_of_the_option() {
    for address in ["127.0.0.1", "::1"].map(free_address) {
        let scene = Scene::new();
        scene.link("example", EXAMPLE);
        let command = format!("serve --addr {address} -m example/clathra.toml");
        Server::start(scene, address, &command).answers("/you?all", "Hello, /you?all!\n");
    }
}

#[test]
fn run_serves_a_manifest_that_says_so() {
    let (scene, address) = (Scene::new(), free_address("127.0.0.1"));
    let manifest = format!(
        r#"version = 1
        program = {{ path = "/guest" }}
        mount = [{{ kind = "ro", path = "/guest", host = "guest" }}]
        serve = {{ addr = "{address}", deadline = "1m", request_memory = "2M", max_requests = 3 }}"#
    );
    scene.file("guest", handler(OK)).file("app.toml", manifest);
    let granted = scene.clathra(&["check", "app.toml"]).output();
    for row in [&format!("listen     {address}"), "deadline 1m", "memory 2M", "requests 3"] {
        assert!(granted.contains(row), "{granted}");
    }
    Server::start(scene, address, "run -m app.toml").answers("/", "ok");
}

#[test]
fn text_may_start_with_a_byte_order_mark() {
    let (scene, address) = (Scene::new(), free_address("127.0.0.1"));
    scene.file("guest", format!("\u{feff}{}", handler(OK)));
    Server::start(scene, address, &format!("serve --addr {address} ./guest")).answers("/", "ok");
}

#[test]
fn each_request_has_a_fresh_instance() {
    let dirty = "(if (i32.or (i32.load #512) (i32.load #0xf0000)) (then unreachable))
        (i32.store #512 #1) (i32.store #0xf0000 #1) (i32.store8 #1024 #0)";
    let server = Server::of("--max-requests 1", &format!("{OK} {dirty}"));
    let mut client = server.send(&"GET / HTTP/1.1\r\nhost: test\r\n\r\n".repeat(3));
    for _ in 0..3 {
        assert_eq!((client.status(), client.body()), (200, Some("ok".into())));
    }
}

#[test]
fn it_serves_with_no_room_for_a_pool() {
    // No slot of a pool can be so large.
    Server::of("--request-memory 8G", OK).answers("/", "ok");
}

#[test]
fn a_trap_fails_that_request_alone() {
    fails_alone("", "unreachable", 500, "unreachable");
    fails_alone("", "(drop (i32.load #-4))", 500, "out of bounds");
}

#[test]
fn a_handler_that_gives_no_response_fails_that_request_alone() {
    fails_alone("", "return", 500, "without a response");
    fails_alone("", "(call $exit #3)", 500, "status 3");
}

#[test]
fn a_slow_handler_fails_that_request_alone() {
    fails_alone("--deadline 1s", SPIN, 504, "deadline of 1s");
    fails_alone("--deadline 1s", "(call $block (call $timer (i64.const -1)))", 504, "deadline");
}

#[test]
fn handlers_that_compute_leave_time_for_others() {
    // That is one worker.
    let server =
        faulty("--deadline 1h --max-procs 4", &format!("(call $put (call $respond) '.') {SPIN}"));
    let _spinning = [(); 3].map(|()| {
        let mut client = server.ask("/spin");
        assert_eq!(client.status(), 200);
        client
    });
    server.answers("/", "ok");
}

#[test]
fn a_memory_hog_fails_that_request_alone() {
    fails_alone("--request-memory 4M", HOG, 500, "4194304 bytes");
    fails_alone("--memory 128M", HOG, 500, "33554432 bytes");
    let table = "(drop (table.grow $table (ref.null func) #0x100000))";
    fails_alone("--request-memory 4M", table, 500, "4194304 bytes");
}

#[test]
fn resources_count_as_memory() {
    let large = "(memory.fill #0x10000 #65 #60000)
        (call $add-header (call $fields) 'name' #0x10000 #60000 #0)";
    for leak in ["(drop (call $timer (i64.const 1)))", "(drop (call $stdout))", large] {
        let hog = format!("(loop $more {leak} (br $more))");
        fails_alone("--request-memory 32M", &hog, 500, "33554432 bytes");
    }
}

#[test]
fn requests_together_stay_within_half_of_the_memory_limit() {
    let mut server = Server::of("--memory 128M", &format!("(drop (memory.grow #400)) {ECHO}"));
    let mut clients = [(); 2].map(|()| running(&server));
    assert_eq!(server.ask("/").status(), 500);
    assert!(server.logged().contains("together"));
    clients[0].send("hi");
    assert_eq!(clients[0].body().unwrap(), "hi");
    while server.ask("/").status() != 200 {}
}

#[test]
fn a_request_past_the_limit_is_503() {
    let server = Server::of("--max-requests 2", ECHO);
    let mut clients = [(); 2].map(|()| running(&server));
    assert_eq!(server.ask("/").status(), 503);
    clients[0].send("hi");
    server.answers("/", "");
}

#[test]
fn a_bad_head_is_refused() {
    let server = Server::of("", OK);
    let with = |headers: &str| server.send(&format!("GET / HTTP/1.1\r\n{headers}\r\n")).status();
    assert_eq!(with(&format!("host: {}\r\n", "x".repeat(60 << 10))), 200);
    assert_eq!(with(&format!("host: {}\r\n", "x".repeat(64 << 10))), 431);
    assert_eq!(with(&"host: test\r\n".repeat(101)), 431);
    assert_eq!(with("no colon\r\n"), 400);
    assert_eq!(with(""), 400);
}

#[test]
fn a_handlers_files_obey_the_policy() {
    let append = format!("(call $put (call $writer 'log') 'visit ') {OK}");
    let server = Server::of("--rw .", &append);
    server.answers("/", "ok");
    server.answers("/", "ok");
    assert_eq!(server.scene.read("log"), b"visit visit ");
    fails_alone("--ro .", "(drop (call $writer 'log'))", 500, "status 133");
}

#[test]
fn a_handlers_own_requests_obey_the_policy() {
    let origin = origin();
    let relay = format!("(call $copy (call $fetch '{origin}') (call $respond)) (call $finish)");
    fails_alone("", &relay, 500, "status 115");
    Server::of(&format!("--connect {origin}"), &relay).answers("/", "from afar");
}

#[test]
fn sigterm_lets_running_requests_finish() {
    let mut server = Server::of("", ECHO);
    let mut idle = server.ask("/");
    assert_eq!((idle.status(), idle.body()), (200, Some(String::new())));
    let mut client = running(&server);
    server.terminate();
    assert_eq!(idle.line(), None);
    assert!(TcpStream::connect(server.address).is_err());
    client.send("hi");
    assert_eq!(client.body().unwrap(), "hi");
    assert_eq!((server.status(), server.logged()), (Some(0), String::new()));
}

#[test]
fn sigterm_waits_for_work_that_follows_a_response() {
    let late =
        "(call $block (call $timer (i64.const 300000000))) (call $put (call $writer 'log') 'done')";
    let mut server = Server::of("--rw .", &format!("{OK} {late}"));
    server.answers("/", "ok");
    server.terminate();
    assert_eq!((server.status(), server.scene.read("log")), (Some(0), b"done".into()));
}

#[test]
fn a_second_sigterm_does_not_wait() {
    let mut server = Server::of("--deadline 1h", ECHO);
    let (mut idle, _client) = (server.send(""), running(&server));
    server.terminate();
    assert_eq!(idle.line(), None);
    server.terminate();
    assert_eq!(server.status(), Some(0));
}

#[test]
fn a_guest_of_the_wrong_kind_is_126() {
    let (scene, address) = (Scene::new(), free_address("127.0.0.1").to_string());
    scene.file("command", command("")).file("module", r#"(module (func (export "_start")))"#);
    scene.file("shared", handler("").replace("(table $table", "(memory 1 1 shared) (table $table"));
    for (guest, flaw) in [
        ("./command", "wasi:http/incoming-handler"),
        ("./module", "wasi:http/incoming-handler"),
        ("./shared", "shared memor"),
        ("true", "not a WebAssembly component"),
    ] {
        scene.clathra(&["serve", "--addr", &address, guest]).refuses(126, &[flaw]);
    }
}

#[test]
fn a_busy_port_is_126() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let ran =
        Scene::new().file("guest", handler("")).clathra(&["serve", "--addr", &address, "./guest"]);
    ran.refuses(126, &["cannot listen on", &address, "in use"]);
}

#[test]
fn options_that_cannot_work_are_125() {
    for (options, flaw) in [
        ("", "--addr"),
        ("--addr 8080", "an IP address and a port"),
        ("--addr 127.0.0.1:0", "above 0"),
        ("--addr 127.0.0.1:1 --memory 64M --request-memory 33M", "half of the memory limit"),
        ("--addr 127.0.0.1:1 --max-procs 3", "at least 4"),
        ("--addr 127.0.0.1:1 --max-requests 4097", "at most 4096"),
    ] {
        let command = format!("serve {options} true");
        Scene::new().clathra(&command.split_whitespace().collect::<Vec<_>>()).refuses(125, &[flaw]);
    }
}
