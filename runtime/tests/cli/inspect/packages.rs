//! `--packages`, on a database of the test's own.

use serde_json::json;

use super::{BARE, build, calling, report};
use crate::scene::Scene;

const SURVEY: [&str; 3] = ["--packages", "--admindir", "db"];

/// `odd` makes a call that no kernel has, and `user` depends on it by another name.
fn system() -> Scene {
    let scene = Scene::new();
    build(&scene, "plain", BARE, &calling(&[0]));
    build(&scene, "odd", BARE, &calling(&[0, 184]));
    scene.executable("script", format!("#!{}\n", scene.path("plain")));
    scene.executable("broken", b"\x7fELF\x02\x01").file("notes", "#!/bin/sh");
    let packages = [
        ("plain", "Status: install ok installed\nDepends: gone", "plain"),
        ("odd", "Status: hold ok installed\nProvides: thing (= 1)", "odd"),
        (
            "user",
            "Status: install ok installed\nDepends: data,\n gone | thing:any (>= 1)",
            "script",
        ),
        ("other", "Status: install ok installed", "script"),
        ("data", "Status: install ok installed", "notes"),
        ("damaged", "Status: install ok installed", "broken"),
        ("gone", "Status: deinstall ok config-files", "odd"),
    ];
    let mut status = String::new();
    for (name, fields, file) in packages {
        status += &format!("Package: {name}\n{fields}\n\n");
        scene.file(&format!("db/info/{name}.list"), format!("/.\n{}\n", scene.path(file)));
    }
    scene.file("db/status", status);
    scene
}

#[test]
fn completeness_counts_packages_with_programs_and_their_dependencies() {
    let scene = system();
    let report = report(&scene, &SURVEY);
    assert_eq!((&report["installed"], &report["programs"]), (&json!(6), &json!(4)));
    assert_eq!(report["weighted_completeness"], 0.5);
    assert_eq!(report["without_dependencies"], 0.75);
    assert_eq!(report["gains"][0]["add"], json!(["tuxcall"]));
    assert_eq!(report["importance"][1]["importance"], 0.25);
    assert!(report["skipped"][0].as_str().unwrap().contains("broken"));
    let text = scene.clathra(&[&["inspect"], &SURVEY[..]].concat()).output();
    assert!(text.contains("50.00%") && text.contains("+ tuxcall"), "{text}");
}

#[test]
fn a_popularity_file_gives_the_weights() {
    let scene = system();
    scene.file("by_inst", "#rank name inst\n1 plain 60 1 2 3 (A)\n2 odd 15 0 0 0 (B)\n3 user 5\n");
    let report = report(&scene, &[&SURVEY[..], &["--popularity", "by_inst"]].concat());
    assert!((report["weighted_completeness"].as_f64().unwrap() - 0.75).abs() < 1e-9);
    assert_eq!(report["importance"][1]["importance"], 0.25);
}

#[test]
fn a_bad_database_or_popularity_file_is_refused() {
    let scene = system();
    scene.file("bad", "1 plain 3\n<html>").file("empty", "");
    let weighted =
        |file| scene.clathra(&[&["inspect", "--popularity", file], &SURVEY[..]].concat());
    weighted("bad").refuses(125, &["line 2"]);
    weighted("empty").refuses(125, &["no installed package that the popularity file counts"]);
    scene.clathra(&["inspect", "--packages", "--admindir", "none"]).refuses(125, &["none/status"]);
}
