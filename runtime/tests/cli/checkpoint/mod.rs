//! `checkpoint` and `restore`: what an image keeps.

mod copies;
mod files;
mod forgery;
mod refusals;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, process};

use crate::scene::{Ran, Scene};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/checkpoint");
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-1/image");
const FIXTURE_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/checkpoint-2/image");

/// A sandbox with a name, which has said "ready" and is reading its input.
pub struct Named<'a> {
    scene: &'a Scene,
    pub name: String,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl<'a> Named<'a> {
    pub fn start(scene: &'a Scene, command: &str, arguments: &[&str]) -> Self {
        Self::start_with(scene, command, arguments, Stdio::piped())
    }

    fn start_with(scene: &'a Scene, command: &str, arguments: &[&str], input: Stdio) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let mut command = scene.command(&[command, "--name", &name]);
        command.args(arguments).stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { scene, name, child, output }
    }

    pub fn run(scene: &'a Scene, arguments: &[&str]) -> Self {
        let mut named = Self::start(scene, "run", arguments);
        named.expect("ready\n");
        named
    }

    pub fn shell(scene: &'a Scene, options: &[&str], script: &str) -> Self {
        Self::run(scene, &[options, &["bash", "-c", script]].concat())
    }

    #[track_caller]
    fn expect(&mut self, expected: &str) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        if line.is_empty() {
            self.child.stderr.take().unwrap().read_to_string(&mut line).unwrap();
        }
        assert_eq!(line, expected);
    }

    pub fn checkpoint(&self, options: &[&str]) -> Ran {
        self.scene.clathra(&[&["checkpoint", &self.name], options].concat())
    }

    /// Ends it in the file `image`.
    #[track_caller]
    fn save(self) {
        self.checkpoint(&["-o", "image"]).prints("");
        let ran = self.finish().exits(137);
        assert_eq!(ran.stdout, "");
        assert!(ran.stderr.contains("saved in a checkpoint") && !ran.stderr.contains("error"));
    }

    /// Ends its input, and takes the rest of its output.
    pub fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        let [mut stdout, mut stderr] = Default::default();
        self.output.read_to_string(&mut stdout).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        Ran { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Named<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn restore(scene: &Scene) -> Ran {
    scene.clathra(&["restore", "--accept-policy", "image"])
}

fn restore_copy(scene: &Scene) -> Ran {
    scene.clathra(&["restore", "--accept-policy", "--copy", "image"])
}

/// Its `app.toml` runs bash, with a vault at `/data`.
fn vault_scene() -> Scene {
    let scene = Scene::new();
    let manifest = "version = 1\n[program]\npath = '/bin/bash'\n[[mount]]\nkind = 'encrypted'\n\
                    path = '/data'\nhost = 'vault'\nkey = 'file:key'\n";
    fs::create_dir(scene.file("app.toml", manifest).path("vault")).unwrap();
    scene.clathra(&["keygen", "--storage", "key"]).exits(0);
    scene
}

fn scene_with_state() -> Scene {
    let scene = Scene::new();
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-s", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector"]);
    compiler.arg(format!("{HERE}/state.c")).args(["-o", &scene.path("state")]);
    Ran::from(&mut compiler).prints("");
    scene
}

#[test]
fn every_kind_of_state_is_kept_each_time_that_an_image_is_restored() {
    let scene = scene_with_state();
    let mut natively = Command::new(scene.path("state"));
    Ran::from(natively.arg(scene.path("")).stdin(Stdio::null())).prints("ready\nwhole\n");
    Named::run(&scene, &["./state", "/tmp"]).save();
    assert!(scene.read("image").len() < 376_000);
    restore(&scene).prints("whole\n");
    restore_copy(&scene).prints("whole\n");
}

#[test]
fn a_sandbox_that_is_left_running_notices_nothing() {
    let scene = scene_with_state();
    let named = Named::run(&scene, &["./state", "/tmp"]);
    for _ in 0..3 {
        named.checkpoint(&["--leave-running", "-o", "image"]).prints("");
        restore_copy(&scene).prints("whole\n");
    }
    named.finish().prints("whole\n");
}

#[test]
fn a_restored_sandbox_can_be_saved_again() {
    let scene = scene_with_state();
    Named::run(&scene, &["./state", "/tmp"]).save();
    for _ in 0..2 {
        let named = Named::start(&scene, "restore", &["--accept-policy", "image"]);
        // Its name comes a moment after its start.
        while named.checkpoint(&["-o", "image"]).status != Some(0) {}
        named.finish().exits(137);
    }
    restore(&scene).prints("whole\n");
}

#[test]
fn the_first_version_of_the_format_is_still_restored() {
    Scene::new().clathra(&["restore", FIXTURE]).prints("whole\n");
}

/// Its guest has read a line of standard input and one of `/data/in`, and prints the rest of each.
#[test]
fn the_second_version_of_the_format_is_still_restored_and_its_files_compared() {
    let scene = Scene::new();
    let restore_with = |input, file| {
        scene.file("input", input).file("data/in", file);
        let mut command = scene.command(&["restore", "--ro", "data::/data", FIXTURE_2]);
        Ran::from(command.stdin(fs::File::open(scene.path("input")).unwrap()))
    };
    restore_with("1\n3\n", "a\nb\n").refuses(125, &["standard input", "2 of 4 bytes"]);
    restore_with("1\n2\n", "a\nc\n").refuses(125, &["\"/data/in\" has changed"]);
    restore_with("1\n2\n", "a\nb\nc\n").prints("2\nb\nc\n");
}

