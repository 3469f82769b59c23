//! What `checkpoint` and `restore` refuse, and that a refusal loses nothing.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::{FIXTURE, Named, restore, restore_copy};
use crate::scene::{Ran, Scene};

const WAITS: &str = "echo ready; read; echo went on";

#[test]
fn an_image_gets_only_what_its_user_grants() {
    let scene = Scene::new();
    scene.file("data/file", "old\n").file("other/file", "new\n");
    Named::shell(&scene, &["--ro", "data::/data"], "echo ready; read; cat /data/file").save();
    assert_eq!(fs::metadata(scene.path("image")).unwrap().permissions().mode() & 0o777, 0o600);
    let ask = format!("ro {} at /data", scene.path("data"));
    scene
        .clathra(&["restore", "image"])
        .refuses(125, &[&ask, "the system view", "--accept-policy"]);
    restore(&scene).prints("old\n");

    let bare = "version = 1\n[program]\npath = '/bin/true'\n";
    let other = format!("{bare}[[mount]]\nkind = 'ro'\npath = '/data'\nhost = 'other'\n");
    scene.file("bare.toml", bare).file("other.toml", other);
    scene.clathra(&["restore", "--copy", "-m", "other.toml", "image"]).prints("new\n");
    let ran = scene.clathra(&["restore", "--copy", "-m", "bare.toml", "image"]).exits(1);
    assert!(ran.stderr.contains("No such file"), "{}", ran.stderr);
    scene.clathra(&["restore", "--env", "A=1", "image"]).refuses(125, &["--env means nothing"]);
}

#[test]
fn an_open_file_that_the_new_policy_refuses_stops_the_restore() {
    let scene = Scene::new();
    scene.file("data/log", "");
    Named::shell(&scene, &["--rw", "data::/data"], &format!("exec 3>>/data/log; {WAITS}")).save();
    let under =
        |option| scene.clathra(&["restore", "--accept-policy", option, "data::/data", "image"]);
    under("--ro").refuses(125, &["cannot open \"/data/log\": read-only file system"]);
    fs::remove_file(scene.path("data/log")).unwrap();
    under("--rw").refuses(125, &["cannot find \"/data/log\""]);
}

#[test]
fn a_mapped_file_may_be_a_copy_but_must_not_have_changed() {
    let scene = Scene::new();
    let mut program = fs::read("/bin/bash").unwrap();
    scene.executable("shell", &program);
    Named::run(&scene, &["./shell", "-c", WAITS]).save();
    fs::remove_file(scene.path("shell")).unwrap();
    scene.executable("shell", &program);
    restore(&scene).prints("went on\n");

    let modified = fs::metadata(scene.path("shell")).unwrap().modified().unwrap();
    *program.last_mut().unwrap() ^= 1;
    scene.file("shell", &program);
    fs::File::open(scene.path("shell")).unwrap().set_modified(modified).unwrap();
    restore_copy(&scene).refuses(125, &["the file", "shell\" has changed"]);
}

#[test]
fn a_program_that_was_replaced_before_the_checkpoint_is_carried() {
    let scene = Scene::new();
    scene.executable("bin/shell", fs::read("/bin/bash").unwrap());
    let named = Named::run(&scene, &["--ro", "bin::/app", "/app/shell", "-c", WAITS]);
    fs::remove_file(scene.path("bin/shell")).unwrap();
    scene.file("bin/shell", "an upgrade");
    named.save();
    restore(&scene).prints("went on\n");
}

#[test]
fn damage_is_named() {
    let (scene, whole) = (Scene::new(), fs::read(FIXTURE).unwrap());
    let flipped = |at: usize| {
        let mut image = whole.clone();
        image[at] ^= 2;
        image
    };
    let cases = [
        (Vec::new(), "does not start as one does"),
        (b"version = 1\n".repeat(9), "does not start as one does"),
        (flipped(8), "has version 3"),
        (flipped(30), "its header fails its checksum"),
        (flipped(whole.len() / 2), "it fails its checksum"),
        (flipped(whole.len() - 1), "it fails its checksum"),
        (whole[..30].into(), "cut short"),
        (whole[..whole.len() - 1].into(), "cut short"),
        ([&whole[..], b"\n"].concat(), "has grown"),
    ];
    for (image, cause) in cases {
        scene.file("image", image);
        restore(&scene).refuses(125, &["\"image\"", cause]);
        let input = fs::File::open(scene.path("image")).unwrap();
        Ran::from(scene.command(&["restore", "-"]).stdin(input)).refuses(125, &[cause]);
    }
    scene.clathra(&["restore", "absent"]).refuses(125, &["no such file"]);
}

#[test]
fn a_failed_checkpoint_leaves_the_sandbox_running_and_the_old_image_whole() {
    let scene = Scene::new();
    scene.file("image", "old").file("data/log", "");
    let script = format!("exec 3>>/data/log; head -c 4M /dev/urandom >/tmp/bulk; {WAITS}");
    let named = Named::shell(&scene, &["--rw", "data::/data"], &script);
    named.checkpoint(&["-o", "absent/image"]).refuses(125, &["no such file"]);
    named.checkpoint(&["-o", "/dev/full"]).refuses(125, &["no space left"]);

    let mut client = scene.command(&["checkpoint", &named.name, "-o", "-"]);
    let mut client = client.stdout(Stdio::piped()).spawn().unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0; 100_000]).unwrap();
    client.kill().and_then(|()| client.wait()).unwrap();

    fs::rename(scene.path("data/log"), scene.path("data/log.1")).unwrap();
    named.checkpoint(&["-o", "image"]).refuses(125, &["\"/data/log\" is open for writing"]);
    assert_eq!(
        (scene.read("image"), fs::read_dir(scene.path("")).unwrap().count()),
        (b"old".into(), 3)
    );
    named.finish().prints("went on\n");
}

#[test]
fn a_name_is_plain_and_belongs_to_one_sandbox() {
    let scene = Scene::new();
    let named = Named::shell(&scene, &[], WAITS);
    let name = named.name.clone();
    scene.run(&["--name", &name, "true"]).refuses(125, &["another sandbox is called"]);
    scene.run(&["--name", "a/b", "true"]).refuses(125, &["a name is up to 64"]);
    scene.run(&["--name", "x", "--backend", "sgx-sim", "true"]).refuses(125, &["linux backend"]);
    named.finish().prints("went on\n");
    scene.clathra(&["checkpoint", &name, "-o", "image"]).refuses(125, &["no sandbox is called"]);
}
