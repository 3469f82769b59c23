//! `run -m` with a signed manifest: what the guest has, and what the host may add.

use std::fs;
use std::process::Command;

use super::{manifest, mount, shell_manifest};
use crate::scene::Scene;

#[test]
fn the_system_view_has_only_what_is_pinned() {
    let scene = Scene::new();
    scene.sign(&shell_manifest("include = [\"/bin/cat\"]"));
    let script = "for it in /bin/cat /bin/ls /etc/os-release; do test -e $it && echo $it; done; \
                  echo $HOME $PWD $LANG; umask; exec /bin/cat /etc/passwd";
    scene
        .run_signed(&[script])
        .prints("/bin/cat\n/home/user /\n0022\nuser1000:x:1000:1000::/home/user:/bin/sh\n");
}

#[test]
fn a_changed_file_cannot_be_read() {
    let scene = Scene::new();
    let program = r#"path = "/bin/cat", args = ["/conf/file"]"#;
    scene.file("conf/file", "one\n");
    scene.sign(&(manifest(program, "") + &mount("trusted", "/conf", "conf")));
    scene.run_signed(&[]).prints("one\n");
    let ran = scene.file("conf/file", "two\n").run_signed(&[]).exits(1);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("Input/output"), "{ran:?}");
}

#[test]
fn libraries_are_found_as_the_loader_finds_them() {
    let scene = Scene::new();
    let cc = |source: &str, arguments: &str| {
        let mut cc = Command::new("cc");
        scene.file("source.c", source);
        cc.arg("source.c").args(arguments.split(' ')).current_dir(scene.path(""));
        assert!(cc.status().unwrap().success());
    };
    fs::create_dir_all(scene.path("app/lib")).unwrap();
    let library = "double cbrt(double); int root(int n) { return cbrt(n) + 0.5; }";
    cc(library, "-shared -fPIC -lm -o app/lib/libroot.so");
    let program = "int root(int); int main(void) { return root(343); }";
    cc(program, "-Lapp/lib -lroot -Wl,-rpath,$ORIGIN/lib -o app/run");

    let text = manifest(r#"path = "/app/run""#, "") + &mount("trusted", "/app", "app");
    scene.sign(&text);
    scene.run_signed(&[]).exits(7);
    fs::remove_file(scene.path("app/lib/libroot.so")).unwrap();
    scene.try_to_sign(&text).refuses(125, &["libroot.so"]);
}

#[test]
fn a_script_brings_its_interpreter() {
    let scene = Scene::new();
    scene.executable("app/run", "#!/usr/bin/env sh\necho found\n");
    scene.sign(&(manifest(r#"path = "/app/run""#, "") + &mount("trusted", "/app", "app")));
    scene.run_signed(&[]).prints("found\n");
}

#[test]
fn a_wasm_program_brings_the_engine() {
    let scene = Scene::new();
    scene.file("app/hello.wat", include_str!("../../../../examples/hello.wat"));
    let text = manifest(r#"path = "/app/hello.wat""#, "") + &mount("trusted", "/app", "app");
    scene.sign(&text.replace("256M", "1G"));
    scene.run_signed(&[]).prints("Hello from WebAssembly!\n");
    let ran = scene.file("app.signed.engine/engine", "another").run_signed(&[]);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("nput/output error"), "{ran:?}");
}

#[test]
fn the_files_can_move_together() {
    let scene = Scene::new();
    scene.file("conf/file", "one\n").file("moved/other", "");
    scene.sign(&(shell_manifest("") + &mount("trusted", "/conf", "conf")));
    for name in ["conf", "app.signed", "app.signed.pages", "app.signed.index"] {
        fs::rename(scene.path(name), scene.path(&format!("moved/{name}"))).unwrap();
    }
    scene.run_enclave(&["-m", "moved/app.signed", "read it </conf/file; echo $it"]).prints("one\n");
}

#[test]
fn the_host_adds_nothing_unless_it_may() {
    let scene = Scene::new();
    scene.sign(&manifest(r#"path = "/bin/echo""#, ""));
    for (options, part) in [
        (&["word"][..], "host_args"),
        (&["--env", "A=1"], "host_env"),
        (&["--trace"], "debug"),
        (&["--ro", "."], "a mount"),
        (&["--connect", "127.0.0.1:1"], "--connect"),
        (&["--enclave-size", "1G"], "--enclave-size"),
        (&["--backend", "linux"], "only in an enclave"),
    ] {
        scene.run_signed(options).refuses(125, &[part]);
    }
}

#[test]
fn the_enclave_does_not_believe_an_edited_manifest() {
    let scene = Scene::new();
    scene.sign(&manifest(r#"path = "/bin/echo""#, ""));
    let text = String::from_utf8(scene.read("app.signed")).unwrap();
    scene.file("app.signed", text.replace("= false", "= true"));
    scene.run_signed(&["word"]).refuses(125, &["arguments"]);
    scene.run_signed(&["--env", "A=1"]).refuses(125, &["variables"]);
}

#[test]
fn variables_of_the_host_never_replace_those_of_the_manifest() {
    let scene = Scene::new();
    let program = r#"path = "/bin/sh", args = ["-c", "echo $A $B $SECRET"], env = { A = "own" }"#;
    scene.sign(&manifest(&format!("{program}, pass_env = [\"SECRET\"]"), "host_env = true"));
    scene.run_signed(&["--env", "B=added"]).prints("own added hush\n");
    scene.run_signed(&["--env", "A=other"]).refuses(125, &["a variable that the manifest sets"]);
}

#[test]
fn only_the_image_that_was_signed_runs() {
    let scene = Scene::new();
    scene.sign(&shell_manifest("host_env = true"));
    let other = scene.read("app.signed.pages");
    scene.sign(&shell_manifest(""));
    scene.file("app.signed.pages", &other).run_signed(&[]).refuses(125, &["not the one"]);
    scene.file("app.signed.pages", &other[..99]).run_signed(&[]).refuses(125, &["damaged"]);
    fs::remove_file(scene.path("app.signed.pages")).unwrap();
    scene.run_signed(&[]).refuses(125, &["app.signed.pages", "travel together"]);
}

#[test]
fn the_default_backend_is_hardware() {
    let scene = Scene::new();
    scene.sign(&shell_manifest(""));
    let (default, named) = (["-m", "app.signed", "true"], ["--backend", "sgx"]);
    let (default, named) = (scene.run(&default), scene.run(&[&named[..], &default].concat()));
    assert_eq!((default.status, default.stderr), (named.status, named.stderr));
}
