//! The size of an image, and a restore as a way to start.

use std::io::Read;
use std::process::{self, Stdio};

use crate::contender::Contender::{self, Clathra, Linux};
use crate::rows::{Table, Unit, row};
use crate::stage::{Result, Stage, output_of, time_whole};

/// Like `crowd idle`, it writes a byte once it is ready, and ends with its input.
const PYTHON: [&str; 3] = [
    "/usr/bin/python3",
    "-c",
    "import os, numpy, scipy.optimize, scipy.signal, scipy.stats
os.write(1, b'.'); os.read(0, 1); os._exit(int(scipy.stats.norm.cdf(0) != 0.5))",
];

pub const SIZES: Table = Table {
    title: "Images",
    unit: Unit::Kibibytes,
    contenders: &[Clathra],
    rows: &[
        row("image", "a small C program", |it, _| size(it, "small", &["./crowd", "idle", "1"])),
        row("heavy", "Python with NumPy and SciPy", |it, _| size(it, "python", &PYTHON)),
    ],
};

pub const STARTS: Table = Table {
    title: "Restoring, against a native start",
    unit: Unit::Lead,
    contenders: &[Linux, Clathra],
    rows: &[row("restore", "Python with NumPy and SciPy", time_python)],
};

fn time_python(stage: &Stage, side: Contender) -> Result<f64> {
    if side == Linux {
        return time_whole(stage.command(PYTHON[0]).args(&PYTHON[1..]));
    }
    let image = save(stage, "python", &PYTHON)?;
    let mut command = stage.clathra();
    command.env("XDG_STATE_HOME", stage.caches());
    time_whole(command.args(["restore", "--accept-policy", "--copy", &image]))
}

fn size(stage: &Stage, name: &str, program: &[&str]) -> Result<f64> {
    Ok(stage.path(&save(stage, name, program)?).metadata()?.len() as f64 / 1024.0)
}

/// Returns the file with an image of `program` when it is ready.
fn save(stage: &Stage, name: &str, program: &[&str]) -> Result<String> {
    let (image, name) = (format!("{name}.image"), format!("{name}-{}", process::id()));
    let mut command = stage.clathra();
    command.args(["run", "--name", &name]).args(program).stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
    let saved = output_of(stage.clathra().args(["checkpoint", &name, "-o", &image]));
    child.wait()?;
    saved.map(|_| image)
}
