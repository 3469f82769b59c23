//! Wasm guests that import WALI or wasi-threads.

mod casts;
mod jumps;
mod memory;
mod processes;
mod signals;
mod threads;

use crate::scene::{Ran, Scene};

/// A module that runs `start`. It imports `calls`, each given as `name/arguments`, and has `rest`
/// among its definitions. `$is` traps unless its two arguments are equal.
pub fn module(calls: &str, rest: &str, start: &str) -> String {
    let import = |call: &str| {
        let (name, count) = call.split_once('/').unwrap();
        let from = if name.starts_with("fd_") { "wasi_snapshot_preview1" } else { "wali" };
        let prefix = if name.starts_with("__") || from != "wali" { "" } else { "SYS_" };
        let types = " i32".repeat(count.parse().unwrap());
        format!(r#"(import "{from}" "{prefix}{name}" (func ${name} (param{types}) (result i32)))"#)
    };
    let imports: String = calls.split_whitespace().map(import).collect();
    let text = format!(
        r#"(module {imports} (memory (export "memory") 1 64 shared) {rest}
          (func $is (param i32 i32) (if (i32.ne (local.get 0) (local.get 1)) (then unreachable)))
          (func (export "_start") (local $x i32) (local $y i32) {start}))"#
    );
    expand_constants(&text)
}

/// Writes out each `#N` as `(i32.const N)`.
pub fn expand_constants(text: &str) -> String {
    let mut parts = text.split('#');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| {
        let (number, rest) = part.split_at(part.find([' ', ')', '\n']).unwrap());
        format!("{text}(i32.const {number}){rest}")
    })
}

fn run(calls: &str, rest: &str, start: &str) -> Ran {
    Scene::new().file("guest", module(calls, rest, start)).run(&["--timeout", "60s", "./guest"])
}
