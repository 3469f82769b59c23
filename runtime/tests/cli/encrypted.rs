//! `encrypted` mounts, `clathra keygen` and `clathra vault`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

use crate::scene::{Ran, Scene};

const MANIFEST: &str = r#"version = 1
[program]
path = "/bin/sh"
args = ["-c"]
cwd = "/data"
[[mount]]
kind = "encrypted"
path = "/data"
host = "vault"
key = "file:vault.key"
"#;

/// Written by the first release, and never to be made again.
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/vault-1");

/// Stores a letter through a mapping; with an argument, syncs it, says so, and waits.
const MAPPER: &str = r#"
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <unistd.h>
    int main(int argc, char **argv) {
        char *page = mmap(0, 1, PROT_WRITE, MAP_SHARED, open("file", O_RDWR), 0);
        *page = 'X';
        if (argc > 1 && (argv[1][0] != 's' || msync(page, 1, MS_SYNC) == 0))
            write(1, "ready\n", 6), pause();
    }
"#;

fn scene() -> Scene {
    let scene = Scene::new();
    scene.file("app.toml", MANIFEST).clathra(&["keygen", "--storage", "vault.key"]).prints("");
    fs::create_dir(scene.path("vault")).unwrap();
    scene
}

fn shell(scene: &Scene, script: &str) -> Ran {
    scene.run(&["-m", "app.toml", "--", script])
}

fn vault(scene: &Scene, action: &str, from: &str, to: &str) -> Ran {
    scene.clathra(&["vault", action, "--key", "vault.key", from, to])
}

/// A sandbox that is killed when dropped.
struct Running(Child);

