//! The keys of encrypted mounts in an enclave.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::{FIXTURES, mount, shell_manifest};
use crate::scene::{Ran, Scene};

const WRITE: &str = "echo secret >/data/file";
const READ: &str = "read it </data/file; echo $it";

fn manifest(key: &str, sgx: &str) -> String {
    shell_manifest(sgx) + &mount("encrypted", "/data", "vault") + &format!("key = {key:?}\n")
}

fn scene() -> Scene {
    let scene = Scene::new();
    fs::create_dir(scene.path("vault")).unwrap();
    scene
}

/// Signs, and runs one script.
fn run(scene: &Scene, manifest: &str, script: &str) -> Ran {
    scene.sign(manifest);
    scene.run_signed(&[script])
}

#[test]
fn a_key_from_a_file_is_not_measured() {
    let (scene, text) = (scene(), manifest("file:vault.key", ""));
    let said = scene.try_to_sign(&text).exits(0);
    assert!(said.stderr.contains("has its key in a file"), "{said:?}");
    scene.clathra(&["keygen", "--storage", "vault.key"]).prints("");
    assert_eq!(scene.try_to_sign(&text).stdout, said.stdout);
    scene.run_signed(&[WRITE]).prints("");
    scene.run(&["-m", "app.toml", READ]).prints("secret\n");
}

#[test]
fn only_the_same_code_opens_what_is_sealed_to_it() {
    let scene = scene();
    run(&scene, &manifest("sgx:mrenclave", ""), WRITE).prints("");
    scene.run_signed(&[READ]).prints("secret\n");
    run(&scene, &manifest("sgx:mrenclave", "host_env = true"), READ).refuses(125, &["wrong key"]);
}

#[test]
fn a_later_version_takes_over_what_is_sealed_to_its_signer() {
    let scene = scene();
    run(&scene, &manifest("sgx:mrsigner", "svn = 1"), WRITE).prints("");
    let later = manifest("sgx:mrsigner", "svn = 2\nhost_env = true");
    run(&scene, &later, &format!("{READ}; {WRITE}")).prints("secret\n");
    run(&scene, &manifest("sgx:mrsigner", "svn = 1"), READ).refuses(125, &["wrong key", "svn"]);
}

#[test]
fn no_other_product_debug_enclave_or_mount_opens_what_is_sealed() {
    let (scene, text) = (scene(), manifest("sgx:mrsigner", ""));
    run(&scene, &text, WRITE).prints("");
    let others = ["product_id = 1", "debug = true"].map(|sgx| manifest("sgx:mrsigner", sgx));
    for other in others.into_iter().chain([text.replace("/data", "/other")]) {
        run(&scene, &other, "true").refuses(125, &["wrong key"]);
    }
}

/// It was sealed on the simulator, by an enclave that nobody had signed.
#[test]
fn a_sealed_vault_of_version_1_opens() {
    let scene = Scene::new();
    for name in ["app.toml", "vault/store"] {
        scene.file(name, fs::read(format!("{FIXTURES}/sealed-1/{name}")).unwrap());
    }
    scene.run_enclave(&["--backend", "sgx-sim", "-m", "app.toml", READ]).prints("secret\n");
}

#[test]
fn a_vault_opens_once_the_guest_has_provided_its_key() {
    let (scene, key) = (scene(), "k".repeat(32));
    scene.file("vault.key", format!("clathra-storage-key:1:{}", hex::encode(&key)));
    scene.file("plain/file", "secret\n");
    scene.clathra(&["vault", "import", "--key", "vault.key", "plain", "vault"]).prints("");
    let script = format!(
        "give() {{ printf $1 >/dev/attestation/keys/db 2>/dev/null && echo taken || echo refused; }}
         test -r /data || echo shut
         give short; give {wrong}; give {key}; give {key}; give {wrong}; {READ}",
        wrong = "w".repeat(32)
    );
    run(&scene, &manifest("provisioned:db", ""), &script)
        .prints("shut\nrefused\nrefused\ntaken\ntaken\nrefused\nsecret\n");
}

#[test]
fn a_key_of_16_bytes_will_do() {
    let (scene, give) = (scene(), "printf 0123456789abcdef >/dev/attestation/keys/db");
    run(&scene, &manifest("provisioned:db", ""), &format!("{give}; {WRITE}")).prints("");
    scene.run_signed(&[&format!("{give}; {READ}")]).prints("secret\n");
}

#[test]
fn nothing_can_be_mounted_in_a_vault_that_waits_for_its_key() {
    let text = manifest("provisioned:db", "") + "[[mount]]\nkind = \"tmpfs\"\npath = \"/data/in\"";
    scene().try_to_sign(&text).refuses(125, &["/data/in", "provided its key"]);
}

#[test]
fn the_example_seals_restarts_and_unseals() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/sealing");
    let mut command = Command::new(example.join("run.sh"));
    let said = Ran::from(command.env("CLATHRA", env!("CARGO_BIN_EXE_clathra"))).exits(0).stdout;
    let page = fs::read_to_string(example.join("README.md")).unwrap();
    assert!(page.contains(&format!("run.sh\n{said}```")), "{said}");
}
