//! A served body arrives whole, or the client can tell that it has not.

use std::io::ErrorKind;

use super::serve::{HOG, OK, SPIN, fails_alone};
use super::server::Server;

/// Waits for a byte from the client, who then has all that came before.
const PAUSE: &str = "(call $read (call $upload) (i64.const 1) #0)";

/// Each way to fail, with the options that it takes, its status, and what is logged.
const FAILURES: [(&str, &str, u16, &str); 6] = [
    ("", "unreachable", 500, "unreachable"),
    ("--deadline 2s", SPIN, 504, "deadline"),
    ("--request-memory 4M", HOG, 500, "4194304 bytes"),
    ("", "(call $exit #3)", 500, "status 3"),
    ("", "(call $abandon) return", 500, "did not finish"),
    ("", "return", 500, "did not finish"),
];

fn post(version: &str, length: usize) -> String {
    format!("POST / HTTP/{version}\r\nhost: test\r\ncontent-length: {length}\r\n\r\n")
}

#[test]
fn a_body_of_very_many_pieces_is_echoed_whole() {
    let echo = "(call $copy-and-leak (call $upload) (call $respond)) (call $finish)";
    let server = Server::of("--deadline 1h", echo);
    // That is more pieces than Wasmtime allows handles, left to itself.
    let body: String = (0..1_000_000).map(|number| format!("{number:7}")).collect();
    let mut client = server.send(&post("1.1", body.len()));
    client.upload(body.clone());
    assert_eq!(client.status(), 200);
    assert!(client.body() == Some(body));
}

#[test]
fn a_failure_before_the_first_byte_of_the_body_has_its_status() {
    for (options, fault, status, reason) in FAILURES {
        fails_alone(options, &format!("(drop (call $respond)) {fault}"), status, reason);
    }
}

#[test]
fn a_body_that_fails_midway_has_no_last_chunk() {
    for (options, fault, _, reason) in FAILURES {
        let mut server =
            Server::of(options, &format!("(call $put (call $respond) 'half') {fault}"));
        let mut client = server.ask("/");
        assert_eq!((client.status(), client.rest().unwrap()), (200, "4\r\nhalf\r\n".into()));
        assert!(server.logged().contains(reason), "{fault}");
    }
}

#[test]
fn a_body_that_fails_midway_resets_a_client_of_http_1_0() {
    for (options, fault, ..) in FAILURES {
        let code = format!("(call $put (call $respond) 'half') {PAUSE} {fault}");
        let server = Server::of(options, &code);
        let mut client = server.send(&post("1.0", 1));
        assert_eq!(client.status(), 200);
        client.send("!");
        assert_eq!(
            client.rest().map_err(|it| it.kind()),
            Err(ErrorKind::ConnectionReset),
            "{fault}"
        );
    }
}

#[test]
fn a_server_that_ends_at_once_resets_a_client_of_http_1_0() {
    let server =
        Server::of("--deadline 1h", &format!("(call $put (call $respond) 'half') {PAUSE}"));
    let (mut idle, mut client) = (server.send(""), server.send(&post("1.0", 1)));
    assert_eq!(client.status(), 200);
    server.terminate();
    assert_eq!(idle.line(), None);
    server.terminate();
    assert_eq!(client.rest().map_err(|it| it.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_whole_body_ends_with_a_close_for_a_client_of_http_1_0() {
    let server = Server::of("", OK);
    let mut client = server.send(&post("1.0", 0));
    assert_eq!((client.status(), client.rest().unwrap()), (200, "ok".into()));
}

#[test]
fn the_end_of_a_promised_length_is_sent_only_if_nothing_fails() {
    let start = "(call $put (call $promise '4') 'ab') (call $put (global.get $output) 'cd')";
    for (end, body) in [
        ("(call $finish)", "abcd"),
        ("(call $finish) unreachable", "abcd"),
        ("return", "abcd"),
        ("unreachable", "ab"),
        ("(call $abandon)", "ab"),
        ("(call $put (global.get $output) 'more') (call $finish)", "ab"),
    ] {
        let server = Server::of("", &format!("{start} {end}"));
        let mut client = server.send(&post("1.0", 0));
        assert_eq!((client.status(), client.rest().unwrap()), (200, body.into()), "{end}");
    }
}

#[test]
fn a_handlers_own_500_is_whole_though_it_returns_without_finishing_it() {
    let server = Server::of("", "(global.set $status #500) (call $put (call $respond) 'sorry')");
    let mut client = server.ask("/");
    assert_eq!((client.status(), client.body()), (500, Some("sorry".into())));
}

#[test]
fn a_promised_length_with_no_body_is_500() {
    fails_alone("", "(drop (call $promise '4')) (call $finish) return", 500, "wrong length");
    fails_alone("", "(drop (call $promise '0')) unreachable", 500, "unreachable");
}

#[test]
fn a_head_request_needs_no_body() {
    let server = Server::of("", "(drop (call $promise '4')) (call $finish)");
    assert_eq!(server.send("HEAD / HTTP/1.1\r\nhost: test\r\n\r\n").status(), 200);
}

#[test]
fn a_response_reaches_a_client_whose_upload_was_never_read() {
    let (server, length) = (Server::of("", "unreachable"), 32 << 20);
    let mut client = server.send(&(post("1.1", length) + &"x".repeat(length)));
    assert_eq!(client.status(), 500);
}
