//! A domain's addresses, which are the tests' own on loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use super::*;

/// WASI's numbers for errors.
const ACCES: i32 = 2;
const INVAL: i32 = 28;

/// `address` is in the domain's memory, for `dial` and `offer`.
fn scene(address: &str, start: &str, sandbox: &str, keys: &str) -> Scene {
    let body = format!(
        r#"(data #64 "{address}") (data #8 "\10\00\00\00\01")
        (func (export "dial") (result i32) (call $connect #64 #{length}))
        (func (export "offer") (result i32) (call $listen #64 #{length}))
        (func (export "garble") (result i32) (call $connect #64 #5))
        (func (export "accept") (param i32) (result i32)
          (drop (call $sock_accept (local.get 0) #0 #0)) (i32.load #0))
        (func (export "get") (param i32) (result i32)
          (drop (call $fd_read (local.get 0) #8 #1 #0)) (i32.load8_u #16))
        (func (export "put") (param i32 i32) (result i32)
          (i32.store8 #16 (local.get 1)) (call $fd_write (local.get 0) #8 #1 #0))
        (export "close" (func $fd_close))"#,
        length = address.len()
    );
    let imports = "d.dial/:i d.offer/:i d.garble/:i d.accept/i:i d.get/i:i d.put/ii:i d.close/i:i";
    let rest = format!("calls = [\"d\"]\n[network]\n{sandbox}\n{}", domain("d", keys));
    let scene = Scene::new();
    scene.file("app/d", module("", &body)).set_up(&program(imports, "", start), &rest);
    scene
}

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn an_address_needs_the_domains_rule_and_the_sandboxs() {
    let (listener, address) = listener();
    let rule = format!("connect = [{address:?}]");
    let refused = format!(
        "(call $is (call $dial) #-{ACCES}) (call $is (call $offer) #-{ACCES})
        (call $is (call $garble) #-{INVAL})"
    );
    scene(&address, &refused, &rule, "").passes();
    // With no rule, a loopback address is the sandbox's own, where nobody listens.
    scene(&address, "(call $is (i32.lt_s (call $dial) #0) #1)", "", &rule).passes();
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    listener.set_nonblocking(false).unwrap();
    let server = thread::spawn(move || {
        for mut stream in listener.incoming().take(2).map(Result::unwrap) {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            stream.write_all(&[byte[0] + 1]).unwrap();
        }
    });
    let start =
        "(call $is (call $dial) #3) (call $is (call $put #3 #7) #0) (call $is (call $get #3) #8)";
    scene(&address, start, &rule, &rule).passes();
    server.join().unwrap();
}

#[test]
fn a_socket_can_neither_hold_a_domain_nor_signal_the_program() {
    // The sandbox has no rule, so the listener is private to it.
    let (_taken, address) = listener();
    let start = format!(
        "(call $is (call $offer) #3) (drop (call $accept #3)) (call $is (call $last_fault) #{DEADLINE})
        (call $is (call $offer) #3) (call $is (call $dial) #4) (call $is (call $accept #3) #5)
        (call $is (call $put #4 #7) #0) (call $is (call $get #5) #7) (call $is (call $close #5) #0)
        (loop (br_if 0 (i32.ne (call $put #4 #7) #64)))"
    );
    let keys = format!("listen = [{address:?}]\nconnect = [{address:?}]\ndeadline = \"1s\"");
    scene(&address, &start, "", &keys).passes();
}
