//! An ELF program that calls domains through `clathra.h`. Its acts are in `caller.c`.

use std::process::Command;

use super::*;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/domain/caller.c");
const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include");

/// `reverse` turns a buffer round, and `offer` lends "own".
const COPIER: &str = r#"(data #0 "own")
  (func (export "offer") (result i64) (call $buffer_new #0 #3 #7))
  (func (export "reverse") (param i64) (result i32) (local $left i32) (local $size i32)
    (local.set $left (local.tee $size (i32.wrap_i64 (call $buffer_size (local.get 0)))))
    (if (i32.lt_s (local.get $size) #0) (then (return (local.get $size))))
    (loop
      (local.set $left (i32.sub (local.get $left) #1))
      (drop (call $buffer_read (local.get 0) (local.get $left)
        (i32.sub (i32.add #63 (local.get $size)) (local.get $left)) #1))
      (br_if 0 (local.get $left)))
    (call $buffer_write (local.get 0) #0 #64 (local.get $size)))"#;

fn scene(options: &[&str]) -> Scene {
    let tables = domain("math", "deadline = \"1s\"") + &domain("copier", "") + &domain("other", "");
    let scene = Scene::new();
    scene.file("app/math", math()).file("app/copier", module("", COPIER)).file("app/other", "");
    scene.set_up("", &format!("calls = [\"math\", \"copier\"]\n{tables}"));
    compile(&scene, SOURCE, options);
    scene
}

pub fn compile(scene: &Scene, source: &str, options: &[&str]) {
    let mut compiler = Command::new("cc");
    compiler.args([source, INCLUDE, "-pthread", "-Wall", "-Wextra", "-Werror"]).args(options);
    assert!(compiler.args(["-o", &scene.path("app/main")]).status().unwrap().success());
}

macro_rules! acts {
    ($($act:ident)*) => {$(
        #[test]
        fn $act() {
            scene(&["-O2"]).run_app(&["--", stringify!($act)]).prints("");
        }
    )*};
}

acts! {
    faults_are_error_codes
    a_function_is_found_by_grant_and_signature
    buffers_are_the_programs_own_memory
    each_thread_has_instances_of_its_own
    a_child_starts_afresh_with_its_parents_revocations
    signals_wait_for_the_end_of_a_call
    the_programs_heap_and_handlers_are_left_alone
}

#[test]
fn a_static_program_calls_domains() {
    let scene = scene(&["-static"]);
    for act in ["faults_are_error_codes", "the_programs_heap_and_handlers_are_left_alone"] {
        scene.run_app(&["--", act]).prints("");
    }
}

#[test]
#[cfg(feature = "sgx")]
fn a_program_in_a_simulated_enclave_calls_domains() {
    let scene = scene(&[]);
    for act in ["faults_are_error_codes", "a_child_starts_afresh_with_its_parents_revocations"] {
        scene.run_app(&["--backend", "sgx-sim", "--", act]).exits(0);
    }
}

#[test]
fn without_domains_nothing_starts() {
    let scene = scene(&[]);
    Ran::from(Command::new(scene.path("app/main")).arg("nothing_starts")).prints("");
    scene.run(&["./app/main", "nothing_starts"]).prints("");
    scene.file("app/copier", "(module");
    scene.run_app(&["--", "nothing_starts"]).refuses(0, &["domain \"copier\"", "not valid"]);
}