#[test]
fn a_busy_pipeline_loses_and_repeats_nothing() {
    let scene = Scene::new();
    let script =
        "echo ready; for i in $(seq 1000); do /bin/echo $i; done | cat | cat >>log; echo over";
    let mut named = Named::shell(&scene, &["--rw", "."], script);
    let mut moves = 0;
    let last = loop {
        if named.checkpoint(&["-o", "image"]).status == Some(0) {
            named.finish().exits(137);
            named = Named::start(&scene, "restore", &["--accept-policy", "image"]);
            moves += 1;
        } else if named.child.try_wait().unwrap().is_some() {
            break named.finish();
        }
        if moves == 10 {
            break named.finish();
        }
    };
    last.exits(0);
    let expected: String = (1..=1000).map(|number| format!("{number}\n")).collect();
    assert_eq!((String::from_utf8(scene.read("log")).unwrap(), moves > 0), (expected, true));
}

#[test]
fn an_image_is_streamed_from_one_command_to_the_next() {
    let scene = Scene::new();
    let named = Named::shell(&scene, &[], "echo kept >/tmp/note; echo ready; read; cat /tmp/note");
    let mut sender = scene.command(&["checkpoint", &named.name, "-o", "-"]);
    let mut sender = sender.stdout(Stdio::piped()).spawn().unwrap();
    let mut receiver = scene.command(&["restore", "--accept-policy", "--name", &named.name, "-"]);
    Ran::from(receiver.stdin(sender.stdout.take().unwrap())).prints("kept\n");
    assert!(sender.wait().unwrap().success());
}

const COUNTER: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\10\00\00\00\06\00\00\00") (data (i32.const 16) "ready\n")
  (func (export "_start") (local $kept i32)
    (local.set $kept (memory.grow (i32.const 2)))
    (i32.store8 (i32.const 100000) (i32.const 47))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (i32.store8 (i32.const 16) (i32.add (local.get $kept) (i32.load8_u (i32.const 100000))))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    (drop (i32.load (i32.const 200000)))))"#;

#[test]
fn a_wasm_guest_goes_on_without_the_cache_and_still_traps() {
    let scene = Scene::new();
    scene.file("counter.wat", COUNTER);
    Named::run(&scene, &["counter.wat"]).save();
    fs::remove_dir_all(scene.path(".cache")).unwrap();
    let ran = restore(&scene).exits(134);
    assert_eq!(ran.stdout, "0eady\n");
    assert!(ran.stderr.contains("out of bounds"), "{}", ran.stderr);
}

#[test]
fn a_listener_is_bound_again_and_a_connection_reads_as_reset() {
    let scene = Scene::new();
    scene.compile("server", include_str!("server.c"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (rule, port) = (address.to_string(), address.port().to_string());
    let mut named = Named::run(&scene, &["--listen", &rule, "./server", &port]);
    let mut old = TcpStream::connect(address).unwrap();
    named.expect("accepted\n");
    named.save();
    assert_eq!(old.read(&mut [0]).unwrap_or(0), 0);

    let taken = TcpListener::bind(address).unwrap();
    restore(&scene).refuses(125, &[&format!("cannot listen on {address}: address already in use")]);
    drop(taken);
    let mut named = Named::start(&scene, "restore", &["--accept-policy", "image"]);
    named.expect("Connection reset by peer\n");
    TcpStream::connect(address).unwrap().write_all(b"again\n").unwrap();
    named.finish().prints("again\n");
}

#[test]
fn host_files_are_opened_again_and_one_that_was_deleted_is_carried() {
    let scene = Scene::new();
    scene.file("data/lines", "1\n2\n").file("data/doomed", "deleted\n");
    let script = "cd /data; exec 3<lines 4<doomed 5>>log; rm doomed; read <&3; echo a >&5
        echo ready; read; cat - <&3; cat <&4; echo b >&5; cat log";
    Named::shell(&scene, &["--rw", "data::/data"], script).save();
    fs::rename(scene.path("data"), scene.path("moved")).unwrap();
    restore(&scene).refuses(125, &["does not exist"]);
    let options = ["restore", "--accept-policy", "--rw", "moved::/data", "image"];
    scene.clathra(&options).prints("2\ndeleted\na\nb\n");
}

#[test]
fn a_vault_is_opened_again_and_its_key_is_not_in_the_image() {
    let scene = vault_scene();
    let script =
        "exec 3>/data/diary; echo one >&3; echo ready; read; echo two >&3; cat /data/diary";
    Named::run(&scene, &["-m", "app.toml", "--", "-c", script]).save();
    let (image, text) = (scene.read("image"), scene.read("key"));
    let key = hex::decode(text.trim_ascii().last_chunk::<64>().unwrap()).unwrap();
    for secret in [&key[..], text.trim_ascii()] {
        assert!(!image.windows(secret.len()).any(|window| window == secret));
    }
    restore(&scene).prints("one\ntwo\n");
}

#[test]
fn a_sandbox_that_came_from_a_bundle_needs_that_bundle() {
    let scene = Scene::new();
    let manifest = "version = 1\n[program]\npath = '/bin/bash'\nargs = ['/app/script']\n\
                    [[mount]]\nkind = 'ro'\npath = '/app'\nhost = 'app'\n";
    scene.file("app.toml", manifest).file("app/script", "echo ready; read\necho packed\n");
    scene.clathra(&["pack", "app.toml", "-o", "app.pack"]).exits(0);
    Named::run(&scene, &["./app.pack"]).save();
    scene.clathra(&["restore", "image"]).refuses(125, &["the bundle", "app.pack"]);
    restore(&scene).prints("packed\n");
    scene.file("app/script", "").clathra(&["pack", "app.toml", "-o", "app.pack"]).exits(0);
    restore(&scene).refuses(125, &["app.pack", "has changed"]);
}
