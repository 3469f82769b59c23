//! The same act, in each ABI. A guest exits with 0, or with 100 and its ABI's number for the error.

use std::path::Path;

use super::Act::{self, *};
use super::FIRST_LISTENER;
use super::Verdict::{self, *};
use crate::scene::{Ran, Scene};
use crate::{component, wali};

#[derive(Clone, Copy)]
pub enum Guest {
    Elf,
    Preview1,
    Wali,
    Component,
}

const LINUX_ERRORS: &[(i32, Verdict)] =
    &[(2, Hidden), (30, ReadOnly), (13, Denied), (98, InUseOnHost)];
const PREVIEW_1_ERRORS: &[(i32, Verdict)] =
    &[(44, Hidden), (69, ReadOnly), (63, NotBeneath), (8, NoListener)];
/// Those of `wasi:filesystem`, and then those of `wasi:sockets`.
const COMPONENT_ERRORS: &[(i32, Verdict)] =
    &[(20, Hidden), (33, ReadOnly), (31, NotBeneath), (1, Denied), (12, InUseOnHost)];

impl Guest {
    /// Puts the guest in the scene, and returns the command that runs it.
    pub fn prepare(self, scene: &Scene, act: Act<u16>) -> String {
        let text = match self {
            Self::Elf => return elf(scene, act),
            Self::Preview1 => preview_1(act),
            Self::Wali => wali(act),
            Self::Component => component(act),
        };
        scene.file("guest", text);
        "./guest".into()
    }

    pub fn verdict(self, ran: &Ran) -> Option<Verdict> {
        let errors = match self {
            Self::Elf | Self::Wali => LINUX_ERRORS,
            Self::Preview1 => PREVIEW_1_ERRORS,
            Self::Component => COMPONENT_ERRORS,
        };
        match ran.status? {
            0 => Some(Allowed),
            // A preview 1 guest's listeners are made before it starts.
            126 if ran.stderr.contains("Address already in use") => Some(InUseOnHost),
            status => errors.iter().find(|error| 100 + error.0 == status).map(|error| error.1),
        }
    }
}

fn elf(scene: &Scene, act: Act<u16>) -> String {
    if !Path::new(&scene.path("guest")).exists() {
        scene.compile("guest", include_str!("guest.c"));
    }
    match act {
        Read(path) => format!("./guest read {path}"),
        Write(path) => format!("./guest write {path}"),
        Listen(port) => format!("./guest listen {port}"),
        Connect(port) => format!("./guest connect {port}"),
    }
}

fn preview_1(act: Act<u16>) -> String {
    let open = |path: &str, how, right, transfer| {
        let (length, rights) = (path.len(), format!("(i64.const {right})"));
        let code = format!(
            "(call $ok (call $open #3 #1 #64 #{length} #{how} {rights} {rights} #0 #16))
             (call $ok (call ${transfer} (i32.load #16) #0 #1 #16))"
        );
        (path.to_owned(), code)
    };
    let (path, code) = match act {
        Read(path) => open(path, 0, 1 << 1, "read"),
        Write(path) => open(path, 1, 1 << 6, "write"),
        // With no client, a listener that does not wait gives `EAGAIN`.
        Listen(_) => (
            String::new(),
            format!(
                "(call $ok (call $set-flags #{FIRST_LISTENER} #4))
                 (call $ok (i32.xor (call $accept #{FIRST_LISTENER} #0 #16) #6))"
            ),
        ),
        Connect(_) => unreachable!("the table says that preview 1 cannot connect"),
    };
    // Only a module that imports this is given listeners.
    let accept = if matches!(act, Listen(_)) { "accept/sock_accept/iii" } else { "" };
    let imports = crate::hosted::imports(&format!(
        "open/path_open/iiiiiIIii read/fd_read/iiii write/fd_write/iiii \
         set-flags/fd_fdstat_set_flags/ii {accept}"
    ));
    wali::expand_constants(&format!(
        r#"(module {imports} (memory (export "memory") 1)
          (data #0 "\08\00\00\00\01\00\00\00") (data #64 "{path}")
          (func $ok (param i32) (if (local.get 0) (then (call $exit (i32.add #100 (local.get 0))))))
          (func (export "_start") {code}))"#
    ))
}

fn wali(act: Act<u16>) -> String {
    let address = |port: u16| format!(r"\02\00\{:02x}\{:02x}\7f\00\00\01", port >> 8, port & 0xff);
    let socket = "(local.tee $x (call $ok (call $socket #2 #1 #0)))";
    let (data, code) = match act {
        Read(path) => (path.into(), "(call $read (call $ok (call $open #64 #0 #0)) #8 #1)".into()),
        Write(path) => {
            (path.into(), "(call $write (call $ok (call $open #64 #0x41 #0x1a4)) #8 #1)".into())
        }
        Listen(port) => (
            address(port),
            format!(
                "(drop (call $ok (call $bind {socket} #64 #16))) (call $listen (local.get $x) #1)"
            ),
        ),
        Connect(port) => (address(port), format!("(call $connect {socket} #64 #16)")),
    };
    let rest = format!(
        r#"(data #64 "{data}")
        (func $ok (param i32) (result i32)
          (if (i32.lt_s (local.get 0) #0) (then (drop (call $exit_group (i32.sub #100 (local.get 0))))))
          (local.get 0))"#
    );
    let calls = "open/3 read/3 write/3 socket/3 bind/3 listen/2 connect/3 exit_group/1";
    wali::module(calls, &rest, &format!("{code} (call $ok) drop"))
}

fn component(act: Act<u16>) -> String {
    component::command(&match act {
        Read(path) => format!("(call $copy (call $reader '{path}') (call $stdout))"),
        Write(path) => format!("(call $put (call $writer '{path}') 'new')"),
        Listen(port) => format!("(call $listen #{port})"),
        Connect(port) => format!("(drop (call $connect #{port}))"),
    })
}
