//! Domains, called from wasm and from C.

mod buffers;
mod faults;
mod files;
mod loading;
mod moving;
mod native;
mod network;
mod stored;

use crate::scene::{Ran, Scene};
use crate::wali::expand_constants;

const TRAP: i32 = 1;
const DEADLINE: i32 = 2;
const DENIED: i32 = 3;
const DEPTH: i32 = 4;
const START: i32 = 5;
const INVALID: i32 = 6;
const RANGE: i32 = 7;
const FULL: i32 = 8;

/// The imports that any module here may use, by their names.
const KNOWN: &str = "clathra.last_fault/:i clathra.buffer_new/iii:l clathra.buffer_narrow/liii:l \
    clathra.buffer_size/l:l clathra.buffer_read/liii:i clathra.buffer_write/liii:i \
    clathra.buffer_revoke/l:i clathra.revoke/iiii:i clathra.renew/iiii:i clathra.connect/ii:i \
    clathra.listen/ii:i p1.proc_exit/i: p1.proc_raise/i:i p1.fd_read/iiii:i p1.fd_write/iiii:i \
    p1.fd_close/i:i p1.fd_renumber/ii:i p1.path_open/iiiiillii:i p1.path_link/iiiiiii:i \
    p1.path_unlink_file/iii:i p1.path_create_directory/iii:i p1.path_rename/iiiiii:i \
    p1.path_symlink/iiiii:i p1.fd_filestat_set_times/illi:i p1.poll_oneoff/iiii:i \
    p1.sock_accept/iii:i p1.fd_prestat_get/ii:i p1.environ_sizes_get/ii:i";

/// A domain that divides, counts its calls, and misbehaves.
fn math() -> String {
    module(
        "",
        r#"(global $count (mut i32) #0)
        (func (export "divide") (param i32 i32) (result i32) (i32.div_u (local.get 0) (local.get 1)))
        (func (export "count") (result i32)
          (global.set $count (i32.add (global.get $count) #1)) (global.get $count))
        (func (export "mix") (param i32 i64 f32 f64) (result f64 f32 i64 i32)
          (local.get 3) (local.get 2) (local.get 1) (local.get 0))
        (func (export "hang") (loop (br 0)))
        (func (export "overrun") (i32.store #65536 #1))
        (func $recur (export "recur") (call $recur))
        (func (export "exit") (call $proc_exit #0))
        (tag $oops) (func (export "throw") (throw $oops))
        (func (export "grow") (param i32) (result i32) (memory.grow (local.get 0)))"#,
    )
}

/// A module with a page of memory and `body`. It has `imports`, each given as `domain.name/ii:i` and
/// called `$name`, and those of [`KNOWN`] that it uses. `#N` is an `i32`.
fn module(imports: &str, body: &str) -> String {
    let types = |letters: &str| -> String {
        let names = [('i', " i32"), ('l', " i64"), ('f', " f32"), ('d', " f64")];
        letters.chars().map(|it| names.iter().find(|name| name.0 == it).unwrap().1).collect()
    };
    let import = |import: &str| {
        let [from, name, params, results] = import.split(['.', '/', ':']).collect::<Vec<_>>()[..]
        else {
            panic!("{import}")
        };
        let from = if from == "p1" { "wasi_snapshot_preview1" } else { from };
        let signature = format!("(param{}) (result{})", types(params), types(results));
        (name.to_owned(), format!(r#"(import "{from}" "{name}" (func ${name} {signature}))"#))
    };
    let is_used =
        |name: &str| body.split([' ', ')', '\n']).any(|it| it.strip_prefix('$') == Some(name));
    let known = KNOWN.split_whitespace().map(import).filter(|(name, _)| is_used(name));
    let imports: String =
        imports.split_whitespace().map(import).chain(known).map(|it| it.1).collect();
    expand_constants(&format!(r#"(module {imports} (memory (export "memory") 1) {body})"#))
}

/// A program that runs `start`. Its status is the number of the first `$is` whose arguments differ.
fn program(imports: &str, rest: &str, start: &str) -> String {
    let body = format!(
        r#"{rest} (global $checks (mut i32) #0)
        (func $is (param i32 i32)
          (global.set $checks (i32.add (global.get $checks) #1))
          (if (i32.ne (local.get 0) (local.get 1)) (then (call $proc_exit (global.get $checks)))))
        (func (export "_start") (local $x i32) (local $a i64) (local $b i64) {start})"#
    );
    module(imports, &body)
}

/// The table of a domain whose module is `app/NAME`.
fn domain(name: &str, keys: &str) -> String {
    format!("[[domain]]\nname = {name:?}\nmodule = \"/app/{name}\"\n{keys}\n")
}

/// A manifest for the program `app/main`. `rest` starts in its `[program]` table.
fn manifest(rest: &str) -> String {
    let mount = "[[mount]]\nkind = \"ro\"\npath = \"/app\"\nhost = \"app\"";
    format!("version = 1\n{mount}\n[program]\npath = \"/app/main\"\n{rest}\n")
}

impl Scene {
    fn set_up(&self, main: &str, rest: &str) -> &Self {
        self.file("app/main", main).file("app.toml", manifest(rest))
    }

    fn run_app(&self, options: &[&str]) -> Ran {
        self.run(&[&["--timeout", "120s", "-m", "app.toml"], options].concat())
    }

    /// The program must pass its checks in a sandbox, and on a kernel in the command's own process.
    #[track_caller]
    fn passes(&self) {
        for backend in ["linux", "hosted"] {
            self.run_app(&["--backend", backend]).prints("");
        }
    }
}
