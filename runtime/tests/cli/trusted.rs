//! `trusted` mounts, and `clathra lock`.

use std::fs;

use crate::scene::{Ran, Scene};

const MANIFEST: &str = r#"version = 1
[program]
path = "/bin/sh"
args = ["-c"]
cwd = "/conf"
[[mount]]
kind = "trusted"
path = "/conf"
host = "conf" # what ships
"#;

/// Written by the first release, and never to be made again.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/trusted-1");

/// Maps the first page of a file, grows the mapping to three, and says how each step went.
const MAPPER: &str = r#"
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <stdio.h>
    #include <sys/mman.h>
    int main(int argc, char **argv) {
        char *page = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
        page == MAP_FAILED ? printf("%m\n") : printf("%.4s\n", page);
        page = mremap(page, 4096, 3 * 4096, MREMAP_MAYMOVE);
        page == MAP_FAILED ? printf("%m\n") : printf("%.4s\n", page + 2 * 4096);
    }
"#;

fn three_blocks() -> String {
    ["a", "b", "c"].map(|letter| letter.repeat(4096)).concat()
}

fn lock(scene: &Scene) {
    scene.file("app.toml", MANIFEST).file("conf/blocks", three_blocks());
    scene.clathra(&["lock", "app.toml", "-o", "locked.toml"]).prints("");
}

fn locked() -> Scene {
    let scene = Scene::new();
    lock(scene.file("conf/sub/note", "pinned\n").link("conf/link", "sub/note"));
    scene
}

fn shell(scene: &Scene, script: &str) -> Ran {
    scene.run(&["-m", "locked.toml", "--", script])
}

#[track_caller]
fn is_unreadable(scene: &Scene, file: &str) {
    let ran = shell(scene, &format!("cat {file} >/dev/null")).exits(1);
    assert!(ran.stderr.contains("Input/output error"), "{ran:?}");
}

#[test]
fn until_it_is_locked_a_trusted_mount_is_read_only() {
    let scene = Scene::new();
    scene.file("app.toml", MANIFEST).file("conf/note", "loose\n");
    let said = scene.clathra(&["check", "app.toml"]).output();
    assert!(said.contains("trusted mount /conf acts as ro until `clathra lock`"), "{said}");
    scene.run(&["-m", "app.toml", "--", "cat note; test ! -w note"]).prints("loose\n");
}

#[test]
fn check_shows_a_pin_and_no_warning() {
    let said = locked().clathra(&["check", "locked.toml"]).output();
    assert!(said.contains("trusted /conf from") && !said.contains("warning"), "{said}");
}

#[test]
fn listings_sizes_modes_and_links_are_pinned() {
    let scene = locked();
    fs::remove_file(scene.path("conf/link")).unwrap();
    scene.link("conf/link", "blocks").file("conf/planted", "");
    scene.executable("conf/sub/note", "pinned\nand more\n");
    let script = "ls; cat link; stat -c %s sub/note; test ! -e planted -a ! -x sub/note";
    shell(&scene, script).prints("blocks\nlink\nsub\npinned\n7\n");
}

#[test]
fn a_changed_block_is_an_error_and_the_others_are_not() {
    let scene = locked();
    scene.file("conf/blocks", three_blocks().replacen('b', "B", 1));
    is_unreadable(&scene, "blocks");
    shell(&scene, "head -c2 blocks; dd if=blocks bs=1 skip=8192 count=2 status=none")
        .prints("aacc");
}

#[test]
fn a_file_that_is_cut_missing_or_of_another_kind_is_an_error() {
    let scene = locked();
    is_unreadable(scene.file("conf/blocks", &three_blocks()[..8192]), "blocks");
    fs::remove_dir_all(scene.path("conf/sub")).unwrap();
    is_unreadable(&scene, "sub/note");
    is_unreadable(scene.file("conf/sub/note/inner", ""), "sub/note");
    shell(&scene, "ls sub").prints("note\n");
}

#[test]
fn pages_are_checked_as_they_are_mapped() {
    let scene = Scene::new();
    fs::create_dir(scene.path("conf")).unwrap();
    lock(scene.compile("conf/map", MAPPER));
    shell(&scene, "./map blocks").prints("aaaa\ncccc\n");
    scene.file("conf/blocks", three_blocks().replacen('c', "C", 1));
    shell(&scene, "./map blocks").prints("aaaa\nInput/output error\n");
    scene.file("conf/blocks", three_blocks().replacen('a', "A", 1));
    assert!(shell(&scene, "./map blocks").output().starts_with("Input/output error\n"));
}

#[test]
fn a_changed_program_does_not_run() {
    let scene = Scene::new();
    fs::create_dir(scene.path("conf")).unwrap();
    lock(scene.compile("conf/greet", "int puts(const char *); int main() { puts(\"hello\"); }"));
    shell(&scene, "./greet").prints("hello\n");
    let mut program = scene.read("conf/greet");
    let greeting = program.windows(5).position(|text| text == b"hello").unwrap();
    program[greeting] = b'j';
    let ran = shell(scene.file("conf/greet", program), "./greet");
    assert!(ran.stdout.is_empty() && ran.stderr.contains("Input/output error"), "{ran:?}");
}

#[test]
fn an_index_that_is_not_the_manifests_is_refused() {
    let scene = locked();
    let manifest = scene.read("locked.toml");
    lock(scene.file("conf/planted", ""));
    shell(scene.file("locked.toml", manifest), "true").refuses(125, &["/conf", "integrity"]);
    fs::remove_file(scene.path("locked.toml.index")).unwrap();
    shell(&scene, "true").refuses(125, &["locked.toml.index", "travel together"]);
}

#[test]
fn locking_keeps_the_text_and_can_be_repeated() {
    let scene = locked();
    let first = scene.read("locked.toml");
    assert!(first.starts_with(MANIFEST.as_bytes()));
    scene.clathra(&["lock", "locked.toml", "-o", "locked.toml"]).prints("");
    assert_eq!(scene.read("locked.toml"), first);
}

#[test]
fn a_locked_manifest_can_go_elsewhere_even_inside_its_mount() {
    let scene = locked();
    let mounts = r#"mount = [{ kind = "trusted", path = "/all", host = "conf" },
        { host = "conf/sub/note", path = "/one", kind = "trusted" }]"#;
    scene.file("app.toml", format!("version = 1\n{mounts}\n[program]\npath = \"/bin/sh\""));
    for _ in 0..2 {
        scene.clathra(&["lock", "app.toml", "-o", "conf/sub/out.toml"]).prints("");
        let arguments = ["-m", "conf/sub/out.toml", "--", "-c", "ls /all/sub; cat /one"];
        scene.run(&arguments).prints("note\npinned\n");
    }
}

#[test]
fn what_cannot_be_pinned_is_named() {
    let scene = locked();
    rustix::fs::mkfifoat(rustix::fs::CWD, scene.path("conf/pipe"), 0o600.into()).unwrap();
    let ran = scene.clathra(&["lock", "app.toml", "-o", "again.toml"]);
    ran.refuses(125, &["conf/pipe", "not a file, a directory or a link"]);
}

#[test]
fn an_index_of_version_1_opens() {
    let script = "cat link; test -x bin/hello; tail -n1 numbers; ls";
    let ran = Scene::new().run(&["-m", &format!("{FIXTURE}/locked.toml"), "--", script]);
    ran.prints("#!/bin/sh\necho hello\n2000\nbin\nempty\nlink\nnumbers\n");
}
