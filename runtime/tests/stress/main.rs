//! Seeded random tests of whole sandboxes. `$CLATHRA_SEED` chooses another seed.

mod calls;
mod files;
mod kills;
mod races;
mod vault;

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// The values of `CLATHRA_NAMESPACES` under which a sandbox can run on this host.
fn confinements() -> Vec<&'static str> {
    let works = |setting: &&str| sandbox(setting).arg("true").output().unwrap().status.success();
    let settings: Vec<_> = ["auto", "off"].into_iter().filter(works).collect();
    assert!(!settings.is_empty(), "this host cannot run a sandbox");
    settings
}

fn seed() -> u64 {
    env::var("CLATHRA_SEED").map_or(1, |seed| seed.parse().expect("CLATHRA_SEED is a number"))
}

const CLATHRA: &str = env!("CARGO_BIN_EXE_clathra");

/// `clathra run`, with a time limit that only a hang reaches.
fn sandbox(namespaces: &str) -> Command {
    let mut command = Command::new(CLATHRA);
    command.args(["run", "--timeout", "10m"]).env("CLATHRA_NAMESPACES", namespaces);
    command.stdin(Stdio::null());
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    let [stdout, stderr] = [ran.stdout, ran.stderr].map(|it| String::from_utf8_lossy(&it).into());
    assert!(ran.status.success(), "{command:?}: {}\n{stdout}{stderr}", ran.status);
    stdout
}

/// The value of `--rw` that shows `host` as `/work`.
fn at_work(host: &Path) -> String {
    format!("{}::/work", host.display())
}

/// A C file of this directory, compiled.
struct Guest {
    path: PathBuf,
    _directory: TempDir,
}

impl Guest {
    fn compile(name: &str) -> Self {
        let source = format!("{}/tests/stress/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(name);
        output(Command::new("cc").args(["-O1", "-pthread", &source, "-o"]).arg(&path));
        Self { path, _directory: directory }
    }
}
