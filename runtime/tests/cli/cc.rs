//! What `clathra cc` says when it cannot compile. The C tests' place `wasm` covers what it compiles.

use crate::scene::{Ran, Scene};

/// Runs it with `scene` as its only directory of programs.
fn cc(scene: &Scene, arguments: &[&str]) -> Ran {
    let mut command = scene.command(&["cc"]);
    command.args(arguments).env("PATH", scene.path("")).env("XDG_DATA_HOME", scene.path("data"));
    Ran::from(&mut command)
}

fn with_clang(version: &str) -> Scene {
    let scene = Scene::new();
    scene.executable("clang", format!("#!/bin/sh\necho {version}"));
    scene
}

#[test]
fn a_missing_or_old_clang_is_named_with_its_packages() {
    cc(&Scene::new(), &["a.c"]).refuses(125, &["none in PATH", "apt install clang-22"]);
    cc(&with_clang("14.0.6"), &["a.c"]).refuses(125, &["is clang 14", "apt install clang-22"]);
}

#[test]
fn a_tarball_with_another_hash_is_refused() {
    let scene = with_clang("22.1.0");
    scene.file("musl.tar.gz", "cut short");
    cc(&scene, &["--setup", "musl.tar.gz"]).refuses(125, &["SHA-256", "musl-1.2.3.tar.gz"]);
    cc(&scene, &["--setup", "absent"]).refuses(125, &["cannot read"]);
}

#[test]
fn with_no_download_the_tarball_is_asked_for() {
    cc(&with_clang("22.1.0"), &["a.c"]).refuses(125, &["cannot download", "--setup FILE"]);
}

#[test]
fn a_shared_library_is_refused() {
    cc(&with_clang("22.1.0"), &["-shared", "a.o"]).refuses(125, &["--disable-shared"]);
}
