//! Builds the picoprocess image and its loader, which the launcher embeds.

use std::path::Path;

#[path = "../../native-pal/build/image.rs"]
mod image;
#[path = "../../conformance/harness/probe.rs"]
mod probe;

fn main() {
    probe::namespaces();
    image::embed("image", "PICOPROCESS_IMAGE");

    let source = Path::new("src/launch/loader.S");
    let loader = image::directory("OUT_DIR").join("loader");
    println!("cargo::rerun-if-changed={}", source.display());
    image::link(source, &loader);
    println!("cargo::rustc-env=PICOPROCESS_LOADER={}", loader.display());
}
