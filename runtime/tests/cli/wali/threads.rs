//! Threads, by WALI's call and by wasi-threads.

use super::{expand_constants, run};
use crate::scene::{Ran, Scene};

/// Runs `body` in a second thread, and `start` in the first, with the second's ID in `$x`.
fn with_thread(calls: &str, body: &str, start: &str) -> Ran {
    let rest = format!(
        "(table 2 funcref) (elem #1 $thread)
        (func $thread (param $id i32) (param $argument i32) {body})"
    );
    let start =
        format!("(i32.store #16 #1) (local.set $x (call $__wasm_thread_spawn #1 #42)) {start}");
    run(&format!("__wasm_thread_spawn/2 futex/6 {calls}"), &rest, &start)
}

const WAIT: &str = "(loop $wait
    (drop (call $futex #16 #0 #1 #0 #0 #0)) (br_if $wait (i32.atomic.load #16)))";

#[test]
fn a_thread_shares_memory_and_clears_its_word_at_exit() {
    let body = "(i32.store #32 (local.get $id)) (i32.store #36 (local.get $argument))
        (drop (call $set_tid_address #16)) (drop (call $exit #0)) unreachable";
    let start =
        format!("{WAIT} (call $is (i32.load #32) (local.get $x)) (call $is (i32.load #36) #42)");
    with_thread("set_tid_address/1 exit/1", body, &start).prints("");
}

#[test]
fn a_trap_in_a_thread_ends_the_process() {
    with_thread("", "unreachable", WAIT).exits(134);
}

#[test]
fn a_thread_outlives_the_first() {
    let body = format!("{WAIT} (drop (call $exit_group #9))");
    let start = "(drop (call $set_tid_address #16)) (drop (call $exit #0))";
    with_thread("set_tid_address/1 exit/1 exit_group/1", &body, start).exits(9);
}

#[test]
fn wasi_threads_share_an_imported_memory_and_any_can_exit() {
    let module = r#"(module
      (import "env" "memory" (memory 1 1 shared))
      (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
      (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
      (export "memory" (memory 0))
      (func (export "wasi_thread_start") (param i32 i32)
        (call $exit (i32.add (local.get 1) (i32.atomic.load #16))))
      (func (export "_start")
        (i32.atomic.store #16 #20)
        (if (i32.le_s (call $spawn #3) #0) (then unreachable))
        (drop (memory.atomic.wait32 #32 #0 (i64.const -1)))))"#;
    let scene = Scene::new();
    scene.file("guest", expand_constants(module)).run(&["--timeout", "60s", "./guest"]).exits(23);
}
