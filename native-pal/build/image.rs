//! Builds one of this crate's images, for the build script of the backend that embeds it.
//!
//! An image has no libc and no unwinder, so it needs a Cargo run and a link of its own.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// What the outer build may have set, and the image must not inherit.
const OUTER_SETTINGS: [&str; 5] = [
    "RUSTFLAGS",
    "RUSTC_WORKSPACE_WRAPPER",
    "CLIPPY_ARGS",
    "CLIPPY_CONF_DIR",
    "CARGO_BUILD_TARGET",
];

/// Builds the image that `feature` makes, and names its file to the compiler in `variable`.
pub fn embed(feature: &str, variable: &str) {
    let workspace = directory("CARGO_MANIFEST_DIR").join("../..");
    let out = directory("OUT_DIR");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");

    // A lint runs nothing, and a fuzzer only the test kernel. They get a file of their own, since a
    // lint may share `OUT_DIR` with a build.
    let image = if ["CLIPPY_ARGS", "CARGO_CFG_FUZZING"].iter().any(|it| env::var_os(it).is_some()) {
        let empty = out.join("no-image");
        fs::write(&empty, []).expect("OUT_DIR is writable");
        empty
    } else {
        for input in ["backends/protocol", "libos-core", "native-pal", "Cargo.toml", "Cargo.lock"] {
            println!("cargo::rerun-if-changed={}", workspace.join(input).display());
        }
        // The images share a target directory, so that the kernel is compiled once for both. Their
        // libraries have one name there, so they take turns.
        let target = out.join("../../clathra-images");
        fs::create_dir_all(&target).expect("the build directory is writable");
        let turn = fs::File::create(target.join("turn")).expect("the build directory is writable");
        turn.lock().expect("the build directory has locks");
        let image = out.join(feature);
        link(&compile(&workspace, feature, &target), &image);
        image
    };
    println!("cargo::rustc-env={variable}={}", image.display());
}

pub fn directory(variable: &str) -> PathBuf {
    env::var_os(variable).expect("Cargo sets it").into()
}

/// Returns the static library.
fn compile(workspace: &Path, feature: &str, target_directory: &Path) -> PathBuf {
    let is_release = env::var_os("PROFILE").is_some_and(|profile| profile == "release");
    let profile = if is_release { "image" } else { "image-dev" };
    let mut cargo = Command::new(env::var_os("CARGO").expect("Cargo sets it"));
    cargo
        .current_dir(workspace)
        .args(["rustc", "--locked", "--package", "native-pal", "--lib", "--features", feature])
        .args(["--crate-type", "staticlib", "--profile", profile, "--target", TARGET])
        .env("CARGO_TARGET_DIR", target_directory)
        .env("CARGO_BUILD_BUILD_DIR", target_directory)
        // Empty values override Cargo's configuration files too. The image saves only the SSE2
        // registers on entry, so a `target-cpu=native` there would corrupt guests.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env("RUSTC_WRAPPER", "");
    for variable in OUTER_SETTINGS {
        cargo.env_remove(variable);
    }
    run(&mut cargo);
    target_directory.join(TARGET).join(profile).join("libnative_pal.a")
}

pub fn link(input: &Path, output: &Path) {
    run(Command::new("cc")
        .args(["-static-pie", "-nostdlib", "-nostartfiles"])
        .args(["-Wl,--gc-sections", "-Wl,-z,noexecstack", "-Wl,-u,_start", "-Wl,--strip-debug"])
        .arg(input)
        .arg("-o")
        .arg(output));
}

/// Cargo shows the command's standard error if this script fails.
fn run(command: &mut Command) {
    let problem = match command.status() {
        Ok(status) if status.success() => return,
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    eprintln!("cannot build an image: {}: {problem}", command.get_program().display());
    process::exit(1);
}
