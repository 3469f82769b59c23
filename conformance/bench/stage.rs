//! The host directory in which every contender works, and the plain ways to time one.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{env, iter};

use tempfile::TempDir;

use crate::contender::{Contender, Grant};
use crate::figures::Summary;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const GUESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/bench/guests");

/// Runs the program that follows with the same environment for every contender.
pub const CLEAN_ENVIRONMENT: [&str; 4] = ["/usr/bin/env", "-i", "PATH=/usr/bin:/bin", "TMPDIR=."];

pub struct Stage {
    clathra: OsString,
    directory: TempDir,
    /// Apart, since Clathra uses no cache that a guest can reach.
    caches: TempDir,
}

impl Stage {
    pub fn prepare() -> Result<Self> {
        let clathra = env::var_os("CLATHRA").unwrap_or(env!("CARGO_BIN_EXE_clathra").into());
        let stage = Self { clathra, directory: tempfile::tempdir()?, caches: tempfile::tempdir()? };
        // A server that root starts has another user's workers.
        fs::set_permissions(&stage.directory, Permissions::from_mode(0o755))?;
        for entry in fs::read_dir(GUESTS)? {
            let entry = entry?;
            fs::copy(entry.path(), stage.directory.path().join(entry.file_name()))?;
        }
        for name in ["common", "confine", "crowd", "linux"] {
            output_of(stage.command("cc").args(["-O2", &format!("{name}.c"), "-o", name]))?;
        }
        Ok(stage)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // Cargo's library path would send the dynamic linker through several more directories.
        command.current_dir(&self.directory).env_remove("LD_LIBRARY_PATH");
        command
    }

    pub fn clathra(&self) -> Command {
        self.command(&self.clathra)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn caches(&self) -> PathBuf {
        self.caches.path().into()
    }

    /// The figure of a guest that measures itself, which leaves out the sandbox's start.
    pub fn ask(&self, contender: Contender, words: &str) -> Result<f64> {
        let mut command = contender.linux(self, Grant::Directory);
        command.args(CLEAN_ENVIRONMENT);
        figure_of(command.args(words.split(' ')))
    }
}

/// The median nanoseconds from a command's start to its end, over half a second of runs.
pub fn time_whole(command: &mut Command) -> Result<f64> {
    output_of(command)?;
    let first = Instant::now();
    let runs = iter::from_fn(|| {
        let start = Some(Instant::now()).filter(|now| (*now - first).as_millis() < 500)?;
        Some(output_of(command).map(|_| start.elapsed().as_nanos() as f64))
    });
    Ok(Summary::of(runs.collect::<Result<Vec<_>>>()?).median)
}

/// The number that a command prints.
pub fn figure_of(command: &mut Command) -> Result<f64> {
    Ok(output_of(command)?.trim().parse()?)
}

pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program}: {} ({})", message.trim(), output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
