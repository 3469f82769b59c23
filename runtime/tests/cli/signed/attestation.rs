//! `/dev/attestation`, and `verify` with what comes from it.

use std::fs;

use super::{field, mount, shell_manifest};
use crate::scene::Scene;

/// Has the enclave run `script` in `/dev/attestation`, and returns its output.
fn attest(scene: &Scene, script: &str) -> Vec<u8> {
    scene.run_signed(&[&format!("cd /dev/attestation; {{ {script}; }} >/out/file")]).prints("");
    scene.read("out/file")
}

/// A scene with a signed enclave, and what `sign` has printed.
fn scene() -> (Scene, String) {
    let scene = Scene::new();
    fs::create_dir(scene.path("out")).unwrap();
    let text = shell_manifest("include = [\"/bin/cat\"]\nproduct_id = 3\nsvn = 5");
    let printed = scene.try_to_sign(&(text + &mount("rw", "/out", "out"))).exits(0).stdout;
    (scene, printed)
}

#[test]
fn only_an_enclave_has_the_files() {
    Scene::new().shell(&[], "test -e /dev/attestation").exits(1);
    let listing = "attestation_type keys my_target_info quote report target_info user_report_data \
                   keys/_sgx_mrenclave keys/_sgx_mrsigner\ndcap";
    assert_eq!(attest(&scene().0, "echo * keys/*; exec cat attestation_type"), listing.as_bytes());
}

#[test]
fn a_report_has_the_measurement_and_the_data() {
    let (scene, printed) = scene();
    let script = "echo a longer one >user_report_data; printf data >user_report_data; \
                  exec cat my_target_info report";
    let output = attest(&scene, script);
    let (target, report) = output.split_at(512);
    assert_eq!(report.len(), 432);
    assert_eq!(hex::encode(&target[..32]), field(&printed, "mrenclave"));
    assert_eq!(hex::encode(&report[64..96]), field(&printed, "mrenclave"));
    assert_eq!(hex::encode(&report[128..160]), field(&printed, "mrsigner"));
    assert_eq!(report[320..384], [&b"data"[..], &[0; 60]].concat());
}

#[test]
fn a_process_keeps_the_data_that_it_has_written() {
    let script = "printf own >user_report_data; (printf other >user_report_data); \
                  cat user_report_data; exec cat user_report_data";
    let output = attest(&scene().0, script);
    assert!(output.starts_with(b"other\0") && output[64..].starts_with(b"own\0"), "{output:?}");
}

#[test]
fn a_guest_cannot_have_the_report_that_links_two_enclaves() {
    let script = "printf '%64s' 'clathra: for its own enclaves   ' >user_report_data; \
                  exec cat report 2>&1";
    let ran = scene().0.run_signed(&[&format!("cd /dev/attestation; {script}")]).exits(1);
    assert!(ran.stdout.contains("not permitted"), "{ran:?}");
}

#[test]
fn a_simulated_quote_is_held_to_each_demand() {
    let (scene, printed) = scene();
    let script = "cd /dev/attestation; printf data >user_report_data; exec cat quote >/out/file";
    scene.run_signed(&["--backend", "sgx-sim", script]).prints("");
    let mut quote = scene.read("out/file");
    let verify = |options: &[&str]| {
        scene.clathra(&[&["verify", "out/file", "--allow-simulated"], options].concat())
    };
    let [mrenclave, mrsigner] = ["mrenclave", "mrsigner"].map(|name| field(&printed, name));
    let demands = [
        ("--mrenclave", &*mrenclave, &*mrsigner, "mrenclave"),
        ("--mrsigner", &mrsigner, &mrenclave, "mrsigner"),
        ("--report-data", "64617461", "646174", "report data"),
        ("--product-id", "3", "4", "product_id"),
        ("--min-svn", "5", "6", "svn"),
    ];
    let all: Vec<_> = demands.iter().flat_map(|&(option, right, ..)| [option, right]).collect();
    let said = verify(&all).output();
    assert_eq!([field(&said, "debug"), field(&said, "status")], ["false", "simulated"]);
    for (option, _, wrong, name) in demands {
        verify(&[option, wrong]).refuses(125, &[name]);
    }
    assert!(verify(&[]).exits(0).stderr.starts_with("warning"));
    scene.clathra(&["verify", "out/file"]).refuses(125, &["--allow-simulated"]);

    quote[400] ^= 1;
    scene.file("out/file", &quote);
    verify(&[]).refuses(125, &["signature"]);
    quote[12] ^= 1;
    scene.file("out/file", &quote);
    verify(&[]).refuses(125, &["--collateral"]);
    verify(&["--collateral", "app.toml"]).refuses(125, &["collateral cannot be read"]);
    scene.file("out/file", "nonsense");
    verify(&[]).refuses(125, &["not a DCAP quote"]);
}
