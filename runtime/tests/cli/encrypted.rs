//! `encrypted` mounts, `clathra keygen` and `clathra vault`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::fs::{XattrFlags, getxattr, setxattr};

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

/// Each vault there was written by the first release of its version, and is never to be made again.
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Stores a letter through a mapping; with an argument, says so and waits, after a sync if that is `sync`.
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
        let mut running =
            Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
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

fn copy_fixture(scene: &Scene, fixture: &str) {
    for name in ["vault.key", "vault/store"] {
        scene.file(name, fs::read(format!("{FIXTURES}/{fixture}/{name}")).unwrap());
    }
}

/// Of each head.
fn versions(scene: &Scene) -> [u8; 2] {
    let store = scene.read("vault/store");
    [store[8], store[4096 + 8]]
}

/// Waits until a running sandbox has left its store so that `file` holds `expected`.
fn await_contents(scene: &Scene, expected: &str) {
    for _ in 0..300 {
        // A copy that is made during a commit may be of no use.
        let _ = fs::remove_dir_all(scene.path("out"));
        vault(scene.file("copy/store", scene.read("vault/store")), "export", "copy", "out");
        if fs::read(scene.path("out/file")).is_ok_and(|found| found == expected.as_bytes()) {
            return;
        }
        thread::sleep(Duration::from_millis(200));
    }
    panic!("the store has never held {expected:?}");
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
    shell(&scene, "seq 300000 >large; echo intact >small").prints("");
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
fn a_kill_loses_no_call_that_has_returned() {
    let scene = scene();
    let list = "stat -c '%n %F %a %h %s %i %x %y %z' . * */*; cat a";
    let script = format!(
        "echo one >a; echo two >b; sync; rm b; echo payroll >>a; mkdir d; ln a d/c; ln -s a l
        touch -d 2001-01-01 old; chmod 604 old; exec 3>gone; rm gone; echo x >&3; touch list
        ({list}) | grep -v ^list >list; echo ready; exec sleep 100"
    );
    drop(Running::start(&scene, &script));
    assert!(!String::from_utf8_lossy(&scene.read("vault/store")).contains("payroll"));
    let script = format!("({list}) | grep -v ^list | diff list - && cat a && ls");
    shell(&scene, &script).prints("one\npayroll\na\nd\nl\nlist\nold\n");
}

#[test]
fn an_export_reads_a_journal_and_an_import_keeps_it() {
    let scene = scene();
    drop(Running::start(&scene, "echo old >old; echo ready; exec sleep 100"));
    let store = scene.read("vault/store");
    vault(&scene, "export", "vault", "plain").prints("");
    assert_eq!(
        (scene.read("plain/old"), scene.read("vault/store") == store),
        (b"old\n".into(), true)
    );
    vault(scene.file("more/new", "new\n"), "import", "more", "vault").prints("");
    shell(&scene, "cat old new").prints("old\nnew\n");

    scene.file("vault/store", &store[..store.len() / 4]);
    vault(&scene, "export", "vault", "cut").refuses(125, &["not whole", "cut"]);
}

#[test]
fn what_is_allocated_can_be_written_when_the_disk_is_full() {
    let scene = scene();
    let script = "fallocate -l 1M kept; cat /dev/zero >filler 2>/tmp/said; cut -d: -f3 /tmp/said
        fallocate -l 1M more 2>/dev/null || echo refused
        seq 150000 | dd of=kept conv=notrunc status=none && sed -n 150000p kept";
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -f 8192 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_clathra")]);
    command.args(["run", "-m", "app.toml", "--", script]).current_dir(scene.path(""));
    Ran::from(command.env("LC_ALL", "C")).prints(" No space left on device\nrefused\n150000\n");
}

#[test]
fn an_allocation_that_cannot_fit_takes_nothing() {
    let scene = scene();
    let ran = shell(&scene, "fallocate -l 1000P huge; stat -c '%s %b' huge").exits(0);
    assert!(ran.stdout == "0 0\n" && ran.stderr.contains("No space left"), "{ran:?}");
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
    let ran = shell(&scene, "cat file; echo def >file; (trap '' TERM; ./map wait &) | head -n1");
    assert_eq!(ran.exits(0).stdout, "Xbc\nready\n");
    shell(&scene, "cat file; echo ghi >file").prints("Xef\n");
    drop(Running::start(&scene, "./map sync"));
    shell(&scene, "cat file").prints("Xhi\n");
}

#[test]
fn stores_through_a_mapping_outlast_a_limit() {
    let scene = scene();
    scene.file("plain/file", "abc").compile("plain/map", MAPPER);
    let hog = "./map wait | { read ready; tail /dev/zero; }";
    for (limit, script, status) in [("--timeout=3s", "./map wait", 124), ("--memory=96M", hog, 137)]
    {
        vault(&scene, "import", "plain", "vault").prints("");
        scene.run(&[limit, "-m", "app.toml", "--", script]).exits(status);
        shell(&scene, "cat file").prints("Xbc");
    }
}

#[test]
fn stores_through_a_mapping_reach_each_periodic_commit_with_no_call_to_prompt_it() {
    let source = r#"
        #include <fcntl.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main() {
            char *page = mmap(0, 1, PROT_WRITE, MAP_SHARED, open("file", O_RDWR), 0), next;
            for (write(1, "ready\n", 6); read(0, &next, 1) == 1;)
                *page = next;
        }"#;
    let scene = scene();
    scene.file("plain/file", "abc").compile("plain/map", source);
    vault(&scene, "import", "plain", "vault").prints("");
    let running = Running::start(&scene, "exec ./map");
    for expected in ["Xbc", "Ybc"] {
        running.0.stdin.as_ref().unwrap().write_all(&expected.as_bytes()[..1]).unwrap();
        await_contents(&scene, expected);
    }
    drop(running);
    shell(&scene, "cat file").prints("Ybc");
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
    let said = vault(&scene, "export", "fresh", "out").exits(0).stderr;
    assert_eq!(said, "warning: set-ID bits not copied: \"out/run\"\n");

    assert_eq!(scene.read("out/link/large"), large.as_bytes());
    let [old, new] = ["plain/run", "out/sub/again"].map(|it| fs::metadata(scene.path(it)).unwrap());
    assert_eq!((new.mode() & 0o7777, new.nlink()), (0o755, 2));
    assert_eq!(new.modified().unwrap(), old.modified().unwrap());
    vault(&scene, "export", "fresh", "out").refuses(125, &["not empty"]);
}

