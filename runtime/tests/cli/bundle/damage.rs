//! A bundle is input from anybody.

use std::fs::{self, File};

use libos_base::protected::bundle::code_name;

use super::forgery::{Forgery, with_checksum, write_with_hole};
use super::{FIXTURE, module, wasm_manifest};
use crate::scene::Scene;

fn stored() -> Vec<u8> {
    fs::read(format!("{FIXTURE}/app.pack")).unwrap()
}

fn changed(at: usize) -> Vec<u8> {
    let mut bundle = stored();
    bundle[at] ^= 2;
    bundle
}

#[track_caller]
fn is_refused(bundle: &[u8], why: &str) {
    let scene = Scene::new();
    scene.file("app.pack", bundle).run(&["--accept-policy", "app.pack"]).refuses(125, &[why]);
    scene.clathra(&["check", "app.pack"]).refuses(125, &[why]);
}

#[test]
fn a_change_anywhere_is_refused() {
    let size = stored().len();
    for at in [12, 24, 76, 90, 4000, size - 1].into_iter().chain((4096..size).step_by(size / 7)) {
        is_refused(&changed(at), "is damaged");
    }
    is_refused(&[stored(), vec![0]].concat(), "is damaged");
}

#[test]
fn a_cut_bundle_is_refused() {
    let bundle = stored();
    for length in [8, 12, 100, 4096, bundle.len() - 1] {
        is_refused(&bundle[..length], "is cut short");
    }
}

#[test]
fn an_unknown_version_is_refused() {
    is_refused(&changed(8), "format version 3");
}

#[test]
fn a_right_checksum_hides_no_change() {
    let bundle = stored();
    is_refused(&with_checksum(changed(60)), "its signature is wrong");
    is_refused(&with_checksum(changed(600)), "its signature is wrong");
    is_refused(&with_checksum(changed(bundle.len() - 1)), "a directory does not match its hash");
    is_refused(&with_checksum(changed(4100)), "a file does not match its hash");

    let scene = Scene::new();
    let greeting = bundle.windows(10).position(|bytes| bytes == b"Hello from").unwrap();
    scene.file("app.pack", with_checksum(changed(greeting)));
    scene.clathra(&["check", "app.pack"]).refuses(125, &["a file does not match its hash"]);
    scene.run(&["--accept-policy", "app.pack"]).refuses(126, &["input/output error"]);
}

#[test]
fn a_name_that_leads_outside_is_refused() {
    for name in ["..", "../x", "/etc/passwd", ".", "", "a\0b"] {
        let mut forgery = Forgery::new();
        let guest = forgery.file(module('a'));
        let tree = forgery.directory(&[(name, guest)]);
        is_refused(&forgery.finish(&wasm_manifest(), tree, &[]), "leads outside it");
    }
}

#[test]
fn a_tree_that_is_larger_than_its_bundle_is_refused() {
    let mut forgery = Forgery::new();
    let leaf = forgery.directory(&[]);
    let tree = (0..60).fold(leaf, |inner, _| forgery.directory(&[("a", inner), ("b", inner)]));
    is_refused(&forgery.finish(&wasm_manifest(), tree, &[]), "lies outside it");
}

#[test]
fn a_large_bundle_is_checked_as_it_is_read() {
    let scene = Scene::new();
    scene
        .file("app/guest", module('a'))
        .try_to_pack(&wasm_manifest(), &["--no-precompile"])
        .output();
    let (mut bundle, path) = (scene.read("app.pack"), scene.path("app.pack"));
    write_with_hole(&path, bundle.clone(), 60 << 30);
    scene.run(&["app.pack"]).prints("a");
    write_with_hole(&path, bundle.clone(), 65 << 30);
    scene.run(&["app.pack"]).refuses(125, &["larger than 64G"]);
    write_with_hole(&path, bundle.clone(), 257 << 20);
    scene.clathra(&["check", "app.pack"]).refuses(125, &["checksum is wrong"]);

    let letter = bundle.windows(4).position(|bytes| bytes == b"\"a\")").unwrap();
    bundle[letter + 1] = b'b';
    write_with_hole(&path, bundle, 60 << 30);
    scene.run(&["app.pack"]).refuses(126, &["input/output error"]);
}

