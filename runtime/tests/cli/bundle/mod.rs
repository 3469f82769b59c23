//! Bundles: what `pack` puts in one, and how it runs.

mod consent;
mod damage;
mod forgery;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;
use std::time::SystemTime;

use crate::scene::{Ran, Scene};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/bundle-1");

/// A shell that takes its script from the command line, and has `rest` after its table.
fn shell(rest: &str) -> String {
    format!("version = 1\n[program]\npath = \"sh\"\nargs = [\"-c\"]\n{rest}\n")
}

fn mount(kind: &str, path: &str, host: &str) -> String {
    format!("[[mount]]\nkind = {kind:?}\npath = {path:?}\nhost = {host:?}\n")
}

/// A manifest with no system view, for the module `/app/guest`.
fn wasm_manifest() -> String {
    let program = "version = 1\nsystem = false\n[program]\npath = \"/app/guest\"\n";
    format!("{program}{}", mount("ro", "/app", "app"))
}

/// A module that prints `letter`.
fn module(letter: char) -> String {
    format!(
        r#"(module
          (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
          (memory (export "memory") 1)
          (data (i32.const 0) "\10\00\00\00\01\00\00\00") (data (i32.const 16) "{letter}")
          (func (export "_start")
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))))"#
    )
}

impl Scene {
    fn try_to_pack(&self, manifest: &str, options: &[&str]) -> Ran {
        self.file("app.toml", manifest);
        self.clathra(&[&["pack", "app.toml", "-o", "app.pack"], options].concat())
    }

    /// Makes `app.pack`.
    #[track_caller]
    fn pack(&self, manifest: &str) -> &Self {
        self.try_to_pack(manifest, &[]).prints("");
        self
    }

    /// Runs a bundle of the [`shell`].
    fn run_bundle(&self, options: &[&str], script: &str) -> Ran {
        self.run(&[options, &["app.pack", script]].concat())
    }
}

#[test]
fn a_bundle_has_its_mounts_and_only_what_it_needs_of_the_system() {
    let scene = Scene::new();
    scene.file("data/deep/note", "hello\n").file("data/empty", "").link("data/link", "deep/note");
    scene.file("single", "alone\n");
    let mounts = mount("ro", "/data", "data") + &mount("trusted", "/tmp/single", "single");
    scene.pack(&shell(&format!("{mounts}[pack]\ninclude = [\"/usr/bin/cat\"]")));
    fs::remove_dir_all(scene.path("data")).unwrap();
    fs::remove_file(scene.path("single")).unwrap();

    let script = "cat /data/link /data/empty /tmp/single; echo /data/*; test ! -e /usr/bin/ls";
    scene.run_bundle(&[], script).prints("hello\nalone\n/data/deep /data/empty /data/link\n");
    scene.run(&["-m", "app.pack", "--", "echo $0", "word"]).prints("word\n");
    assert!(scene.run_bundle(&[], "echo >/data/new").exits(2).stderr.contains("Read-only"));
}

#[test]
fn lists_and_outlines_are_packed_as_they_are_shown() {
    let scene = Scene::new();
    scene.file("data/b", "hush").file("data/a", "").file("flag", "hush");
    let link = "[[mount]]\nkind = \"link\"\npath = \"/way\"\ntarget = \"data\"";
    scene.pack(&shell(&(mount("list", "/data", "data") + &mount("stat", "/flag", "flag") + link)));
    fs::remove_dir_all(scene.path("data")).unwrap();
    fs::remove_file(scene.path("flag")).unwrap();
    scene.run_bundle(&[], "echo /way/*; test -s /flag").prints("/way/a /way/b\n");
    assert!(!scene.read("app.pack").windows(4).any(|bytes| bytes == b"hush"));
}

