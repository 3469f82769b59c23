//! A write lands where the user thinks, or it fails.

use std::path::Path;

use crate::scene::{Ran, Scene};

/// Runs `script` in `~/project`, under a home in the scene.
fn at_home(scene: &Scene, options: &[&str], script: &str) -> Ran {
    scene.file("home/project/in", "only");
    let mut command = scene.command(&[&["run"], options, &["sh", "-c", script]].concat());
    Ran::from(command.env("HOME", scene.path("home")).current_dir(scene.path("home/project")))
}

/// A script that prints those of `paths` that can be made.
fn try_to_make(paths: &str) -> String {
    format!(r#"for p in {paths}; do if mkdir "$p" 2>/dev/null; then echo "${{p##*/}}"; fi; done"#)
}

#[test]
fn a_move_beside_a_mount_keeps_the_only_copy() {
    let scene = Scene::new();
    for target in ["../out", "../../out", "../../../../../../../out"] {
        let ran = at_home(&scene, &["--rw", "."], &format!("mv in {target}")).exits(1);
        assert!(ran.stderr.contains("Read-only file system"), "{}", ran.stderr);
        assert!(Path::new(&scene.path("home/project/in")).exists());
    }
}

#[test]
fn only_the_dot_names_of_the_home_are_private() {
    let script = try_to_make("~/.cache ~/.cache/tool ~/go /tmp/scratch")
        + "; mv ~/.cache ~/cache 2>/dev/null || ln -s a ~/link 2>/dev/null || test -w ~";
    at_home(&Scene::new(), &[], &script).prints(".cache\ntool\nscratch\n");
}

#[test]
fn a_dot_directory_that_leads_to_a_mount_stays_writable() {
    let scene = Scene::new();
    scene.file("home/.cargo/registry/cache/a", "").file("home/.local/share/app/a", "");
    let options = ["--ro", "../.cargo/registry/cache", "--rw", "../.local/share/app"];
    let script = try_to_make("~/.cargo/git ~/.cargo/registry/src ~/.local/bin ~/.local/share/b");
    at_home(&scene, &options, &script).prints("git\nsrc\nbin\n");
}

#[test]
fn no_journal_is_kept_in_memory_beside_a_mounted_file() {
    let scene = Scene::new();
    at_home(&scene, &["--rw", "in"], &try_to_make("in-wal other")).prints("");
    let script = try_to_make("/tmp/db-wal /tmp/db.new /tmp/dbus /tmp/other");
    at_home(&scene, &["--rw", "in::/tmp/db"], &script).prints("dbus\nother\n");
}

#[test]
fn a_home_that_is_asked_for_or_made_up_is_wholly_writable() {
    let (scene, script) = (Scene::new(), try_to_make("~/go"));
    at_home(&scene, &["--tmpfs", &scene.path("home")], &script).prints("go\n");
    at_home(&scene, &["--env", "HOME=/home/of/nobody"], &script).prints("go\n");
    Ran::from(scene.command(&["run", "sh", "-c", &script]).env_remove("HOME")).prints("go\n");
}

#[test]
fn a_refusal_names_the_directory_to_grant() {
    let scene = Scene::new();
    let ran = at_home(&scene, &["--explain", "--rw", "in"], ": >in-wal").exits(2);
    let advice = format!("is read-only; allow it with --rw {}\n", scene.path("home/project"));
    assert!(ran.stderr.contains(&advice), "{}", ran.stderr);
}

#[test]
fn dockers_mount_options_are_not_taken_for_a_name() {
    let scene = Scene::new();
    for mount in [["--tmpfs", "/x:size=1G"], ["--tmpfs", "/x:rw,noexec"], ["--rw", ".::/x:ro"]] {
        scene.shell(&mount, "true").refuses(125, &["takes no options"]);
    }
    for tmpfs in ["/x:1G", "/x,size=1G"] {
        scene.shell(&["--tmpfs", tmpfs], "true").refuses(125, &["takes no options"]);
    }
    scene.shell(&["--tmpfs", "/12:30"], "cd /12:30").prints("");
}

#[test]
fn a_working_directory_is_found_under_the_name_of_its_mount() {
    let scene = Scene::new();
    scene.file("real/inner/f", "here").link("link", "real");
    for mount in ["link", "link/inner", "link/inner/f"] {
        let mut command = scene.command(&["run", "--ro", &scene.path(mount), "cat", "f"]);
        Ran::from(command.current_dir(scene.path("link/inner"))).prints("here");
    }
}

#[test]
fn a_mount_is_at_most_128_names_deep() {
    let scene = Scene::new();
    scene.shell(&["--tmpfs", &"/a".repeat(128)], "true").prints("");
    scene.shell(&["--tmpfs", &"/a".repeat(129)], "true").refuses(125, &["over 128 names"]);
}
