//! Mounts and standard streams, as the guest and the host both use them.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_getfl};

use crate::scene::{Ran, Scene};

/// Runs `before`, then `meanwhile` on the host, then `after`, in one shell that has `data` at
/// `/data`. Returns what `after` prints.
fn around(scene: &Scene, before: &str, meanwhile: impl FnOnce(), after: &str) -> String {
    let script = format!("set -e; cd /data; {{ {before}; }} >/dev/null; echo; read line; {after}");
    let mut command = scene.command(&["run", "--rw", "data::/data", "sh", "-c", &script]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.skip_until(b'\n').unwrap();
    meanwhile();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    let mut text = String::new();
    output.read_to_string(&mut text).unwrap();
    assert!(child.wait().unwrap().success(), "{text}");
    text
}

#[test]
fn the_hosts_changes_are_seen_at_once() {
    let scene = Scene::new();
    scene.file("data/d/a", "old").file("data/kind", "").link("data/link", "d/a");
    let replace_everything = || {
        fs::remove_dir_all(scene.path("data/d")).unwrap();
        fs::remove_file(scene.path("data/kind")).unwrap();
        fs::remove_file(scene.path("data/link")).unwrap();
        scene.file("data/d/a", "1").file("data/kind/b", "2").file("data/new", "3");
        scene.link("data/link", "new");
    };
    let before = "cat d/a kind link; ls . d; test ! -e new";
    assert_eq!(around(&scene, before, replace_everything, "cat d/a kind/b new link"), "1233");
}

#[test]
fn a_file_that_is_opened_often_is_still_the_hosts_to_change() {
    let scene = Scene::new();
    scene.file("data/replaced", "old").file("data/closed", "old").file("data/new", "new");
    let change = || {
        fs::rename(scene.path("data/new"), scene.path("data/replaced")).unwrap();
        fs::set_permissions(scene.path("data/closed"), Permissions::from_mode(0o200)).unwrap();
    };
    let before = "for i in 1 2 3 4; do : <replaced <closed; done";
    let after = "(: <closed) 2>/dev/null || echo refused; cat replaced";
    assert_eq!(around(&scene, before, change, after), "refused\nnew");
}

#[test]
fn a_file_that_was_opened_often_is_closed_on_the_host() {
    let scene = Scene::new();
    scene.file("data/file", "");
    let is_held = || {
        let tables = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path().join("fd"));
        let mut descriptors = tables.flat_map(fs::read_dir).flatten().flatten();
        let id = |path| fs::metadata(path).map(|file| (file.dev(), file.ino())).ok();
        let wanted = id(scene.path("data/file").into());
        descriptors.any(|descriptor| id(descriptor.path()) == wanted)
    };
    let await_closing = || {
        let mut tries = (0..3000).inspect(|_| thread::sleep(Duration::from_millis(10)));
        assert!(tries.any(|_| !is_held()));
    };
    around(&scene, "for i in 1 2 3 4; do : <file; done", await_closing, ":");
}

#[test]
fn a_deep_path_follows_the_hosts_changes_to_any_part_of_it() {
    let scene = Scene::new();
    scene.file("data/a/b/c/f", "old").file("data/a/up", "old").link("data/a/b/c/link", "../../up");
    scene.file("data/x/y/z/f", "old");
    let change = || {
        let rename = |from, to| fs::rename(scene.path(from), scene.path(to)).unwrap();
        rename("data/a", "data/old-a");
        rename("data/x/y", "data/old-y");
        scene.file("data/a/up", "1").file("data/x/y/z/f", "2");
        rename("data/old-a/b", "data/a/b");
        scene.link("data/a/b/c/new-link", "../../up");
    };
    let after = "cat a/b/c/f a/b/c/new-link a/b/c/link x/y/z/f";
    assert_eq!(around(&scene, "cat a/b/c/f a/b/c/link x/y/z/f", change, after), "old112");
}

#[test]
fn dot_dot_follows_a_directory_that_the_host_has_moved() {
    let scene = Scene::new();
    scene.file("data/a/b/c/d/f", "").file("data/a/up", "old");
    let change = || {
        fs::rename(scene.path("data/a"), scene.path("data/old-a")).unwrap();
        scene.file("data/a/up", "new");
        fs::rename(scene.path("data/old-a/b"), scene.path("data/a/b")).unwrap();
    };
    let after = "cd -P a/b/c/d; cat ../../../up; echo >../../../made";
    assert_eq!(around(&scene, "cat a/b/c/d/f", change, after), "new");
    assert_eq!(scene.read("data/a/made"), b"\n");
}

/// Has the host put another directory in the place of `data/a/b`, after the guest has used that.
fn after_a_swap(after: &str) -> (Scene, String) {
    let scene = Scene::new();
    scene.file("data/a/b/f", "old").file("data/a/b/g", "old");
    let swap = || {
        fs::rename(scene.path("data/a/b"), scene.path("data/old")).unwrap();
        scene.file("data/a/b/f", "1").file("data/a/b/g", "2");
    };
    let printed = around(&scene, "cat a/b/f a/b/g", swap, after);
    assert_eq!([scene.read("data/old/f"), scene.read("data/old/g")], [b"old"; 2]);
    assert_eq!(fs::read_dir(scene.path("data/old")).unwrap().count(), 2);
    (scene, printed)
}

