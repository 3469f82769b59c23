//! Buffer capabilities. Their flags are 1 to read, 2 to write, and 4 to outlast the call.

use super::*;

/// What a holder can do, under names that start with its own. A read gives the byte, or the error.
fn holder(name: &str, imports: &str, more: &str) -> String {
    let body = r#"(global $kept (mut i64) (i64.const 0)) (data #100 "own")
      (func $peek (export "@peek") (param i64 i32) (result i32) (local $error i32)
        (local.set $error (call $buffer_read (local.get 0) (local.get 1) #0 #1))
        (select (local.get $error) (i32.load8_u #0) (local.get $error)))
      (func (export "@poke") (param i64 i32 i32) (result i32)
        (i32.store8 #0 (local.get 2)) (call $buffer_write (local.get 0) (local.get 1) #0 #1))
      (func (export "@read") (param i64 i32 i32 i32) (result i32)
        (call $buffer_read (local.get 0) (local.get 1) (local.get 2) (local.get 3)))
      (func (export "@keep") (param i64) (global.set $kept (local.get 0)))
      (func (export "@smuggle") (param f64) (global.set $kept (i64.reinterpret_f64 (local.get 0))))
      (func (export "@use") (result i32) (call $peek (global.get $kept) #0))
      (func (export "@narrow") (param i64 i32 i32 i32) (result i32)
        (global.set $kept (call $buffer_narrow (local.get 0) (local.get 1) (local.get 2) (local.get 3)))
        (select (i32.wrap_i64 (global.get $kept)) #0 (i64.lt_s (global.get $kept) (i64.const 0))))
      (func (export "@end") (param i64) (result i32) (call $buffer_revoke (local.get 0)))
      (func (export "@offer") (param i32) (result i64) (call $buffer_new #100 #3 (local.get 0)))
      (func (export "@crash") unreachable)"#;
    module(imports, &format!("{body} {more}").replace('@', &format!("{name}_")))
}

const ENTRIES: &str = "peek/li:i poke/lii:i read/liii:i keep/l: smuggle/d: use/:i narrow/liii:i \
                       end/l:i offer/i:l crash/:";

/// The program has "abcdefgh" at 64. `a` may call `b`. `keys` are for all three.
fn scene(start: &str, keys: &str) -> Scene {
    let onward = r#"(func (export "a_forward") (call $b_keep (global.get $kept)))
      (func (export "a_delegate") (result i32) (call $b_peek (global.get $kept) #0))
      (func (export "a_part") (param i64 i32) (result i32)
        (call $b_peek (call $buffer_narrow (local.get 0) #2 #3 #1) (local.get 1)))
      (func (export "a_share_and_crash") (param i64) (call $b_keep (local.get 0)) unreachable)"#;
    let entries = |name| ENTRIES.split_whitespace().map(move |it| format!("{name}.{name}_{it} "));
    let imports: String = entries("a").chain(entries("b")).collect();
    let imports = imports + "a.a_forward/: a.a_delegate/:i a.a_part/li:i a.a_share_and_crash/l:";
    let tables = domain("a", &format!("calls = [\"b\"]\n{keys}")) + &domain("b", keys);
    let scene = Scene::new();
    scene.file("app/a", holder("a", "b.b_keep/l: b.b_peek/li:i", onward));
    scene.file("app/b", holder("b", "", ""));
    let main = program(&imports, r#"(data #64 "abcdefgh")"#, start);
    scene.set_up(&main, &format!("calls = [\"a\", \"b\"]\n{keys}\n{tables}"));
    scene
}

/// Behind proxies, and linked directly.
#[track_caller]
fn holds(start: &str) {
    scene(start, "").passes();
    scene(start, "fault_isolation = false").run_app(&[]).prints("");
}

#[test]
fn a_capability_gives_its_range_and_its_rights_and_no_more() {
    holds(&format!(
        "(local.set $a (call $buffer_new #65 #4 #5)) (local.set $b (call $buffer_new #65 #4 #6))
        (call $is (i32.wrap_i64 (call $buffer_size (local.get $a))) #4)
        (call $is (call $a_peek (local.get $a) #0) #98) (call $is (call $a_peek (local.get $a) #3) #101)
        (call $is (call $a_peek (local.get $a) #4) #-{RANGE})
        (call $is (call $a_peek (local.get $a) #-1) #-{RANGE})
        (call $is (call $a_read (local.get $a) #1 #0 #-1) #-{RANGE})
        (call $is (call $a_read (local.get $a) #0 #65534 #4) #-{RANGE})
        (call $is (call $a_poke (local.get $a) #0 #7) #-{DENIED})
        (call $is (call $a_peek (local.get $b) #0) #-{DENIED})
        (call $is (call $a_poke (local.get $b) #4 #7) #-{RANGE})
        (call $is (call $a_poke (local.get $b) #3 #7) #0)
        (call $is (i32.load #65) #0x07646362) (call $is (i32.load8_u #69) #102)
        (call $is (i32.wrap_i64 (call $buffer_new #65535 #2 #1)) #-{RANGE})
        (call $is (i32.wrap_i64 (call $buffer_new #0 #2 #8)) #-{INVALID})"
    ));
}

#[test]
fn a_synchronous_capability_is_stale_after_its_call() {
    holds(&format!(
        "(local.set $a (call $buffer_new #64 #8 #1)) (call $is (call $a_peek (local.get $a) #0) #97)
        (call $is (call $a_peek (local.get $a) #0) #-{INVALID})
        (call $a_keep (call $buffer_new #64 #8 #1)) (call $is (call $a_use) #-{INVALID})
        (call $is (call $a_narrow (call $buffer_new #64 #8 #1) #0 #1 #1) #0)
        (call $is (call $a_use) #-{INVALID})
        (call $is (i32.wrap_i64 (call $buffer_size (call $a_offer #1))) #-{INVALID})"
    ));
}

#[test]
fn a_synchronous_capability_ends_with_a_trap_too() {
    let start = format!(
        "(local.set $a (call $buffer_new #64 #8 #1)) (call $a_share_and_crash (local.get $a))
        (call $is (call $last_fault) #{TRAP}) (call $is (call $b_use) #-{INVALID})
        (call $is (i32.wrap_i64 (call $buffer_size (local.get $a))) #-{INVALID})"
    );
    scene(&start, "").passes();
}

#[test]
fn a_stale_handle_does_not_name_the_next_capability_in_its_place() {
    holds(&format!(
        "(local.set $a (call $buffer_new #64 #8 #5)) (call $a_keep (local.get $a))
        (call $is (call $buffer_revoke (local.get $a)) #0)
        (call $is (call $a_peek (call $buffer_new #64 #8 #5) #0) #97)
        (call $is (call $a_use) #-{INVALID})"
    ));
}

#[test]
fn revoking_an_asynchronous_capability_ends_its_derivatives() {
    holds(&format!(
        "(local.set $a (call $buffer_new #64 #8 #7))
        (call $is (call $a_narrow (local.get $a) #2 #2 #5) #0) (call $a_forward)
        (call $is (call $a_use) #99) (call $is (call $b_use) #99)
        (i32.store8 #66 #1) (drop (memory.grow #100)) (call $is (call $b_use) #1)
        (call $is (call $a_end (local.get $a)) #-{DENIED})
        (call $is (call $buffer_revoke (local.get $a)) #0)
        (call $is (call $a_use) #-{INVALID}) (call $is (call $b_use) #-{INVALID})
        (call $is (call $buffer_revoke (local.get $a)) #-{INVALID})"
    ));
}

#[test]
fn a_capability_can_be_narrowed_and_passed_on_but_never_widened() {
    holds(&format!(
        "(local.set $a (call $buffer_new #65 #6 #5))
        (call $is (call $a_part (local.get $a) #0) #100)
        (call $is (call $a_part (local.get $a) #3) #-{RANGE})
        (call $is (call $a_narrow (local.get $a) #0 #7 #1) #-{RANGE})
        (call $is (call $a_narrow (local.get $a) #6 #1 #1) #-{RANGE})
        (call $is (call $a_narrow (local.get $a) #-1 #2 #1) #-{RANGE})
        (call $is (call $a_narrow (local.get $a) #0 #6 #3) #-{DENIED})
        (call $is (call $a_narrow (call $buffer_new #64 #8 #1) #0 #8 #5) #-{DENIED})"
    ));
}

#[test]
fn a_forged_handle_is_refused_even_if_its_number_is_right() {
    holds(&format!(
        "(local.set $a (call $buffer_new #64 #8 #5))
        (call $a_smuggle (f64.reinterpret_i64 (local.get $a))) (call $is (call $a_use) #-{INVALID})
        (call $is (call $a_delegate) #-{INVALID})
        (call $is (call $a_peek (i64.const 0) #0) #-{INVALID})
        (call $a_keep (local.get $a)) (call $is (call $a_use) #97)
        (local.set $b (i64.const 1))
        (loop
          (call $is (call $a_peek (i64.xor (local.get $a) (local.get $b)) #0) #-{INVALID})
          (br_if 0 (i64.ne (local.tee $b (i64.shl (local.get $b) (i64.const 1))) (i64.const 0))))"
    ));
}

#[test]
fn a_fault_drops_what_the_domain_has_made_and_what_it_has_held() {
    let start = format!(
        "(local.set $a (call $a_offer #5)) (call $b_keep (local.get $a)) (call $is (call $b_use) #111)
        (call $is (call $buffer_read (local.get $a) #1 #0 #1) #0) (call $is (i32.load8_u #0) #119)
        (local.set $b (call $buffer_new #64 #8 #5)) (call $a_keep (local.get $b))
        (call $a_crash)
        (call $is (call $b_use) #-{INVALID})
        (call $is (call $buffer_read (local.get $a) #0 #0 #1) #-{INVALID})
        (call $a_smuggle (f64.reinterpret_i64 (local.get $b))) (call $is (call $a_use) #-{INVALID})
        (call $is (call $a_peek (local.get $b) #0) #97)"
    );
    scene(&start, "").passes();
}

#[test]
fn each_party_has_a_quota_of_its_own() {
    holds(&format!(
        "(loop (local.set $a (call $a_offer #5))
          (br_if 0 (i32.lt_u (local.tee $x (i32.add (local.get $x) #1)) #1024)))
        (call $is (i32.wrap_i64 (call $a_offer #5)) #-{FULL})
        (call $is (call $a_peek (call $buffer_new #64 #8 #1) #0) #97)
        (call $is (call $a_end (local.get $a)) #0)
        (call $is (i32.wrap_i64 (call $buffer_size (call $a_offer #5))) #3)"
    ));
}
