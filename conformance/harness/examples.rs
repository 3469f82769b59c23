//! Runs each command in `examples/README.md` and in the guides, and compares its output with the
//! page's.

mod guides;

use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, io};

use libtest_mimic::{Arguments, Failed, Trial};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PAGE: &str = include_str!("../../examples/README.md");
/// These have pages of their own. The command's tests run the last three, and `just conformance` the rest.
const RUN_ELSEWHERE: [&str; 8] = [
    "examples/containers",
    "examples/domains",
    "examples/posix",
    "examples/provisioning",
    "examples/servers",
    "examples/lockers",
    "examples/sealing",
    "examples/service",
];
/// What someone who has tried the examples has, and a first run has not.
const LEFTOVERS: [&str; 2] = ["examples/diary/diary.key", "examples/diary/vault/store"];

/// One trial for each file or directory in `examples/` and for each guide, so that none goes untested.
fn main() -> io::Result<ExitCode> {
    let mut trials = Vec::new();
    for entry in fs::read_dir(format!("{ROOT}/examples"))? {
        let path = format!("examples/{}", entry?.file_name().display());
        if path != "examples/README.md" && !RUN_ELSEWHERE.contains(&path.as_str()) {
            trials.push(Trial::test(path.clone(), move || check_example(&path)));
        }
    }
    for entry in fs::read_dir(format!("{ROOT}/docs/guides"))? {
        let path = format!("docs/guides/{}", entry?.file_name().display());
        if path.ends_with(".md") && (cfg!(feature = "sgx") || path != "docs/guides/enclave.md") {
            trials.push(Trial::test(path.clone(), move || check_guide(&path)));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

/// The binary under test. The path is absolute, since commands run in another directory.
fn clathra() -> io::Result<PathBuf> {
    path::absolute(env::var_os("CLATHRA").unwrap_or(env!("CARGO_BIN_EXE_clathra").into()))
}

/// The page's commands: the arguments of `clathra`, and the output.
fn transcripts() -> impl Iterator<Item = (&'static str, &'static str)> {
    let blocks = PAGE.split("```").filter_map(|block| block.strip_prefix("console\n"));
    blocks.flat_map(|block| block.split("$ clathra ")).filter_map(|text| text.split_once('\n'))
}

/// A directory to run in, since a command may leave files behind.
fn copy_of(path: &str) -> Result<TempDir, Failed> {
    let root = tempfile::tempdir()?;
    let mut copy = Command::new("cp");
    copy.args(["-R", "--parents", path]).arg(root.path()).current_dir(ROOT);
    if !copy.status()?.success() {
        return Err("cannot copy the example".into());
    }
    for leftover in LEFTOVERS {
        let _ = fs::remove_file(root.path().join(leftover));
    }
    Ok(root)
}

fn check_example(path: &str) -> Result<(), Failed> {
    let mut shown = transcripts().filter(|(arguments, _)| arguments.contains(path)).peekable();
    shown.peek().ok_or("examples/README.md has no command for it")?;
    let clathra = clathra()?;
    let root = copy_of(path)?;
    for (arguments, expected) in shown {
        let mut command = Command::new(&clathra);
        command.args(arguments.split(' ')).current_dir(&root).stdin(Stdio::null());
        let output = command.output()?;
        if !output.status.success() || output.stdout != expected.as_bytes() || output.stderr != b""
        {
            return Err(format!("clathra {arguments}\nexpected {expected:?}\n{output:?}").into());
        }
    }
    Ok(())
}

fn check_guide(path: &str) -> Result<(), Failed> {
    let root = copy_of("examples")?;
    guides::follow(&Path::new(ROOT).join(path), root.path(), &clathra()?)
}
