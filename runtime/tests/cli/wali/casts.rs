//! Calls through a function pointer of another type.

use super::run;
use crate::scene::Ran;

fn with_table(start: &str) -> Ran {
    let rest = "(table 4 funcref) (elem #1 $subtract $mixed $nothing)
        (func $subtract (param i32 i32) (result i32) (i32.sub (local.get 0) (local.get 1)))
        (func $mixed (param f64 i64) (result i64) (i64.add (i64.trunc_f64_s (local.get 0)) (local.get 1)))
        (func $nothing (i32.store #16 #1))";
    run("getpid/0", rest, start)
}

#[test]
fn extra_arguments_are_dropped_and_missing_ones_are_zero() {
    let start = "(call $is (call_indirect (param i32 i32) (result i32) #7 #2 #1) #5)
        (call $is (call_indirect (param i32 i32 i32) (result i32) #7 #2 #9 #1) #5)
        (call $is (call_indirect (param i32) (result i32) #7 #1) #7)
        (call $is (call_indirect (param i32) (result i32) #7 #3) #0)
        (call $is (i32.load #16) #1)";
    with_table(start).prints("");
}

#[test]
fn integers_and_floats_keep_their_own_orders() {
    let start = "(call $is (call_indirect (param i32 f64) (result i32) #2 (f64.const 40) #2) #42)";
    with_table(start).prints("");
}

#[test]
fn a_pointer_to_no_function_still_traps() {
    for pointer in [0, 4] {
        with_table(&format!("(call_indirect #{pointer})")).exits(134);
    }
}
