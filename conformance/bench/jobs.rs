//! Whole jobs, timed from outside, so that the sandbox's start and end count too.

use std::time::Instant;

use crate::contender::Contender::{self, Clathra, Gvisor, Linux, NoNamespaces};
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
    contenders: &[Linux, Clathra, NoNamespaces, Gvisor],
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
    let run = |contender: Contender, arguments: &[&str]| {
        let mut command = contender.linux(stage, Grant::Directory);
        output_of(command.args(CLEAN_ENVIRONMENT).args(["sh", "jobs.sh"]).args(arguments))
    };
    if !stage.path("commits.sql").exists() {
        run(Linux, &["inputs"])?;
    }
    run(Linux, &["reset", job])?;
    let start = Instant::now();
    run(contender, &[job])?;
    Ok(start.elapsed().as_nanos() as f64)
}
