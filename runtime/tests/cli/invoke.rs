//! `--invoke`, on both backends that run modules.

use crate::scene::{Ran, Scene};

const REACTOR: &str = r#"(module
  (global $base (mut i32) (i32.const 0))
  (func (export "_initialize") (global.set $base (i32.const 100)))
  (func (export "add") (param i32) (result i32) (i32.add (global.get $base) (local.get 0)))
  (func (export "swap") (param i64 f64) (result f64 i64) (local.get 1) (local.get 0)))"#;

fn invoke(words: &str) -> [Ran; 2] {
    let (scene, words) = (Scene::new(), words.split(' ').collect::<Vec<_>>());
    scene.file("m", REACTOR);
    let run = |backend| ["--backend", backend, "--invoke", words[0], "./m"];
    ["linux", "hosted"].map(|backend| scene.run(&[&run(backend), &words[1..]].concat()))
}

#[test]
fn a_reactor_is_initialized_and_each_result_is_a_line() {
    invoke("add -7").into_iter().for_each(|ran| ran.prints("93\n"));
    invoke("swap 0x100000000 2.5").into_iter().for_each(|ran| ran.prints("2.5\n4294967296\n"));
}

#[test]
fn a_wrong_name_or_argument_is_126() {
    for (words, flaw) in [("sum", r#"no function "sum""#), ("add", "parameters"), ("add x", "i32")]
    {
        invoke(words).into_iter().for_each(|ran| ran.refuses(126, &[flaw]));
    }
}

#[test]
fn only_a_module_can_be_invoked() {
    let scene = Scene::new();
    scene.run(&["--invoke", "f", "true"]).refuses(126, &["not a WebAssembly module"]);
    scene.file("m", "(component)").run(&["--invoke", "f", "./m"]).refuses(126, &["component"]);
}

#[test]
fn a_manifest_and_its_bundle_keep_the_export() {
    let scene = Scene::new();
    let manifest = r#"version = 1
        program = { path = "/m", invoke = "add", args = ["1"] }
        mount = [{ kind = "ro", path = "/m", host = "m" }]"#;
    scene.file("m", REACTOR).file("m.toml", manifest).run(&["-m", "m.toml"]).prints("101\n");
    scene.clathra(&["pack", "m.toml", "-o", "m.pack"]).exits(0);
    scene.run(&["m.pack"]).prints("101\n");
}
