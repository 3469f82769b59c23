//! A build without the `edp` or the `sgx` feature names the one that a command needs.

use crate::scene::Scene;

#[test]
fn an_sgxs_file_needs_the_edp_feature() {
    Scene::new().file("app.sgxs", "ECREATE\0").run(&["app.sgxs"]).refuses(125, &["`edp` feature"]);
}

#[test]
#[cfg(not(feature = "sgx"))]
fn enclaves_need_the_sgx_feature() {
    let scene = Scene::new();
    let commands: [&[&str]; 4] = [
        &["run", "--backend", "sgx", "true"],
        &["run", "--backend", "sgx-sim", "true"],
        &["sign", "app.toml", "--key", "key.pem", "-o", "app.signed"],
        &["verify", "quote"],
    ];
    for command in commands {
        scene.clathra(command).refuses(125, &["`sgx` feature"]);
    }
}