impl Running {
    /// Returns once the script has printed a line.
    fn start(scene: &Scene, script: &str) -> Self {
        let mut command = scene.command(&["run", "-m", "app.toml", "--", script]);
        let mut running = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn flip_the_middle(scene: &Scene) {
    let mut store = scene.read("vault/store");
    let middle = store.len() / 2;
    store[middle] ^= 1;
    scene.file("vault/store", store);
}

#[test]
fn files_last_and_the_host_sees_neither_names_nor_contents() {
    let scene = scene();
    shell(
        &scene,
        "mkdir payroll; seq -f salary-%g 9000 >t; mv t payroll/march; ln -s payroll link",
    )
    .prints("");
    shell(&scene, "tail -n1 link/march; ls").prints("salary-9000\nlink\npayroll\n");
    assert_eq!(fs::read_dir(scene.path("vault")).unwrap().count(), 1);
    let store = String::from_utf8_lossy(&scene.read("vault/store")).into_owned();
    assert!(["salary", "payroll", "march"].iter().all(|secret| !store.contains(secret)));
}

#[test]
fn another_key_is_the_wrong_key() {
    let scene = scene();
    shell(&scene, "true").prints("");
    fs::remove_file(scene.path("vault.key")).unwrap();
    scene.clathra(&["keygen", "--storage", "vault.key"]).prints("");
    shell(&scene, "true").refuses(125, &["wrong key"]);
    vault(&scene, "export", "vault", "plain").refuses(125, &["wrong key"]);
    assert!(!fs::exists(scene.path("plain")).unwrap());
}

#[test]
fn a_changed_block_fails_its_own_file_alone() {
    let scene = scene();
    shell(&scene, "seq 100000 >large; echo intact >small").prints("");
    flip_the_middle(&scene);
    let ran = shell(&scene, "cat small; cat large >/dev/null").exits(1);
    assert!(ran.stdout == "intact\n" && ran.stderr.contains("Input/output error"), "{ran:?}");

    vault(&scene, "export", "vault", "plain").refuses(125, &["plain/large", "input/output error"]);
    assert_eq!(scene.read("plain/small"), b"intact\n");
    assert!(!fs::exists(scene.path("plain/large")).unwrap());
}

#[test]
fn a_cut_store_is_refused() {
    let scene = scene();
    shell(&scene, "seq 10000 >file").prints("");
    let store = scene.read("vault/store");
    for length in [store.len() - 1, store.len() / 2, 0] {
        shell(scene.file("vault/store", &store[..length]), "true").refuses(125, &["integrity"]);
    }
}

#[test]
fn a_vault_has_one_user_at_a_time() {
    let scene = scene();
    let first = Running::start(&scene, "echo first >file; sync; echo ready; exec sleep 100");
    shell(&scene, "echo second >file").refuses(125, &["another sandbox or command is using it"]);
    vault(&scene, "export", "vault", "plain").refuses(125, &["is using it"]);
    drop(first);
    shell(&scene, "cat file").prints("first\n");
}

#[test]
fn a_kill_at_any_moment_loses_nothing_synced() {
    let scene = scene();
    let churn = "while :; do seq 3000 >new; mv new busy; sync busy; seq 9000 >>log; rm log; done";
    for round in 1..=10 {
        let script = format!("echo {round} >>synced; sync synced; echo ready; {churn}");
        let _running = Running::start(&scene, &script);
        thread::sleep(Duration::from_millis(round * 13));
    }
    shell(&scene, "cat * >/dev/null && seq 10 | cmp - synced").prints("");
}

#[test]
fn what_nobody_syncs_is_committed_in_time() {
    let scene = scene();
    let running = Running::start(&scene, "echo kept >file; echo ready; exec sleep 100");
    let heads = || scene.read("vault/store")[..8192].to_vec();
    let (before, mut pauses) = (heads(), 0..600);
    while heads() == before {
        pauses.next().expect("no commit has come");
        thread::sleep(Duration::from_millis(100));
    }
    drop(running);
    shell(&scene, "cat file").prints("kept\n");
}

#[test]
fn stores_through_a_mapping_last() {
    let scene = scene();
    fs::create_dir(scene.path("plain")).unwrap();
    vault(scene.compile("plain/map", MAPPER), "import", "plain", "vault").prints("");
    // The mapping ends with its process, ends with the sandbox, or is synced before a kill.
    shell(&scene, "echo abc >file; ./map").prints("");
    shell(&scene, "cat file; echo def >file; (./map wait &) | head -n1").prints("Xbc\nready\n");
    shell(&scene, "cat file; echo ghi >file").prints("Xef\n");
    drop(Running::start(&scene, "./map sync"));
    shell(&scene, "cat file").prints("Xhi\n");
}

#[test]
fn a_wasm_module_runs_from_a_vault_and_leaves_nothing_in_the_cache() {
    let scene = scene();
    scene.executable("plain/hello", include_str!("../../../examples/hello.wat"));
    vault(&scene, "import", "plain", "vault").prints("");
    let cached = || fs::read_dir(scene.path(".cache/clathra")).map_or(0, Iterator::count);
    shell(&scene, "./hello").prints("Hello from WebAssembly!\n");
    assert_eq!(cached(), 0);
    scene.run(&["plain/hello"]).prints("Hello from WebAssembly!\n");
    assert_ne!(cached(), 0);
}

#[test]
fn the_sandboxs_user_owns_the_files_whoever_that_is() {
    let scene = scene();
    let run = |user, script| scene.run(&["--user", user, "-m", "app.toml", "--", script]);
    run("0:0", "touch mine theirs; chown 7:8 theirs").prints("");
    run("12:34", "stat -c %u:%g . mine theirs").prints("12:34\n12:34\n7:8\n");
}

#[test]
fn a_tree_goes_in_and_comes_out() {
    let scene = scene();
    let large = "0123456789".repeat(120_000);
    scene.file("plain/sub/large", &large).executable("plain/run", "").link("plain/link", "sub");
    fs::hard_link(scene.path("plain/run"), scene.path("plain/sub/again")).unwrap();
    fs::set_permissions(scene.path("plain/run"), fs::Permissions::from_mode(0o4755)).unwrap();
    vault(&scene, "import", "plain", "fresh").prints("");
    vault(&scene, "export", "fresh", "out").prints("");

    assert_eq!(scene.read("out/link/large"), large.as_bytes());
    let [old, new] = ["plain/run", "out/sub/again"].map(|it| fs::metadata(scene.path(it)).unwrap());
    assert_eq!((new.mode() & 0o7777, new.nlink()), (0o755, 2));
    assert_eq!(new.modified().unwrap(), old.modified().unwrap());
    vault(&scene, "export", "fresh", "out").refuses(125, &["not empty"]);
}

#[test]
fn an_import_adds_to_a_vault_wholly_or_not_at_all() {
    let scene = scene();
    shell(&scene, "mkdir -p sub z/inner; echo old >sub/a; echo old >sub/b").prints("");
    scene.file("plain/sub/a", "new\n").file("plain/z", "in the way of a directory");
    vault(&scene, "import", "plain", "vault").refuses(125, &["plain/z", "not empty"]);
    shell(&scene, "cat sub/*; rmdir z/inner").prints("old\nold\n");
    vault(&scene, "import", "plain", "vault").prints("");
    shell(&scene, "cat sub/*").prints("new\nold\n");
    vault(&scene, "import", ".", "vault").refuses(125, &["the vault is inside it"]);
}

#[test]
fn a_directory_of_plain_files_is_no_vault() {
    let scene = scene();
    shell(scene.file("vault/notes", ""), "true").refuses(125, &["neither a vault nor empty"]);
}

#[test]
fn the_guest_may_not_be_shown_the_key() {
    let scene = scene();
    let ran = scene.run(&["--ro", ".::/app", "-m", "app.toml", "--", "cat /app/vault.key"]);
    ran.refuses(125, &["the guest could read its key", "/app/vault.key"]);
    let digits = String::from_utf8(scene.read("vault.key")).unwrap();
    let said = scene.clathra(&["check", "app.toml"]).output();
    assert!(said.contains("encrypted /data from") && !said.contains(&digits[30..60]), "{said}");
    assert!(!fs::exists(scene.path("vault/store")).unwrap());
}

#[test]
fn a_key_is_private_and_is_never_overwritten() {
    let scene = scene();
    assert_eq!(fs::metadata(scene.path("vault.key")).unwrap().mode() & 0o777, 0o600);
    scene.clathra(&["keygen", "--storage", "vault.key"]).refuses(125, &["file exists"]);
}

#[test]
fn keys_that_cannot_be_used_are_explained() {
    let scene = scene();
    let cut = scene.read("vault.key")[..40].to_vec();
    shell(scene.file("vault.key", cut), "true").refuses(125, &["damaged"]);
    shell(scene.file("vault.key", "hunter2"), "true").refuses(125, &["not a storage key"]);
    shell(scene.file("vault.key", "clathra-storage-key:2:"), "true").refuses(125, &["newer"]);
    for (source, parts) in [
        ("sgx:mrenclave", ["SGX", "app.toml:9"]),
        ("provisioned:db", ["SGX", "app.toml:9"]),
        ("provisioned:_sgx_mrsigner", ["name", "app.toml:10"]),
        ("k", ["file:PATH", "app.toml:10"]),
    ] {
        scene.file("app.toml", MANIFEST.replace("file:vault.key", source));
        shell(&scene, "true").refuses(125, &parts);
    }
    scene.file("app.toml", MANIFEST.replace("key = ", "# "));
    shell(&scene, "true").refuses(125, &["needs a `key`"]);
}

#[test]
fn a_manifest_that_is_locked_to_elsewhere_still_finds_its_key() {
    let scene = scene();
    scene.file("out/other", "").clathra(&["lock", "app.toml", "-o", "out/app.toml"]).prints("");
    scene.run(&["-m", "out/app.toml", "--", "touch file; ls"]).prints("file\n");
}

#[test]
fn a_store_and_a_key_of_version_1_open() {
    let scene = scene();
    for name in ["vault.key", "vault/store"] {
        scene.file(name, fs::read(format!("{FIXTURE}/{name}")).unwrap());
    }
    let script = "seq 3000 | cmp - link && tail -c4 sparse && echo new >sub/new && ls -A . sub &&
        stat -c '%n %F %a %h %s %u:%g %Y' sub/numbers sparse pipe";
    scene.run(&["--user", "5:6", "-m", "app.toml", "--", script]).prints(
        "end\n.:\nagain\nlink\npipe\nsparse\nsub\n\nsub:\nnew\nnumbers\n\
        sub/numbers regular file 640 2 13893 5:6 1000000000\n\
        sparse regular file 644 1 1073741828 7:8 1000000000\n\
        pipe fifo 644 1 0 5:6 1000000000\n",
    );
    let reader = r#"
        #include <sys/xattr.h>
        int main() { char value[9]; return getxattr("again", "user.note", value, 9) != 4; }"#;
    scene
        .compile("note", reader)
        .run(&["--ro", "note::/note", "-m", "app.toml", "--", "/note"])
        .prints("");
}
