//! Whole jobs, timed from outside, so that the sandbox's start and end count too.

use std::process::Command;
use std::time::Instant;

use crate::contender::Contender::{
    self, Bundle, Clathra, Gvisor, HostChecks, Linux, NoNamespaces, Vault,
};
use crate::contender::Grant;
use crate::rows::{Table, Unit, row};
use crate::stage::{CLEAN_ENVIRONMENT, Result, Stage, output_of};

macro_rules! jobs {
    ($($name:literal: $description:literal,)*) => {
        &[$(row($name, $description, |stage, contender| time(stage, contender, $name))),*]
    };
}

pub const JOBS: Table = Table {
    title: "Whole jobs",
    unit: Unit::Comparable,
    contenders: &[Linux, Clathra, NoNamespaces, Vault, Bundle, HostChecks, Gvisor],
    rows: jobs! {
        "cp": "cp -a of Python's library",
        "untar": "tar x of it",
        "tar": "tar c of it, ten times",
        "rm": "rm -r of it",
        "find": "find -size, ten times",
        "grep": "grep -r, ten times",
        "status": "git status, ten times",
        "commit": "git init, add and commit",
        "clone": "git clone",
        "sqlite": "2,000 SQLite commits, unsynced",
        "imports": "Python's imports, ten times",
        "pip": "pip install of a local wheel",
        "configure": "a configure script",
        "build": "make -j2 with gcc",
        "script": "a script of small utilities",
        "fio": "fio, random 4 KiB in the page cache",
    },
};

fn time(stage: &Stage, contender: Contender, job: &str) -> Result<f64> {
    stage.make_inputs()?;
    if matches!(contender, Vault | Bundle) && !stage.path("inputs.pack").exists() {
        stage.job(Linux, &["gather"])?;
        output_of(stage.clathra().args(["keygen", "--storage", "key"]))?;
        output_of(Vault.linux(stage, Grant::Directory).args(["sh", "/inputs/jobs.sh", "fill"]))?;
        output_of(stage.clathra().args(["pack", "bundle.toml", "-o", "inputs.pack"]))?;
    }
    stage.job(contender, &["reset", job])?;
    time_once(&mut stage.job_command(contender, &[job]))
}

pub fn time_once(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    output_of(command)?;
    Ok(start.elapsed().as_nanos() as f64)
}

impl Stage {
    pub fn make_inputs(&self) -> Result<()> {
        if self.path("commits.sql").exists() { Ok(()) } else { self.job(Linux, &["inputs"]) }
    }

    /// Runs `jobs.sh`.
    pub fn job(&self, contender: Contender, arguments: &[&str]) -> Result<()> {
        output_of(&mut self.job_command(contender, arguments)).map(drop)
    }

    fn job_command(&self, contender: Contender, arguments: &[&str]) -> Command {
        let mut command = contender.linux(self, Grant::Directory);
        command.args(CLEAN_ENVIRONMENT).args(["sh", "jobs.sh"]).args(arguments);
        command
    }
}
