//! The memory of sandboxes and processes that only wait, as their proportional set sizes add up.

use std::fs;
use std::io::Read;
use std::process::{Child, Stdio};

use rustix::process::Pid;

use crate::contender::{Contender, Grant};
use crate::stage::{Result, Stage};

/// How many further ones a figure is the mean of.
const FURTHER: u32 = 100;

impl Stage {
    pub fn weigh_sandbox(&self, contender: Contender) -> Result<f64> {
        further(|count| self.weigh(contender, count, 1))
    }

    pub fn weigh_process(&self, contender: Contender) -> Result<f64> {
        further(|count| self.weigh(contender, 1, count))
    }

    /// In KiB, and with whatever runs outside the sandboxes on their behalf.
    fn weigh(&self, contender: Contender, sandboxes: u32, processes: u32) -> Result<f64> {
        let start = |_| {
            let mut command = contender.linux(self, Grant::Directory);
            command.args(["./crowd", "idle", &processes.to_string()]);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            child.stdout.take().ok_or("no pipe")?.read_exact(&mut vec![0; processes as usize])?;
            Ok(child)
        };
        let children = (0..sandboxes).map(start).collect::<Result<Vec<Child>>>()?;
        let all = children.iter().flat_map(|child| descendants(Pid::from_child(child)));
        let total = all.map(proportional_size).sum();
        // Each ends with its input.
        children.into_iter().try_for_each(|mut child| child.wait().map(drop))?;
        total
    }
}

fn further(weigh: impl Fn(u32) -> Result<f64>) -> Result<f64> {
    Ok((weigh(1 + FURTHER)? - weigh(1)?) / f64::from(FURTHER))
}

/// A process, and then all that descend from it.
pub fn descendants(first: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{first}/task")).into_iter().flatten().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let children: String = lists.collect();
    let children = children.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?));
    [first].into_iter().chain(children.flat_map(descendants)).collect()
}

fn proportional_size(process: Pid) -> Result<f64> {
    let sizes = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let size = sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    Ok(size.ok_or("the host gives no Pss")?.trim().parse()?)
}
