//! `setjmp` and `longjmp`.

use super::module;
use crate::scene::{Ran, Scene};

fn with_jumps(calls: &str, rest: &str, start: &str) -> Ran {
    let imports = r#"(module
        (import "wali" "_setjmp" (func $setjmp (param i32) (result i32)))
        (import "wali" "sigsetjmp" (func $sigsetjmp (param i32 i32) (result i32)))
        (import "wali" "_longjmp" (func $longjmp (param i32 i32)))"#;
    let text = module(calls, &format!("(global $sp (mut i32) #8192) {rest}"), start);
    Scene::new().file("m", text.replacen("(module", imports, 1)).run(&["--timeout", "60s", "./m"])
}

#[test]
fn a_jump_resumes_inside_blocks_with_its_operands_and_stack_pointer() {
    let rest = "(func $leave (global.set $sp #4096) (call $longjmp #256 #0))";
    let start = "(block (loop (if (local.get $y) (then unreachable) (else
            (local.set $x (i32.add #40 (call $setjmp #256)))))))
        (local.set $y (i32.add (local.get $y) #1))
        (if (i32.eq (local.get $x) #40) (then (call $leave)))
        (call $is (local.get $x) #41) (call $is (local.get $y) #2) (call $is (global.get $sp) #8192)";
    with_jumps("", rest, start).prints("");
}

#[test]
fn a_jump_passes_other_calls_of_the_same_function() {
    let rest = "(func $nest (param $depth i32) (result i32)
        (if (call $setjmp (i32.shl (local.get $depth) #8)) (then (return (local.get $depth))))
        (if (i32.eq (local.get $depth) #5) (then (call $longjmp #512 #1)))
        (call $nest (i32.add (local.get $depth) #1)))";
    with_jumps("", rest, "(call $is (call $nest #1) #2)").prints("");
}

#[test]
fn a_jump_to_a_call_that_has_returned_traps() {
    let rest = "(func $set (drop (call $setjmp #256)))";
    with_jumps("", rest, "(call $set) (call $longjmp #256 #1)").exits(134);
}

#[test]
fn many_jumps_take_no_more_memory_than_one() {
    let start = "(local.set $x (call $setjmp #256))
        (if (i32.lt_u (local.get $x) #1000000) (then (call $longjmp #256 (i32.add (local.get $x) #1))))
        (drop (call $getrusage #0 #1024)) (call $is (i32.lt_u (i32.load #1056) #40000) #1)";
    with_jumps("getrusage/2", "", start).prints("");
}

#[test]
fn each_signal_stops_a_loop_after_a_jump_out_of_the_handler() {
    let rest = "(table 2 funcref) (elem #1 $handler)
        (func $handler (param i32) (call $longjmp #256 (i32.add (i32.atomic.rmw.add #16 #1) #1)))";
    let start = "(i32.store #512 #1) (drop (call $rt_sigaction #14 #512 #0 #8))
        (br_if 0 (i32.eq (call $sigsetjmp #256 #1) #3))
        (i32.store #1048 #20000) (drop (call $setitimer #0 #1024 #0))
        (loop $spin (br $spin))";
    with_jumps("rt_sigaction/4 setitimer/3", rest, start).prints("");
}
