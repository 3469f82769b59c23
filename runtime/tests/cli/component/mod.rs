//! WASI 0.2 components. A test writes one function's code, which may call those of `library.wat`.

mod bodies;
mod command;
mod serve;
mod server;

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;

use crate::wali::expand_constants;

/// The functions of `imports.wat`: a name for each, its instance, its export and its core type, in
/// which `i` is an `i32`, `I` an `i64`, and the result follows a colon.
const FUNCTIONS: &str = "
    block           poll        [method]pollable.block                              i:
    read            streams     [method]input-stream.blocking-read                  iIi:
    input-ready     streams     [method]input-stream.subscribe                      i:i
    splice          streams     [method]output-stream.blocking-splice               iiIi:
    write           streams     [method]output-stream.blocking-write-and-flush      iiii:
    timer           clock       subscribe-duration                                  I:i
    arguments       environment get-arguments                                       i:
    variables       environment get-environment                                     i:
    exit            exit        exit-with-code                                      i:
    stdin           stdin       get-stdin                                           :i
    stdout          stdout      get-stdout                                          :i
    directories     preopens    get-directories                                     i:
    open-at         files       [method]descriptor.open-at                          iiiiiii:
    read-stream     files       [method]descriptor.read-via-stream                  iIi:
    append-stream   files       [method]descriptor.append-via-stream                ii:
    unlink          files       [method]descriptor.unlink-file-at                   iiii:
    network         own-network instance-network                                    :i
    new-socket      new-tcp     create-tcp-socket                                   ii:
    start-connect   tcp         [method]tcp-socket.start-connect                    iiiiiiiiiiiiiii:
    start-bind      tcp         [method]tcp-socket.start-bind                       iiiiiiiiiiiiiii:
    finish-bind     tcp         [method]tcp-socket.finish-bind                      ii:
    start-listen    tcp         [method]tcp-socket.start-listen                     ii:
    finish-listen   tcp         [method]tcp-socket.finish-listen                    ii:
    socket-ready    tcp         [method]tcp-socket.subscribe                        i:i
    finish-connect  tcp         [method]tcp-socket.finish-connect                   ii:
    resolve         names       resolve-addresses                                   iiii:
    addresses-ready names       [method]resolve-address-stream.subscribe            i:i
    next-address    names       [method]resolve-address-stream.resolve-next-address ii:
    fields          http        [constructor]fields                                 :i
    add-header      http        [method]fields.append                               iiiiii:
    path            http        [method]incoming-request.path-with-query            ii:
    consume-request http        [method]incoming-request.consume                    ii:
    body-input      http        [method]incoming-body.stream                        ii:
    new-response    http        [constructor]outgoing-response                      i:i
    set-status      http        [method]outgoing-response.set-status-code           ii:i
    response-body   http        [method]outgoing-response.body                      ii:
    body-output     http        [method]outgoing-body.write                         ii:
    finish-body     http        [static]outgoing-body.finish                        iiii:
    set-response    http        [static]response-outparam.set                       iiiiIiiii:
    new-request     http        [constructor]outgoing-request                       i:i
    set-scheme      http        [method]outgoing-request.set-scheme                 iiiii:i
    set-authority   http        [method]outgoing-request.set-authority              iiii:i
    set-path        http        [method]outgoing-request.set-path-with-query        iiii:i
    send            client      handle                                              iiii:
    answer-ready    http        [method]future-incoming-response.subscribe          i:i
    answer          http        [method]future-incoming-response.get                ii:
    consume-answer  http        [method]incoming-response.consume                   ii:";

/// A memory, with an allocator that never frees.
const HEAP: &str = r#"
  (core module $heap
    (memory (export "memory") 16)
    (global $next (mut i32) (i32.const 8192))
    (func (export "realloc") (param i32 i32 i32) (param $size i32) (result i32)
      (global.get $next)
      (global.set $next (i32.and (i32.const -8)
        (i32.add (global.get $next) (i32.add (local.get $size) (i32.const 7)))))))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))"#;

/// A `wasi:cli` command that runs `code`, and then succeeds.
pub fn command(code: &str) -> String {
    component(
        &format!(r#"(func (export "run") (result i32) {code} #0)"#),
        r#"(func $run (result (result)) (canon lift (core func $main "run")))
        (instance $api (export "run" (func $run)))
        (export "wasi:cli/run@0.2.0" (instance $api))"#,
    )
}

/// A `wasi:http` handler that runs `code`.
fn handler(code: &str) -> String {
    component(
        &format!(
            r#"(table $table 0 funcref)
            (func (export "handle") (param i32 i32)
              (global.set $request (local.get 0)) (global.set $outparam (local.get 1)) {code})"#
        ),
        r#"(func $handle (param "request" (own $request)) (param "response-out" (own $outparam))
          (canon lift (core func $main "handle")))
        (instance $api (export "handle" (func $handle)))
        (export "wasi:http/incoming-handler@0.2.0" (instance $api))"#,
    )
}

fn component(function: &str, export: &str) -> String {
    let [mut lowered, mut imported, mut passed] = [const { String::new() }; 3];
    for &[name, instance, export, signature] in
        FUNCTIONS.split_whitespace().collect::<Vec<_>>().as_chunks().0
    {
        let types = signature.replace('i', " i32").replace('I', " i64").replace(':', ") (result");
        let options = "(memory $memory) (realloc $realloc)";
        lowered += &format!(
            r#"(core func ${name} (canon lower (func ${instance} "{export}") {options}))"#
        );
        imported += &format!(r#"(import "wasi" "{name}" (func ${name} (param{types})))"#);
        passed += &format!(r#"(export "{name}" (func ${name}))"#);
    }
    let code = expand_constants(&expand_strings(&[include_str!("library.wat"), function].concat()));
    format!(
        r#"(component {} {HEAP} {lowered}
          (core func $close (canon resource.drop $output))
          (core func $drop-body (canon resource.drop $body))
          (core module $main
            (import "heap" "memory" (memory 16))
            (import "wasi" "close" (func $close (param i32)))
            (import "wasi" "drop-body" (func $drop-body (param i32)))
            {imported} {code})
          (core instance $main (instantiate $main
            (with "heap" (instance $heap))
            (with "wasi" (instance
              (export "close" (func $close)) (export "drop-body" (func $drop-body)) {passed}))))
          {export})"#,
        include_str!("imports.wat")
    )
}

/// Writes out each `'TEXT'` outside a comment as the address and length of that text.
fn expand_strings(code: &str) -> String {
    let code: String = code.split_inclusive('\n').filter(|line| !line.starts_with(";;")).collect();
    let (mut expanded, mut data, mut address) = (String::new(), String::new(), 1024);
    for (index, part) in code.split('\'').enumerate() {
        if index % 2 == 0 {
            expanded += part;
        } else {
            let length = part.replace(r"\n", "\n").len();
            write!(expanded, "#{address} #{length} ").unwrap();
            write!(data, r#"(data #{address} "{part}")"#).unwrap();
            address += length;
        }
    }
    expanded + &data
}

/// A web server that answers one request, with "from afar".
fn origin() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nfrom afar").unwrap();
    });
    address
}