#[test]
fn holes_and_extended_attributes_go_in_and_come_out() {
    let scene = scene();
    let file = fs::File::create(scene.file("plain/sparse", "").path("plain/sparse")).unwrap();
    file.write_all_at(b"middle", 1 << 32).and_then(|()| file.set_len(1 << 33)).unwrap();
    for name in ["plain", "plain/sparse"] {
        setxattr(scene.path(name), "user.note", name.as_bytes(), XattrFlags::empty()).unwrap();
    }
    vault(&scene, "import", "plain", "vault").prints("");
    assert!(scene.read("vault/store").len() < 1 << 20);
    vault(&scene, "export", "vault", "out").prints("");

    let (copy, mut bytes) = (fs::File::open(scene.path("out/sparse")).unwrap(), [0; 20]);
    copy.read_exact_at(&mut bytes[..7], 1 << 32).unwrap();
    assert_eq!((&bytes[..7], copy.metadata().unwrap().len()), (&b"middle\0"[..], 1 << 33));
    for (name, expected) in [("out", "plain"), ("out/sparse", "plain/sparse")] {
        let length = getxattr(scene.path(name), "user.note", &mut bytes[..]).unwrap();
        assert_eq!(&bytes[..length], expected.as_bytes());
    }
}

#[test]
fn another_owner_goes_out_and_in_or_is_named() {
    let scene = scene();
    let run = |script| scene.run(&["--user", "0:0", "-m", "app.toml", "--", script]);
    run("touch mine theirs; chown 7:8 theirs").prints("");
    let said = vault(&scene, "export", "vault", "plain").exits(0).stderr;
    if fs::metadata(scene.path("plain/theirs")).unwrap().uid() != 7 {
        return assert_eq!(said, "warning: other users' ownership not copied: \"plain/theirs\"\n");
    }
    run("rm mine theirs").prints("");
    vault(&scene, "import", "plain", "vault").prints("");
    run("stat -c %u:%g mine theirs").prints("0:0\n7:8\n");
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
    copy_fixture(&scene, "vault-1");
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

/// An enclave that was signed with the first release holds code that knows only version 1.
#[test]
fn a_store_leaves_version_1_only_when_a_sandbox_changes_it() {
    let scene = scene();
    vault(scene.file("plain/new", "new\n"), "import", "plain", "vault").prints("");
    assert_eq!(versions(&scene), [1, 1]);

    copy_fixture(&scene, "vault-1");
    let store = scene.read("vault/store");
    vault(&scene, "export", "vault", "out").exits(0);
    shell(&scene, "seq 3000 | cmp - link; sync").prints("");
    assert!(scene.read("vault/store") == store);
    vault(&scene, "import", "plain", "vault").prints("");
    assert_eq!(versions(&scene), [1, 1]);

    drop(Running::start(&scene, "rm again; echo ready; exec sleep 100"));
    assert_eq!(versions(&scene), [2, 2]);
    let script = "seq 3000 | cmp - link && tail -c4 sparse && cat new && ls";
    shell(&scene, script).prints("end\nnew\nlink\nnew\npipe\nsparse\nsub\n");
}

/// Its sandbox was killed, and its journal has a record of every kind.
#[test]
fn a_store_of_version_2_opens() {
    let scene = scene();
    copy_fixture(&scene, "vault-2");
    let script =
        "seq 3000 | cmp - link && cat moved && tr -d '\\0' <punched | wc -c && ls -A . sub &&
        stat -c '%n %a %h %s %b %u:%g %Y' sub/numbers allocated";
    scene.run(&["--user", "5:6", "-m", "app.toml", "--", script]).prints(
        "committed\njournaled\n9797\n.:\nagain\nallocated\nlink\nmoved\npunched\nsub\n\nsub:\nnumbers\n\
        sub/numbers 640 2 13893 32 5:6 1000000000\n\
        allocated 644 1 20000 40 7:8 1000000000\n",
    );
    vault(&scene, "export", "vault", "plain").exits(0);
    let mut value = [0; 4];
    assert_eq!(
        (getxattr(scene.path("plain/again"), "user.note", &mut value), &value),
        (Ok(4), b"kept")
    );
}