#[test]
fn a_file_that_was_opened_in_a_replaced_directory_is_found_again_by_its_descriptor() {
    let after = "exec 3<a/b/f; printf + >>/proc/self/fd/3; ln -L /proc/self/fd/3 linked
                 mv a/b/f a/b/moved; cat linked; readlink /proc/self/fd/3";
    assert_eq!(after_a_swap(after).1, "1+/data/a/b/moved\n");
}

#[test]
fn names_change_in_the_directory_that_has_the_path_now() {
    let after = "printf 3 >a/b/new; mkdir a/b/d; ln a/b/f a/b/d/h; mv a/b/g a/b/d/i; rm a/b/f
                 chmod 600 a/b/new; cat a/b/d/h a/b/d/i a/b/new; ls a/b";
    let (scene, printed) = after_a_swap(after);
    assert_eq!(printed, "123d\nnew\n");
    assert_eq!(fs::metadata(scene.path("data/a/b/new")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_link_that_the_host_puts_in_a_deep_path_is_resolved_in_the_view() {
    let scene = Scene::new();
    scene.file("data/a/b/c/env", "").file("data/x/y/z/f", "").file("outside/z/f", "");
    let change = || {
        fs::remove_dir_all(scene.path("data/a/b")).unwrap();
        fs::remove_dir_all(scene.path("data/x/y")).unwrap();
        scene.link("data/a/b", "/tmp").link("data/x/y", &scene.path("outside"));
    };
    let before = "cat a/b/c/env x/y/z/f; mkdir /tmp/c; ln -s there /tmp/c/link; echo >/tmp/c/f";
    let after = "test ! -e x/y/z/f -a ! -r x/y/z/f -a ! -e a/b/c/env -a -s a/b/c/f -a -r a/b/c/f
                 readlink a/b/c/link";
    assert_eq!(around(&scene, before, change, after), "there\n");
}

#[test]
fn a_mount_deep_inside_another_hides_what_the_host_has_there() {
    let scene = Scene::new();
    scene.file("data/a/b/c/hidden", "");
    let script = "cd /data; echo >a/b/c/own
                  for way in a ./a /data/a; do
                      test -e $way/b/c/own -a ! -e $way/b/c/hidden && ls $way/b/c
                  done";
    scene
        .shell(&["--rw", "data::/data", "--tmpfs", "/data/a/b/c"], script)
        .prints(&"own\n".repeat(3));
}

/// The host calls of 1,000 `stat`s of a deep file, and of the shell's own start.
fn host_calls_for_a_deep_file(namespaces: &str) -> u64 {
    let scene = Scene::new();
    scene.file("data/a/b/c/d/e/f", "");
    let script =
        "i=0; while test $i -lt 1000 -a -f /data/a/b/c/d/e/f; do i=$((i + 1)); done; echo $i";
    let mut command =
        scene.command(&["run", "--ro", "data::/data", "--stats", "stats", "sh", "-c", script]);
    Ran::from(command.env("CLATHRA_NAMESPACES", namespaces)).prints("1000\n");
    let stats: serde_json::Value = serde_json::from_slice(&scene.read("stats")).unwrap();
    stats["host_calls"].as_u64().unwrap()
}

#[test]
#[cfg_attr(no_namespaces, ignore = "this host allows no user namespaces")]
fn a_deep_file_takes_one_host_call_with_namespaces() {
    assert!((1000..1500).contains(&host_calls_for_a_deep_file("auto")));
}

#[test]
fn a_deep_file_that_is_known_takes_two_host_calls_without_namespaces() {
    assert!((2000..2500).contains(&host_calls_for_a_deep_file("off")));
}

#[test]
fn what_is_in_use_follows_the_hosts_renames() {
    let scene = Scene::new();
    scene.file("data/d/a", "kept");
    let rename = || {
        fs::rename(scene.path("data/d/a"), scene.path("data/d/b")).unwrap();
        scene.file("data/d/a", "other");
        fs::rename(scene.path("data/d"), scene.path("data/e")).unwrap();
    };
    let after = "test ! -e /data/d; cat /proc/self/fd/3; echo made >c";
    assert_eq!(around(&scene, "cd d; exec 3<a", rename, after), "kept");
    assert_eq!(scene.read("data/e/c"), b"made\n");
}

#[test]
fn links_and_dot_dot_are_resolved_in_the_view() {
    let scene = Scene::new();
    scene.file("beside", "host").link("data/relative", "../beside");
    scene.link("data/absolute", &scene.path("beside")).link("data/system", "/usr/bin/env");
    let script = "cd /data; for f in relative absolute ../beside system; do
                      if test -e $f; then echo $f; fi
                  done";
    scene.shell(&["--ro", "data::/data"], script).prints("system\n");
}

#[test]
fn a_mount_inside_another_is_listed_and_stays_put() {
    let scene = Scene::new();
    scene.file("outer/covered/a", "").file("inner/b", "").file("single", "text");
    let options = [
        ["--rw", "outer::/m"],
        ["--rw", "inner::/m/covered"],
        ["--tmpfs", "/m/covered/supplied/memory"],
        ["--rw", "single::/tmp/made/file"],
    ];
    let script = "cd /m; echo covered/* covered/supplied/* /tmp/made/*
                  echo more >>/tmp/made/file
                  rmdir covered 2>&1; rm /tmp/made/file 2>&1; ln covered/b b 2>&1; true";
    let output = scene.shell(options.as_flattened(), script).output();
    let mut lines = output.lines();
    let names = "covered/b covered/supplied covered/supplied/memory /tmp/made/file";
    assert_eq!(lines.next(), Some(names));
    let errors: Vec<_> = lines.filter_map(|line| line.rsplit(": ").next()).collect();
    let expected =
        ["Device or resource busy", "Read-only file system", "Invalid cross-device link"];
    assert_eq!(errors, expected);
    assert_eq!(scene.read("single"), b"textmore\n");
}

#[test]
fn a_mapping_for_writing_clears_the_set_id_bits() {
    const STORE: &str = r#"
        #include <fcntl.h>
        #include <sys/mman.h>
        int main(int argc, char **argv) {
            char *page = mmap(0, 1, PROT_READ, MAP_SHARED, argc > 1 ? open(argv[1], O_RDWR) : 0, 0);
            if (mprotect(page, 1, PROT_READ | PROT_WRITE) == 0)
                *page = 'X';
        }
    "#;
    let scene = Scene::new();
    scene.compile("store", STORE);
    for (mode, script) in [(0o4755, "./store a"), (0o2755, "./store a"), (0o6755, "./store")] {
        fs::set_permissions(scene.file("a", "text").path("a"), Permissions::from_mode(mode))
            .unwrap();
        let file = File::options().read(true).write(true).open(scene.path("a")).unwrap();
        Ran::from(scene.command(&["run", "--rw", ".", "sh", "-c", script]).stdin(file)).prints("");
        assert_eq!(scene.read("a"), b"Xext");
        assert_eq!(fs::metadata(scene.path("a")).unwrap().mode() & 0o7777, 0o755);
    }
}

#[test]
fn a_set_id_bit_that_the_host_would_not_get_is_refused() {
    let scene = Scene::new();
    let ran = scene.file("a", "").shell(&["--rw", "."], "mkdir d; chmod g+s d && chmod u+s a");
    assert!(ran.exits(1).stderr.contains("'a': Operation not permitted"));
}

/// A file system that delays allocation shows a file's blocks as such until they have been written.
#[test]
fn sync_writes_a_file_that_has_been_closed() {
    const FS_IOC_FIEMAP: libc::Ioctl = 0xc020_660b;
    const DELAYED: u64 = 4;
    let (scene, disk) = (Scene::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let mount = format!("{}::/disk", disk.path().display());
    for sync in ["sync", "sync -f /disk"] {
        scene
            .shell(&["--rw", &mount], &format!("rm -f /disk/a; seq 9999 >/disk/a; {sync}"))
            .prints("");
        // A `struct fiemap` for the whole file, with room for one extent.
        let mut map = [0, u64::MAX, 0, 1, 0, 0, 0, 0, 0, 0, 0];
        let file = File::open(disk.path().join("a")).unwrap();
        // SAFETY: the host fills no more extents than there is room for.
        unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, map.as_mut_ptr()) };
        assert_eq!(map[9] & DELAYED, 0, "{sync}");
    }
}

#[test]
fn a_redirected_stream_shares_the_callers_position() {
    let scene = Scene::new();
    scene.file("input", "one\ntwo\n");
    let mut input = File::open(scene.path("input")).unwrap();
    let mut output = File::create(scene.path("output")).unwrap();
    output.write_all(b"before\n").unwrap();
    let mut command = scene.command(&["run", "head", "-n1"]);
    command.stdin(input.try_clone().unwrap()).stdout(output.try_clone().unwrap());
    Ran::from(&mut command).prints("");
    std::io::copy(&mut input, &mut output).unwrap();
    assert_eq!(scene.read("output"), b"before\none\ntwo\n");
}

#[test]
fn the_callers_stream_keeps_its_flags() {
    let scene = Scene::new();
    let (reader, _writer) = pipe().unwrap();
    let mut command = scene.command(&["run", "dd", "iflag=nonblock"]);
    let ran = Ran::from(command.stdin(reader.try_clone().unwrap())).exits(1);
    assert!(ran.stderr.contains("temporarily unavailable"), "{}", ran.stderr);
    assert!(!fcntl_getfl(&reader).unwrap().contains(OFlags::NONBLOCK));
}

#[test]
fn standard_streams_can_be_opened_by_name() {
    Scene::new()
        .shell(&[], "echo one >/dev/stdout; echo two | cat /dev/stdin")
        .prints("one\ntwo\n");
}
