//! `keygen --signing` and `sign`: what a measurement covers, and what it leaves out.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{FIXTURES, KEY, field, manifest, mount, shell_manifest};
use crate::scene::{Ran, Scene};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/signed-1/app.signed");

fn cat(sgx: &str) -> String {
    manifest(r#"path = "cat", args = ["/conf/file"]"#, sgx) + &mount("trusted", "/conf", "conf")
}

fn scene() -> Scene {
    let scene = Scene::new();
    scene.file("conf/file", "one\n");
    scene
}

#[test]
fn a_new_key_is_private_and_never_overwritten() {
    let scene = scene();
    scene.clathra(&["keygen", "--signing", "new.pem"]).prints("");
    assert_eq!(fs::metadata(scene.path("new.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    scene.clathra(&["keygen", "--signing", "new.pem"]).refuses(125, &["exists"]);

    let first = scene.try_to_sign(&cat("")).output();
    let second = scene.clathra(&["sign", "app.toml", "--key", "new.pem", "-o", "other"]).output();
    assert_eq!(field(&first, "mrenclave"), field(&second, "mrenclave"));
    assert_ne!(field(&first, "mrsigner"), field(&second, "mrsigner"));
}

#[test]
fn a_measurement_has_nothing_of_the_signer() {
    let (here, elsewhere) = (scene(), scene());
    let expected = here.sign(&cat(""));
    elsewhere.file("app.toml", cat("")).file("key.pem", &*KEY).file("out/other", "");
    let (manifest, key) = (elsewhere.path("app.toml"), elsewhere.path("key.pem"));
    let mut command = elsewhere.command(&["sign", &manifest, "--key", &key, "-o"]);
    command.arg(elsewhere.path("out/another.name")).current_dir("/usr");
    command.envs([("HOME", "/home/other"), ("LANG", "de"), ("TERM", "vt52"), ("PATH", "/bin")]);
    assert_eq!(field(&Ran::from(&mut command).output(), "mrenclave"), expected);
    let ran = elsewhere.run_enclave(&["-m", "out/another.name"]);
    ran.prints("one\n");
}

#[test]
fn a_measurement_covers_the_files_and_the_manifest() {
    let scene = scene();
    let mut measurements = vec![
        scene.sign(&cat("")),
        scene.sign(&cat("").replace("256M", "512M")),
        scene.sign(&cat("").replace("/conf/file", "/conf/other")),
        scene.sign(&cat("host_args = true")),
        scene.sign(&cat("include = [\"/bin/ls\"]")),
        scene.sign(&cat("[network]\nconnect = [\"127.0.0.1:1\"]")),
        scene.file("conf/file", "two\n").sign(&cat("")),
        scene.file("conf/new", "").sign(&cat("")),
    ];
    measurements.sort();
    assert!(measurements.windows(2).all(|pair| pair[0] != pair[1]), "{measurements:?}");
}

#[test]
fn outputs_in_a_trusted_mount_are_not_pinned() {
    let scene = scene();
    scene.file("conf/app.toml", cat("").replace("host = \"conf\"", "host = \".\""));
    scene.file("key.pem", &*KEY);
    let sign = || scene.clathra(&["sign", "conf/app.toml", "--key", "key.pem", "-o", "conf/app"]);
    assert_eq!(sign().output(), sign().output());
}

#[test]
fn what_the_host_can_reach_is_warned_of() {
    let scene = scene();
    let said = scene.try_to_sign(&(cat("debug = true") + &mount("rw", "/out", "conf"))).exits(0);
    assert!(said.stderr.contains(r#"warning: mount "/out" is neither"#), "{said:?}");
    assert!(said.stderr.contains("warning: `debug`"), "{said:?}");
}

#[test]
fn a_program_that_cannot_be_pinned_is_refused() {
    let scene = Scene::new();
    scene.executable("app/run", "#!/bin/sh\n").link("app/link", "/bin/sh");
    for path in ["/app/run", "/app/link"] {
        let text = manifest(&format!("path = {path:?}"), "") + &mount("ro", "/app", "app");
        scene.try_to_sign(&text).refuses(125, &[path, "cannot be pinned", "app.toml:2"]);
    }
    scene.executable("app/run", "#!/bin/absent\n");
    let text = manifest(r#"path = "/app/run""#, "") + &mount("trusted", "/app", "app");
    scene.try_to_sign(&text).refuses(125, &["/bin/absent"]);
}

#[test]
fn mistakes_are_refused() {
    let scene = scene();
    for (text, parts) in [
        (shell_manifest("include = [\"/usr/absent\"]"), ["/usr/absent", "app.toml:6"]),
        (shell_manifest("svn = 65536"), ["65535", "app.toml:6"]),
        (cat("").replace("256M", "300M"), ["power of two", "app.toml:4"]),
        (manifest(r#"path = "cat", pass_env = ["A"]"#, ""), ["pass_env", "host_env"]),
        (shell_manifest("") + &mount("trusted", "/all", "."), ["signing key", "/all/key.pem"]),
    ] {
        scene.try_to_sign(&text).refuses(125, &parts);
    }
    scene.sign(&cat(""));
    let sign = |file, key, output| scene.clathra(&["sign", file, "--key", key, "-o", output]);
    sign("app.toml", "app.toml", "out").refuses(125, &["not an RSA private key"]);
    sign("app.signed", "key.pem", "out").refuses(125, &["signed already"]);
    sign("app.toml", "key.pem", "app.toml").refuses(125, &["would replace"]);
    sign("app.toml", "key.pem", "key.pem").refuses(125, &["would replace"]);
}

/// Its pages are two, and hold no image.
#[test]
fn a_signed_manifest_of_version_1_opens() {
    let said = Scene::new().clathra(&["check", FIXTURE]).output();
    let said = said.replace(fs::canonicalize(FIXTURES).unwrap().to_str().unwrap(), "FIXTURES");
    assert_eq!(said, fs::read_to_string(format!("{FIXTURE}.checked")).unwrap());
}

#[test]
fn a_later_format_or_interface_is_refused() {
    let (scene, text) = (Scene::new(), fs::read_to_string(FIXTURE).unwrap());
    let text = text.replace("../", &format!("{FIXTURES}/")).replace("app.signed", FIXTURE);
    for key in ["signed", "interface"] {
        scene.file("app.signed", text.replace(&format!("{key} = 1"), &format!("{key} = 99")));
        scene.clathra(&["check", "app.signed"]).refuses(125, &["newer Clathra", key]);
    }
}