#[test]
fn a_link_in_a_bundle_leads_only_into_the_guests_view() {
    let scene = Scene::new();
    scene
        .file("secret", "hush")
        .link("data/up", "../secret")
        .link("data/far", &scene.path("secret"));
    scene.pack(&shell(&mount("ro", "/data", "data")));
    scene
        .run_bundle(&[], "for it in /data/*; do test -L $it -a ! -e $it || exit 1; done")
        .prints("");
    assert!(!scene.read("app.pack").windows(4).any(|bytes| bytes == b"hush"));
}

#[test]
fn packing_again_elsewhere_gives_the_same_bytes() {
    let [one, other] = [SystemTime::UNIX_EPOCH, SystemTime::now()].map(|time| {
        let scene = Scene::new();
        scene.executable("app/guest", module('a'));
        File::open(scene.path("app/guest")).unwrap().set_modified(time).unwrap();
        scene.pack(&shell(&mount("ro", "/app", "app"))).read("app.pack")
    });
    assert!(one == other);
}

#[test]
fn installed_software_keeps_its_times() {
    let scene = Scene::new();
    scene
        .file("own", "")
        .pack(&shell(&(mount("ro", "/own", "own") + "[pack]\ninclude = [\"/usr/bin/stat\"]")));
    let time = fs::metadata("/usr/bin/stat").unwrap().modified().unwrap();
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
    scene.run_bundle(&[], "stat -c %Y /usr/bin/stat /own").prints(&format!("{seconds}\n1\n"));
}

#[test]
fn a_bundle_holds_neither_itself_nor_what_another_mount_covers() {
    let scene = Scene::new();
    scene.file("state/log", "hush");
    let manifest = shell(&(mount("ro", "/app", ".") + &mount("rw", "/app/state", "state")));
    let first = scene.pack(&manifest).read("app.pack");
    assert!(scene.pack(&manifest).read("app.pack") == first);
    assert!(!first.windows(4).any(|bytes| bytes == b"hush"));
    let listing = "/app/app.toml /app/state /app/state/log\n";
    scene.run_bundle(&["--accept-policy"], "echo /app/* /app/state/*").prints(listing);
}

#[test]
fn a_locked_mount_is_packed_only_as_it_was_locked() {
    let scene = Scene::new();
    scene.file("data/note", "first").file("plain.toml", shell(&mount("trusted", "/data", "data")));
    scene.clathra(&["lock", "plain.toml", "-o", "app.toml"]).prints("");
    let locked = String::from_utf8(scene.read("app.toml")).unwrap();
    scene.file("data/later", "").pack(&locked);
    scene.run_bundle(&[], "echo /data/*").prints("/data/note\n");
    scene.file("data/note", "other").try_to_pack(&locked, &[]).refuses(125, &["note", "changed"]);
}

#[test]
fn a_failure_leaves_the_old_bundle_and_nothing_else() {
    let scene = Scene::new();
    let manifest = shell(&mount("ro", "/data", "data"));
    let old = scene.file("data/note", "").pack(&manifest).read("app.pack");
    scene.clathra(&["keygen", "--storage", "data/copy.key"]).prints("");
    scene.try_to_pack(&manifest, &[]).refuses(125, &["copy.key", "no bundle holds one"]);
    assert!(scene.read("app.pack") == old);
    assert_eq!(fs::read_dir(scene.path("")).unwrap().count(), 3);
}

#[test]
fn what_cannot_be_packed_is_refused() {
    let scene = Scene::new();
    scene.file("app/guest", module('a'));
    let loose = wasm_manifest().replace("\"ro\"", "\"rw\"");
    scene.try_to_pack(&loose, &[]).refuses(125, &["/app/guest", "app.toml:4"]);
    scene.try_to_pack(&shell("[pack]\ninclude = [\"/none\"]"), &[]).refuses(125, &["/none"]);
    scene.try_to_pack(&shell("[pack]\nleave = [\"/none\"]"), &[]).refuses(125, &["to leave"]);
    scene.try_to_pack(&shell(&mount("ro", "/x", "none")), &[]).refuses(125, &["does not exist"]);
    scene.try_to_pack(&shell(&mount("ro", "/x", "/dev/null")), &[]).refuses(125, &["not a file"]);
    scene
        .file("app.toml", shell(""))
        .clathra(&["pack", "app.toml", "-o", "app.toml"])
        .refuses(125, &["would replace"]);
}

