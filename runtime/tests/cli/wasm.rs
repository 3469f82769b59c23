//! Wasm guests as processes: what is said of bad modules, and how they meet ELF programs.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::scene::{Ran, Scene};

/// Writes "y\n" for ever.
const YES: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\02\00\00\00")
  (data (i32.const 16) "y\n")
  (func (export "_start")
    (loop $again
      (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
      (br $again))))"#;

#[test]
fn a_module_that_cannot_run_is_126_with_its_flaw() {
    let scene = Scene::new();
    let modules: [(&[u8], &str); 4] = [
        (b"\0asm\x01\0\0\0\x07\xff", "not a valid WebAssembly module"),
        (br#"(module (func (export "_start") i32.add))"#, "not a valid WebAssembly module"),
        (br#"(module (import "x" "y" (func)) (func (export "_start")))"#, r#"imports "x" "y""#),
        (b"(module)", "_start"),
    ];
    for (module, flaw) in modules {
        scene.file("module", module).run(&["./module"]).refuses(126, &[flaw]);
    }
}

/// What each reader of wasm makes of the file `m`.
fn readers(scene: &Scene) -> [Ran; 4] {
    [
        scene.run(&["./m"]),
        scene.run(&["--backend", "hosted", "./m"]),
        scene.shell(&["--ro", "."], "./m"),
        scene.clathra(&["inspect", "./m"]),
    ]
}

#[test]
fn text_may_start_with_a_byte_order_mark() {
    let scene = Scene::new();
    scene.executable("m", "\u{feff};; saved on Windows\r\n(module (func (export \"_start\")))\r\n");
    for ran in readers(&scene) {
        ran.output();
    }
}

#[test]
fn an_error_in_text_has_its_place_and_a_short_excerpt() {
    let scene = Scene::new();
    let long = format!("(module\n  (;é;) (fun {})", "(nop) ".repeat(500_000));
    let texts: [(&[u8], &str); 2] =
        [(long.as_bytes(), "m:2:10: \"fun (nop) "), (b"(module)\n;; caf\xe9", "m:2:7")];
    for (text, place) in texts {
        for Ran { status, stderr, .. } in readers(scene.executable("m", text)) {
            assert!(
                status >= Some(125) && stderr.len() < 400 && stderr.contains(place),
                "{stderr}"
            );
        }
    }
}

#[test]
fn no_error_grows_with_a_name() {
    let (scene, name) = (Scene::new(), "n".repeat(90_000));
    let start = r#"(func (export "_start"))"#;
    for text in [
        format!(r#"(module (import "{name}" "{name}" (func)) {start})"#),
        format!(r#"(module (import "wali" "{name}" (global i32)) {start})"#),
        format!(r#"(module (func (export "{name}") (export "{name}")))"#),
        format!(r#"(module (func (call ${name})))"#),
        format!(r#"(module ${name} (func ${name} (export "_start") unreachable))"#),
        format!(
            r#"(module (func (@name "{}") (export "_start") unreachable))"#,
            r"\n".repeat(9000)
        ),
        format!(r#"(component (import "{name}_" (func)))"#),
    ] {
        let [run, hosted, ..] = readers(scene.executable("m", &text));
        for Ran { status, stderr, .. } in [run, hosted] {
            assert!(status >= Some(126) && stderr.len() < 2000, "{text:.50}: {stderr:.500}");
        }
    }
}

#[test]
fn no_error_grows_with_a_manifest() {
    let (scene, long) = (Scene::new(), "n".repeat(900_000));
    let lines = "\n".repeat(900_000);
    for text in [
        format!("version = 1\n{long} = 1"),
        format!("version = 1 {long}"),
        format!("version = '{}'", "\u{200b}".repeat(300_000)),
        format!("version = \"\"\"{lines}\"\"\""),
        format!("version = 1\nprogram = {{ args = ['{long}'], path = 7 }}"),
        format!("version = 1\nprogram.path = '{long}'"),
        format!("version = 1\nprogram.path = 'sh'\nlimits.time = '{long}'"),
    ] {
        let Ran { status, stderr, .. } = scene.file("m.toml", &text).run(&["-m", "m.toml"]);
        assert!(status >= Some(125) && stderr.len() < 3000, "{text:.50}: {stderr:.500}");
    }
}

#[test]
fn too_large_a_file_is_refused_unread() {
    let scene = Scene::new();
    scene.executable("m", b"\0asm\x01\0\0\0");
    File::options().write(true).open(scene.path("m")).unwrap().set_len(60 << 30).unwrap();
    let [run, hosted, in_shell, _] = readers(&scene);
    for ran in [run, hosted, in_shell] {
        ran.refuses(126, &["larger than 1 GiB"]);
    }
}

#[test]
fn a_closed_pipe_ends_a_wasm_guest() {
    let scene = Scene::new();
    scene.executable("yes", YES);
    let script = "./yes | head -n2; echo ${PIPESTATUS[0]}";
    scene.run(&["--ro", ".", "bash", "-c", script]).prints("y\ny\n141\n");
}

#[test]
fn a_standard_stream_can_be_moved_aside_and_back() {
    let module = r#"(module
      (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "fd_renumber" (func $move (param i32 i32) (result i32)))
      (memory (export "memory") 1)
      (data (i32.const 0) "\10\00\00\00\02\00\00\00")
      (data (i32.const 16) "y\n")
      (func (export "_start")
        (if (call $move (i32.const 1) (i32.const 3)) (then unreachable))
        (if (call $move (i32.const 3) (i32.const 1)) (then unreachable))
        (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;
    Scene::new().file("module", module).run(&["./module"]).prints("y\n");
}

#[test]
fn a_changed_module_is_not_taken_from_the_cache() {
    let scene = Scene::new();
    for letter in ["y", "n", "y"] {
        scene.executable("yes", YES.replace(r"y\n", &format!(r"{letter}\n")));
        scene.shell(&["--ro", "."], "./yes | head -n1").prints(&format!("{letter}\n"));
    }
}

/// Writes "y\n" to standard output, and then to one client of descriptor 4.
const GREETER: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "sock_accept" (func $accept (param i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\02\00\00\00")
  (data (i32.const 16) "y\n")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    (if (call $accept (i32.const 4) (i32.const 0) (i32.const 32)) (then unreachable))
    (drop (call $write (i32.load (i32.const 32)) (i32.const 0) (i32.const 1) (i32.const 8)))))"#;

#[test]
fn a_listen_rule_gives_a_wasi_guest_a_listener_after_its_preopens() {
    let scene = Scene::new();
    scene.file("greeter", GREETER);
    for host in ["127.0.0.1", "::1"] {
        let address = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string();
        let arguments =
            ["run", "--timeout", "60s", "--dir", ".", "--listen", &address, "./greeter"];
        let mut guest = scene.command(&arguments).stdout(Stdio::piped()).spawn().unwrap();
        let mut text = String::new();
        BufReader::new(guest.stdout.take().unwrap()).read_line(&mut text).unwrap();
        assert_eq!(text, "y\n");
        TcpStream::connect(&address).unwrap().read_to_string(&mut text).unwrap();
        assert_eq!(text, "y\ny\n");
        assert!(guest.wait().unwrap().success());
    }
}

#[test]
fn a_listener_whose_port_is_taken_is_126() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let ran = Scene::new().file("greeter", GREETER).run(&["--listen", &address, "./greeter"]);
    ran.refuses(126, &["cannot listen on", &address]);
}

#[test]
fn preview_0_has_its_own_numbers_for_whence() {
    // It seeks to the end, which is 1 there and 2 in preview 1.
    let module = r#"(module
      (import "wasi_unstable" "fd_seek" (func $seek (param i32 i64 i32 i32) (result i32)))
      (import "wasi_unstable" "proc_exit" (func $exit (param i32)))
      (memory (export "memory") 1)
      (func (export "_start")
        (drop (call $seek (i32.const 0) (i64.const -2) (i32.const 1) (i32.const 8)))
        (call $exit (i32.load (i32.const 8)))))"#;
    let scene = Scene::new();
    scene
        .executable("m", module)
        .shell(&["--ro", "."], "echo lattice >/tmp/f; ./m </tmp/f")
        .exits(6);
}

#[test]
fn the_stack_follows_its_limit() {
    let module = r#"(module
      (func $down (param i32) (result i32)
        (if (result i32) (local.get 0)
          (then (i32.add (call $down (i32.sub (local.get 0) (i32.const 1))) (i32.const 1)))
          (else (i32.const 0))))
      (func (export "_start") (drop (call $down (i32.const 1000000)))))"#;
    let scene = Scene::new();
    scene.executable("m", module);
    for backend in ["linux", "hosted"] {
        let manifest =
            |stack| format!("version = 1\nprogram = {{ path = '/m', stack = '{stack}' }}");
        let run = ["--backend", backend, "--ro", "m::/m", "-m", "m.toml"];
        scene.file("m.toml", manifest("128M")).run(&run).prints("");
        let ran = scene.file("m.toml", manifest("1M")).run(&run).exits(134);
        assert!(ran.stderr.contains("call stack exhausted"), "{}", ran.stderr);
    }
}
