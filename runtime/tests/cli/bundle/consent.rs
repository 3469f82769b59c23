//! A bundle gets nothing of the host's without its user's consent.

use std::fs;
use std::path::Path;

use super::{FIXTURE, mount, shell};
use crate::scene::{KEY, Scene};

#[test]
fn each_thing_of_the_hosts_is_asked_for() {
    let scene = Scene::new();
    let wishes = [
        "pass_env = [\"SECRET\"]\n".into(),
        mount("rw", "/out", "out"),
        mount("dir", "/work", "/no/such"),
        mount("ro", "/conf", "conf"),
        mount("encrypted", "/vault", "vault") + "key = \"file:vault.key\"\n",
        "[network]\nlisten = [\"127.0.0.1:1\"]\nconnect = [\"db.test:2\"]\n".into(),
        "[serve]\naddr = \"127.0.0.1:3\"\n[pack]\nleave = [\"/conf\"]\nhost_system = true".into(),
    ];
    scene.pack(&shell(&wishes.concat()));
    let asks = [
        format!("rw {} at /out", scene.path("out")),
        "rw /no/such at /work".into(),
        format!("ro {} at /conf", scene.path("conf")),
        format!(
            "encrypted {} at /vault, with the key {}",
            scene.path("vault"),
            scene.path("vault.key")
        ),
        "the system view, read-only".into(),
        "variable SECRET".into(),
        "listen 127.0.0.1:1".into(),
        "listen 127.0.0.1:3".into(),
        "connect db.test:2".into(),
    ];
    scene.run_bundle(&[], ":").refuses(125, &[&asks.join("\n    "), "--accept-policy"]);
    let said = scene.clathra(&["check", "app.pack"]).output();
    assert!(said.contains(&format!("asks for   {}\n", asks.join("\n           "))), "{said}");
}

#[test]
fn a_bundle_gets_no_default_of_the_callers() {
    let scene = Scene::new();
    let script = "echo $HOME $PWD ${LANG-none} ${SECRET-none}";
    scene.pack(&shell("")).run_bundle(&[], script).prints("/home/user / none none\n");
}

#[test]
fn accepted_host_paths_start_at_the_bundle() {
    let scene = Scene::new();
    scene.pack(&shell(&format!("pass_env = [\"SECRET\"]\n{}", mount("rw", "/out", "out"))));
    scene.file("there/out/note", "");
    fs::rename(scene.path("app.pack"), scene.path("there/app.pack")).unwrap();
    scene.run(&["--accept-policy", "there/app.pack", "echo $SECRET >/out/note"]).prints("");
    assert_eq!(scene.read("there/out/note"), b"hush\n");
}

#[test]
fn the_hosts_system_view_comes_with_consent() {
    let scene = Scene::new();
    scene.pack(&shell("[pack]\nhost_system = true"));
    scene.run_bundle(&[], ":").refuses(125, &["the system view"]);
    scene.run_bundle(&["--accept-policy"], "ls -d /usr").prints("/usr\n");
}

#[test]
fn an_option_is_the_users_own_grant_and_no_more() {
    let scene = Scene::new();
    let network = "[network]\nconnect = [\"127.0.0.1:1\"]";
    scene.pack(&shell(&format!("pass_env = [\"A\"]\n{}{network}", mount("rw", "/out", "absent"))));
    scene.file("mine/note", "");
    let own = ["--rw", "mine::/out", "--env", "A=b", "--connect", "127.0.0.1:1"];
    scene.run_bundle(&own, "echo $A >/out/note").prints("");
    assert_eq!(scene.read("mine/note"), b"b\n");
    let said = scene.run_bundle(&own[..4], ":").exits(125).stderr;
    assert!(said.contains("host\n    connect 127.0.0.1:1\n  help"), "{said}");
}

#[test]
fn a_bundle_cannot_move_the_mount_that_hides_part_of_another() {
    let scene = Scene::new();
    let link = |path: &str, target: &str| {
        format!("[[mount]]\nkind = \"link\"\npath = {path:?}\ntarget = {target:?}\n")
    };
    let own = ["--ro", "mine::/p/a", "--tmpfs", "/p/a/private"];
    scene.file("mine/private/note", "").pack(&shell(&link("/p", "/x")));
    scene.run_bundle(&own, "echo /x/a/* /x/a/private/*").prints("/x/a/private /x/a/private/*\n");
    scene.pack(&shell(&(link("/p", "/x") + &link("/p/a/0", "/") + &link("/p/a/0/p", "/y"))));
    scene.run_bundle(&own, ":").refuses(125, &["links lead away"]);
}

#[test]
fn a_vault_is_not_touched_before_consent() {
    let scene = Scene::new();
    scene.pack(&shell(&(mount("encrypted", "/data", "vault") + "key = \"file:vault.key\"")));
    fs::create_dir(scene.path("vault")).unwrap();
    scene.clathra(&["keygen", "--storage", "vault.key"]).prints("");
    scene.run_bundle(&[], ":").exits(125);
    assert!(!Path::new(&scene.path("vault/store")).exists());
    scene.run_bundle(&["--accept-policy"], "echo kept >/data/note").prints("");
    scene.run_bundle(&["--accept-policy"], "read it </data/note; echo $it").prints("kept\n");
}

#[test]
fn trust_admits_only_what_its_key_has_signed() {
    let scene = Scene::new();
    let (manifest, stranger) = (shell("pass_env = [\"SECRET\"]"), format!("{FIXTURE}/key.pub"));
    let public = scene.file("key.pem", &*KEY).clathra(&["keygen", "--public", "key.pem"]).output();
    assert!(public.starts_with("-----BEGIN PUBLIC KEY-----\n"));
    scene.file("key.pub", public).try_to_pack(&manifest, &["--key", "key.pem"]).prints("");

    scene
        .run_bundle(&["--trust", &stranger, "--trust", "key.pub"], "echo $SECRET")
        .prints("hush\n");
    scene.run_bundle(&[], ":").refuses(125, &["variable SECRET"]);
    scene.run_bundle(&["--trust", &stranger], ":").refuses(125, &["not trusted", "SECRET"]);
    scene.run_bundle(&["--trust", "app.toml"], ":").refuses(125, &["keygen --public"]);
    scene.pack(&shell("")).run_bundle(&["--trust", "key.pub"], ":").refuses(125, &["not signed"]);
    scene.run(&["--trust", "key.pub", "true"]).refuses(125, &["not a bundle"]);
    scene.run(&["--trust", "key.pub", "-m", "app.toml"]).refuses(125, &["not a bundle"]);
}

#[test]
fn the_signing_key_is_never_packed() {
    let scene = Scene::new();
    let manifest = shell(&mount("ro", "/app", "."));
    let ran = scene.file("key.pem", &*KEY).try_to_pack(&manifest, &["--key", "key.pem"]);
    ran.refuses(125, &["key.pem", "no bundle holds one"]);
}
