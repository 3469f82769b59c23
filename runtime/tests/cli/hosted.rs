//! `--backend hosted`. The verdicts of its policy are in [`crate::policy`].

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::scene::{Ran, Scene};
use crate::wali::{self, expand_constants};

/// Imports `proc_exit` as `$exit`, and each of `functions`, given as `name/export/parameters`, where
/// a parameter is `i` for an `i32` or `I` for an `i64`.
pub fn imports(functions: &str) -> String {
    const IMPORT: &str = r#"import "wasi_snapshot_preview1""#;
    let import = |function: &str| {
        let [name, export, types] = function.split('/').collect::<Vec<_>>().try_into().unwrap();
        let types = types.replace('i', " i32").replace('I', " i64");
        format!(r#"({IMPORT} "{export}" (func ${name} (param{types}) (result i32)))"#)
    };
    let exit = format!(r#"({IMPORT} "proc_exit" (func $exit (param i32)))"#);
    functions.split_whitespace().map(import).chain([exit]).collect()
}

/// A module that runs `code`. `$say` writes "y\n" to a descriptor, `$file` opens `file` in the first
/// preopen, and `$pass` moves a few bytes from a descriptor to standard output.
fn module(code: &str) -> String {
    let imports = imports(
        "open/path_open/iiiiiIIii read/fd_read/iiii write/fd_write/iiii raise/proc_raise/i \
         accept/sock_accept/iii",
    );
    expand_constants(&format!(
        r#"(module {imports} (memory (export "memory") 1)
          (data #0 "\10\00\00\00\02\00\00\00") (data #16 "y\nfile")
          (func $ok (param i32) (if (local.get 0) (then (call $exit (local.get 0)))))
          (func $say (param i32) (call $ok (call $write (local.get 0) #0 #1 #8)))
          (func $file (param $create i32) (result i32)
            (call $ok (call $open #3 #1 #18 #4 (local.get $create)
              (select (i64.const 64) (i64.const 2) (local.get $create)) (i64.const 0) #0 #8))
            (i32.load #8))
          (func $pass (param i32) (call $ok (call $read (local.get 0) #0 #1 #4)) (call $say #1))
          (func (export "_start") {code}))"#
    ))
}

const SPIN: &str = "(loop (br 0))";
const WAIT: &str = "(call $pass #0)";

fn run(scene: &Scene, options: &[&str], code: &str) -> Ran {
    scene
        .file("guest", module(code))
        .run(&[&["--backend", "hosted"], options, &["./guest"]].concat())
}

/// Returns once the guest has said that it runs. Its standard input stays open, and empty.
fn start(scene: &Scene, arguments: &[&str]) -> Child {
    let mut command = scene.command(&["run", "--backend", "hosted", "--timeout", "60s"]);
    let mut guest =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(guest.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "y\n");
    guest
}

fn status(mut guest: Child) -> Option<i32> {
    let _input = guest.stdin.take();
    guest.wait().unwrap().code()
}

#[test]
fn the_status_is_the_guests() {
    let scene = Scene::new();
    run(&scene, &[], "(call $say #1)").prints("y\n");
    run(&scene, &[], "(call $exit #263)").exits(7);
    run(&scene, &[], "(drop (call $raise #15)) unreachable").exits(143);
    run(&scene, &[], "unreachable").refuses(134, &["unreachable", "backtrace"]);
    scene.run(&["--backend", "hosted", "./absent"]).refuses(127, &["not found"]);
    scene.file("bad", "(module)").run(&["--backend", "hosted", "./bad"]).refuses(126, &["_start"]);
}

#[test]
fn what_needs_a_process_is_refused_with_the_backend_that_has_one() {
    let scene = Scene::new();
    scene.executable("script", "#!/bin/sh\n").file("component", "(component)");
    scene.file("forks", wali::module("getpid/0 fork/0", "", ""));
    scene.file(
        "threads",
        r#"(module (import "wasi" "thread-spawn" (func (param i32) (result i32))))"#,
    );
    for (program, flaw) in [
        ("true", "is not WebAssembly"),
        ("./script", "is not WebAssembly"),
        ("./component", "is a component"),
        ("./forks", "SYS_fork"),
        ("./threads", "starts threads"),
    ] {
        scene.run(&["--backend", "hosted", program]).refuses(126, &[flaw, "--backend linux"]);
    }
    let serve = ["serve", "--backend", "hosted", "--addr", "127.0.0.1:8080", "./component"];
    scene.clathra(&serve).refuses(125, &["cannot serve", "--backend linux"]);
}

#[test]
fn a_shared_memory_is_refused_and_atomic_instructions_are_not() {
    let scene = Scene::new();
    let start = r#"(func (export "_start") (drop (i32.atomic.load (i32.const 0))))"#;
    let with = |memory| scene.file("m", format!("(module {memory} {start})"));
    let hosted = ["--backend", "hosted", "./m"];
    for memory in [
        "(memory 1 1 shared)",
        "(memory 1) (memory 1 1 shared)",
        r#"(import "env" "memory" (memory 1 1 shared))"#,
    ] {
        with(memory).run(&hosted).refuses(126, &["shared memory", "--backend linux"]);
    }
    with("(memory 1 1 shared)").run(&["./m"]).prints("");
    with("(memory 1)").run(&hosted).prints("");
}

#[test]
fn a_closed_pipe_ends_the_guest() {
    let scene = Scene::new();
    scene.file("guest", module("(loop (call $say #1) (br 0))"));
    assert_eq!(status(start(&scene, &["./guest"])), Some(141));
}

#[test]
fn a_signal_ends_a_guest_that_computes_or_waits() {
    let scene = Scene::new();
    for (code, signal, expected) in [(SPIN, Signal::TERM, 143), (WAIT, Signal::USR1, 138)] {
        scene.file("guest", module(&format!("(call $say #1) {code}")));
        let guest = start(&scene, &["./guest"]);
        kill_process(Pid::from_child(&guest), signal).unwrap();
        assert_eq!(status(guest), Some(expected));
    }
}

#[test]
fn the_time_limit_ends_a_guest_that_computes_or_has_stopped() {
    for code in [SPIN, "(drop (call $raise #18))"] {
        run(&Scene::new(), &["--timeout", "300ms"], code).refuses(124, &["time limit of 300ms"]);
    }
}

#[test]
fn the_memory_limit_counts_what_is_touched() {
    let (scene, limits) = (Scene::new(), ["--memory", "128M", "--timeout", "60s"]);
    let grow = "(drop (memory.grow #4096))";
    run(&scene, &limits, &format!("{grow} (call $say #1)")).prints("y\n");
    let fill = format!("{grow} (memory.fill #64 #1 #0x10000000) {SPIN}");
    run(&scene, &limits, &fill).refuses(137, &["memory limit of 128M"]);
}

#[test]
fn calls_are_traced_explained_and_counted() {
    let scene = Scene::new();
    scene.file("file", "");
    let options = ["--ro", ".", "--trace", "--explain", "--stats", "stats.json"];
    let said = run(&scene, &options, "(drop (call $file #1))").exits(69).stderr;
    assert!(said.contains("= -1 EROFS") && said.contains("is read-only; allow it with"), "{said}");
    let stats: serde_json::Value = serde_json::from_slice(&scene.read("stats.json")).unwrap();
    let calls = said.lines().filter(|line| line.starts_with("[3] ") && !line.contains("exit"));
    assert_eq!((&stats["syscalls"], &stats["traps"]), (&calls.count().into(), &0.into()));
    assert!(stats["host_calls"].as_u64() > Some(0));
}

#[test]
fn a_listen_rule_gives_a_listener() {
    let scene = Scene::new();
    let serve = "(call $say #1) (call $ok (call $accept #4 #0 #32)) (call $say (i32.load #32))";
    scene.file("guest", module(serve));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let guest = start(&scene, &["--dir", ".", "--listen", &address, "./guest"]);
    let mut answer = String::new();
    TcpStream::connect(&address).unwrap().read_to_string(&mut answer).unwrap();
    assert_eq!((&*answer, status(guest)), ("y\n", Some(0)));
}

fn manifest(mount: &str) -> String {
    format!(
        r#"version = 1
        program = {{ path = "/app/guest", cwd = "/data" }}
        mount = [{{ kind = "trusted", path = "/app", host = "app" }}, {{ path = "/data", {mount} }}]"#
    )
}

#[test]
fn a_vault_is_saved_when_a_signal_ends_the_guest() {
    let scene = Scene::new();
    scene.file("app.toml", manifest(r#"kind = "encrypted", host = "vault", key = "file:key""#));
    scene.file("app/guest", module(&format!("(call $say (call $file #1)) (call $say #1) {SPIN}")));
    scene.clathra(&["keygen", "--storage", "key"]).prints("");
    fs::create_dir(scene.path("vault")).unwrap();
    let guest = start(&scene, &["-m", "app.toml"]);
    kill_process(Pid::from_child(&guest), Signal::TERM).unwrap();
    assert_eq!(status(guest), Some(143));
    scene.clathra(&["vault", "export", "--key", "key", "vault", "plain"]).prints("");
    assert_eq!(scene.read("plain/file"), b"y\n");
}

#[test]
fn a_trusted_file_or_program_that_has_changed_is_refused() {
    let scene = Scene::new();
    scene.file("app.toml", manifest(r#"kind = "trusted", host = "data""#)).file("data/file", "ok");
    scene.file("app/guest", module("(call $pass (call $file #0))"));
    scene.clathra(&["lock", "app.toml", "-o", "locked.toml"]).exits(0);
    let run = || scene.run(&["--backend", "hosted", "-m", "locked.toml"]);
    run().prints("ok");
    scene.file("data/file", "no");
    assert_eq!(run().exits(29).stdout, "");
    scene.file("app/guest", module("(call $pass (call $file #1))"));
    run().refuses(126, &["input/output error"]);
}

#[test]
fn the_cache_of_compiled_code_is_out_of_sight() {
    let scene = Scene::new();
    scene.file(".cache/clathra/file", "no");
    let options = ["--rw", ".::/home", "--cwd", "/home/.cache/clathra"];
    run(&scene, &options, "(call $pass (call $file #0))").exits(44);
}