#[test]
fn a_bundle_that_has_been_made_longer_is_refused_unread() {
    let (scene, size) = (Scene::new(), 60_u64 << 30);
    let mut claiming = stored();
    claiming[16..24].copy_from_slice(&size.to_le_bytes());
    for bundle in [stored(), claiming] {
        let path = scene.file("app.pack", bundle).path("app.pack");
        File::options().write(true).open(path).unwrap().set_len(size).unwrap();
        scene.run(&["--accept-policy", "app.pack"]).refuses(125, &["its size is wrong"]);
        scene.clathra(&["check", "app.pack"]).refuses(125, &["its size is wrong"]);
    }
}

#[test]
fn a_hole_buys_no_more_work_on_listings() {
    let (scene, mut forgery) = (Scene::new(), Forgery::new());
    let leaf = forgery.directory(&[]);
    let tree = forgery.repeating(leaf, 300_000);
    let tree = (0..11).fold(tree, |inner, _| forgery.directory(&[("a", inner), ("b", inner)]));
    write_with_hole(&scene.path("app.pack"), forgery.finish(&wasm_manifest(), tree, &[]), 60 << 30);
    scene.run(&["app.pack"]).refuses(125, &["listings and links are over 512M"]);
}

#[test]
fn too_deep_a_tree_is_refused() {
    let mut forgery = Forgery::new();
    let leaf = forgery.directory(&[]);
    let tree = (0..300).fold(leaf, |inner, _| forgery.directory(&[("a", inner)]));
    is_refused(&forgery.finish(&wasm_manifest(), tree, &[]), "too deep");
}

#[test]
fn a_mount_that_is_missing_is_not_taken_from_the_host() {
    let mut forgery = Forgery::new();
    let tree = forgery.directory(&[]);
    let manifest = wasm_manifest() + &super::mount("ro", "/more", ".");
    is_refused(&forgery.finish(&manifest, tree, &[]), r#"lacks mount "/more""#);
}

/// A scene with a bundle whose module prints `a`, and has `code` for it.
fn with_code(code: impl FnOnce(&Scene) -> Vec<u8>) -> Scene {
    let (scene, mut forgery) = (Scene::new(), Forgery::new());
    let (guest, code) = (forgery.file(module('a')), forgery.file(code(&scene)));
    let tree = forgery.directory(&[("guest", guest)]);
    scene.file("app.pack", forgery.finish(&wasm_manifest(), tree, &[(&code_name(&guest), code)]));
    scene
}

/// The code of a module that prints `b`.
fn other_code(scene: &Scene) -> Vec<u8> {
    let source = File::open(scene.file("other", module('b')).path("other")).unwrap();
    scene.command(&["--as-compiler", "program"]).stdin(source).output().unwrap().stdout
}

#[test]
fn a_bundles_code_runs_only_in_the_sandbox_and_only_for_that_bundle() {
    let scene = with_code(other_code);
    scene.run(&["app.pack"]).prints("b");
    scene.run(&["--backend", "hosted", "app.pack"]).prints("a");
    scene.file("same", module('a')).run(&["./same"]).prints("a");
}

#[test]
fn code_that_does_not_fit_is_ignored() {
    with_code(|_| b"not code".into()).run(&["app.pack"]).prints("a");
    let of_another_processor = |scene: &Scene| {
        let mut code = other_code(scene);
        let at = code.windows(9).position(|bytes| bytes == b"has_sse41").unwrap();
        code[at + 8] = b'9';
        code
    };
    with_code(of_another_processor).run(&["app.pack"]).prints("a");
}
