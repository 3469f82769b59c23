//! The files that an image leaves outside, and what may have become of them by the restore.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::SystemTime;

use super::{Named, restore, restore_copy, vault_scene};
use crate::scene::{Ran, Scene};

/// Saves a shell that has run `before` in `/data`, and will run `after`.
fn save(scene: &Scene, before: &str, after: &str) {
    let script = format!("cd /data; {before}; echo ready; read; {after}");
    Named::shell(scene, &["--rw", "data::/data"], &script).save();
}

fn append(scene: &Scene, name: &str, text: &str) {
    File::options()
        .append(true)
        .open(scene.path(name))
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

fn replace(scene: &Scene, name: &str, text: &str) {
    fs::rename(scene.file("new", text).path("new"), scene.path(name)).unwrap();
}

#[test]
fn an_input_must_still_have_its_bytes() {
    let scene = Scene::new();
    save(scene.file("data/in", "1\n2\n3\n"), "exec 3<in; read <&3", "cat <&3");
    let modified = fs::metadata(scene.path("data/in")).unwrap().modified().unwrap();
    File::open(scene.file("data/in", "1\n2\n4\n").path("data/in"))
        .and_then(|file| file.set_modified(modified))
        .unwrap();
    restore(&scene).refuses(125, &["\"/data/in\" has changed"]);
    replace(&scene, "data/in", "0\n2\n3\n4\n");
    restore(&scene).refuses(125, &["\"/data/in\" has changed"]);
    restore(scene.file("data/in", "1\n2\n")).refuses(125, &["\"/data/in\" is shorter"]);
    fs::remove_file(scene.path("data/in")).unwrap();
    fs::create_dir(scene.path("data/in")).unwrap();
    restore(&scene).refuses(125, &["\"/data/in\" is no longer a regular file"]);
    fs::remove_dir(scene.path("data/in")).unwrap();
    replace(&scene, "data/in", "1\n2\n3\n");
    restore(&scene).prints("2\n3\n");
}

#[test]
fn a_log_may_have_grown_for_its_reader_and_for_its_appender() {
    let scene = Scene::new();
    save(scene.file("data/log", "1\n2"), "exec 3<log 4>>log; read <&3", "echo 4 >&4; cat <&3");
    restore(scene.file("data/log", "")).refuses(125, &["\"/data/log\" is shorter"]);
    restore(scene.file("data/log", "1\n2\n3\n")).prints("2\n3\n4\n");
}

#[test]
fn a_writer_does_not_go_on_over_what_has_been_added() {
    let scene = Scene::new();
    save(scene.file("data/out", ""), "exec 3>out; echo 1 >&3", "echo 2 >&3; cat out");
    append(&scene, "data/out", "precious\n");
    restore(&scene).refuses(125, &["\"/data/out\" has grown"]);
    assert_eq!(scene.read("data/out"), b"1\nprecious\n");
    restore(scene.file("data/out", "1\n")).prints("1\n2\n");
}

#[test]
fn a_file_in_a_vault_is_compared_too() {
    let scene = vault_scene();
    let shell = |script| ["-m", "app.toml", "--", "-c", script];
    let script = "seq 3 >/data/in; exec 3</data/in; read <&3; echo ready; read; cat <&3";
    Named::run(&scene, &shell(script)).save();
    scene.run(&shell("seq 4 9 >/data/in")).prints("");
    restore(&scene).refuses(125, &["\"/data/in\" has changed"]);
    scene.run(&shell("seq 4 >/data/in")).prints("");
    restore(&scene).prints("2\n3\n4\n");
}

#[test]
fn a_huge_file_is_sampled_and_must_not_have_been_rewritten() {
    const SIZE: u64 = 1 << 36;
    let scene = Scene::new();
    let make = |last: &[u8]| {
        let file = File::create(scene.path("data/new")).unwrap();
        file.write_all_at(b"1\n2\n", 0).and_then(|()| file.write_all_at(last, SIZE)).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fs::rename(scene.path("data/new"), scene.path("data/huge")).unwrap();
        file
    };
    scene.file("data/new", "");
    // It stays open, so that no copy gets its inode.
    let first = make(b"end");
    save(&scene, "exec 3<huge; read <&3", "read next <&3; echo $next");
    first.write_all_at(b"x", SIZE / 2 + (3 << 20)).unwrap();
    restore(&scene).refuses(125, &["\"/data/huge\" has been written to"]);
    make(b"END");
    restore(&scene).refuses(125, &["\"/data/huge\" has changed"]);
    make(b"end");
    restore(&scene).prints("2\n");
}

const MAPPER: &str = r#"
    #include <fcntl.h>
    #include <stdio.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(void) {
        int fd = open("/data/table", O_RDWR);
        char *table = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        close(fd);
        table[0] = 'A';
        write(1, "ready\n", 6);
        getchar();
        table[1] = 'B';
    }
"#;

#[test]
fn stores_through_a_shared_mapping_go_to_the_same_contents_or_nowhere() {
    let scene = Scene::new();
    scene.compile("mapper", MAPPER).file("data/table", "abc");
    let named = Named::run(&scene, &["--rw", "data::/data", "./mapper"]);
    fs::rename(scene.path("data/table"), scene.path("data/moved")).unwrap();
    named.checkpoint(&["-o", "image"]).refuses(125, &["\"/data/table\" is open for writing"]);
    fs::rename(scene.path("data/moved"), scene.path("data/table")).unwrap();
    named.save();
    restore(scene.file("data/table", "abc")).refuses(125, &["\"/data/table\" has changed"]);
    restore(scene.file("data/table", "Abc")).prints("");
    assert_eq!(scene.read("data/table"), b"ABc");
}

#[test]
fn standard_input_goes_on_at_its_offset_in_the_same_file() {
    let scene = Scene::new();
    scene.file("in", "1\n2\n3\n").file("other", "4\n5\n6\n").file("data/wait", "");
    let input = |name| Stdio::from(File::open(scene.path(name)).unwrap());
    let script = "read; echo ready; while [ -e /data/wait ]; do sleep 0.01; done; cat";
    let arguments = ["--ro", "data::/data", "bash", "-c", script];
    let mut named = Named::start_with(&scene, "run", &arguments, input("in"));
    named.expect("ready\n");
    named.save();
    fs::remove_file(scene.path("data/wait")).unwrap();
    let from = |name| {
        Ran::from(scene.command(&["restore", "--accept-policy", "image"]).stdin(input(name)))
    };
    restore_copy(&scene).refuses(125, &["standard input", "2 of 6 bytes"]);
    from("other").refuses(125, &["standard input"]);
    from("in").prints("2\n3\n");
}