#[test]
fn a_bundle_in_the_callers_directory_does_not_stand_in_for_a_command() {
    let scene = Scene::new();
    scene.pack(&shell(""));
    fs::rename(scene.path("app.pack"), scene.path("echo")).unwrap();
    scene.run(&["echo", "exit 7"]).prints("exit 7\n");
    scene.run(&["./echo", "exit 7"]).exits(7);
}

#[test]
fn a_change_while_it_runs_is_an_input_error() {
    let scene = Scene::new();
    scene.file("note", "the text as it was\n").pack(&shell(&mount("ro", "/note", "note")));
    let script = "echo ready; read go; read text </note || echo unread; echo $text";
    let mut command = scene.command(&["run", "app.pack", script]);
    let mut guest = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(guest.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");

    let at = scene.read("app.pack").windows(6).position(|bytes| bytes == b"it was").unwrap();
    let bundle = File::options().write(true).open(scene.path("app.pack")).unwrap();
    bundle.write_all_at(b"I want", at as u64).unwrap();
    guest.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["unread", ""]);
    guest.wait().unwrap();
}

#[test]
fn a_wasm_bundle_runs_on_every_backend_and_leaves_nothing_in_the_cache() {
    let scene = Scene::new();
    scene.file("app/guest", module('a')).pack(&wasm_manifest());
    assert!(scene.clathra(&["check", "app.pack"]).output().contains("compiled   1 module\n"));
    scene.run(&["app.pack"]).prints("a");
    scene.run(&["--backend", "hosted", "app.pack"]).prints("a");
    #[cfg(feature = "sgx")]
    assert_eq!(scene.run(&["--backend", "sgx-sim", "app.pack"]).exits(0).stdout, "a");
    assert_eq!(fs::read_dir(scene.path(".cache/clathra")).map_or(0, Iterator::count), 0);

    scene.try_to_pack(&wasm_manifest(), &["--no-precompile"]).prints("");
    assert!(scene.clathra(&["check", "app.pack"]).output().contains("compiled   none\n"));
    scene.run(&["app.pack"]).prints("a");
}

#[test]
fn no_home_and_no_writable_cache_change_nothing() {
    let scene = Scene::new();
    scene.file("app/guest", module('a')).file("app.toml", wasm_manifest()).file("file", "");
    for cache in [None, Some(scene.path("file")), Some("/proc".into())] {
        let clathra = |arguments: &[&str]| {
            let mut command = scene.command(arguments);
            Ran::from(command.env_clear().envs(cache.iter().map(|it| ("XDG_CACHE_HOME", it))))
        };
        clathra(&["pack", "app.toml", "-o", "app.pack"]).prints("");
        clathra(&["run", "app.pack"]).prints("a");
        clathra(&["run", "app/guest"]).prints("a");
    }
}

/// Never make this fixture again: it stands for the bundles that users have stored.
#[test]
fn a_bundle_of_version_1_still_runs() {
    let scene = Scene::new();
    let [bundle, key] = ["app.pack", "key.pub"].map(|name| format!("{FIXTURE}/{name}"));
    scene.run(&[&bundle]).refuses(125, &["variable LANG"]);
    scene.run(&["--trust", &key, &bundle]).prints("Hello from WebAssembly!\n");
    let said = scene.clathra(&["check", &bundle]).output();
    let expected = fs::read_to_string(Path::new(FIXTURE).join("checked")).unwrap();
    // A later release has no use for this one's code.
    let lasting = said.lines().filter(|line| !line.starts_with("compiled"));
    assert_eq!(lasting.collect::<Vec<_>>(), expected.lines().collect::<Vec<_>>());
}
