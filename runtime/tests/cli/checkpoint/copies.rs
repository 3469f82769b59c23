//! An image is restored once, unless its user asks for a copy; and none is lost on its way.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread;

use super::{FIXTURE, Named, restore, restore_copy};
use crate::scene::{Ran, Scene};

const WAITS: &str = "echo ready; read; echo went on";
const SECOND: [&str; 3] = ["has been restored before", "same keys", "--copy"];

fn saved() -> Scene {
    let scene = Scene::new();
    Named::shell(&scene, &[], WAITS).save();
    scene
}

/// Runs `command` with `bytes` in a pipe for its input.
fn fed(command: &mut Command, bytes: Vec<u8>) -> Ran {
    let (reader, mut writer) = std::io::pipe().unwrap();
    thread::spawn(move || writer.write_all(&bytes));
    Ran::from(command.stdin(reader))
}

#[test]
fn a_second_restore_needs_asking_for_under_any_name() {
    let scene = saved();
    fs::set_permissions(scene.path("image"), Permissions::from_mode(0o400)).unwrap();
    restore(&scene).prints("went on\n");
    restore(&scene).refuses(125, &SECOND);
    scene.file("other", scene.read("image"));
    scene.clathra(&["restore", "--accept-policy", "other"]).refuses(125, &SECOND);
    let mut from_pipe = scene.command(&["restore", "--accept-policy", "-"]);
    fed(&mut from_pipe, scene.read("image")).refuses(125, &SECOND);
    restore_copy(&scene).prints("went on\n");
    let records = fs::read_dir(scene.path(".state/clathra/restored")).unwrap();
    assert_eq!(records.map(|it| it.unwrap().metadata().unwrap().len()).collect::<Vec<_>>(), [1]);
}

#[test]
fn a_copy_counts_as_a_restore_and_so_does_one_of_version_1() {
    let scene = Scene::new();
    scene.clathra(&["restore", "--copy", FIXTURE]).prints("whole\n");
    scene.clathra(&["restore", FIXTURE]).refuses(125, &SECOND);
}

#[test]
fn of_restores_at_once_only_one_goes_on() {
    let scene = saved();
    let mut statuses = thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| restore(&scene).status)).map(|it| it.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [0, 125, 125, 125, 125, 125].map(Some));
}

#[test]
fn a_restore_that_is_killed_once_its_guests_run_has_counted() {
    let scene = Scene::new();
    Named::shell(&scene, &[], "echo ready; read; echo went on; sleep 1000").save();
    let mut named =
        Named::start_with(&scene, "restore", &["--accept-policy", "image"], Stdio::null());
    named.expect("went on\n");
    restore(&scene).refuses(125, &SECOND);
    drop(named);
    restore(&scene).refuses(125, &SECOND);
}

#[test]
fn the_image_of_a_sandbox_that_was_left_running_is_a_copy() {
    let scene = Scene::new();
    let named = Named::shell(&scene, &[], WAITS);
    named.checkpoint(&["--leave-running", "-o", "image"]).prints("");
    restore(&scene).refuses(125, &["was left running", "--copy"]);
    restore_copy(&scene).prints("went on\n");
}

#[test]
fn the_record_is_in_the_first_place_that_can_hold_it_and_is_looked_for_in_all() {
    let scene = saved();
    scene.file("home/.profile", "").file("blocked", "");
    let under = |variables: &[(&str, &str)]| {
        let mut command = scene.command(&["restore", "--accept-policy", "image"]);
        command.env_remove("XDG_STATE_HOME");
        Ran::from(command.envs(variables.iter().map(|(name, it)| (name, scene.path(it)))))
    };
    under(&[("STATE_DIRECTORY", "service")]).prints("went on\n");
    under(&[("STATE_DIRECTORY", "service")]).refuses(125, &SECOND);
    under(&[("XDG_STATE_HOME", "blocked"), ("HOME", "home")]).prints("went on\n");
    assert!(fs::exists(scene.path("home/.local/state/clathra/restored")).unwrap());
    under(&[("XDG_STATE_HOME", "new"), ("HOME", "home")]).refuses(125, &SECOND);
}

const WIPED: &str = r#"
    #include <fcntl.h>
    #include <stdio.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(int count, char **) {
        char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
        madvise(pages, 4096, MADV_WIPEONFORK);
        pages[0] = pages[4096] = 7;
        if (count > 1)
            write(open("/dev/clathra/move", O_WRONLY), "\n", 1);
        write(1, "ready\n", 6);
        getchar();
        printf("%d %d\n", pages[0], pages[4096]);
    }
"#;

#[test]
fn pages_that_a_fork_would_wipe_are_wiped_only_in_a_restored_sandbox() {
    let scene = Scene::new();
    let named = Named::run(scene.compile("wiped", WIPED), &["./wiped"]);
    named.checkpoint(&["--leave-running", "-o", "image"]).prints("");
    named.finish().prints("7 7\n");
    restore_copy(&scene).prints("0 7\n");
    scene.run(&["./wiped", "moves"]).prints("ready\n7 7\n");
}

#[test]
fn an_image_that_is_redirected_to_a_file_is_private_too() {
    let scene = Scene::new();
    let (named, file) =
        (Named::shell(&scene, &[], WAITS), File::create(scene.path("image")).unwrap());
    file.set_permissions(Permissions::from_mode(0o644)).unwrap();
    Ran::from(scene.command(&["checkpoint", &named.name, "-o", "-"]).stdout(file)).prints("");
    assert_eq!(fs::metadata(scene.path("image")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_sandbox_goes_on_if_the_restore_that_it_is_piped_to_refuses_it() {
    let scene = Scene::new();
    let named = Named::shell(&scene, &[], WAITS);
    let (reader, writer) = std::io::pipe().unwrap();
    // All of the image fits in the pipe, so no write fails.
    rustix::pipe::fcntl_setpipe_size(&writer, 1 << 20).unwrap();
    let mut sender = scene.command(&["checkpoint", &named.name, "-o", "-"]);
    let sender = thread::spawn(move || Ran::from(sender.stdout(writer)));
    Ran::from(scene.command(&["restore", "-"]).stdin(reader)).refuses(125, &["--accept-policy"]);
    sender.join().unwrap().refuses(125, &["broken pipe"]);
    named.finish().prints("went on\n");
}

#[test]
fn a_streamed_image_that_cannot_be_restored_is_kept() {
    let scene = Scene::new();
    scene.file("data/in", "old\n");
    let script = "exec 3</data/in; echo ready; read; cat <&3";
    let named = Named::shell(&scene, &["--ro", "data::/data"], script);
    let sent = scene.command(&["checkpoint", &named.name, "-o", "-"]).output().unwrap().stdout;
    named.finish().exits(137);
    scene.file("data/in", "new\n");
    let mut kept = String::new();
    for options in [&["restore", "-"][..], &["restore", "--accept-policy", "-"]] {
        let _ = fs::remove_file(&kept);
        let said = fed(&mut scene.command(options), sent.clone()).exits(125).stderr;
        kept = said.split_once("is kept in ").unwrap().1.lines().next().unwrap().into();
        assert_eq!(fs::read(&kept).unwrap(), sent);
    }
    assert_eq!(File::open(&kept).unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    scene.file("data/in", "old\n").clathra(&["restore", "--accept-policy", &kept]).prints("old\n");
}
