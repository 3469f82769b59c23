//! Builds the enclave image, which this crate embeds.

#[path = "../../native-pal/build/image.rs"]
mod image;

fn main() {
    image::embed("enclave", "ENCLAVE_IMAGE");

    // libtest decides which tests are ignored when they are compiled.
    println!("cargo::rerun-if-env-changed=CLATHRA_TEST_SGX");
    println!("cargo::rustc-check-cfg=cfg(tests_on_hardware)");
    if std::env::var_os("CLATHRA_TEST_SGX").is_some_and(|value| value == "hardware") {
        println!("cargo::rustc-cfg=tests_on_hardware");
    }
}
