//! Finds out which of the tests this host cannot run.

#[path = "../conformance/harness/probe.rs"]
mod probe;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    probe::namespaces();
}
