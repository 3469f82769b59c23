//! A domain's directories and descriptors.

use std::fs;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;

/// WASI's numbers for errors.
const ACCES: i32 = 2;
const BADF: i32 = 8;
const MFILE: i32 = 33;
const NOENT: i32 = 44;
const NOSYS: i32 = 52;
const PERM: i32 = 63;
const ROFS: i32 = 69;

/// Each starts at a multiple of 32 in both the program's memory and the domain's.
const TEXTS: [&str; 14] = [
    "",
    "d",
    "note",
    "new",
    "../two/note",
    "out",
    "fifo",
    "/data/one",
    "/data/two",
    "/data/one/../two",
    "/data/one/across",
    "/app",
    "one",
    "..",
];

/// The address and the length of one of the [`TEXTS`].
fn text(text: &str) -> String {
    format!("#{} #{}", 32 * (1 + TEXTS.iter().position(|it| *it == text).unwrap()), text.len())
}

/// `open` gives a descriptor, and `first` a byte, or else an error, negated.
const DOMAIN: &str = r#"
  (func $or (param i32 i32) (result i32) (select (i32.sub #0 (local.get 0)) (local.get 1) (local.get 0)))
  (func (export "open") (param i32 i32 i32 i32) (result i32)
    (call $or (call $path_open (local.get 0) #1 (local.get 1) (local.get 2) (local.get 3)
      (select (i64.const 66) (i64.const 2) (local.get 3)) (i64.const 0) #0 #0) (i32.load #0)))
  (func $list (i32.store #8 #16) (i32.store #12 #1))
  (func (export "first") (param i32) (result i32)
    (call $list) (call $or (call $fd_read (local.get 0) #8 #1 #0) (i32.load8_u #16)))
  (func (export "put") (param i32) (result i32)
    (call $list) (i32.store8 #16 #33) (call $fd_write (local.get 0) #8 #1 #0))
  (func (export "variables") (result i32) (drop (call $environ_sizes_get #0 #4)) (i32.load #0))
  (func (export "crash") unreachable)
  (export "close" (func $fd_close)) (export "renumber" (func $fd_renumber))
  (export "prestat" (func $fd_prestat_get)) (export "raise" (func $proc_raise))
  (export "link" (func $path_link)) (export "rename" (func $path_rename))
  (export "unlink" (func $path_unlink_file)) (export "mkdir" (func $path_create_directory))
  (export "symlink" (func $path_symlink)) (export "touch" (func $fd_filestat_set_times))"#;

const IMPORTS: &str = "d.open/iiii:i d.first/i:i d.put/i:i d.variables/:i d.crash/: d.close/i:i \
    d.renumber/ii:i d.prestat/ii:i d.raise/i:i d.link/iiiiiii:i d.rename/iiiiii:i d.unlink/iii:i \
    d.mkdir/iii:i d.symlink/iiiii:i d.touch/illi:i";

/// The sandbox can write to all of `/data`.
fn scene(start: &str, keys: &str) -> Scene {
    let datum = |(index, text)| format!("(data #{} {text:?})", 32 * (index + 1));
    let data: String = TEXTS.iter().enumerate().map(datum).collect();
    let mount = "[[mount]]\nkind = \"rw\"\npath = \"/data\"\nhost = \"data\"";
    let scene = Scene::new();
    scene.file("data/one/note", "1").file("data/two/note", "2");
    scene.link("data/one/out", "../two/note").link("data/one/across", "../two");
    scene.file("app/d", module("", &format!("{data} {DOMAIN}")));
    let rest = format!("calls = [\"d\"]\n{mount}\n{}", domain("d", keys));
    scene.set_up(&program(IMPORTS, &data, start), &rest);
    scene
}

#[test]
fn by_default_a_domain_has_nothing_of_the_programs() {
    let start = format!(
        "(loop
          (call $is (call $first (local.get $x)) #-{BADF}) (call $is (call $put (local.get $x)) #{BADF})
          (call $is (call $prestat (local.get $x) #0) #{BADF})
          (call $is (call $open (local.get $x) {} #0) #-{BADF})
          (call $is (call $close (local.get $x)) #{BADF})
          (br_if 0 (i32.lt_u (local.tee $x (i32.add (local.get $x) #1)) #300)))
        (call $is (call $variables) #0) (call $is (call $raise #9) #{NOSYS})",
        text("note")
    );
    scene(&start, "").passes();
}

#[test]
fn a_domain_stays_beneath_its_directories() {
    let [note, up, out] = ["note", "../two/note", "out"].map(text);
    let start = format!(
        "(call $is (call $first (call $open #3 {note} #0)) #49)
        (call $is (call $open #3 {up} #0) #-{PERM}) (call $is (call $open #3 {out} #0) #-{PERM})
        (call $is (call $prestat #4 #0) #{BADF})"
    );
    scene(&start, "ro = [\"/data/one\"]").passes();
}

#[test]
fn a_read_only_directory_is_so_even_in_a_writable_mount() {
    let [note, new] = ["note", "new"].map(text);
    let start = format!(
        "(call $is (call $open #3 {note} #8) #-{ROFS}) (call $is (call $open #3 {new} #1) #-{ROFS})
        (call $is (call $unlink #3 {note}) #{ROFS}) (call $is (call $mkdir #3 {new}) #{ROFS})
        (call $is (call $symlink {note} #3 {new}) #{ROFS})
        (call $is (call $link #3 #0 {note} #4 {new}) #{ROFS})
        (call $is (call $rename #3 {note} #4 {new}) #{ROFS})
        (call $is (call $rename #4 {note} #3 {new}) #{ROFS})
        (local.set $x (call $open #3 {note} #0)) (call $is (call $put (local.get $x)) #{BADF})
        (call $is (call $touch (local.get $x) (i64.const 0) (i64.const 0) #8) #{ROFS})
        (call $is (call $put (call $open #4 {new} #9)) #0)
        (call $is (call $renumber #3 #4) #0) (call $is (call $unlink #4 {note}) #{ROFS})"
    );
    let scene = scene(&start, "ro = [\"/data/one\"]\nrw = [\"/data/two\"]");
    scene.passes();
    assert_eq!([scene.read("data/one/note"), scene.read("data/two/new")], [b"1", b"!"]);
    assert_eq!(fs::read_dir(scene.path("data/one")).unwrap().count(), 3);
}

#[test]
fn descriptors_are_limited_and_a_fault_closes_them() {
    let note = text("note");
    // The process itself would run out, were they not closed.
    let start = format!(
        "(loop
          (loop (br_if 0 (i32.lt_u (call $open #3 {note} #0) #127)))
          (call $is (call $open #3 {note} #0) #-{MFILE}) (call $is (call $first #127) #49)
          (call $crash) (call $is (call $first #127) #-{BADF})
          (br_if 0 (i32.lt_u (local.tee $x (i32.add (local.get $x) #1)) #5)))"
    );
    let scene = scene(&start, "ro = [\"/data/one\"]");
    scene.executable("app/main", scene.read("app/main"));
    let shell = "path = \"/bin/sh\"\nargs = [\"-c\", \"ulimit -n 400; /app/main\"]";
    let manifest = String::from_utf8(scene.read("app.toml")).unwrap();
    scene.file("app.toml", manifest.replace("path = \"/app/main\"", shell));
    scene.run_app(&[]).prints("");
}

#[test]
fn a_fifo_can_neither_hold_a_domain_nor_signal_the_program() {
    let fifo = text("fifo");
    let start = format!(
        "(drop (call $first (call $open #3 {fifo} #0))) (call $is (call $last_fault) #{DEADLINE})
        (call $is (call $open #3 {fifo} #8) #-{ACCES})"
    );
    let scene = scene(&start, "rw = [\"/data/one\"]\ndeadline = \"1s\"");
    mkfifoat(CWD, scene.path("data/one/fifo"), Mode::RWXU).unwrap();
    let _silent = fs::File::options().read(true).write(true).open(scene.path("data/one/fifo"));
    scene.passes();
}

#[test]
fn a_renewed_domain_sees_one_folder_even_after_a_fault() {
    let [d, note, up, one, two] = ["d", "note", "../two/note", "/data/one", "/data/two"].map(text);
    let [climbing, linked, outside, empty] =
        ["/data/one/../two", "/data/one/across", "/app", ""].map(text);
    let start = format!(
        "(call $is (call $open #3 {note} #0) #-{NOENT})
        (call $is (call $renew {d} {one}) #0) (call $is (call $first (call $open #3 {note} #0)) #49)
        (call $is (call $open #3 {up} #0) #-{PERM})
        (call $is (call $renew {d} {two}) #0) (call $is (call $first #4) #-{BADF})
        (call $crash) (call $is (call $first (call $open #3 {note} #0)) #50)
        (call $is (call $unlink #3 {note}) #{ROFS})
        (call $is (call $renew {d} {climbing}) #-{DENIED})
        (call $is (call $renew {d} {outside}) #-{DENIED})
        (call $is (call $renew {d} {empty}) #-{DENIED})
        (call $is (call $renew {note} {one}) #-{INVALID})
        (call $is (call $renew {d} {linked}) #0)
        (call $is (call $open #3 {note} #0) #0) (call $is (call $last_fault) #{START})
        (call $is (call $renew {d} #0 #0) #0) (call $is (call $open #3 {note} #0) #-{NOENT})"
    );
    scene(&start, "ro = [\"/data\"]").passes();
}

#[test]
fn a_domain_cannot_turn_its_directory_into_a_link_to_more() {
    let [one, new, up] = ["one", "new", ".."].map(text);
    let start = format!(
        "(call $is (call $rename #3 {one} #3 {new}) #0) (call $is (call $symlink {up} #3 {one}) #0)
        (call $crash) (call $is (call $prestat #4 #0) #0) (call $is (call $last_fault) #{START})"
    );
    scene(&start, "rw = [\"/data\", \"/data/one\"]").run_app(&[]).prints("");
}
