//! Calls: what a fault ends, how deep they go, and which grants stand.

use super::*;

const MATH: &str = "math.divide/ii:i math.count/:i math.hang/: math.overrun/: math.recur/: \
                    math.exit/: math.throw/: math.grow/i:i math.mix/ilfd:dfli";

fn with_math(start: &str, keys: &str) -> Scene {
    let scene = Scene::new();
    let rest = format!("calls = [\"math\"]\n{}", domain("math", keys));
    scene.file("app/math", math()).set_up(&program(MATH, "", start), &rest);
    scene
}

#[test]
fn every_kind_of_number_goes_there_and_back() {
    let start = "(call $mix #-1 (i64.const 0x200000002) (f32.const 3) (f64.const 4))
        (call $is #-1) (i64.eq (i64.const 0x200000002)) (call $is #1)
        (f32.eq (f32.const 3)) (call $is #1) (f64.eq (f64.const 4)) (call $is #1)";
    with_math(start, "").passes();
}

#[test]
fn each_fault_gives_zeros_and_a_fresh_instance() {
    let faults = [
        ("(call $is (call $divide #7 #0) #0)", TRAP),
        ("(call $overrun)", TRAP),
        ("(call $recur)", TRAP),
        ("(call $exit)", TRAP),
        ("(call $throw)", TRAP),
        ("(call $hang)", DEADLINE),
        ("(call $hang)", DEADLINE),
    ];
    let check = |(fault, code): (&str, i32)| {
        format!(
            "(call $is (call $count) #1) (call $is (call $last_fault) #0) (call $is (call $count) #2)
            {fault} (call $is (call $last_fault) #{code}) (call $is (call $last_fault) #{code})"
        )
    };
    with_math(&faults.map(check).concat(), "deadline = \"1s\"").passes();
}

#[test]
fn explain_says_why_a_domain_has_faulted() {
    let ran = with_math("(drop (call $divide #1 #0))", "").run_app(&["--explain"]).exits(0);
    assert!(ran.stderr.contains("math: the domain has trapped"), "{}", ran.stderr);
    assert!(ran.stderr.contains("divide by zero"), "{}", ran.stderr);
}

#[test]
fn memory_grows_only_to_its_limit() {
    let start = "(call $is (call $grow #15) #1) (call $is (call $grow #1) #-1)
        (call $is (call $last_fault) #0) (call $exit) (call $is (call $grow #15) #1)";
    with_math(start, "memory = \"1M\"").passes();
    let start = format!("(call $is (call $count) #0) (call $is (call $last_fault) #{START})");
    with_math(&start, "memory = \"1K\"").passes();
}

#[test]
fn a_deadline_covers_the_initializer_and_a_sleep() {
    let sleeper = r#"(func (export "sleep") (i64.store #24 (i64.const 0x7fffffffffffffff))
        (i32.store #16 #1) (drop (call $poll_oneoff #0 #64 #1 #128)))
      (func (export "nap") (result i32) (i64.store #24 (i64.const 1000000))
        (i32.store #16 #1) (drop (call $poll_oneoff #0 #64 #1 #128)) (i32.load #128))"#;
    let stuck = r#"(func (export "_initialize") (loop (br 0))) (func (export "ready"))"#;
    let start = format!(
        "(call $is (call $nap) #1) (call $sleep) (call $is (call $last_fault) #{DEADLINE})
        (call $ready) (call $is (call $last_fault) #{DEADLINE})"
    );
    let main = program("a.sleep/: a.nap/:i b.ready/:", "", &start);
    let tables = domain("a", "deadline = \"1s\"") + &domain("b", "deadline = \"50ms\"");
    let scene = Scene::new();
    scene.file("app/a", module("", sleeper)).file("app/b", module("", stuck));
    scene.set_up(&main, &format!("calls = [\"a\", \"b\"]\n{tables}")).passes();
}

/// A domain between the program and `math`, with a count of its own.
fn middle() -> String {
    let body = r#"(global $calls (mut i32) #0)
      (func (export "relay") (param i32) (result i32)
        (global.set $calls (i32.add (global.get $calls) #1))
        (drop (call $divide #1 (local.get 0)))
        (i32.add (i32.mul (global.get $calls) #10) (call $last_fault)))
      (func (export "pester") (loop (drop (call $count)) (br 0)))
      (func (export "inner_count") (result i32) (call $count))"#;
    module("math.divide/ii:i math.count/:i", body)
}

/// The keys are for the program, `middle` and `math`.
fn chain(start: &str, [own, middles, maths]: [&str; 3]) -> Scene {
    let imports = "middle.relay/i:i middle.pester/: middle.inner_count/:i math.count/:i";
    let main = program(imports, r#"(data #0 "middlemath")"#, start);
    let tables =
        domain("middle", &format!("calls = [\"math\"]\n{middles}")) + &domain("math", maths);
    let scene = Scene::new();
    scene.file("app/math", math()).file("app/middle", middle());
    scene.set_up(&main, &format!("calls = [\"middle\", \"math\"]\n{own}\n{tables}"));
    scene
}

#[test]
fn a_fault_ends_only_the_domain_that_has_it() {
    let start = format!(
        "(call $is (call $relay #1) #10) (call $is (call $relay #0) #{})
        (call $is (call $last_fault) #0) (call $is (call $relay #1) #30)
        (call $pester) (call $is (call $last_fault) #{DEADLINE})
        (call $is (call $relay #1) #10) (call $is (i32.gt_u (call $count) #1) #1)",
        20 + TRAP
    );
    chain(&start, ["", "deadline = \"1s\"", ""]).passes();
}

#[test]
fn a_revoked_grant_refuses_calls_and_leaves_the_others() {
    let start = format!(
        "(call $is (call $count) #1) (call $is (call $revoke #0 #6 #6 #4) #0)
        (call $is (call $relay #1) #{}) (call $is (call $count) #2)
        (call $is (call $revoke #0 #0 #6 #4) #0)
        (call $is (call $count) #0) (call $is (call $last_fault) #{DENIED})
        (call $is (call $revoke #0 #0 #6 #3) #-{INVALID})
        (call $is (call $revoke #0 #0 #65535 #4) #-{RANGE})",
        10 + DENIED
    );
    chain(&start, ["", "", ""]).passes();
}

const WAIVED: &str = "fault_isolation = false";

#[test]
fn one_side_cannot_waive_fault_isolation_alone() {
    let start = format!("(call $is (call $relay #0) #{})", 10 + TRAP);
    chain(&start, ["", WAIVED, ""]).passes();
    chain(&start, [WAIVED, "", WAIVED]).passes();
}

#[test]
fn a_direct_callee_shares_its_callers_fate() {
    let start = format!(
        "(call $is (call $inner_count) #1) (call $is (call $inner_count) #2)
        (call $is (call $count) #1) (call $is (call $revoke #0 #6 #6 #4) #-{DENIED})
        (call $is (call $relay #0) #0) (call $is (call $last_fault) #{TRAP})
        (call $is (call $inner_count) #1) (call $is (call $count) #2)"
    );
    chain(&start, ["", WAIVED, WAIVED]).passes();

    let start = format!(
        "(call $is (call $inner_count) #1) (call $is (call $count) #2)
        (call $is (call $renew #6 #4 #0 #0) #-{DENIED}) (drop (call $relay #0))"
    );
    chain(&start, [WAIVED; 3]).run_app(&[]).refuses(134, &["divide by zero"]);
}

/// Two domains that call each other, `depth` times more. The last divides by `divisor`.
fn rally(start: &str, keys: &str) -> Scene {
    let player = |own: &str, other: &str| {
        let body = format!(
            r#"(global $calls (mut i32) #0) (func (export "calls") (result i32) (global.get $calls))
            (func (export "{own}") (param $depth i32) (param $divisor i32) (result i32)
              (global.set $calls (i32.add (global.get $calls) #1))
              (if (i32.eqz (local.get $depth)) (then (return (i32.div_u #100 (local.get $divisor)))))
              (i32.add (call ${other} (i32.sub (local.get $depth) #1) (local.get $divisor))
                (call $last_fault)))"#
        );
        module(&format!("{other}.{other}/ii:i"), &body)
    };
    let table = |own, other| domain(own, &format!("calls = [\"{other}\"]\n{keys}"));
    let rest = format!("calls = [\"ping\"]\n{}{}", table("ping", "pong"), table("pong", "ping"));
    let scene = Scene::new();
    scene.file("app/ping", player("ping", "pong")).file("app/pong", player("pong", "ping"));
    scene.set_up(&program("ping.ping/ii:i ping.calls/:i", "", start), &rest);
    scene
}

#[test]
fn calls_nest_eight_deep() {
    let start = format!(
        "(call $is (call $ping #7 #1) #100) (call $is (call $calls) #4)
        (call $is (call $ping #8 #1) #{DEPTH}) (call $is (call $calls) #8)"
    );
    rally(&start, "").passes();
}

#[test]
fn a_fault_in_a_nested_call_ends_the_outer_calls_of_that_domain() {
    let start = format!(
        "(call $is (call $ping #2 #0) #0) (call $is (call $last_fault) #{TRAP})
        (call $is (call $calls) #0) (call $is (call $ping #2 #1) #100)"
    );
    rally(&start, "").passes();
}

#[test]
fn endless_direct_calls_overflow_only_their_own_stack() {
    let start = format!(
        "(call $is (call $ping #20 #1) #100)
        (call $is (call $ping #-1 #1) #0) (call $is (call $last_fault) #{TRAP})"
    );
    rally(&start, WAIVED).passes();
}

#[test]
fn a_forked_wasm_program_has_a_copy_whose_deadline_holds() {
    let imports = format!("{MATH} wali.SYS_fork/:i wali.SYS_wait4/iiii:i");
    let start = format!(
        "(call $is (call $count) #1) (local.set $x (call $SYS_fork)) (call $is (call $count) #2)
        (call $hang) (call $is (call $last_fault) #{DEADLINE})
        (if (local.get $x) (then
          (i32.store #16 #-1) (drop (call $SYS_wait4 #-1 #16 #0 #0)) (call $is (i32.load #16) #0)))"
    );
    let scene = with_math("", "deadline = \"1s\"");
    scene.file("app/main", program(&imports, "", &start)).run_app(&[]).prints("");
}

#[test]
fn each_wasm_thread_has_instances_of_its_own() {
    let main = r#"(module
      (import "env" "memory" (memory 1 1 shared)) (export "memory" (memory 0))
      (import "math" "count" (func $count (result i32)))
      (import "wasi" "thread-spawn" (func $spawn (param i32) (result i32)))
      (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
      (func (export "wasi_thread_start") (param i32 i32)
        (i32.atomic.store #0 (call $count)) (drop (memory.atomic.notify #0 #1)))
      (func (export "_start")
        (drop (call $count)) (drop (call $count)) (drop (call $spawn #0))
        (drop (memory.atomic.wait32 #0 #0 (i64.const -1)))
        (call $exit (i32.add (i32.mul (i32.atomic.load #0) #10) (call $count)))))"#;
    with_math("", "").file("app/main", expand_constants(main)).run_app(&[]).exits(13);
}
