//! What the command answers without starting a guest.

use crate::scene::{Ran, Scene};

#[test]
fn help_and_version_succeed() {
    let scene = Scene::new();
    assert!(scene.run(&["--help"]).output().contains("--ro <HOST[::GUEST]>"));
    scene.clathra(&["--version"]).prints(&format!("clathra {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn completions_and_the_manual_know_the_options() {
    let scene = Scene::new();
    assert!(scene.clathra(&["completions", "bash"]).output().contains("--accept-policy"));
    scene.clathra(&["manual", "man"]).prints("");
    assert!(String::from_utf8(scene.read("man/clathra-run.1")).unwrap().contains("timeout"));
}

#[test]
fn a_bad_option_is_125() {
    let scene = Scene::new();
    scene.run(&[]).refuses(125, &["PROGRAM"]);
    for (option, value, hint) in [
        ("--explian", "true", "--explain"),
        ("--backend", "other", "linux"),
        ("--ro", ".::data", "must start with `/`"),
        ("--rw", "::/data", "empty"),
        ("--tmpfs", "scratch", "must start with `/`"),
        ("--env", "=1", "name is empty"),
        ("--user", "me", "UID:GID"),
        ("--user", "4294967295", "UID:GID"),
        ("--listen", "8080", "ADDR:PORTS"),
        ("--connect", "::1:80", "brackets"),
    ] {
        scene.run(&[option, value, "true"]).refuses(125, &[option, hint]);
    }
}

#[test]
fn a_mount_that_cannot_be_made_is_125() {
    let scene = Scene::new();
    scene.file("file", "");
    scene.run(&["--ro", "absent", "true"]).refuses(125, &[r#""absent" does not exist"#]);
    scene.run(&["--ro", ".:/data", "true"]).refuses(125, &["two colons"]);
    scene.run(&["--dir", "file", "true"]).refuses(125, &["not a directory"]);
    scene.run(&["--ro", "file::/", "true"]).refuses(125, &["not a directory"]);
    scene.run(&["--tmpfs", "/x/../.clathra/lib", "true"]).refuses(125, &["/.clathra is kept"]);
}

#[test]
fn a_hidden_working_directory_comes_with_its_option() {
    let scene = Scene::new();
    let here = scene.path("");
    scene.run(&["--cwd", &here, "true"]).refuses(125, &[&format!("add --ro {here}")]);
}

#[test]
fn an_unwritable_statistics_file_stops_the_run() {
    Scene::new().run(&["--stats", "absent/stats", "echo"]).refuses(125, &["absent/stats"]);
}

#[test]
fn a_missing_program_is_127() {
    let scene = Scene::new();
    for name in ["no-such-program", "./absent", "/usr/bin/no-such-program", ""] {
        scene.run(&[name]).refuses(127, &[&format!("{name:?} was not found")]);
    }
    scene.run(&["a\x1b[2J"]).refuses(127, &[r"a\u{1b}[2J"]);
}

#[test]
fn a_directory_is_126() {
    Scene::new().file("tools/file", "").run(&["./tools"]).refuses(126, &["is a directory"]);
}

#[test]
fn a_link_out_of_the_view_comes_with_its_option() {
    let scene = Scene::new();
    scene.executable("hidden/tool", "").link("shown/tool", "../hidden/tool");
    let target = scene.path("hidden/tool");
    scene.run(&["--ro", "shown", "shown/tool"]).refuses(127, &[&format!("add --ro {target}\n")]);
    scene
        .run(&["--ro", "shown::/s", "--env", "PATH=/s", "tool"])
        .refuses(127, &[&format!("add --ro {target}::/hidden/tool")]);
}

#[test]
fn doctor_says_what_follows_from_the_host() {
    let said = Ran::from(Scene::new().command(&["doctor"]).env("CLATHRA_NAMESPACES", "off")).stdout;
    for part in ["seccomp", "Landlock", "no: switched off", "SGX", "Sandboxes can"] {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }
}
